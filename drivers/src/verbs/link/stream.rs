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

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use ringfab_core::link::Inbound;

use super::Failure;
use crate::os::Mapping;
use crate::verbs::device::{Access, Device, RECEIVE_DEPTH, Registration, Rings};
use crate::verbs::{Payload, Remote, Request, Segment, Ticket};

pub(in crate::verbs) const BUFFER: usize = 8 * 1024;
pub(in crate::verbs) const CREDIT_LIMIT: u32 = 28;
pub(in crate::verbs) const GRANT: u32 = 7;
const RECEIVE_BUFFERS: usize = RECEIVE_DEPTH as usize;
const _: () = assert!(CREDIT_LIMIT + CREDIT_LIMIT / GRANT <= RECEIVE_DEPTH);
const SEND_BUFFERS: usize = 16;
/// Every so many send buffers ask for a completion, so that a sender that runs out of them gets some back.
const SIGNAL_EVERY: usize = 4;

struct Arrival {
    buffer: usize,
    len: usize,
}

pub(super) struct Stream {
    registration: Registration,
    /// The receive buffers, and then the send buffers.
    memory: Mapping,

    /// Receive buffers in the order in which the device fills them.
    posted: VecDeque<usize>,
    arrived: VecDeque<Arrival>,
    /// How much of the first arrival is consumed.
    consumed: usize,
    /// Credits that the peer has not been told of.
    owed: u32,

    credits: u32,
    /// The send buffer that is being filled, and how far.
    open: usize,
    filled: usize,
    /// The last send from each send buffer.
    sends: [Ticket; SEND_BUFFERS],
    /// The last send with bytes, and the last request known to have asked for a completion.
    last_bytes: Ticket,
    last_signal: Ticket,
}

impl Stream {
    pub(super) fn new(device: &Arc<dyn Device>) -> io::Result<Self> {
        let len = (RECEIVE_BUFFERS + SEND_BUFFERS) * BUFFER;
        let memory = Mapping::private(len)?;
        Ok(Self {
            // SAFETY: the memory is dropped after the registration.
            registration: unsafe { Registration::new(device, memory.start().as_ptr(), len, Access::LocalWrite) }?,
            memory,
            posted: VecDeque::with_capacity(RECEIVE_BUFFERS),
            arrived: VecDeque::with_capacity(RECEIVE_BUFFERS),
            consumed: 0,
            owed: 0,
            credits: 0,
            open: 0,
            filled: 0,
            sends: Default::default(),
            last_bytes: Ticket::default(),
            last_signal: Ticket::default(),
        })
    }

    pub(super) fn post_receives(&mut self, rings: &mut dyn Rings) -> Result<(), Failure> {
        (0..RECEIVE_BUFFERS).try_for_each(|buffer| self.post_receive(rings, buffer))
    }

    /// The dialler is the last to be ready. It starts with full credit, and the other side with none: so the first
    /// grant also says that its queue pair can receive.
    pub(super) fn start_as_dialler(&mut self) {
        (self.credits, self.owed) = (CREDIT_LIMIT, CREDIT_LIMIT);
    }

    fn start_of(&self, buffer: usize) -> *mut u8 {
        self.memory.start().as_ptr().wrapping_add(buffer * BUFFER)
    }

    fn segment(&self, buffer: usize, len: usize) -> Segment {
        self.registration.segment(self.start_of(buffer).expose_provenance() as u64, len as u32)
    }

    fn post_receive(&mut self, rings: &mut dyn Rings, buffer: usize) -> Result<(), Failure> {
        // SAFETY: the buffer is not read until its completion, and outlives the queue pair.
        unsafe { rings.post_receive(self.segment(buffer, BUFFER)) }?;
        self.posted.push_back(buffer);
        Ok(())
    }

