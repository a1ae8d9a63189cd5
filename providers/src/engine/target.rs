//! Serving a peer's reads, writes and atomic operations.

use ringfab_core::Fault;

use super::op::{Kind, Marks, OpId, Stage};
use super::peer::PeerId;
use super::{LinkOf, State};
use crate::limits::{cells_for, cells_in};
use crate::table::Cursor;
use crate::wire::frame::{self, Head};
use crate::{Access, AtomicOp, Datatype, Flags, MAX_ATOMIC_BYTES, Platform};

/// The operation and the type that the first word of an atomic frame names.
fn atomic_in(word: u64) -> Option<(AtomicOp, Datatype)> {
    let (op, datatype) = (AtomicOp::from_code(word as u8)?, Datatype::from_code((word >> 8) as u8)?);
    op.allows(datatype).then_some((op, datatype))
}

impl<P: Platform> State<P> {
    /// A request that is refused still has its body read, so the link stays usable.
    pub(super) fn handle_request(&mut self, link: &mut LinkOf<P>, peer: PeerId, head: &Head) -> Result<(), Fault> {
        let header = head.header();
        let first_range = usize::from(header.kind == frame::ATOMIC);
        let ranges =
            (0..usize::from(header.count)).map(|at| [0, 1, 2].map(|word| head.word(first_range + 3 * at + word)));
        let len = ranges.clone().try_fold(0_u64, |sum, [_, len, _]| sum.checked_add(len)).ok_or(Fault::Protocol)?;
        let is_direct = header.has(frame::DIRECT) && header.kind != frame::ATOMIC;
        let (kind, access, body) = match header.kind {
            frame::WRITE => (Kind::RemoteWrite, Access::WRITE, if is_direct { 0 } else { len }),
            frame::READ => (Kind::RemoteRead, Access::READ, 0),
            _ if !header.has(frame::FETCH) => (Kind::RemoteAtomic, Access::WRITE, header.len.get().into()),
            _ if head.word(0) as u8 == AtomicOp::Read as u8 => {
                (Kind::RemoteFetch, Access::READ, header.len.get().into())
            }
            _ => (Kind::RemoteFetch, Access::all(), header.len.get().into()),
        };
        let endpoint = self.admit_frame(peer, &header, 0, len)?;
        let id = self.new_op_for(peer, endpoint, kind)?;
        let op = &mut self.ops[id];
        (op.remote, op.data, op.len, op.tag) = (header.first.get(), header.second.get(), len, head.word(0));
        op.flags.set(Flags::HAS_DATA, header.has(frame::HAS_DATA) && access == Access::WRITE);
        if is_direct {
            op.exposure = head.exposure(3 * usize::from(header.count));
            op.marks |= if P::DIRECT { Marks::DIRECT } else { Marks::FRAMED };
        }
        let mut outcome =
            ranges.clone().try_for_each(|[address, len, key]| self.open_range(id, address, len, key, access));
        if P::ATOMICS && header.kind == frame::ATOMIC {
            outcome = outcome.and_then(|()| self.make_room_for_operands(id, body, ranges.map(|[_, len, _]| len)));
        }
        if let Err(fault) = outcome {
            self.sever(id, fault);
        }
        self.enter(id, Stage::Awaiting);
        self.expect_body(link, id, body, false);
        Ok(())
    }

    fn make_room_for_operands(
        &mut self,
        id: OpId,
        body: u64,
        mut lens: impl Iterator<Item = u64>,
    ) -> Result<(), Fault> {
        let op = &mut self.ops[id];
        let (atomic, datatype) = atomic_in(op.tag).ok_or(Fault::Unsupported)?;
        if op.len > MAX_ATOMIC_BYTES as u64
            || body != op.len * atomic.operands() as u64
            || lens.any(|len| !(len as usize).is_multiple_of(datatype.size()))
        {
            return Err(Fault::BadRange);
        }
        // The old values take the place of the operands.
        let count = cells_for(body.max(op.len) as usize);
        let fits = self.atomic_cells + count <= cells_in(self.limits.atomic_bytes);
        op.cells = fits.then(|| self.cells.take(count)).flatten().ok_or(Fault::NoResources)?;
        op.rewind();
        self.atomic_cells += count;
        Ok(())
    }

    /// All of a request is in.
    pub(super) fn serve_request(&mut self, id: OpId) {
        self.leave(id);
        if P::ATOMICS && matches!(self.ops[id].kind, Kind::RemoteAtomic | Kind::RemoteFetch) {
            self.apply_atomic(id);
        }
        let op = &mut self.ops[id];
        op.rewind();
        match op.kind {
            _ if op.fault.is_some() => self.enter(id, Stage::Replying),
            Kind::RemoteWrite if op.marks.contains(Marks::FRAMED) => self.enter(id, Stage::Replying),
            Kind::RemoteWrite | Kind::RemoteAtomic if !op.marks.contains(Marks::DIRECT) => {
                self.peers[op.peer].flow.acknowledge(true);
                self.finish(id, None);
            }
            _ => self.enter(id, Stage::Streaming),
        }
    }

    /// An element never straddles two cells, since its size divides theirs.
    fn apply_atomic(&mut self, id: OpId) {
        let op = &mut self.ops[id];
        let Some((atomic, datatype)) = atomic_in(op.tag).filter(|_| op.fault.is_none()) else { return };
        let (len, size) = (op.len as usize, datatype.size());
        let (mut operands, mut compares) = (Cursor::at_start(op.cells), Cursor::at_start(op.cells));
        if atomic.compares() {
            self.cells.walk(&mut compares, len, |_, _| {});
        }
        for offset in (0..len).step_by(size) {
            let (mut operand, mut compare) = ([0; 16], [0; 16]);
            self.cells.walk(&mut compares, size, |_, piece| compare[..size].copy_from_slice(piece));
            self.cells.walk(&mut operands, size, |_, piece| {
                operand[..size].copy_from_slice(piece);
                let (operand, compare) = (u128::from_le_bytes(operand), u128::from_le_bytes(compare));
                let old = op.buffer.update(offset, size, |target| atomic.apply(datatype, target, operand, compare));
                piece.copy_from_slice(&old.to_le_bytes()[..size]);
            });
        }
    }
}
