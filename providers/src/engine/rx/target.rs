//! Serving a peer's reads, writes and atomic operations.

use ringfab_core::Fault;

use super::Receiver;
use crate::buffer::Buffer;
use crate::engine::budget::{Account, Budget, Credit};
use crate::engine::op::{Body, OneSided, OpId, Packed, Path, Role, Service, Stage};
use crate::limits::cells_for;
use crate::table::{Cell, Cells, Cursor};
use crate::wire::frame::{self, Head, Header};
use crate::{Access, AtomicOp, Datatype, MAX_ATOMIC_BYTES, MAX_SEGMENTS, Platform, Store};

/// The operation and the type that the first word of an atomic frame names.
#[cfg_attr(not(target_os = "none"), inline(always))]
fn atomic_in(word: u16) -> Option<(AtomicOp, Datatype)> {
    let (op, datatype) = (AtomicOp::from_code(word as u8)?, Datatype::from_code((word >> 8) as u8)?);
    op.allows(datatype).then_some((op, datatype))
}

/// What a peer's request asks for.
pub(super) struct Deed {
    pub(super) kind: OneSided,
    /// The rights that it needs.
    pub(super) access: Access,
    pub(super) body_len: u64,
    pub(super) data: Option<u64>,
}

impl Deed {
    /// For a request whose ranges have `len` bytes.
    #[inline(always)]
    pub(super) fn of(header: &Header, atomic: u16, len: u64) -> Self {
        let (kind, access, body_len) = match header.kind {
            frame::WRITE => (OneSided::Write, Access::WRITE, if header.has(frame::DIRECT) { 0 } else { len }),
            frame::READ => (OneSided::Read, Access::READ, 0),
            _ if !header.has(frame::FETCH) => (OneSided::Atomic, Access::WRITE, header.len.get().into()),
            _ if atomic as u8 == AtomicOp::Read as u8 => (OneSided::Fetch, Access::READ, header.len.get().into()),
            _ => (OneSided::Fetch, Access::all(), header.len.get().into()),
        };
        let data = (header.has(frame::HAS_DATA) && access == Access::WRITE).then_some(header.second.get());
        Self { kind, access, body_len, data }
    }
}

/// The operation and the type of an atomic request, if its ranges of `len` bytes in all and its body fit them.
#[inline(always)]
pub(super) fn check_atomic(
    word: u16,
    mut ranges: impl Iterator<Item = [u64; 3]>,
    (len, body_len): (u64, u64),
) -> Result<(AtomicOp, Datatype), Fault> {
    let (op, datatype) = atomic_in(word).ok_or(Fault::Unsupported)?;
    let is_whole = ranges.all(|[_, len, _]| datatype.divides(len as usize));
    if len > MAX_ATOMIC_BYTES as u64 || body_len != len * op.operands() as u64 || !is_whole {
        return Err(Fault::BadRange);
    }
    Ok((op, datatype))
}

