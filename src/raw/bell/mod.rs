//! How a sleeper is woken. Each has a bell of its own, so none can take another's wake-up.

mod state;

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::AtomicU8;
use std::sync::{Arc, Mutex};
use std::task::Wake;

use ringfab_std::sys::EventFd;
pub(super) use state::Bell;

use super::lock::hold;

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
