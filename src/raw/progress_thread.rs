//! Automatic progress: a thread that waits, like any other waiter, for the order to stop.
#![allow(unsafe_code)]

use std::sync::Arc;
use std::thread::{self, JoinHandle};

use ringfab_core::Counter;
use ringfab_providers::hooks::Object;
use ringfab_std::wait::{SignalCache, Watched};

use super::shared::Shared;
use super::wait::{Sources, Waitable, wait};
use super::{Deadline, Error};

pub(super) struct ProgressThread {
    thread: JoinHandle<()>,
    stop: Arc<Counter>,
    process: u32,
}

impl ProgressThread {
    pub(super) fn start(shared: &Arc<Shared>) -> Result<Self, Error> {
        shared.start_locking();
        let stop = Arc::new(ringfab_std::counter());
        // With its signal made now, the thread cannot fail for want of a descriptor.
        let driver = Driver { shared: shared.clone(), stop: stop.clone(), signals: SignalCache::with_one()? };
        let run = move || while wait(&driver, 1, Deadline::Never, |_| driver.stop.check(1, 0)).is_err() {};
        let thread = with_signals_blocked(|| thread::Builder::new().name("ringfab".into()).spawn(run))?;
        Ok(Self { thread, stop, process: std::process::id() })
    }

    pub(super) fn stop(self) {
        // A forked child has no such thread.
        if self.process == std::process::id() {
            self.stop.add(1);
            // A panic there has been printed already.
            _ = self.thread.join();
        }
    }
}

/// A thread that `start` makes inherits the mask, so the program's signals go to the program's threads.
pub(crate) fn with_signals_blocked<R>(start: impl FnOnce() -> R) -> R {
    // SAFETY: all zeros is a signal set.
    let [mut all, mut before]: [libc::sigset_t; 2] = unsafe { std::mem::zeroed() };
    // SAFETY: both sets are valid, and with these arguments neither call can fail.
    unsafe {
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
    }
    let started = start();
    // SAFETY: as above.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut()) };
    started
}

struct Driver {
    shared: Arc<Shared>,
    stop: Arc<Counter>,
    signals: SignalCache,
}

impl Waitable for Driver {
    fn object(&self) -> Object {
        self.shared.object
    }

    fn sources(&self) -> Sources<'_> {
        Sources::One(&self.shared)
    }

    fn signals(&self) -> &SignalCache {
        &self.signals
    }

    fn watched(&self) -> Option<Watched> {
        Some(self.stop.clone())
    }
}
