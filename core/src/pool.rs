//! A fixed number of places for values, handed out in any order.
//!
//! One bit says that a place is taken. Unlike a free list, a bitmap has no stale pointer for a suspended context to
//! come back with. Word `n` of the bitmap lives in slot `n`, so that the slots are the only storage.
#![allow(unsafe_code)]

use core::marker::PhantomData;
use core::mem::{ManuallyDrop, MaybeUninit};
use core::ops::{Deref, DerefMut};

use crate::sync::{Acquire, AtomicUsize, Relaxed, Release, UnsafeCell, array_of, const_fn};
use crate::{Full, Storage};

const BITS: usize = usize::BITS as usize;

/// The place of one value in a [`Pool`]. All zeros is a free place.
pub struct PoolSlot<T> {
    taken: AtomicUsize,
    value: UnsafeCell<MaybeUninit<T>>,
}

// SAFETY: a value is reached only through its one `Pooled`, which has bounds of its own.
unsafe impl<T: Send> Sync for PoolSlot<T> {}

impl<T> PoolSlot<T> {
    const_fn! {
        fn new() -> Self {
            Self { taken: AtomicUsize::new(0), value: UnsafeCell::new(MaybeUninit::uninit()) }
        }
    }
}

impl<T> Default for PoolSlot<T> {
    fn default() -> Self {
        Self::new()
    }
}

/// `Box` without a heap. A `&Pool<T>` is a handle to one of any capacity.
///
/// Any context may take and give back places, and none waits for another. A suspended one holds only its own place.
///
/// ```
/// use ringfab_core::StaticPool;
///
/// static FRAMES: StaticPool<[u8; 64], 1> = StaticPool::new();
///
/// let mut frame = FRAMES.insert([0; 64]).unwrap();
/// frame[0] = 1;
/// assert!(FRAMES.insert([0; 64]).is_err());
/// drop(frame);
/// assert!(FRAMES.insert([0; 64]).is_ok());
/// ```
pub struct Pool<T, S: ?Sized = [PoolSlot<T>]> {
    /// The word in which a place was last found.
    hint: AtomicUsize,
    values: PhantomData<PoolSlot<T>>,
    slots: S,
}

/// A [`Pool`] that holds its `N` places in itself.
pub type StaticPool<T, const N: usize> = Pool<T, [PoolSlot<T>; N]>;

impl<T, const N: usize> StaticPool<T, N> {
    const_fn! {
        /// A pool with every place free.
        pub fn new() -> Self {
            Self::with_storage(array_of![PoolSlot::new(); N])
        }
    }
}

impl<T, const N: usize> Default for StaticPool<T, N> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T, S: Storage<PoolSlot<T>>> Pool<T, S> {
    const_fn! {
        /// A pool in `slots`.
        pub fn with_storage(slots: S) -> Self {
            Self { hint: AtomicUsize::new(0), values: PhantomData, slots }
        }
    }
}

impl<T, S: Storage<PoolSlot<T>> + ?Sized> Pool<T, S> {
    /// How many places there are.
    pub fn capacity(&self) -> usize {
        self.slots.slots().len()
    }

    /// Moves `value` to a free place. It comes back if each place was taken at the moment that we looked at it.
    #[inline]
    pub fn insert(&self, value: T) -> Result<Pooled<'_, T>, Full<T>> {
        // SAFETY: while the pool is shared, no `PoolOwner` or value of one exists.
        unsafe { self.insert_as(value) }
    }

    /// Takes a free place with whatever it holds, for buffers that are too large to move. `None` if there is none.
    ///
    /// # Safety
    /// Every place must hold a valid `T`, as zeroed storage does for an array of bytes.
    #[inline]
    pub unsafe fn reuse(&self) -> Option<Pooled<'_, T>>
    where
        T: Copy,
    {
        // SAFETY: as in `insert`. A `Copy` value is still there after its holder has dropped it.
        unsafe { self.claim() }.map(|(slot, place)| Pooled { slot, place, owns: PhantomData })
    }

    /// The pool for one context alone, whose calls then need no atomic read-modify-write.
    pub fn owner(&mut self) -> PoolOwner<'_, T, S> {
        PoolOwner(self, PhantomData)
    }

    /// # Safety
    /// Unless `SHARED`, the pool and its values stay in this context; if `SHARED`, no value that is not exists.
    #[inline]
    unsafe fn insert_as<const SHARED: bool>(&self, value: T) -> Result<Pooled<'_, T, SHARED>, Full<T>> {
        // SAFETY: the caller makes the same promise.
        let Some((slot, place)) = (unsafe { self.claim() }) else { return Err(Full(value)) };
        // SAFETY: the place is ours.
        slot.value.with_mut(|cell| unsafe { cell.cast::<T>().write(value) });
        Ok(Pooled { slot, place, owns: PhantomData })
    }

    /// # Safety
    /// As for [`insert_as`](Self::insert_as).
    #[inline(always)]
    unsafe fn claim<const SHARED: bool>(&self) -> Option<(&PoolSlot<T>, Place<'_, SHARED>)> {
        let slots = self.slots.slots();
        let (words, hint) = (slots.len().div_ceil(BITS), self.hint.load(Relaxed));
        for number in (hint..words).chain(0..hint) {
            let Some(PoolSlot { taken: word, .. }) = slots.get(number) else { break };
            let mut taken = word.load(Relaxed);
            while taken != usize::MAX {
                let free = taken.trailing_ones() as usize;
                let Some(slot) = slots.get(number.wrapping_mul(BITS) | free) else { break };
                let bit = 1 << (free % BITS);
                if SHARED {
                    // Acquire: the place's last value is gone.
                    if let Err(now) = word.compare_exchange_weak(taken, taken | bit, Acquire, Relaxed) {
                        taken = now;
                        continue;
                    }
                } else {
                    word.store(taken | bit, Relaxed);
                }
                if number != hint {
                    self.hint.store(number, Relaxed);
                }
                return Some((slot, Place { word, bit }));
            }
        }
        None
    }
}

