//! The sleep protocol for a thread that blocks.

use std::io;
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex};
use std::task::Waker;
use std::time::Instant;

use ringfab_core::Signal;

use super::rota::Post;
use super::{Source, SourceList, Subscription, Target};
use crate::sys::{self, Interest, PollFd};
use crate::{FdSignal, lock};

/// Signals that no thread is using. They are kept with an object and not with a thread, so that a forked child's own
/// objects share none with its parent.
#[derive(Debug, Default)]
pub struct SignalCache(Mutex<Vec<FdSignal>>);

impl SignalCache {
    /// A cache with one signal, so that one sleeper at a time cannot fail for want of a descriptor.
    pub fn with_one() -> io::Result<Self> {
        Ok(Self(Mutex::new(vec![FdSignal::new()?])))
    }

    fn take(&self) -> io::Result<FdSignal> {
        lock(&self.0).pop().map_or_else(FdSignal::new, Ok)
    }
}

/// How one round of a [`Sleeper`] ended.
#[derive(Debug)]
pub enum Outcome<R> {
    /// It did not sleep: the last look found this.
    Found(R),
    /// It did not sleep: a source has work.
    Refused,
    /// It did not sleep: its signal was raised first.
    Raised,
    /// It slept until a descriptor fired.
    Woken {
        /// A source's fired, and not only the signal's.
        by_source: bool,
    },
    /// It slept until the deadline.
    TimedOut,
}

/// One thread's wait for a [`Target`]. Each has a signal of its own, so none can take another's wake-up.
pub struct Sleeper<'a, T: SourceList> {
    target: &'a T,
    cache: &'a SignalCache,
    /// Made by the first sleep.
    subscription: Option<Subscription>,
    takes_turns: bool,
    /// The sources in whose rotas it is. The first is apart, so that one needs no allocation.
    first: Option<Seat<T::Source>>,
    others: Vec<Seat<T::Source>>,
}

struct Seat<S> {
    source: Arc<S>,
    post: Post,
}

impl<S: Source> Seat<S> {
    /// `false` if the source has work.
    fn arm(&mut self, signal: &FdSignal, takes_turns: bool) -> bool {
        let source = &*self.source;
        let in_turn = || source.with_rota(|rota, arm| arm().then(|| rota.assign(signal, source.as_fd())));
        let post = takes_turns.then(in_turn).flatten().unwrap_or_else(|| source.arm(signal).then_some(Post::Source));
        post.map(|post| self.post = post).is_some()
    }

    fn fd(&self) -> Option<PollFd<'_>> {
        match &self.post {
            Post::Source => Some(PollFd::new(self.source.as_fd(), self.source.interest())),
            Post::Gate(gate) => Some(PollFd::new(gate.as_fd(), Interest::READ)),
            Post::Nothing => None,
        }
    }
}

impl<T: SourceList> Sleeper<'_, T> {
    fn seats(&self) -> impl Iterator<Item = &Seat<T::Source>> {
        self.first.iter().chain(&self.others)
    }

    fn leave_seats(&mut self) {
        let Some(Subscription { signal, .. }) = &self.subscription else { return };
        for Seat { source, .. } in self.first.take().into_iter().chain(self.others.drain(..)) {
            if self.takes_turns {
                source.with_rota(|rota, arm| rota.leave(signal, source.as_fd(), arm));
            }
        }
    }

    /// Takes a seat at each of the target's sources, as they are now.
    fn follow(&mut self) {
        let sources = self.target.sources();
        if !self.seats().map(|seat| Arc::as_ptr(&seat.source)).eq(sources.iter().map(Arc::as_ptr)) {
            self.leave_seats();
            let mut seats = sources.iter().map(|source| Seat { source: source.clone(), post: Post::Nothing });
            self.first = seats.next();
            self.others.extend(seats);
        }
    }
}

impl<'a, T: Target> Sleeper<'a, T> {
    /// It costs nothing until it first sleeps, when it borrows a signal from `cache`.
    #[inline]
    pub fn new(target: &'a T, cache: &'a SignalCache) -> Self {
        Self { target, cache, subscription: None, takes_turns: false, first: None, others: Vec::new() }
    }

