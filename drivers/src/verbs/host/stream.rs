//! A host's byte stream: sends into buffers that a [`Supply`](super::supply::Supply) provides, against [`Credits`].
//!
//! A lack of credits must not stall a sender. So a widest window's worth of bytes may wait here, in ordinary memory, until
//! credits come or they are [steered](super::steering) to the socket.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::io;

use ringfab_core::link::Inbound;

use super::credits::word::RESUMED;
use super::credits::{self, Credits};
use super::detour::Posted;
use super::supply::{Filled, HostRings};
use crate::verbs::link::buffers::SEND_BUFFERS;
use crate::verbs::link::carrier::{Carrier, Confirmation};
use crate::verbs::link::stream::{BUFFER, CREDIT_LIMIT};
use crate::verbs::link::{Failure, Posting};
use crate::verbs::{Payload, Request, Ticket};

const BACKLOG: usize = (CREDIT_LIMIT as usize - 1) * BUFFER;

struct Arrival {
    buffer: Filled,
    len: usize,
    follows_run: bool,
}

#[derive(Default)]
pub(in crate::verbs) struct HostStream {
    credits: Credits,
    features: u8,

    arrived: VecDeque<Arrival>,
    /// How much of the first arrival is consumed.
    consumed: usize,
    consumed_sends: u32,
    /// The run of records before the next arrival has ended.
    has_run_ended: bool,

    /// Taken, and not yet posted.
    unsent: VecDeque<u8>,
    /// They lack a credit, a buffer or a slot.
    is_stalled: bool,
    /// The latest sends from buffers, and the oldest of them.
    sends: [Ticket; SEND_BUFFERS],
    turn: usize,
    confirmation: Confirmation,
    posted: Posted,
    /// The latest bytes went by the socket.
    is_on_detour: bool,
}

impl HostStream {
    /// `window` is what the supply has buffers for.
    pub(super) fn new(window: u32) -> Self {
        Self { features: credits::features(window), ..Self::default() }
    }

    /// Sees to the buffers that this peer expects.
    pub(super) fn agree(&mut self, rings: &mut HostRings, peer_features: u8, is_dialler: bool) -> io::Result<()> {
        let window = match credits::is_elastic(peer_features) {
            true => rings.supply.window(),
            false => rings.supply.fix_window(&mut *rings.queues.rings).map(|()| CREDIT_LIMIT)?,
        };
        self.credits = Credits::new(window, peer_features, is_dialler);
        Ok(())
    }

    pub(super) fn posted(&self) -> Posted {
        self.posted
    }

    /// How many bytes the device could not take.
    pub(super) fn waiting(&self) -> usize {
        if self.is_stalled { self.unsent.len() } else { 0 }
    }

    pub(super) fn next_waiting(&self) -> &[u8] {
        self.unsent.as_slices().0
    }

    /// The socket has taken bytes, `count` of them from those that wait.
    pub(super) fn note_detour(&mut self, count: usize) {
        self.unsent.drain(..count);
        self.is_on_detour = true;
        if self.unsent.is_empty() {
            self.is_stalled = false;
            self.unsent.shrink_to(2 * BUFFER);
        }
    }

    pub(super) fn consumed_sends(&self) -> u32 {
        self.consumed_sends
    }

    /// Whether the next arrival waits for the end of a run of records.
    pub(super) fn awaits_end(&self) -> bool {
        !self.has_run_ended && self.arrived.front().is_some_and(|arrival| arrival.follows_run)
    }

    pub(super) fn note_end(&mut self) {
        self.has_run_ended = true;
    }

    fn can_post(&self, rings: &HostRings) -> bool {
        self.credits.can_spend() && rings.is_done(self.sends[self.turn]) && rings.has_room_for(1)
    }

    /// Posts at most a buffer's worth of bytes as one send, if it can.
    fn post(&mut self, rings: &mut HostRings, bytes: &[u8]) -> Result<bool, Failure> {
        if !self.credits.can_spend() || !rings.has_room_for(1) {
            return Ok(false);
        }
        let mut immediate = || {
            self.posted.sends = self.posted.sends.wrapping_add(1);
            self.posted.bytes += bytes.len() as u64;
            let mark = if std::mem::take(&mut self.is_on_detour) { RESUMED } else { 0 };
            Some(self.credits.spend(bytes.len() == BUFFER) | mark)
        };
        if bytes.len() <= rings.max_inline() {
            let request = Request::Send { payload: Payload::Inline(bytes), immediate: immediate() };
            // SAFETY: the post copies the bytes.
            self.confirmation.note_bytes(unsafe { rings.post(&request, false) }?, false);
            return Ok(true);
        }
        if !rings.is_done(self.sends[self.turn]) {
            return Ok(false);
        }
        let HostRings { queues, supply, .. } = rings;
        let sent = supply.send(self.turn, &mut |buffer| {
            let request =
                Request::Send { payload: Payload::Registered(buffer.segment(bytes.len())), immediate: immediate() };
            // SAFETY: the buffer is large enough, and the supply keeps it for this send. The completion frees it.
            unsafe {
                buffer.start.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
                queues.rings.post(&request, true)
            }
        });
        let Some(ticket) = sent.transpose()? else { return Ok(false) };
        self.sends[self.turn] = ticket;
        self.turn = (self.turn + 1) % supply.send_buffers();
        self.confirmation.note_bytes(ticket, true);
        Ok(true)
    }

