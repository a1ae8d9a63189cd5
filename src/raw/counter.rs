//! Counters.

use std::fmt;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, fence};

use ringfab_core::WatchList;
use ringfab_providers::hooks::{Activity, Object, ObjectKind};
use ringfab_providers::{CounterId, CounterSink};
use ringfab_std::wait::{Selector, SignalCache, Watched};

use super::future::until;
use super::hooked::new_object;
use super::seen::Seen;
use super::set::{Feed, Joining, Memberships, sealed};
use super::shared::{Shared, State};
use super::wait::{Sources, Waitable, fd, try_wait, wait};
use super::{Deadline, Domain, Error, Flags, Member, ThreadSafe, Threading, WaitError};

/// Counts the successes and the failures of the operations that it is bound to, and starts deferred work.
///
/// ```
/// use std::time::Duration;
///
/// let counter = ringfab::raw::Domain::builder().open()?.counter()?;
/// std::thread::scope(|scope| {
///     scope.spawn(|| counter.add(3));
///     counter.wait(3, Duration::from_secs(30))
/// })?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Counter<T: Threading = ThreadSafe> {
    counts: Arc<Counts>,
    open: Arc<Open<T>>,
}

/// On cache lines of its own, so that counters of different threads do not slow one another.
#[repr(C, align(64))]
struct Counts {
    /// The domain must hear of the user's changes: it has hooks, or work that waits for this counter.
    /// A change writes the value and then reads this; deferring work writes this and then reads the
    /// value. Both are sequentially consistent, so one sees the other.
    concerns_domain: AtomicBool,
    counter: ringfab_core::Counter,
}

struct Open<T: Threading> {
    domain: Domain<T>,
    id: CounterId,
    object: Object,
    /// The value and the errors that the user last saw.
    seen: [Seen; 2],
    /// Relaxed: they publish nothing.
    flags: AtomicU32,
    selector: Selector<Shared>,
    sets: Memberships,
}

impl<T: Threading> Domain<T> {
    /// Opens a counter at zero.
    ///
    /// # Errors
    /// If there is no memory left.
    pub fn counter(&self) -> Result<Counter<T>, Error> {
        let concerns_domain = AtomicBool::new(self.shared.hooks.is_some());
        let counts = Arc::new(Counts { concerns_domain, counter: ringfab_std::counter() });
        let id = self.shared.enter().engine.add_counter(Sink(counts.clone()))?;
        let open = Open {
            domain: self.clone(),
            id,
            object: new_object(ObjectKind::Counter),
            seen: Default::default(),
            flags: AtomicU32::new(0),
            selector: Selector::default(),
            sets: Memberships::default(),
        };
        Ok(Counter { counts, open: Arc::new(open) })
    }
}

impl<T: Threading> Counter<T> {
    /// Drives progress, and reads the successes.
    #[inline]
    pub fn value(&self) -> u64 {
        self.read(&self.open.seen[0], ringfab_core::Counter::value)
    }

    /// Drives progress, and reads the failures.
    #[inline]
    pub fn errors(&self) -> u64 {
        self.read(&self.open.seen[1], ringfab_core::Counter::errors)
    }

    /// Adds to the successes. Deferred work that this makes due starts before the call returns.
    #[inline]
    pub fn add(&self, amount: u64) {
        self.counts.counter.add(amount);
        self.changed();
    }

    /// Replaces the successes; otherwise like [`add`](Self::add).
    pub fn set(&self, value: u64) {
        self.counts.counter.set(value);
        self.changed();
    }

    /// Adds to the failures, which ends every wait.
    pub fn add_errors(&self, amount: u64) {
        self.counts.counter.add_errors(amount);
        self.changed();
    }

    /// Replaces the failures. If that changes them, every wait ends.
    pub fn set_errors(&self, errors: u64) {
        self.counts.counter.set_errors(errors);
        self.changed();
    }

    /// Waits until there are at least `threshold` successes.
    ///
    /// # Errors
    /// [`WaitError::TimedOut`] at the deadline, and [`WaitError::CounterFailed`] if the failures change
    /// during the call; earlier ones do not count.
    pub fn wait(&self, threshold: u64, deadline: impl Into<Deadline>) -> Result<(), WaitError> {
        let counter = &self.counts.counter;
        let errors = counter.errors();
        let outcome = wait(self, threshold, deadline.into(), |_| counter.check(threshold, errors))?;
        outcome.map(|value| self.open.seen[0].note(value)).map_err(|_| WaitError::CounterFailed)
    }

    /// [`wait`](Self::wait) as a future. Failures count from its first poll.
    pub(crate) async fn wait_async(&self, threshold: u64) -> Result<(), WaitError> {
        let counter = &self.counts.counter;
        let errors = counter.errors();
        let outcome = until(self, threshold, || counter.check(threshold, errors)).await;
        outcome.map(|value| self.open.seen[0].note(value)).map_err(|_| WaitError::CounterFailed)
    }

    /// Drives progress, and says whether it is safe to sleep on [`fd`](Self::fd): it is not if the
    /// counter has moved since this thread last read or tried it. It may refuse once more than it needs to.
    pub fn try_wait(&self) -> bool {
        try_wait(self, &self.open.selector, || {
            let ([seen_value, seen_errors], counter) = (&self.open.seen, &self.counts.counter);
            seen_value.is_news(counter.value()) | seen_errors.is_news(counter.errors())
        })
    }

