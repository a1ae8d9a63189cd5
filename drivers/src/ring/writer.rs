//! The sending half of a ring pair.

use core::sync::atomic::Ordering::{Acquire, Release};

use super::Memory;
use super::layout::{self, BULK_DONE, CELL, CELLS_DONE, INLINE};
use crate::queue::prefix;

/// A long body goes in pieces of this length, so that the reader copies one out while the next is copied in.
const PIECE: u32 = 16 * 1024;
/// How many cells ahead a burst asks for cache lines.
const LOOK_AHEAD: u32 = 4;

/// Counts run freely, and wrap. The limits are private copies, read again only when they are reached.
#[derive(Debug)]
pub(super) struct Writer<M> {
    pub(super) memory: M,
    cells: u32,
    cell_limit: u32,
    bulk: u32,
    bulk_limit: u32,
    /// The peer has not been told of the latest write.
    pub(super) has_news: bool,
    pub(super) is_stopped: bool,
}

impl<M: Memory> Writer<M> {
    pub(super) fn new(memory: M) -> Self {
        Self {
            memory,
            cells: 0,
            cell_limit: M::CELLS,
            bulk: 0,
            bulk_limit: M::BULK,
            has_news: false,
            is_stopped: false,
        }
    }

    /// Refuses all further writes.
    #[cold]
    pub(super) fn stop(&mut self) {
        (self.is_stopped, self.cell_limit) = (true, self.cells);
    }

    #[inline(always)]
    pub(super) fn write_whole(&mut self, head: &[u8], body: &[u8]) -> bool {
        let len = head.len() + body.len();
        if len.wrapping_sub(1) >= INLINE as usize || self.cells == self.cell_limit {
            core::hint::cold_path();
            return self.write_whole_slowly(head, body);
        }
        if self.has_news {
            // Only in a burst: a reader that waits for single messages is better off keeping the lines ahead.
            self.memory.will_write(layout::cell_at::<M>(self.cells.wrapping_add(LOOK_AHEAD)));
        }
        self.memory.put(layout::cell_at::<M>(self.cells), head, body);
        self.publish(len as u32);
        true
    }

    #[inline(never)]
    fn write_whole_slowly(&mut self, head: &[u8], body: &[u8]) -> bool {
        let len = head.len() + body.len();
        let fits = len <= PIECE as usize && self.room(len as u32) == len as u32;
        if fits && len > 0 {
            self.put_run(head, body);
        }
        fits && !self.is_stopped
    }

    pub(super) fn write(&mut self, head: &[u8], body: &[u8]) -> usize {
        if self.write_whole_slowly(head, body) {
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
        self.room(CELL) > 0
    }

    /// How much of `wanted` the next run can hold.
    #[inline]
    fn room(&mut self, wanted: u32) -> u32 {
        let bulk = if wanted > INLINE { wanted.min(layout::bulk_to_end::<M>(self.bulk)) } else { 0 };
        if self.cells == self.cell_limit || self.bulk_limit.wrapping_sub(self.bulk) < bulk {
            self.read_limits();
        }
        match bulk {
            _ if self.cells == self.cell_limit => 0,
            0 => wanted,
            _ => bulk.min(self.bulk_limit.wrapping_sub(self.bulk)),
        }
    }

    fn read_limits(&mut self) {
        // Acquire: the reader's copies out of the freed places come before our writes to them.
        let cells_done = self.memory.load(CELLS_DONE, Acquire);
        let bulk_done = self.memory.load(BULK_DONE, Acquire);
        let is_sound = self.cells.wrapping_sub(cells_done) <= M::CELLS
            && self.bulk.wrapping_sub(bulk_done) <= M::BULK
            && bulk_done.is_multiple_of(CELL);
        if self.is_stopped || !is_sound {
            return self.stop();
        }
        self.cell_limit = cells_done.wrapping_add(M::CELLS);
        self.bulk_limit = bulk_done.wrapping_add(M::BULK);
    }

    #[inline]
    fn put_run(&mut self, head: &[u8], body: &[u8]) {
        let len = (head.len() + body.len()) as u32;
        let mut at = layout::cell_at::<M>(self.cells);
        if len > INLINE {
            at = layout::bulk_at::<M>(self.bulk);
            self.bulk = layout::bulk_after(self.bulk, len);
        }
        self.memory.put(at, head, body);
        self.publish(len);
    }

    #[inline(always)]
    fn publish(&mut self, len: u32) {
        let cells = self.cells;
        // Release: whoever sees the stamp sees the run.
        self.memory.store(layout::cell_at::<M>(cells) + INLINE, layout::stamp::<M>(cells, len), Release);
        (self.cells, self.has_news) = (cells.wrapping_add(1), true);
    }
}
