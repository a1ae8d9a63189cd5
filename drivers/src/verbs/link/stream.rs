//! A byte stream made of sends into posted buffers.
//!
//! A send with bytes costs a credit, which the receiver returns once it has consumed them and posted the buffer again.
//! Credits travel as each send's immediate word. A send with no bytes is free, but must carry at least [`GRANT`]
//! credits, so that only [`CREDIT_LIMIT`] / [`GRANT`] of them can be on their way: that many spare buffers are
//! posted.
//!
//! Bytes are taken only when a credit, a buffer and a slot are at hand. So after a flush all of them are with the
//! device, and reach the peer with no further call.
#![allow(unsafe_code)]

use heapless::Deque;
use ringfab_core::link::Inbound;

use super::buffers::{Buffers, Slot};
use super::carrier::{Carrier, Confirmation};
use super::{Failure, Posting};
use crate::verbs::{Payload, Request};

pub(in crate::verbs) const BUFFER: usize = 8 * 1024;
pub(in crate::verbs) const CREDIT_LIMIT: u32 = 28;
pub(in crate::verbs) const GRANT: u32 = 7;
pub(in crate::verbs) const RECEIVE_BUFFERS: usize = 32;
const _: () = assert!((CREDIT_LIMIT + CREDIT_LIMIT / GRANT) as usize <= RECEIVE_BUFFERS);

struct Arrival {
    buffer: Slot,
    len: usize,
}

/// The stream of version 1, in buffers of its own, as firmware has it.
pub(in crate::verbs) struct Stream {
    buffers: Buffers,

    arrived: Deque<Arrival, { CREDIT_LIMIT as usize }>,
    /// How much of the first arrival is consumed.
    consumed: usize,
    /// Credits that the peer has not been told of.
    owed: u32,

    credits: u32,
    /// How far the open send buffer is filled.
    filled: usize,
    confirmation: Confirmation,
}

impl Stream {
    pub(super) fn new(buffers: Buffers) -> Self {
        Self {
            buffers,
            arrived: Deque::new(),
            consumed: 0,
            owed: 0,
            credits: 0,
            filled: 0,
            confirmation: Confirmation::default(),
        }
    }

    pub(super) fn post_receives(&mut self, rings: &mut (impl Posting + ?Sized)) -> Result<(), Failure> {
        self.buffers.post_receives(rings)
    }

    /// The dialler is the last to be ready. It starts with full credit, and the other side with none: so the first
    /// grant also says that its queue pair can receive.
    pub(in crate::verbs) fn start_as_dialler(&mut self) {
        (self.credits, self.owed) = (CREDIT_LIMIT, CREDIT_LIMIT);
    }
}

impl<R: Posting + ?Sized> Carrier<R> for Stream {
    fn arrive(&mut self, rings: &mut R, len: usize, credits: Option<u32>) -> Result<(), Failure> {
        let credits = credits.filter(|&credits| credits <= CREDIT_LIMIT - self.credits);
        let credits = credits.ok_or(Failure::Protocol("it returned credits that it did not owe"))?;
        let buffer = self.buffers.take_filled().filter(|_| len <= BUFFER);
        let buffer = buffer.ok_or(Failure::Protocol("it sent more than a buffer holds"))?;
        match len {
            0 if credits < GRANT => return Err(Failure::Protocol("it sent a needless empty message")),
            0 => self.buffers.give_back(rings, buffer)?,
            _ if self.arrived.len() as u32 + self.owed >= CREDIT_LIMIT => {
                return Err(Failure::Protocol("it sent without a credit"));
            }
            _ => _ = self.arrived.push_back(Arrival { buffer, len }),
        }
        self.credits += credits;
        Ok(())
    }

    fn has_input(&self) -> bool {
        !self.arrived.is_empty()
    }

    fn input(&self) -> Inbound<'_> {
        self.arrived.front().map_or(Inbound::EMPTY, |&Arrival { buffer, len }| {
            // SAFETY: the bytes are within the buffer, which is not posted again while this borrow lasts.
            unsafe { Inbound::shared(self.buffers.received(buffer).add(self.consumed), len - self.consumed) }
        })
    }

    fn consume(&mut self, rings: &mut R, count: usize) -> Result<(), Failure> {
        let Some(&Arrival { buffer, len }) = self.arrived.front() else { return Ok(()) };
        if count < len - self.consumed {
            self.consumed += count;
            return Ok(());
        }
        self.arrived.pop_front();
        self.consumed = 0;
        self.owed += 1;
        self.buffers.give_back(rings, buffer)
    }

    fn room(&self, rings: &R) -> usize {
        let is_open = self.filled > 0 || self.credits > 0 && self.buffers.can_open(rings) && rings.has_room_for(1);
        if is_open { BUFFER - self.filled } else { 0 }
    }

    fn append(&mut self, rings: &mut R, bytes: &[u8]) -> Result<usize, Failure> {
        let mut rest = bytes;
        while let count @ 1.. = rest.len().min(self.room(rings)) {
            // SAFETY: the open buffer has room for `count` bytes, and the device is done with it.
            unsafe { self.buffers.open().add(self.filled).copy_from(rest.as_ptr(), count) };
            self.filled += count;
            rest = &rest[count..];
            if self.filled == BUFFER {
                self.seal(rings)?;
            }
        }
        Ok(bytes.len() - rest.len())
    }

    fn seal(&mut self, rings: &mut R) -> Result<(), Failure> {
        let len = core::mem::take(&mut self.filled);
        if len == 0 {
            return Ok(());
        }
        self.credits -= 1;
        let immediate = Some(core::mem::take(&mut self.owed));
        if len <= rings.max_inline() {
            // SAFETY: the open buffer holds `len` bytes, which the post copies.
            let ticket = unsafe {
                let payload = Payload::Inline(core::slice::from_raw_parts(self.buffers.open(), len));
                rings.post(&Request::Send { payload, immediate }, false)
            }?;
            self.confirmation.note_bytes(ticket, false);
            return Ok(());
        }
        let (ticket, is_signalled) = self.buffers.send(rings, len, immediate)?;
        self.confirmation.note_bytes(ticket, is_signalled);
        Ok(())
    }

    fn flush(&mut self, rings: &mut R) -> Result<bool, Failure> {
        self.seal(rings)?;
        if self.owed >= GRANT && rings.has_room_for(1) {
            let grant =
                Request::Send { payload: Payload::Inline(&[]), immediate: Some(core::mem::take(&mut self.owed)) };
            // SAFETY: the request names no memory.
            unsafe { rings.post(&grant, false) }?;
        }
        Ok(self.owed < GRANT)
    }

    fn confirm(&mut self, rings: &mut R) -> Result<bool, Failure> {
        self.confirmation.ask(rings, self.filled == 0)
    }
}