    /// An fd that, after [`try_wait`](Self::try_wait), turns readable when the counter moves or its domain has work.
    ///
    /// # Errors
    /// If there are no file descriptors left.
    pub fn fd(&self) -> Result<BorrowedFd<'_>, Error> {
        fd(self, &self.open.selector)
    }

    /// The flags that are added to each operation which is deferred on this counter.
    pub fn flags(&self) -> Flags {
        Flags::from_bits_retain(self.open.flags.load(Relaxed))
    }

    /// Replaces the [`flags`](Self::flags), for the operations that are deferred later.
    pub fn set_flags(&self, flags: Flags) {
        self.open.flags.store(flags.bits(), Relaxed);
    }

    /// Its domain.
    pub fn domain(&self) -> &Domain<T> {
        &self.open.domain
    }

    /// Whether an endpoint, a region or another handle keeps it open, or deferred work waits for it.
    /// Such work is cancelled if the counter closes.
    pub fn is_in_use(&self) -> bool {
        Arc::strong_count(&self.open) > 1 || self.domain().shared.enter().engine.has_deferred(self.open.id)
    }

    pub(super) fn id_in(&self, domain: &Domain<T>) -> Result<CounterId, Error> {
        domain.check_same(self.domain()).map(|()| self.open.id)
    }

    /// To be called inside the domain, before the engine is given work for this counter.
    pub(super) fn expect_deferred_work(&self) {
        self.counts.concerns_domain.store(true, SeqCst);
        fence(SeqCst);
    }

    #[inline]
    fn read(&self, seen: &Seen, get: impl FnOnce(&ringfab_core::Counter) -> u64) -> u64 {
        let look = || {
            let count = get(&self.counts.counter);
            (count, seen.differs(count))
        };
        let (count, _) = self.domain().shared.poll(look);
        seen.note(count);
        count
    }

    #[inline]
    fn changed(&self) {
        if self.counts.concerns_domain.load(SeqCst) {
            self.tell_domain();
        }
    }

    #[inline(never)]
    fn tell_domain(&self) {
        let (shared, counter) = (&self.domain().shared, &self.counts.counter);
        shared.observe(&Activity::Counted {
            counter: self.open.object,
            value: counter.value(),
            errors: counter.errors(),
        });
        let mut inside = shared.enter();
        if inside.engine.has_deferred(self.open.id) {
            inside.catch_up();
            inside.engine.counter_changed(self.open.id);
        } else if shared.hooks.is_none() {
            self.counts.concerns_domain.store(false, SeqCst);
        }
    }
}

impl<T: Threading> Waitable for Counter<T> {
    fn object(&self) -> Object {
        self.open.object
    }

    #[inline]
    fn sources(&self) -> Sources<'_> {
        Sources::One(&self.domain().shared)
    }

    fn signals(&self) -> &SignalCache {
        &self.domain().shared.signals
    }

    fn watched(&self) -> Option<Watched> {
        Some(self.counts.clone())
    }
}

impl<T: Threading> Member<T> for Counter<T> {}

impl<T: Threading> sealed::Sealed for Counter<T> {
    fn joining(&self) -> Joining<'_> {
        Joining { member: self.counts.clone(), feed: Feed::Domain(self.domain().shared.clone()), sets: &self.open.sets }
    }
}

impl ringfab_core::Waitable for Counts {
    fn watchers(&self) -> &WatchList {
        self.counter.watchers()
    }
}

impl ringfab_core::Member for Counts {
    fn is_ready(&self, threshold: u64) -> bool {
        self.counter.is_ready(threshold)
    }

    fn counts(&self) -> Option<(u64, u64)> {
        self.counter.counts()
    }
}

impl<T: Threading> Drop for Open<T> {
    fn drop(&mut self) {
        let mut inside = self.domain.shared.enter();
        if inside.engine.has_deferred(self.id) {
            inside.engine.flush_deferred(Some(self.id), true);
        }
        // One that pending work is still to add to stays in the engine. Each close tries two such again.
        let State { engine, closed_counters, .. } = &mut *inside;
        for id in [Some(self.id), closed_counters.pop_front(), closed_counters.pop_front()].into_iter().flatten() {
            if engine.remove_counter(id).is_err() {
                closed_counters.push_back(id);
            }
        }
    }
}

impl<T: Threading> fmt::Debug for Counter<T> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.counts.counter.fmt(out)
    }
}

/// The engine's end of a counter.
pub(super) struct Sink(Arc<Counts>);

impl CounterSink for Sink {
    #[inline]
    fn value(&self) -> u64 {
        self.0.counter.value()
    }

    #[inline]
    fn errors(&self) -> u64 {
        self.0.counter.errors()
    }

    #[inline]
    fn add(&mut self, amount: u64) {
        self.0.counter.add(amount);
    }

    fn add_errors(&mut self, amount: u64) {
        self.0.counter.add_errors(amount);
    }

    fn set(&mut self, value: u64) {
        self.0.counter.set(value);
    }
}
