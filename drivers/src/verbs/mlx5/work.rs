//! Work entries. The send ring is made of 64-byte blocks; an entry is a run of 16-byte big-endian segments that starts
//! on a block and may wrap round the ring's end.
#![allow(unsafe_code)]

use crate::verbs::copy::copy_short;
use crate::verbs::queue::{BadLayout, Doorbell, Payload, Request, Segment, Status, WorkFormat, barrier};

const BLOCK: usize = 64;
const SEGMENT: usize = 16;
/// The most segments that a control segment can count.
const MAX_SEGMENTS: usize = 63;
const INLINE_HEADER: usize = 4;
const INLINE_FLAG: u32 = 1 << 31;
const WANTS_COMPLETION: u32 = 0x08;
/// Ends a receive entry that has room for more segments.
const LAST_SEGMENT: Segment = Segment { address: 0, len: 0, key: 0x100 };

const WRITE: u32 = 0x08;
const SEND: u32 = 0x0a;
const SEND_WITH_IMMEDIATE: u32 = 0x0b;
const READ: u32 = 0x10;

/// Where the rings of a queue pair are.
#[derive(Clone, Copy, Debug)]
pub struct WorkLayout {
    /// The queue pair's 24-bit number.
    pub number: u32,
    /// The send ring.
    pub send_ring: *mut u8,
    /// How many 64-byte blocks it has: a power of two.
    pub send_blocks: u32,
    /// The longest inline payload that the queue pair was created for.
    pub max_inline: usize,
    /// The receive ring.
    pub receive_ring: *mut u8,
    /// How many entries it has: a power of two.
    pub receive_entries: u32,
    /// The size of each: a power of two, from 16.
    pub receive_stride: u32,
    /// The doorbell record: the receive counter, and then the send counter.
    pub record: *mut [u32; 2],
}

/// The send and receive rings of a queue pair.
#[derive(Debug)]
pub struct Work<D> {
    layout: WorkLayout,
    block_mask: u32,
    /// The number, where a control segment has it.
    shifted_number: u64,
    /// The start of the newest entry, which is what the doorbell is rung with.
    newest: [u8; 8],
    doorbell: D,
}

// SAFETY: the rings belong to no thread.
unsafe impl<D: Send> Send for Work<D> {}

impl<D: Doorbell> Work<D> {
    /// Takes over unused rings. `doorbell` is the queue pair's BlueFlame register.
    ///
    /// # Safety
    /// The rings and the record must stay mapped while this lives, and nothing but the device may use them.
    ///
    /// # Errors
    /// If a size or an alignment is impossible.
    pub unsafe fn new(layout: WorkLayout, doorbell: D) -> Result<Self, BadLayout> {
        let sizes = [layout.send_blocks, layout.receive_entries, layout.receive_stride];
        let valid = sizes.iter().all(|size| size.is_power_of_two() && *size <= 1 << 15)
            && layout.receive_stride as usize >= SEGMENT
            && layout.number < 1 << 24
            && [layout.send_ring, layout.receive_ring].iter().all(|ring| ring.cast::<u64>().is_aligned())
            && layout.record.is_aligned();
        if !valid {
            return Err(BadLayout);
        }
        let longest_entry = (layout.send_blocks as usize * BLOCK).min(MAX_SEGMENTS * SEGMENT);
        let max_inline = layout.max_inline.min(longest_entry - 2 * SEGMENT - INLINE_HEADER);
        Ok(Self {
            layout: WorkLayout { max_inline, ..layout },
            block_mask: layout.send_blocks - 1,
            shifted_number: u64::from(layout.number) << 8,
            newest: [0; 8],
            doorbell,
        })
    }

    #[inline]
    fn block(&self, position: u32) -> *mut u8 {
        self.layout.send_ring.wrapping_add((position & self.block_mask) as usize * BLOCK)
    }

    /// # Safety
    /// The blocks that the bytes fall in must be free.
    #[inline(never)]
    unsafe fn copy_wrapping(&self, bytes: &[u8], to: *mut u8) {
        let to_end = self.block(self.block_mask).addr() + BLOCK - to.addr();
        let (first, wrapped) = bytes.split_at(bytes.len().min(to_end));
        // SAFETY: `first` ends with the ring, and `max_inline` is shorter than the ring.
        unsafe {
            to.copy_from_nonoverlapping(first.as_ptr(), first.len());
            self.layout.send_ring.copy_from_nonoverlapping(wrapped.as_ptr(), wrapped.len());
        }
    }

    /// Sets word 0 or 1 of the doorbell record.
    #[inline]
    fn set_record(&mut self, word: usize, counter: u32) {
        barrier::before_record();
        // SAFETY: the record is two mapped words.
        unsafe { self.layout.record.cast::<u32>().add(word).write_volatile((counter & 0xffff).to_be()) };
    }
}

