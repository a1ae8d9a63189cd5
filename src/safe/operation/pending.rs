//! Operations whose caller waits for their end, blocked or as a future.
#![allow(unsafe_code)]

use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};
use std::time::Instant;

use super::super::error::Circumstances;
use super::super::payload::Segments;
use super::super::queue::fixed;
use super::super::receiver::Outlet;
use super::super::table::{Abandoned, Group, Kind, Route, Turn};
use super::start::while_busy;
use super::{Operation, Single};
use crate::{Addr, Buffer, Completion, Deadline, Error, Failed, Fault, PostError, ThreadSafe, Threading, WaitError};

impl<K: Single, T: Threading> Operation<'_, K, T> {
    /// Starts it, and sleeps until it ends.
    ///
    /// # Errors
    /// If it is refused or fails, or at the deadline. It is then cancelled if it still can be, and
    /// else treated as a [dropped future](Pending#dropping). One that has a [`deadline`](Self::deadline) of its own ends
    /// by those rules at the earlier of the two, and so always gives its buffer back.
    pub fn wait(self, deadline: impl Into<Deadline>) -> Result<Completion, Failed> {
        if self.deadline.is_some() {
            return self.wait_to_end(deadline.into());
        }
        let (deadline, outlet, way) = (fixed(deadline.into()), self.outlet, self.way());
        let mut pending = self.into_future();
        let id =
            while_busy(outlet.domain(), way, deadline, || pending.start()).map_err(|error| pending.refused(error))?;
        let error = match outlet.domain().raw.block_in_turn(deadline, |waker| pending.collect(id, waker)) {
            Ok(completion) => return pending.judge(completion),
            Err(error) => error,
        };
        outlet.raw.cancel(id);
        match pending.collect(id, None) {
            Poll::Ready(completion) if completion.fault() != Some(Fault::Canceled) => pending.judge(completion),
            Poll::Ready(completion) => Err(pending.gave_up(error, completion.into_buffer())),
            Poll::Pending => Err(pending.gave_up(error, Buffer::new())),
        }
    }
}

impl<K: Single, T: Threading> Operation<'_, K, T> {
    /// As [`wait`](Self::wait), but however it returns, or unwinds, nothing can touch the operation's memory any more.
    #[inline(never)]
    pub(crate) fn wait_to_end(mut self, deadline: Deadline) -> Result<Completion, Failed> {
        let (deadline, domain, way) = (self.bound(deadline), self.outlet.domain(), self.way());
        self.deadline = None;
        let Ending(pending) = &mut Ending(self.into_future());
        let id = match while_busy(domain, way, deadline, || pending.start()) {
            Err(PostError::Busy) => return Err(pending.refused(Fault::TimedOut)),
            started => started.map_err(|error| pending.refused(error))?,
        };
        let error = match domain.raw.block_in_turn(deadline, |waker| pending.collect(id, waker)) {
            Ok(completion) => return pending.judge(completion),
            Err(error) => error,
        };
        pending.end_now();
        match pending.collect(id, None) {
            Poll::Ready(completion) => pending.judge(completion),
            Poll::Pending => Err(pending.gave_up(error, Buffer::new())),
        }
    }
}

/// Ends its operation when it is dropped.
struct Ending<'a, K: Single, T: Threading>(Pending<'a, K, T>);

impl<K: Single, T: Threading> Drop for Ending<'_, K, T> {
    fn drop(&mut self) {
        self.0.end_now();
    }
}

impl<'a, K: Single, T: Threading> IntoFuture for Operation<'a, K, T> {
    type Output = Result<Completion, Failed>;
    type IntoFuture = Pending<'a, K, T>;

    fn into_future(self) -> Self::IntoFuture {
        Pending { operation: self, state: State::Unposted, turn: Turn::default() }
    }
}

/// The future of an operation. Its first poll starts the operation, and it allocates nothing.
///
/// Under back-pressure it sleeps until there is room. Under [manual progress](crate::Progress::Manual)
/// nobody could wake it, so it asks to be polled again at once.
///
/// # Dropping
/// The domain owns the buffer, so dropping or forgetting the future is safe. The buffer goes to
/// [`Domain::reclaim`](crate::Domain::reclaim) once the operation has ended.
///
/// What was started towards a peer goes on. A receive is cancelled, which its counter counts as an
/// error. If it had been matched already, it is counted once as usual, and its message is not lost: it goes to the earliest receive
/// that is waiting for it, or else to the next one that is posted.
///
/// A domain keeps at most 256 MiB of such operations, and as much of such messages; of each at most
/// 65,536, or a quarter of [`Limits::operations`](crate::Limits). Past that it logs a warning, and cancels
/// the newest operation of the peer that has most, or discards the oldest message.
#[derive(Debug)]
#[must_use = "a future does nothing until it is awaited"]
pub struct Pending<'a, K: Single, T: Threading = ThreadSafe> {
    operation: Operation<'a, K, T>,
    state: State,
    turn: Turn,
}

#[derive(Clone, Copy, Debug)]
enum State {
    Unposted,
    Posted(u64),
    Ended,
}

