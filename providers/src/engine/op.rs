//! The record of one pending operation, and the pool of them.

use ringfab_core::link::Exposure;
use ringfab_core::{Addr, Fault};

use super::State;
use super::list::{MAIN, Neighbours};
use super::peer::PeerId;
use crate::buffer::Buffer;
use crate::table::{Cursor, NIL};
use crate::{Flags, MAX_SEGMENTS, Platform, PostError, Store};

super::table_id!(OpId, Op);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Send,
    /// Also a peek, a claim, and one message in a multi-receive buffer.
    Receive,
    Write,
    Read,
    Atomic,
    /// An atomic operation that returns the old values.
    Fetch,
    /// A peer's message that no receive has taken.
    Message,
    RemoteWrite,
    RemoteRead,
    RemoteAtomic,
    RemoteFetch,
    /// Tells a peer that a send was cancelled.
    Withdrawal,
    CounterAdd,
    CounterSet,
    /// Holds a buffer of a deferred atomic operation.
    Operand,
}

/// Where an operation is. The first five index a peer's lists.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    /// A request that has not left.
    Queued,
    /// Owes the peer a frame with no body.
    Replying,
    /// Owes the peer its data.
    Streaming,
    /// Waits for a frame that names it, for the rest of its frame, or for its transfer.
    Awaiting,
    /// Ends when the peer has acknowledged it; those come in order.
    Unacknowledged,
    /// In no list: its frame is being written, or it is between two stages.
    Loose,
    Posted,
    Unexpected,
    Claimed,
    Deferred,
    /// Finished, and waits for room in its completion queue.
    Held,
    Free,
}

pub(super) const PEER_LISTS: usize = 5;

bitflags::bitflags! {
    #[derive(Clone, Copy)]
    pub(super) struct Marks: u16 {
        /// Counts against the limit of our own operations.
        const OWN = 1 << 0;
        /// Occupies one of its peer's announcements.
        const HOLDS_CREDIT = 1 << 1;
        /// Its payload moves only once it is pulled.
        const ANNOUNCED = 1 << 2;
        /// Has left, and counts for fences.
        const IN_FLIGHT = 1 << 3;
        /// `exposure` is ours, and must be concealed.
        const EXPOSED = 1 << 4;
        /// `exposure` is the peer's, and our device is to move the data.
        const DIRECT = 1 << 5;
        /// Our device is moving the data.
        const TRANSFERRING = 1 << 6;
        /// A write that has to travel as frames.
        const FRAMED = 1 << 7;
        const TIMED = 1 << 8;
        /// Reports the message's length, and stores none of it.
        const LOOKS = 1 << 9;
        /// Was posted on a shared queue, so it outlives the endpoint that matched it.
        const SHARED = 1 << 10;
        /// A receive that goes back to its queue if its message is withdrawn.
        const RESTORABLE = 1 << 11;
        const COUNTS_ERRORS = 1 << 12;
        const SKIPS_COUNTERS = 1 << 13;
        /// A receive for one message, which holds nothing but its buffer and is counted as usual.
        const PLAIN = 1 << 14;
    }
}

pub(super) struct Op {
    pub(super) threads: [Neighbours; 3],
    pub(super) context: u64,
    pub(super) tag: u64,
    /// A receive's ignored bits; a send's time-out.
    pub(super) ignore: u64,
    pub(super) data: u64,
    /// A receive's place in posting order, a send's deadline, or deferred work's threshold.
    pub(super) order: u64,
    /// The length of the message, or of the remote ranges.
    pub(super) len: u64,
    /// Bytes that have moved; of a multi-receive buffer, bytes given out.
    pub(super) done: u64,
    /// The peer's id for the other half; of a multi-receive buffer, the messages still arriving.
    pub(super) remote: u64,
    /// The destination, or the sender that a receive wants.
    pub(super) address: Addr,
    pub(super) sender: Addr,
    pub(super) peer: PeerId,
    pub(super) endpoint: u32,
    /// A receive's or message's match queue; the counter that a deferred update changes.
    pub(super) queue: u32,
    /// Picks its bucket; of deferred work, the counter that it watches.
    pub(super) hash: u32,
    /// The multi-receive buffer that this is a part of, or the next operand of a deferred atomic.
    pub(super) parent: OpId,
    pub(super) completion_counter: u32,
    /// Copied payload.
    pub(super) cells: u32,
    /// The cell that holds the extension of a one-sided request.
    pub(super) ranges: u32,
    pub(super) flags: Flags,
    pub(super) marks: Marks,
    pub(super) kind: Kind,
    pub(super) state: Stage,
    pub(super) fault: Option<Fault>,
    /// A posted receive's class; a one-sided request's number of ranges.
    pub(super) class: u8,
    pub(super) lane: u8,
    pub(super) generation: u32,
    pub(super) buffer: Buffer,
    // The rest is set only where it is used.
    pub(super) cursor: Cursor,
    pub(super) exposure: Exposure,
    /// The regions that a peer's request touches; the first `class` are set.
    pub(super) regions: [u32; MAX_SEGMENTS],
}

