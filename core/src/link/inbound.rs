//! A view of received bytes that a peer may still be able to change.
#![allow(unsafe_code)]

use core::marker::PhantomData;
use core::ptr::copy_nonoverlapping;

/// A run of received bytes. They can only be copied out, so each is read once and then checked.
#[derive(Clone, Copy, Debug)]
pub struct Inbound<'a> {
    start: *const u8,
    len: usize,
    bytes: PhantomData<&'a [u8]>,
}

impl<'a> Inbound<'a> {
    /// No bytes.
    pub const EMPTY: Self = Self::new(&[]);

    /// A view of private memory.
    #[inline]
    pub const fn new(bytes: &'a [u8]) -> Self {
        Self { start: bytes.as_ptr(), len: bytes.len(), bytes: PhantomData }
    }

    /// A view of memory that is shared with a peer.
    ///
    /// # Safety
    /// `len` bytes from `start` must stay mapped for `'a`, and no `&mut` may cover them.
    #[inline]
    pub const unsafe fn shared(start: *const u8, len: usize) -> Self {
        Self { start, len, bytes: PhantomData }
    }

    /// How many bytes there are.
    #[inline]
    pub const fn len(&self) -> usize {
        self.len
    }

    /// Whether there are none.
    #[inline]
    pub const fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The first `count` bytes, or all if there are fewer, and the rest.
    #[inline]
    pub fn split(self, count: usize) -> (Self, Self) {
        let count = count.min(self.len);
        (Self { len: count, ..self }, Self { start: self.start.wrapping_add(count), len: self.len - count, ..self })
    }

    /// A copy of the first `N` bytes, if there are that many.
    #[inline]
    pub fn first<const N: usize>(&self) -> Option<[u8; N]> {
        // SAFETY: `N` bytes are readable, and any bit pattern is a valid byte array.
        (self.len >= N).then(|| unsafe { self.start.cast::<[u8; N]>().read() })
    }

    /// Copies as many bytes as both sides have, and says how many.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn copy_to(&self, into: &mut [u8]) -> usize {
        let count = self.len.min(into.len());
        // SAFETY: `into` holds `count` bytes and is exclusive, so it does not overlap the view.
        unsafe { self.split(count).0.copy_to_raw(into.as_mut_ptr()) };
        count
    }

    /// Copies all the bytes. A short run goes as two overlapping pieces of fixed length, which spares
    /// a host the call to `memcpy`.
    ///
    /// # Safety
    /// `into` must be writable for that many bytes, and must not overlap the view.
    #[inline(always)]
    pub unsafe fn copy_to_raw(&self, into: *mut u8) {
        let Self { start, len, .. } = *self;
        // SAFETY: each call below passes a `piece` no longer than `len`, so both copies are within the two runs.
        let ends = |piece: usize| unsafe {
            copy_nonoverlapping(start, into, piece);
            // A word is stored only once, or the second store could undo another process's atomic operation.
            if len != piece {
                copy_nonoverlapping(start.add(len - piece), into.add(len - piece), piece);
            }
        };
        match len {
            0 => {}
            8..=16 if cfg!(not(target_os = "none")) => ends(8),
            17..=32 if cfg!(not(target_os = "none")) => ends(16),
            4..=7 if cfg!(not(target_os = "none")) => ends(4),
            // SAFETY: as the caller says.
            _ => unsafe { copy_nonoverlapping(start, into, len) },
        }
    }
}
