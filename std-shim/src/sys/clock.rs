//! The monotonic clock.

use std::time::Duration;

fn read(clock: libc::clockid_t) -> Duration {
    let mut now = super::timespec(Duration::ZERO);
    // SAFETY: `now` is writable. The call cannot fail for the two clocks that are passed here.
    unsafe { libc::clock_gettime(clock, &mut now) };
    Duration::new(now.tv_sec as u64, now.tv_nsec as u32)
}

/// The time since boot, without suspensions. It is the same in all processes of a time namespace.
#[inline]
pub fn monotonic() -> Duration {
    read(libc::CLOCK_MONOTONIC)
}

/// [`monotonic`] as of the kernel's last tick: up to 10 ms behind, and several times cheaper.
#[inline]
pub fn coarse_monotonic() -> Duration {
    read(libc::CLOCK_MONOTONIC_COARSE)
}
