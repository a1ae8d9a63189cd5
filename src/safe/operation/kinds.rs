//! The kinds of operation, and the call of the raw layer that starts each.
#![allow(unsafe_code)]

use super::super::receiver::Outlet;
use crate::raw::{self, PostError, Segment, Work};
use crate::{AtomicOp, Element, Target, Threading};

/// A kind of [`Operation`](super::Operation).
pub trait Kind: sealed::Start + Unpin {}

/// A kind with one completion, which a caller can wait for.
pub trait Single: Kind {}

/// A kind that goes to a peer.
pub trait Outgoing: Single {}

/// A kind that chooses among incoming messages.
pub trait Matching: Kind {}

/// Sends a message.
#[derive(Debug)]
pub struct Send(pub(in super::super) ());

/// Receives a message.
#[derive(Debug)]
pub struct Receive(pub(super) ());

/// Receives a message into a buffer that is allocated for it.
#[derive(Debug)]
pub struct ReceiveUpTo {
    pub(super) cap: usize,
}

/// Receives messages into one buffer until it is nearly full.
#[derive(Debug)]
pub struct ReceiveMany {
    pub(super) min_free: usize,
}

/// Receives a message that was claimed.
#[derive(Debug)]
pub struct Claimed<'a, T: Threading>(pub(super) super::Claim<'a, T>);

/// Writes to a peer's memory.
#[derive(Debug)]
pub struct Write<'a>(pub(in super::super) Target<'a>);

/// Reads from a peer's memory.
#[derive(Debug)]
pub struct Read<'a>(pub(in super::super) Target<'a>);

/// Changes a peer's memory, element by element.
#[derive(Debug)]
pub struct Atomic<'a> {
    pub(in super::super) target: Target<'a>,
    pub(in super::super) op: AtomicOp,
    pub(in super::super) datatype: raw::Datatype,
    pub(in super::super) fetches: bool,
    /// If it compares: how many segments hold operands. The rest hold the values to compare.
    pub(in super::super) operand_segments: Option<usize>,
}

impl<'a> Atomic<'a> {
    pub(in super::super) fn plain<E: Element>(target: Target<'a>, op: AtomicOp) -> Self {
        Self { target, op, datatype: E::DATATYPE, fetches: false, operand_segments: None }
    }
}

pub(super) mod sealed {
    use super::*;

    /// What the raw layer needs of an operation, beside its kind and memory.
    pub struct Call<'a, T: Threading> {
        pub(in super::super) inside: &'a mut raw::State,
        pub(in super::super) outlet: &'a Outlet<T>,
        pub(in super::super) endpoint: Option<&'a raw::Endpoint<T>>,
        pub(in super::super) request: &'a raw::Operation,
        pub(in super::super) trigger: Option<&'a raw::Trigger<'a, T>>,
    }

    pub trait Start {
        /// What an error calls it.
        const NAME: &'static str = "receive";

        /// It may fill its buffer's capacity.
        const RECEIVES: bool = false;

        /// How many of its first segments it may write.
        #[inline(always)]
        fn written_segments(&self) -> usize {
            if Self::RECEIVES { usize::MAX } else { 0 }
        }

        /// # Safety
        /// The segments are lent to the domain.
        unsafe fn start<T: Threading>(&self, call: Call<'_, T>, segments: &[Segment]) -> Result<(), PostError>;

        /// The most that it may allocate, if it brings no buffer.
        #[inline(always)]
        fn cap(&self) -> Option<usize> {
            None
        }

        /// The slot that a probe has set aside for it.
        fn reserved(&self) -> Option<u64> {
            None
        }

        /// The reserved slot now belongs to the operation.
        fn started(&mut self) {}
    }
}

use sealed::{Call, Start};

impl<T: Threading> Call<'_, T> {
    /// # Safety
    /// The work's segments are lent to the domain.
    #[inline(always)]
    unsafe fn post(self, work: Work<'_>) -> Result<(), PostError> {
        let endpoint = self.endpoint.ok_or(PostError::Unsupported)?;
        // The copy lets the original stay in registers.
        let request = &{ *self.request };
        match self.trigger {
            // SAFETY: the caller lends the segments.
            Some(trigger) => unsafe { endpoint.defer_in(self.inside, request, work, trigger) },
            // SAFETY: as above.
            None => unsafe { endpoint.post_in(self.inside, request, work) },
        }
    }
}

fn total(segments: &[Segment]) -> usize {
    segments.iter().map(|segment| segment.len).sum()
}

impl Start for Send {
    const NAME: &'static str = "send";

