//! Poll sets, and what can be a member of a set.

use std::os::fd::BorrowedFd;

use super::{CompletionQueue, Counter, Domain, EventQueue};
use crate::{Deadline, Member, SetupError, ThreadSafe, Threading, WaitError, raw};

/// Says which of up to 65,536 queues and counters are ready, at a cost that follows those and not the
/// size of the set. A queue is named while it is not empty, and a counter once after it has changed.
///
/// It is a handle that is cheap to clone.
///
/// ```
/// let domain = ringfab::Domain::open()?;
/// let (set, idle, busy) = (domain.poll_set()?, domain.counter()?, domain.counter()?);
/// set.add(&idle, 1)?;
/// set.add(&busy, 2)?;
/// busy.add(1);
///
/// let mut ready = [0; 8];
/// let count = set.poll(&mut ready);
/// assert_eq!(ready[..count], [2]);
/// # Ok::<(), ringfab::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct PollSet<T: Threading = ThreadSafe> {
    raw: raw::PollSet<T>,
    /// Keeps the domain's driver running.
    _domain: Domain<T>,
}

impl<T: Threading> Domain<T> {
    /// Opens an empty poll set.
    ///
    /// # Errors
    /// If there is no memory left.
    pub fn poll_set(&self) -> Result<PollSet<T>, SetupError> {
        Ok(PollSet { raw: self.raw.poll_set()?, _domain: self.clone() })
    }
}

impl<T: Threading> PollSet<T> {
    /// Adds a member, which polls will name by `context`.
    ///
    /// # Errors
    /// If it is a member already, or the set is full.
    pub fn add(&self, member: &impl Member<T>, context: u64) -> Result<(), SetupError> {
        self.raw.add(member, context)
    }

    /// Adds a counter that is named only once it has reached `threshold`, or has a new failure.
    ///
    /// # Errors
    /// As for [`add`](Self::add).
    pub fn add_threshold(&self, counter: &Counter<T>, threshold: u64, context: u64) -> Result<(), SetupError> {
        self.raw.add_threshold(&counter.raw, threshold, context)
    }

    /// Takes a member out.
    ///
    /// # Errors
    /// [`SetupError::NotFound`] if it is not one.
    pub fn remove(&self, member: &impl Member<T>) -> Result<(), SetupError> {
        self.raw.remove(member)
    }

    /// Writes the contexts of ready members to `contexts`, and says how many. If more are ready than
    /// fit, the next poll starts with those that were left out.
    #[inline]
    pub fn poll(&self, contexts: &mut [u64]) -> usize {
        self.raw.poll(contexts)
    }

    /// Sleeps until a [`poll`](Self::poll) names a member.
    ///
    /// # Errors
    /// At the deadline.
    pub fn wait(&self, contexts: &mut [u64], deadline: impl Into<Deadline>) -> Result<usize, WaitError> {
        self.raw.wait(contexts, deadline)
    }

    /// Ends once a [`poll`](Self::poll) names a member. Dropping the future loses nothing.
    pub async fn wait_async(&self, contexts: &mut [u64]) -> usize {
        self.raw.wait_async(contexts).await
    }

    /// A file descriptor for the user's own poll or epoll loop; see [`try_wait`](Self::try_wait).
    ///
    /// # Errors
    /// If there are no file descriptors left.
    pub fn fd(&self) -> Result<BorrowedFd<'_>, SetupError> {
        self.raw.fd()
    }

    /// Whether it is safe to sleep on [`fd`](Self::fd). After `false`, poll and ask again.
    pub fn try_wait(&self) -> bool {
        self.raw.try_wait()
    }
}

macro_rules! members {
    ($($member:ident),*) => {$(
        impl<T: Threading> Member<T> for $member<T> {}

        impl<T: Threading> raw::Joins for $member<T> {
            fn joining(&self) -> raw::Joining<'_> {
                self.raw.joining()
            }
        }
    )*};
}

members!(CompletionQueue, Counter, EventQueue);
