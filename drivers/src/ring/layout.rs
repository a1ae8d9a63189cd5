//! Where things are in one direction of a ring pair. Versions 1 and 2 differ only in where long runs lie.

use super::Memory;

/// Written by the reader: how many slots it is done with.
pub(super) const SLOTS_DONE: u32 = 0;
/// Written by the reader: how many bytes of the bulk area it is done with.
pub(super) const BULK_DONE: u32 = 4;
/// Written by the reader: a new value each time that its side prepares to sleep. It has a pair of cache lines to
/// itself, so the writer finds it in its own cache for as long as the reader stays awake.
pub(super) const ARMING: u32 = 128;
/// The bit of [`ARMING`] that asks to be woken for room in the other direction too.
pub(super) const WANTS_ROOM: u32 = 1;
/// Written by the reader: the bits below. They are optional, and a side that knows none of them leaves this zero.
pub(super) const STATUS: u32 = 132;
/// Barriers between processes reach this side, and it can run them.
pub(super) const TAKES_BARRIERS: u32 = 1;
/// This side will clear this bit and run a barrier before it sleeps, so a peer that takes barriers need not fence.
pub(super) const WAIVES_FENCE: u32 = 2;
/// This side will read no more.
pub(super) const CLOSED: u32 = 4;
pub(super) const FIRST_SLOT: u32 = 256;

/// A slot is one cache line: up to [`INLINE`] bytes, then a stamp.
pub(super) const SLOT: u32 = 64;
/// A longer run lies in the bulk area, and its slot holds only the stamp. For a run in a pool, the slot
/// starts with its offset there.
pub(super) const INLINE: u32 = SLOT - 4;
const LAP_SHIFT: u32 = 16;

#[inline(always)]
pub(super) const fn slot_count<M: Memory>() -> u32 {
    M::CELLS
}

#[inline(always)]
pub(super) fn slot_at<M: Memory>(slots: u32) -> u32 {
    const { assert!(slot_count::<M>().is_power_of_two() && slot_count::<M>() <= 1 << LAP_SHIFT) };
    FIRST_SLOT + slots % slot_count::<M>() * SLOT
}

#[inline(always)]
pub(super) fn bulk_at<M: Memory>(bulk: u32) -> u32 {
    const { assert!(M::BULK.is_power_of_two() && M::BULK >= SLOT && M::BULK <= 1 << 30) };
    FIRST_SLOT + slot_count::<M>() * SLOT + bulk % M::BULK
}

/// The place of an offset in a pool, which stands where the bulk area would.
#[inline(always)]
pub(super) fn pool_at<M: Memory>(offset: u32) -> u32 {
    FIRST_SLOT + slot_count::<M>() * SLOT + offset
}

/// A run never wraps round the end of the bulk area.
#[inline(always)]
pub(super) fn bulk_to_end<M: Memory>(bulk: u32) -> u32 {
    M::BULK - bulk % M::BULK
}

/// Each run in the bulk area starts on a cache line of its own.
#[inline(always)]
pub(super) fn bulk_after(bulk: u32, len: u32) -> u32 {
    bulk.wrapping_add((len + SLOT - 1) & !(SLOT - 1))
}

/// The lap of the slot that follows `slots` others, from 1, in the upper half; the run's length in the lower.
#[inline(always)]
pub(super) fn stamp<M: Memory>(slots: u32, len: u32) -> u32 {
    (slots / slot_count::<M>()).wrapping_add(1) << LAP_SHIFT | len
}

/// The length in a stamp, if it is of the lap that follows `slots` slots.
#[inline(always)]
pub(super) fn stamped_len<M: Memory>(slots: u32, found: u32) -> Option<u32> {
    let len = found ^ stamp::<M>(slots, 0);
    (len >> LAP_SHIFT == 0).then_some(len)
}
