//! The descriptors that a user has added to a [`WaitFd`](crate::WaitFd) or a [`WaitSet`](crate::WaitSet).

use std::io;
use std::ops::Deref;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex};

use crate::sys::Interest;
use crate::wait::{Selector, Source, SourceList, Target};
use crate::{FdSignal, lock};

/// Names a descriptor that was added to a [`WaitFd`](crate::WaitFd) or a [`WaitSet`](crate::WaitSet).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FdKey(u64);

/// A descriptor from outside, and the way to ask its owner whether sleeping on it is safe.
pub struct FdSource {
    key: FdKey,
    fd: OwnedFd,
    interest: Interest,
    may_sleep: Box<dyn Fn() -> bool + Send + Sync>,
}

impl AsFd for FdSource {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

impl Source for FdSource {
    fn interest(&self) -> Interest {
        self.interest
    }

    fn arm(&self, _: &FdSignal) -> bool {
        (self.may_sleep)()
    }
}

/// The sources that `add_fd` has added.
pub struct FdList(Mutex<Entries>);

#[derive(Default)]
struct Entries {
    /// Replaced as a whole, so that callbacks run on a snapshot with no lock held.
    list: Arc<[Arc<FdSource>]>,
    added: u64,
}

impl FdList {
    /// Not `Default`, so that only `WaitSet::new`, which opens the descriptor, can make a set with one.
    pub(crate) fn new() -> Self {
        Self(Mutex::default())
    }

    /// `owner` holds this list and `selector`.
    pub(crate) fn add(
        &self,
        owner: &impl Target<Source = FdSource>,
        selector: &Selector<FdSource>,
        fd: impl AsFd,
        interest: Interest,
        may_sleep: impl Fn() -> bool + Send + Sync + 'static,
    ) -> io::Result<FdKey> {
        // Nobody reads our epoll's events, so an edge would stay for ever.
        let interest = interest - Interest::EDGE - Interest::ONE_SHOT;
        let fd = fd.as_fd().try_clone_to_owned()?;
        let mut entries = lock(&self.0);
        entries.added += 1;
        let key = FdKey(entries.added);
        let source = Arc::new(FdSource { key, fd, interest, may_sleep: Box::new(may_sleep) });
        entries.list = entries.list.iter().cloned().chain([source]).collect();
        drop(entries);
        publish(owner, selector).inspect_err(|_| _ = self.remove(owner, selector, key))?;
        Ok(key)
    }

    pub(crate) fn remove(
        &self,
        owner: &impl Target<Source = FdSource>,
        selector: &Selector<FdSource>,
        key: FdKey,
    ) -> io::Result<()> {
        let mut entries = lock(&self.0);
        // Kept until the selector has let go: closing a duplicate would not take it out of the epoll instance.
        let _source = entries.list.iter().find(|source| source.key == key).cloned().ok_or(io::ErrorKind::NotFound)?;
        entries.list = entries.list.iter().filter(|source| source.key != key).cloned().collect();
        drop(entries);
        publish(owner, selector)
    }
}

/// Whoever is asleep has not asked a new callback, and holds an old duplicate open, until it looks again.
fn publish(owner: &impl Target<Source = FdSource>, selector: &Selector<FdSource>) -> io::Result<()> {
    let followed = selector.fd(owner).map(drop);
    owner.watched().iter().for_each(|object| object.watchers().wake_all());
    followed
}

impl SourceList for FdList {
    type Source = FdSource;

    fn sources(&self) -> impl Deref<Target = [Arc<FdSource>]> {
        Arc::clone(&lock(&self.0).list)
    }
}
