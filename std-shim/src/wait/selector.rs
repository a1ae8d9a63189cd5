//! The sleep protocol for an event loop.

use std::io;
use std::ops::Deref;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Mutex, OnceLock, Weak};

use ringfab_core::Signal;

use super::{Source, Subscription, Target};
use crate::sys::{Epoll, Interest};
use crate::{FdSignal, lock};

/// One descriptor for a [`Target`]: an epoll instance over a signal and the target's sources, made on first use.
///
/// The target owns it, and passes itself to each call. It keeps no source alive.
pub struct Selector<S>(OnceLock<Open<S>>);

struct Open<S> {
    epoll: Epoll,
    subscription: Subscription,
    /// What is in `epoll` besides the signal.
    added: Mutex<Vec<Weak<S>>>,
}

impl<S> Default for Selector<S> {
    fn default() -> Self {
        Self(OnceLock::new())
    }
}

impl<S: Source> Selector<S> {
    /// The descriptor, brought up to date with the target's sources.
    pub fn fd(&self, target: &impl Target<Source = S>) -> io::Result<BorrowedFd<'_>> {
        let open = self.open(target)?;
        open.follow(target)?;
        Ok(open.epoll.as_fd())
    }

    /// Says whether it is safe to sleep. After `true` the descriptor is quiet until there is work, and then it fires.
    pub fn try_wait(&self, target: &impl Target<Source = S>, mut has_work: impl FnMut() -> bool) -> bool {
        if has_work() {
            return false;
        }
        let Ok(open @ Open { subscription, .. }) = self.open(target) else { return false };
        subscription.signal.clear();
        subscription.arm_object(0);
        let is_quiet =
            open.follow(target).is_ok_and(|sources| sources.iter().all(|source| source.arm(&subscription.signal)))
                && !has_work()
                && !subscription.signal.is_raised();
        if !is_quiet {
            // Another thread may be asleep on the descriptor, and its wake-up was just cleared.
            subscription.signal.raise();
        }
        is_quiet
    }

    /// The descriptor of an owner that called [`fd`](Self::fd) when it was made.
    pub(crate) fn opened_fd(&self) -> BorrowedFd<'_> {
        self.0.get().expect("the owner opens its selector when it is made").epoll.as_fd()
    }

    /// Makes the descriptor, if there is one, readable until the next try.
    pub(crate) fn wake(&self) {
        self.0.get().into_iter().for_each(|open| open.subscription.signal.raise());
    }

    fn open(&self, target: &impl Target<Source = S>) -> io::Result<&Open<S>> {
        if let Some(open) = self.0.get() {
            return Ok(open);
        }
        let (subscription, epoll) = (Subscription::new(target, FdSignal::new()?)?, Epoll::new()?);
        epoll.add(&subscription.signal, 0, Interest::READ)?;
        Ok(self.0.get_or_init(|| Open { epoll, subscription, added: Mutex::default() }))
    }
}

impl<S: Source> Open<S> {
    /// Makes `epoll` hold the target's sources, and returns them.
    fn follow(&self, target: &impl Target<Source = S>) -> io::Result<impl Deref<Target = [Arc<S>]>> {
        let mut added = lock(&self.added);
        // Listed under the lock, so that an older list never replaces a newer one.
        let sources = target.sources();
        if added.iter().map(Weak::as_ptr).eq(sources.iter().map(Arc::as_ptr)) {
            return Ok(sources);
        }
        let is = |known: &Weak<S>, source: &Arc<S>| known.as_ptr() == Arc::as_ptr(source);
        for gone in added.extract_if(.., |known| !sources.iter().any(|source| is(known, source))) {
            // The kernel has removed a source that is closed.
            if let Some(source) = gone.upgrade() {
                self.epoll.remove(&*source)?;
            }
        }
        for source in sources.iter() {
            if !added.iter().any(|known| is(known, source)) {
                self.epoll.add(&**source, 0, source.interest())?;
                added.push(Arc::downgrade(source));
            }
        }
        Ok(sources)
    }
}
