//! Asking the kernel whether memory can be touched.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::ops::Range;
use std::ptr::{null_mut, without_provenance_mut};
use std::sync::LazyLock;

use super::Access;

/// From Linux 5.14. An empty range fails only if the advice is unknown.
// SAFETY: it names no memory.
static CAN_POPULATE: LazyLock<bool> =
    LazyLock::new(|| unsafe { libc::madvise(null_mut(), 0, libc::MADV_POPULATE_READ) } == 0);

/// Whether all of `range` is mapped and, where the kernel can tell, allows `access`.
pub(super) fn allows(range: Range<usize>, access: Access) -> bool {
    // SAFETY: the call has no conditions.
    let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
    let first = range.start - range.start % page;
    let (start, len) = (without_provenance_mut::<c_void>(first), range.end - first);
    let advice = if access.contains(Access::WRITE) { libc::MADV_POPULATE_WRITE } else { libc::MADV_POPULATE_READ };
    // No program lives in the upper half, and there the kernel's rounding to pages could wrap to nothing.
    range.end <= isize::MAX as usize
        // SAFETY: both calls check the range themselves, and neither changes a byte of it.
        && unsafe { if *CAN_POPULATE { libc::madvise(start, len, advice) } else { libc::msync(start, len, libc::MS_ASYNC) } }
            == 0
}
