//! Where things are in a window. This is version 1 of the layout.
//!
//! The device's block comes first, then the host's, then the ring that the device writes, then the host's. Each side
//! writes only its own block and ring.

pub(super) const MARK: u32 = u32::from_le_bytes(*b"RFWN");
pub(super) const VERSION: u32 = 1;

/// The length of a block. Rings are a multiple of it too, so the sides share no cache line.
pub(super) const BLOCK: u32 = 256;
const MAX_RING: u32 = 1 << 20;
/// A ring is never fuller than its length less this, so that a word stored for its first byte covers no unread one.
pub(super) const GAP: u32 = 4;

/// The shortest window, in bytes.
pub const MIN_WINDOW: usize = 4 * BLOCK as usize;
/// A window's bytes beyond this many are not used.
pub const MAX_WINDOW: usize = 2 * (BLOCK + MAX_RING) as usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Side {
    Device,
    Host,
}

impl Side {
    pub(super) fn peer(self) -> Self {
        if self == Self::Device { Self::Host } else { Self::Device }
    }

    pub(super) fn word_at(self, word: Word) -> u32 {
        self as u32 * BLOCK + word as u32 * 4
    }

    pub(super) fn ring_at(self, ring_len: u32) -> u32 {
        2 * BLOCK + self as u32 * ring_len
    }
}

/// The words of a block, in their order.
#[derive(Clone, Copy, Debug)]
pub(super) enum Word {
    Mark,
    Version,
    /// The length of each ring, which the device chooses.
    RingLen,
    /// Never 0 while in use. The device's is new at each start, and the host's for each link.
    Session,
    /// The peer's session that this side has joined.
    Partner,
    /// The host's session, once this side has closed that link.
    Closed,
    /// The offset in this side's ring of the next byte to be written.
    Written,
    /// The offset in the peer's ring of the next byte to be read.
    Read,
    /// A new value each time that this side prepares to sleep.
    Arming,
    /// A new value each time that this side asks for a sign of life.
    Ping,
    /// The peer's latest ping.
    Pong,
    /// On a link that has agreed on DMA: how many orders the host has given, or the device has filled.
    Orders,
}

/// The bit of [`Word::Arming`] that asks to be woken for room too.
pub(super) const WANTS_ROOM: u32 = 1;

/// The longest rings that fit in `window_len` bytes, which are at most [`MAX_WINDOW`].
pub(super) fn longest_ring(window_len: u32) -> u32 {
    (window_len / 2).saturating_sub(BLOCK) / BLOCK * BLOCK
}

/// How far `to` lies ahead of `from`, both being offsets in a ring.
pub(super) fn distance(from: u32, to: u32, ring_len: u32) -> u32 {
    if to >= from { to - from } else { to + ring_len - from }
}
