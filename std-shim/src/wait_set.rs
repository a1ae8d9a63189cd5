//! The wait set for members that live in `Arc`s, and for descriptors.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::Arc;
use std::time::Instant;

use ringfab_core::{Member, Registration, Signal, Waitable, WatchError, WatchList};

use crate::sys::{self, Interest, PollFd};
use crate::{FdKey, FdSignal, PollSet, WaitFd};

/// One thing to sleep on for many queues, counters and descriptors. It is itself a descriptor, as a [`WaitFd`] is.
///
/// There is work while a queue is not empty or a descriptor is ready, and once after counters have changed.
pub struct WaitSet {
    members: Arc<PollSet>,
    fd: WaitFd,
}

fn take_all(members: &PollSet) -> bool {
    members.poll_with(usize::MAX, drop) > 0
}

impl WaitSet {
    /// An empty set.
    pub fn new() -> io::Result<Self> {
        let members = Arc::new(PollSet::new());
        let checked = Arc::clone(&members);
        Ok(Self { fd: WaitFd::with_check(members.clone(), move || take_all(&checked))?, members })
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

    /// See [`WaitFd::add_fd`].
    pub fn add_fd(
        &self,
        fd: impl AsFd,
        interest: Interest,
        may_sleep: impl Fn() -> bool + Send + Sync + 'static,
    ) -> io::Result<FdKey> {
        self.fd.add_fd(fd, interest, may_sleep)
    }

    /// See [`WaitFd::remove_fd`].
    pub fn remove_fd(&self, key: FdKey) -> io::Result<()> {
        self.fd.remove_fd(key)
    }

    /// See [`WaitFd::try_wait`].
    pub fn try_wait(&self) -> bool {
        self.fd.try_wait()
    }

    /// Sleeps until there is work, or a callback refuses to sleep. It returns `false` if the deadline passed first.
    ///
    /// Any number of threads may wait. Each sleeps on a signal of its own, so none takes another's wake-up.
    pub fn wait(&self, deadline: Option<Instant>) -> io::Result<bool> {
        if take_all(&self.members) {
            return Ok(true);
        }
        FdSignal::with_local(|signal| {
            let registration = Registration::new(self, &signal.waker()).map_err(io::Error::other)?;
            loop {
                signal.clear();
                registration.arm(0);
                let sources = self.fd.sources();
                if !sources.iter().all(|source| (source.may_sleep)()) | take_all(&self.members) {
                    return Ok(true);
                }
                let theirs = sources.iter().map(|source| PollFd::new(source.fd.as_fd(), source.interest));
                let mut fds: Vec<_> = [PollFd::new(signal.as_fd(), Interest::READ)].into_iter().chain(theirs).collect();
                sys::poll(&mut fds, deadline)?;
                if fds[1..].iter().any(PollFd::is_ready) | take_all(&self.members) {
                    return Ok(true);
                }
                if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                    return Ok(false);
                }
            }
        })?
    }

    /// Waits for a queue or a counter, as a future. To await descriptors too, give the set's own to your reactor.
    pub fn wait_async(&self) -> impl Future<Output = ()> {
        self.watchers().until(0, || take_all(&self.members).then_some(()))
    }
}

impl Waitable for WaitSet {
    fn watchers(&self) -> &WatchList {
        self.members.watchers()
    }
}

impl AsFd for WaitSet {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

impl AsRawFd for WaitSet {
    fn as_raw_fd(&self) -> RawFd {
        self.fd.as_raw_fd()
    }
}
