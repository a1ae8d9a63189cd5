//! Where each of the engine's completions goes.

use std::collections::VecDeque;

use super::orphans::Kin;
use super::{Route, Table};
use crate::raw;

/// The context of a completion that only asks for overflowed entries to be moved into the ring.
pub const REFILL: u64 = u64::MAX << 32;

/// Entries that found their queue's ring full. The engine would keep them too, but then it would
/// also keep the completions behind them, which futures may be waiting for.
#[derive(Default)]
pub struct Overflow(VecDeque<raw::Completion>);

impl Overflow {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn refill(&mut self, push: &mut dyn FnMut(&raw::Completion) -> bool) {
        while self.0.pop_front_if(|record| push(record)).is_some() {}
    }

    pub fn add(&mut self, record: &raw::Completion) {
        self.0.push_back(*record);
    }
}

impl Table {
    /// Takes a completion from the engine, and calls `enqueue` if it is for a queue.
    #[inline]
    pub fn route(&mut self, record: &raw::Completion, enqueue: impl FnOnce(&raw::Completion)) {
        let Some(slot) = self.slots.get(record.context) else { return enqueue(record) };
        if slot.entry.route == Route::Queue && matches!(slot.kin, Kin::None) {
            slot.note(record);
            slot.queued += 1;
            return enqueue(record);
        }
        if let Some(record) = self.route_elsewhere(*record) {
            enqueue(&record);
        }
    }

    fn route_elsewhere(&mut self, record: raw::Completion) -> Option<raw::Completion> {
        let record = self.pass_between_kin(record);
        let (id, slot) = (record.context, self.slots.get(record.context)?);
        slot.note(&record);
        match slot.entry.route {
            Route::Quiet if record.fault.is_none() => self.retire(id),
            Route::Queue | Route::Quiet => {
                slot.queued += 1;
                return Some(record);
            }
            Route::Caller => {
                slot.outcome = Some(record);
                slot.waker.iter().for_each(|waker| waker.wake_by_ref());
            }
            Route::Abandoned => {
                slot.outcome = Some(record);
                self.end_abandoned(id);
            }
        }
        None
    }
}
