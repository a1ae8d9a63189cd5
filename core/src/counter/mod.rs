//! A count of successes and of failures, which can be slept on and can start work.

mod trigger;
pub(crate) mod wide;

use crate::sync::const_fn;
use crate::watch::EVERYONE;
use crate::{Member, Signal, Spares, WaitError, Waitable, WatchList};
use trigger::Triggers;
pub use trigger::{Threshold, Trigger};
use wide::Wide;

/// Two 64-bit values, on every target: successes and errors. Both wrap.
///
/// Any context may read, add and set, and none waits for another. An add that meets no armed threshold is one atomic
/// add and one load.
///
/// The calls that change it say whether they woke a waiter. So an owner with work that is due at some threshold can
/// arm a [`Registration`](crate::Registration) there, and look for that work only after a `true`.
///
/// ```
/// use ringfab_core::Counter;
///
/// static SENT: Counter = Counter::new();
///
/// SENT.add(3);
/// SENT.add_errors(1);
/// assert_eq!((SENT.value(), SENT.errors()), (3, 1));
/// ```
pub struct Counter {
    value: Wide,
    errors: Wide,
    watchers: WatchList,
    triggers: Triggers,
}

impl Counter {
    const_fn! {
        /// A counter at zero.
        pub fn new() -> Self {
            Self { value: Wide::new(), errors: Wide::new(), watchers: WatchList::new(), triggers: Triggers::new() }
        }
    }

    /// Lets the counter have more than four waiters and sets.
    pub const fn with_spares(mut self, spares: &'static dyn Spares) -> Self {
        self.watchers.set_spares(spares);
        self
    }

    /// The count of successes.
    #[inline]
    pub fn value(&self) -> u64 {
        self.value.get()
    }

    /// The count of errors.
    #[inline]
    pub fn errors(&self) -> u64 {
        self.errors.get()
    }

    /// Adds to the count of successes.
    #[inline]
    pub fn add(&self, amount: u64) -> bool {
        let value = self.value.add(amount);
        !self.watchers.is_idle() && self.notify(value)
    }

    /// Replaces the count of successes.
    pub fn set(&self, value: u64) -> bool {
        self.value.swap(value);
        self.notify(value)
    }

    /// Adds to the count of errors, which ends every wait.
    pub fn add_errors(&self, amount: u64) -> bool {
        self.errors.add(amount);
        amount != 0 && self.notify(EVERYONE)
    }

    /// Replaces the count of errors. If that changes it, every wait ends.
    pub fn set_errors(&self, errors: u64) -> bool {
        self.errors.swap(errors) != errors && self.notify(EVERYONE)
    }

    /// Sleeps until the value is at least `threshold`, and returns it.
    ///
    /// A change of the error count during the call gives [`WaitError::Failed`]; an earlier error does not.
    pub fn wait<S: Signal + ?Sized>(
        &self,
        threshold: u64,
        signal: &S,
        deadline: Option<S::Instant>,
    ) -> Result<u64, WaitError> {
        let errors = self.errors();
        let result = self.watchers.block_until(threshold, signal, deadline, || self.check(threshold, errors));
        result.unwrap_or(Err(WaitError::TimedOut))
    }

    /// [`wait`](Self::wait) as a future. Errors count from this call, not from the first poll.
    pub fn wait_async(&self, threshold: u64) -> impl Future<Output = Result<u64, WaitError>> {
        let errors = self.errors();
        self.watchers.until(threshold, move || self.check(threshold, errors))
    }

    /// For a wait of your own making: how it ends, if it is over. `errors_at_start` is what it found when it began.
    #[inline]
    pub fn check(&self, threshold: u64, errors_at_start: u64) -> Option<Result<u64, WaitError>> {
        // Errors first: a threshold that was met before the error then wins.
        let errors = self.errors();
        match self.value() {
            value if value >= threshold => Some(Ok(value)),
            _ => (errors != errors_at_start).then_some(Err(WaitError::Failed)),
        }
    }

    #[inline(never)]
    fn notify(&self, level: u64) -> bool {
        self.run_triggers_at(level);
        self.watchers.notify(level)
    }
}

impl Default for Counter {
    fn default() -> Self {
        Self::new()
    }
}

impl core::fmt::Debug for Counter {
    fn fmt(&self, out: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        out.debug_struct("Counter").field("value", &self.value()).field("errors", &self.errors()).finish()
    }
}

impl Waitable for Counter {
    #[inline]
    fn watchers(&self) -> &WatchList {
        &self.watchers
    }
}

impl Member for Counter {
    fn is_ready(&self, threshold: u64) -> bool {
        self.value() >= threshold.max(1) || (threshold == 0 && self.errors() != 0)
    }

    fn counts(&self) -> Option<(u64, u64)> {
        Some((self.value(), self.errors()))
    }
}
