//! Crossing from C: panics, error numbers, pointers and the life of objects.
//!
//! Our `extern "C"` functions are reachable only through libfabric's tables, so their signatures
//! state what its manual demands of callers: `Option<&T>` is a pointer that is null or valid, and a
//! [`Handle`] is null or an open object.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_void};
use std::hint::cold_path;
use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::abi::*;

/// One of libfabric's error numbers, not yet negated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Errno(pub c_int);

pub type Result<T> = std::result::Result<T, Errno>;

pub const INVALID: Errno = Errno(FI_EINVAL);
pub const UNSUPPORTED: Errno = Errno(FI_ENOSYS);

/// Fails with `error` unless `condition` holds.
#[inline(always)]
pub fn require(condition: bool, error: c_int) -> Result<()> {
    if condition {
        return Ok(());
    }
    cold_path();
    Err(Errno(error))
}

/// Runs the body of a call that returns a count or a negated error. Until there is a panic,
/// catching one costs no instruction.
#[inline(always)]
pub fn counted(body: impl FnOnce() -> Result<usize>) -> isize {
    match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(count)) => count as isize,
        Ok(Err(Errno(error))) => -error as isize,
        Err(payload) => panicked(payload),
    }
}

/// As [`counted`], for a post: zero means accepted.
#[inline(always)]
pub fn posted(body: impl FnOnce() -> Result<()>) -> isize {
    counted(|| body().map(|()| 0).inspect_err(|_| cold_path()))
}

/// As [`counted`], for a call that returns an `int` status.
#[inline(always)]
pub fn status(body: impl FnOnce() -> Result<()>) -> c_int {
    posted(body) as c_int
}

/// Runs the body of a call that has no way to report an error.
#[inline(always)]
pub fn or_on_panic<T>(fallback: T, body: impl FnOnce() -> T) -> T {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or(fallback)
}

#[cold]
#[inline(never)]
fn panicked(_payload: Box<dyn std::any::Any + Send>) -> isize {
    -FI_EOTHER as isize
}

/// Locks state of the control path. A panic under the lock was reported to its own caller.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Builds a table of functions, in which the slots not named return `-FI_ENOSYS`.
macro_rules! table {
    ($table:ident { $($slot:ident: $function:expr),* $(,)? }) => {
        {
            let mut table = $table::EMPTY;
            $(table.$slot = Slot($function as *const ());)*
            table
        }
    };
}
pub(crate) use table;

/// An argument through which a call returns a value.
pub type Out<'a, T> = Option<&'a mut MaybeUninit<T>>;

/// Something that the caller holds by a pointer to its `fid`.
///
/// # Safety
/// The type is `repr(C)` and starts with a `fid`, whose `ops` are `FID_OPS`: a static of its own.
pub unsafe trait Object: Sized {
    const FID_OPS: &'static fi_ops;

    fn head(class: usize, context: *mut c_void) -> fid {
        fid { fclass: class, context, ops: Self::FID_OPS }
    }

    /// Whether closing it must be refused.
    fn is_in_use(&self) -> bool {
        false
    }

    /// The part of closing that can fail.
    fn let_go(&self) -> Result<()> {
        Ok(())
    }

    /// The part of closing whose failure is reported, though the object is closed all the same.
    fn finish(&self) -> Result<()> {
        Ok(())
    }

    fn as_fid(&self) -> *mut fid {
        std::ptr::from_ref(self).cast_mut().cast()
    }
}

/// Hands the object that `build` makes to the caller, who ends it with [`close`].
pub fn open<T: Object>(out: Out<'_, *mut T>, build: impl FnOnce() -> Result<T>) -> c_int {
    status(|| {
        let out = out.ok_or(INVALID)?;
        out.write(Box::into_raw(Box::new(build()?)));
        Ok(())
    })
}

/// `fi_close`.
pub extern "C" fn close<T: Object>(object: Handle) -> c_int {
    status(|| {
        require(!object.get::<T>()?.is_in_use(), FI_EBUSY)?;
        object.get::<T>()?.let_go()?;
        let finished = object.get::<T>()?.finish();
        // SAFETY: it is a `T`, so it was boxed when it was opened, and the caller gives up its pointer.
        drop(unsafe { Box::from_raw(object.0.cast::<T>()) });
        finished
    })
}

/// A `struct fid *` from the caller.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Handle(*mut fid);

impl Handle {
    /// # Safety
    /// `pointer` is null, or an object that stays open while the handle and what it gives are used.
    pub unsafe fn new(pointer: *mut fid) -> Self {
        Self(pointer)
    }

