//! What a forked child inherits, but which stays its parent's.
#![allow(unsafe_code)]

use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::sync::Once;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

/// How many forks lie between the first process and this one. Unlike the process's id, it costs no system call.
static FORKS: AtomicU32 = AtomicU32::new(0);

/// The process in which something was made.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Process {
    id: u32,
    forks: u32,
}

impl Process {
    pub(crate) fn current() -> Self {
        extern "C" fn after_fork_in_child() {
            FORKS.fetch_add(1, Relaxed);
        }
        static ONCE: Once = Once::new();
        // SAFETY: the handler does not unwind, and the C library forgets it if this code is unloaded.
        ONCE.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(after_fork_in_child)) });
        Self { id: std::process::id(), forks: FORKS.load(Relaxed) }
    }

    /// Whether the caller descends from it by the C library's `fork`. Cheap enough for every call.
    #[inline]
    pub(crate) fn has_forked_us(self) -> bool {
        self.forks != FORKS.load(Relaxed)
    }

    /// This also tells a child that was made behind the C library's back.
    pub(crate) fn is_current(self) -> bool {
        !self.has_forked_us() && self.id == std::process::id()
    }
}

/// A value that only the process which made it drops.
pub(crate) struct ProcessBound<T> {
    value: ManuallyDrop<T>,
    process: Process,
}

impl<T> ProcessBound<T> {
    pub(crate) fn new(value: T) -> Self {
        Self { value: ManuallyDrop::new(value), process: Process::current() }
    }

    pub(crate) fn is_inherited(&self) -> bool {
        self.process.has_forked_us()
    }
}

impl<T: Default> Default for ProcessBound<T> {
    fn default() -> Self {
        Self::new(T::default())
    }
}

impl<T> Deref for ProcessBound<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> DerefMut for ProcessBound<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}

impl<T> Drop for ProcessBound<T> {
    fn drop(&mut self) {
        if self.process.is_current() {
            // SAFETY: this is the value's last use.
            unsafe { ManuallyDrop::drop(&mut self.value) }
        }
    }
}
