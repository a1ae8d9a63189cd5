//! The fd that an object hands to the user's own poll or epoll loop.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Mutex, OnceLock, Weak};

use ringfab_core::Registration;
use ringfab_providers::hooks::Activity;
use ringfab_std::sys::{Epoll, Interest};

use super::Error;
use super::bell::Bell;
use super::lock::hold;
use super::shared::Shared;
use super::wait::{Sources, Waitable, Watched, register};

/// An epoll instance over a bell and the networks of an object's domains, made on first use.
#[derive(Default)]
pub(super) struct Exported(OnceLock<Descriptors>);

struct Descriptors {
    epoll: Epoll,
    bell: Arc<Bell>,
    registration: Option<Registration<Watched>>,
    watched: Mutex<Vec<Weak<Shared>>>,
}

impl Exported {
    pub(super) fn fd(&self, on: &impl Waitable) -> Result<BorrowedFd<'_>, Error> {
        let descriptors = self.descriptors(on)?;
        descriptors.watch(&on.sources())?;
        Ok(descriptors.epoll.as_fd())
    }

    /// Whether it is safe to sleep on the fd: clear, arm, look again.
    pub(super) fn try_wait(&self, on: &impl Waitable, mut has_news: impl FnMut() -> bool) -> bool {
        let sources = on.sources();
        let may_sleep = !has_news()
            && self.descriptors(on).is_ok_and(|descriptors| {
                let bell = &descriptors.bell;
                bell.reset_asleep();
                descriptors.registration.iter().for_each(|registration| registration.arm(0));
                let is_quiet = descriptors.watch(&sources).is_ok()
                    && sources.arm(bell)
                    && !has_news()
                    && !sources.lacks_any(&on.sources())
                    && !bell.is_rung();
                if !is_quiet {
                    // Another thread may be asleep on the fd, and its wake-up was just cleared.
                    bell.ring();
                }
                is_quiet
            });
        sources.observe(&Activity::TriedWait { object: on.object(), may_sleep });
        may_sleep
    }

    fn descriptors(&self, on: &impl Waitable) -> io::Result<&Descriptors> {
        if let Some(descriptors) = self.0.get() {
            return Ok(descriptors);
        }
        let bell = Bell::new()?;
        let new =
            Descriptors { epoll: Epoll::new()?, registration: register(on, &bell)?, bell, watched: Mutex::default() };
        new.epoll.add(&*new.bell, 0, Interest::READ)?;
        Ok(self.0.get_or_init(|| new))
    }
}

impl Descriptors {
    fn watch(&self, sources: &Sources<'_>) -> io::Result<()> {
        let is = |known: &Weak<Shared>, source: &Arc<Shared>| known.as_ptr() == Arc::as_ptr(source);
        let mut watched = hold(&self.watched);
        for gone in watched.extract_if(.., |known| !sources.all().iter().any(|source| is(known, source))) {
            // The kernel has removed a network that is closed.
            if let Some(source) = gone.upgrade() {
                self.epoll.remove(&*source)?;
            }
        }
        for source in sources.all() {
            if !watched.iter().any(|known| is(known, source)) {
                self.epoll.add(&**source, 0, Interest::READ)?;
                watched.push(Arc::downgrade(source));
            }
        }
        Ok(())
    }
}
