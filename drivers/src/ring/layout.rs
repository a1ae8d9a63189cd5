//! Where things are in one direction of a ring pair. This is version 1 of the layout.

use super::Memory;

/// Written by the reader: how many cells it is done with.
pub(super) const CELLS_DONE: u32 = 0;
/// Written by the reader: how many bytes of the bulk area it is done with.
pub(super) const BULK_DONE: u32 = 4;
/// Written by the reader: a new value each time that its side prepares to sleep. It has a pair of cache lines to
/// itself, so the writer finds it in its own cache for as long as the reader stays awake.
pub(super) const ARMING: u32 = 128;
/// The bit of [`ARMING`] that asks to be woken for room in the other direction too.
pub(super) const WANTS_ROOM: u32 = 1;
pub(super) const FIRST_CELL: u32 = 256;

/// A cell is one cache line: up to [`INLINE`] bytes, then a stamp.
pub(super) const CELL: u32 = 64;
/// A longer run lies in the bulk area, and its cell holds only the stamp.
pub(super) const INLINE: u32 = CELL - 4;
/// The short writes of a burst are gathered into runs of up to this length. One by one, each would fight the reader
/// for the cache line that it polls. A reader need not know: it only fetches that much ahead.
pub(super) const BATCH: usize = 512;
const LAP_SHIFT: u32 = 16;

#[inline(always)]
pub(super) fn cell_at<M: Memory>(cells: u32) -> u32 {
    const { assert!(M::CELLS.is_power_of_two() && M::CELLS <= 1 << LAP_SHIFT) };
    FIRST_CELL + cells % M::CELLS * CELL
}

#[inline(always)]
pub(super) fn bulk_at<M: Memory>(bulk: u32) -> u32 {
    const { assert!(M::BULK.is_power_of_two() && M::BULK >= CELL && M::BULK <= 1 << 30) };
    FIRST_CELL + M::CELLS * CELL + bulk % M::BULK
}

/// A run never wraps round the end of the bulk area.
#[inline(always)]
pub(super) fn bulk_to_end<M: Memory>(bulk: u32) -> u32 {
    M::BULK - bulk % M::BULK
}

/// Each run in the bulk area starts on a cache line of its own.
#[inline(always)]
pub(super) fn bulk_after(bulk: u32, len: u32) -> u32 {
    bulk.wrapping_add((len + CELL - 1) & !(CELL - 1))
}

/// The lap of the cell that follows `cells` others, from 1, in the upper half; the run's length in the lower.
#[inline(always)]
pub(super) fn stamp<M: Memory>(cells: u32, len: u32) -> u32 {
    (cells / M::CELLS).wrapping_add(1) << LAP_SHIFT | len
}

/// The length in a stamp, if it is of the lap that follows `cells` cells.
#[inline(always)]
pub(super) fn stamped_len<M: Memory>(cells: u32, found: u32) -> Option<u32> {
    let len = found ^ stamp::<M>(cells, 0);
    (len >> LAP_SHIFT == 0).then_some(len)
}
