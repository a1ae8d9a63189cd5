//! Regions that a peer on the same host maps, and then reaches with its own instructions.
#![allow(unsafe_code)]

use core::marker::PhantomData;
use core::num::NonZeroU64;

/// A run of a peer's region, in our address space.
#[derive(Debug)]
pub struct Reach<'a> {
    start: *mut u8,
    len: usize,
    is_writable: bool,
    mapping: PhantomData<&'a ()>,
}

impl Reach<'_> {
    /// # Safety
    /// The bytes must stay mapped for the value's lifetime, writable if it says so, and no reference may cover them.
    #[inline]
    pub unsafe fn new(start: *mut u8, len: usize, is_writable: bool) -> Self {
        Self { start, len, is_writable, mapping: PhantomData }
    }

    /// The first byte, if there are `len`, and they may be written if that is asked.
    #[inline]
    pub fn start(&self, len: usize, writes: bool) -> Option<*mut u8> {
        (len <= self.len && (self.is_writable || !writes)).then_some(self.start)
    }
}

/// A link's means to let its peer map our regions, and to map the peer's.
pub trait Mapper {
    /// Hands the peer the memory that the driver knows by `token`, as the region with this key and base.
    /// `false` if the peer has it already, or cannot have it now.
    fn offer(&mut self, token: NonZeroU64, key: u64, base: u64) -> bool;

    /// Takes back all that was offered. An access that has begun still ends.
    fn withdraw(&mut self);

    /// Maps what the peer has offered so far. Input must just have been consumed.
    fn take_offers(&mut self);

    /// How many of the last bytes that the link took the peer may not have read.
    fn unread(&mut self) -> usize;

    /// Begins an access to an address, length and key, if a mapping allows it now and the peer lives.
    /// [`leave`](Self::leave) must follow at once.
    fn enter(&mut self, range: [u64; 3], writes: bool) -> Option<Reach<'_>>;

    /// Ends the access. `false` if the owner has closed the region without waiting for it.
    fn leave(&mut self) -> bool;
}
