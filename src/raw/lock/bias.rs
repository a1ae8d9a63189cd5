//! Who may be inside a biased lock. It takes its atomics, mutex and fences from its parent, so that loom can supply others.
//!
//! The owner stores that it is inside and then looks for a visitor; a visitor stores that it has come and then
//! looks for the owner. The owner's light fence and the visitor's heavy one see to it that one sees the other.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{PoisonError, TryLockError};

use super::{AtomicBool, AtomicU8, Mutex, MutexGuard, heavy_fence, light_fence};

/// The lock is biased, and the owner is outside.
const VACANT: u8 = 0;
/// The lock is biased, and the owner is inside or on its way in.
const OCCUPIED: u8 = 1;
/// Everybody takes the mutex, now and for ever.
const LOCKING: u8 = 2;

pub(super) struct Bias {
    /// Only the owner stores it, so its own loads are relaxed.
    mode: AtomicU8,
    /// Set only by a holder of the mutex.
    has_visitor: AtomicBool,
    mutex: Mutex<()>,
}

/// A visitor's right to be inside.
pub(super) struct Visit<'a> {
    bias: &'a Bias,
    _held: MutexGuard<'a, ()>,
}

impl Bias {
    pub(super) fn new(is_biased: bool) -> Self {
        let mode = AtomicU8::new(if is_biased { VACANT } else { LOCKING });
        Self { mode, has_visitor: AtomicBool::new(false), mutex: Mutex::new(()) }
    }

    /// Lets the owner in. After `false` it must [`lock`](Self::lock) instead.
    #[inline(always)]
    pub(super) fn enter(&self) -> bool {
        if self.mode.load(Relaxed) != VACANT {
            return false;
        }
        self.mode.store(OCCUPIED, Relaxed);
        light_fence();
        // Acquire: what the last visitor did.
        if self.has_visitor.load(Acquire) {
            self.give_way();
        }
        true
    }

    #[cold]
    #[inline(never)]
    fn give_way(&self) {
        // Release: as in `leave`, for a visitor that sees only this store.
        self.mode.store(VACANT, Release);
        let _held = self.lock();
        // The mutex shows this to the next visitor.
        self.mode.store(OCCUPIED, Relaxed);
    }

    /// Lets the owner out. After `false` it has the mutex to release instead.
    #[inline(always)]
    pub(super) fn leave(&self) -> bool {
        let is_biased = self.mode.load(Relaxed) == OCCUPIED;
        if is_biased {
            // Release: the next visitor sees what the owner did.
            self.mode.store(VACANT, Release);
        }
        is_biased
    }

    /// Takes the mutex for the owner.
    pub(super) fn lock(&self) -> MutexGuard<'_, ()> {
        assert!(self.mode.load(Relaxed) != OCCUPIED, "a domain was called from inside one of its own calls");
        self.mutex.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Has the owner give up its bias.
    pub(super) fn revoke(&self) {
        if self.mode.load(Relaxed) != LOCKING {
            let _held = self.lock();
            // The mutex shows this to visitors.
            self.mode.store(LOCKING, Relaxed);
        }
    }

    /// Lets any thread in, unless `pause` gives up first. It is called each time that the way is barred.
    pub(super) fn visit(&self, mut pause: impl FnMut() -> bool) -> Option<Visit<'_>> {
        let held = loop {
            match self.mutex.try_lock() {
                Ok(held) => break held,
                Err(TryLockError::Poisoned(poisoned)) => break poisoned.into_inner(),
                Err(TryLockError::WouldBlock) => pause().then_some(())?,
            }
        };
        let visit = Visit { bias: self, _held: held };
        // Relaxed: the mutex orders a revocation, and the fence this store.
        if self.mode.load(Relaxed) != LOCKING {
            self.has_visitor.store(true, Relaxed);
            heavy_fence().then_some(())?;
            // Acquire: what the owner did.
            while self.mode.load(Acquire) == OCCUPIED {
                pause().then_some(())?;
            }
        }
        Some(visit)
    }
}

impl Drop for Visit<'_> {
    fn drop(&mut self) {
        // Release: the owner sees what the visitor did.
        self.bias.has_visitor.store(false, Release);
    }
}
