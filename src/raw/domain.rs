//! The domain, and its progress thread.

use std::fmt::Write;
use std::marker::PhantomData;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use ringfab_providers::hooks::{Hook, Object, Stats};
use ringfab_std::wait::{Selector, SignalCache, Watched};

use super::hooked::StandardError;
use super::progress_thread::ProgressThread;
use super::shared::{Inside, Shared};
use super::wait::{Sources, Waitable, fd, try_wait, wait, wait_alone};
use super::{
    Deadline, DomainBuilder, Error, Limits, NetworkSettings, Progress, ThreadSafe, Threading, Traffic, Transport,
    Usage, WaitError,
};

/// One engine and its network: the owner of endpoints, queues, counters, address vectors and regions.
#[derive(Clone)]
pub struct Domain<T: Threading = ThreadSafe> {
    pub(super) shared: Arc<Shared>,
    open: Arc<Open>,
    threading: PhantomData<T>,
}

struct Open {
    shared: Arc<Shared>,
    selector: Selector<Shared>,
    progress_thread: Option<ProgressThread>,
}

impl Domain {
    /// Starts to choose a domain's settings.
    pub fn builder() -> DomainBuilder {
        DomainBuilder::new()
    }
}

impl<T: Threading> Domain<T> {
    pub(super) fn new(shared: Arc<Shared>, progress: Progress) -> Result<Self, Error> {
        let progress_thread = (progress == Progress::Automatic).then(|| ProgressThread::start(&shared)).transpose()?;
        shared.set_driven(progress_thread.is_some());
        let open = Arc::new(Open { shared: shared.clone(), selector: Selector::default(), progress_thread });
        Ok(Self { shared, open, threading: PhantomData })
    }

    /// Moves what can be moved without waiting, and says whether anything could.
    #[inline]
    pub fn progress(&self) -> bool {
        self.shared.poll(|| ((), false)).1
    }

    /// Drives progress until `poll` is ready, sleeping while neither its waker nor the network calls.
    ///
    /// # Errors
    /// [`WaitError::TimedOut`] at the deadline.
    pub fn block_on<R>(
        &self,
        deadline: impl Into<Deadline>,
        mut poll: impl FnMut(&mut Context<'_>) -> Poll<R>,
    ) -> Result<R, WaitError> {
        let look = |waker: Option<&Waker>| ready(poll(&mut Context::from_waker(waker.unwrap_or(Waker::noop()))));
        wait_alone(&self.shared, deadline.into(), look)
    }

    /// [`block_on`](Self::block_on) for a `poll` that never blocks, and whose waker tells of all that it waits for. It is
    /// given one only before a sleep.
    #[inline]
    pub(crate) fn block_in_turn<R>(
        &self,
        deadline: Deadline,
        mut poll: impl FnMut(Option<&Waker>) -> Poll<R>,
    ) -> Result<R, WaitError> {
        wait(&self.shared, 0, deadline, |waker| ready(poll(waker)))
    }

    /// An fd that, after [`try_wait`](Self::try_wait), turns readable when the domain needs progress.
    ///
    /// # Errors
    /// If there are no file descriptors left.
    pub fn fd(&self) -> Result<BorrowedFd<'_>, Error> {
        fd(&self.shared, &self.open.selector)
    }

    /// Whether it is safe to sleep on [`fd`](Self::fd). It drives progress and looks at no queue, so
    /// operations may have ended even when it says yes.
    pub fn try_wait(&self) -> bool {
        try_wait(&self.shared, &self.open.selector, || false)
    }

    /// Runs `work` while no thread drives progress. It must not call into the domain: a
    /// single-owner domain would panic, and a thread-safe one deadlock.
    #[inline]
    pub fn locked<R>(&self, work: impl FnOnce() -> R) -> R {
        let _inside = self.shared.enter();
        work()
    }

