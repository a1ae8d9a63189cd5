//! The ring format of Soft-RoCE, the Linux kernel's software RDMA device.
//!
//! Each ring is a header with its geometry and two indices, and then slots in host byte order. The other side is a
//! CPU, so release and acquire order them. The doorbells are system calls.
#![allow(unsafe_code)]

pub(crate) mod abi;
mod window;

use core::sync::atomic::{AtomicU32, Ordering};

use zerocopy::FromZeros;

use self::abi::{Dma, ReceiveEntry, RingHeader, SendEntry, Sge, WorkCompletion};
use super::copy::copy_short;
use super::queue::{
    BadLayout, Completion, CompletionFormat, Doorbell, Outcome, Payload, Request, Segment, Status, WindowRequest,
    WorkFormat,
};

/// One ring that the kernel has mapped for us.
#[derive(Debug)]
pub struct Ring {
    header: *mut RingHeader,
    slot_shift: u32,
    mask: u32,
}

// SAFETY: the mapping belongs to no thread.
unsafe impl Send for Ring {}

impl Ring {
    /// The ring in the `len` bytes at `start`.
    ///
    /// # Safety
    /// They must stay mapped while the ring lives, and nothing but the device may use them.
    ///
    /// # Errors
    /// If the header describes slots that do not fit.
    pub unsafe fn new(start: *mut u8, len: usize) -> Result<Self, BadLayout> {
        let room = len.checked_sub(size_of::<RingHeader>()).ok_or(BadLayout)?;
        if !start.cast::<u64>().is_aligned() {
            return Err(BadLayout);
        }
        let header = start.cast::<RingHeader>();
        // SAFETY: the header is mapped, and these two fields never change.
        let (slot_shift, mask) = unsafe { ((*header).log2_elem_size, (*header).index_mask) };
        let slots = u64::from(mask) + 1;
        let fits = (3..=16).contains(&slot_shift) && slots << slot_shift <= room as u64;
        (fits && slots.is_power_of_two()).then_some(Self { header, slot_shift, mask }).ok_or(BadLayout)
    }

    fn slot_size(&self) -> usize {
        1 << self.slot_shift
    }

    #[inline]
    fn slot<T>(&self, position: u32) -> *mut T {
        self.header.wrapping_add(1).wrapping_byte_add(((position & self.mask) as usize) << self.slot_shift).cast()
    }

    #[inline]
    fn producer(&self) -> &AtomicU32 {
        // SAFETY: the header is mapped, and both sides access the index atomically.
        unsafe { AtomicU32::from_ptr(&raw mut (*self.header).producer_index) }
    }

    #[inline]
    fn consumer(&self) -> &AtomicU32 {
        // SAFETY: as for the producer's index.
        unsafe { AtomicU32::from_ptr(&raw mut (*self.header).consumer_index) }
    }

    #[inline]
    fn publish(&self, end: u32) {
        // Release: the kernel must find the slots written.
        self.producer().store(end & self.mask, Ordering::Release);
    }
}

/// The send and receive rings of a queue pair.
#[derive(Debug)]
pub struct Work<D> {
    send: Ring,
    receive: Option<Receives>,
    max_inline: usize,
    doorbell: D,
}

impl<D: Doorbell> Work<D> {
    /// Takes two unused rings. `max_inline` is what the queue pair was created with.
    ///
    /// # Errors
    /// If their slots are too small.
    pub fn new(send: Ring, receive: Ring, max_inline: usize, doorbell: D) -> Result<Self, BadLayout> {
        Self::from_rings(send, Some(receive), max_inline, doorbell)
    }

    /// A queue pair whose receives are shared has no ring for them.
    pub(crate) fn from_rings(
        send: Ring,
        receive: Option<Ring>,
        max_inline: usize,
        doorbell: D,
    ) -> Result<Self, BadLayout> {
        let receive = receive.map(|ring| Receives::new(ring, 0)).transpose()?;
        let fits = send.slot_size().saturating_sub(size_of::<SendEntry>()) >= max_inline.max(size_of::<Sge>());
        fits.then_some(Self { send, receive, max_inline, doorbell }).ok_or(BadLayout)
    }
}

