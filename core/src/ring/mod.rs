//! A bounded ring for any number of producers and consumers, none of which waits for another.
//!
//! A position counts pushes, in steps that leave its low bits free. It names a slot and a lap. Each slot's stamp is a
//! lap plus one of these states, which it goes through in order:
//!
//! | state | meaning | left by |
//! |---|---|---|
//! | `FREE` | empty, or being written if the tail has passed it | the producer that moved the tail past it |
//! | `FULL`, `FLAGGED` | holds a value | the consumer whose exchange wins |
//! | `PEEKED` | lent out, and will be full again | the one that peeks |
//! | `TAKEN` | being read; then `FREE` of the next lap | that consumer |
//!
//! Consumers claim the stamp and not the head, so they can pass a slot whose producer is suspended. The head only says
//! that everything before it has been taken. It may lag, also at rest: a consumer that passes a slot leaves the head
//! behind, and a slow one stores an older head over a newer one. So only the stamps say what the ring holds.
#![allow(unsafe_code)]

mod exclusive;
mod halves;
#[cfg(all(test, not(loom)))]
mod tests;

use core::marker::PhantomData;
use core::mem::MaybeUninit;

use crossbeam_utils::CachePadded;

use crate::sync::{AcqRel, Acquire, AtomicUsize, Backoff, Relaxed, Release, UnsafeCell, array_of, const_fn};
use crate::{Full, Storage};
pub use halves::{Consumer, Producer, SharedProducer};

const FREE: usize = 0;
const FULL: usize = 1;
const FLAGGED: usize = 2;
const PEEKED: usize = 3;
const TAKEN: usize = 4;
const STEP: usize = 8;

/// The place of one value in a [`Ring`] or a [`Queue`](crate::Queue).
pub struct Slot<T> {
    stamp: AtomicUsize,
    value: UnsafeCell<MaybeUninit<T>>,
}

// SAFETY: the stamp gives the value to one context at a time.
unsafe impl<T: Send> Sync for Slot<T> {}

impl<T> Slot<T> {
    const_fn! {
        fn new() -> Self {
            Self { stamp: AtomicUsize::new(FREE), value: UnsafeCell::new(MaybeUninit::uninit()) }
        }
    }
}

impl<T> Default for Slot<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> Drop for Slot<T> {
    fn drop(&mut self) {
        if matches!(self.stamp.load(Relaxed) % STEP, FULL | FLAGGED) {
            // SAFETY: the stamp says that there is a value.
            self.value.with_mut(|value| unsafe { (*value).assume_init_drop() });
        }
    }
}

/// A bounded first-in, first-out ring. A `&Ring<T>` is a handle to one of any capacity.
///
/// No call waits for another context, so interrupts may push and pop. A context that is suspended inside a call hides
/// no other value. It keeps its one slot, and the ring is full when it comes round to that slot.
///
/// ```
/// use ringfab_core::{Ring, StaticRing};
///
/// static SAMPLES: StaticRing<u16, 8> = StaticRing::new();
///
/// let ring: &Ring<u16> = &SAMPLES;
/// ring.push(7).unwrap();
/// assert_eq!(ring.pop(), Some(7));
/// ```
pub struct Ring<T, S: ?Sized = [Slot<T>]> {
    head: CachePadded<AtomicUsize>,
    tail: CachePadded<AtomicUsize>,
    /// From this position on, values have been taken strictly in order.
    in_order_from: AtomicUsize,
    values: PhantomData<Slot<T>>,
    slots: S,
}

/// A [`Ring`] that holds its `N` slots in itself. `N` is a power of two.
pub type StaticRing<T, const N: usize> = Ring<T, [Slot<T>; N]>;

impl<T, const N: usize> StaticRing<T, N> {
    const_fn! {
        /// An empty ring.
        pub fn new() -> Self {
            const { assert!(is_capacity(N), "the capacity must be a power of two") };
            Self::from_slots(array_of![Slot::new(); N])
        }
    }
}