impl<K: Single, T: Threading> Pending<'_, K, T> {
    fn start(&mut self) -> Result<u64, PostError> {
        self.operation.start(0, Route::Caller).inspect(|&id| self.state = State::Posted(id))
    }

    /// Ends the operation as if its deadline had passed. Its memory is free on return.
    pub(crate) fn end_now(&mut self) {
        if let State::Posted(id) = self.state {
            self.operation.outlet.domain().lock().raw().expire(self.operation.outlet.raw.target(), id);
        }
    }

    /// [`PostError::Busy`] means that the deadline has passed.
    #[cold]
    fn start_in_turn(&mut self, waker: &Waker) -> Poll<Result<u64, PostError>> {
        let (domain, deadline) = (self.operation.outlet.domain(), self.operation.deadline);
        let mut turn = std::mem::take(&mut self.turn);
        // The clock does not wake those who wait for a way.
        let started = turn.poll(domain, self.operation.way().filter(|_| deadline.is_none()), waker, || self.start());
        match deadline.filter(|_| started.is_pending()) {
            Some(deadline) if deadline <= Instant::now() => return Poll::Ready(Err(PostError::Busy)),
            Some(deadline) => domain.lock().raw().wake_by(deadline),
            None => {}
        }
        self.turn = turn;
        started
    }

    fn refused(&mut self, error: impl Into<Error>) -> Failed {
        self.state = State::Ended;
        let buffer = std::mem::take(&mut self.operation.held).unless_borrowed().into_buffer();
        self.explain(Failed::new(error.into(), buffer))
    }

    fn gave_up(&self, error: WaitError, buffer: Buffer) -> Failed {
        if K::RECEIVES && self.operation.request.peer == Addr::ANY {
            return Failed::unmatched(error.into(), buffer);
        }
        self.explain(Failed::new(error.into(), buffer))
    }

    #[inline]
    fn judge(&self, completion: Completion) -> Result<Completion, Failed> {
        match completion.fault() {
            None => Ok(completion),
            Some(fault) => Err(self.explain(Failed::ended(Error::Fault(fault), completion))),
        }
    }

    #[cold]
    fn explain(&self, failed: Failed) -> Failed {
        let (endpoint, named) = (self.operation.endpoint, self.operation.request.peer);
        let sender = failed.completion().filter(|_| K::RECEIVES).map(Completion::source);
        let peer = [Some(named), sender].into_iter().flatten().find(|peer| *peer != Addr::ANY);
        let peer_name = endpoint.and_then(|endpoint| endpoint.peer_name(peer.unwrap_or(Addr::ANY)));
        let code = match (failed.error(), endpoint, peer_name) {
            (Error::Fault(fault), Some(endpoint), Some(name)) => endpoint.os_error(name, *fault),
            _ => None,
        };
        let os_error = code.map(std::io::Error::from_raw_os_error).map(std::panic::AssertUnwindSafe);
        failed.explained(Circumstances { operation: Some(K::NAME), peer, peer_name, os_error })
    }

    fn collect(&mut self, id: u64, waker: Option<&Waker>) -> Poll<Completion> {
        let (completion, _old_waker) = self.operation.outlet.domain().lock().table().collect(id, waker);
        if completion.is_some() {
            self.state = State::Ended;
        }
        completion.map_or(Poll::Pending, Poll::Ready)
    }
}

impl<K: Single, T: Threading> Future for Pending<'_, K, T> {
    type Output = Result<Completion, Failed>;

    fn poll(self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.get_mut();
        let domain = this.operation.outlet.domain();
        domain.raw.note_async_use();
        let started = match this.state {
            State::Unposted if this.turn.is_waiting() => Err(PostError::Busy),
            State::Unposted => this.start(),
            State::Posted(id) => Ok(id),
            State::Ended => panic!("an operation's future was polled after its end"),
        };
        let started = if started == Err(PostError::Busy) { ready!(this.start_in_turn(task.waker())) } else { started };
        let needs_polls = !domain.raw.is_driven();
        if needs_polls {
            domain.progress();
        }
        let outcome = match started {
            Ok(id) => this.collect(id, (!needs_polls).then(|| task.waker())).map(|completion| this.judge(completion)),
            Err(PostError::Busy) => Poll::Ready(Err(this.refused(Fault::TimedOut))),
            Err(error) => Poll::Ready(Err(this.refused(error))),
        };
        if needs_polls && outcome.is_pending() {
            task.waker().wake_by_ref();
        }
        outcome
    }
}

impl<K: Single, T: Threading> Drop for Pending<'_, K, T> {
    fn drop(&mut self) {
        let (outlet, domain) = (self.operation.outlet, self.operation.outlet.domain());
        match self.state {
            State::Unposted => domain.lock().table().keep_spare(std::mem::take(&mut self.operation.held).into_buffer()),
            State::Posted(id) => drop(abandon(outlet, id, K::RECEIVES, self.operation.request.peer)),
            State::Ended => {}
        }
    }
}

/// Lets go of an operation. The engine takes a receive's message back. The waker is to be dropped outside the domain.
fn abandon<T: Threading>(outlet: &Outlet<T>, id: u64, is_receive: bool, peer: Addr) -> Option<Waker> {
    let (mut locked, mut segments) = (outlet.domain().lock(), Segments::new());
    let (state, waker) = locked.table().abandon(id);
    let is_with_engine = match state {
        Abandoned::Pending { .. } if !is_receive => true,
        Abandoned::Pending { rank, owns_buffer } => {
            outlet.raw.abandon_in(locked.raw(), id, owns_buffer.then_some(rank));
            true
        }
        Abandoned::Received { rank, record, held } => {
            let listed = held.list(false, &mut segments);
            // SAFETY: the slot owns the memory until the engine reports this id again.
            listed.and_then(|()| unsafe { outlet.raw.give_back_in(locked.raw(), &record, &segments, rank) }).is_ok()
        }
        Abandoned::Ended => false,
    };
    if !is_with_engine {
        locked.table().retire(id);
    }
    let (kind, limits) = (if is_receive { Kind::Message } else { Kind::Request }, outlet.domain().limits());
    locked.table().adopt(id, Group::new(kind, outlet.scope, peer), outlet.raw.target(), limits);
    while let Some(orphan) = locked.table().take_excess(kind) {
        locked.raw().give_up(orphan.receiver, orphan.id);
    }
    waker
}