    /// One that [takes turns](super::Rota) with others to watch its sources. Its object or its waker must tell of all
    /// that it waits for, and between two rounds it must drive its sources and wait for nothing.
    #[inline]
    pub fn in_turn(target: &'a T, cache: &'a SignalCache) -> Self {
        let mut sleeper = Self::new(target, cache);
        sleeper.takes_turns = true;
        sleeper
    }

    fn subscribe(&mut self) -> io::Result<&Subscription> {
        Ok(match &mut self.subscription {
            Some(subscription) => subscription,
            none => none.insert(Subscription::new(self.target, self.cache.take()?)?),
        })
    }

    /// Lets the threads that sleep on its sources sleep on, while this one polls for them.
    pub fn relieve_others(&mut self) {
        let has_others = |source: &Arc<T::Source>| source.with_rota(|rota, _| !rota.is_empty()) == Some(true);
        if self.takes_turns
            && self.target.sources().iter().any(has_others)
            && let Ok(signal) = self.subscribe().map(|subscription| subscription.signal.clone())
        {
            signal.reset_awake();
            self.follow();
            for Seat { source, .. } in self.seats() {
                source.with_rota(|rota, _| rota.join(&signal, source.as_fd()));
            }
        }
    }

    /// Whether other threads watch all of its sources, so that their work is no reason for this one to stay awake.
    pub fn is_relieved(&self) -> bool {
        let Some(Subscription { signal, .. }) = self.subscription.as_ref().filter(|_| self.takes_turns) else {
            return false;
        };
        let has_other = |rota: &mut super::Rota| !rota.is_empty() && !rota.is_lookout(signal);
        self.seats().all(|seat| seat.source.with_rota(|rota, _| has_other(rota)) == Some(true))
    }

    /// One round: arms the object at `threshold` (0 for any change) and its sources, calls `look`, and sleeps if that
    /// finds nothing. `look` is given a waker that also ends the sleep.
    #[inline]
    pub fn sleep<R>(
        &mut self,
        threshold: u64,
        deadline: Option<Instant>,
        look: impl FnOnce(&Waker) -> Option<R>,
    ) -> io::Result<Outcome<R>> {
        let subscription = self.subscribe()?;
        subscription.signal.reset_awake();
        subscription.arm_object(threshold);
        self.follow();
        let Some(Subscription { signal, .. }) = &self.subscription else { unreachable!("it has subscribed") };
        if !self.first.iter_mut().chain(&mut self.others).all(|seat| seat.arm(signal, self.takes_turns)) {
            return Ok(Outcome::Refused);
        }
        if let Some(found) = look(&signal.waker()) {
            return Ok(Outcome::Found(found));
        }
        if !signal.fall_asleep() {
            return Ok(Outcome::Raised);
        }
        let outcome = poll(signal, self.seats().filter_map(Seat::fd), deadline);
        // The work that follows may raise the signal, which then needs no system call.
        signal.reset_awake();
        outcome
    }
}

#[inline]
fn poll<'a, R>(
    signal: &'a FdSignal,
    mut theirs: impl Iterator<Item = PollFd<'a>>,
    deadline: Option<Instant>,
) -> io::Result<Outcome<R>> {
    let ours = PollFd::new(signal.as_fd(), Interest::READ);
    let fds: &mut [PollFd<'_>] = match (theirs.next(), theirs.next()) {
        (None, _) => &mut [ours],
        (Some(only), None) => &mut [ours, only],
        (Some(first), Some(second)) => &mut Vec::from_iter([ours, first, second].into_iter().chain(theirs)),
    };
    Ok(match sys::poll(fds, deadline)? {
        0 => Outcome::TimedOut,
        ready => Outcome::Woken { by_source: ready > usize::from(fds[0].is_ready()) },
    })
}

impl<T: SourceList> Drop for Sleeper<'_, T> {
    #[inline]
    fn drop(&mut self) {
        self.leave_seats();
        if let Some(Subscription { registration, signal }) = self.subscription.take() {
            drop(registration);
            lock(&self.cache.0).push(signal);
        }
    }
}
