//! A link's private buffers, and which of them the device has. The memory belongs to the queue pair's owner.
#![allow(unsafe_code)]

use heapless::Deque;

use super::stream::{BUFFER, RECEIVE_BUFFERS};
use super::{Failure, Posting};
use crate::verbs::{Payload, Request, Segment, Ticket};

/// More are of no use.
pub(in crate::verbs) const SEND_BUFFERS: usize = 16;
/// Every so many send buffers ask for a completion, so that a sender that runs out of them gets some back.
const SIGNAL_EVERY: usize = 4;

/// Names a receive buffer.
#[derive(Clone, Copy)]
pub(super) struct Slot(u8);

pub(in crate::verbs) struct Buffers {
    /// The receive buffers, and then the send buffers.
    start: *mut u8,
    /// The same, for the device.
    address: u64,
    key: u32,
    /// Receive buffers in the order in which the device fills them.
    posted: Deque<Slot, RECEIVE_BUFFERS>,
    send_buffers: usize,
    /// The send buffer that is being filled.
    open: usize,
    /// The last send from each send buffer.
    sends: [Ticket; SEND_BUFFERS],
}

// SAFETY: the memory belongs to no thread.
unsafe impl Send for Buffers {}

impl Buffers {
    /// `None` if the memory does not hold the receive buffers and one more.
    ///
    /// # Safety
    /// `memory` must be the bytes at `start`, registered for local writes. They must stay so, and be used by nothing
    /// else, for as long as this is used and the queue pair lives.
    pub(in crate::verbs) unsafe fn new(start: *mut u8, memory: Segment) -> Option<Self> {
        let send_buffers = (memory.len as usize / BUFFER).saturating_sub(RECEIVE_BUFFERS).min(SEND_BUFFERS);
        let Segment { address, key, .. } = memory;
        (send_buffers > 0).then(|| Self {
            start,
            address,
            key,
            posted: Deque::new(),
            send_buffers,
            open: 0,
            sends: Default::default(),
        })
    }

    fn start_of(&self, buffer: usize) -> *mut u8 {
        self.start.wrapping_add(buffer * BUFFER)
    }

    fn segment(&self, buffer: usize, len: usize) -> Segment {
        Segment { address: self.address + (buffer * BUFFER) as u64, len: len as u32, key: self.key }
    }

    pub(super) fn post_receives(&mut self, rings: &mut (impl Posting + ?Sized)) -> Result<(), Failure> {
        (0..RECEIVE_BUFFERS as u8).try_for_each(|buffer| self.give_back(rings, Slot(buffer)))
    }

    /// The buffer that the latest completion of a receive is about.
    pub(super) fn take_filled(&mut self) -> Option<Slot> {
        self.posted.pop_front()
    }

    pub(super) fn received(&self, slot: Slot) -> *mut u8 {
        self.start_of(slot.0.into())
    }

    /// Posts a receive buffer that is not read any more.
    pub(super) fn give_back(&mut self, rings: &mut (impl Posting + ?Sized), slot: Slot) -> Result<(), Failure> {
        // SAFETY: the buffer is not read until its completion, and outlives the queue pair.
        unsafe { rings.post_receive(self.segment(slot.0.into(), BUFFER)) }?;
        // There is a place for each buffer.
        _ = self.posted.push_back(slot);
        Ok(())
    }

    /// Whether the device is done with the open send buffer.
    pub(super) fn can_open(&self, rings: &(impl Posting + ?Sized)) -> bool {
        rings.is_done(self.sends[self.open])
    }

    pub(super) fn open(&self) -> *mut u8 {
        self.start_of(RECEIVE_BUFFERS + self.open)
    }

    /// Sends the start of the open buffer, and goes on to the next. Also says whether that asked for a completion.
    pub(super) fn send(
        &mut self,
        rings: &mut (impl Posting + ?Sized),
        len: usize,
        immediate: Option<u32>,
    ) -> Result<(Ticket, bool), Failure> {
        let payload = Payload::Registered(self.segment(RECEIVE_BUFFERS + self.open, len));
        let next = if self.open + 1 == self.send_buffers { 0 } else { self.open + 1 };
        let signal = next % SIGNAL_EVERY == 0;
        // SAFETY: `can_open` keeps the buffer shut until this ticket is done, and it outlives the queue pair.
        let ticket = unsafe { rings.post(&Request::Send { payload, immediate }, signal) }?;
        self.sends[self.open] = ticket;
        self.open = next;
        Ok((ticket, signal))
    }
}
