//! From a post to its peer's queue: checks and copies.

use ringfab_core::Fault;
use ringfab_core::link::Network;

use super::endpoint::Life;
use super::op::{Kind, Marks, OpId, Stage};
use super::peer::{PeerId, Phase};
use super::{Engine, State};
use crate::buffer::Buffer;
use crate::limits::{cells_for, cells_in};
use crate::table::{Cursor, NIL};
use crate::wire::frame::{self, Header};
use crate::{
    Atomic, AtomicOp, CELL, EndpointKind, Flags, MAX_ATOMIC_BYTES, MAX_DATAGRAM, MAX_SEGMENTS, Operation, Platform,
    PostError, RemoteRange,
};

/// The operands of an atomic operation, and its values to compare.
pub(super) type Operands = [Buffer; 2];

pub(super) const WANTS_ACK: Flags = Flags::TRANSMIT_COMPLETE.union(Flags::DELIVERY_COMPLETE);
/// A peer with this many requests waiting gets no more copies, so that it cannot take them all.
const MAX_QUEUED_FOR_COPY: u32 = 256;

/// The header of a frame that carries, or announces, a message or a write.
#[inline]
pub(super) fn request_header(kind: u8, flags: Flags, lane: u8, first: u64, data: u64) -> Header {
    let has_data = flags.contains(Flags::HAS_DATA);
    let mut header = Header::new(kind, first, if has_data { data } else { 0 });
    header.lane = lane;
    header.flags = (u8::from(flags.contains(Flags::TAGGED)) * frame::TAGGED) | (u8::from(has_data) * frame::HAS_DATA);
    header
}

impl<P: Platform> Engine<P> {
    /// Starts a prepared operation. After an error it is still loose, and the caller's to end.
    pub(super) fn launch(&mut self, id: OpId) -> Result<(), PostError> {
        let state = &mut self.state;
        let op = &state.ops[id];
        if op.kind == Kind::Receive {
            self.launch_receive(id);
            return Ok(());
        }
        if op.flags.contains(Flags::FAIL) {
            state.finish(id, Some(Fault::Injected));
            return Ok(());
        }
        let endpoint = &state.endpoints[op.endpoint];
        state.check_destination(endpoint, op.address)?;
        if P::DATAGRAMS && endpoint.kind == EndpointKind::Datagram {
            return self.send_datagram(id);
        }
        let (root, name, flags) = (endpoint.root, state.name_at(endpoint.vector, op.address), op.flags);
        let known = state.known_peer(endpoint, op.address);
        let Some(peer) = known.or_else(|| state.new_peer(root, name?).ok()) else {
            state.finish(id, Some(Fault::NoResources));
            return Ok(());
        };
        let op = &mut state.ops[id];
        op.peer = peer;
        if op.kind == Kind::Send && op.ignore != 0 {
            op.order = self.network.now().saturating_add(op.ignore);
            state.start_clock(id);
        }
        state.enter(id, Stage::Queued);
        match state.peers[peer].phase {
            Phase::Open => self.kick(peer, flags),
            Phase::Idle => self.dial(peer),
            _ => {}
        }
        Ok(())
    }

    /// Writes what a post has queued for an open peer.
    pub(super) fn kick(&mut self, peer: PeerId, flags: Flags) {
        let number = self.state.peers[peer].link;
        let link = &mut self.links[number];
        self.state.pump(link, peer);
        self.state.schedule.after_post(number, flags, link);
    }
}

impl<P: Platform> State<P> {
    /// The record of a request, with the fields that all kinds have.
    fn prepare_request(&mut self, number: u32, operation: &Operation, kind: Kind) -> Result<OpId, PostError> {
        let endpoint = self.endpoints.get(number).filter(|endpoint| endpoint.life == Life::Open);
        let endpoint = endpoint.ok_or(PostError::Closed)?;
        self.check_destination(endpoint, operation.peer)?;
        if endpoint.kind == EndpointKind::Datagram && kind != Kind::Send {
            return Err(PostError::Unsupported);
        }
        let is_copied = operation.flags.contains(Flags::INJECT) && kind == Kind::Send;
        let most = if is_copied { MAX_QUEUED_FOR_COPY } else { self.limits.operations.div_ceil(2) };
        if self.known_peer(endpoint, operation.peer).is_some_and(|peer| self.peers[peer].queued >= most) {
            return Err(PostError::Busy);
        }
        let id = self.new_op(kind)?;
        let op = &mut self.ops[id];
        (op.context, op.address, op.data) = (operation.context, operation.peer, operation.data);
        (op.endpoint, op.lane) = (number, operation.lane);
        op.flags =
            operation.flags - Flags::MULTI_RECEIVE - if kind == Kind::Send { Flags::empty() } else { Flags::TAGGED };
        Ok(id)
    }

    /// Cells for a copy that `id` needs. Without them the operation is refused, and freed.
    fn take_copy_cells(&mut self, id: OpId, bytes: usize) -> Result<u32, PostError> {
        let (count, most) = (cells_for(bytes), cells_in(self.limits.copy_bytes));
        let chain = (self.copy_cells + count <= most).then(|| self.cells.take(count)).flatten();
        let Some(chain) = chain else {
            let could_fit = count + u32::from(self.ops[id].ranges != NIL) <= most;
            self.free_op(id);
            return Err(if could_fit { PostError::Busy } else { PostError::TooLong });
        };
        self.copy_cells += count;
        Ok(chain)
    }

