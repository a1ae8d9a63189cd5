//! Completion entries. Each has an owner bit that flips with every lap, so there is no producer index to read.
#![allow(unsafe_code)]

use crate::verbs::queue::{BadLayout, Completion, CompletionFormat, Doorbell, Outcome, Status, barrier};

/// The part of an entry that has fields: all of a short one, and the second half of a long one.
const FIELDS: usize = 64;
const IMMEDIATE: usize = 36;
const BYTE_COUNT: usize = 44;
/// A word that ends in the syndrome.
const SYNDROME: usize = 52;
const QUEUE_PAIR: usize = 56;
/// A word that starts with the position of the request.
const COUNTER: usize = 60;
const OPCODE_AND_OWNER: usize = 63;

const REQUEST_DONE: u8 = 0;
const RECEIVED_WRITE_WITH_IMMEDIATE: u8 = 1;
const RECEIVED: u8 = 2;
const RECEIVED_WITH_IMMEDIATE: u8 = 3;
const REQUEST_FAILED: u8 = 13;
const RECEIVE_FAILED: u8 = 14;
const NEVER_WRITTEN: u8 = 15;
/// Set if the entry holds the payload itself, or is compressed.
const OTHER_FORMAT: u8 = 0x0c;

const COUNTER_MASK: u32 = 0xff_ffff;

/// Where a completion ring is.
#[derive(Clone, Copy, Debug)]
pub struct CompletionLayout {
    /// The ring's number.
    pub number: u32,
    /// The entries, each with its opcode set to 15 before the device first sees it.
    pub ring: *mut u8,
    /// How many there are: a power of two.
    pub entries: u32,
    /// The size of each: 64 or 128.
    pub entry_size: u32,
    /// The doorbell record: the consumer's counter, and then the last request for an event.
    pub record: *mut [u32; 2],
}

impl CompletionLayout {
    /// Where in the device's doorbell page the register for arming is.
    pub const ARM_REGISTER: usize = 0x20;
}

/// A completion ring.
#[derive(Debug)]
pub struct Completions<D> {
    layout: CompletionLayout,
    consumed: u32,
    events: u32,
    arm: D,
}

// SAFETY: the ring belongs to no thread.
unsafe impl<D: Send> Send for Completions<D> {}

impl<D: Doorbell> Completions<D> {
    /// Takes over an unused ring. `arm` is the register at [`CompletionLayout::ARM_REGISTER`].
    ///
    /// # Safety
    /// The ring and the record must stay mapped while this lives, and nothing but the device may use them.
    ///
    /// # Errors
    /// If a size or an alignment is impossible.
    pub unsafe fn new(layout: CompletionLayout, arm: D) -> Result<Self, BadLayout> {
        let valid = layout.entries.is_power_of_two()
            && layout.entries <= COUNTER_MASK
            && matches!(layout.entry_size, 64 | 128)
            && layout.ring.cast::<u32>().is_aligned()
            && layout.record.is_aligned();
        valid.then_some(Self { layout, consumed: 0, events: 0, arm }).ok_or(BadLayout)
    }

    #[inline]
    fn set_record(&mut self, word: usize, value: u32) {
        // SAFETY: the record is two mapped words.
        unsafe { self.layout.record.cast::<u32>().add(word).write_volatile(value.to_be()) };
    }
}

fn status_of(syndrome: u8) -> Status {
    match syndrome {
        0x01 => Status::Length,
        0x04 | 0x11 => Status::Protection,
        0x05 => Status::Flushed,
        0x12 | 0x14 => Status::RemoteFailure,
        0x13 => Status::RemoteAccess,
        0x15 => Status::NoAnswer,
        0x16 => Status::NoReceive,
        _ => Status::Device,
    }
}

impl<D: Doorbell> CompletionFormat for Completions<D> {
    #[inline]
    fn take(&mut self) -> Option<Completion> {
        let CompletionLayout { ring, entries, entry_size, .. } = self.layout;
        let fields = ring.wrapping_add(((self.consumed & (entries - 1)) as usize + 1) * entry_size as usize - FIELDS);
        // SAFETY: the entry is in the ring.
        let last = unsafe { fields.add(OPCODE_AND_OWNER).read_volatile() };
        let (opcode, is_odd_lap) = (last >> 4, self.consumed & entries != 0);
        if opcode == NEVER_WRITTEN || (last & 1 != 0) != is_odd_lap {
            return None;
        }
        barrier::after_owner();

        // SAFETY: each offset is that of an aligned word of the entry.
        let word = |offset: usize| u32::from_be(unsafe { fields.add(offset).cast::<u32>().read_volatile() });
        let outcome = match opcode {
            REQUEST_FAILED | RECEIVE_FAILED => Outcome::Failed(status_of(word(SYNDROME) as u8)),
            _ if last & OTHER_FORMAT != 0 => Outcome::Failed(Status::Device),
            REQUEST_DONE => Outcome::Sent { position: (word(COUNTER) >> 16) as u16 },
            RECEIVED => Outcome::Received { len: word(BYTE_COUNT), immediate: None },
            RECEIVED_WITH_IMMEDIATE | RECEIVED_WRITE_WITH_IMMEDIATE => {
                Outcome::Received { len: word(BYTE_COUNT), immediate: Some(word(IMMEDIATE)) }
            }
            _ => Outcome::Failed(Status::Device),
        };
        let queue_pair = word(QUEUE_PAIR) & COUNTER_MASK;

        barrier::before_release();
        self.consumed = self.consumed.wrapping_add(1);
        self.set_record(0, self.consumed & COUNTER_MASK);
        Some(Completion { queue_pair, outcome })
    }

    fn request_event(&mut self) -> Result<(), Status> {
        // The device ignores a request that repeats the sequence number of its last event.
        let request = (self.events & 3) << 28 | self.consumed & COUNTER_MASK;
        self.set_record(1, request);
        self.arm.ring((u64::from(request) << 32 | u64::from(self.layout.number)).to_be_bytes())
    }

    fn count_event(&mut self) {
        self.events = self.events.wrapping_add(1);
    }
}