impl<T, const N: usize> Default for StaticRing<T, N> {
    fn default() -> Self {
        Self::new()
    }
}

/// Laps must be told apart, so a position needs bits to spare above the index.
const fn is_capacity(slots: usize) -> bool {
    slots.is_power_of_two() && slots <= usize::MAX / STEP / 64
}

impl<T, S: Storage<Slot<T>>> Ring<T, S> {
    /// An empty ring in `slots`, or `None` unless their number is a power of two.
    pub fn with_storage(slots: S) -> Option<Self> {
        is_capacity(slots.slots().len()).then(|| Self::from_slots(slots))
    }

    const_fn! {
        fn from_slots(slots: S) -> Self {
            let (head, tail) = (CachePadded::new(AtomicUsize::new(0)), CachePadded::new(AtomicUsize::new(0)));
            Self { head, tail, in_order_from: AtomicUsize::new(0), values: PhantomData, slots }
        }
    }
}

/// A value that was seen to be first in line.
pub(crate) struct Front<'a, T> {
    slot: &'a Slot<T>,
    lap: usize,
    state: usize,
    /// Where the head belongs once this value is gone.
    next_head: usize,
}

impl<T> Front<'_, T> {
    #[inline(always)]
    pub(crate) fn is_flagged(&self) -> bool {
        self.state == FLAGGED
    }

    #[inline(always)]
    fn claim(&self, state: usize) -> bool {
        // Acquire: a peek may have used the value since we saw the stamp.
        // Release: whoever finds this slot taken sees the pushes that came before, and so no false emptiness.
        self.slot.stamp.compare_exchange(self.lap | self.state, self.lap | state, AcqRel, Relaxed).is_ok()
    }
}

/// Which values a consumer takes, as a mask of states.
#[derive(Clone, Copy)]
#[repr(usize)]
pub(crate) enum Wanted {
    Plain = FULL,
    Flagged = FLAGGED,
    Any = FULL | FLAGGED,
}

/// A value that one consumer has won.
pub(crate) struct Claimed<'a, T, S: ?Sized>(&'a Ring<T, S>, Front<'a, T>);

impl<T, S: Storage<Slot<T>> + ?Sized> Claimed<'_, T, S> {
    #[inline(always)]
    pub(crate) fn take(self) -> T {
        // SAFETY: the exchange in `claim_front` made the value ours.
        unsafe { self.0.take(self.1) }
    }
}

/// A slot that holds a value which consumers cannot see yet.
pub(crate) struct Written<'a> {
    pub(crate) stamp: &'a AtomicUsize,
    /// What to store in the stamp, with at least `Release`.
    pub(crate) full: usize,
}

impl<T, S: Storage<Slot<T>> + ?Sized> Ring<T, S> {
    /// How many values fit.
    #[inline]
    pub fn capacity(&self) -> usize {
        self.slots.slots().len()
    }

    /// How many values there are. While other contexts are inside calls it may be too high.
    #[inline]
    pub fn len(&self) -> usize {
        let (mut position, end) = self.span();
        let in_order = end.wrapping_sub(self.in_order_from.load(Relaxed));
        let mut len = end.wrapping_sub(position) / STEP;
        while position != end {
            if self.state(position) >= TAKEN {
                len = len.wrapping_sub(1);
            } else if end.wrapping_sub(position) <= in_order {
                break;
            }
            position = position.wrapping_add(STEP);
        }
        len
    }

    /// No less than [`len`](Self::len), without a look at any slot.
    #[inline]
    pub(crate) fn len_at_most(&self) -> usize {
        let (start, end) = self.span();
        end.wrapping_sub(start) / STEP
    }