/// The receive ring of a queue pair, or a shared one.
#[derive(Debug)]
pub(crate) struct Receives(Ring);

impl Receives {
    pub(crate) fn new(ring: Ring, least: u32) -> Result<Self, BadLayout> {
        let fits = ring.slot_size() >= size_of::<ReceiveEntry>() + size_of::<Sge>() && ring.mask >= least;
        fits.then_some(Self(ring)).ok_or(BadLayout)
    }

    /// # Safety
    /// As for [`WorkFormat::write_receive`].
    #[inline]
    pub(crate) unsafe fn write(&mut self, position: u32, id: u64, buffer: Segment) {
        let slot = self.0.slot::<ReceiveEntry>(position);
        // SAFETY: the slot is free, and `new` checked that an entry and a segment fit in it.
        unsafe {
            slot.write(ReceiveEntry { wr_id: id, reserved: [0; 2], dma: Dma::of(buffer.len, 1) });
            slot.add(1).cast::<Sge>().write(buffer.into());
        }
        self.0.publish(position.wrapping_add(1));
    }
}

impl Request<'_> {
    /// The opcode in the numbering of the verbs API.
    #[inline]
    pub(crate) fn verbs_opcode(&self) -> u32 {
        match self {
            Self::Write { .. } => abi::IBV_WR_RDMA_WRITE,
            Self::Send { immediate: None, .. } => abi::IBV_WR_SEND,
            Self::Send { .. } => abi::IBV_WR_SEND_WITH_IMM,
            Self::Read { .. } => abi::IBV_WR_RDMA_READ,
        }
    }
}

impl Dma {
    #[inline]
    fn of(len: u32, segments: u32) -> Self {
        Self { length: len, resid: len, num_sge: segments, ..Self::new_zeroed() }
    }
}

impl From<Segment> for Sge {
    #[inline]
    fn from(segment: Segment) -> Self {
        Self { addr: segment.address, length: segment.len, lkey: segment.key }
    }
}

impl<D: Doorbell> WorkFormat for Work<D> {
    // One slot of each ring stays empty.
    fn send_slots(&self) -> u32 {
        self.send.mask
    }

    #[inline]
    fn receive_slots(&self) -> u32 {
        self.receive.as_ref().map_or(0, |receives| receives.0.mask)
    }

    #[inline]
    fn max_inline(&self) -> usize {
        self.max_inline
    }

    #[inline(always)]
    unsafe fn write_send(&mut self, position: u32, request: &Request<'_>, signal: bool) {
        let slot = self.send.slot::<SendEntry>(position);
        let remote = request.remote().unwrap_or_default();
        // SAFETY: the slot is free, and `new` checked that an entry and a segment or `max_inline` bytes fit in it.
        unsafe {
            let (dma, flags) = match request.payload() {
                Payload::Inline(bytes) => {
                    copy_short(bytes, slot.add(1).cast());
                    (Dma::of(bytes.len() as u32, 0), abi::IBV_SEND_INLINE)
                }
                Payload::Registered(segment) => {
                    slot.add(1).cast::<Sge>().write(segment.into());
                    (Dma::of(segment.len, 1), 0)
                }
            };
            slot.write(SendEntry {
                wr_id: position.into(),
                opcode: request.verbs_opcode(),
                send_flags: flags | if signal { abi::IBV_SEND_SIGNALED } else { 0 },
                imm_data: request.immediate().unwrap_or(0).to_be(),
                remote_addr: remote.address,
                rkey: remote.key,
                iova: remote.address,
                dma,
                ..SendEntry::new_zeroed()
            });
        }
    }

    unsafe fn write_window(&mut self, position: u32, request: &WindowRequest) -> bool {
        let slot = self.send.slot::<SendEntry>(position);
        // SAFETY: the slot is free and holds a send entry, with whose start a window's entry overlaps.
        unsafe {
            slot.write(SendEntry::new_zeroed());
            slot.cast::<abi::WindowEntry>().write(window::entry(position, request));
        }
        true
    }

