//! Poll sets.

use std::os::fd::BorrowedFd;
use std::sync::Arc;

use ringfab_providers::hooks::{Activity, ObjectKind};

use super::future::until;
use super::set::Set;
use super::wait::{Waitable, report_try, wait};
use super::{Counter, Deadline, Domain, Error, Member, ThreadSafe, Threading, WaitError};

/// Says which of up to 65,536 queues and counters are ready, at a cost that follows those and not
/// the size of the set. A queue is named while it is not empty, a counter once after it has changed.
///
/// ```
/// let domain = ringfab::raw::Domain::builder().open()?;
/// let (set, idle, busy) = (domain.poll_set()?, domain.counter()?, domain.counter()?);
/// set.add(&idle, 1)?;
/// set.add(&busy, 2)?;
/// busy.add(1);
///
/// let mut ready = [0; 8];
/// let count = set.poll(&mut ready);
/// assert_eq!(ready[..count], [2]);
/// # Ok::<(), ringfab::raw::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct PollSet<T: Threading = ThreadSafe> {
    set: Arc<Set>,
    domain: Domain<T>,
}

impl<T: Threading> Domain<T> {
    /// Opens an empty poll set.
    ///
    /// # Errors
    /// If there is no memory left.
    pub fn poll_set(&self) -> Result<PollSet<T>, Error> {
        Ok(PollSet { set: Set::new(ObjectKind::PollSet, Some(self.shared.clone())), domain: self.clone() })
    }
}

impl<T: Threading> PollSet<T> {
    /// Adds a member, which polls will name by `context`.
    ///
    /// # Errors
    /// If it is a member already, or the set is full.
    pub fn add(&self, member: &impl Member<T>, context: u64) -> Result<(), Error> {
        self.set.add(member, context, 0)
    }

    /// Adds a counter that is named only once it has reached `threshold`, or has a new failure.
    ///
    /// # Errors
    /// As for [`add`](Self::add).
    pub fn add_threshold(&self, counter: &Counter<T>, threshold: u64, context: u64) -> Result<(), Error> {
        self.set.add(counter, context, threshold)
    }

    /// Takes a member out.
    ///
    /// # Errors
    /// [`Error::NotFound`] if it is not one.
    pub fn remove(&self, member: &impl Member<T>) -> Result<(), Error> {
        self.set.remove(member)
    }

    /// Drives progress, writes the contexts of ready members to `contexts`, and says how many. If
    /// more are ready than fit, the next poll starts with those that were left out.
    #[inline]
    pub fn poll(&self, contexts: &mut [u64]) -> usize {
        let mut look = || {
            let ready = self.set.inner.members().poll(contexts);
            (ready, ready > 0)
        };
        let (ready, _) = if self.set.has_other_sources() {
            self.set.sources().poll();
            look()
        } else {
            self.domain.shared.poll(look)
        };
        self.report(ready)
    }

    /// Waits until a [`poll`](Self::poll) names a member. With no room in `contexts` it returns at once.
    ///
    /// # Errors
    /// [`WaitError::TimedOut`] at the deadline.
    pub fn wait(&self, contexts: &mut [u64], deadline: impl Into<Deadline>) -> Result<usize, WaitError> {
        let look = |_: Option<&_>| {
            Some(self.set.inner.members().poll(contexts)).filter(|&ready| ready > 0 || contexts.is_empty())
        };
        wait(&*self.set, 0, deadline.into(), look).map(|ready| self.report(ready))
    }

    /// [`wait`](Self::wait) as a future.
    pub(crate) async fn wait_async(&self, contexts: &mut [u64]) -> usize {
        let look = || Some(self.set.inner.members().poll(contexts)).filter(|&ready| ready > 0 || contexts.is_empty());
        self.report(until(&*self.set, 0, look).await)
    }

    /// Drives progress, and says whether it is safe to sleep on [`fd`](Self::fd). After `false`, poll
    /// and ask again.
    pub fn try_wait(&self) -> bool {
        report_try(&*self.set, self.set.inner.try_wait_with(|| self.set.inner.members().is_ready()))
    }

    /// An fd that, after [`try_wait`](Self::try_wait), turns readable when a member or its domain has work.
    ///
    /// # Errors
    /// If there are no file descriptors left.
    pub fn fd(&self) -> Result<BorrowedFd<'_>, Error> {
        Ok(self.set.inner.fd()?)
    }

    #[inline]
    fn report(&self, ready: usize) -> usize {
        if let Some(hooks) = &self.domain.shared.hooks {
            hooks.observe(&Activity::Polled { set: self.set.object(), ready });
        }
        ready
    }
}
