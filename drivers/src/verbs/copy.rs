//! Copies an inline payload into a ring.
#![allow(unsafe_code)]

/// The lengths that take two overlapping moves, which cost less than the call to `memcpy`.
pub(super) const SHORT: core::ops::RangeInclusive<usize> = 8..=32;

/// Copies `bytes` to `to`.
///
/// # Safety
/// `to` must be writable for the length of `bytes`, and apart from them.
#[inline(always)]
pub(super) unsafe fn copy_short(bytes: &[u8], to: *mut u8) {
    let (from, len) = (bytes.as_ptr(), bytes.len());
    // SAFETY: every move stays within the first `len` bytes of both sides.
    unsafe {
        let both_ends = |width: usize| {
            to.copy_from_nonoverlapping(from, width);
            to.add(len - width).copy_from_nonoverlapping(from.add(len - width), width);
        };
        match len {
            _ if !SHORT.contains(&len) => to.copy_from_nonoverlapping(from, len),
            ..=16 => both_ends(8),
            _ => both_ends(16),
        }
    }
}
