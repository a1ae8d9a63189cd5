//! Memory that has been moved into the endpoint.
#![allow(unsafe_code)]

use core::ptr::NonNull;

use ringfab_providers::Segment;

/// A `&'static mut [u8]`, kept as a pointer so that the engine's pointers into it stay valid.
pub(super) struct Loan(NonNull<[u8]>);

// SAFETY: it stands for a `&'static mut [u8]`.
unsafe impl Send for Loan {}

impl Loan {
    pub fn new(bytes: &'static mut [u8]) -> Self {
        Self(NonNull::from(bytes))
    }

    pub fn segment(&self) -> Segment {
        Segment { start: self.0.as_ptr().cast(), len: self.0.len() }
    }

    /// # Safety
    /// The engine must not run, nor a transfer touch the memory, while the result is in use.
    pub unsafe fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the memory is ours for ever, and the engine is its only other user.
        unsafe { self.0.as_mut() }
    }

    /// # Safety
    /// The engine must have no pointer into the memory that it will use again.
    pub unsafe fn end(mut self) -> &'static mut [u8] {
        // SAFETY: this is the reference that `new` took, and nobody else has one.
        unsafe { self.0.as_mut() }
    }
}
