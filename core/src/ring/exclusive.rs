//! Pushing and taking for a caller that keeps all other producers, or all other consumers, away.

use super::{FREE, FULL, Ring, STEP, Slot};
use crate::sync::{Acquire, Relaxed, Release};
use crate::{Full, Storage};

impl<T, S: Storage<Slot<T>> + ?Sized> Ring<T, S> {
    /// [`push`](Self::push) with plain loads and stores.
    ///
    /// # Safety
    /// Every other push happens before this one or after it.
    #[inline(always)]
    pub(crate) unsafe fn push_exclusive(&self, value: T, flagged: bool) -> Result<(), Full<T>> {
        let tail = self.tail.load(Relaxed);
        let (slot, lap) = self.locate(tail);
        if slot.stamp.load(Acquire) != lap | FREE {
            return Err(Full(value));
        }
        fetch_ahead(slot);
        // The tail moves first, so that the head can never pass it.
        self.tail.store(tail.wrapping_add(STEP), Release);
        // SAFETY: the slot is free, and there is no other producer.
        let written = unsafe { Self::fill(slot, lap, value, flagged) };
        written.stamp.store(written.full, Release);
        Ok(())
    }

    /// Whether the head has reached the tail.
    #[inline(always)]
    pub(crate) fn seems_empty(&self) -> bool {
        // Relaxed: nothing is read on the strength of it.
        self.head.load(Relaxed) == self.tail.load(Relaxed)
    }

    /// Takes up to `max` plain values that lie in a row from the head, and says how many.
    ///
    /// # Safety
    /// No other consumer runs at the same time.
    #[inline(always)]
    pub(crate) unsafe fn take_row(&self, max: usize, each: &mut impl FnMut(T)) -> usize {
        let (slots, lap_length) = (self.slots.slots(), self.lap_length());
        // Relaxed: only consumers move the head, and the caller has ordered those.
        let mut head = self.head.load(Relaxed);
        let offset = head & lap_length.wrapping_sub(1);
        let (lap, mut count) = (head ^ offset, 0);
        for slot in slots.iter().skip(offset / STEP).take(max) {
            // Acquire: see the value.
            if slot.stamp.load(Acquire) != lap | FULL {
                break;
            }
            head = head.wrapping_add(STEP);
            // Release, here and below: as in `take`.
            self.head.store(head, Release);
            // SAFETY: the stamp said that the slot is full, and there is no other consumer.
            let value = slot.value.with_mut(|cell| unsafe { cell.cast::<T>().read() });
            slot.stamp.store(lap.wrapping_add(lap_length), Release);
            each(value);
            count += 1;
        }
        count
    }
}

/// A ring goes round all its memory, which may be more than the nearest cache holds.
#[inline(always)]
fn fetch_ahead<T>(_slot: &Slot<T>) {
    #[cfg(all(target_arch = "x86_64", target_feature = "sse"))]
    // SAFETY: a prefetch changes no state and never faults, also past the last slot.
    unsafe {
        use core::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        let next = core::ptr::from_ref(_slot).wrapping_add(2).cast::<i8>();
        _mm_prefetch::<_MM_HINT_T0>(next);
        _mm_prefetch::<_MM_HINT_T0>(next.wrapping_add(64));
    }
}
