//! The device's own reads and writes, in the order in which they were started.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::sync::Arc;

use ringfab_core::link::Direction;

use super::Failure;
use crate::verbs::device::{Registration, Rings};
use crate::verbs::{Payload, Remote, Request, Ticket};

pub(in crate::verbs) const MAX_TRANSFERS: usize = 16;

/// A transfer, or what is left to post of it.
pub(super) struct Active {
    pub(super) direction: Direction,
    pub(super) local: u64,
    pub(super) remote: Remote,
    pub(super) left: u64,
    pub(super) registration: Arc<Registration>,
    pub(super) ticket: u32,
    pub(super) last_request: Ticket,
}

pub(super) struct Transfers {
    active: VecDeque<Active>,
    /// How many of the first are posted whole.
    posted: usize,
    /// The most that one request may move.
    pub(super) piece: u32,
}

impl Transfers {
    pub(super) fn new() -> Self {
        Self { active: VecDeque::with_capacity(MAX_TRANSFERS), posted: 0, piece: 0 }
    }

    pub(super) fn is_full(&self) -> bool {
        self.active.len() == MAX_TRANSFERS
    }

    pub(super) fn is_posted(&self) -> bool {
        self.posted == self.active.len()
    }

    /// # Safety
    /// The local memory must stay valid until the transfer is finished or the queue pair is destroyed.
    pub(super) unsafe fn push(&mut self, transfer: Active) {
        self.active.push_back(transfer);
    }

    /// Posts as many pieces as fit, leaving a slot for the stream's open buffer.
    pub(super) fn advance(&mut self, rings: &mut dyn Rings) -> Result<(), Failure> {
        while let Some(transfer) = self.active.get_mut(self.posted).filter(|_| rings.has_room_for(2)) {
            let len = transfer.left.min(self.piece.into());
            let local = transfer.registration.segment(transfer.local, len as u32);
            let request = match transfer.direction {
                Direction::Read => Request::Read { into: local, from: transfer.remote },
                Direction::Write => Request::Write { payload: Payload::Registered(local), to: transfer.remote },
            };
            let is_last = len == transfer.left;
            // SAFETY: the piece lies in the memory that `push` was promised.
            transfer.last_request = unsafe { rings.post(&request, is_last) }?;
            transfer.left -= len;
            transfer.local += len;
            transfer.remote.address += len;
            self.posted += usize::from(is_last);
        }
        Ok(())
    }

    pub(super) fn has_finished(&self, rings: &dyn Rings) -> bool {
        self.posted > 0 && rings.is_done(self.active[0].last_request)
    }

    pub(super) fn have_all_finished(&self, rings: &dyn Rings) -> bool {
        self.is_posted() && self.active.back().is_none_or(|last| rings.is_done(last.last_request))
    }

    pub(super) fn take_finished(&mut self, rings: &dyn Rings) -> Option<u32> {
        if !self.has_finished(rings) {
            return None;
        }
        self.posted -= 1;
        self.active.pop_front().map(|transfer| transfer.ticket)
    }
}
