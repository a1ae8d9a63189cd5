//! An endpoint's window, name and hooks.

use core::ffi::c_void;

use ringfab::device::{Bus, device_barrier};

use super::dma::DmaHooks;
use crate::hooks::Hooks;

/// How to open an endpoint. It is copied. Start from zeros: only the window, the port and `random` are needed.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Config {
    /// The memory that the host maps too: aligned to 4 bytes, and to a cache line with `clean` and `invalidate`.
    pub window: *mut c_void,
    /// Its length, of at least 1,024 bytes.
    pub window_bytes: usize,
    /// The IPv4 address by which the host knows the device. It is only a name.
    pub address: [u8; 4],
    /// The port of that name.
    pub port: u16,
    /// Keeps events for `ringfab_endpoint_peer_event`.
    pub peer_events: bool,
    /// The most nanoseconds that a wait sleeps before it looks at the window; 0 is a millisecond. Give `RINGFAB_FOREVER`
    /// if the host rings a doorbell whose handler gives the waiting task's semaphore.
    pub poll_interval: u64,
    /// Fails the link of a host that stays silent for this many nanoseconds; 0 is never.
    pub peer_timeout: u64,
    /// Passed to each hook below. They run only inside the endpoint's calls.
    pub board: *mut c_void,
    /// Gives bytes that differ after every reset. For generated region keys they must be unguessable.
    pub random: Option<unsafe extern "C" fn(board: *mut c_void, bytes: *mut u8, len: usize)>,
    /// Orders accesses to the window as the host sees them. The default is the processor's strongest barrier.
    pub barrier: Option<unsafe extern "C" fn(board: *mut c_void)>,
    /// Writes back the cache lines over these bytes of the window.
    pub clean: Option<unsafe extern "C" fn(board: *mut c_void, start: *const c_void, len: usize)>,
    /// Discards the cache lines over these bytes of the window.
    pub invalidate: Option<unsafe extern "C" fn(board: *mut c_void, start: *const c_void, len: usize)>,
    /// Interrupts the host. Without it, the host polls.
    pub ring_doorbell: Option<unsafe extern "C" fn(board: *mut c_void)>,
    /// Takes a mutex, so that several tasks may call the endpoint. It is never held during a sleep.
    pub lock: Option<unsafe extern "C" fn(board: *mut c_void)>,
    /// Gives that mutex back. It is needed with `lock`.
    pub unlock: Option<unsafe extern "C" fn(board: *mut c_void)>,
    /// The engine that moves long messages, reads and writes, in a library that was built with `--dma`.
    pub dma: *const DmaHooks,
}

impl Config {
    pub(crate) fn locked<T>(&self, call: impl FnOnce() -> T) -> T {
        self.run(self.lock);
        let result = call();
        self.run(self.unlock);
        result
    }

    pub(crate) fn longest_sleep(&self) -> u64 {
        if self.poll_interval == 0 { 1_000_000 } else { self.poll_interval }
    }

    fn run(&self, hook: Option<unsafe extern "C" fn(*mut c_void)>) {
        // SAFETY: a hook does what its comment says.
        hook.inspect(|hook| unsafe { hook(self.board) });
    }
}

impl Bus for Config {
    fn now(&self) -> u64 {
        Hooks::get().map_or(0, Hooks::now)
    }

    fn random(&self, bytes: &mut [u8]) {
        // SAFETY: a hook does what its comment says.
        self.random.inspect(|random| unsafe { random(self.board, bytes.as_mut_ptr(), bytes.len()) });
    }

    fn barrier(&self) {
        if self.barrier.is_some() { self.run(self.barrier) } else { device_barrier() }
    }

    fn clean(&self, start: *const u8, len: usize) {
        // SAFETY: a hook does what its comment says.
        self.clean.inspect(|clean| unsafe { clean(self.board, start.cast(), len) });
    }

    fn invalidate(&self, start: *const u8, len: usize) {
        // SAFETY: a hook does what its comment says.
        self.invalidate.inspect(|invalidate| unsafe { invalidate(self.board, start.cast(), len) });
    }

    fn ring_doorbell(&self) {
        self.run(self.ring_doorbell);
    }
}
