//! A lock that a domain with a single owner can do without.
#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// The mutex is not used, and nobody is inside.
const VACANT: u8 = 0;
/// The mutex is not used, and the owner is inside.
const OCCUPIED: u8 = 1;
/// The mutex is used, now and for ever.
const LOCKING: u8 = 2;

/// Takes a mutex whether or not a thread panicked under it: only a caller's closure or hook can
/// have, and those run between changes.
pub(super) fn hold<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(super) struct OptionalLock<T> {
    /// Relaxed throughout: it changes only while calls are serialised by other means.
    mode: AtomicU8,
    mutex: Mutex<()>,
    /// Set while the mutex is held. It is kept here so that a guard is one word, which stays in a register.
    held: UnsafeCell<MaybeUninit<MutexGuard<'static, ()>>>,
    value: UnsafeCell<T>,
}

// SAFETY: one guard exists at a time, through the mutex or by the promise made to `unlocked`.
unsafe impl<T: Send> Sync for OptionalLock<T> {}

// SAFETY: `held` is set only while a guard borrows the lock, and a guard stays on its thread.
unsafe impl<T: Send> Send for OptionalLock<T> {}

impl<T> OptionalLock<T> {
    pub(super) fn locked(value: T) -> Self {
        Self {
            mode: AtomicU8::new(LOCKING),
            mutex: Mutex::new(()),
            held: UnsafeCell::new(MaybeUninit::uninit()),
            value: UnsafeCell::new(value),
        }
    }

    /// # Safety
    /// Until `start_locking` has returned, no two threads may use the lock or a guard at once.
    pub(super) unsafe fn unlocked(value: T) -> Self {
        Self { mode: AtomicU8::new(VACANT), ..Self::locked(value) }
    }

    pub(super) fn start_locking(&self) {
        self.refuse_reentry();
        self.mode.store(LOCKING, Relaxed);
    }

    #[inline]
    pub(super) fn enter(&self) -> Guard<'_, T> {
        if self.mode.load(Relaxed) == VACANT {
            self.mode.store(OCCUPIED, Relaxed);
        } else {
            // Not rare, but it costs so much more that the other branch should get the registers.
            std::hint::cold_path();
            self.take_mutex();
        }
        Guard { lock: self, stays_on_thread: PhantomData }
    }

    #[inline(never)]
    fn take_mutex(&self) {
        self.refuse_reentry();
        // SAFETY: the borrow ends in `release_mutex`, within that of the guard, or else is never used again.
        let held = hold(unsafe { std::ptr::NonNull::from(&self.mutex).as_ref() });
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

    fn refuse_reentry(&self) {
        assert!(self.mode.load(Relaxed) != OCCUPIED, "a domain was called from inside one of its own calls");
    }
}

pub(super) struct Guard<'a, T> {
    lock: &'a OptionalLock<T>,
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
        if self.lock.mode.load(Relaxed) == OCCUPIED {
            self.lock.mode.store(VACANT, Relaxed);
        } else {
            std::hint::cold_path();
            // SAFETY: a guard that did not occupy the lock took the mutex, and the mode cannot have changed since.
            unsafe { self.lock.release_mutex() };
        }
    }
}
