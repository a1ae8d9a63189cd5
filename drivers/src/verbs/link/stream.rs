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
use super::{Failure, Posting};
use crate::verbs::{Payload, Remote, Request, Ticket};

pub(in crate::verbs) const BUFFER: usize = 8 * 1024;
pub(in crate::verbs) const CREDIT_LIMIT: u32 = 28;
pub(in crate::verbs) const GRANT: u32 = 7;
pub(in crate::verbs) const RECEIVE_BUFFERS: usize = 32;
const _: () = assert!((CREDIT_LIMIT + CREDIT_LIMIT / GRANT) as usize <= RECEIVE_BUFFERS);

struct Arrival {
    buffer: Slot,
    len: usize,
}

pub(super) struct Stream {
    buffers: Buffers,

    arrived: Deque<Arrival, { CREDIT_LIMIT as usize }>,
    /// How much of the first arrival is consumed.
    consumed: usize,
    /// Credits that the peer has not been told of.
    owed: u32,

    credits: u32,
    /// How far the open send buffer is filled.
    filled: usize,
    /// The last send with bytes, and the last request known to have asked for a completion.
    last_bytes: Ticket,
    last_signal: Ticket,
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
            last_bytes: Ticket::default(),
            last_signal: Ticket::default(),
        }
    }

    pub(super) fn post_receives(&mut self, rings: &mut (impl Posting + ?Sized)) -> Result<(), Failure> {
        self.buffers.post_receives(rings)
    }

    /// The dialler is the last to be ready. It starts with full credit, and the other side with none: so the first
    /// grant also says that its queue pair can receive.
    pub(super) fn start_as_dialler(&mut self) {
        (self.credits, self.owed) = (CREDIT_LIMIT, CREDIT_LIMIT);
    }

    /// Takes note of a message, which is the peer's work and so is checked.
    pub(super) fn arrive(
        &mut self,
        rings: &mut (impl Posting + ?Sized),
        len: usize,
        credits: Option<u32>,
    ) -> Result<(), Failure> {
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

    pub(super) fn has_input(&self) -> bool {
        !self.arrived.is_empty()
    }

    pub(super) fn input(&self) -> Inbound<'_> {
        self.arrived.front().map_or(Inbound::EMPTY, |&Arrival { buffer, len }| {
            // SAFETY: the bytes are within the buffer, which is not posted again while this borrow lasts.
            unsafe { Inbound::shared(self.buffers.received(buffer).add(self.consumed), len - self.consumed) }
        })
    }

    pub(super) fn consume(&mut self, rings: &mut (impl Posting + ?Sized), count: usize) -> Result<(), Failure> {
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

    /// How many bytes the open buffer can still take; 0 if none can be opened.
    pub(super) fn room(&self, rings: &(impl Posting + ?Sized)) -> usize {
        let is_open = self.filled > 0 || self.credits > 0 && self.buffers.can_open(rings) && rings.has_room_for(1);
        if is_open { BUFFER - self.filled } else { 0 }
    }

    /// Adds as many of `bytes` as there is room for, and says how many. Full buffers are posted.
    pub(super) fn append(&mut self, rings: &mut (impl Posting + ?Sized), bytes: &[u8]) -> Result<usize, Failure> {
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

    /// Posts the open buffer, if it holds anything.
    pub(super) fn seal(&mut self, rings: &mut (impl Posting + ?Sized)) -> Result<(), Failure> {
        let len = core::mem::take(&mut self.filled);
        if len == 0 {
            return Ok(());
        }
        self.credits -= 1;
        let immediate = Some(core::mem::take(&mut self.owed));
        if len <= rings.max_inline() {
            // SAFETY: the open buffer holds `len` bytes, which the post copies.
            self.last_bytes = unsafe {
                let payload = Payload::Inline(core::slice::from_raw_parts(self.buffers.open(), len));
                rings.post(&Request::Send { payload, immediate }, false)
            }?;
            return Ok(());
        }
        let (ticket, is_signalled) = self.buffers.send(rings, len, immediate)?;
        self.last_bytes = ticket;
        if is_signalled {
            self.last_signal = ticket;
        }
        Ok(())
    }

    /// Posts the open buffer, and any credits worth a send of their own. `false` if those must wait for a slot.
    pub(super) fn flush(&mut self, rings: &mut (impl Posting + ?Sized)) -> Result<bool, Failure> {
        self.seal(rings)?;
        if self.owed >= GRANT && rings.has_room_for(1) {
            let grant =
                Request::Send { payload: Payload::Inline(&[]), immediate: Some(core::mem::take(&mut self.owed)) };
            // SAFETY: the request names no memory.
            unsafe { rings.post(&grant, false) }?;
        }
        Ok(self.owed < GRANT)
    }

    /// Whether the peer's device has acknowledged every posted byte. If not, sees to it that a completion will say so.
    pub(super) fn confirm(&mut self, rings: &mut (impl Posting + ?Sized)) -> Result<bool, Failure> {
        let is_confirmed = rings.is_done(self.last_bytes);
        if !is_confirmed && self.last_signal < self.last_bytes && self.filled == 0 && rings.has_room_for(1) {
            // An empty write needs no key, no credit and nothing of the peer's process.
            let marker = Request::Write { payload: Payload::Inline(&[]), to: Remote::default() };
            // SAFETY: the request names no memory.
            self.last_signal = unsafe { rings.post(&marker, true) }?;
        }
        Ok(is_confirmed)
    }
}