impl Op {
    const FREE: Self = Self {
        threads: [Neighbours::NONE; 3],
        context: 0,
        tag: 0,
        ignore: 0,
        data: 0,
        order: 0,
        len: 0,
        done: 0,
        remote: 0,
        address: Addr::ANY,
        sender: Addr::ANY,
        peer: PeerId::NONE,
        endpoint: NIL,
        queue: NIL,
        hash: 0,
        parent: OpId::NONE,
        completion_counter: NIL,
        cells: NIL,
        ranges: NIL,
        flags: Flags::empty(),
        marks: Marks::empty(),
        kind: Kind::Operand,
        state: Stage::Free,
        fault: None,
        class: 0,
        lane: 0,
        generation: 0,
        buffer: Buffer::EMPTY,
        cursor: Cursor::at_start(NIL),
        exposure: Exposure { address: 0, key: 0 },
        regions: [NIL; MAX_SEGMENTS],
    };

    /// Readies a free record for a new operation.
    #[inline(always)]
    pub(super) fn renew(&mut self, kind: Kind, marks: Marks) {
        let Self { threads, generation, cursor, exposure, regions, .. } = *self;
        *self = Self { kind, marks, state: Stage::Loose, threads, generation, cursor, exposure, regions, ..Self::FREE };
    }

    #[inline]
    pub(super) fn is_tagged(&self) -> bool {
        self.flags.contains(Flags::TAGGED)
    }

    #[inline]
    pub(super) fn is_multi_receive(&self) -> bool {
        self.flags.contains(Flags::MULTI_RECEIVE)
    }

    pub(super) fn is_remote(&self) -> bool {
        matches!(self.kind, Kind::RemoteWrite | Kind::RemoteRead | Kind::RemoteAtomic | Kind::RemoteFetch)
    }

    /// How much of the message fits the buffer.
    #[inline]
    pub(super) fn stored_len(&self) -> u64 {
        self.len.min(self.buffer.len() as u64)
    }

    /// Starts over at the first byte.
    pub(super) fn rewind(&mut self) {
        self.done = 0;
        self.cursor = Cursor::at_start(self.cells);
    }
}

/// The stack of free records.
pub(super) struct FreeOps(OpId);

impl FreeOps {
    pub(super) const NONE: Self = Self(OpId::NONE);

    #[inline(always)]
    pub(super) fn first<'a>(&self, ops: &'a mut [Op]) -> Option<(OpId, &'a mut Op)> {
        Some((self.0, ops.get_mut(self.0.0 as usize)?))
    }

    /// Takes the record that [`FreeOps::first`] gave.
    #[inline(always)]
    pub(super) fn take(&mut self, first: &Op) {
        self.0 = first.threads[MAIN].next;
    }

    #[inline(always)]
    pub(super) fn give_back(&mut self, op: &mut Op, id: OpId) {
        (op.state, op.generation) = (Stage::Free, op.generation.wrapping_add(1));
        op.threads[MAIN].next = core::mem::replace(&mut self.0, id);
    }
}

impl<P: Platform> State<P> {
    /// Makes sure that the next operation can be had.
    #[inline]
    fn reserve_op(&mut self) -> bool {
        self.free_ops.0 != OpId::NONE || self.grow_ops()
    }