/// Where the payload's segment starts: after the control segment, and the remote address if there is one.
#[inline]
fn payload_offset(request: &Request<'_>) -> usize {
    if request.remote().is_some() { 2 * SEGMENT } else { SEGMENT }
}

/// An empty payload gets no segment: the device would take a length of 0 for 2 GiB.
#[inline]
fn entry_len(request: &Request<'_>) -> usize {
    payload_offset(request)
        + match request.payload() {
            Payload::Inline([]) | Payload::Registered(Segment { len: 0, .. }) => 0,
            Payload::Inline(bytes) => INLINE_HEADER + bytes.len(),
            Payload::Registered(_) => SEGMENT,
        }
}

/// Rounds up in two instructions, where `div_ceil` guards against an overflow that cannot happen.
#[inline]
fn units(len: usize, unit: usize) -> u32 {
    (len.wrapping_add(unit - 1) / unit) as u32
}

#[inline]
fn data_segment(segment: Segment) -> [u64; 2] {
    [(u64::from(segment.len) << 32 | u64::from(segment.key)).to_be(), segment.address.to_be()]
}

impl<D: Doorbell> WorkFormat for Work<D> {
    fn send_slots(&self) -> u32 {
        self.layout.send_blocks
    }

    #[inline]
    fn receive_slots(&self) -> u32 {
        self.layout.receive_entries
    }

    #[inline]
    fn max_inline(&self) -> usize {
        self.layout.max_inline
    }

    #[inline]
    fn slots_for(&self, request: &Request<'_>) -> u32 {
        let len = entry_len(request);
        if len <= BLOCK { 1 } else { units(len, BLOCK) }
    }

    #[inline]
    fn max_slots(&self) -> u32 {
        (2 * SEGMENT + INLINE_HEADER + self.layout.max_inline).div_ceil(BLOCK) as u32
    }

    #[inline]
    fn slots_at(&self, position: u32) -> u32 {
        // SAFETY: the block is in the ring, which the device only reads.
        let segments = unsafe { self.block(position).add(7).read() };
        u32::from(segments).div_ceil((BLOCK / SEGMENT) as u32)
    }

    #[inline(always)]
    unsafe fn write_send(&mut self, position: u32, request: &Request<'_>, signal: bool) {
        let opcode = match request {
            Request::Send { immediate: None, .. } => SEND,
            Request::Send { .. } => SEND_WITH_IMMEDIATE,
            Request::Write { .. } => WRITE,
            Request::Read { .. } => READ,
        };
        let len = entry_len(request);
        let segments = units(len, SEGMENT);
        let head =
            u64::from(position as u16) << 40 | u64::from(opcode) << 32 | self.shifted_number | u64::from(segments);
        let flags = if signal { WANTS_COMPLETION } else { 0 };
        let tail = u64::from(flags) << 32 | u64::from(request.immediate().unwrap_or(0));
        self.newest = head.to_be_bytes();

        let block = self.block(position);
        // SAFETY: the entry's blocks are free and aligned, and all but a long inline payload lies in the first.
        unsafe {
            block.cast::<[u64; 2]>().write([head.to_be(), tail.to_be()]);
            if let Some(remote) = request.remote() {
                let segment = [remote.address.to_be(), (u64::from(remote.key) << 32).to_be()];
                block.add(SEGMENT).cast::<[u64; 2]>().write(segment);
            }
            let payload = block.add(payload_offset(request));
            match request.payload() {
                Payload::Inline([]) | Payload::Registered(Segment { len: 0, .. }) => {}
                Payload::Registered(segment) => payload.cast::<[u64; 2]>().write(data_segment(segment)),
                Payload::Inline(bytes) => {
                    payload.cast::<u32>().write((bytes.len() as u32 | INLINE_FLAG).to_be());
                    if len <= BLOCK {
                        copy_short(bytes, payload.add(INLINE_HEADER));
                    } else {
                        self.copy_wrapping(bytes, payload.add(INLINE_HEADER));
                    }
                }
            }
        }
    }

    #[inline]
    unsafe fn ring(&mut self, end: u32) -> Result<(), Status> {
        self.set_record(1, end);
        self.doorbell.ring(self.newest)
    }

    #[inline]
    unsafe fn write_receive(&mut self, position: u32, buffer: Segment) -> Result<(), Status> {
        let stride = self.layout.receive_stride as usize;
        let index = (position & (self.layout.receive_entries - 1)) as usize;
        // SAFETY: the entry is in the ring and free, and has room for the segments written.
        unsafe {
            let entry = self.layout.receive_ring.add(index * stride).cast::<[u64; 2]>();
            entry.write(data_segment(if buffer.len == 0 { LAST_SEGMENT } else { buffer }));
            if stride > SEGMENT {
                entry.add(1).write(data_segment(LAST_SEGMENT));
            }
        }
        self.set_record(0, position.wrapping_add(1));
        Ok(())
    }
}
