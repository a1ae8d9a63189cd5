//! A descriptor that one side makes readable and the other makes quiet.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

/// An eventfd, used as a flag.
#[derive(Debug)]
pub struct EventFd {
    fd: OwnedFd,
}

impl EventFd {
    /// A new, quiet descriptor.
    pub fn new() -> io::Result<Self> {
        // SAFETY: `eventfd` takes no pointer and returns a new descriptor.
        let fd = unsafe { super::new_fd(libc::eventfd(0, libc::EFD_CLOEXEC | libc::EFD_NONBLOCK)) }?;
        Ok(Self { fd })
    }

    /// Makes the descriptor readable. This never blocks, and is safe in a signal handler.
    pub fn set(&self) {
        let one = 1u64;
        // SAFETY: `one` is eight readable bytes. The write fails only if the count is full, and then it is readable.
        unsafe { libc::write(self.fd.as_raw_fd(), (&raw const one).cast(), 8) };
    }

    /// Makes the descriptor quiet, and says whether it was readable.
    pub fn clear(&self) -> bool {
        super::drain(&self.fd) != 0
    }
}

/// Adopts an eventfd, such as one that another process passed. It must be non-blocking already.
impl From<OwnedFd> for EventFd {
    fn from(fd: OwnedFd) -> Self {
        Self { fd }
    }
}

super::impl_fd!(EventFd);
