//! Where receives are posted: on an endpoint, or on a context that several endpoints share.
#![allow(unsafe_code)]

use std::sync::Arc;

use ringfab_core::unwinding::finish_or_abort;
use ringfab_providers::hooks::{Object, ObjectKind, Post};
use ringfab_providers::{self as engine, SharedReceiveId};

use super::hooked::new_object;
use super::post::describe_work;
use super::shared::State;
use super::{Completion, Domain, Error, Operation, Peek, PostError, Segment, ThreadSafe, Threading, Work, endpoint};

/// The receiving side of an [endpoint](super::Endpoint::receiver), or one that
/// [several share](Domain::shared_receiver).
#[derive(Clone, Debug)]
pub struct Receiver<T: Threading = ThreadSafe> {
    pub(super) domain: Domain<T>,
    pub(super) target: engine::Receiver,
    pub(super) object: Object,
    pub(super) owner: Owner<T>,
}

#[derive(Clone, Debug)]
pub(super) enum Owner<T: Threading> {
    Endpoint { _open: Arc<endpoint::Open<T>> },
    Shared(Arc<Open<T>>),
}

#[derive(Debug)]
pub(super) struct Open<T: Threading> {
    domain: Domain<T>,
    id: SharedReceiveId,
}

impl<T: Threading> Domain<T> {
    /// Opens a receiver for several endpoints to share. A completion goes to the queue and counter of
    /// the endpoint that the message came to. Receives stay posted until it and those are all closed.
    ///
    /// # Errors
    /// If there is no memory left.
    pub fn shared_receiver(&self) -> Result<Receiver<T>, Error> {
        let id = self.shared.enter().engine.open_shared_receive()?;
        Ok(Receiver {
            domain: self.clone(),
            target: engine::Receiver::Shared(id),
            object: new_object(ObjectKind::Endpoint),
            owner: Owner::Shared(Arc::new(Open { domain: self.clone(), id })),
        })
    }
}

impl<T: Threading> Receiver<T> {
    /// Posts a buffer for one message, or with [`Flags::MULTI_RECEIVE`](super::Flags::MULTI_RECEIVE) for many.
    ///
    /// # Safety
    /// The segments are [lent](super#buffers) to the domain. On an endpoint that has a shared
    /// receiver, they are lent to that.
    ///
    /// # Errors
    /// [`PostError::Busy`] is back-pressure. After any error nothing was done.
    #[inline(always)]
    pub unsafe fn receive(&self, operation: &Operation, segments: &[Segment]) -> Result<(), PostError> {
        // SAFETY: the caller lends the segments.
        unsafe { self.receive_in(&mut self.domain.enter(), operation, segments) }
    }

    /// # Safety
    /// As for [`receive`](Self::receive); `inside` is of this receiver's domain.
    #[inline(always)]
    pub(crate) unsafe fn receive_in(
        &self,
        inside: &mut State,
        operation: &Operation,
        segments: &[Segment],
    ) -> Result<(), PostError> {
        if inside.needs_slow_path {
            // SAFETY: the caller lends the segments.
            return unsafe { self.receive_on_slow_path(inside, &{ *operation }, segments) };
        }
        // SAFETY: the caller lends the segments.
        unsafe { inside.engine.receive(self.target, operation, segments) }
    }

    #[inline(never)]
    unsafe fn receive_on_slow_path(
        &self,
        inside: &mut State,
        operation: &Operation,
        segments: &[Segment],
    ) -> Result<(), PostError> {
        self.domain.shared.post_on_slow_path(
            inside,
            operation,
            self.describe(operation, segments),
            |engine, operation| {
                // SAFETY: the caller lends the segments.
                unsafe { engine.receive(self.target, operation, segments) }
            },
        )
    }

    /// The engine's name for it.
    pub(crate) fn target(&self) -> ringfab_providers::Receiver {
        self.target
    }

    /// Gives up a receive. With a `rank`, a message that it has matched goes to another.
    pub(crate) fn abandon_in(&self, inside: &mut State, context: u64, rank: Option<u64>) {
        match rank {
            Some(rank) => inside.engine.abandon(self.target, context, rank),
            None => inside.engine.cancel(self.target, context),
        };
    }

