//! The one loop behind every blocking wait: drive progress, spin briefly, arm, look again, sleep.

use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use ringfab_core::Registration;
use ringfab_providers::hooks::{Activity, Object};
use ringfab_std::sys::{self, Interest, PollFd};

use super::WaitError;
use super::bell::{Bell, SpareBells};
use super::shared::Shared;

/// A spinning wait reads the clock once in this many polls.
const POLLS_PER_CLOCK_READ: u32 = 16;
/// A spinning wait lets other threads have the CPU this often.
const YIELD_INTERVAL: Duration = Duration::from_micros(12);

/// When a wait gives up. It is made from a [`Duration`], an [`Instant`] or an `Option<Duration>`.
///
/// A signal handler that interrupts the wait neither ends it nor moves the deadline.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Deadline {
    /// It does not.
    Never,
    /// This long after it began.
    After(Duration),
    /// At this time.
    At(Instant),
}

impl Deadline {
    fn instant(self, now: Instant) -> Option<Instant> {
        match self {
            Self::Never => None,
            Self::After(span) => now.checked_add(span),
            Self::At(instant) => Some(instant),
        }
    }
}

impl From<Duration> for Deadline {
    fn from(span: Duration) -> Self {
        Self::After(span)
    }
}

impl From<Instant> for Deadline {
    fn from(instant: Instant) -> Self {
        Self::At(instant)
    }
}

impl From<Option<Duration>> for Deadline {
    fn from(span: Option<Duration>) -> Self {
        span.map_or(Self::Never, Self::After)
    }
}

/// The domains whose progress an object depends on.
pub(super) enum Sources<'a> {
    One(&'a Arc<Shared>),
    Many(Vec<Arc<Shared>>),
}

impl Sources<'_> {
    #[inline]
    pub(super) fn all(&self) -> &[Arc<Shared>] {
        match self {
            Self::One(source) => std::slice::from_ref(source),
            Self::Many(sources) => sources,
        }
    }

    /// Progress for a reader that may be in a busy loop.
    pub(super) fn poll(&self) {
        self.all().iter().for_each(|source| _ = source.poll(|| ((), false)));
    }

    #[inline]
    pub(super) fn progress(&self) -> bool {
        self.all().iter().fold(false, |moved, source| source.progress() | moved)
    }

    #[inline]
    pub(super) fn observe(&self, activity: &Activity<'_>) {
        self.all().iter().for_each(|source| source.observe(activity));
    }

    pub(super) fn arm(&self, bell: &Arc<Bell>) -> bool {
        self.all().iter().all(|source| source.arm(bell))
    }

    /// Whether `self`, which was listed earlier, lacks one of `now`.
    pub(super) fn lacks_any(&self, now: &Sources<'_>) -> bool {
        now.all().iter().any(|source| !self.all().iter().any(|known| Arc::ptr_eq(known, source)))
    }

    fn spin(&self) -> Duration {
        self.all().iter().map(|source| source.settings.spin).max().unwrap_or_default()
    }
}

/// Something that can be waited for.
pub(super) trait Waitable {
    fn object(&self) -> Object;
    /// If the list can change, that wakes the object's watchers.
    fn sources(&self) -> Sources<'_>;
    fn bells(&self) -> &SpareBells;
    /// What tells of the object's changes.
    fn watched(&self) -> Option<Watched>;
}

pub(super) type Watched = Arc<dyn ringfab_core::Waitable + Send + Sync>;

/// Has `bell` rung by a change of the object, each time that the result is armed.
pub(super) fn register(on: &impl Waitable, bell: &Arc<Bell>) -> io::Result<Option<Registration<Watched>>> {
    let register = |watched| Registration::new(watched, &Waker::from(bell.clone())).map_err(io::Error::other);
    on.watched().map(register).transpose()
}

