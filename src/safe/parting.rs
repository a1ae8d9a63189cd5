//! Flushing and closing an endpoint, and parting from one peer.
#![allow(unsafe_code)]

use std::future::poll_fn;
use std::ops::ControlFlow::{Break, Continue};
use std::time::Instant;

use super::receiver::Sweeper;
use super::table::Turn;
use super::{Endpoint, Error, SharedReceiver};
use crate::raw::{self, Goal, Settling};
use crate::{Addr, Deadline, PostError, SetupError, Threading, WaitError};

/// Making sure of delivery, and parting. On a scalable endpoint these act on all the lanes.
impl<T: Threading> Endpoint<T> {
    /// Waits until no send, write or inject of its own is on its way: each has ended, and its bytes are at the peer's
    /// host. A long message gets there only once a receive has taken it. Other threads' posts can prolong the wait.
    ///
    /// # Errors
    /// [`WaitError::TimedOut`] at the deadline, when nothing has been given up. [`SetupError::Undelivered`] if any has
    /// failed or was lost since the last flush, other than by a cancel or a time-out.
    pub fn flush(&self, deadline: impl Into<Deadline>) -> Result<(), Error> {
        self.settle(Goal::Flush, deadline.into())
    }

    /// [`flush`](Self::flush) for a task.
    ///
    /// # Errors
    /// As for `flush`.
    pub async fn flush_async(&self, deadline: impl Into<Deadline>) -> Result<(), Error> {
        self.settle_async(Goal::Flush, deadline.into()).await
    }

    /// [Flushes](Self::flush) it and [shuts it down](Self::shutdown), for all its handles. It gives up on the peers at the
    /// deadline, or once they have taken nothing for the domain's [`linger`](crate::DomainBuilder::linger). The port is
    /// free when the last handle has gone.
    ///
    /// # Errors
    /// [`SetupError::Undelivered`] if anything may be lost, or was since the last flush. It is closed all the same.
    pub fn close(self, deadline: impl Into<Deadline>) -> Result<(), Error> {
        self.settle(Goal::Close, deadline.into())
    }

    /// [`close`](Self::close) for a task. Dropping the future drops this handle.
    ///
    /// # Errors
    /// As for `close`.
    pub async fn close_async(self, deadline: impl Into<Deadline>) -> Result<(), Error> {
        self.settle_async(Goal::Close, deadline.into()).await
    }

    /// Does what [`shutdown`](Self::shutdown) does, for one peer: waits for what was reported as sent to reach it, drops
    /// its link, and ends the operations towards it and the receives that name it. It gives up as [`close`](Self::close) does.
    ///
    /// Messages that have arrived can still be received. A reply address ends here. A peer in the address vector stays
    /// there, and the next send dials it again. Either may call again.
    ///
    /// # Errors
    /// [`SetupError::NotFound`] if `peer` is neither in the vector nor a reply address. [`SetupError::Undelivered`] if
    /// something that was reported as sent is lost; it is disconnected all the same.
    pub fn disconnect(&self, peer: Addr, deadline: impl Into<Deadline>) -> Result<(), Error> {
        self.settle(self.parting_from(peer)?, deadline.into())
    }

    /// [`disconnect`](Self::disconnect) for a task. If the future is dropped, the link ends when the peer reads its goodbye.
    ///
    /// # Errors
    /// As for `disconnect`.
    pub async fn disconnect_async(&self, peer: Addr, deadline: impl Into<Deadline>) -> Result<(), Error> {
        self.settle_async(self.parting_from(peer)?, deadline.into()).await
    }

    fn parting_from(&self, peer: Addr) -> Result<Goal, SetupError> {
        // A stranger may have left by itself.
        let is_reply_address = peer != Addr::ANY && peer.index().is_none();
        (is_reply_address || self.peer_name(peer).is_some())
            .then_some(Goal::Disconnect(peer))
            .ok_or(SetupError::NotFound)
    }

    fn settle(&self, goal: Goal, deadline: Deadline) -> Result<(), Error> {
        let mut settling = Settling::new(&self.0.raw, goal, deadline);
        loop {
            match settling.step() {
                Break(outcome) => return judge(outcome),
                Continue(pause) => std::thread::sleep(pause),
            }
        }
    }

    async fn settle_async(&self, goal: Goal, deadline: Deadline) -> Result<(), Error> {
        let (domain, mut turn) = (self.domain(), Turn::default());
        let (mut settling, mut due) = (Settling::new(&self.0.raw, goal, deadline), Instant::now());
        domain.raw.note_async_use();
        // Acknowledgements raise no event, so it sleeps by the engine's clock, among the posts that wait for room.
        let outcome = poll_fn(|task| {
            let outcome = turn.poll(domain, None, task.waker(), || {
                if Instant::now() >= due {
                    match settling.step() {
                        Break(outcome) => return Ok(outcome),
                        Continue(pause) => due = Instant::now() + pause,
                    }
                }
                Err(PostError::Busy)
            });
            if outcome.is_pending() {
                domain.lock().raw().wake_by(due);
            }
            outcome
        });
        judge(outcome.await?)
    }
}

fn judge(outcome: Option<Result<(), SetupError>>) -> Result<(), Error> {
    Ok(outcome.ok_or(WaitError::TimedOut)??)
}

/// The last handle to a raw endpoint, which all its lanes share and drop last.
#[derive(Debug)]
pub(super) struct Closer<T: Threading>(Option<Remains<T>>);

/// The last two free what the endpoint has borrowed.
#[derive(Debug)]
struct Remains<T: Threading> {
    raw: raw::Endpoint<T>,
    _shared_receiver: Option<SharedReceiver<T>>,
    sweeper: Sweeper<T>,
}

// SAFETY: `T` only marks whether the domain takes its lock, and `close_later` has it do so before these change threads.
unsafe impl<T: Threading> Send for Handover<T> {}
struct Handover<T: Threading> {
    _remains: Remains<T>,
}

impl<T: Threading> Closer<T> {
    pub(super) fn new(raw: raw::Endpoint<T>, _shared_receiver: Option<SharedReceiver<T>>, sweeper: Sweeper<T>) -> Self {
        Self(Some(Remains { raw, _shared_receiver, sweeper }))
    }
}

impl<T: Threading> Drop for Closer<T> {
    fn drop(&mut self) {
        if let Some(remains) = self.0.take().filter(|remains| may_be_on_executor(remains.raw.domain())) {
            let mut locked = remains.sweeper.domain.lock();
            let dropped = remains.raw.drop_idle_receives_in(locked.raw());
            let wakers = locked.table().sweep_early(&remains.sweeper.scopes, dropped);
            drop(locked);
            drop(wakers);
            remains.raw.clone().close_later(Box::new(Handover { _remains: remains }));
        }
    }
}

pub(super) fn may_be_on_executor<T: Threading>(domain: &raw::Domain<T>) -> bool {
    #[cfg(feature = "tokio")]
    if tokio::runtime::Handle::try_current().is_ok() {
        return true;
    }
    domain.has_async_use()
}
