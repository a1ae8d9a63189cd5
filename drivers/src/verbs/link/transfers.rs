//! The device's own reads and writes, in the order in which they were started.
#![allow(unsafe_code)]

use core::ops::Range;

use heapless::Deque;
use ringfab_core::link::Direction;

use super::{Failure, Posting};
use crate::verbs::{Payload, Remote, Request, Segment, Ticket};

pub(in crate::verbs) const MAX_TRANSFERS: usize = 16;

pub(in crate::verbs) fn overlap(a: &Range<usize>, b: &Range<usize>) -> bool {
    a.start < b.end && b.start < a.end
}

/// Local memory as our device knows it, for as long as `_hold` lives.
pub(in crate::verbs) struct Lease<H> {
    pub(in crate::verbs) address: u64,
    pub(in crate::verbs) key: u32,
    pub(in crate::verbs) _hold: H,
}

/// A transfer, or what is left to post of it.
pub(super) struct Active<H> {
    pub(super) direction: Direction,
    pub(super) local: Lease<H>,
    /// The processor's addresses of all of it.
    pub(super) bytes: Range<usize>,
    pub(super) remote: Remote,
    pub(super) left: u64,
    pub(super) ticket: u32,
    pub(super) last_request: Ticket,
}

pub(super) struct Transfers<H> {
    active: Deque<Active<H>, MAX_TRANSFERS>,
    /// How many of the first are posted whole.
    posted: usize,
    /// The most that one request may move.
    pub(super) piece: u32,
}

impl<H> Transfers<H> {
    pub(super) fn new() -> Self {
        Self { active: Deque::new(), posted: 0, piece: 0 }
    }

    pub(super) fn is_full(&self) -> bool {
        self.active.len() == MAX_TRANSFERS
    }

    pub(super) fn is_posted(&self) -> bool {
        self.posted == self.active.len()
    }

    /// Takes a transfer, for which there must be room.
    ///
    /// # Safety
    /// The local memory must stay valid until the transfer is finished or the queue pair is destroyed.
    pub(super) unsafe fn push(&mut self, transfer: Active<H>) {
        debug_assert!(!self.is_full());
        _ = self.active.push_back(transfer);
    }

    /// Posts as many pieces as fit, leaving a slot for the stream's open buffer.
    pub(super) fn advance(&mut self, rings: &mut (impl Posting + ?Sized)) -> Result<(), Failure> {
        while let Some(transfer) = self.active.get_mut(self.posted).filter(|_| rings.has_room_for(2)) {
            let len = transfer.left.min(self.piece.into());
            let local = Segment { address: transfer.local.address, len: len as u32, key: transfer.local.key };
            let request = match transfer.direction {
                Direction::Read => Request::Read { into: local, from: transfer.remote },
                Direction::Write => Request::Write { payload: Payload::Registered(local), to: transfer.remote },
            };
            let is_last = len == transfer.left;
            // SAFETY: the piece lies in the memory that `push` was promised.
            transfer.last_request = unsafe { rings.post(&request, is_last) }?;
            transfer.left -= len;
            transfer.local.address += len;
            transfer.remote.address += len;
            self.posted += usize::from(is_last);
        }
        Ok(())
    }

    pub(super) fn has_finished(&self, rings: &(impl Posting + ?Sized)) -> bool {
        self.posted > 0 && self.active.front().is_some_and(|first| rings.is_done(first.last_request))
    }

    pub(super) fn have_all_finished(&self, rings: &(impl Posting + ?Sized)) -> bool {
        self.is_posted() && self.active.back().is_none_or(|last| rings.is_done(last.last_request))
    }

    /// Whether a transfer that uses any of these bytes has yet to end.
    pub(super) fn touch(&self, rings: &(impl Posting + ?Sized), bytes: &Range<usize>) -> bool {
        let has_ended = |transfer: &Active<H>| transfer.left == 0 && rings.is_done(transfer.last_request);
        self.active.iter().any(|transfer| overlap(&transfer.bytes, bytes) && !has_ended(transfer))
    }

    pub(super) fn take_finished(&mut self, rings: &(impl Posting + ?Sized)) -> Option<u32> {
        if !self.has_finished(rings) {
            return None;
        }
        self.posted -= 1;
        self.active.pop_front().map(|transfer| transfer.ticket)
    }
}
