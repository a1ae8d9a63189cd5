//! The record of a finished operation.

use crate::Fault;

/// A peer, as an endpoint's calls name it: an index in its address vector, or a reply address.
///
/// A message from a sender that is not in the vector carries a reply address as its source. It can
/// be sent to for as long as that sender stays connected.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[repr(transparent)]
pub struct Addr(u64);

impl Addr {
    /// Any sender, in a receive; no known sender, in a completion; the one peer of a connection.
    pub const ANY: Self = Self(u64::MAX);

    /// The address with this number. An index in an address vector is its own number.
    pub const fn from_raw(raw: u64) -> Self {
        Self(raw)
    }

    /// The number of this address.
    pub const fn to_raw(self) -> u64 {
        self.0
    }

    /// The index in the address vector, unless this is a reply address or [`Addr::ANY`].
    pub const fn index(self) -> Option<u32> {
        if self.0 >> 32 == 0 { Some(self.0 as u32) } else { None }
    }
}

bitflags::bitflags! {
    /// What kind of operation finished. The bits are those of OFI.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct CompletionFlags: u32 {
        /// An untagged message.
        const MESSAGE = 1 << 1;
        /// A remote read or write.
        const RMA = 1 << 2;
        /// A tagged message.
        const TAGGED = 1 << 3;
        /// An atomic operation.
        const ATOMIC = 1 << 4;
        /// We read or fetched from a peer's memory.
        const READ = 1 << 8;
        /// We wrote to a peer's memory.
        const WRITE = 1 << 9;
        /// We received.
        const RECEIVE = 1 << 10;
        /// We sent.
        const SEND = 1 << 11;
        /// A peer read our memory.
        const REMOTE_READ = 1 << 12;
        /// A peer wrote to our memory.
        const REMOTE_WRITE = 1 << 13;
        /// The multi-receive buffer is released: nothing more will be written to it.
        const RELEASED = 1 << 16;
        /// The peer sent remote completion data.
        const HAS_DATA = 1 << 17;
    }
}

#[cfg(feature = "defmt")]
impl defmt::Format for CompletionFlags {
    fn format(&self, out: defmt::Formatter<'_>) {
        defmt::write!(out, "{=u32:#x}", self.bits());
    }
}

/// Everything that is known about a finished operation, good or bad.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Completion {
    /// The value that was posted with the operation.
    pub context: u64,
    /// Bytes stored, for a receive or a remote write; the message's length, for a peek.
    pub len: usize,
    /// Where in memory the message starts, for a multi-receive buffer.
    pub buffer: usize,
    /// The remote completion data, if [`CompletionFlags::HAS_DATA`] is set.
    pub data: u64,
    /// The message's tag.
    pub tag: u64,
    /// The sender of what was received.
    pub source: Addr,
    /// Bytes that did not fit, with [`Fault::Truncated`].
    pub overflow: u64,
    /// What kind of operation it was.
    pub flags: CompletionFlags,
    /// Why it failed, if it did.
    pub fault: Option<Fault>,
}

impl Completion {
    /// A success that carries only its context and kind.
    pub const fn new(context: u64, flags: CompletionFlags) -> Self {
        Self { context, len: 0, buffer: 0, data: 0, tag: 0, source: Addr::ANY, overflow: 0, flags, fault: None }
    }
}
