//! A stream of bytes each way between two sides that share cache-coherent memory.
//!
//! Each direction is a ring of slots, one cache line each, and a bulk area. A short run lies in its slot beside the
//! stamp that publishes it, so it costs one cache-line transfer; a longer one lies in the bulk area. Neither side
//! makes a read-modify-write, writes a word that the other writes, or trusts what it reads.
//!
//! ```
//! use core::ptr::NonNull;
//! use ringfab_drivers::ring::{Mapped, Memory, RingPair};
//!
//! type Half = Mapped<16, 1024>;
//! #[repr(align(64))]
//! struct Bytes([u8; Half::LEN]);
//!
//! let mut memory = [Bytes([0; Half::LEN]), Bytes([0; Half::LEN])];
//! let [east, west] = memory.each_mut().map(|bytes| NonNull::from(&mut bytes.0).cast());
//! // SAFETY: the memory is aligned, outlives both sides, and is touched by nothing else.
//! let (mut left, mut right) = unsafe {
//!     (RingPair::new(Half::new(east), Half::new(west)), RingPair::new(Half::new(west), Half::new(east)))
//! };
//!
//! assert!(right.arm(false));
//! assert!(left.write_whole(b"hel", b"lo"));
//! assert!(left.must_wake_peer());
//! assert_eq!(right.input().first(), Some(*b"hello"));
//! ```

mod layout;
mod memory;
mod reader;
mod writer;

use core::sync::atomic::Ordering::Relaxed;

use layout::{ARMING, WANTS_ROOM};
pub use memory::{Mapped, Memory};
use reader::Reader;
use ringfab_core::link::Inbound;
use writer::Writer;

/// One side of a pair of rings. Its methods are those of a [`Link`](ringfab_core::link::Link); the owner supplies
/// the doorbell, and notices the peer's death.
#[derive(Debug)]
pub struct RingPair<M> {
    writer: Writer<M>,
    reader: Reader<M>,
    /// Our latest arming.
    arming: u32,
    /// The peer's arming for which we last woke it.
    answered: u32,
}

impl<M: Memory> RingPair<M> {
    /// A side that writes to `outgoing` and reads from `incoming`. The peer has them the other way round.
    pub fn new(outgoing: M, incoming: M) -> Self {
        Self { writer: Writer::new(outgoing), reader: Reader::new(incoming), arming: 0, answered: 0 }
    }

    /// Takes `head` followed by `body` whole, or takes nothing. The first write since
    /// [`must_wake_peer`](Self::must_wake_peer) can be read at once; later short ones may wait for its next call.
    #[inline(always)]
    pub fn write_whole(&mut self, head: &[u8], body: &[u8]) -> bool {
        self.writer.write_whole(head, body)
    }

    /// Takes as much of `head` followed by `body` as there is room for, and says how much.
    pub fn write(&mut self, head: &[u8], body: &[u8]) -> usize {
        self.writer.write(head, body)
    }

    /// Ends a burst, and says whether the doorbell must be rung for what was written or consumed since the last call.
    /// It is `true` at most once for each time that the peer [armed](Self::arm).
    #[inline(always)]
    #[must_use]
    pub fn must_wake_peer(&mut self) -> bool {
        if !self.writer.has_news {
            // A side that has just read often answers, and can have the line by the time it does.
            self.writer.expect_write();
            if !self.reader.has_news {
                return false;
            }
        }
        self.writer.end_batch();
        let has_written = self.writer.has_news;
        (self.writer.has_news, self.reader.has_news) = (false, false);
        // Pairs with the fence in `arm`: either the peer sees our news, or we see its arming.
        self.writer.memory.fence();
        let arming = self.writer.memory.load(ARMING, Relaxed);
        let must_wake = arming != self.answered && (has_written || arming & WANTS_ROOM != 0);
        if must_wake {
            self.answered = arming;
        }
        must_wake
    }

    /// Whether [`input`](Self::input) has any.
    #[inline(always)]
    pub fn has_input(&mut self) -> bool {
        self.reader.has_input()
    }

    /// Whether it has no input and is not [broken](Self::is_broken), in one look.
    #[inline(always)]
    pub fn is_quiet(&self) -> bool {
        self.reader.is_quiet() && !self.writer.is_stopped
    }

    /// The next run of input; empty if there is none.
    #[inline(always)]
    pub fn input(&mut self) -> Inbound<'_> {
        self.reader.input()
    }

    /// Drops the first `count` bytes of the run that [`input`](Self::input) last returned.
    #[inline(always)]
    pub fn consume(&mut self, count: usize) {
        self.reader.consume(count);
    }

    /// Moves input into `into`, and says how much.
    pub fn read(&mut self, into: &mut [u8]) -> usize {
        let mut filled = 0;
        while filled < into.len() && self.has_input() {
            let count = self.input().copy_to(&mut into[filled..]);
            self.consume(count);
            filled += count;
        }
        filled
    }

    /// Prepares for sleep. After `true`, the peer rings for its next write and, if `wants_room` is set, for room.
    /// `false` means that there is work now.
    #[must_use]
    pub fn arm(&mut self, wants_room: bool) -> bool {
        if self.has_work(wants_room) {
            return false;
        }
        self.arming = (self.arming | WANTS_ROOM).wrapping_add(1) | u32::from(wants_room);
        // Relaxed: the fence orders it, and pairs with the one in `must_wake_peer`.
        self.reader.memory.store(ARMING, self.arming, Relaxed);
        self.reader.memory.fence();
        !self.has_work(wants_room)
    }

    fn has_work(&mut self, wants_room: bool) -> bool {
        self.has_input() || (wants_room && self.writer.has_room()) || self.is_broken()
    }

    /// Whether the memory was found corrupt, or this side was [stopped](Self::stop).
    #[inline]
    pub fn is_broken(&self) -> bool {
        self.writer.is_stopped || self.reader.is_corrupt()
    }

    /// Refuses all further writes. What has arrived can still be read.
    pub fn stop(&mut self) {
        self.writer.stop();
    }
}
