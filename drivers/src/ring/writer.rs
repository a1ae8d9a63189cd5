//! The sending half of a ring pair.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::layout::{self, BULK_DONE, INLINE, SLOT, SLOTS_DONE};
use super::{Lease, Memory};
use crate::queue::prefix;

/// A long body goes in pieces of this length, so that the reader copies one out while the next is copied in.
const PIECE: u32 = 16 * 1024;
/// A burst asks for the line this many slots on, or else each store would wait for its line in turn. Further on,
/// the reader's own prefetches take the line back.
const BURST_AHEAD: u32 = 4;

/// Counts run freely, and wrap. The limits are private copies, read again only when they are reached.
#[derive(Debug)]
pub(super) struct Writer<M> {
    pub(super) memory: M,
    slots: u32,
    slot_limit: u32,
    bulk: u32,
    bulk_limit: u32,
    /// None for the first write after input: its reader looks at the next slot, and would miss.
    ahead: u32,
    /// The peer has not been told of the latest write.
    pub(super) has_news: bool,
    pub(super) is_stopped: bool,
}

impl<M: Memory> Writer<M> {
    pub(super) fn new(memory: M) -> Self {
        Self {
            memory,
            slots: 0,
            slot_limit: layout::slot_count::<M>(),
            bulk: 0,
            bulk_limit: M::BULK,
            ahead: 0,
            has_news: false,
            is_stopped: false,
        }
    }

    /// The bytes in the slots that the reader has not given back.
    pub(super) fn unread(&self) -> usize {
        // Acquire: what the reader made of the others comes before what we do next.
        let count = self.slots.wrapping_sub(self.memory.load(SLOTS_DONE, Acquire));
        let len = |back: u32| {
            let slots = self.slots.wrapping_sub(back);
            layout::stamped_len::<M>(slots, self.memory.load(layout::slot_at::<M>(slots) + INLINE, Relaxed))
        };
        let sum = (count <= layout::slot_count::<M>()).then(|| (1..=count).map(len).sum::<Option<u32>>());
        sum.flatten().map_or(usize::MAX, |sum| sum as usize)
    }

    /// Refuses all further writes.
    #[cold]
    pub(super) fn stop(&mut self) {
        (self.is_stopped, self.slot_limit) = (true, self.slots);
    }

    #[inline(always)]
    pub(super) fn write_whole(&mut self, head: &[u8], body: &[u8]) -> bool {
        let len = head.len() + body.len();
        if !(1..=INLINE as usize).contains(&len) || self.slots == self.slot_limit {
            return self.write_whole_slowly(head, body);
        }
        self.memory.put(layout::slot_at::<M>(self.slots), head, body);
        let ahead = core::mem::replace(&mut self.ahead, BURST_AHEAD);
        self.memory.will_write(layout::slot_at::<M>(self.slots.wrapping_add(ahead)));
        self.publish(len as u32);
        true
    }

    #[inline(never)]
    fn write_whole_slowly(&mut self, head: &[u8], body: &[u8]) -> bool {
        let len = head.len() + body.len();
        if self.is_for_pool(len) {
            let is_possible = len <= PIECE as usize && self.has_slot();
            return is_possible && matches!(self.put_in_pool(head, body, len as u32), Lease::Granted { .. });
        }
        let fits = len <= PIECE as usize && self.room(len as u32) == len as u32;
        if fits && len > 0 {
            self.put_run(head, body);
        }
        fits && !self.is_stopped
    }

    /// Asks for the lines of the next slot and the next bulk run, ahead of a write that is likely.
    #[inline(always)]
    pub(super) fn expect_write(&mut self) {
        self.ahead = 0;
        self.memory.will_write(layout::slot_at::<M>(self.slots));
        self.memory.will_write(layout::bulk_at::<M>(self.bulk));
    }

    pub(super) fn write(&mut self, head: &[u8], body: &[u8]) -> usize {
        if self.write_whole(head, body) {
            return head.len() + body.len();
        }
        // The head goes ahead by itself: the reader finds the buffer meanwhile, and the pieces are aligned.
        let count = self.write_pieces(head);
        if count < head.len() { count } else { count + self.write_pieces(body) }
    }

