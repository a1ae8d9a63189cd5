//! The wait set for members that live in `Arc`s, and for descriptors.

use std::io;
use std::ops::Deref;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::Arc;
use std::time::Instant;

use ringfab_core::{Member, Waitable, WatchError, WatchList};

use crate::fd_list::FdList;
use crate::sys::Interest;
use crate::wait::{Outcome, Selector, SignalCache, Sleeper, SourceList, Target, Watched};
use crate::{FdKey, PollSet};

/// One thing to sleep on for many queues, counters and descriptors. It is itself a descriptor, as a
/// [`WaitFd`](crate::WaitFd) is.
///
/// There is work while a queue is not empty or a descriptor is ready, and once after counters have changed. The
/// descriptors are those of [`add_fd`](Self::add_fd), or else those of a [`SourceList`] of your own.
pub struct WaitSet<L: SourceList = FdList> {
    members: Arc<PollSet>,
    sources: L,
    selector: Selector<L::Source>,
    signals: SignalCache,
}

impl WaitSet {
    /// An empty set.
    pub fn new() -> io::Result<Self> {
        let new = Self::with_sources(FdList::new());
        new.fd()?;
        Ok(new)
    }

    /// See [`WaitFd::add_fd`](crate::WaitFd::add_fd).
    pub fn add_fd(
        &self,
        fd: impl AsFd,
        interest: Interest,
        may_sleep: impl Fn() -> bool + Send + Sync + 'static,
    ) -> io::Result<FdKey> {
        self.sources.add(self, &self.selector, fd, interest, may_sleep)
    }

    /// See [`WaitFd::remove_fd`](crate::WaitFd::remove_fd).
    pub fn remove_fd(&self, key: FdKey) -> io::Result<()> {
        self.sources.remove(self, &self.selector, key)
    }
}

impl<L: SourceList> WaitSet<L> {
    /// A set with no members that also sleeps on `sources`. It opens no descriptor until it needs one.
    pub fn with_sources(sources: L) -> Self {
        Self { members: Arc::default(), sources, selector: Selector::default(), signals: SignalCache::default() }
    }

    /// What it was made [with](Self::with_sources).
    #[inline]
    pub fn source_list(&self) -> &L {
        &self.sources
    }

    /// Its queues and counters, to give them contexts and learn which are ready.
    #[inline]
    pub fn members(&self) -> &PollSet {
        &self.members
    }

    /// The signals of its sleepers, for a loop of your own round a [`Sleeper`].
    pub fn signals(&self) -> &SignalCache {
        &self.signals
    }

    /// Adds a queue or a counter.
    pub fn add(&self, member: Arc<dyn Member>) -> Result<(), WatchError> {
        self.members.add(member, 0)
    }

    /// Takes a queue or a counter out.
    pub fn remove(&self, member: &dyn Member) -> Result<(), WatchError> {
        self.members.remove(member)
    }

    /// Whether no queue or counter is in the set.
    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    /// Whether a queue or a counter has work. This uses up the counters' changes.
    #[inline]
    pub fn take_work(&self) -> bool {
        self.members.poll_with(usize::MAX, drop) > 0
    }

    /// The set's own descriptor.
    pub fn fd(&self) -> io::Result<BorrowedFd<'_>> {
        self.selector.fd(self)
    }

    /// See [`WaitFd::try_wait`](crate::WaitFd::try_wait).
    pub fn try_wait(&self) -> bool {
        self.try_wait_with(|| self.take_work())
    }

    /// [`try_wait`](Self::try_wait) with your own test for work.
    pub fn try_wait_with(&self, has_work: impl FnMut() -> bool) -> bool {
        self.selector.try_wait(self, has_work)
    }

    /// Sleeps until there is work, or a callback refuses to sleep. It returns `false` if the deadline passed first.
    ///
    /// Any number of threads may wait. Each sleeps on a signal of its own, so none takes another's wake-up.
    pub fn wait(&self, deadline: Option<Instant>) -> io::Result<bool> {
        let mut sleeper = Sleeper::new(self, &self.signals);
        let mut is_late = false;
        while !self.take_work() {
            if is_late {
                return Ok(false);
            }
            match sleeper.sleep(0, deadline, |_| self.take_work().then_some(()))? {
                Outcome::Found(()) | Outcome::Refused | Outcome::Woken { by_source: true } => break,
                // The descriptors have not been looked at yet.
                Outcome::Raised => {}
                Outcome::Woken { .. } | Outcome::TimedOut => is_late = deadline.is_some_and(|at| Instant::now() >= at),
            }
        }
        Ok(true)
    }

    /// Waits for a queue or a counter, as a future. To await descriptors too, give the set's own to your reactor.
    pub fn wait_async(&self) -> impl Future<Output = ()> {
        self.watchers().until(0, || self.take_work().then_some(()))
    }
}

impl<L: SourceList> SourceList for WaitSet<L> {
    type Source = L::Source;

    fn sources(&self) -> impl Deref<Target = [Arc<L::Source>]> {
        self.sources.sources()
    }
}

impl<L: SourceList> Target for WaitSet<L> {
    fn watched(&self) -> Option<Watched> {
        Some(self.members.clone())
    }
}

impl<L: SourceList> Waitable for WaitSet<L> {
    fn watchers(&self) -> &WatchList {
        self.members.watchers()
    }
}

impl AsFd for WaitSet {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.selector.opened_fd()
    }
}

impl AsRawFd for WaitSet {
    fn as_raw_fd(&self) -> RawFd {
        self.as_fd().as_raw_fd()
    }
}
