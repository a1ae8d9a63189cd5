//! The frames of an established link.

use ringfab_core::Fault;
use ringfab_core::link::Exposure;
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::{Flags, MAX_SEGMENTS};

pub(crate) const HEADER: usize = size_of::<Header>();
/// The longest header with its extension.
pub(crate) const MAX_HEAD: usize = HEADER + 24 * MAX_SEGMENTS + 16;

/// A whole message. `first` is the tag and `second` the data.
pub(crate) const MESSAGE: u8 = 1;
/// Rendezvous request, a message without its payload: as above, then the sender's id and the length.
pub(crate) const RTS: u8 = 2;
/// Clear to send that payload. `first` is the sender's id and `second` the receiver's; then the length wanted.
pub(crate) const CTS: u8 = 3;
/// The next bytes for the receive, read or fetch whose id is `first`.
pub(crate) const DATA: u8 = 4;
/// Ends the operation whose id is `first`, with the status in `count`.
pub(crate) const DONE: u8 = 5;
/// Grants `first` more records and `second` more cells, and acknowledges `len` frames.
/// `count` is the outlook for cells, and `lane` the share for atomic operations.
pub(crate) const CREDIT: u8 = 6;
/// Takes back the rendezvous request whose id is `first`.
pub(crate) const WITHDRAW: u8 = 7;
/// The sender is closing in good order.
pub(crate) const GOODBYE: u8 = 8;
/// `first` is the id and `second` the data; then `count` ranges, then their bytes.
pub(crate) const WRITE: u8 = 9;
/// `first` is the id; then `count` ranges.
pub(crate) const READ: u8 = 10;
/// As a write, with a word for the operation and type ahead of the ranges, and operands for bytes.
pub(crate) const ATOMIC: u8 = 11;
/// Takes back the provisional clear to send for the send whose id is `first`.
pub(crate) const RETRACT: u8 = 12;
/// The send whose id is `first` has stopped after a retraction, and waits to be cleared to send again.
pub(crate) const RESUME: u8 = 13;
/// The sender is closing, and holds its goodbye back only for what it has still to send.
pub(crate) const CLOSING: u8 = 14;
/// A write, a read and an atomic operation with one short range, in fewer bytes: see [`Brief`](super::brief::Brief).
pub(crate) const BRIEF_WRITE: u8 = 15;
pub(crate) const BRIEF_READ: u8 = 16;
pub(crate) const BRIEF_ATOMIC: u8 = 17;
/// All the bytes for the brief read or fetch whose id is `first`, which has succeeded.
pub(crate) const ANSWER: u8 = 18;
/// The link has been handed a region to map.
pub(crate) const MAPPED: u8 = 19;
/// A message in a datagram, with the protocol's version in `count`.
pub(crate) const DATAGRAM: u8 = 0xd6;

pub(crate) const TAGGED: u8 = 1;
pub(crate) const HAS_DATA: u8 = 2;
/// The frame is to be acknowledged once its last byte is in.
pub(crate) const WANTS_ACK: u8 = 4;
/// The head ends with an exposure.
pub(crate) const DIRECT: u8 = 8;
/// The atomic operation returns the old values.
pub(crate) const FETCH: u8 = 16;
/// A rendezvous request that may get a provisional answer; a clear to send that may be retracted.
pub(crate) const PROVISIONAL: u8 = 32;
/// In a credit frame: the budget holds the peer back.
pub(crate) const STALLED: u8 = 64;
/// A direct write that left while an earlier one was unanswered.
pub(crate) const FOLLOWS: u8 = 128;

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Header {
    pub(crate) kind: u8,
    pub(crate) flags: u8,
    pub(crate) lane: u8,
    pub(crate) count: u8,
    pub(crate) len: U32,
    pub(crate) first: U64,
    pub(crate) second: U64,
}

impl Header {
    #[inline]
    pub(crate) fn new(kind: u8, first: u64, second: u64) -> Self {
        Self { kind, flags: 0, lane: 0, count: 0, len: U32::ZERO, first: first.into(), second: second.into() }
    }

