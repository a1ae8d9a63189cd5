//! A descriptor that becomes readable at a set time.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::Duration;

/// A timerfd on the monotonic clock. Setting or cancelling it makes it quiet.
#[derive(Debug)]
pub struct TimerFd {
    fd: OwnedFd,
}

impl TimerFd {
    /// A new timer that is not running.
    pub fn new() -> io::Result<Self> {
        let flags = libc::TFD_CLOEXEC | libc::TFD_NONBLOCK;
        // SAFETY: `timerfd_create` takes no pointer and returns a new descriptor.
        let fd = unsafe { super::new_fd(libc::timerfd_create(libc::CLOCK_MONOTONIC, flags)) }?;
        Ok(Self { fd })
    }

    /// Fires once, after `delay`.
    pub fn set_after(&self, delay: Duration) -> io::Result<()> {
        self.program(0, not_zero(delay), Duration::ZERO)
    }

    /// Fires once, when [`monotonic`](super::monotonic) reaches `time`; at once if it has.
    pub fn set_at(&self, time: Duration) -> io::Result<()> {
        self.program(libc::TFD_TIMER_ABSTIME, not_zero(time), Duration::ZERO)
    }

    /// Fires after each `period`.
    pub fn set_every(&self, period: Duration) -> io::Result<()> {
        self.program(0, not_zero(period), not_zero(period))
    }

    /// Stops the timer.
    pub fn cancel(&self) -> io::Result<()> {
        self.program(0, Duration::ZERO, Duration::ZERO)
    }

    /// Makes the descriptor quiet, and says whether the timer had fired.
    pub fn clear(&self) -> bool {
        super::drain(&self.fd) != 0
    }

    fn program(&self, flags: libc::c_int, first: Duration, period: Duration) -> io::Result<()> {
        let times = libc::itimerspec { it_value: super::timespec(first), it_interval: super::timespec(period) };
        // SAFETY: `times` is readable, and the old value may be null.
        super::check(unsafe { libc::timerfd_settime(self.fd.as_raw_fd(), flags, &times, std::ptr::null_mut()) })?;
        Ok(())
    }
}

/// To the kernel a time of zero means "stop".
fn not_zero(time: Duration) -> Duration {
    time.max(Duration::from_nanos(1))
}

super::impl_fd!(TimerFd);