impl<P: Platform> Receiver<'_, P> {
    /// A request that is refused still has its body read, so the link stays usable.
    pub(super) fn handle_request(&mut self, head: &Head) -> Result<(), Fault> {
        let header = head.header();
        let is_atomic = header.kind == frame::ATOMIC;
        let range = |at: usize| [0, 1, 2].map(|word| head.word(usize::from(is_atomic) + 3 * at + word));
        let ranges = (0..usize::from(header.count)).map(range);
        let len = ranges.clone().try_fold(0_u64, |sum, [_, len, _]| sum.checked_add(len)).ok_or(Fault::Protocol)?;
        let (is_direct, atomic) = (header.has(frame::DIRECT) && !is_atomic, head.word(0) as u16);
        let Deed { kind, access, body_len, data } = Deed::of(&header, atomic, len);
        let (endpoint, sender) = (self.admit(&header, 0, len)?, self.identity.address);
        let mut body = Body::new(Buffer::EMPTY, len, None);
        body.remote_id = header.first.get();
        if is_direct {
            if crate::engine::has_write_runs::<P>() && kind == OneSided::Write {
                self.peer.session.pending.write_runs.note_arrival(header.has(frame::FOLLOWS));
            }
            body.path = if P::DIRECT {
                Path::Offered(Packed(head.exposure(3 * usize::from(header.count))))
            } else {
                Path::Declined
            };
        }
        let service =
            Service { kind, endpoint, sender, data, atomic, is_applied: false, body, regions: [None; MAX_SEGMENTS] };
        let id = self.inbox.take_record(self.peer.held, self.id, Role::Service(service))?;
        self.hold(Credit::RECORD);
        let service = self.inbox.ops[id].service_mut();
        let mut outcome =
            ranges.clone().enumerate().try_for_each(|(at, range)| self.regions.open_range(service, at, range, access));
        if P::ATOMICS && is_atomic {
            outcome = outcome.and_then(|()| {
                check_atomic(atomic, ranges.clone(), (len, body_len))?;
                // The old values take the place of the operands.
                let (bytes, held) = (body_len.max(len) as usize, &mut self.peer.session.atomic_cells);
                // A peer that keeps to its share is served even when the others have taken all.
                let is_within_share = *held + cells_for(bytes) <= Budget::<P::Storage>::atomic_share(self.limits);
                let copy = self.inbox.budget.take(Account::Atomics, bytes, Self::GROWS && is_within_share);
                *held += copy.map_or(0, |_| cells_for(bytes));
                copy.map(|copy| service.body.set_copy(copy)).ok_or(Fault::NoResources)
            });
        }
        if let Err(fault) = outcome {
            self.regions.sever(&mut self.inbox.ops[id], fault);
        } else if Self::IS_BRIEF
            && let Some(region) = service.regions[0].filter(|region| self.regions.is_shared(*region))
        {
            self.offer_mapping(region);
        }
        self.expect_body(id, body_len, false);
        Ok(())
    }

    /// All of a request is in.
    pub(super) fn serve(&mut self, id: OpId) {
        let (ops, session) = (&mut *self.inbox.ops, &mut *self.peer.session);
        let (has_failed, service) = (ops[id].fault.is_some(), ops[id].service_mut());
        if P::ATOMICS && service.kind.is_atomic() && !has_failed {
            apply_atomic(service, self.inbox.budget.cells_mut());
        }
        service.is_applied = true;
        service.body.rewind();
        match (service.kind, service.body.path) {
            _ if has_failed => session.pending.enter(ops, id, Stage::Replying),
            (OneSided::Write, Path::Declined) => session.pending.enter(ops, id, Stage::Replying),
            (OneSided::Write | OneSided::Atomic, Path::Frames) => {
                session.flow.acknowledge();
                ops.end(id, None);
            }
            _ => session.pending.enter(ops, id, Stage::Streaming),
        }
    }
}

/// An element never straddles two cells, since its size divides theirs.
fn apply_atomic(service: &mut Service, cells: &mut Cells<impl Store<Cell>>) {
    let (body, Some((atomic, datatype))) = (&mut service.body, atomic_in(service.atomic)) else { return };
    let (len, size) = (body.len as usize, datatype.size());
    let (mut operands, mut compares) = (Cursor::at_start(body.copy()), Cursor::at_start(body.copy()));
    if atomic.compares() {
        cells.walk(&mut compares, len, |_, _| {});
    }
    for offset in (0..len).step_by(size) {
        let (mut operand, mut compare) = ([0; 16], [0; 16]);
        cells.walk(&mut compares, size, |_, piece| compare[..size].copy_from_slice(piece));
        cells.walk(&mut operands, size, |_, piece| {
            operand[..size].copy_from_slice(piece);
            let (operand, compare) = (u128::from_le_bytes(operand), u128::from_le_bytes(compare));
            let old = body.buffer.update(offset, size, |target| atomic.apply(datatype, target, operand, compare));
            piece.copy_from_slice(&old.to_le_bytes()[..size]);
        });
    }
}
