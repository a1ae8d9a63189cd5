//! Checks what C passes, and builds objects in its memory.

use core::ffi::c_void;
use core::mem::MaybeUninit;
use core::ptr::NonNull;

use ringfab_core::Storage;

use crate::sizes::ALIGNMENT;
use crate::status::Error;

pub(crate) fn checked<T>(pointer: *const T) -> Result<NonNull<T>, Error> {
    let pointer = NonNull::new(pointer.cast_mut()).ok_or(Error::Null)?;
    if pointer.is_aligned() { Ok(pointer) } else { Err(Error::Misaligned) }
}

/// An array of C's, which may be null if it is empty.
pub(crate) fn array<T>(start: *const T, len: usize) -> Result<NonNull<[T]>, Error> {
    let start = if len == 0 && start.is_null() { NonNull::dangling() } else { checked(start)? };
    let bytes = len.checked_mul(size_of::<T>()).filter(|&bytes| bytes <= isize::MAX as usize);
    bytes.and_then(|bytes| start.addr().checked_add(bytes)).ok_or(Error::Invalid)?;
    Ok(NonNull::slice_from_raw_parts(start, len))
}

/// What a handle points to. Each is `repr(C)`, and starts with a word that holds `KIND`.
pub(crate) trait Object: Sized {
    const KIND: u32;

    /// # Safety
    /// `handle` is null, misaligned, or points to a readable word.
    unsafe fn identify(handle: *const Self) -> Result<NonNull<Self>, Error> {
        // SAFETY: the caller's promise.
        let kind = unsafe { checked(handle.cast::<u32>())?.read() };
        if kind == Self::KIND { checked(handle) } else { Err(Error::BadHandle) }
    }

    /// # Safety
    /// As for `identify`.
    unsafe fn get(handle: *const Self) -> Result<&'static Self, Error> {
        // SAFETY: only a whole object has its kind, and its memory is ours for as long as C uses it.
        unsafe { Ok(Self::identify(handle)?.as_ref()) }
    }
}

/// The caller's memory, with room for a `T` and then some slots `S`.
pub(crate) struct Room<T: 'static, S = ()> {
    pub(crate) object: &'static mut MaybeUninit<T>,
    pub(crate) slots: Slots<S>,
}

impl<T, S: Default> Room<T, S> {
    /// Where the slots start.
    pub(crate) const HEAD: usize = size_of::<T>().next_multiple_of(align_of::<S>());

    /// # Safety
    /// The `bytes` at `memory` are given up for good, unless it is null.
    pub(crate) unsafe fn new(memory: *mut c_void, bytes: usize, slots: usize) -> Result<Self, Error> {
        const { assert!(align_of::<T>() <= ALIGNMENT && align_of::<S>() <= ALIGNMENT) };
        let start = checked(memory.cast::<u8>())?;
        if !start.addr().get().is_multiple_of(ALIGNMENT) {
            return Err(Error::Misaligned);
        }
        let needed = slots.checked_mul(size_of::<S>()).and_then(|slots| slots.checked_add(Self::HEAD));
        needed.filter(|&needed| needed <= bytes).ok_or(Error::TooSmall)?;
        // SAFETY: the memory is ours, aligned and long enough.
        unsafe {
            let first = start.add(Self::HEAD).cast::<S>();
            (0..slots).for_each(|index| first.add(index).write(S::default()));
            Ok(Self { object: start.cast().as_mut(), slots: Slots(NonNull::slice_from_raw_parts(first, slots)) })
        }
    }
}

/// Slots in the caller's memory.
pub(crate) struct Slots<S>(NonNull<[S]>);

// SAFETY: it owns its slots, as a box would.
unsafe impl<S: Send> Send for Slots<S> {}
// SAFETY: as above.
unsafe impl<S: Sync> Sync for Slots<S> {}

// SAFETY: `Room::new` makes the only pointer to them.
unsafe impl<S> Storage<S> for Slots<S> {
    fn slots(&self) -> &[S] {
        // SAFETY: they were initialised, and are never freed.
        unsafe { self.0.as_ref() }
    }
}
