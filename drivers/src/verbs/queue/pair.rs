//! The producer's side of a reliable queue pair.
#![allow(unsafe_code)]

use core::fmt;

use super::{Outcome, Payload, Request, Segment, Status, WindowRequest};
use crate::verbs::copy::SHORT;

/// A completion names its request by 16 bits, which must tell all those in the ring apart.
const MAX_SEND_SLOTS: u32 = 1 << 15;

/// How one kind of device lays out work requests and is told of them.
///
/// A position counts slots from the ring's creation, and wraps at 2³².
pub trait WorkFormat {
    /// How many slots of the send ring can be in use at once.
    fn send_slots(&self) -> u32;

    /// How many receives can be posted at once.
    fn receive_slots(&self) -> u32;

    /// The longest [`Payload::Inline`].
    fn max_inline(&self) -> usize;

    /// How many slots `request` takes. None takes more than the longest inline write.
    fn slots_for(&self, _request: &Request<'_>) -> u32 {
        1
    }

    /// How many slots the longest inline write takes.
    fn max_slots(&self) -> u32 {
        1
    }

    /// How many slots the request that was written at `position` took.
    fn slots_at(&self, _position: u32) -> u32 {
        1
    }

    /// Writes `request` at `position`, asking for a completion if `signal` is set.
    ///
    /// # Safety
    /// The slots must be free, and the request must meet the terms of [`QueuePair::post`] and of `max_inline`.
    unsafe fn write_send(&mut self, position: u32, request: &Request<'_>, signal: bool);

    /// As `write_send`, and says whether the format has such requests.
    ///
    /// # Safety
    /// The slot must be free, and what the request names must be the device's.
    #[doc(hidden)]
    unsafe fn write_window(&mut self, _position: u32, _request: &WindowRequest) -> bool {
        false
    }

    /// Hands the send ring up to `end` to the device, and rings the doorbell.
    ///
    /// # Safety
    /// `end` must be the end of the last request written.
    ///
    /// # Errors
    /// If the device is gone.
    unsafe fn ring(&mut self, end: u32) -> Result<(), Status>;

    /// Writes a receive at `position` and hands it to the device.
    ///
    /// # Safety
    /// The slot must be the next one and free, and `buffer` must meet the terms of [`QueuePair::post_receive`].
    ///
    /// # Errors
    /// If the device is gone.
    unsafe fn write_receive(&mut self, position: u32, buffer: Segment) -> Result<(), Status>;
}

/// Names a posted request. The default names none, and is always done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(u64);

impl Ticket {
    /// The low bits of the position of the request's last slot.
    #[cfg(feature = "std")]
    pub(crate) fn last_position(self) -> u16 {
        (self.0 as u16).wrapping_sub(1)
    }
}

/// Why a queue pair did not take a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PostError {
    /// The ring is full: ring the doorbell, retire completions and try again.
    Full,
    /// The payload is longer than the ring allows inline, or 2 GiB or more.
    TooLong,
    /// The device is gone.
    Failed(Status),
}

impl fmt::Display for PostError {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Full => out.write_str("the ring is full"),
            Self::TooLong => out.write_str("the payload is too long for one request"),
            Self::Failed(status) => status.fmt(out),
        }
    }
}

impl core::error::Error for PostError {}

/// The send and receive rings of a reliable connection.
///
/// Requests are written straight into the ring, and the device hears of them at the next [`ring`](Self::ring).
/// About four in a ring's worth ask for a completion unbidden, so a full ring always empties again.
#[derive(Debug)]
pub struct QueuePair<F> {
    format: F,
    posted: u64,
    rung: u64,
    /// The position that `posted` may reach: the end of the last finished request, plus `slots`.
    limit: u64,
    /// A request that ends beyond this position asks for a completion.
    quiet_until: u64,
    slots: u32,
    quiet_slots: u32,
    receives_posted: u32,
    receives_done: u32,
}

impl<F: WorkFormat> QueuePair<F> {
    /// A queue pair whose rings have never been used.
    pub fn new(format: F) -> Self {
        let slots = format.send_slots().min(MAX_SEND_SLOTS);
        let quiet_slots = slots.saturating_sub(format.max_slots()) / 4;
        Self {
            format,
            posted: 0,
            rung: 0,
            limit: slots.into(),
            quiet_until: quiet_slots.into(),
            slots,
            quiet_slots,
            receives_posted: 0,
            receives_done: 0,
        }
    }

    /// The longest [`Payload::Inline`].
    #[inline]
    pub fn max_inline(&self) -> usize {
        self.format.max_inline()
    }

    /// Whether `requests` more of any size would fit in the send ring.
    #[inline]
    pub fn has_room_for(&self, requests: u32) -> bool {
        self.posted + u64::from(requests) * u64::from(self.format.max_slots()) <= self.limit
    }