/// A [`Pool`] that one context has to itself.
pub struct PoolOwner<'a, T, S: ?Sized = [PoolSlot<T>]>(&'a Pool<T, S>, PhantomData<*mut ()>);

impl<'a, T, S: Storage<PoolSlot<T>> + ?Sized> PoolOwner<'a, T, S> {
    /// Moves `value` to a free place, or hands it back.
    #[inline]
    pub fn insert(&self, value: T) -> Result<Pooled<'a, T, false>, Full<T>> {
        // SAFETY: the pool is borrowed exclusively for `'a`, and neither we nor the result are `Send` or `Sync`.
        unsafe { self.0.insert_as(value) }
    }
}

/// Frees its place when dropped, also if the value's destructor panics.
struct Place<'a, const SHARED: bool> {
    word: &'a AtomicUsize,
    bit: usize,
}

impl<const SHARED: bool> Drop for Place<'_, SHARED> {
    #[inline]
    fn drop(&mut self) {
        if SHARED {
            self.word.fetch_and(!self.bit, Release);
        } else {
            self.word.store(self.word.load(Relaxed) & !self.bit, Relaxed);
        }
    }
}

/// A value in a [`Pool`]. Dropping it frees the place. One from a [`PoolOwner`] is not `SHARED`, and cannot be sent.
pub struct Pooled<'a, T, const SHARED: bool = true> {
    slot: &'a PoolSlot<T>,
    place: Place<'a, SHARED>,
    owns: PhantomData<(T, *mut ())>,
}

// SAFETY: it owns its value as a `Box` does, and frees its place atomically.
unsafe impl<T: Send> Send for Pooled<'_, T> {}
// SAFETY: a shared one gives out only `&T`.
unsafe impl<T: Sync> Sync for Pooled<'_, T> {}

impl<T, const SHARED: bool> Pooled<'_, T, SHARED> {
    /// Takes the value out and frees its place.
    pub fn into_inner(this: Self) -> T {
        let this = ManuallyDrop::new(this);
        // SAFETY: the place holds our value, and our destructor will not run.
        let value = this.slot.value.with_mut(|cell| unsafe { cell.cast::<T>().read() });
        drop(Place::<SHARED> { word: this.place.word, bit: this.place.bit });
        value
    }
}

impl<T, const SHARED: bool> Deref for Pooled<'_, T, SHARED> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the place holds our value.
        self.slot.value.with(|cell| unsafe { &*cell.cast::<T>() })
    }
}

impl<T, const SHARED: bool> DerefMut for Pooled<'_, T, SHARED> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: the place holds our value, and we are borrowed exclusively.
        self.slot.value.with_mut(|cell| unsafe { &mut *cell.cast::<T>() })
    }
}

impl<T, const SHARED: bool> Drop for Pooled<'_, T, SHARED> {
    fn drop(&mut self) {
        // SAFETY: the place holds our value, which nothing uses after this.
        self.slot.value.with_mut(|cell| unsafe { cell.cast::<T>().drop_in_place() });
    }
}

impl<T: core::fmt::Debug, const SHARED: bool> core::fmt::Debug for Pooled<'_, T, SHARED> {
    fn fmt(&self, out: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        T::fmt(self, out)
    }
}
