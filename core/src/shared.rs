//! Two cells that let a value come and go while other contexts use it, with nobody waiting for anybody.
#![allow(unsafe_code)]

use core::marker::PhantomData;
use core::ptr;

use crate::sync::{AcqRel, Acquire, AtomicPtr, AtomicUsize, Relaxed, Release, UnsafeCell, const_fn};
use crate::unwinding::contain;

const VACANT: usize = 0;
/// One context is putting a value in or taking it out.
const BUSY: usize = 1;
/// New readers are welcome.
const LIVE: usize = 2;
/// The unit of the count of readers.
const READER: usize = 4;

/// Holds a value for readers. After `retire`, the last reader to leave drops it.
pub(crate) struct SharedCell<T> {
    state: AtomicUsize,
    value: UnsafeCell<Option<T>>,
}

// SAFETY: readers on many threads share the value, and any thread may drop it.
unsafe impl<T: Send + Sync> Sync for SharedCell<T> {}

impl<T> SharedCell<T> {
    const_fn! {
        pub(crate) fn new() -> Self {
            Self { state: AtomicUsize::new(VACANT), value: UnsafeCell::new(None) }
        }
    }

    /// Puts a value in, if the cell is vacant.
    pub(crate) fn fill(&self, value: impl FnOnce() -> T) -> bool {
        self.state.load(Relaxed) == VACANT && self.replace_if_vacant(|| Some(value()), LIVE)
    }

    pub(crate) fn is_live(&self) -> bool {
        self.state.load(Relaxed) & LIVE != 0
    }

    /// Shows the value to `reader`, unless it has been retired.
    pub(crate) fn read<R>(&self, reader: impl FnOnce(&T) -> R) -> Option<R> {
        if !enter(&self.state) {
            return None;
        }
        let _leave = Leave(self);
        // SAFETY: the value changes only under BUSY, which needs a count of zero.
        self.value.with(|value| unsafe { &*value }.as_ref().map(reader))
    }

    pub(crate) fn retire(&self) {
        if self.state.fetch_and(!LIVE, AcqRel) == LIVE {
            self.sweep();
        }
    }

    /// If `fill` gets in first, it drops the old value instead.
    #[cold]
    #[inline(never)]
    fn sweep(&self) {
        self.replace_if_vacant(|| None, VACANT);
    }

    fn replace_if_vacant(&self, value: impl FnOnce() -> Option<T>, next: usize) -> bool {
        // Acquire: the last readers have finished.
        if self.state.compare_exchange(VACANT, BUSY, Acquire, Relaxed).is_err() {
            return false;
        }
        let value = value();
        // SAFETY: BUSY keeps out readers and other writers.
        let old = self.value.with_mut(|cell| unsafe { ptr::replace(cell, value) });
        self.state.store(next, Release);
        // The last reader may be a producer that is half-way through a change.
        contain(|| drop(old));
        true
    }
}

#[cfg_attr(target_os = "none", inline(never))]
fn enter(state: &AtomicUsize) -> bool {
    // Acquire: see the value that `fill` stored.
    state.fetch_update(Acquire, Relaxed, |state| (state & LIVE != 0).then(|| state.wrapping_add(READER))).is_ok()
}

struct Leave<'a, T>(&'a SharedCell<T>);

impl<T> Drop for Leave<'_, T> {
    #[cfg_attr(target_os = "none", inline(never))]
    fn drop(&mut self) {
        // Release: our reading is over before the value is replaced.
        if self.0.state.fetch_sub(READER, Release) == READER {
            self.0.sweep();
        }
    }
}

/// An atomic `Option<&'static T>`. Stores release and loads acquire, so the target is seen as it was made.
pub(crate) struct StaticRef<T: 'static>(AtomicPtr<T>, PhantomData<&'static T>);

impl<T> StaticRef<T> {
    const_fn! {
        pub(crate) fn none() -> Self {
            Self(AtomicPtr::new(ptr::null_mut()), PhantomData)
        }
    }

    #[inline]
    pub(crate) fn get(&self) -> Option<&'static T> {
        Self::revive(self.0.load(Acquire))
    }

    #[inline]
    pub(crate) fn set(&self, target: Option<&'static T>) {
        self.0.store(Self::erase(target), Release);
    }

    pub(crate) fn take(&self) -> Option<&'static T> {
        Self::revive(self.0.swap(ptr::null_mut(), AcqRel))
    }

    /// Stores `new` if `old` is there, or else returns what is.
    pub(crate) fn replace(&self, old: Option<&'static T>, new: &'static T) -> Result<(), Option<&'static T>> {
        let result = self.0.compare_exchange(Self::erase(old), Self::erase(Some(new)), AcqRel, Acquire);
        result.map(drop).map_err(Self::revive)
    }

    fn erase(target: Option<&'static T>) -> *mut T {
        target.map_or(ptr::null_mut(), |target| ptr::from_ref(target).cast_mut())
    }

    fn revive(pointer: *mut T) -> Option<&'static T> {
        // SAFETY: only what `erase` made is ever stored.
        unsafe { pointer.as_ref() }
    }
}