    /// Takes its lock.
    #[inline]
    pub(crate) fn enter(&self) -> Inside<'_> {
        self.shared.enter()
    }

    /// The bounds on what it holds.
    pub fn limits(&self) -> &Limits {
        &self.shared.settings.limits
    }

    /// The settings of its network.
    pub fn network(&self) -> &NetworkSettings {
        &self.shared.settings.network
    }

    pub(crate) fn has_job_key(&self) -> bool {
        self.shared.settings.job_key.is_some()
    }

    /// How much of its pools is in use.
    pub fn usage(&self) -> Usage {
        self.shared.enter().engine.usage()
    }

    /// What `transport` has carried.
    pub fn traffic(&self, transport: Transport) -> Traffic {
        self.shared.enter().engine.traffic(transport)
    }

    /// The figures of the `stats` hook, if the domain has one.
    pub fn stats(&self) -> Option<Stats> {
        stats_of(&self.shared)
    }

    /// Runs `visit` on the outermost hook of type `H`, if there is one. It must not call into the domain.
    pub fn with_hook<H: Hook + 'static, R>(&self, visit: impl FnOnce(&mut H) -> R) -> Option<R> {
        self.shared.hooks.as_ref()?.with(visit)
    }

    /// Whether an object, or another handle, keeps the domain open.
    pub fn is_in_use(&self) -> bool {
        Arc::strong_count(&self.open) > 1
    }

    /// Whether a thread or a task drives it, so that futures need only wait to be woken.
    #[inline]
    pub(crate) fn is_driven(&self) -> bool {
        self.shared.is_driven()
    }

    /// One of its futures is being polled.
    #[inline]
    pub(crate) fn note_async_use(&self) {
        self.shared.note_async_use();
    }

    pub(crate) fn has_async_use(&self) -> bool {
        self.shared.has_async_use.load(std::sync::atomic::Ordering::Relaxed)
    }

    #[cfg(feature = "tokio")]
    pub(crate) fn set_driven(&self, is_driven: bool) {
        self.shared.set_driven(is_driven);
    }

    pub(super) fn check_same(&self, other: &Self) -> Result<(), Error> {
        if self == other { Ok(()) } else { Err(Error::WrongDomain) }
    }
}

/// Handles are equal if they are to the same domain.
impl<T: Threading> PartialEq for Domain<T> {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.shared, &other.shared)
    }
}

impl<T: Threading> Eq for Domain<T> {}

impl<T: Threading> std::fmt::Debug for Domain<T> {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.shared.fmt(out)
    }
}

impl Waitable for Arc<Shared> {
    fn object(&self) -> Object {
        self.object
    }

    fn sources(&self) -> Sources<'_> {
        Sources::One(self)
    }

    fn signals(&self) -> &SignalCache {
        &self.signals
    }

    fn watched(&self) -> Option<Watched> {
        None
    }
}

fn stats_of(shared: &Shared) -> Option<Stats> {
    let mut stats = shared.hooks.as_ref()?.with(|stats: &mut Stats| stats.clone())?;
    let inside = shared.enter();
    let network = inside.engine.network();
    stats.resumptions = network.resumptions();
    network.rail_counts().into_iter().for_each(|(address, counts)| stats.add_rail(address, counts));
    for &transport in Transport::ALL {
        stats.set_traffic(transport, inside.engine.traffic(transport));
    }
    Some(stats)
}

impl Drop for Open {
    fn drop(&mut self) {
        if let Some(thread) = self.progress_thread.take() {
            thread.stop();
        }
        if self.shared.hooks.as_ref().is_some_and(|hooks| hooks.prints_stats)
            && let Some(stats) = stats_of(&self.shared)
        {
            // There is nobody to tell if standard error is closed.
            _ = writeln!(StandardError::default(), "stats of {}\n{stats}", self.shared.object);
        }
    }
}

#[inline]
fn ready<R>(poll: Poll<R>) -> Option<R> {
    if let Poll::Ready(found) = poll { Some(found) } else { None }
}
