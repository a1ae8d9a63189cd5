//! Wait sets: the shim's, driving the domains of their members.

use std::marker::PhantomData;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use ringfab_providers::hooks::ObjectKind;

use super::future::until;
use super::set::Set;
use super::wait::{report_try, wait};
use super::{Deadline, Error, Member, ThreadSafe, Threading, WaitError};

/// One thing to sleep on for many queues and counters, of any domains, all of which it drives.
///
/// There is work while a queue is not empty, and once after counters have changed.
#[derive(Clone, Debug)]
pub struct WaitSet<T: Threading = ThreadSafe>(Arc<Set>, PhantomData<T>);

impl<T: Threading> WaitSet<T> {
    /// An empty set.
    pub fn new() -> Self {
        Self(Set::new(ObjectKind::WaitSet, None), PhantomData)
    }

    /// Adds a member.
    ///
    /// # Errors
    /// If it is a member already, or the set has 65,536.
    pub fn add(&self, member: &impl Member<T>) -> Result<(), Error> {
        self.0.add(member, 0, 0)
    }

    /// Takes a member out.
    ///
    /// # Errors
    /// [`Error::NotFound`] if it is not one.
    pub fn remove(&self, member: &impl Member<T>) -> Result<(), Error> {
        self.0.remove(member)
    }

    /// Waits until a member has work.
    ///
    /// # Errors
    /// [`WaitError::TimedOut`] at the deadline.
    pub fn wait(&self, deadline: impl Into<Deadline>) -> Result<(), WaitError> {
        wait(&*self.0, 0, deadline.into(), |_| self.0.take_work().then_some(()))
    }

    /// [`wait`](Self::wait) as a future.
    pub async fn wait_async(&self) {
        until(&*self.0, 0, || self.0.take_work().then_some(())).await;
    }

    /// Drives progress, and says whether it is safe to sleep on [`fd`](Self::fd). After `false`, read
    /// the members and ask again.
    pub fn try_wait(&self) -> bool {
        report_try(&*self.0, self.0.inner.try_wait_with(|| self.0.has_news()))
    }

    /// An fd that, after [`try_wait`](Self::try_wait), turns readable when a member or its domain has work.
    ///
    /// # Errors
    /// If there are no file descriptors left.
    pub fn fd(&self) -> Result<BorrowedFd<'_>, Error> {
        Ok(self.0.inner.fd()?)
    }

    /// Whether it has members.
    pub fn is_in_use(&self) -> bool {
        !self.0.inner.is_empty()
    }
}

impl<T: Threading> Default for WaitSet<T> {
    fn default() -> Self {
        Self::new()
    }
}