    /// Has a message that was received go to another receive.
    ///
    /// # Safety
    /// As for [`receive_in`](Self::receive_in). The segments hold the message.
    pub(crate) unsafe fn give_back_in(
        &self,
        inside: &mut State,
        received: &Completion,
        segments: &[Segment],
        rank: u64,
    ) -> Result<(), PostError> {
        // SAFETY: the caller lends the segments.
        unsafe { inside.engine.give_back(self.target, received, segments, rank) }
    }

    /// Drives progress, and looks for a message that has arrived. The answer comes through the
    /// queue; a miss is [`Fault::NoMessage`](super::Fault::NoMessage).
    ///
    /// # Errors
    /// As for [`receive`](Self::receive).
    pub fn peek(&self, operation: &Operation, peek: Peek) -> Result<(), PostError> {
        self.domain.progress();
        let post = self.describe(operation, &[]);
        self.domain.shared.post_on_slow_path(&mut self.domain.enter(), operation, post, |engine, operation| {
            engine.peek(self.target, operation, peek)
        })
    }

    /// Receives the message that a peek with the same context claimed; with no segments, drops it.
    ///
    /// # Safety
    /// As for [`receive`](Self::receive).
    ///
    /// # Errors
    /// As for [`receive`](Self::receive); [`PostError::NotClaimed`] if there is no such message.
    pub unsafe fn claim(&self, operation: &Operation, segments: Option<&[Segment]>) -> Result<(), PostError> {
        // SAFETY: the caller lends the segments.
        unsafe { self.claim_in(&mut self.domain.enter(), operation, segments) }
    }

    /// # Safety
    /// As for [`receive_in`](Self::receive_in).
    pub(crate) unsafe fn claim_in(
        &self,
        inside: &mut State,
        operation: &Operation,
        segments: Option<&[Segment]>,
    ) -> Result<(), PostError> {
        let post = self.describe(operation, segments.unwrap_or_default());
        // SAFETY: the caller lends the segments.
        self.domain.shared.post_on_slow_path(inside, operation, post, |engine, operation| unsafe {
            engine.claim(self.target, operation, segments)
        })
    }

    /// Ends one unmatched operation that has this context with
    /// [`Fault::Canceled`](super::Fault::Canceled); `false` if there is none.
    pub fn cancel(&self, context: u64) -> bool {
        self.domain.shared.enter().engine.cancel(self.target, context)
    }

    /// A multi-receive buffer is released once less than this is left of it.
    pub fn min_multi_receive(&self) -> usize {
        self.domain.shared.enter().engine.min_multi_receive(self.target).unwrap_or_default()
    }

    /// Replaces [`min_multi_receive`](Self::min_multi_receive), for the buffers that are posted later.
    ///
    /// # Errors
    /// If the endpoint has no multi-receive buffers.
    pub fn set_min_multi_receive(&self, bytes: usize) -> Result<(), Error> {
        self.set_min_multi_receive_in(&mut self.domain.enter(), bytes)
    }

    pub(crate) fn set_min_multi_receive_in(&self, inside: &mut State, bytes: usize) -> Result<(), Error> {
        Ok(inside.engine.set_min_multi_receive(self.target, bytes)?)
    }

    /// Its domain.
    pub fn domain(&self) -> &Domain<T> {
        &self.domain
    }

    /// Whether an endpoint, or another handle, keeps it open.
    pub fn is_in_use(&self) -> bool {
        !matches!(&self.owner, Owner::Shared(open) if Arc::strong_count(open) == 1)
    }

    /// Has a shared receiver report to `queue` while it has no endpoint. The queue must outlive it.
    pub(crate) fn fall_back_to(&self, queue: &super::CompletionQueue<T>) -> Result<(), Error> {
        let id = self.shared_id_in(queue.domain())?;
        Ok(self.domain.enter().engine.bind_shared_receive(id, Some(queue.id))?)
    }

    pub(super) fn shared_id_in(&self, domain: &Domain<T>) -> Result<SharedReceiveId, Error> {
        match &self.owner {
            Owner::Shared(open) => domain.check_same(&self.domain).map(|()| open.id),
            Owner::Endpoint { .. } => Err(Error::Invalid("an endpoint's own receiver cannot be shared")),
        }
    }

    fn describe(&self, operation: &Operation, segments: &[Segment]) -> impl FnOnce() -> Post {
        move || describe_work(self.object, operation, &Work::Receive(segments))
    }
}

impl<T: Threading> Drop for Open<T> {
    fn drop(&mut self) {
        finish_or_abort(|| assert_eq!(self.domain.shared.enter().engine.close_shared_receive(self.id), Ok(())));
    }
}
