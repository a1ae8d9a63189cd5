//! A domain's lock. A single owner passes it with plain loads and stores, and other threads can still visit.
#![allow(unsafe_code)]

mod bias;

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::SeqCst, compiler_fence};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use bias::Bias;

/// How long a visitor waits for a call to end. It has other domains to see to, and can come again.
const VISITOR_PATIENCE: Duration = Duration::from_micros(100);

/// Orders a store before a load, but only against a [`heavy_fence`].
#[inline(always)]
fn light_fence() {
    compiler_fence(SeqCst);
}

/// Has every running thread of the process pass a full fence, and says whether the kernel did that.
fn heavy_fence() -> bool {
    membarrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED)
}

fn membarrier(command: libc::c_int) -> bool {
    // SAFETY: the call takes no memory.
    unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) == 0 }
}

/// Takes a mutex whether or not a thread panicked under it: only a caller's closure or hook can
/// have, and those run between changes.
pub(crate) fn hold<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(super) struct BiasedLock<T> {
    bias: Bias,
    /// Set while a guard holds the mutex. It is kept here so that a guard is one word, which stays in a register.
    held: UnsafeCell<MaybeUninit<MutexGuard<'static, ()>>>,
    value: UnsafeCell<T>,
}

// SAFETY: one guard or visitor is inside at a time, by `Bias` and the promise made to `biased`.
unsafe impl<T: Send> Sync for BiasedLock<T> {}

// SAFETY: `held` is set only while a guard borrows the lock, and a guard stays on its thread.
unsafe impl<T: Send> Send for BiasedLock<T> {}

impl<T> BiasedLock<T> {
    /// A lock that is a plain mutex.
    pub(super) fn locked(value: T) -> Self {
        Self { bias: Bias::new(false), held: UnsafeCell::new(MaybeUninit::uninit()), value: UnsafeCell::new(value) }
    }

    /// It is a plain mutex after all where the kernel refuses the visitor's fence.
    ///
    /// # Safety
    /// Until `start_locking` has returned, no two threads may use the lock or a guard at once, but to `visit`.
    pub(super) unsafe fn biased(value: T) -> Self {
        let can_visit = membarrier(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED);
        Self { bias: Bias::new(can_visit), ..Self::locked(value) }
    }

    pub(super) fn start_locking(&self) {
        self.bias.revoke();
    }

    #[inline]
    pub(super) fn enter(&self) -> Guard<'_, T> {
        if !self.bias.enter() {
            // Not rare, but it costs so much more that the other branch should get the registers.
            std::hint::cold_path();
            self.take_mutex();
        }
        Guard { lock: self, stays_on_thread: PhantomData }
    }

    /// Runs `work` inside, from any thread. `None` if another stays inside for more than a moment.
    pub(super) fn visit<R>(&self, work: impl FnOnce(&mut T) -> R) -> Option<R> {
        let start = Instant::now();
        let _visit = self.bias.visit(|| {
            std::thread::yield_now();
            start.elapsed() < VISITOR_PATIENCE
        })?;
        // SAFETY: nobody else is inside until the visit ends.
        Some(work(unsafe { &mut *self.value.get() }))
    }

    #[inline(never)]
    fn take_mutex(&self) {
        // SAFETY: the borrow ends in `release_mutex`, within that of the guard, or else is never used again.
        let held = unsafe { std::ptr::NonNull::from(&self.bias).as_ref() }.lock();
        // SAFETY: only the holder of the mutex touches the field.
        unsafe { self.held.get().write(MaybeUninit::new(held)) };
    }

    /// # Safety
    /// This thread has called `take_mutex`, and has not released it since.
    #[inline(never)]
    unsafe fn release_mutex(&self) {
        // SAFETY: the field is set, and is moved out before the mutex lets anyone else at it.
        drop(unsafe { self.held.get().read().assume_init() });
    }
}

pub(super) struct Guard<'a, T> {
    lock: &'a BiasedLock<T>,
    stays_on_thread: PhantomData<MutexGuard<'a, T>>,
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: this is the only guard.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this is the only guard.
        unsafe { &mut *self.lock.value.get() }
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        if !self.lock.bias.leave() {
            std::hint::cold_path();
            // SAFETY: a guard that did not occupy the lock took the mutex, and the mode cannot have changed since.
            unsafe { self.lock.release_mutex() };
        }
    }
}
