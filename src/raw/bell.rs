//! How a sleeper is woken. Each has a bell of its own, so none can take another's wake-up.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicU8, Ordering};
use std::sync::{Arc, Mutex};
use std::task::Wake;

use ringfab_std::sys::EventFd;

use super::lock::hold;

/// The owner is awake, so a ring needs no system call.
const AWAKE: u8 = 0;
/// The owner may be asleep on the fd.
const ASLEEP: u8 = 1;
/// It has been rung since it was last reset.
const RUNG: u8 = 2;

#[derive(Debug)]
pub(super) struct Bell {
    fd: EventFd,
    /// Changed only by acquire-release exchanges: whoever erases a ring sees what it announced.
    state: AtomicU8,
}

impl Bell {
    pub(super) fn new() -> io::Result<Arc<Self>> {
        Ok(Arc::new(Self { fd: EventFd::new()?, state: AtomicU8::new(AWAKE) }))
    }

    pub(super) fn ring(&self) {
        if self.state.swap(RUNG, Ordering::AcqRel) == ASLEEP {
            self.fd.set();
        }
    }

    pub(super) fn is_rung(&self) -> bool {
        self.state.load(Ordering::Acquire) == RUNG
    }

    /// Forgets earlier rings. The owner must look for work afterwards.
    pub(super) fn reset_awake(&self) {
        self.state.swap(AWAKE, Ordering::AcqRel);
    }

    /// Forgets earlier rings, and has the next one fire the fd. The owner must look for work afterwards.
    pub(super) fn reset_asleep(&self) {
        self.fd.clear();
        self.state.swap(ASLEEP, Ordering::AcqRel);
    }

    /// Has the next ring fire the fd; `false` if one came since `reset_awake`.
    pub(super) fn fall_asleep(&self) -> bool {
        // Cleared here and not on waking, where it would add to the latency.
        self.fd.clear();
        self.state.compare_exchange(AWAKE, ASLEEP, Ordering::AcqRel, Ordering::Acquire).is_ok()
    }
}

impl AsFd for Bell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.ring();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.ring();
    }
}

/// Bells that no thread is using. They are kept with an object and not with a thread, so that a
/// forked child shares none with its parent.
#[derive(Debug, Default)]
pub(super) struct SpareBells(Mutex<Vec<Arc<Bell>>>);

impl SpareBells {
    pub(super) fn take(&self) -> io::Result<Arc<Bell>> {
        hold(&self.0).pop().map_or_else(Bell::new, Ok)
    }

    pub(super) fn give(&self, bell: Arc<Bell>) {
        hold(&self.0).push(bell);
    }
}
