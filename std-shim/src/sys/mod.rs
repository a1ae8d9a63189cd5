//! Thin safe wrappers over the system calls that ringfab sleeps with.
//!
//! Every descriptor is non-blocking and closed on `exec`. A deadline is an absolute [`Instant`], or `None` for no
//! limit. A wait that a signal handler interrupts goes on, towards the same deadline.
#![allow(unsafe_code)]

mod barrier;
mod clock;
mod epoll;
mod eventfd;
pub mod futex;
mod poll;
mod timerfd;

use std::io;
use std::os::fd::{FromRawFd, OwnedFd};
use std::time::{Duration, Instant};

pub use barrier::Barrier;
pub use clock::{coarse_monotonic, monotonic};
pub use epoll::{Epoll, Event};
pub use eventfd::EventFd;
pub use poll::{Interest, PollFd, poll, wait_readable};
pub use timerfd::TimerFd;

/// The result of a C call that fails by returning -1 and setting `errno`.
#[inline]
pub fn check(result: libc::c_int) -> io::Result<libc::c_int> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// # Safety
/// `result` comes straight from a call that returns a new descriptor, or -1.
unsafe fn new_fd(result: libc::c_int) -> io::Result<OwnedFd> {
    // SAFETY: the caller says that the descriptor is new, so nobody else owns it.
    check(result).map(|fd| unsafe { OwnedFd::from_raw_fd(fd) })
}

fn timespec(span: Duration) -> libc::timespec {
    libc::timespec { tv_sec: span.as_secs().min(i32::MAX as u64) as _, tv_nsec: span.subsec_nanos() as _ }
}

fn time_left(deadline: Option<Instant>) -> Option<Duration> {
    deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()))
}

/// Takes the count out of an eventfd or a timerfd.
fn drain(fd: &OwnedFd) -> u64 {
    use std::os::fd::AsRawFd;
    let mut count = 0u64;
    // SAFETY: `count` is eight writable bytes. The descriptor is non-blocking, so there is no EINTR.
    unsafe { libc::read(fd.as_raw_fd(), (&raw mut count).cast(), 8) };
    count
}

macro_rules! impl_fd {
    ($type:ty) => {
        impl std::os::fd::AsFd for $type {
            fn as_fd(&self) -> std::os::fd::BorrowedFd<'_> {
                std::os::fd::AsFd::as_fd(&self.fd)
            }
        }

        impl std::os::fd::AsRawFd for $type {
            fn as_raw_fd(&self) -> std::os::fd::RawFd {
                std::os::fd::AsRawFd::as_raw_fd(&self.fd)
            }
        }
    };
}
pub(crate) use impl_fd;
