//! How a caller describes an operation.

use ringfab_core::Addr;

use crate::{AtomicOp, CounterId, Datatype};

bitflags::bitflags! {
    /// Options of one operation. Where OFI has the same option, it has the same bit.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct Flags: u32 {
        /// A success makes no entry, whatever the binding. Counters still count it.
        const SILENT = 1 << 0;
        /// The memory of a receive is chosen when it is matched; see [`SizeOnArrival`]. Only a host has this.
        #[doc(hidden)]
        const SIZED_ON_ARRIVAL = 1 << 1;
        /// The message or receive is tagged.
        const TAGGED = 1 << 3;
        /// Nothing is done, and the operation ends with `Fault::Injected`: for the `faults` hook.
        const FAIL = 1 << 14;
        /// The receive buffer takes messages until it is nearly full.
        const MULTI_RECEIVE = 1 << 16;
        /// [`Operation::data`] travels to the peer's completion.
        const HAS_DATA = 1 << 17;
        /// More posts follow, so this one may wait for them, or for the next progress.
        const MORE = 1 << 18;
        /// Starts only once every earlier operation to this peer has finished.
        const FENCE = 1 << 21;
        /// A success makes an entry on a queue with selective completion.
        const COMPLETION = 1 << 24;
        /// The buffer is the caller's again when the call returns.
        const INJECT = 1 << 25;
        /// Completes once the message has reached the peer.
        const TRANSMIT_COMPLETE = 1 << 27;
        /// Completes once the peer has placed or stored the message.
        const DELIVERY_COMPLETE = 1 << 28;
        /// Completes once a receive has taken the message. Until then it can be cancelled.
        const MATCH_COMPLETE = 1 << 31;
    }
}

impl Flags {
    /// The levels at which an operation waits for its peer's acknowledgement.
    pub(crate) const WANTS_ACK: Self = Self::TRANSMIT_COMPLETE.union(Self::DELIVERY_COMPLETE);
}

/// A run of local memory. It has the layout of `struct iovec`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Segment {
    /// The first byte. It may be null if there is none.
    pub start: *mut u8,
    /// How many bytes.
    pub len: usize,
}

impl Segment {
    pub(crate) const EMPTY: Self = Self { start: core::ptr::null_mut(), len: 0 };

    /// A segment that will only be read.
    #[inline]
    pub const fn of(bytes: &[u8]) -> Self {
        Self { start: bytes.as_ptr().cast_mut(), len: bytes.len() }
    }

    /// A segment that may be written.
    #[inline]
    pub const fn of_mut(bytes: &mut [u8]) -> Self {
        Self { start: bytes.as_mut_ptr(), len: bytes.len() }
    }
}

/// A run of a peer's registered memory. It has the layout of `struct fi_rma_iov`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct RemoteRange {
    /// The first byte, as the region's owner chose to number them.
    pub address: u64,
    /// How many bytes, also in an atomic operation.
    pub len: usize,
    /// The region's key.
    pub key: u64,
}

/// What every kind of operation has. Fields that a kind has no use for are ignored.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Operation {
    /// Comes back in the completion.
    pub context: u64,
    /// The destination; for a receive, the only sender to take from, or [`Addr::ANY`].
    pub peer: Addr,
    /// The tag, with [`Flags::TAGGED`].
    pub tag: u64,
    /// The bits of the tag that a receive does not compare.
    pub ignore: u64,
    /// Remote completion data, with [`Flags::HAS_DATA`].
    pub data: u64,
    /// Nanoseconds within which a send must be matched, or 0. Implies [`Flags::MATCH_COMPLETE`].
    pub timeout: u64,
    /// Its options.
    pub flags: Flags,
    /// The lane of the destination, if that is a scalable endpoint.
    pub lane: u8,
}

impl Operation {
    /// An untagged operation with no options.
    #[inline]
    pub const fn new(peer: Addr, context: u64) -> Self {
        Self { context, peer, tag: 0, ignore: 0, data: 0, timeout: 0, flags: Flags::empty(), lane: 0 }
    }
}

/// The buffers of an atomic operation.
#[derive(Clone, Copy, Debug)]
pub struct Atomic<'a> {
    /// What is done to each element.
    pub op: AtomicOp,
    /// The type of the elements.
    pub datatype: Datatype,
    /// The elements at the target.
    pub ranges: &'a [RemoteRange],
    /// One operand for each element; ignored by [`AtomicOp::Read`].
    pub operands: &'a [Segment],
    /// One value to compare, or one mask, for each element; ignored by other operations.
    pub compare: &'a [Segment],
    /// Where the old values go, if they are to be fetched.
    pub results: Option<&'a [Segment]>,
}

/// The kinds of operation, with their buffers.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Work<'a> {
    /// Sends a message.
    Send(&'a [Segment]),
    /// Receives a message.
    Receive(&'a [Segment]),
    /// Writes to a peer's memory.
    Write(&'a [Segment], &'a [RemoteRange]),
    /// Reads from a peer's memory.
    Read(&'a [Segment], &'a [RemoteRange]),
    /// Changes a peer's memory, element by element.
    Atomic(Atomic<'a>),
}

/// What a peek does with the message that it finds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Peek {
    /// Leaves it for any receive.
    Look,
    /// Reserves it for a claim with the same context.
    Claim,
    /// Drops it.
    Discard,
}

/// When deferred work starts, and how it is counted.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Trigger {
    /// The counter to watch.
    pub counter: CounterId,
    /// The work starts once the counter is at least this.
    pub threshold: u64,
    /// Failures count towards the threshold too.
    pub counts_errors: bool,
    /// Counts the work when it ends.
    pub completion_counter: Option<CounterId>,
    /// The endpoint's own counters do not count the work.
    pub skips_endpoint_counters: bool,
}

impl Trigger {
    /// Starts at `threshold` successes; the work is counted like any other.
    pub const fn new(counter: CounterId, threshold: u64) -> Self {
        Self { counter, threshold, counts_errors: false, completion_counter: None, skips_endpoint_counters: false }
    }
}

/// A deferred change to a counter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CounterUpdate {
    /// Adds to it.
    Add(u64),
    /// Replaces its value.
    Set(u64),
}

/// Gives a receive with [`Flags::SIZED_ON_ARRIVAL`] its memory, in place of any that it had, for a message of this length.
///
/// Such a receive takes one message, and is posted with two empty segments. The second starts at a value of this type,
/// which is called with its own address.
#[doc(hidden)]
pub type SizeOnArrival = unsafe fn(*mut u8, u64) -> Segment;
