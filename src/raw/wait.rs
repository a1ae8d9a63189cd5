//! What a domain adds to the shim's ways to sleep: it drives progress, spins briefly first, and tells the hooks.

use std::ops::Deref;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use ringfab_providers::hooks::{Activity, Object};
use ringfab_std::wait::{Outcome, Selector, SignalCache, Sleeper, SourceList, Target, Watched};

use super::shared::Shared;
use super::{Error, WaitError};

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
    pub(crate) fn instant(self, now: Instant) -> Option<Instant> {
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

impl Deref for Sources<'_> {
    type Target = [Arc<Shared>];

    #[inline]
    fn deref(&self) -> &[Arc<Shared>] {
        match self {
            Self::One(source) => std::slice::from_ref(source),
            Self::Many(sources) => sources,
        }
    }
}

impl Sources<'_> {
    /// Progress for a reader that may be in a busy loop.
    pub(super) fn poll(&self) {
        self.iter().for_each(|source| _ = source.poll(|| ((), false)));
    }

    #[inline]
    pub(super) fn progress(&self) -> bool {
        self.iter().fold(false, |moved, source| source.progress() | moved)
    }

    #[inline]
    pub(super) fn observe(&self, activity: &Activity<'_>) {
        self.iter().for_each(|source| source.observe(activity));
    }

    fn spin(&self) -> Duration {
        self.iter().map(|source| source.settings.spin).max().unwrap_or_default()
    }
}

/// Something that can be waited for.
pub(super) trait Waitable {
    fn object(&self) -> Object;
    /// If the list can change, that wakes the object's watchers.
    fn sources(&self) -> Sources<'_>;
    fn signals(&self) -> &SignalCache;
    /// What tells of the object's changes.
    fn watched(&self) -> Option<Watched>;
}

/// A [`Waitable`] as the shim sees it. A wrapper keeps the shim's traits off our public types.
struct AsTarget<'a, On>(&'a On);

impl<On: Waitable> SourceList for AsTarget<'_, On> {
    type Source = Shared;

    #[inline]
    fn sources(&self) -> impl Deref<Target = [Arc<Shared>]> {
        self.0.sources()
    }
}

impl<On: Waitable> Target for AsTarget<'_, On> {
    fn watched(&self) -> Option<Watched> {
        self.0.watched()
    }
}

/// The fd that `on`, which owns `selector`, hands to the user's own poll or epoll loop.
pub(super) fn fd<'a>(on: &impl Waitable, selector: &'a Selector<Shared>) -> Result<BorrowedFd<'a>, Error> {
    Ok(selector.fd(&AsTarget(on))?)
}

/// Whether it is safe to sleep on the [`fd`].
pub(super) fn try_wait(on: &impl Waitable, selector: &Selector<Shared>, has_work: impl FnMut() -> bool) -> bool {
    report_try(on, selector.try_wait(&AsTarget(on), has_work))
}

/// Tells the hooks how a try ended.
pub(super) fn report_try(on: &impl Waitable, may_sleep: bool) -> bool {
    on.sources().observe(&Activity::TriedWait { object: on.object(), may_sleep });
    may_sleep
}

/// Waits until `look` finds something, waking when the object reaches `threshold` (0 for any change).
/// The last look before a sleep is given a waker that also ends the sleep.
#[inline]
pub(super) fn wait<R>(
    on: &impl Waitable,
    threshold: u64,
    deadline: Deadline,
    look: impl FnMut(Option<&Waker>) -> Option<R>,
) -> Result<R, WaitError> {
    wait_as(on, threshold, deadline, true, look)
}

/// [`wait`] for a `look` that may block, or must follow all of the domain's work. No other thread relies on it, nor it on them.
#[inline]
pub(super) fn wait_alone<R>(
    on: &impl Waitable,
    deadline: Deadline,
    look: impl FnMut(Option<&Waker>) -> Option<R>,
) -> Result<R, WaitError> {
    wait_as(on, 0, deadline, false, look)
}

#[inline(always)]
fn wait_as<R>(
    on: &impl Waitable,
    threshold: u64,
    deadline: Deadline,
    takes_turns: bool,
    mut look: impl FnMut(Option<&Waker>) -> Option<R>,
) -> Result<R, WaitError> {
    on.sources().progress();
    let outcome = match look(None) {
        Some(found) => Ok(found),
        None => {
            let now = Instant::now();
            Waiter { on, look, threshold, deadline: deadline.instant(now) }.run(now, takes_turns)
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
}

impl<R, On: Waitable, Look: FnMut(Option<&Waker>) -> Option<R>> Waiter<'_, On, Look> {
    fn run(&mut self, mut now: Instant, takes_turns: bool) -> Result<R, WaitError> {
        let target = AsTarget(self.on);
        let mut sleeper = if takes_turns { Sleeper::in_turn } else { Sleeper::new }(&target, self.on.signals());
        // A thread that drives the domain is meant to stay awake with traffic, which costs less than to relieve it.
        if !self.is_over(now) && !self.on.sources().iter().any(|source| source.is_driven()) {
            sleeper.relieve_others();
        }
        let mut is_busy = true;
        loop {
            let sources = self.on.sources();
            if is_busy && let Some(found) = self.spin(&sources, now, &sleeper) {
                return Ok(found);
            }
            // A wait that is out of time arms too: that finds what only the system knew of.
            let outcome = sleeper.sleep(self.threshold, self.deadline, |waker| (self.look)(Some(waker)));
            match outcome.map_err(|_| WaitError::NoResources)? {
                Outcome::Found(found) => return Ok(found),
                Outcome::Woken { .. } => sources.observe(&Activity::Woke { object: self.on.object() }),
                Outcome::Refused | Outcome::Raised | Outcome::TimedOut => {}
            }
            // Busy links are polled directly, so the usual wake-up needs no further system call.
            is_busy = sources.progress();
            if let Some(found) = (self.look)(None) {
                return Ok(found);
            }
            is_busy = is_busy && !sleeper.is_relieved();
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
    fn spin(&mut self, sources: &Sources<'_>, mut now: Instant, sleeper: &Sleeper<'_, impl Target>) -> Option<R> {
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
            if moved && !sleeper.is_relieved() {
                last_moved = now;
            } else if now - last_moved.max(last_yield) >= YIELD_INTERVAL {
                std::thread::yield_now();
                last_yield = now;
            }
        }
        None
    }
}
