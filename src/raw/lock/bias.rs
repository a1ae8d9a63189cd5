//! Who may be inside a biased lock. It takes its atomics, mutex and fences from its parent, so that loom can supply others.
//!
//! The owner stores that it is inside and then looks for a bar; anyone else puts up the bar and then looks for the
//! owner. The owner's light fence and the other's heavy one see to it that one sees the other.
//!
//! A lock with no owner is a mutex, until one thread takes that many times in a row. That thread is then its owner
//! for good. Another thread's bar stays up until the owner has again had the mutex to itself, each time for longer.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{PoisonError, TryLockError};

use super::{AtomicBool, AtomicUsize, FIRST_STREAK, Mutex, MutexGuard, heavy_fence, light_fence, this_thread};

/// Owners that are not threads. The number of a thread is an aligned address.
const NOBODY: usize = 0;
/// Whichever thread comes: the callers keep each other out.
const ANYBODY: usize = 2;
/// Added to the owner while it is inside, or on its way in.
const OCCUPIED: usize = 1;
/// One heavy fence in this many calls costs nothing.
const LONGEST_STREAK: u32 = 1 << 16;

pub(super) struct Bias {
    /// The owner. Only it stores here, so its own loads are relaxed.
    seat: AtomicUsize,
    /// Changed only by a holder of the mutex. While that is free, a bar means that the owner is outside.
    is_barred: AtomicBool,
    mutex: Mutex<Streak>,
}

/// The latest run of calls by one thread.
pub(super) struct Streak {
    thread: usize,
    length: u32,
    /// The length that earns the bias. `None` if there is no heavy fence.
    needed: Option<u32>,
}

/// A visitor's right to be inside.
pub(super) struct Visit<'a> {
    /// The bar that it has put up.
    bar: Option<&'a AtomicBool>,
    _held: MutexGuard<'a, Streak>,
}

#[inline(always)]
fn is_ours(owner: usize) -> bool {
    owner == ANYBODY || owner == this_thread()
}

impl Bias {
    /// If its callers `take_turns`, each of them is the owner.
    pub(super) fn new(has_heavy_fence: bool, take_turns: bool) -> Self {
        Self {
            seat: AtomicUsize::new(if has_heavy_fence && take_turns { ANYBODY } else { NOBODY }),
            is_barred: AtomicBool::new(false),
            mutex: Mutex::new(Streak { thread: NOBODY, length: 0, needed: has_heavy_fence.then_some(FIRST_STREAK) }),
        }
    }

    /// Lets the owner in. After `false` the caller must [`lock`](Self::lock) instead.
    #[inline(always)]
    pub(super) fn enter(&self) -> bool {
        let owner = self.seat.load(Relaxed);
        if !is_ours(owner) {
            return false;
        }
        self.seat.store(owner + OCCUPIED, Relaxed);
        light_fence();
        // Acquire: what the last visitor did.
        let is_barred = self.is_barred.load(Acquire);
        if is_barred {
            std::hint::cold_path();
            self.leave();
        }
        !is_barred
    }

    /// Lets the owner out.
    #[inline(always)]
    pub(super) fn leave(&self) {
        // Release: whoever comes next sees what the owner did.
        self.seat.store(self.seat.load(Relaxed) - OCCUPIED, Release);
    }

    /// Lets any thread in, and calls `pause` while the owner is in the way. With no guard, the caller is inside as
    /// the owner, and is to [`leave`](Self::leave).
    pub(super) fn lock(&self, mut pause: impl FnMut()) -> Option<MutexGuard<'_, Streak>> {
        let mut streak = self.take_mutex();
        // Relaxed, here and below: the mutex orders a change of owner, the bar, and the stores made under it.
        let (owner, thread) = (self.seat.load(Relaxed) & !OCCUPIED, this_thread());
        streak.length = if streak.thread == thread { streak.length.saturating_add(1) } else { 1 };
        streak.thread = thread;
        let has_earned = streak.needed.is_some_and(|needed| streak.length >= needed);
        if (owner == NOBODY && has_earned) || (is_ours(owner) && (has_earned || !self.is_barred.load(Relaxed))) {
            self.is_barred.store(false, Relaxed);
            self.seat.store(if owner == NOBODY { thread } else { owner } + OCCUPIED, Relaxed);
            return None;
        }
        if self.is_open() {
            self.bar(|| {
                pause();
                true
            });
            streak.needed = streak.needed.map(|needed| LONGEST_STREAK.min(2 * needed));
        }
        Some(streak)
    }

    fn take_mutex(&self) -> MutexGuard<'_, Streak> {
        let is_inside = is_ours(self.seat.load(Relaxed) ^ OCCUPIED);
        assert!(!is_inside, "a domain was called from inside one of its own calls");
        self.mutex.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether the owner can come in without the mutex, which the caller holds.
    fn is_open(&self) -> bool {
        self.seat.load(Relaxed) != NOBODY && !self.is_barred.load(Relaxed)
    }

    /// Puts up the bar, and waits for the owner to leave unless `pause` gives up.
    fn bar(&self, mut pause: impl FnMut() -> bool) -> bool {
        // Relaxed: the fence orders it.
        self.is_barred.store(true, Relaxed);
        heavy_fence();
        // Acquire: what the owner did.
        while self.seat.load(Acquire) & OCCUPIED != 0 {
            if !pause() {
                return false;
            }
        }
        true
    }

    /// From now on the callers need not take turns.
    pub(super) fn stop_taking_turns(&self) {
        if self.seat.load(Relaxed) & !OCCUPIED == ANYBODY {
            let _held = self.take_mutex();
            // The mutex shows this to the others.
            self.seat.store(NOBODY, Relaxed);
        }
    }

    /// Lets any thread in and leaves the bias as it was, unless `pause` gives up first.
    pub(super) fn visit(&self, mut pause: impl FnMut() -> bool) -> Option<Visit<'_>> {
        let held = loop {
            match self.mutex.try_lock() {
                Ok(held) => break held,
                Err(TryLockError::Poisoned(poisoned)) => break poisoned.into_inner(),
                Err(TryLockError::WouldBlock) => pause().then_some(())?,
            }
        };
        let visit = Visit { bar: self.is_open().then_some(&self.is_barred), _held: held };
        (visit.bar.is_none() || self.bar(pause)).then_some(visit)
    }
}

impl Drop for Visit<'_> {
    fn drop(&mut self) {
        // Release: the owner sees what the visitor did.
        self.bar.iter().for_each(|bar| bar.store(false, Release));
    }
}
