//! The memory of a receive that is allocated when its message is known.
#![allow(unsafe_code)]

use std::ptr::NonNull;

use ringfab_providers::SizeOnArrival;
use zerocopy::FromZeros;

use crate::Buffer;
use crate::raw::Segment;

/// The engine calls the first field with the address of the whole.
#[repr(C)]
struct Inner {
    fit: SizeOnArrival,
    cap: usize,
    bytes: Vec<u8>,
}

/// Not a `Box`, since the engine keeps a pointer while this moves.
pub(super) struct Sizer(NonNull<Inner>);

// SAFETY: it owns its `Inner`, which the engine reaches only inside the table's domain.
unsafe impl Send for Sizer {}

/// With no room, the message is reported as truncated.
unsafe fn fit(inner: *mut u8, len: u64) -> Segment {
    // SAFETY: this is the address that `segments` gave, and the slot keeps the sizer until the receive has ended.
    let Inner { cap, bytes, .. } = unsafe { &mut *inner.cast() };
    let len = usize::try_from(len).ok().filter(|len| len <= cap);
    *bytes = len.and_then(|len| u8::new_vec_zeroed(len).ok()).unwrap_or_default();
    Segment { start: bytes.as_mut_ptr(), len: bytes.len() }
}

impl Sizer {
    pub(super) fn new(cap: usize) -> Self {
        Self(Box::leak(Box::new(Inner { fit, cap, bytes: Vec::new() })).into())
    }

    /// What the receive is posted with.
    pub(super) fn segments(&self) -> [Segment; 2] {
        [Segment { start: self.0.as_ptr().cast(), len: 0 }; 2]
    }

    /// The bytes that it has allocated.
    pub(super) fn weight(&self) -> usize {
        // SAFETY: the engine does not run while the table is lent out.
        unsafe { self.0.as_ref() }.bytes.len()
    }

    /// For when the receive has ended.
    pub(super) fn into_buffer(mut self) -> Buffer {
        // SAFETY: the engine has let go of it.
        std::mem::take(unsafe { &mut self.0.as_mut().bytes }).into()
    }
}

impl Drop for Sizer {
    fn drop(&mut self) {
        // SAFETY: it came from a box, and a slot lets go only after the engine has.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}
