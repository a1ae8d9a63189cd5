//! How one side of a ring pair goes to sleep, and how the other knows to wake it.
//!
//! One side stores its news and loads the arming; the other stores its arming and looks for news. With a fence between
//! the two steps of each, at least one sees the other. A side that stays awake may waive the peer's fence. Before it
//! sleeps it ends the waiver and interrupts the peer with a barrier, so that each flush either lies wholly before the
//! barrier, or sees that it must fence.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::Memory;
use super::layout::{ARMING, CLOSED, STATUS, TAKES_BARRIERS, WAIVES_FENCE, WANTS_ROOM, slot_count};

/// A side waives the fence after reading so many laps of slots with no arming, which bounds the rate of barriers.
const LAPS_BEFORE_WAIVER: u32 = 4;

/// Our words lie in the `incoming` memory, and the peer's in the `outgoing`.
#[derive(Debug, Default)]
pub(super) struct Wake {
    /// Our latest arming.
    arming: u32,
    /// The peer's arming for which we last woke it.
    answered: u32,
    /// Our latest status.
    status: u32,
    /// [`WAIVES_FENCE`] if barriers reach us, so that the peer's waiver counts; else zero.
    honoured: u32,
    /// The slots that we had read at our latest arming.
    awake_since: u32,
}

impl Wake {
    pub(super) fn take_barriers(&mut self, incoming: &mut impl Memory) {
        self.honoured = WAIVES_FENCE;
        self.set_status(incoming, self.status | TAKES_BARRIERS);
    }

    /// Relaxed: a waiver is made while we are awake, and its end is ordered by the barrier.
    fn set_status(&mut self, incoming: &mut impl Memory, status: u32) {
        self.status = status;
        incoming.store(STATUS, status, Relaxed);
    }

    /// Whether the peer must be woken for our news, which is only room unless we `have_written`.
    #[inline(always)]
    pub(super) fn must_wake_peer(&mut self, outgoing: &impl Memory, have_written: bool) -> bool {
        outgoing.fence_against_barrier();
        // Relaxed, both: the fence before each orders it.
        if outgoing.load(STATUS, Relaxed) & self.honoured == 0 {
            outgoing.fence();
        }
        let arming = outgoing.load(ARMING, Relaxed);
        let must_wake = arming != self.answered && (have_written || arming & WANTS_ROOM != 0);
        if must_wake {
            self.answered = arming;
        }
        must_wake
    }

    /// We have read `slots` slots in all. The last of them has undone any arming.
    #[inline(always)]
    pub(super) fn note_input<M: Memory>(&mut self, incoming: &mut M, outgoing: &M, slots: u32) {
        // Relaxed: the peer's bit only spares us barriers that would gain nothing.
        if self.status == TAKES_BARRIERS
            && slots.wrapping_sub(self.awake_since) >= LAPS_BEFORE_WAIVER * slot_count::<M>()
            && outgoing.load(STATUS, Relaxed) & TAKES_BARRIERS != 0
        {
            self.set_status(incoming, TAKES_BARRIERS | WAIVES_FENCE);
        }
    }

    #[inline]
    pub(super) fn has_waiver(&self) -> bool {
        self.status & WAIVES_FENCE != 0
    }

    pub(super) fn end_waiver(&mut self, incoming: &mut impl Memory, slots: u32) {
        self.awake_since = slots;
        self.set_status(incoming, self.status & !WAIVES_FENCE);
    }

    pub(super) fn arm(&mut self, incoming: &mut impl Memory, wants_room: bool, slots: u32) {
        self.awake_since = slots;
        self.arming = (self.arming | WANTS_ROOM).wrapping_add(1) | u32::from(wants_room);
        // Relaxed: the fence orders it, and pairs with the one in `must_wake_peer`.
        incoming.store(ARMING, self.arming, Relaxed);
        incoming.fence();
    }

    pub(super) fn close(&mut self, incoming: &mut impl Memory) {
        self.status |= CLOSED;
        // Release: whoever sees the close sees our last run.
        incoming.store(STATUS, self.status, Release);
    }

    #[inline(always)]
    pub(super) fn has_peer_closed(outgoing: &impl Memory) -> bool {
        // Acquire: pairs with `close`.
        outgoing.load(STATUS, Acquire) & CLOSED != 0
    }
}
