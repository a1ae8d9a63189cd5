//! The sending half of a ring pair.

use core::sync::atomic::Ordering::{Acquire, Release};

use super::layout::{self, BATCH, BULK_DONE, INLINE, SLOT, SLOTS_DONE};
use super::{Memory, memory};
use crate::queue::prefix;

/// A long body goes in pieces of this length, so that the reader copies one out while the next is copied in.
const PIECE: u32 = 16 * 1024;

/// Counts run freely, and wrap. The limits are private copies, read again only when they are reached.
#[derive(Debug)]
pub(super) struct Writer<M> {
    pub(super) memory: M,
    slots: u32,
    slot_limit: u32,
    bulk: u32,
    bulk_limit: u32,
    /// The peer has not been told of the latest write.
    pub(super) has_news: bool,
    pub(super) is_stopped: bool,
    /// Bytes that are gathered, and how many the ring is known to have room for.
    gathered: usize,
    batch_room: usize,
    batch: [u8; BATCH],
}

impl<M: Memory> Writer<M> {
    pub(super) fn new(memory: M) -> Self {
        Self {
            memory,
            slots: 0,
            slot_limit: layout::slot_count::<M>(),
            bulk: 0,
            bulk_limit: M::BULK,
            has_news: false,
            is_stopped: false,
            gathered: 0,
            batch_room: 0,
            batch: [0; BATCH],
        }
    }

    /// Refuses all further writes.
    #[cold]
    pub(super) fn stop(&mut self) {
        (self.is_stopped, self.slot_limit, self.gathered, self.batch_room) = (true, self.slots, 0, 0);
    }

    #[inline(always)]
    pub(super) fn write_whole(&mut self, head: &[u8], body: &[u8]) -> bool {
        let len = head.len() + body.len();
        if len <= self.batch_room - self.gathered {
            self.gather(head, body);
        } else if !self.has_news && len <= INLINE as usize && self.slots != self.slot_limit {
            self.memory.put(layout::slot_at::<M>(self.slots), head, body);
            self.publish(len as u32);
        } else {
            return self.write_whole_slowly(head, body);
        }
        true
    }

    #[inline(always)]
    fn gather(&mut self, head: &[u8], body: &[u8]) {
        let start = self.gathered;
        self.gathered += head.len() + body.len();
        memory::join_into(&mut self.batch[start..self.gathered], head, body);
    }

    #[inline(never)]
    fn write_whole_slowly(&mut self, head: &[u8], body: &[u8]) -> bool {
        self.end_batch();
        let len = head.len() + body.len();
        if self.has_news && len <= BATCH / 4 && self.start_batch(len) {
            self.gather(head, body);
            return true;
        }
        let fits = len <= PIECE as usize && self.room(len as u32) == len as u32;
        if fits && len > 0 {
            self.put_run(head, body);
        }
        fits && !self.is_stopped
    }

    /// Starts a batch, unless it could not hold `first` bytes.
    fn start_batch(&mut self, first: usize) -> bool {
        let room = self.room(BATCH as u32);
        if (room as usize) < first {
            return false;
        }
        for offset in (0..room).step_by(SLOT as usize) {
            self.memory.will_write(layout::bulk_at::<M>(self.bulk.wrapping_add(offset)));
        }
        self.batch_room = room as usize;
        true
    }

    /// Lets the reader see what was gathered.
    #[inline]
    pub(super) fn end_batch(&mut self) {
        if self.batch_room != 0 {
            self.publish_batch();
        }
    }

    #[inline(never)]
    fn publish_batch(&mut self) {
        let len = core::mem::take(&mut self.gathered);
        self.batch_room = 0;
        if len != 0 {
            let at = self.place_run(len as u32);
            self.memory.put(at, &[], &self.batch[..len]);
            self.publish(len as u32);
        }
    }

    /// Asks for the lines of the next slot and the next bulk run, ahead of a write that is likely.
    #[inline(always)]
    pub(super) fn expect_write(&self) {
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
            let room = self.room(rest.len().min(PIECE as usize) as u32) as usize;
            if room == 0 {
                break;
            }
            let (piece, _) = prefix(rest, &[], room);
            self.put_run(&[], piece);
            rest = &rest[piece.len()..];
        }
        bytes.len() - rest.len()
    }

    /// Whether a write of any length would take something.
    pub(super) fn has_room(&mut self) -> bool {
        self.end_batch();
        self.room(SLOT) > 0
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