    fn write_pieces(&mut self, bytes: &[u8]) -> usize {
        let mut rest = bytes;
        while !rest.is_empty() {
            match self.write_piece(&rest[..rest.len().min(PIECE as usize)]) {
                0 => break,
                count => rest = &rest[count..],
            }
        }
        bytes.len() - rest.len()
    }

    fn write_piece(&mut self, piece: &[u8]) -> usize {
        if !self.is_for_pool(piece.len()) {
            let room = self.room(piece.len() as u32) as usize;
            if room > 0 {
                self.put_run(&[], &piece[..room]);
            }
            return room;
        }
        match if self.has_slot() { self.put_in_pool(&[], piece, INLINE + 1) } else { Lease::Wait } {
            Lease::Granted { len, .. } => len as usize,
            Lease::Wait => 0,
            Lease::UseSlots => {
                piece.chunks(INLINE as usize).map_while(|run| self.write_whole(&[], run).then_some(run.len())).sum()
            }
        }
    }

    #[inline(always)]
    fn is_for_pool(&self, len: usize) -> bool {
        len > INLINE as usize && self.memory.pool_len().is_some()
    }

    /// Makes a run of `least` bytes or more, if the pool grants that. There must be a slot.
    #[inline]
    fn put_in_pool(&mut self, head: &[u8], body: &[u8], least: u32) -> Lease {
        let lease = self.memory.lease(self.slots, least, (head.len() + body.len()) as u32);
        if let Lease::Granted { offset, len } = lease {
            let (head, body) = prefix(head, body, len as usize);
            self.memory.put(layout::pool_at::<M>(offset), head, body);
            // Relaxed: the stamp orders it.
            self.memory.store(layout::slot_at::<M>(self.slots), offset, Relaxed);
            self.publish(len);
        }
        lease
    }

    #[inline]
    fn has_slot(&mut self) -> bool {
        self.room(1) > 0
    }

    /// Whether a write of any length would take something.
    pub(super) fn has_room(&mut self) -> bool {
        match self.memory.pool_len() {
            Some(_) => self.has_slot() && !self.memory.must_wait_for_pool(),
            None => self.room(SLOT) > 0,
        }
    }

    /// How much of `wanted` the next run can hold.
    #[inline]
    fn room(&mut self, wanted: u32) -> u32 {
        let bulk = if wanted > INLINE { wanted.min(layout::bulk_to_end::<M>(self.bulk)) } else { 0 };
        if self.slots == self.slot_limit || self.bulk_limit.wrapping_sub(self.bulk) < bulk {
            self.read_limits();
        }
        match bulk {
            _ if self.slots == self.slot_limit => 0,
            0 => wanted,
            _ => bulk.min(self.bulk_limit.wrapping_sub(self.bulk)),
        }
    }

    fn read_limits(&mut self) {
        // Acquire: the reader's copies out of the freed places come before our writes to them.
        let slots_done = self.memory.load(SLOTS_DONE, Acquire);
        let bulk_done = self.memory.load(BULK_DONE, Acquire);
        let is_sound = self.slots.wrapping_sub(slots_done) <= layout::slot_count::<M>()
            && self.bulk.wrapping_sub(bulk_done) <= M::BULK
            && bulk_done.is_multiple_of(SLOT);
        if self.is_stopped || !is_sound {
            return self.stop();
        }
        self.slot_limit = slots_done.wrapping_add(layout::slot_count::<M>());
        self.bulk_limit = bulk_done.wrapping_add(M::BULK);
    }

    #[inline]
    fn put_run(&mut self, head: &[u8], body: &[u8]) {
        let len = (head.len() + body.len()) as u32;
        let at = self.place_run(len);
        self.memory.put(at, head, body);
        self.publish(len);
    }

    /// Takes the place for a run that there is room for.
    #[inline]
    fn place_run(&mut self, len: u32) -> u32 {
        if len <= INLINE {
            return layout::slot_at::<M>(self.slots);
        }
        let start = self.bulk;
        self.bulk = layout::bulk_after(start, len);
        layout::bulk_at::<M>(start)
    }

    #[inline(always)]
    fn publish(&mut self, len: u32) {
        let slots = self.slots;
        // Release: whoever sees the stamp sees the run.
        self.memory.store(layout::slot_at::<M>(slots) + INLINE, layout::stamp::<M>(slots, len), Release);
        (self.slots, self.has_news) = (slots.wrapping_add(1), true);
    }
}
