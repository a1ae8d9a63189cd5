//! The short form of a one-sided request. With 16 bytes of body it still fits one cache line of shared memory.

use ringfab_core::link::Inbound;
use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::frame::{self, Head, Header};
use crate::RemoteRange;

pub(crate) const BRIEF: usize = size_of::<Brief>();
/// The longest write or read that we send briefly.
pub(crate) const MAX_RMA: usize = 4096;
/// The most bytes that an atomic operation changes, if we send it briefly or serve it with no record.
pub(crate) const MAX_ATOMIC: usize = 64;

const TO_BRIEF: u8 = frame::BRIEF_WRITE - frame::WRITE;

/// The header's `len` has the range's length in its low half, and an atomic's operation and type in the other.
/// Its `count` is an atomic's operands for each element.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Brief {
    header: Header,
    address: U64,
    key: U64,
}

impl Brief {
    /// Stands for the request that starts with `full`. The range has at most [`MAX_RMA`] bytes.
    #[inline(always)]
    pub(crate) fn new(full: Header, range: &RemoteRange, (atomic, operands): (u16, u8)) -> Self {
        let len = (range.len as u32 | u32::from(atomic) << 16).into();
        let header = Header { kind: full.kind + TO_BRIEF, count: operands, len, ..full };
        Self { header, address: range.address.into(), key: range.key.into() }
    }

    /// The one at the start of `input`, whose header has been read.
    #[inline(always)]
    pub(crate) fn after(header: Header, input: Inbound<'_>) -> Option<Self> {
        input.first::<BRIEF>().map(|bytes| Self { header, ..zerocopy::transmute!(bytes) })
    }

    /// Whether the one with this header is a read or a fetch.
    #[inline(always)]
    pub(crate) fn wants_answer(header: &Header) -> bool {
        header.kind == frame::BRIEF_READ || (header.kind == frame::BRIEF_ATOMIC && header.has(frame::FETCH))
    }

    /// As [`Header::to_words`].
    #[inline(always)]
    pub(crate) fn to_words(self) -> [u64; 5] {
        let [start, first, second] = self.header.to_words();
        [start, first, second, self.address.get().to_le(), self.key.get().to_le()]
    }

    /// The address, the length and the key.
    #[inline(always)]
    pub(crate) fn range(&self) -> [u64; 3] {
        [self.address.get(), (self.header.len.get() as u16).into(), self.key.get()]
    }

    /// The operation and the type of an atomic one.
    #[inline(always)]
    pub(crate) fn atomic(&self) -> u16 {
        (self.header.len.get() >> 16) as u16
    }

    /// The header of the request that it stands for.
    #[inline(always)]
    pub(crate) fn full_header(&self) -> Header {
        let Header { kind, flags, count, .. } = self.header;
        let len = (u32::from(count) * self.range()[1] as u32).into();
        Header { kind: kind - TO_BRIEF, flags: flags & !frame::DIRECT, count: 1, len, ..self.header }
    }

    /// The head of the request that the brief one in `head` stands for.
    pub(crate) fn in_full(head: &Head) -> Head {
        let brief = Self { header: head.header(), address: head.word(0).into(), key: head.word(1).into() };
        let mut full = Head::EMPTY;
        full.start(&brief.full_header());
        if brief.header.kind == frame::BRIEF_ATOMIC {
            full.append_word(brief.atomic().into());
        }
        brief.range().into_iter().for_each(|word| full.append_word(word));
        full
    }
}