    /// The header of a frame that starts a message or a one-sided operation.
    #[inline]
    pub(crate) fn request(kind: u8, flags: Flags, lane: u8, first: u64, data: u64) -> Self {
        let has_data = flags.contains(Flags::HAS_DATA);
        let flags = (u8::from(flags.contains(Flags::TAGGED)) * TAGGED) | (u8::from(has_data) * HAS_DATA);
        Self { lane, flags, ..Self::new(kind, first, if has_data { data } else { 0 }) }
    }

    /// The same bytes, put together in registers: a link that reads narrow stores back as words stalls.
    #[inline]
    pub(crate) fn to_words(self) -> [u64; 3] {
        let start = u32::from_le_bytes([self.kind, self.flags, self.lane, self.count]);
        [u64::from(start) | u64::from(self.len.get()) << 32, self.first.get(), self.second.get()].map(u64::to_le)
    }

    #[inline]
    pub(crate) fn has(&self, flag: u8) -> bool {
        self.flags & flag != 0
    }

    /// Whether it is a whole message for lane 0, in one comparison.
    #[inline]
    pub(crate) fn is_message_for_root(&self) -> bool {
        u32::from_le_bytes([self.kind, self.flags, self.lane, self.count]) & 0x00ff_00ff == u32::from(MESSAGE)
    }

    /// The length of the header and its extension.
    pub(crate) fn head_len(&self) -> Result<usize, Fault> {
        let exposure = if self.has(DIRECT) { 16 } else { 0 };
        let ranges = usize::from(self.count);
        let extension = match self.kind {
            MESSAGE | DATA | DONE | CREDIT | WITHDRAW | GOODBYE | RETRACT | RESUME | CLOSING => 0,
            RTS => 16,
            CTS => 8 + exposure,
            WRITE | READ if ranges <= MAX_SEGMENTS => 24 * ranges + exposure,
            ATOMIC if ranges <= MAX_SEGMENTS => 8 + 24 * ranges,
            BRIEF_WRITE..=BRIEF_ATOMIC if cfg!(not(target_os = "none")) => 16,
            ANSWER | MAPPED if cfg!(not(target_os = "none")) => 0,
            _ => return Err(Fault::Protocol),
        };
        Ok(HEADER + extension)
    }
}

/// A header and its extension, as they are built up to be sent or read.
#[derive(Clone, Copy)]
pub(crate) struct Head {
    pub(crate) bytes: [u8; MAX_HEAD],
    pub(crate) len: u8,
}

impl Head {
    pub(crate) const EMPTY: Self = Self { bytes: [0; MAX_HEAD], len: 0 };

    pub(crate) fn start(&mut self, header: &Header) {
        self.len = 0;
        self.append(header.as_bytes());
    }

    pub(crate) fn append(&mut self, bytes: &[u8]) {
        self.bytes[usize::from(self.len)..][..bytes.len()].copy_from_slice(bytes);
        self.len += bytes.len() as u8;
    }

    pub(crate) fn append_word(&mut self, word: u64) {
        self.append(&word.to_le_bytes());
    }

    pub(crate) fn append_exposure(&mut self, exposure: Exposure) {
        self.bytes[1] |= DIRECT;
        self.append_word(exposure.address);
        self.append_word(exposure.key);
    }

    pub(crate) fn header(&self) -> Header {
        let mut bytes = [0; HEADER];
        bytes.copy_from_slice(&self.bytes[..HEADER]);
        zerocopy::transmute!(bytes)
    }

    /// The word numbered `at` of the extension.
    pub(crate) fn word(&self, at: usize) -> u64 {
        self.bytes[HEADER + 8 * at..].first_chunk().map_or(0, |bytes| u64::from_le_bytes(*bytes))
    }

    /// The exposure that starts at word `at`.
    pub(crate) fn exposure(&self, at: usize) -> Exposure {
        Exposure { address: self.word(at), key: self.word(at + 1) }
    }
}
