//! A domain's lock. The thread that uses it most passes it with plain loads and stores, and others can still come.
#![allow(unsafe_code)]

mod bias;

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst, compiler_fence};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use bias::{Bias, Streak};
use ringfab_std::sys::Barrier;

/// How long a visitor waits for a call to end. It has other domains to see to, and can come again.
const VISITOR_PATIENCE: Duration = Duration::from_micros(100);
/// A thread that waits for the owner's call to end yields this often, and then naps: the owner may need its CPU.
const YIELDS_BEFORE_NAP: u32 = 64;
const NAP: Duration = Duration::from_micros(50);
/// More calls than setting a domain up takes, so that the bias goes to a thread that moves data.
const FIRST_STREAK: u32 = 512;

/// Orders a store before a load, but only against a [`heavy_fence`].
#[inline(always)]
fn light_fence() {
    compiler_fence(SeqCst);
}

fn heavy_fence() {
    Barrier::Process.run();
}

/// The address of this thread's control block.
#[inline(always)]
fn this_thread() -> usize {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: by the processor's ABI, the block's first word is there and holds that address.
    unsafe {
        let thread: usize;
        std::arch::asm!("mov {}, fs:0", out(reg) thread, options(pure, readonly, nostack, preserves_flags));
        thread
    }
    #[cfg(not(target_arch = "x86_64"))]
    // SAFETY: the call has no conditions.
    unsafe {
        libc::pthread_self() as usize
    }
}

/// Takes a mutex whether or not a thread panicked under it: only a caller's closure or hook can
/// have, and those run between changes.
pub(crate) fn hold<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(super) struct BiasedLock<T> {
    bias: Bias,
    /// Set while a guard holds the mutex, and touched only from inside. It is kept here so that a guard is one word,
    /// which stays in a register.
    held: UnsafeCell<Option<MutexGuard<'static, Streak>>>,
    value: UnsafeCell<T>,
}

// SAFETY: one guard or visitor is inside at a time, by `Bias` and the promise made to `for_turns`.
unsafe impl<T: Send> Sync for BiasedLock<T> {}

// SAFETY: `held` is set only while a guard borrows the lock, and a guard stays on its thread.
unsafe impl<T: Send> Send for BiasedLock<T> {}

impl<T> BiasedLock<T> {
    /// A lock for any threads. It stays a plain mutex where the kernel refuses the heavy fence.
    pub(super) fn new(value: T) -> Self {
        Self::with_bias(value, false)
    }

    /// # Safety
    /// Until `start_locking` has returned, no two threads may use the lock or a guard at once, but to `visit`.
    pub(super) unsafe fn for_turns(value: T) -> Self {
        Self::with_bias(value, true)
    }

    fn with_bias(value: T, take_turns: bool) -> Self {
        let bias = Bias::new(Barrier::Process.register(), take_turns);
        Self { bias, held: UnsafeCell::new(None), value: UnsafeCell::new(value) }
    }

    pub(super) fn start_locking(&self) {
        self.bias.stop_taking_turns();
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
        let mut pauses = 0;
        // SAFETY: the borrow ends in `release_mutex`, within that of the guard, or else is never used again.
        let held = unsafe { std::ptr::NonNull::from(&self.bias).as_ref() }.lock(|| {
            pauses += 1;
            if pauses > YIELDS_BEFORE_NAP { std::thread::sleep(NAP) } else { std::thread::yield_now() }
        });
        // SAFETY: this thread is inside.
        unsafe { *self.held.get() = held };
    }

    /// # Safety
    /// This thread is inside.
    #[inline(never)]
    unsafe fn release_mutex(&self) {
        // SAFETY: the guard is moved out before the mutex lets anyone else at the field.
        drop(unsafe { self.held.get().replace(None) });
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
        // SAFETY: this guard is inside.
        if unsafe { (*self.lock.held.get()).is_none() } {
            return self.lock.bias.leave();
        }
        std::hint::cold_path();
        // SAFETY: as above.
        unsafe { self.lock.release_mutex() };
    }
}
