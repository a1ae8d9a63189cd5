//! One descriptor for your own poll or epoll loop.

use std::io;
use std::ops::Deref;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::{Arc, Mutex};

use ringfab_core::{Member, Waitable};

use crate::fd_list::{FdList, FdSource};
use crate::sys::Interest;
use crate::wait::{Selector, SourceList, Target, Watched};
use crate::{FdKey, PollSet, lock};

/// A descriptor that is readable when a queue, a counter or a poll set has work.
///
/// Sleep on it only after [`try_wait`](Self::try_wait) has returned `true`. Only that call makes it quiet; reading the
/// queue does not. It serves one event loop: a counter's change is reported to only one caller of `try_wait`.
///
/// ```
/// use std::sync::Arc;
/// use ringfab_std::{WaitFd, sys};
///
/// let counter = Arc::new(ringfab_std::counter());
/// let fd = WaitFd::new(counter.clone())?;
/// assert!(fd.try_wait());
/// counter.add(1);
/// assert!(sys::wait_readable(&fd, None)?);
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct WaitFd {
    object: Watched,
    has_work: Box<dyn Fn() -> bool + Send + Sync>,
    fds: FdList,
    selector: Selector<FdSource>,
}

impl WaitFd {
    /// For a queue, which has work while it is not empty, or a counter, which has if it moved since the last try.
    pub fn new(member: Arc<dyn Member>) -> io::Result<Self> {
        let seen = Mutex::new((0, 0));
        Self::with_check(member.clone(), move || match member.counts() {
            Some(counts) => std::mem::replace(&mut *lock(&seen), counts) != counts,
            None => member.is_ready(0),
        })
    }

    /// For a poll set, which has work while a poll would report something.
    pub fn for_poll_set(set: Arc<PollSet>) -> io::Result<Self> {
        Self::with_check(set.clone(), move || set.is_ready())
    }

    /// For any object, with your own test for work. The test runs before arming, and again after.
    pub fn with_check(
        object: Arc<dyn Waitable + Send + Sync>,
        has_work: impl Fn() -> bool + Send + Sync + 'static,
    ) -> io::Result<Self> {
        let new = Self { object, has_work: Box::new(has_work), fds: FdList::new(), selector: Selector::default() };
        new.selector.fd(&new)?;
        Ok(new)
    }

    /// Makes this descriptor readable also while a duplicate of `fd` is ready for `interest`.
    ///
    /// A try that finds no work calls `may_sleep`, which arms whatever is behind `fd` and returns `false` if there is
    /// work that `fd` does not show, such as buffered input. It runs after we have armed and before we re-check, with
    /// no lock held.
    pub fn add_fd(
        &self,
        fd: impl AsFd,
        interest: Interest,
        may_sleep: impl Fn() -> bool + Send + Sync + 'static,
    ) -> io::Result<FdKey> {
        self.fds.add(self, &self.selector, fd, interest, may_sleep)
    }

    /// Undoes [`add_fd`](Self::add_fd). A try that is under way may still call the callback.
    pub fn remove_fd(&self, key: FdKey) -> io::Result<()> {
        self.fds.remove(self, &self.selector, key)
    }

    /// Says whether it is safe to sleep. After `true` the descriptor is quiet until there is work, and then it fires.
    /// After `false`, do the work and ask again.
    pub fn try_wait(&self) -> bool {
        self.selector.try_wait(self, &self.has_work)
    }

    /// Makes the descriptor readable until the next try.
    pub fn wake(&self) {
        self.selector.wake();
    }
}

impl SourceList for WaitFd {
    type Source = FdSource;

    fn sources(&self) -> impl Deref<Target = [Arc<FdSource>]> {
        self.fds.sources()
    }
}

impl Target for WaitFd {
    fn watched(&self) -> Option<Watched> {
        Some(self.object.clone())
    }
}

impl AsFd for WaitFd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.selector.opened_fd()
    }
}

impl AsRawFd for WaitFd {
    fn as_raw_fd(&self) -> RawFd {
        self.as_fd().as_raw_fd()
    }
}
