//! The buffers of a shared receive queue. Each is posted, or holds a message that a link has yet to consume.
//!
//! There are always as many as the links have claimed, and a link holds no more than its claim. So whatever the other
//! links do, a send that has a credit finds a buffer.
#![allow(unsafe_code)]

use std::io;
use std::sync::Arc;

use super::slab::Slab;
use crate::verbs::Status;
use crate::verbs::device::{Device, Piece, SharedQueues};
use crate::verbs::link::stream::BUFFER;

const STEP: u32 = 16;
/// A loss needs a message that is cut off halfway, so few of the queue pairs that end together cause one.
const MOST_SUSPECTED: u32 = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    /// Since the audit with this number began.
    Posted(u32),
    /// By the link with this seat.
    Held(u64),
}

/// A queue pair that is destroyed in the middle of a message may take that buffer with it, and no completion says so.
/// So a spare is kept for each, until the buffers that were posted then have come back, or are long overdue.
#[derive(Default)]
struct Losses {
    /// The buffers that the last audit did not see again. They are never reused: the device may yet fill them.
    missing: u32,
    suspected: u32,
    audit: u32,
    /// The suspicions that this audit settles, the buffers that it waits for, and the arrivals that it still allows.
    covered: u32,
    awaited: u32,
    patience: u32,
}

pub(super) struct Receives {
    slab: Slab,
    buffers: Vec<(Piece, Place)>,
    posted: u32,
    claimed: u32,
    losses: Losses,
}

impl Receives {
    pub(super) fn new(device: &Arc<dyn Device>) -> Self {
        Self { slab: Slab::new(device), buffers: Vec::new(), posted: 0, claimed: 0, losses: Losses::default() }
    }

    pub(super) fn count(&self) -> u32 {
        self.buffers.len() as u32
    }

    /// How many buffers it takes to serve `more` claims.
    pub(super) fn needed_for(&self, more: u32) -> u32 {
        self.claimed + self.losses.missing + self.losses.suspected + more
    }

    /// Claims `more` buffers, growing to at most `capacity`.
    pub(super) fn claim(&mut self, queues: &mut dyn SharedQueues, more: u32, capacity: u32) -> io::Result<()> {
        if self.needed_for(more) > capacity.max(self.count()) {
            return Err(io::Error::new(io::ErrorKind::QuotaExceeded, "the shared receive queue is full"));
        }
        while self.count() < self.needed_for(more) {
            for memory in self.slab.grow(STEP.min(capacity - self.count()))? {
                self.buffers.push((memory, Place::Held(0)));
                self.post(queues, self.count() - 1).map_err(io::Error::other)?;
            }
        }
        self.claimed += more;
        Ok(())
    }

    /// Claims up to `wish` buffers, and says how many.
    pub(super) fn borrow(&mut self, queues: &mut dyn SharedQueues, wish: u32, capacity: u32) -> u32 {
        if !self.slab.is_pausing() && self.claim(queues, wish, capacity).is_ok() {
            return wish;
        }
        let spare = self.count().saturating_sub(self.needed_for(0)).min(wish);
        self.claimed += spare;
        spare
    }

    pub(super) fn release(&mut self, count: u32) {
        self.claimed -= count;
    }

    pub(super) fn post(&mut self, queues: &mut dyn SharedQueues, index: u32) -> Result<(), Status> {
        let (memory, place) = &mut self.buffers[index as usize];
        *place = Place::Posted(self.losses.audit);
        self.posted += 1;
        // SAFETY: the queue holds all buffers. This one is not read until its completion, and outlives the queue.
        unsafe { queues.post_receive(index, memory.segment(BUFFER)) }
    }

    /// Takes note of a completion. `None` if no such buffer is posted.
    pub(super) fn fill(&mut self, index: u32, seat: u64) -> Option<Piece> {
        let (memory, place) = self.buffers.get_mut(index as usize)?;
        let (Place::Posted(audit), losses) = (*place, &mut self.losses) else { return None };
        *place = Place::Held(seat);
        self.posted -= 1;
        if losses.covered > 0 {
            losses.awaited -= u32::from(audit != losses.audit);
            losses.patience -= 1;
            if losses.awaited == 0 || losses.patience == 0 {
                losses.suspected -= std::mem::take(&mut losses.covered);
                losses.missing = losses.awaited;
            }
        }
        let memory = *memory;
        self.start_audit();
        Some(memory)
    }

    fn start_audit(&mut self) {
        let (patience, losses) = (2 * self.count(), &mut self.losses);
        if losses.covered == 0 && losses.suspected > 0 && self.posted > 0 {
            let audit = losses.audit.wrapping_add(1);
            *losses = Losses { audit, covered: losses.suspected, awaited: self.posted, patience, ..*losses };
        }
    }

    /// Posts again all that a link held, whose queue pair is destroyed.
    pub(super) fn vacate(&mut self, queues: &mut dyn SharedQueues, seat: u64) -> Result<(), Status> {
        self.losses.suspected = (self.losses.suspected + 1).min(MOST_SUSPECTED);
        self.start_audit();
        (0..self.count()).try_for_each(|index| match self.buffers[index as usize].1 == Place::Held(seat) {
            true => self.post(queues, index),
            false => Ok(()),
        })
    }
}
