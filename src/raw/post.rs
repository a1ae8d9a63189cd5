//! Posting on an endpoint, straight to the engine or by way of the hooks.
#![allow(unsafe_code)]

use std::hint::cold_path;

use ringfab_providers::Engine;
use ringfab_providers::hooks::{self, Activity, Admission, Object, Post, Verdict};

use super::platform::Host;
use super::shared::{Shared, State};
use super::{Endpoint, Flags, Operation, PostError, Segment, Threading, Work};

impl<T: Threading> Endpoint<T> {
    /// Sends the segments as one message.
    ///
    /// # Safety
    /// The segments are [lent](super#buffers) to the domain.
    ///
    /// # Errors
    /// [`PostError::Busy`] is back-pressure. After any error nothing was done.
    #[inline(always)]
    pub unsafe fn send(&self, operation: &Operation, segments: &[Segment]) -> Result<(), PostError> {
        // SAFETY: the caller lends the segments.
        unsafe { self.send_in(&mut self.domain().enter(), operation, segments) }
    }

    /// # Safety
    /// As for [`send`](Self::send); `inside` is of this endpoint's domain.
    #[inline(always)]
    pub(crate) unsafe fn send_in(
        &self,
        inside: &mut State,
        operation: &Operation,
        segments: &[Segment],
    ) -> Result<(), PostError> {
        if inside.needs_slow_path {
            cold_path();
            // SAFETY: the caller lends the segments. The copy lets the original stay in registers.
            return unsafe { self.post_slowly(inside, &{ *operation }, Work::Send(segments)) };
        }
        // SAFETY: the caller lends the segments.
        unsafe { inside.engine.send(self.id, operation, segments) }
    }

    /// Sends a short message whose success makes no entry. `bytes` is free again on return.
    ///
    /// # Errors
    /// As for [`send`](Self::send); [`PostError::TooLong`] over the domain's inject limit.
    #[inline(always)]
    pub fn inject(&self, operation: &Operation, bytes: &[u8]) -> Result<(), PostError> {
        let mut inside = self.domain().enter();
        if inside.needs_slow_path {
            cold_path();
            return self.inject_on_slow_path(&mut inside, &{ *operation }, bytes);
        }
        inside.engine.inject(self.id, operation, bytes)
    }

    #[inline(never)]
    fn inject_on_slow_path(&self, inside: &mut State, operation: &Operation, bytes: &[u8]) -> Result<(), PostError> {
        let post = || describe(self.receiver.object, hooks::Operation::Inject, operation, bytes.len());
        self.domain().shared.post_on_slow_path(inside, operation, post, |engine, it| engine.inject(self.id, it, bytes))
    }

    /// Posts any kind of operation.
    ///
    /// # Safety
    /// The segments are [lent](super#buffers) to the domain.
    ///
    /// # Errors
    /// As for [`send`](Self::send).
    #[inline(always)]
    pub unsafe fn post(&self, operation: &Operation, work: Work<'_>) -> Result<(), PostError> {
        // SAFETY: the caller lends the segments.
        unsafe { self.post_in(&mut self.domain().enter(), operation, work) }
    }

    /// # Safety
    /// As for [`send_in`](Self::send_in).
    #[inline(always)]
    pub(crate) unsafe fn post_in(
        &self,
        inside: &mut State,
        operation: &Operation,
        work: Work<'_>,
    ) -> Result<(), PostError> {
        if inside.needs_slow_path {
            cold_path();
            // SAFETY: the caller lends the segments.
            return unsafe { self.post_slowly(inside, operation, work) };
        }
        // SAFETY: the caller lends the segments.
        unsafe { inside.engine.post(self.id, operation, work) }
    }

    /// # Safety
    /// As for [`send_in`](Self::send_in).
    #[inline(never)]
    unsafe fn post_slowly(&self, inside: &mut State, operation: &Operation, work: Work<'_>) -> Result<(), PostError> {
        let post = || describe_work(self.receiver.object, operation, &work);
        // SAFETY: the caller lends the segments.
        self.domain()
            .shared
            .post_on_slow_path(inside, operation, post, |engine, it| unsafe { engine.post(self.id, it, work) })
    }

    /// Ends one pending operation that has this context with [`Fault::Canceled`](super::Fault::Canceled):
    /// a receive or a send that is not yet matched, or a triggered operation. `false` if there is none.
    pub fn cancel(&self, context: u64) -> bool {
        self.receiver.cancel(context)
    }
}

impl Shared {
    /// Runs `start` with named address vectors up to date, if the hooks let it.
    pub(super) fn post_on_slow_path(
        &self,
        inside: &mut State,
        operation: &Operation,
        describe: impl FnOnce() -> Post,
        start: impl FnOnce(&mut Engine<Host>, &Operation) -> Result<(), PostError>,
    ) -> Result<(), PostError> {
        inside.catch_up();
        let Some(hooks) = &self.hooks else { return start(&mut inside.engine, operation) };
        let post = &describe();
        let verdict = hooks.admit(post);
        inside.room.note_verdict(&mut inside.engine, verdict == Verdict::Busy);
        // Told first, because the operation may end inside `start`.
        hooks.observe(&Activity::Posting { post });
        let outcome = match verdict {
            Verdict::Busy => Err(PostError::Busy),
            Verdict::Fail => {
                let mut doomed = *operation;
                doomed.flags |= Flags::FAIL;
                start(&mut inside.engine, &doomed)
            }
            _ => start(&mut inside.engine, operation),
        };
        let admission = match outcome {
            Ok(()) => Admission::Accepted,
            Err(PostError::Busy) => Admission::Busy,
            Err(_) => Admission::Refused,
        };
        hooks.observe(&Activity::Posted { post, admission });
        outcome
    }
}

pub(super) fn describe(endpoint: Object, kind: hooks::Operation, operation: &Operation, len: usize) -> Post {
    let mut post = Post::new(endpoint, kind, operation.context, operation.peer, len);
    post.tag = operation.flags.contains(Flags::TAGGED).then_some(operation.tag);
    post
}

pub(super) fn describe_work(endpoint: Object, operation: &Operation, work: &Work<'_>) -> Post {
    let (kind, segments) = match *work {
        Work::Receive(segments) => (hooks::Operation::Receive, segments),
        Work::Write(segments, _) => (hooks::Operation::Write, segments),
        Work::Read(segments, _) => (hooks::Operation::Read, segments),
        Work::Atomic(atomic) => (hooks::Operation::Atomic, atomic.results.unwrap_or(atomic.operands)),
        Work::Send(segments) => (hooks::Operation::Send, segments),
        _ => (hooks::Operation::Send, &[][..]),
    };
    describe(endpoint, kind, operation, segments.iter().fold(0, |len, segment| segment.len.saturating_add(len)))
}
