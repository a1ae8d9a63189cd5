//! Every atomic and cell of the core comes from here, so that loom can replace them.

pub(crate) use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};

#[cfg(all(not(loom), target_has_atomic = "ptr"))]
pub(crate) use core::sync::atomic;
// With no compare-and-swap, each read-modify-write is a short critical section.
#[cfg(loom)]
pub(crate) use loom::{cell::UnsafeCell, sync::atomic};
#[cfg(not(target_has_atomic = "ptr"))]
pub(crate) use portable_atomic as atomic;

pub(crate) use atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicUsize};

/// The heart of the sleep protocol. One side publishes work and then looks for sleepers; the other arms and then looks
/// for work. With this between the two steps of each, at least one sees the other.
#[inline(always)]
pub(crate) fn full_fence() {
    atomic::fence(SeqCst);
}

/// [`full_fence`], straight after a `SeqCst` read-modify-write. On x86 that instruction is a full fence already.
#[inline(always)]
pub(crate) fn fence_after_rmw() {
    if cfg!(all(not(loom), any(target_arch = "x86", target_arch = "x86_64"))) {
        core::sync::atomic::compiler_fence(SeqCst);
    } else {
        full_fence();
    }
}

/// A pause after losing a race, so that the winner keeps the cache line for a moment. It is short and bounded.
pub(crate) struct Backoff(#[cfg_attr(any(loom, target_os = "none"), allow(dead_code))] crossbeam_utils::Backoff);

impl Backoff {
    #[inline(always)]
    pub(crate) fn new() -> Self {
        Self(crossbeam_utils::Backoff::new())
    }

    /// In firmware the winner is most often an interrupt, which has finished.
    #[inline]
    pub(crate) fn pause(&self) {
        #[cfg(not(any(loom, target_os = "none")))]
        self.0.spin();
    }
}

/// A cell with the interface of loom's.
#[cfg(not(loom))]
pub(crate) struct UnsafeCell<T>(core::cell::UnsafeCell<T>);

#[cfg(not(loom))]
impl<T> UnsafeCell<T> {
    pub(crate) const fn new(value: T) -> Self {
        Self(core::cell::UnsafeCell::new(value))
    }

    #[inline(always)]
    pub(crate) fn with<R>(&self, read: impl FnOnce(*const T) -> R) -> R {
        read(self.0.get())
    }

    #[inline(always)]
    pub(crate) fn with_mut<R>(&self, write: impl FnOnce(*mut T) -> R) -> R {
        write(self.0.get())
    }
}

/// Declares a function that is `const`, but for under loom, whose atomics are made at run time.
macro_rules! const_fn {
    ($(#[$attribute:meta])* $visibility:vis fn $($rest:tt)*) => {
        #[cfg(not(loom))]
        $(#[$attribute])* $visibility const fn $($rest)*
        #[cfg(loom)]
        $(#[$attribute])* $visibility fn $($rest)*
    };
}

/// An array of values that are not `Copy`, inside a [`const_fn`].
macro_rules! array_of {
    ($value:expr; $len:expr) => {{
        #[cfg(not(loom))]
        let array = [const { $value }; $len];
        #[cfg(loom)]
        let array = core::array::from_fn(|_| $value);
        array
    }};
}

pub(crate) use {array_of, const_fn};
