//! The sleep protocol for a thread that blocks.

use std::io;
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex};
use std::task::Waker;
use std::time::Instant;

use ringfab_core::Signal;

use super::{Source, Subscription, Target};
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
pub struct Sleeper<'a, T> {
    target: &'a T,
    cache: &'a SignalCache,
    /// Made by the first sleep.
    subscription: Option<Subscription>,
}

impl<'a, T: Target> Sleeper<'a, T> {
    /// It costs nothing until it first sleeps, when it borrows a signal from `cache`.
    #[inline]
    pub fn new(target: &'a T, cache: &'a SignalCache) -> Self {
        Self { target, cache, subscription: None }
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
        let subscription = match &self.subscription {
            Some(subscription) => subscription,
            None => self.subscription.insert(Subscription::new(self.target, self.cache.take()?)?),
        };
        let signal = &subscription.signal;
        signal.reset_awake();
        subscription.arm_object(threshold);
        let sources = self.target.sources();
        if !subscription.arm_sources(&sources) {
            return Ok(Outcome::Refused);
        }
        if let Some(found) = look(&signal.waker()) {
            return Ok(Outcome::Found(found));
        }
        if !signal.fall_asleep() {
            return Ok(Outcome::Raised);
        }
        let outcome = poll(signal, &sources, deadline);
        // The work that follows may raise the signal, which then needs no system call.
        signal.reset_awake();
        outcome
    }
}

#[inline]
fn poll<R, S: Source>(signal: &FdSignal, sources: &[Arc<S>], deadline: Option<Instant>) -> io::Result<Outcome<R>> {
    let ours = PollFd::new(signal.as_fd(), Interest::READ);
    let theirs = |index: usize| PollFd::new(sources[index].as_fd(), sources[index].interest());
    let (mut pair, mut many);
    let fds: &mut [PollFd<'_>] = if sources.len() == 1 {
        pair = [ours, theirs(0)];
        &mut pair
    } else {
        many = Vec::from_iter([ours].into_iter().chain((0..sources.len()).map(theirs)));
        &mut many
    };
    Ok(match sys::poll(fds, deadline)? {
        0 => Outcome::TimedOut,
        ready => Outcome::Woken { by_source: ready > usize::from(fds[0].is_ready()) },
    })
}

impl<T> Drop for Sleeper<'_, T> {
    #[inline]
    fn drop(&mut self) {
        if let Some(Subscription { registration, signal }) = self.subscription.take() {
            drop(registration);
            lock(&self.cache.0).push(signal);
        }
    }
}
