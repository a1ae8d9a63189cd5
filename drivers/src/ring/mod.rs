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
pub(crate) mod memory;
mod reader;
mod wake;
mod writer;

pub use memory::{Lease, Mapped, Memory};
use reader::Reader;
use ringfab_core::link::Inbound;
use wake::Wake;
use writer::Writer;

/// How many slots the reader of `outgoing` is done with, or `None` once it has closed. It is not checked.
#[doc(hidden)]
pub fn slots_done(outgoing: &impl Memory) -> Option<u32> {
    // Acquire: the reader's copies out of those runs come before whatever is written in their place.
    (!Wake::has_peer_closed(outgoing)).then(|| outgoing.load(layout::SLOTS_DONE, core::sync::atomic::Ordering::Acquire))
}

/// One side of a pair of rings. Its methods are those of a [`Link`](ringfab_core::link::Link); the owner supplies
/// the doorbell, and notices the peer's death.
#[derive(Debug)]
pub struct RingPair<M> {
    writer: Writer<M>,
    reader: Reader<M>,
    wake: Wake,
}

impl<M: Memory> RingPair<M> {
    /// A side that writes to `outgoing` and reads from `incoming`. The peer has them the other way round.
    pub fn new(outgoing: M, incoming: M) -> Self {
        Self { writer: Writer::new(outgoing), reader: Reader::new(incoming), wake: Wake::default() }
    }

    /// Lets each side leave out its fences while the other stays awake, if the peer calls this too.
    ///
    /// The owner must have a barrier that makes the peer pass a full fence, wherever that is in its program, and the
    /// peer's barrier must reach this side. It runs the barrier when [`begin_arming`](Self::begin_arming) says so.
    pub fn take_barriers(&mut self) {
        self.wake.take_barriers(&mut self.reader.memory);
    }

    /// Takes `head` followed by `body` whole, or takes nothing. What is taken can be read at once.
    #[inline(always)]
    pub fn write_whole(&mut self, head: &[u8], body: &[u8]) -> bool {
        self.writer.write_whole(head, body)
    }

    /// Takes as much of `head` followed by `body` as there is room for, and says how much.
    pub fn write(&mut self, head: &[u8], body: &[u8]) -> usize {
        self.writer.write(head, body)
    }

    /// Says whether the doorbell must be rung for what was written or consumed since the last call.
    /// It is `true` at most once for each time that the peer [armed](Self::arm).
    #[inline(always)]
    #[must_use]
    pub fn must_wake_peer(&mut self) -> bool {
        let has_written = core::mem::take(&mut self.writer.has_news);
        if self.reader.has_news {
            self.reader.has_news = false;
            let slots = self.reader.slots();
            self.wake.note_input(&mut self.reader.memory, &self.writer.memory, slots);
        } else if !has_written {
            return false;
        }
        self.wake.must_wake_peer(&self.writer.memory, has_written)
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

    /// For a side that has just seen input. It often answers, and can have the line by the time that it does.
    #[doc(hidden)]
    #[inline(always)]
    pub fn expect_answer(&mut self) {
        self.writer.expect_write();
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

    /// From the current or next run on, tells the peer of each one that has been consumed.
    pub fn give_back_promptly(&mut self) {
        self.reader.give_back_promptly();
    }

    /// How many of the last bytes written the peer is not known to have consumed.
    pub fn unread(&self) -> usize {
        self.writer.unread()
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

    /// Comes before each [`arm`](Self::arm) of a side that [takes barriers](Self::take_barriers). After `true` the
    /// owner must run a barrier first. One barrier serves any number of ring pairs.
    #[inline]
    #[must_use]
    pub fn begin_arming(&mut self) -> bool {
        // With input at hand the arming will fail anyway.
        let is_due = self.wake.has_waiver() && !self.has_input();
        if is_due {
            let slots = self.reader.slots();
            self.wake.end_waiver(&mut self.reader.memory, slots);
        }
        is_due
    }

    /// Prepares for sleep. After `true`, the peer rings for its next write and, if `wants_room` is set, for room.
    /// `false` means that there is work now.
    #[must_use]
    pub fn arm(&mut self, wants_room: bool) -> bool {
        if self.wake.has_waiver() || self.has_work(wants_room) {
            return false;
        }
        let slots = self.reader.slots();
        self.wake.arm(&mut self.reader.memory, wants_room, slots);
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

    /// Tells the peer that nothing more will be read. It does not wake the peer.
    pub fn close(&mut self) {
        self.wake.close(&mut self.reader.memory);
    }

    /// Whether the peer has [closed](Self::close). If so, all that it wrote can be read.
    #[inline(always)]
    pub fn has_peer_closed(&self) -> bool {
        Wake::has_peer_closed(&self.writer.memory)
    }

    /// Refuses all further writes. What has arrived can still be read.
    pub fn stop(&mut self) {
        self.writer.stop();
    }
}
