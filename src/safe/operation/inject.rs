//! Short operations that borrow their bytes only until they are accepted.
#![allow(unsafe_code)]

use std::pin::Pin;
use std::task::{Context, Poll};

use super::super::table::Turn;
use super::start::while_busy;
use crate::raw::{self, Flags, Segment, Way, Work};
use crate::{Addr, AtomicOp, Deadline, Domain, PostError, Target, ThreadSafe, Threading};

/// A send, write or atomic operation that needs no buffer and makes no completion, unless it fails.
/// Counters count it. It is started by [`try_post`](Self::try_post), [`post`](Self::post) or `.await`.
#[derive(Debug)]
#[must_use = "an inject does nothing until it is posted or awaited"]
pub struct Injection<'a, T: Threading = ThreadSafe> {
    domain: &'a Domain<T>,
    endpoint: &'a raw::Endpoint<T>,
    request: raw::Operation,
    bytes: &'a [u8],
    /// Where a write goes, and what an atomic operation does there.
    one_sided: Option<(Target<'a>, Option<(AtomicOp, raw::Datatype)>)>,
    turn: Turn,
}

impl<'a, T: Threading> Injection<'a, T> {
    #[inline]
    pub(in super::super) fn new(
        domain: &'a Domain<T>,
        endpoint: &'a raw::Endpoint<T>,
        peer: Addr,
        bytes: &'a [u8],
    ) -> Self {
        Self { domain, endpoint, request: raw::Operation::new(peer, 0), bytes, one_sided: None, turn: Turn::default() }
    }

    pub(in super::super) fn at(self, target: Target<'a>, atomic: Option<(AtomicOp, raw::Datatype)>) -> Self {
        Self { one_sided: Some((target, atomic)), ..self }
    }

    /// Makes a message a tagged one.
    #[inline]
    pub fn tag(mut self, tag: u64) -> Self {
        self.request.tag = tag;
        self.request.flags.set(Flags::TAGGED, self.one_sided.is_none());
        self
    }

    /// A number for the peer's [`Completion::data`](crate::Completion::data).
    #[inline]
    pub fn data(mut self, data: u64) -> Self {
        self.request.data = data;
        self.request.flags |= Flags::HAS_DATA;
        self
    }

    /// More posts follow, so it may wait for them, or for the next progress, to share a system call.
    #[inline]
    pub fn more(mut self) -> Self {
        self.request.flags |= Flags::MORE;
        self
    }

    /// The lane of the peer's [scalable endpoint](crate::EndpointBuilder::open_scalable) that it goes to.
    #[inline]
    pub fn lane(mut self, lane: u8) -> Self {
        self.request.lane = lane;
        self
    }

    /// Starts it without waiting.
    ///
    /// # Errors
    /// [`PostError::Busy`] is back-pressure; [`PostError::TooLong`] is past [`Limits::inject_bytes`](crate::Limits).
    #[inline]
    pub fn try_post(self) -> Result<(), PostError> {
        self.start()
    }

    /// Like [`try_post`](Self::try_post), but under back-pressure it drives progress and sleeps until there is room.
    ///
    /// # Errors
    /// If it is not accepted; [`PostError::Busy`] if there is still no room at the deadline.
    #[inline]
    pub fn post(self, deadline: impl Into<Deadline>) -> Result<(), PostError> {
        while_busy(self.domain, self.way(), deadline.into(), || self.start())
    }

    #[inline]
    fn way(&self) -> Option<Way> {
        Some(self.endpoint.way_to(self.request.peer, self.one_sided.is_none()))
    }

    #[inline]
    fn start(&self) -> Result<(), PostError> {
        let Some((target, atomic)) = self.one_sided else { return self.endpoint.inject(&self.request, self.bytes) };
        let (operands, ranges) = (&[Segment::of(self.bytes)], &target.ranges(self.bytes.len())?);
        let work = match atomic {
            None => Work::Write(operands, ranges),
            Some((op, datatype)) => {
                Work::Atomic(raw::Atomic { op, datatype, ranges, operands, compare: &[], results: None })
            }
        };
        let mut request = self.request;
        request.flags |= Flags::INJECT | Flags::SILENT;
        // SAFETY: with `INJECT`, and no results, the engine only reads the bytes, and only during the call.
        unsafe { self.endpoint.post(&request, work) }
    }
}

impl<T: Threading> Future for Injection<'_, T> {
    type Output = Result<(), PostError>;

    fn poll(self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.get_mut();
        this.domain.raw.note_async_use();
        if !this.turn.is_waiting()
            && let outcome = this.start()
            && outcome != Err(PostError::Busy)
        {
            return Poll::Ready(outcome);
        }
        let mut turn = std::mem::take(&mut this.turn);
        let outcome = turn.poll(this.domain, this.way(), task.waker(), || this.start());
        this.turn = turn;
        outcome
    }
}