    /// Adds a request to the send ring. Set `signal` to learn of its end without posting more.
    ///
    /// # Safety
    /// A [`Segment`] must stay valid, and must not be changed (for a read: or used), until the ticket is done or the
    /// queue pair is destroyed. Only the device's own completions for this queue pair may be retired.
    ///
    /// # Errors
    /// If the ring is full or the payload too long.
    #[inline(always)]
    pub unsafe fn post(&mut self, request: &Request<'_>, signal: bool) -> Result<Ticket, PostError> {
        // SAFETY: the caller's terms are those of both branches.
        let result = unsafe {
            match *request {
                // Knowing the range lets the compiler drop every other case from the path of short messages.
                Request::Send { payload: Payload::Inline(bytes), immediate } if !SHORT.contains(&bytes.len()) => {
                    self.post_other_inline(bytes, immediate, signal)
                }
                _ => self.post_any(request, signal),
            }
        };
        result.map(|()| Ticket(self.posted))
    }

    #[cold]
    #[inline(never)]
    unsafe fn post_other_inline(
        &mut self,
        bytes: &[u8],
        immediate: Option<u32>,
        signal: bool,
    ) -> Result<(), PostError> {
        // SAFETY: an inline payload borrows nothing.
        unsafe { self.post_any(&Request::Send { payload: Payload::Inline(bytes), immediate }, signal) }
    }

    #[inline(always)]
    unsafe fn post_any(&mut self, request: &Request<'_>, signal: bool) -> Result<(), PostError> {
        let fits = match request.payload() {
            Payload::Inline(bytes) => bytes.len() <= self.format.max_inline(),
            Payload::Registered(segment) => segment.len <= i32::MAX as u32,
        };
        if !fits {
            return Err(PostError::TooLong);
        }
        let position = self.posted;
        let end = position + u64::from(self.format.slots_for(request));
        if end > self.limit {
            return Err(PostError::Full);
        }
        let signal = signal || end > self.quiet_until;
        if signal {
            core::hint::cold_path();
            self.quiet_until = end + u64::from(self.quiet_slots);
        }
        self.posted = end;
        // SAFETY: the slots lie below `limit`, the length is checked, and the caller vouches for the memory.
        unsafe { self.format.write_send(position as u32, request, signal) };
        Ok(())
    }

    /// # Safety
    /// What the request names must be the device's, and the memory of a window must stay valid until that is shut.
    #[cfg(feature = "std")]
    pub(crate) unsafe fn post_window(&mut self, request: &WindowRequest) -> Result<Ticket, PostError> {
        if self.posted >= self.limit {
            return Err(PostError::Full);
        }
        // SAFETY: the slot lies below `limit`, and the caller vouches for the rest.
        if !unsafe { self.format.write_window(self.posted as u32, request) } {
            return Err(PostError::Failed(Status::Device));
        }
        self.posted += 1;
        Ok(Ticket(self.posted))
    }

    /// Tells the device of all requests posted since the last call, if any, with one doorbell.
    ///
    /// # Errors
    /// If the device is gone.
    #[inline]
    pub fn ring(&mut self) -> Result<(), Status> {
        if self.rung == self.posted {
            return Ok(());
        }
        self.rung = self.posted;
        // SAFETY: `posted` is the end of the last request.
        unsafe { self.format.ring(self.posted as u32) }
    }

    /// Offers a buffer for one message. Buffers are filled in the order of posting.
    ///
    /// # Safety
    /// The buffer must stay valid and unused until its completion, or until the queue pair is destroyed.
    ///
    /// # Errors
    /// If the ring is full, the buffer too long or the device gone.
    #[inline]
    pub unsafe fn post_receive(&mut self, buffer: Segment) -> Result<(), PostError> {
        if buffer.len > i32::MAX as u32 {
            return Err(PostError::TooLong);
        }
        if self.receives_posted.wrapping_sub(self.receives_done) >= self.format.receive_slots() {
            return Err(PostError::Full);
        }
        // SAFETY: the slot is the next one and free, and the caller vouches for the memory.
        unsafe { self.format.write_receive(self.receives_posted, buffer) }.map_err(PostError::Failed)?;
        self.receives_posted = self.receives_posted.wrapping_add(1);
        Ok(())
    }

    /// Frees the slots that a completion of this queue pair covers.
    ///
    /// # Errors
    /// The status of a failure, or [`Status::Device`] if no such work is outstanding.
    #[inline]
    pub fn retire(&mut self, outcome: Outcome) -> Result<(), Status> {
        match outcome {
            Outcome::Sent { position } => {
                let retired = self.retired();
                let start = retired + u64::from(position.wrapping_sub(retired as u16));
                let end = start + u64::from(self.format.slots_at(start as u32));
                if start >= self.rung || end > self.rung {
                    return Err(Status::Device);
                }
                self.limit = end + u64::from(self.slots);
            }
            Outcome::Received { .. } if self.receives_done == self.receives_posted => return Err(Status::Device),
            Outcome::Received { .. } => self.receives_done = self.receives_done.wrapping_add(1),
            Outcome::Failed(status) => return Err(status),
        }
        Ok(())
    }

    /// Whether a retired completion covers the request.
    #[inline]
    pub fn is_done(&self, ticket: Ticket) -> bool {
        ticket.0 <= self.retired()
    }

    #[inline]
    fn retired(&self) -> u64 {
        self.limit - u64::from(self.slots)
    }
}
