//! One descriptor for your own poll or epoll loop.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::{Arc, Mutex};

use ringfab_core::{Member, Registration, Signal, Waitable};

use crate::sys::{Epoll, Interest};
use crate::{FdSignal, PollSet, lock};

/// Names a descriptor that was added to a [`WaitFd`] or a [`WaitSet`](crate::WaitSet).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FdKey(u64);

/// A descriptor from outside, and the way to ask its owner whether sleeping on it is safe.
pub(crate) struct Source {
    key: FdKey,
    pub(crate) fd: OwnedFd,
    pub(crate) interest: Interest,
    pub(crate) may_sleep: Box<dyn Fn() -> bool + Send + Sync>,
}

#[derive(Default)]
struct Sources {
    /// Replaced as a whole, so that callbacks run on a snapshot with no lock held.
    list: Arc<[Arc<Source>]>,
    added: u64,
}

/// A descriptor that is readable when a queue, a counter or a poll set has work.
///
/// Sleep on it only after [`try_wait`](Self::try_wait) has returned `true`. Only that call makes it quiet; reading the
/// queue does not. It serves one event loop: two threads that both call `try_wait` take each other's wake-ups.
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
    epoll: Epoll,
    signal: FdSignal,
    registration: Registration<Arc<dyn Waitable + Send + Sync>>,
    has_work: Box<dyn Fn() -> bool + Send + Sync>,
    sources: Mutex<Sources>,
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

    /// For any object, with your own test for work. The test runs after arming.
    pub fn with_check(
        object: Arc<dyn Waitable + Send + Sync>,
        has_work: impl Fn() -> bool + Send + Sync + 'static,
    ) -> io::Result<Self> {
        let (epoll, signal) = (Epoll::new()?, FdSignal::new()?);
        epoll.add(&signal, 0, Interest::READ)?;
        let registration = Registration::new(object, &signal.waker()).map_err(io::Error::other)?;
        Ok(Self { epoll, signal, registration, has_work: Box::new(has_work), sources: Mutex::default() })
    }

    /// Makes this descriptor readable also while a duplicate of `fd` is ready for `interest`.
    ///
    /// Each try calls `may_sleep`, which arms whatever is behind `fd` and returns `false` if there is work that `fd`
    /// does not show, such as buffered input. It runs after we have armed and before we re-check, with no lock held.
    pub fn add_fd(
        &self,
        fd: impl AsFd,
        interest: Interest,
        may_sleep: impl Fn() -> bool + Send + Sync + 'static,
    ) -> io::Result<FdKey> {
        // Nobody reads our epoll's events, so an edge would stay for ever.
        let interest = interest - Interest::EDGE - Interest::ONE_SHOT;
        let fd = fd.as_fd().try_clone_to_owned()?;
        let mut sources = lock(&self.sources);
        sources.added += 1;
        let key = FdKey(sources.added);
        self.epoll.add(&fd, key.0, interest)?;
        let source = Arc::new(Source { key, fd, interest, may_sleep: Box::new(may_sleep) });
        sources.list = sources.list.iter().cloned().chain([source]).collect();
        drop(sources);
        // Whoever is asleep has not asked the new callback.
        self.registration.object().watchers().wake_all();
        Ok(key)
    }

    /// Undoes [`add_fd`](Self::add_fd). A try that is under way may still call the callback.
    pub fn remove_fd(&self, key: FdKey) -> io::Result<()> {
        let mut sources = lock(&self.sources);
        let source = sources.list.iter().find(|source| source.key == key).cloned().ok_or(io::ErrorKind::NotFound)?;
        self.epoll.remove(&source.fd)?;
        sources.list = sources.list.iter().filter(|source| source.key != key).cloned().collect();
        drop(sources);
        // Sleepers hold the duplicate open until they look again.
        self.registration.object().watchers().wake_all();
        Ok(())
    }

    /// Says whether it is safe to sleep. After `true` the descriptor is quiet until there is work, and then it fires.
    /// After `false`, do the work and ask again.
    pub fn try_wait(&self) -> bool {
        self.signal.clear();
        self.registration.arm(0);
        // It stays armed after a refusal too, for the sake of a thread that is asleep on it already.
        self.sources().iter().all(|source| (source.may_sleep)()) & !(self.has_work)()
    }

    /// Makes the descriptor readable until the next try.
    pub fn wake(&self) {
        self.signal.raise();
    }

    pub(crate) fn sources(&self) -> Arc<[Arc<Source>]> {
        Arc::clone(&lock(&self.sources).list)
    }
}

impl AsFd for WaitFd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}

impl AsRawFd for WaitFd {
    fn as_raw_fd(&self) -> RawFd {
        self.epoll.as_raw_fd()
    }
}
