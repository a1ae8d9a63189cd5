//! Counters.

use std::os::fd::BorrowedFd;

use super::{Domain, Level};
use crate::{Deadline, SetupError, ThreadSafe, Threading, WaitError, raw};

/// Counts the successes and the failures of the operations that it is bound to, and starts
/// [triggered operations](crate::operation::Operation::after).
///
/// It is a handle that is cheap to clone. What still waits for it when it closes is cancelled.
///
/// ```
/// use std::time::Duration;
///
/// let counter = ringfab::Domain::open()?.counter()?;
/// std::thread::scope(|scope| {
///     scope.spawn(|| counter.add(3));
///     counter.wait(3, Duration::from_secs(30))
/// })?;
/// # Ok::<(), ringfab::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Counter<T: Threading = ThreadSafe> {
    pub(super) raw: raw::Counter<T>,
    /// Keeps the domain's driver running.
    _domain: Domain<T>,
}

impl<T: Threading> Domain<T> {
    /// Opens a counter at zero.
    ///
    /// # Errors
    /// If there is no memory left.
    pub fn counter(&self) -> Result<Counter<T>, SetupError> {
        Ok(Counter { raw: self.raw.counter()?, _domain: self.clone() })
    }
}

impl<T: Threading> Counter<T> {
    /// The successes.
    #[inline]
    pub fn value(&self) -> u64 {
        self.raw.value()
    }

    /// The failures.
    #[inline]
    pub fn errors(&self) -> u64 {
        self.raw.errors()
    }

    /// Adds to the successes. What this makes due starts before the call returns.
    #[inline]
    pub fn add(&self, amount: u64) {
        self.raw.add(amount);
    }

    /// Replaces the successes; otherwise like [`add`](Self::add).
    pub fn set(&self, value: u64) {
        self.raw.set(value);
    }

    /// Adds to the failures, which ends every wait.
    pub fn add_errors(&self, amount: u64) {
        self.raw.add_errors(amount);
    }

    /// Replaces the failures. If that changes them, every wait ends.
    pub fn set_errors(&self, errors: u64) {
        self.raw.set_errors(errors);
    }

    /// Sleeps until there are at least `threshold` successes. Any number of threads may wait at once.
    ///
    /// # Errors
    /// At the deadline, or if the failures change during the call; earlier ones do not count.
    pub fn wait(&self, threshold: u64, deadline: impl Into<Deadline>) -> Result<(), WaitError> {
        self.raw.wait(threshold, deadline)
    }

    /// Ends once there are at least `threshold` successes.
    ///
    /// # Errors
    /// If the failures change after the first poll.
    pub async fn wait_async(&self, threshold: u64) -> Result<(), WaitError> {
        self.raw.wait_async(threshold).await
    }

    /// The least [`Level`] of the operations that it triggers.
    pub fn least_level(&self) -> Level {
        Level::of(self.raw.flags())
    }

    /// Replaces the [`least_level`](Self::least_level), for the operations that are posted later.
    pub fn set_least_level(&self, level: Level) {
        self.raw.set_flags(level.flags());
    }

    /// A file descriptor for the user's own poll or epoll loop; see [`try_wait`](Self::try_wait).
    ///
    /// # Errors
    /// If there are no file descriptors left.
    pub fn fd(&self) -> Result<BorrowedFd<'_>, SetupError> {
        self.raw.fd()
    }

    /// Whether it is safe to sleep on [`fd`](Self::fd). It is not if the counter has moved since it
    /// was last read or tried.
    pub fn try_wait(&self) -> bool {
        self.raw.try_wait()
    }
}