    #[inline]
    unsafe fn ring(&mut self, end: u32) -> Result<(), Status> {
        self.send.publish(end);
        self.doorbell.ring([0; 8])
    }

    #[inline]
    unsafe fn write_receive(&mut self, position: u32, buffer: Segment) -> Result<(), Status> {
        // SAFETY: the terms are the same.
        unsafe { self.receive.as_mut().ok_or(Status::Device)?.write(position, position.into(), buffer) };
        Ok(())
    }
}

/// A completion ring.
#[derive(Debug)]
pub struct Completions<D> {
    ring: Ring,
    next: u32,
    arm: D,
}

impl<D: Doorbell> Completions<D> {
    /// Takes an unused ring. Ringing `arm` must ask the kernel for an event.
    ///
    /// # Errors
    /// If its slots are too small.
    pub fn new(ring: Ring, arm: D) -> Result<Self, BadLayout> {
        (ring.slot_size() >= size_of::<WorkCompletion>()).then_some(Self { ring, next: 0, arm }).ok_or(BadLayout)
    }

    #[inline]
    pub(crate) fn take_entry(&mut self) -> Option<WorkCompletion> {
        // Acquire: pairs with the kernel's release of the entry.
        if self.ring.producer().load(Ordering::Acquire) & self.ring.mask == self.next {
            return None;
        }
        // SAFETY: the slot holds an entry, which the kernel leaves alone until the index passes it.
        let entry = unsafe { self.ring.slot::<WorkCompletion>(self.next).read() };
        self.next = self.next.wrapping_add(1) & self.ring.mask;
        // Release: the entry is read before the kernel may overwrite it.
        self.ring.consumer().store(self.next, Ordering::Release);
        Some(entry)
    }
}

impl<D: Doorbell> CompletionFormat for Completions<D> {
    #[inline]
    fn take(&mut self) -> Option<Completion> {
        self.take_entry().map(|entry| entry.decode())
    }

    fn request_event(&mut self) -> Result<(), Status> {
        self.arm.ring([0; 8])
    }
}

impl WorkCompletion {
    #[inline]
    pub(crate) fn decode(&self) -> Completion {
        let outcome = match self.status {
            abi::IBV_WC_SUCCESS if self.opcode == abi::IBV_WC_RECV => Outcome::Received {
                len: self.byte_len,
                immediate: (self.wc_flags & abi::IBV_WC_WITH_IMM != 0).then_some(u32::from_be(self.imm_data)),
            },
            // A write with an immediate word uses up a buffer but does not fill it. That may hold another peer's bytes.
            abi::IBV_WC_SUCCESS if self.opcode & abi::IBV_WC_RECV != 0 => Outcome::Failed(Status::Device),
            abi::IBV_WC_SUCCESS => Outcome::Sent { position: self.wr_id as u16 },
            abi::IBV_WC_LOC_LEN_ERR => Outcome::Failed(Status::Length),
            abi::IBV_WC_LOC_PROT_ERR | abi::IBV_WC_LOC_ACCESS_ERR => Outcome::Failed(Status::Protection),
            abi::IBV_WC_WR_FLUSH_ERR => Outcome::Failed(Status::Flushed),
            abi::IBV_WC_REM_ACCESS_ERR => Outcome::Failed(Status::RemoteAccess),
            abi::IBV_WC_REM_INV_REQ_ERR | abi::IBV_WC_REM_OP_ERR => Outcome::Failed(Status::RemoteFailure),
            abi::IBV_WC_RETRY_EXC_ERR => Outcome::Failed(Status::NoAnswer),
            abi::IBV_WC_RNR_RETRY_EXC_ERR => Outcome::Failed(Status::NoReceive),
            _ => Outcome::Failed(Status::Device),
        };
        Completion { queue_pair: self.qp_num, outcome }
    }
}