    /// Takes note of a message, which is the peer's work and so is checked.
    pub(super) fn arrive(&mut self, rings: &mut dyn Rings, len: usize, credits: Option<u32>) -> Result<(), Failure> {
        let credits = credits.filter(|&credits| credits <= CREDIT_LIMIT - self.credits);
        let credits = credits.ok_or(Failure::Protocol("it returned credits that it did not owe"))?;
        let buffer = self.posted.pop_front().filter(|_| len <= BUFFER);
        let buffer = buffer.ok_or(Failure::Protocol("it sent more than a buffer holds"))?;
        match len {
            0 if credits < GRANT => return Err(Failure::Protocol("it sent a needless empty message")),
            0 => self.post_receive(rings, buffer)?,
            _ if self.arrived.len() as u32 + self.owed >= CREDIT_LIMIT => {
                return Err(Failure::Protocol("it sent without a credit"));
            }
            _ => self.arrived.push_back(Arrival { buffer, len }),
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
            unsafe { Inbound::shared(self.start_of(buffer).add(self.consumed), len - self.consumed) }
        })
    }

    pub(super) fn consume(&mut self, rings: &mut dyn Rings, count: usize) -> Result<(), Failure> {
        let Some(&Arrival { buffer, len }) = self.arrived.front() else { return Ok(()) };
        if count < len - self.consumed {
            self.consumed += count;
            return Ok(());
        }
        self.arrived.pop_front();
        self.consumed = 0;
        self.owed += 1;
        self.post_receive(rings, buffer)
    }

    /// How many bytes the open buffer can still take; 0 if none can be opened.
    pub(super) fn room(&self, rings: &dyn Rings) -> usize {
        let is_open =
            self.filled > 0 || self.credits > 0 && rings.is_done(self.sends[self.open]) && rings.has_room_for(1);
        if is_open { BUFFER - self.filled } else { 0 }
    }

    /// Adds as many of `bytes` as there is room for, and says how many. Full buffers are posted.
    pub(super) fn append(&mut self, rings: &mut dyn Rings, bytes: &[u8]) -> Result<usize, Failure> {
        let mut rest = bytes;
        while let count @ 1.. = rest.len().min(self.room(rings)) {
            // SAFETY: the open buffer has room for `count` bytes, and the device is done with it.
            unsafe { self.start_of(RECEIVE_BUFFERS + self.open).add(self.filled).copy_from(rest.as_ptr(), count) };
            self.filled += count;
            rest = &rest[count..];
            if self.filled == BUFFER {
                self.seal(rings)?;
            }
        }
        Ok(bytes.len() - rest.len())
    }

    /// Posts the open buffer, if it holds anything.
    pub(super) fn seal(&mut self, rings: &mut dyn Rings) -> Result<(), Failure> {
        let (buffer, len) = (RECEIVE_BUFFERS + self.open, std::mem::take(&mut self.filled));
        if len == 0 {
            return Ok(());
        }
        self.credits -= 1;
        let immediate = Some(std::mem::take(&mut self.owed));
        if len <= rings.max_inline() {
            // SAFETY: the open buffer holds `len` bytes, which the post copies.
            self.last_bytes = unsafe {
                let payload = Payload::Inline(std::slice::from_raw_parts(self.start_of(buffer), len));
                rings.post(&Request::Send { payload, immediate }, false)
            }?;
            return Ok(());
        }
        let payload = Payload::Registered(self.segment(buffer, len));
        let signal = self.open % SIGNAL_EVERY == SIGNAL_EVERY - 1;
        // SAFETY: `room` does not reopen the buffer until this ticket is done, and it outlives the queue pair.
        self.last_bytes = unsafe { rings.post(&Request::Send { payload, immediate }, signal) }?;
        if signal {
            self.last_signal = self.last_bytes;
        }
        self.sends[self.open] = self.last_bytes;
        self.open = (self.open + 1) % SEND_BUFFERS;
        Ok(())
    }

    /// Posts the open buffer, and any credits worth a send of their own. `false` if those must wait for a slot.
    pub(super) fn flush(&mut self, rings: &mut dyn Rings) -> Result<bool, Failure> {
        self.seal(rings)?;
        if self.owed >= GRANT && rings.has_room_for(1) {
            let grant =
                Request::Send { payload: Payload::Inline(&[]), immediate: Some(std::mem::take(&mut self.owed)) };
            // SAFETY: the request names no memory.
            unsafe { rings.post(&grant, false) }?;
        }
        Ok(self.owed < GRANT)
    }

    /// Whether the peer's device has acknowledged every posted byte. If not, sees to it that a completion will say so.
    pub(super) fn confirm(&mut self, rings: &mut dyn Rings) -> Result<bool, Failure> {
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
