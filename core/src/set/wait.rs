//! The wait set for `static` members.

use super::{Member, PollSet, SetSlot};
use crate::sync::const_fn;
use crate::{Registration, Signal, Spares, Storage, WaitError, Waitable, WatchError, WatchList};

/// One thing to sleep on for many queues and counters, when it does not matter which of them woke it.
/// A `&WaitSet` is a handle to one of any capacity.
///
/// There is work while a queue is not empty, and once after counters have changed.
pub struct WaitSet<S: ?Sized = [SetSlot]>(PollSet<S>);

/// A [`WaitSet`] of up to `N` members. `N` is at most 1,024.
pub type StaticWaitSet<const N: usize> = WaitSet<[SetSlot; N]>;

impl<const N: usize> StaticWaitSet<N> {
    const_fn! {
        /// An empty set.
        pub fn new() -> Self {
            Self(PollSet::new())
        }
    }

    /// Lets the set have more than four waiters.
    pub const fn with_spares(mut self, spares: &'static dyn Spares) -> Self {
        self.0.set_spares(spares);
        self
    }
}

impl<const N: usize> Default for StaticWaitSet<N> {
    fn default() -> Self {
        Self::new()
    }
}

impl<S: Storage<SetSlot> + ?Sized> WaitSet<S> {
    /// Adds a member. Not for interrupts.
    pub fn add(&'static self, member: &'static dyn Member) -> Result<(), WatchError> {
        self.0.add(member, 0)
    }

    /// Takes a member out. Not for interrupts.
    pub fn remove(&self, member: &dyn Member) -> Result<(), WatchError> {
        self.0.remove(member)
    }

    /// Sleeps until there is work.
    pub fn wait<G: Signal + ?Sized>(&self, signal: &G, deadline: Option<G::Instant>) -> Result<(), WaitError> {
        self.watchers().block_until(0, signal, deadline, || self.0.take_all().then_some(())).ok_or(WaitError::TimedOut)
    }

    /// [`wait`](Self::wait) as a future.
    pub fn wait_async(&self) -> impl Future<Output = ()> {
        self.watchers().until(0, || self.0.take_all().then_some(()))
    }
}

impl<S: Storage<SetSlot> + ?Sized> Registration<&WaitSet<S>> {
    /// Arms, and says whether it is safe to sleep: after `true` the waker is called as soon as there is work. After
    /// `false`, do the work and ask again. Clear whatever the waker raises before this call.
    pub fn try_wait(&self) -> bool {
        self.arm(0);
        !self.object().0.take_all()
    }
}

impl<S: ?Sized> Waitable for WaitSet<S> {
    fn watchers(&self) -> &WatchList {
        self.0.watchers()
    }
}