/// Waits until `look` finds something, waking when the object reaches `threshold` (0 for any change).
/// The last look before a sleep is given a waker that also ends the sleep.
#[inline]
pub(super) fn wait<R>(
    on: &impl Waitable,
    threshold: u64,
    deadline: Deadline,
    mut look: impl FnMut(Option<&Waker>) -> Option<R>,
) -> Result<R, WaitError> {
    on.sources().progress();
    let outcome = match look(None) {
        Some(found) => Ok(found),
        None => {
            let now = Instant::now();
            let mut waiter = Waiter { on, look, threshold, deadline: deadline.instant(now), bell: None };
            let outcome = waiter.run(now);
            if let Some((bell, registration)) = waiter.bell {
                drop(registration);
                on.bells().give(bell);
            }
            outcome
        }
    };
    let timed_out = matches!(outcome, Err(WaitError::TimedOut));
    on.sources().observe(&Activity::Waited { object: on.object(), timed_out });
    outcome
}

struct Waiter<'a, On, Look> {
    on: &'a On,
    look: Look,
    threshold: u64,
    deadline: Option<Instant>,
    bell: Option<(Arc<Bell>, Option<Registration<Watched>>)>,
}

impl<R, On: Waitable, Look: FnMut(Option<&Waker>) -> Option<R>> Waiter<'_, On, Look> {
    fn run(&mut self, mut now: Instant) -> Result<R, WaitError> {
        let mut is_busy = true;
        loop {
            let sources = self.on.sources();
            if is_busy && let Some(found) = self.spin(&sources, now) {
                return Ok(found);
            }
            // A wait that is out of time arms too: that finds what only the system knew of.
            if let Some(found) = self.sleep(&sources)? {
                return Ok(found);
            }
            // Busy links are polled directly, so the usual wake-up needs no further system call.
            is_busy = sources.progress();
            if let Some(found) = (self.look)(None) {
                return Ok(found);
            }
            now = Instant::now();
            if self.is_over(now) {
                return Err(WaitError::TimedOut);
            }
        }
    }

    fn is_over(&self, now: Instant) -> bool {
        self.deadline.is_some_and(|deadline| now >= deadline)
    }

    /// Polls until nothing has moved for a while.
    fn spin(&mut self, sources: &Sources<'_>, mut now: Instant) -> Option<R> {
        let patience = sources.spin();
        let (mut last_moved, mut last_yield) = (now, now);
        while now - last_moved < patience && !self.is_over(now) {
            let mut moved = false;
            for _ in 0..POLLS_PER_CLOCK_READ {
                moved |= sources.progress();
                if let Some(found) = (self.look)(None) {
                    return Some(found);
                }
            }
            now = Instant::now();
            if moved {
                last_moved = now;
            } else if now - last_moved.max(last_yield) >= YIELD_INTERVAL {
                std::thread::yield_now();
                last_yield = now;
            }
        }
        None
    }

    fn sleep(&mut self, sources: &Sources<'_>) -> Result<Option<R>, WaitError> {
        let (bell, registration) = match &self.bell {
            Some(ready) => ready,
            None => {
                let bell = self.on.bells().take().map_err(|_| WaitError::NoResources)?;
                let registration = register(self.on, &bell).map_err(|_| WaitError::NoResources)?;
                &*self.bell.insert((bell, registration))
            }
        };
        bell.reset_awake();
        registration.iter().for_each(|registration| registration.arm(self.threshold));
        // This also passes through each domain's lock, which a queue's pushes have in place of a fence.
        if !sources.arm(bell) {
            return Ok(None);
        }
        if let Some(found) = (self.look)(Some(&Waker::from(bell.clone()))) {
            return Ok(Some(found));
        }
        if sources.lacks_any(&self.on.sources()) || !bell.fall_asleep() {
            return Ok(None);
        }
        let watch = |fd| PollFd::new(fd, Interest::READ);
        let polled = match sources.all() {
            [only] => sys::poll(&mut [watch(only.as_fd()), watch(bell.as_fd())], self.deadline),
            all => {
                let fds = all.iter().map(|source| source.as_fd()).chain([bell.as_fd()]);
                sys::poll(&mut fds.map(watch).collect::<Vec<_>>(), self.deadline)
            }
        };
        bell.reset_awake();
        if polled.map_err(|_| WaitError::NoResources)? > 0 {
            sources.observe(&Activity::Woke { object: self.on.object() });
        }
        Ok(None)
    }
}