    #[cold]
    fn grow_ops(&mut self) -> bool {
        let id = OpId(self.ops.len() as u32);
        let has_grown = id != OpId::NONE && self.ops.try_push(Op::FREE);
        self.free_ops.0 = if has_grown { id } else { OpId::NONE };
        has_grown
    }

    #[inline]
    fn take_op(&mut self, kind: Kind, marks: Marks) -> OpId {
        let id = self.free_ops.0;
        self.free_ops.take(&self.ops[id]);
        self.ops[id].renew(kind, marks);
        id
    }

    /// Whether the caller may post one more operation.
    #[inline]
    pub(super) fn has_room_for_op(&mut self) -> bool {
        self.own_ops < self.limits.operations && self.reserve_op()
    }

    #[inline]
    pub(super) fn new_op(&mut self, kind: Kind) -> Result<OpId, PostError> {
        if !self.has_room_for_op() {
            return Err(PostError::Busy);
        }
        self.own_ops += 1;
        Ok(self.take_op(kind, Marks::OWN))
    }

    /// An operation for a peer's message or request, under a credit that the peer has spent.
    pub(super) fn new_op_for(&mut self, peer: PeerId, endpoint: u32, kind: Kind) -> Result<OpId, Fault> {
        if !self.reserve_op() {
            return Err(Fault::NoResources);
        }
        let id = self.take_op(kind, Marks::HOLDS_CREDIT);
        let op = &mut self.ops[id];
        (op.peer, op.endpoint, op.sender) = (peer, endpoint, self.peers[peer].address);
        self.peers[peer].flow.slots.held += 1;
        Ok(id)
    }

    /// Frees an operation that is in no list, and all that it holds.
    #[inline]
    pub(super) fn free_op(&mut self, id: OpId) {
        let op = &self.ops[id];
        if op.cells & op.ranges & op.completion_counter & op.parent.0 != NIL || !op.marks.contains(Marks::OWN) {
            self.release_holdings(id);
        }
        let op = &mut self.ops[id];
        self.own_ops -= u32::from(op.marks.contains(Marks::OWN));
        self.free_ops.give_back(op, id);
    }

    #[inline(never)]
    fn release_holdings(&mut self, id: OpId) {
        self.release_storage(id);
        if self.ops[id].marks.contains(Marks::HOLDS_CREDIT) {
            self.release_slot(self.ops[id].peer);
        }
    }

    /// Gives back everything but the operation itself and its credit.
    pub(super) fn release_storage(&mut self, id: OpId) {
        self.release_cells(id);
        if P::RMA || P::ATOMICS {
            self.release_regions(id);
            self.copy_cells -= self.cells.give_back(core::mem::replace(&mut self.ops[id].ranges, NIL));
        }
        if P::DEFERRED {
            self.release_operands(id);
            if let Some(counter) = self.counters.get_mut(core::mem::replace(&mut self.ops[id].completion_counter, NIL))
            {
                counter.users -= 1;
            }
        }
    }

    pub(super) fn release_cells(&mut self, id: OpId) {
        let op = &mut self.ops[id];
        let count = self.cells.give_back(core::mem::replace(&mut op.cells, NIL));
        match op.kind {
            _ if count == 0 => {}
            Kind::Message => {
                let peer = op.peer;
                self.release_eager_cells(peer, count);
            }
            Kind::RemoteAtomic | Kind::RemoteFetch => self.atomic_cells -= count,
            _ => self.copy_cells -= count,
        }
    }

    /// The name of an operation on the wire. It goes stale when the operation is freed.
    pub(super) fn wire_id(&self, id: OpId) -> u64 {
        u64::from(self.ops[id].generation) << 32 | u64::from(id.0)
    }

    /// The operation of ours that `peer` may name so.
    pub(super) fn op_named(&self, peer: PeerId, wire_id: u64) -> Option<OpId> {
        let id = OpId(wire_id as u32);
        let op = self.ops.get(id.0 as usize)?;
        let is_waiting = matches!(op.state, Stage::Awaiting | Stage::Unacknowledged);
        let is_ours = !op.is_remote() && !op.marks.contains(Marks::TRANSFERRING);
        (is_waiting && is_ours && op.peer == peer && self.wire_id(id) == wire_id).then_some(id)
    }
}
