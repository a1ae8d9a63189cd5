//! The receiving half of a ring pair.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use ringfab_core::link::Inbound;

use super::Memory;
use super::layout::{self, BULK_DONE, INLINE, SLOTS_DONE};

/// How much of a run in the bulk area is fetched ahead.
const FETCH_AHEAD: u32 = 512;

/// Counts run freely, and wrap.
#[derive(Debug)]
pub(super) struct Reader<M> {
    pub(super) memory: M,
    /// The slots before the current one.
    slots: u32,
    /// The bulk bytes up to the end of the current run.
    bulk: u32,
    /// What is left of the current run. A stamp is read once, so the peer cannot change a run that was checked.
    run_at: u32,
    run_len: u32,
    /// The current run does not wait for its batch: it is long, or no run does.
    gives_run_back: bool,
    is_prompt: bool,
    /// The peer has not been told of the latest room.
    pub(super) has_news: bool,
}

impl<M: Memory> Reader<M> {
    /// Slots are given back in batches of this many. A writer with none left has a whole batch outstanding.
    const BATCH: u32 = layout::slot_count::<M>().div_ceil(8);

    pub(super) fn new(memory: M) -> Self {
        Self {
            memory,
            slots: 0,
            bulk: 0,
            run_at: 0,
            run_len: 0,
            gives_run_back: false,
            is_prompt: false,
            has_news: false,
        }
    }

    /// How many slots have been read.
    #[inline(always)]
    pub(super) fn slots(&self) -> u32 {
        self.slots
    }

    /// Whether there is a current run, after looking for the next if need be.
    #[inline(always)]
    pub(super) fn has_input(&mut self) -> bool {
        if self.run_len != 0 {
            return true;
        }
        let slot = layout::slot_at::<M>(self.slots);
        // Acquire: the run was written before its stamp.
        let Some(len) = layout::stamped_len::<M>(self.slots, self.memory.load(slot + INLINE, Acquire)) else {
            return false;
        };
        if len <= INLINE {
            self.run_at = slot;
        } else if !self.start_long_run(len) {
            return false;
        }
        self.run_len = len;
        len != 0
    }

    /// The next run, if there is no current one and it lies in its slot. Its bounds are then known to the compiler.
    #[inline(always)]
    fn short_run(&self) -> Option<(u32, u32)> {
        let slot = layout::slot_at::<M>(self.slots);
        // Acquire: the run was written before its stamp.
        let len =
            (self.run_len == 0).then(|| self.memory.load(slot + INLINE, Acquire))? ^ layout::stamp::<M>(self.slots, 0);
        (1..=INLINE).contains(&len).then_some((slot, len))
    }

    /// Whether there is no run, and the next slot is as the last lap left it.
    #[inline(always)]
    pub(super) fn is_quiet(&self) -> bool {
        // Relaxed: nothing is read on the strength of it.
        let found = self.memory.load(layout::slot_at::<M>(self.slots) + INLINE, Relaxed);
        self.run_len == 0
            && layout::stamped_len::<M>(self.slots.wrapping_sub(layout::slot_count::<M>()), found).is_some()
    }

    /// Where the next run lies, given that it is too long for its slot. `None` if it would be out of bounds.
    #[inline]
    fn find_long_run(&self, len: u32) -> Option<u32> {
        let Some(pool_len) = self.memory.pool_len() else {
            return (len <= layout::bulk_to_end::<M>(self.bulk)).then(|| layout::bulk_at::<M>(self.bulk));
        };
        // Relaxed: the stamp orders it.
        let offset = self.memory.load(layout::slot_at::<M>(self.slots), Relaxed);
        (offset <= pool_len.checked_sub(len)?).then(|| layout::pool_at::<M>(offset))
    }

    #[inline(never)]
    fn start_long_run(&mut self, len: u32) -> bool {
        let Some(at) = self.find_long_run(len) else { return false };
        (self.run_at, self.gives_run_back) = (at, true);
        if self.memory.pool_len().is_none() {
            self.bulk = layout::bulk_after(self.bulk, len);
        }
        // Its reader would otherwise miss on each of the first lines in turn.
        for offset in (0..len.min(FETCH_AHEAD)).step_by(layout::SLOT as usize) {
            self.memory.will_read(at + offset);
        }
        true
    }

    /// Whether the next slot holds what no writer would leave there.
    #[inline]
    pub(super) fn is_corrupt(&self) -> bool {
        // Acquire: a run's offset was written before its stamp.
        let found = self.memory.load(layout::slot_at::<M>(self.slots) + INLINE, Acquire);
        self.run_len == 0
            && layout::stamped_len::<M>(self.slots.wrapping_sub(layout::slot_count::<M>()), found).is_none()
            && !self.is_sound(found)
    }

    #[cold]
    fn is_sound(&self, stamp: u32) -> bool {
        layout::stamped_len::<M>(self.slots, stamp)
            .is_some_and(|len| len != 0 && (len <= INLINE || self.find_long_run(len).is_some()))
    }

    #[inline(always)]
    pub(super) fn input(&mut self) -> Inbound<'_> {
        if let Some((slot, len)) = self.short_run() {
            (self.run_at, self.run_len) = (slot, len);
            return self.memory.view(slot, len);
        }
        if self.has_input() { self.memory.view(self.run_at, self.run_len) } else { Inbound::EMPTY }
    }

    #[inline(always)]
    pub(super) fn consume(&mut self, count: usize) {
        if count < self.run_len as usize {
            self.run_at += count as u32;
            self.run_len -= count as u32;
        } else if self.run_len != 0 {
            (self.slots, self.run_len) = (self.slots.wrapping_add(1), 0);
            if self.gives_run_back || self.slots.is_multiple_of(Self::BATCH) {
                self.give_back();
            }
        }
    }

    pub(super) fn give_back_promptly(&mut self) {
        (self.is_prompt, self.gives_run_back) = (true, true);
    }

    #[inline]
    fn give_back(&mut self) {
        // Release: our copies out of these places come before the writer's next writes to them.
        self.memory.store(BULK_DONE, self.bulk, Release);
        self.memory.store(SLOTS_DONE, self.slots, Release);
        (self.gives_run_back, self.has_news) = (self.is_prompt, true);
    }
}