    /// Whether a pop would find nothing.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.front().is_none()
    }

    /// Adds a value at the back, or hands it back.
    #[inline]
    pub fn push(&self, value: T) -> Result<(), Full<T>> {
        self.write(value, false).map(|written| written.stamp.store(written.full, Release))
    }

    /// Takes the value at the front.
    // A consumer that keeps up with its producer moves cache lines both ways for each value. Pausing would speed up a
    // stream between distant cores, but would slow a lone value as much, so it does not pause.
    #[inline]
    pub fn pop(&self) -> Option<T> {
        self.claim_front(Wanted::Any).ok().map(Claimed::take)
    }

    /// Claims a slot and writes `value` to it.
    #[inline]
    pub(crate) fn write(&self, value: T, flagged: bool) -> Result<Written<'_>, Full<T>> {
        let backoff = Backoff::new();
        // Acquire, and Release below: whoever sees a tail also sees the stamps that its producers saw.
        let mut tail = self.tail.load(Acquire);
        loop {
            let (slot, lap) = self.locate(tail);
            // Acquire: the last lap's consumer has finished with the value.
            if slot.stamp.load(Acquire) != lap | FREE {
                let seen = core::mem::replace(&mut tail, self.tail.load(Acquire));
                if seen == tail {
                    return Err(Full(value));
                }
            } else if self.tail.compare_exchange_weak(tail, tail.wrapping_add(STEP), AcqRel, Relaxed).is_ok() {
                // SAFETY: the slot is free, and moving the tail past it made it ours.
                return Ok(unsafe { Self::fill(slot, lap, value, flagged) });
            } else {
                backoff.pause();
                tail = self.tail.load(Acquire);
            }
        }
    }

    /// # Safety
    /// The slot is free in `lap`, and the caller alone may write it.
    #[inline(always)]
    unsafe fn fill(slot: &Slot<T>, lap: usize, value: T, flagged: bool) -> Written<'_> {
        // SAFETY: the caller says so.
        slot.value.with_mut(|cell| unsafe { cell.cast::<T>().write(value) });
        Written { stamp: &slot.stamp, full: lap | if flagged { FLAGGED } else { FULL } }
    }

    /// Wins the front value if it is `wanted`. The error says whether there was a value at all.
    #[cfg_attr(target_os = "none", inline(never))]
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(crate) fn claim_front(&self, wanted: Wanted) -> Result<Claimed<'_, T, S>, bool> {
        let backoff = Backoff::new();
        loop {
            let front = self.front().ok_or(false)?;
            if front.state & wanted as usize == 0 {
                return Err(true);
            }
            if front.claim(TAKEN) {
                return Ok(Claimed(self, front));
            }
            backoff.pause();
        }
    }

    /// # Safety
    /// `front` is this ring's, and no other consumer can take or peek at it.
    #[inline(always)]
    pub(crate) unsafe fn take(&self, front: Front<'_, T>) -> T {
        // Release: whoever sees this head sees a tail that is no older.
        self.head.store(front.next_head, Release);
        // SAFETY: the stamp, loaded with Acquire, said that the slot is full, and the value is the caller's alone.
        let value = front.slot.value.with_mut(|cell| unsafe { cell.cast::<T>().read() });
        front.slot.stamp.store(front.lap.wrapping_add(self.lap_length()), Release);
        value
    }

    /// Shows the front value to `look`. The ring seems empty until that ends, and then `after` runs.
    pub(crate) fn peek<R>(&self, look: impl FnOnce(&T) -> R, after: impl Fn()) -> Option<R> {
        struct Restore<'a, T, F: Fn()>(Front<'a, T>, F);
        impl<T, F: Fn()> Drop for Restore<'_, T, F> {
            fn drop(&mut self) {
                self.0.slot.stamp.store(self.0.lap | self.0.state, Release);
                self.1();
            }
        }
        loop {
            let front = self.front()?;
            if front.claim(PEEKED) {
                let lent = Restore(front, after);
                // SAFETY: the slot is full, and PEEKED keeps everybody else out of it.
                return Some(lent.0.slot.value.with_mut(|cell| look(unsafe { &*cell.cast::<T>() })));
            }
        }
    }

    /// Firmware shares one copy of this, as of the other steps that are marked so, to save flash.
    #[cfg_attr(target_os = "none", inline(never))]
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(crate) fn front(&self) -> Option<Front<'_, T>> {
        let head = self.head.load(Acquire);
        let (slot, lap) = self.locate(head);
        // Acquire: see the value.
        match slot.stamp.load(Acquire).wrapping_sub(lap) {
            state @ (FULL | FLAGGED) => Some(Front { slot, lap, state, next_head: head.wrapping_add(STEP) }),
            FREE if self.tail.load(Relaxed) == head => None,
            _ => {
                let (position, state, next_head) = self.search()?;
                let (slot, lap) = self.locate(position);
                Some(Front { slot, lap, state, next_head })
            }
        }
    }

    /// Finds the front when the head lags or its producer has not finished: its position, state and next head.
    #[cold]
    #[inline(never)]
    fn search(&self) -> Option<(usize, usize, usize)> {
        let mut last_walk = None;
        loop {
            // Passing a gap keeps the order: the tail shows us every push that ended before one in the span began.
            let (start, end) = self.span();
            let (mut position, mut first_gap, mut gaps) = (start, end, 0usize);
            while position != end {
                let next = position.wrapping_add(STEP);
                match self.state(position) {
                    state @ (FULL | FLAGGED) if gaps == 0 => return Some((position, state, next)),
                    state @ (FULL | FLAGGED) => {
                        self.note_passing(next);
                        return Some((position, state, first_gap));
                    }
                    PEEKED => return None,
                    FREE if gaps == 0 => (first_gap, gaps) = (position, 1),
                    FREE => gaps = gaps.wrapping_add(1),
                    _ => {}
                }
                position = next;
            }
            if first_gap != start {
                // Spare the next walk this stretch.
                self.head.store(first_gap, Release);
            }
            // Others may have pushed behind us and popped ahead of us. Two walks that agree show a moment of emptiness.
            if last_walk.replace((end, gaps)) == Some((end, gaps)) {
                return None;
            }
        }
    }

    /// Moves `in_order_from` up to `position`, and never back. Positions wrap, so the later is the one nearer the tail.
    #[inline]
    fn note_passing(&self, position: usize) {
        // Release and Acquire: whoever sees a position here sees a tail that is not behind it.
        _ = self.in_order_from.fetch_update(Release, Acquire, |noted| {
            let tail = self.tail.load(Relaxed);
            (tail.wrapping_sub(position) < tail.wrapping_sub(noted)).then_some(position)
        });
    }

    /// Whether a consumer would find `count` values, or a flagged one among fewer.
    #[inline(never)]
    pub(crate) fn holds(&self, count: usize) -> bool {
        if count <= 1 {
            return !self.is_empty();
        }
        let (mut position, end) = self.span();
        let mut missing = count;
        while position != end {
            match self.state(position) {
                FLAGGED => return true,
                FULL if missing <= 1 => return true,
                FULL => missing -= 1,
                PEEKED => return false,
                _ => {}
            }
            position = position.wrapping_add(STEP);
        }
        false
    }

    /// The positions that can hold a value: at most one lap.
    #[inline]
    fn span(&self) -> (usize, usize) {
        let head = self.head.load(Acquire);
        let tail = self.tail.load(Acquire);
        (tail.wrapping_sub(tail.wrapping_sub(head).min(self.lap_length())), tail)
    }

    /// The state of a position behind the tail; more than `TAKEN` once its slot is in a later lap.
    #[inline]
    fn state(&self, position: usize) -> usize {
        let (slot, lap) = self.locate(position);
        slot.stamp.load(Acquire).wrapping_sub(lap)
    }

    #[inline(always)]
    fn lap_length(&self) -> usize {
        self.capacity().wrapping_mul(STEP)
    }

    #[inline(always)]
    fn locate(&self, position: usize) -> (&Slot<T>, usize) {
        let offset = position & self.lap_length().wrapping_sub(1);
        // SAFETY: each constructor checks that the capacity is a power of two, so the mask keeps the index below it.
        (unsafe { self.slots.slots().get_unchecked(offset / STEP) }, position ^ offset)
    }
}
