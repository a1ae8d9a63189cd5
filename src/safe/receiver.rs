//! Where receives are posted: on an endpoint, or on a receiver that several endpoints share.

use std::ops::Range;
use std::sync::Arc;

use super::operation::{Operation, Probe, Receive, ReceiveMany, ReceiveUpTo};
use super::table::{Scope, Ticket};
use super::{Buffer, CompletionQueue, Domain, Payload};
use crate::{SetupError, ThreadSafe, Threading, raw};

/// What an operation is posted on, as far as its slot is concerned: one direction of a lane, or a shared receiver.
#[derive(Debug)]
pub(super) struct Outlet<T: Threading> {
    pub(super) raw: raw::Receiver<T>,
    pub(super) queue: CompletionQueue<T>,
    pub(super) scope: Scope,
}

impl<T: Threading> Outlet<T> {
    #[inline]
    pub(super) fn domain(&self) -> &Domain<T> {
        &self.queue.domain
    }

    pub(super) fn cancel(&self, ticket: Ticket) -> bool {
        let is_pending = ticket.scope == self.scope && self.domain().lock().table().is_pending(ticket);
        is_pending && self.raw.cancel(ticket.id)
    }
}

/// Frees the buffers that were lent to an endpoint or a receiver. Every holder must drop its raw
/// handle first, so that the engine has let go of them when the last one drops this.
#[derive(Debug)]
pub(super) struct Sweeper<T: Threading> {
    pub(super) domain: Domain<T>,
    pub(super) scopes: Range<Scope>,
}

impl<T: Threading> Drop for Sweeper<T> {
    fn drop(&mut self) {
        let wakers = self.domain.lock().table().sweep(&self.scopes);
        drop(wakers);
    }
}

/// Posted receives and unexpected messages that several endpoints share.
///
/// It is a handle that is cheap to clone. Its receives stay posted until it and its endpoints are all closed.
#[derive(Clone, Debug)]
pub struct SharedReceiver<T: Threading = ThreadSafe>(pub(super) Arc<Open<T>>);

#[derive(Debug)]
pub(super) struct Open<T: Threading> {
    pub(super) outlet: Outlet<T>,
    _sweeper: Sweeper<T>,
}

impl<T: Threading> Domain<T> {
    /// Opens a receiver for endpoints to [share](crate::EndpointBuilder::shared_receiver). `queue`
    /// becomes their receive queue.
    ///
    /// # Errors
    /// If the queue belongs to another domain, or there is no memory left.
    pub fn shared_receiver(&self, queue: &CompletionQueue<T>) -> Result<SharedReceiver<T>, SetupError> {
        if queue.domain.scope != self.scope {
            return Err(SetupError::WrongDomain);
        }
        let scopes = Scope::reserve(1);
        let (raw, queue) = (self.raw.shared_receiver()?, queue.clone());
        raw.fall_back_to(&queue.raw)?;
        let outlet = Outlet { raw, queue, scope: scopes.start };
        Ok(SharedReceiver(Arc::new(Open { outlet, _sweeper: Sweeper { domain: self.clone(), scopes } })))
    }
}

impl<T: Threading> SharedReceiver<T> {
    /// Receives one message; see [`Endpoint::receive`](crate::Endpoint::receive).
    pub fn receive(&self, buffer: impl Into<Payload>) -> Operation<'_, Receive, T> {
        Operation::receive(&self.0.outlet, buffer.into(), false)
    }

    /// Receives one message of unknown length; see [`Endpoint::receive_up_to`](crate::Endpoint::receive_up_to).
    pub fn receive_up_to(&self, cap: usize) -> Operation<'_, ReceiveUpTo, T> {
        Operation::receive_up_to(&self.0.outlet, None, cap, false)
    }

    /// Receives messages into one buffer; see [`Endpoint::receive_many`](crate::Endpoint::receive_many).
    pub fn receive_many(&self, buffer: Buffer, min_free: usize) -> Operation<'_, ReceiveMany, T> {
        Operation::receive_many(&self.0.outlet, buffer, min_free)
    }

    /// Looks for a message that has arrived; see [`Endpoint::probe`](crate::Endpoint::probe).
    pub fn probe(&self, tag: u64) -> Probe<'_, T> {
        Probe::new(&self.0.outlet, tag)
    }

    /// Cancels a receive; see [`Endpoint::cancel`](crate::Endpoint::cancel).
    pub fn cancel(&self, receive: Ticket) -> bool {
        self.0.outlet.cancel(receive)
    }
}