    #[inline(always)]
    unsafe fn start<T: Threading>(&self, call: Call<'_, T>, segments: &[Segment]) -> Result<(), PostError> {
        match (call.endpoint, call.trigger) {
            // SAFETY: the caller lends the segments.
            (Some(endpoint), None) => unsafe { endpoint.send_in(call.inside, call.request, segments) },
            // SAFETY: as above.
            _ => unsafe { call.post(Work::Send(segments)) },
        }
    }
}

impl Start for Receive {
    const RECEIVES: bool = true;

    #[inline(always)]
    unsafe fn start<T: Threading>(&self, call: Call<'_, T>, segments: &[Segment]) -> Result<(), PostError> {
        match call.trigger {
            // SAFETY: the caller lends the segments.
            None => unsafe { call.outlet.raw.receive_in(call.inside, call.request, segments) },
            // SAFETY: as above.
            Some(_) => unsafe { call.post(Work::Receive(segments)) },
        }
    }
}

impl Start for ReceiveUpTo {
    const RECEIVES: bool = true;

    unsafe fn start<T: Threading>(&self, call: Call<'_, T>, segments: &[Segment]) -> Result<(), PostError> {
        // SAFETY: the caller lends the segments.
        unsafe { Receive(()).start(call, segments) }
    }

    fn cap(&self) -> Option<usize> {
        Some(self.cap)
    }
}

impl Start for ReceiveMany {
    const RECEIVES: bool = true;

    unsafe fn start<T: Threading>(&self, call: Call<'_, T>, segments: &[Segment]) -> Result<(), PostError> {
        call.outlet.raw.set_min_multi_receive_in(call.inside, self.min_free).map_err(|_| PostError::Unsupported)?;
        // SAFETY: the caller lends the segments.
        unsafe { call.outlet.raw.receive_in(call.inside, call.request, segments) }
    }
}

impl<U: Threading> Start for Claimed<'_, U> {
    const RECEIVES: bool = true;

    unsafe fn start<T: Threading>(&self, call: Call<'_, T>, segments: &[Segment]) -> Result<(), PostError> {
        if call.trigger.is_some() {
            return Err(PostError::Unsupported);
        }
        // SAFETY: the caller lends the segments. A panic would drop the claim, and with it the slot that owns them.
        raw::finish_or_abort(|| unsafe { call.outlet.raw.claim_in(call.inside, call.request, Some(segments)) })
    }

    fn reserved(&self) -> Option<u64> {
        self.0.reserved
    }

    fn started(&mut self) {
        self.0.reserved = None;
    }
}

impl Start for Write<'_> {
    const NAME: &'static str = "write";

    unsafe fn start<T: Threading>(&self, call: Call<'_, T>, segments: &[Segment]) -> Result<(), PostError> {
        // SAFETY: the caller lends the segments.
        unsafe { call.post(Work::Write(segments, &self.0.ranges(total(segments))?)) }
    }
}

impl Start for Read<'_> {
    const NAME: &'static str = "read";

    #[inline(always)]
    fn written_segments(&self) -> usize {
        usize::MAX
    }

    unsafe fn start<T: Threading>(&self, call: Call<'_, T>, segments: &[Segment]) -> Result<(), PostError> {
        // SAFETY: the caller lends the segments.
        unsafe { call.post(Work::Read(segments, &self.0.ranges(total(segments))?)) }
    }
}

impl Start for Atomic<'_> {
    const NAME: &'static str = "atomic";

    #[inline(always)]
    fn written_segments(&self) -> usize {
        if self.fetches { self.operand_segments.unwrap_or(usize::MAX) } else { 0 }
    }

    unsafe fn start<T: Threading>(&self, call: Call<'_, T>, segments: &[Segment]) -> Result<(), PostError> {
        if self.op.compares() != self.operand_segments.is_some() {
            return Err(PostError::Unsupported);
        }
        let (operands, compare) = segments.split_at(self.operand_segments.unwrap_or(segments.len()));
        let ranges = &self.target.ranges(total(operands))?;
        // The operands have left by the time that the results, which replace them, arrive.
        let results = self.fetches.then_some(operands);
        let atomic = raw::Atomic { op: self.op, datatype: self.datatype, ranges, operands, compare, results };
        // SAFETY: the caller lends the segments.
        unsafe { call.post(Work::Atomic(atomic)) }
    }
}

macro_rules! classify {
    ($($kind:ty: $($class:ident),+;)+) => {$($(impl $class for $kind {})+)+};
}

classify! {
    Send: Kind, Single, Outgoing;
    Write<'_>: Kind, Single, Outgoing;
    Read<'_>: Kind, Single, Outgoing;
    Atomic<'_>: Kind, Single, Outgoing;
    Receive: Kind, Single, Matching;
    ReceiveUpTo: Kind, Single, Matching;
    ReceiveMany: Kind, Matching;
}

impl<T: Threading> Kind for Claimed<'_, T> {}
impl<T: Threading> Single for Claimed<'_, T> {}