    /// Posts what is unsent, for as long as that is at least `least` bytes.
    fn post_unsent(&mut self, rings: &mut HostRings, least: usize) -> Result<(), Failure> {
        let mut unsent = std::mem::take(&mut self.unsent);
        let mut result = Ok(());
        self.is_stalled = false;
        while unsent.len() >= least && !self.is_stalled {
            let len = unsent.len().min(BUFFER);
            if unsent.as_slices().0.len() < len {
                unsent.make_contiguous();
            }
            match self.post(rings, &unsent.as_slices().0[..len]) {
                Ok(true) => drop(unsent.drain(..len)),
                refused => (self.is_stalled, result) = (true, refused.map(drop)),
            }
        }
        if self.is_stalled {
            self.credits.note_waiting();
        } else if unsent.is_empty() {
            unsent.clear();
            unsent.shrink_to(2 * BUFFER);
        }
        self.unsent = unsent;
        result
    }

    /// Tells the supply of a window that has shrunk, or asks it for a wider one.
    fn settle_window(&mut self, rings: &mut HostRings, before: u32) {
        if self.credits.window() < before {
            rings.supply.narrow(self.credits.window());
        }
        if let Some(wish) = self.credits.take_wish() {
            self.credits.widen(rings.supply.widen(wish));
        }
    }
}

impl Carrier<HostRings> for HostStream {
    fn features(&self) -> u8 {
        self.features
    }

    fn arrive(&mut self, rings: &mut HostRings, len: usize, immediate: Option<u32>) -> Result<(), Failure> {
        let buffer = rings.supply.take_filled().filter(|_| len <= BUFFER);
        let buffer = buffer.ok_or(Failure::Protocol("it sent more than a buffer holds"))?;
        let window = self.credits.window();
        self.credits.arrive(len > 0, immediate)?;
        match len {
            0 => rings.give_back(buffer)?,
            _ => self.arrived.push_back(Arrival { buffer, len, follows_run: immediate.unwrap_or(0) & RESUMED != 0 }),
        }
        self.settle_window(rings, window);
        Ok(())
    }

    fn has_input(&self) -> bool {
        !self.arrived.is_empty() && !self.awaits_end()
    }

    fn input(&self) -> Inbound<'_> {
        self.arrived.front().filter(|_| !self.awaits_end()).map_or(Inbound::EMPTY, |Arrival { buffer, len, .. }| {
            // SAFETY: the bytes are within the buffer, which is not posted again while this borrow lasts.
            unsafe { Inbound::shared(buffer.memory.start.add(self.consumed), len - self.consumed) }
        })
    }

    fn consume(&mut self, rings: &mut HostRings, count: usize) -> Result<(), Failure> {
        let Some(Arrival { buffer, .. }) = self.arrived.pop_front_if(|first| count >= first.len - self.consumed) else {
            self.consumed += if self.has_input() { count } else { 0 };
            return Ok(());
        };
        (self.consumed, self.has_run_ended) = (0, false);
        self.consumed_sends = self.consumed_sends.wrapping_add(1);
        rings.give_back(buffer)?;
        let window = self.credits.window();
        self.credits.note_consumed();
        self.settle_window(rings, window);
        Ok(())
    }

    fn room(&self, rings: &HostRings) -> usize {
        let most = match self.unsent.len() {
            _ if self.credits.is_scarce() => BACKLOG,
            0 if !self.can_post(rings) => 0,
            _ => BUFFER,
        };
        most.saturating_sub(self.unsent.len())
    }

    fn append(&mut self, rings: &mut HostRings, bytes: &[u8]) -> Result<usize, Failure> {
        let mut rest = bytes;
        while let room @ 1.. = rest.len().min(self.room(rings)) {
            let count = room.min(BUFFER - self.unsent.len() % BUFFER);
            let (piece, is_whole) = (&rest[..count], count == BUFFER && self.unsent.is_empty());
            if !(is_whole && self.post(rings, piece)?) {
                self.unsent.extend(piece);
                if self.unsent.len() >= BUFFER {
                    self.post_unsent(rings, BUFFER)?;
                }
            }
            rest = &rest[count..];
        }
        Ok(bytes.len() - rest.len())
    }

    fn seal(&mut self, rings: &mut HostRings) -> Result<(), Failure> {
        if self.unsent.is_empty() { Ok(()) } else { self.post_unsent(rings, 1) }
    }

    fn flush(&mut self, rings: &mut HostRings) -> Result<bool, Failure> {
        if rings.supply.take_recall() {
            let window = self.credits.window();
            self.credits.recall();
            self.settle_window(rings, window);
        }
        self.seal(rings)?;
        while self.credits.has_news() && rings.has_room_for(1) {
            let news = Request::Send { payload: Payload::Inline(&[]), immediate: Some(self.credits.take_news()) };
            // SAFETY: the request names no memory.
            unsafe { rings.post(&news, false) }?;
        }
        Ok(self.unsent.is_empty() && !self.credits.has_news())
    }

    fn is_stalled(&self) -> bool {
        self.is_stalled || !self.unsent.is_empty() && !self.credits.can_spend()
    }

    fn held_back(&self) -> usize {
        self.unsent.len()
    }

    fn has_errand(&self, rings: &HostRings) -> bool {
        self.is_stalled || self.credits.has_news() || rings.supply.is_recalled()
    }

    fn confirm(&mut self, rings: &mut HostRings) -> Result<bool, Failure> {
        Ok(self.unsent.is_empty() && self.confirmation.ask(rings, true)?)
    }
}