    /// Gives a send or a write its payload: the caller's buffer, or with `INJECT` a copy of it.
    fn attach_source(&mut self, id: OpId, buffer: Buffer) -> Result<OpId, PostError> {
        self.ops[id].len = buffer.len() as u64;
        if !self.ops[id].flags.contains(Flags::INJECT) {
            self.ops[id].buffer = buffer;
        } else if buffer.len() > self.limits.inject_bytes {
            self.free_op(id);
            return Err(PostError::TooLong);
        } else {
            self.ops[id].cells = self.take_copy_cells(id, buffer.len())?;
            self.copy_operands(id, &[buffer, Buffer::EMPTY]);
        }
        Ok(id)
    }

    /// Fills an operation's cells with these buffers, one after the other.
    pub(super) fn copy_operands(&mut self, id: OpId, operands: &Operands) {
        let op = &mut self.ops[id];
        let mut at = Cursor::at_start(op.cells);
        for buffer in operands {
            self.cells.walk(&mut at, buffer.len(), |offset, piece| buffer.gather(offset, piece));
        }
        op.rewind();
    }

    pub(super) fn prepare_send(
        &mut self,
        endpoint: u32,
        operation: &Operation,
        from: Buffer,
    ) -> Result<OpId, PostError> {
        let is_datagram = self.endpoints.get(endpoint).is_some_and(|endpoint| endpoint.kind == EndpointKind::Datagram);
        if is_datagram && from.len() > MAX_DATAGRAM {
            return Err(PostError::TooLong);
        }
        let id = self.prepare_request(endpoint, operation, Kind::Send)?;
        let op = &mut self.ops[id];
        (op.tag, op.ignore) = (if op.is_tagged() { operation.tag } else { 0 }, operation.timeout);
        op.marks.set(Marks::ANNOUNCED, op.flags.contains(Flags::MATCH_COMPLETE) || operation.timeout != 0);
        self.attach_source(id, from)
    }

    /// The record of a one-sided request, with the extension of its frame ready in a cell.
    fn prepare_one_sided(
        &mut self,
        endpoint: u32,
        operation: &Operation,
        kind: Kind,
        first_word: Option<u64>,
        ranges: &[RemoteRange],
    ) -> Result<OpId, PostError> {
        let id = self.prepare_request(endpoint, operation, kind)?;
        let cell = self.take_copy_cells(id, CELL)?;
        (self.ops[id].ranges, self.ops[id].class) = (cell, ranges.len() as u8);
        let words =
            first_word.into_iter().chain(ranges.iter().flat_map(|range| [range.address, range.len as u64, range.key]));
        for (place, word) in self.cells.piece(Cursor::at_start(cell), CELL).chunks_exact_mut(8).zip(words) {
            place.copy_from_slice(&word.to_le_bytes());
        }
        Ok(id)
    }

    pub(super) fn prepare_rma(
        &mut self,
        endpoint: u32,
        operation: &Operation,
        kind: Kind,
        local: Buffer,
        ranges: &[RemoteRange],
    ) -> Result<OpId, PostError> {
        if total_len(ranges)? != local.len() {
            return Err(PostError::LengthMismatch);
        }
        let id = self.prepare_one_sided(endpoint, operation, kind, None, ranges)?;
        if kind == Kind::Write {
            return self.attach_source(id, local);
        }
        (self.ops[id].len, self.ops[id].buffer) = (local.len() as u64, local);
        Ok(id)
    }

    /// Leaves the operands to be copied.
    pub(super) fn prepare_atomic(
        &mut self,
        endpoint: u32,
        operation: &Operation,
        atomic: &Atomic<'_>,
        operands: &Operands,
        results: Option<Buffer>,
    ) -> Result<OpId, PostError> {
        let Atomic { op, datatype, ranges, .. } = *atomic;
        let len = total_len(ranges)?;
        if !op.allows(datatype) || (results.is_none() && (op.compares() || op == AtomicOp::Read)) {
            return Err(PostError::Unsupported);
        }
        if len > MAX_ATOMIC_BYTES {
            return Err(PostError::TooLong);
        }
        if ranges.iter().any(|range| range.len % datatype.size() != 0)
            || operands[..op.operands()].iter().chain(&results).any(|buffer| buffer.len() != len)
        {
            return Err(PostError::LengthMismatch);
        }
        let kind = if results.is_some() { Kind::Fetch } else { Kind::Atomic };
        let id = self.prepare_one_sided(endpoint, operation, kind, Some(op as u64 | (datatype as u64) << 8), ranges)?;
        let cells = self.take_copy_cells(id, len * op.operands())?;
        let record = &mut self.ops[id];
        (record.cells, record.len, record.buffer) =
            (cells, (len * op.operands()) as u64, results.unwrap_or(Buffer::EMPTY));
        Ok(id)
    }
}

fn total_len(ranges: &[RemoteRange]) -> Result<usize, PostError> {
    if ranges.len() > MAX_SEGMENTS {
        return Err(PostError::TooManySegments);
    }
    ranges.iter().try_fold(0_usize, |sum, range| sum.checked_add(range.len)).ok_or(PostError::TooLong)
}
