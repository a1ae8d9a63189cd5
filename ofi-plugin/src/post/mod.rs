//! Posting operations. The calls that take one buffer are inlined down to the engine's own fast path.
//!
//! Everything here is unsafe for one reason: the caller lends the buffers that it names until the
//! operation ends, as libfabric's manual demands, and its arrays have the lengths that it gives.
#![allow(unsafe_code)]

/// Defines the C functions that post on an endpoint.
macro_rules! posts {
    ($(fn $name:ident($endpoint:ident $(, $argument:tt: $type:ty)* $(,)?) $body:block)*) => {$(
        unsafe extern "C" fn $name($endpoint: &Endpoint $(, $argument: $type)*) -> isize {
            // SAFETY: see the module `post`.
            posted(#[inline(always)] || unsafe { $body })
        }
    )*};
}

mod atomics;
mod deferred;
mod messages;
mod rma;

pub use atomics::{OPS as ATOMIC_OPS, query_atomic};
pub use deferred::control_deferred_work;
use libc::iovec;
pub use messages::{MESSAGE_OPS, TAGGED_OPS};
use ringfab::raw::{self, Flags, MAX_SEGMENTS, Operation, Segment, Trigger, Work};
pub use rma::OPS as RMA_OPS;

use crate::abi::*;
use crate::boundary::{Array, Handle, INVALID, Result, posted, require};
use crate::counter::Counter;
use crate::endpoint::{Endpoint, Sending};

/// The flags that mean the same to ringfab, which gives them the same bits.
const TRANSMIT: u64 = FI_COMPLETION
    | FI_INJECT
    | FI_FENCE
    | FI_MORE
    | FI_REMOTE_CQ_DATA
    | (FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE);

const _: () = {
    let same = [
        (Flags::TAGGED, FI_TAGGED),
        (Flags::MULTI_RECEIVE, FI_MULTI_RECV),
        (Flags::HAS_DATA, FI_REMOTE_CQ_DATA),
        (Flags::MORE, FI_MORE),
        (Flags::FENCE, FI_FENCE),
        (Flags::COMPLETION, FI_COMPLETION),
        (Flags::INJECT, FI_INJECT),
        (Flags::TRANSMIT_COMPLETE, FI_TRANSMIT_COMPLETE),
        (Flags::DELIVERY_COMPLETE, FI_DELIVERY_COMPLETE),
        (Flags::MATCH_COMPLETE, FI_MATCH_COMPLETE),
    ];
    let mut place = 0;
    while place < same.len() {
        assert!(same[place].0.bits() as u64 == same[place].1);
        place += 1;
    }
    assert!(size_of::<Segment>() == size_of::<iovec>() && size_of::<raw::RemoteRange>() == size_of::<fi_rma_iov>());
};

#[inline(always)]
pub fn transmit_flags(flags: u64) -> Flags {
    Flags::from_bits_retain((flags & TRANSMIT) as u32)
}

/// How an operation is posted, beside what it moves.
#[derive(Clone, Copy)]
struct Terms<'a> {
    /// libfabric's flags.
    flags: u64,
    /// Ours: what the call itself implies.
    implied: Flags,
    /// Set for deferred work.
    trigger: Option<&'a Trigger<'a>>,
}

impl Terms<'_> {
    #[inline(always)]
    fn of(flags: u64) -> Self {
        Self { flags, implied: Flags::empty(), trigger: None }
    }

    /// The terms of a call that has flags of its own, some of which promise what we cannot keep.
    #[inline(always)]
    fn checked(flags: u64) -> Result<Self> {
        require(flags & (FI_COMMIT_COMPLETE | FI_MULTICAST) == 0, FI_EBADFLAGS).map(|()| Self::of(flags))
    }

    /// The terms of `fi_inject_write` and its kin.
    #[inline(always)]
    fn injected(endpoint: &Endpoint) -> Self {
        Self::of(endpoint.transmit_flags() & !FI_TRIGGER).with(Flags::INJECT | Flags::SILENT)
    }

    #[inline(always)]
    fn with(self, implied: Flags) -> Self {
        Self { implied: self.implied | implied, ..self }
    }

    #[inline(always)]
    fn waits(self) -> bool {
        self.flags & FI_TRIGGER != 0 || self.trigger.is_some()
    }

    #[inline(always)]
    fn outgoing(self, sending: &Sending, to: u64, data: u64, context: u64) -> Operation {
        let (peer, lane) = sending.destinations.of(to);
        let mut operation = Operation::new(peer, context);
        (operation.lane, operation.data, operation.flags) = (lane, data, transmit_flags(self.flags) | self.implied);
        operation
    }

    /// [`Terms::post`], inlined for work that starts now.
    ///
    /// # Safety
    /// As for that.
    #[inline(always)]
    unsafe fn post_inline(self, endpoint: &raw::Endpoint, operation: &Operation, work: Work<'_>) -> Result<()> {
        // SAFETY: as the caller promises.
        unsafe {
            if self.waits() {
                std::hint::cold_path();
                return self.post(endpoint, operation, work);
            }
            Ok(endpoint.post(operation, work)?)
        }
    }

    /// Posts any work, now or when its counter is due.
    ///
    /// # Safety
    /// The buffers are lent. With `FI_TRIGGER` the context is a triggered one.
    #[inline(never)]
    unsafe fn post(self, endpoint: &raw::Endpoint, operation: &Operation, work: Work<'_>) -> Result<()> {
        // SAFETY: as the caller promises.
        unsafe {
            if let Some(trigger) = self.trigger {
                return Ok(endpoint.defer(operation, work, trigger)?);
            }
            if !self.waits() {
                return Ok(endpoint.post(operation, work)?);
            }
            let context = (operation.context as *const fi_triggered_context).as_ref().ok_or(INVALID)?;
            require(context.event_type == FI_TRIGGER_THRESHOLD, FI_ENOSYS)?;
            let fi_trigger_threshold { cntr, threshold } = context.trigger.threshold;
            let counter = Handle::new(cntr);
            Ok(endpoint.defer(operation, work, &Trigger::new(&counter.get::<Counter>()?.raw, threshold as u64))?)
        }
    }
}

/// Descriptors are never needed.
type Unused = *mut std::ffi::c_void;

/// The terms of an outgoing call that has no flags of its own.
#[inline(always)]
fn sent(endpoint: &Endpoint) -> Terms<'static> {
    Terms::of(endpoint.transmit_flags())
}

#[inline(always)]
fn segment(start: *mut u8, len: usize) -> Result<Segment> {
    if start.is_null() {
        std::hint::cold_path();
        require(len == 0, FI_EINVAL)?;
    }
    Ok(Segment { start, len })
}

/// # Safety
/// The array has `count` elements during `'a`.
#[inline(always)]
unsafe fn segments<'a>(array: *const iovec, count: usize) -> Result<&'a [Segment]> {
    require(count <= MAX_SEGMENTS, FI_EINVAL)?;
    // SAFETY: as the caller promises; a segment is laid out as an `iovec`.
    let segments = unsafe { Array(array.cast_mut().cast::<Segment>()).read(count) }?;
    segments.iter().try_for_each(|each| segment(each.start, each.len).map(drop)).map(|()| segments)
}

/// Finding nothing is no error: the operation may just have ended.
pub extern "C" fn cancel(endpoint: &Endpoint, context: u64) -> isize {
    posted(|| {
        match endpoint.receiving() {
            Ok(receiving) => receiving.raw.cancel(context),
            Err(_) => endpoint.sending()?.raw.cancel(context),
        };
        Ok(())
    })
}