    pub fn is_null(self) -> bool {
        self.0.is_null()
    }

    /// The object, if it is one of ours and a `T`.
    pub fn get<T: Object>(&self) -> Result<&T> {
        // SAFETY: the pointer is null or an open object, and only a `T` has these ops.
        unsafe {
            require(!self.is_null() && std::ptr::eq((*self.0).ops, T::FID_OPS), FI_EINVAL)?;
            Ok(&*self.0.cast())
        }
    }
}

/// Counts the objects that depend on one, for relations that exist only in the C interface.
#[derive(Clone, Default)]
pub struct Dependants(Arc<()>);

impl Dependants {
    /// Whether a clone is alive.
    pub fn any(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }
}

/// The start of an array from the caller, which passes its length beside it.
#[repr(transparent)]
pub struct Array<T>(pub *mut T);

impl<T> Array<T> {
    /// # Safety
    /// The pointer is null, or `len` elements can be read there during `'a`.
    #[inline(always)]
    pub unsafe fn read<'a>(&self, len: usize) -> Result<&'a [T]> {
        if self.0.is_null() {
            cold_path();
            return require(len == 0, FI_EINVAL).map(|()| &[][..]);
        }
        require(len <= isize::MAX as usize / size_of::<T>(), FI_EINVAL)?;
        // SAFETY: as the caller promises.
        Ok(unsafe { std::slice::from_raw_parts(self.0, len) })
    }

    /// # Safety
    /// The pointer is null, or `len` elements can be written there during `'a`.
    #[inline(always)]
    pub unsafe fn room<'a>(&self, len: usize) -> Result<&'a mut [MaybeUninit<T>]> {
        if self.0.is_null() {
            cold_path();
            return require(len == 0, FI_EINVAL).map(|()| &mut [][..]);
        }
        // SAFETY: as the caller promises.
        Ok(unsafe { std::slice::from_raw_parts_mut(self.0.cast(), len) })
    }
}

impl Array<u8> {
    /// Copies as much of `bytes` as fits in `room`, and says how much that was.
    ///
    /// # Safety
    /// As for [`Array::room`].
    pub unsafe fn fill(&self, room: usize, bytes: &[u8]) -> Result<usize> {
        let len = room.min(bytes.len());
        // SAFETY: no more than the caller promises.
        unsafe { self.room(len) }?.write_copy_of_slice(&bytes[..len]);
        Ok(len)
    }

    /// Copies as much of `text` as fits in `room` with a terminator.
    ///
    /// # Safety
    /// As for [`Array::room`].
    pub unsafe fn fill_text(&self, room: usize, text: &str) {
        let Some(most) = room.checked_sub(1) else { return };
        let terminated = [&text.as_bytes()[..most.min(text.len())], b"\0"].concat();
        // SAFETY: as the caller promises. Without a buffer there is nothing to do.
        let _ = unsafe { self.fill(room, &terminated) };
    }
}

/// A string from the caller, or null.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Text(*const c_char);

impl Text {
    /// # Safety
    /// `pointer` is null, or a terminated string that outlives the value.
    pub unsafe fn new(pointer: *const c_char) -> Self {
        Self(pointer)
    }

    pub fn get(&self) -> Result<Option<&str>> {
        if self.0.is_null() {
            return Ok(None);
        }
        // SAFETY: it is a terminated string.
        unsafe { CStr::from_ptr(self.0) }.to_str().map(Some).map_err(|_| INVALID)
    }
}

/// The `void *` argument of `fi_control` and its kin.
#[repr(transparent)]
pub struct Argument(*mut c_void);

impl Argument {
    pub fn is_null(&self) -> bool {
        self.0.is_null()
    }

    /// # Safety
    /// The command at hand takes a `T`.
    pub unsafe fn get<T>(&self) -> Result<&T> {
        // SAFETY: as the caller promises.
        unsafe { self.0.cast::<T>().as_ref() }.ok_or(INVALID)
    }

    /// # Safety
    /// The command at hand returns a `T`.
    pub unsafe fn set<T>(&self, value: T) -> Result<()> {
        require(!self.is_null(), FI_EINVAL)?;
        // SAFETY: as the caller promises.
        unsafe { self.0.cast::<T>().write(value) };
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_an_error_number() {
        assert_eq!(status(|| panic!("on purpose")), -FI_EOTHER);
        assert_eq!(or_on_panic(7, || panic!("on purpose")), 7);
    }
}
