//! The bounds on everything that an engine holds.

use crate::table::MAX_ITEMS;

/// The unit in which copied bytes are stored and credited.
pub const CELL: usize = 256;
/// The most local segments, and the most remote ranges, of one operation.
pub const MAX_SEGMENTS: usize = 4;
/// The most bytes that one atomic operation changes or fetches.
pub const MAX_ATOMIC_BYTES: usize = 4096;
/// The most user data in a connection request or its answer.
pub const MAX_CONNECTION_DATA: usize = CELL;
/// The longest payload of a datagram.
pub const MAX_DATAGRAM: usize = 65_480;

/// How much one engine may hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// Posted operations that have not been reported. Past it, posts are refused as busy.
    pub operations: u32,
    /// Peers over all endpoints. Past it, dials fail and callers are refused.
    pub peers: u32,
    /// Incoming handshakes in progress. Past it, the oldest makes way.
    pub handshakes: u32,
    /// Messages and requests that one peer may have waiting here. Past it, the peer waits.
    pub announcements: u32,
    /// Bytes for all that peers make us hold, with their records. Past it, they wait.
    pub unexpected_bytes: usize,
    /// The most bytes of payload that one peer may send before it hears from us again.
    pub peer_window: usize,
    /// The longest message that is sent without waiting for its receive.
    pub eager_bytes: usize,
    /// The longest inject.
    pub inject_bytes: usize,
    /// Bytes for copies of injects that cannot leave at once, of atomic operands and of remote
    /// ranges. Past it, posts are refused as busy.
    pub copy_bytes: usize,
    /// Bytes for the operands of peers' atomic operations. Past it, each peer has only a small share.
    pub atomic_bytes: usize,
}

impl Limits {
    /// The defaults on a host.
    pub const HOST: Self = Self {
        operations: 1 << 20,
        peers: 1 << 16,
        handshakes: 256,
        announcements: 1 << 30,
        unexpected_bytes: 64 << 20,
        peer_window: 512 << 10,
        eager_bytes: 128 << 10,
        inject_bytes: 4096,
        copy_bytes: 32 << 20,
        atomic_bytes: 16 << 20,
    };

    pub(crate) const fn fitting(peers: u32, operations: u32, cells: u32) -> Self {
        assert!(peers > 0 && operations >= 4 * peers, "each peer needs at least four operations");
        let (peers, operations, cells) = (usable(peers), usable(operations), usable(cells));
        let announcements = operations / 4 / peers;
        let quarter = (cells / 4) as usize * CELL;
        Self {
            operations: operations - announcements * peers,
            peers,
            handshakes: peers,
            announcements,
            unexpected_bytes: 2 * quarter,
            peer_window: 2 * quarter / peers as usize,
            eager_bytes: Self::HOST.eager_bytes,
            inject_bytes: quarter,
            copy_bytes: quarter,
            atomic_bytes: quarter,
        }
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self::HOST
    }
}

/// How many items of a table have ids.
const fn usable(items: u32) -> u32 {
    if items as usize > MAX_ITEMS { MAX_ITEMS as u32 } else { items }
}

/// How many cells hold `bytes` bytes.
#[inline]
pub(crate) const fn cells_for(bytes: usize) -> u32 {
    bytes.div_ceil(CELL) as u32
}

/// How many whole cells fit in `bytes` bytes.
pub(crate) const fn cells_in(bytes: usize) -> u32 {
    let cells = bytes / CELL;
    if cells > (u32::MAX / 2) as usize { u32::MAX / 2 } else { cells as u32 }
}
