//! Sleeping on a word of this process's memory.

use std::io;
use std::sync::atomic::AtomicU32;
use std::time::Instant;

/// Sleeps while `word` holds `expected`, and returns `false` if the deadline passed. It may also return early.
pub fn wait(word: &AtomicU32, expected: u32, deadline: Option<Instant>) -> bool {
    let left = super::time_left(deadline).map(super::timespec);
    let left = left.as_ref().map_or(std::ptr::null(), std::ptr::from_ref);
    let action = libc::FUTEX_WAIT | libc::FUTEX_PRIVATE_FLAG;
    // SAFETY: `word` is an aligned 32-bit word, and the time-out is null or readable.
    let result = unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), action, expected, left) };
    result == 0 || io::Error::last_os_error().raw_os_error() != Some(libc::ETIMEDOUT)
}

/// Wakes every thread that sleeps on `word`.
pub fn wake_all(word: &AtomicU32) {
    // SAFETY: `word` is an aligned 32-bit word, of which only the address is used.
    unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), libc::FUTEX_WAKE | libc::FUTEX_PRIVATE_FLAG, i32::MAX) };
}
