//! From a post to its record: checks and copies.

use crate::buffer::Buffer;
use crate::engine::budget::{Account, Budget};
use crate::engine::directory::{Directory, Life};
use crate::engine::op::{Action, Body, Form, OneSided, OpId, Pool, Request, Role};
use crate::limits::{cells_for, cells_in};
use crate::table::{CellId, Cursor};
use crate::{
    Atomic, AtomicOp, CELL, EndpointId, EndpointKind, Flags, Limits, MAX_ATOMIC_BYTES, MAX_DATAGRAM, MAX_SEGMENTS,
    Operation, PostError, RemoteRange, Storage,
};

/// A peer with this many requests waiting gets no more copies, so that it cannot take them all.
const MAX_QUEUED_FOR_COPY: u32 = 256;
/// Peers that are stopped cannot use up what others need: the last copies, and the last records, go only to a peer
/// with fewer than this many requests queued, and pending.
const QUEUED_FOR_LAST_COPIES: u32 = 4;
const PENDING_FOR_LAST_RECORDS: u32 = 64;

/// Makes the record of one request. After an error nothing has changed.
pub(crate) struct Prepare<'a, S: Storage> {
    pub(crate) ops: &'a mut Pool<S>,
    pub(crate) budget: &'a mut Budget<S>,
    pub(crate) directory: &'a Directory<S>,
    pub(crate) limits: &'a Limits,
    pub(crate) endpoint: EndpointId,
    pub(crate) operation: &'a Operation,
}

impl<S: Storage> Prepare<'_, S> {
    pub(crate) fn send(mut self, from: Buffer) -> Result<OpId, PostError> {
        let &Operation { flags, tag, timeout, .. } = self.operation;
        if S::PLAIN && timeout != 0 {
            return Err(PostError::Unsupported);
        }
        self.check(Some(from.len()))?;
        let body = self.source(from, 0)?;
        Ok(self.record(Action::Send { tag: if flags.contains(Flags::TAGGED) { tag } else { 0 }, timeout }, body))
    }

    pub(crate) fn rma(mut self, kind: OneSided, local: Buffer, ranges: &[RemoteRange]) -> Result<OpId, PostError> {
        if total_len(ranges)? != local.len() {
            return Err(PostError::LengthMismatch);
        }
        self.check(None)?;
        let body =
            if kind == OneSided::Write { self.source(local, 1)? } else { Body::new(local, local.len() as u64, None) };
        self.one_sided(kind, None, ranges, body)
    }

    /// The operands are copied now, unless they are `kept` in a record of their own until the work starts.
    pub(crate) fn atomic(
        mut self,
        atomic: &Atomic<'_>,
        operands: &[Buffer; 2],
        results: Option<Buffer>,
        is_kept: bool,
    ) -> Result<OpId, PostError> {
        let Atomic { op, datatype, ranges, .. } = *atomic;
        let len = atomic_len(atomic, operands, &results)?;
        self.check(None)?;
        let (kind, len) = (if results.is_some() { OneSided::Fetch } else { OneSided::Atomic }, len * op.operands());
        let body = Body::new(results.unwrap_or(Buffer::EMPTY), len as u64, self.take_cells(len, 1)?);
        if !is_kept {
            body.fill_copy(self.budget.cells_mut(), operands);
        }
        let id = self.one_sided(kind, Some(op.word(datatype).into()), ranges, body)?;
        if is_kept {
            let holder = self.ops.post(Role::Operands(*operands)).inspect_err(|_| self.undo(id))?;
            if let Action::OneSided { operands, .. } = &mut self.ops[id].request_mut().action {
                *operands = Some(holder);
            }
        }
        Ok(id)
    }

    fn undo(&mut self, id: OpId) {
        super::release_copies(self.ops[id].request_mut(), self.budget);
        self.ops.free(id);
    }

    /// Whether the endpoint can take the request now: a message of this length, or else a one-sided one.
    #[inline]
    pub(crate) fn check(&mut self, message: Option<usize>) -> Result<(), PostError> {
        let endpoint = self.directory.endpoints().get(self.endpoint).filter(|endpoint| endpoint.life == Life::Open);
        let endpoint = endpoint.ok_or(PostError::Closed)?;
        let peer = self.directory.destination(endpoint, self.operation.peer)?;
        if endpoint.kind::<S>() == EndpointKind::Datagram && message.ok_or(PostError::Unsupported)? > MAX_DATAGRAM {
            return Err(PostError::TooLong);
        }
        let is_copied = self.operation.flags.contains(Flags::INJECT) && message.is_some();
        let most = if is_copied { MAX_QUEUED_FOR_COPY } else { self.limits.operations.div_ceil(2) };
        // The rest keeps peers from crowding one another out.
        let is_full = !S::MINIMAL
            && peer.map(|peer| self.directory.peer(peer)).is_some_and(|peer| {
                let (queued, needs_cells) = (peer.backlog.len(), is_copied || message.is_none());
                let pending = queued + peer.session().map_or(0, |session| session.pending.in_flight());
                queued >= most
                    || (queued >= QUEUED_FOR_LAST_COPIES
                        && needs_cells
                        && self.budget.is_down_to_last_copies(self.limits))
                    || (pending >= PENDING_FOR_LAST_RECORDS && self.ops.is_down_to_last())
            });
        if is_full || !self.ops.has_room() { Err(PostError::Busy) } else { Ok(()) }
    }

    /// Cells for a copy, of a request that needs `other` cells too.
    #[inline]
    fn take_cells(&mut self, bytes: usize, other: u32) -> Result<Option<CellId>, PostError> {
        let could_fit = cells_for(bytes) + other <= cells_in(self.limits.copy_bytes);
        let chain = could_fit.then(|| self.budget.take(Account::Copies, bytes, false));
        chain.ok_or(PostError::TooLong)?.ok_or(PostError::Busy)
    }

    /// The payload of a send or a write: the caller's buffer, or with `INJECT` a copy of it.
    #[inline]
    fn source(&mut self, buffer: Buffer, other: u32) -> Result<Body, PostError> {
        if !self.operation.flags.contains(Flags::INJECT) {
            return Ok(Body::new(buffer, buffer.len() as u64, None));
        }
        if buffer.len() > self.limits.inject_bytes {
            return Err(PostError::TooLong);
        }
        let body = Body::new(Buffer::EMPTY, buffer.len() as u64, self.take_cells(buffer.len(), other)?);
        body.fill_copy(self.budget.cells_mut(), &[buffer]);
        Ok(body)
    }

    /// The extension of its frame is made ready in a cell.
    #[inline]
    fn one_sided(
        &mut self,
        kind: OneSided,
        first_word: Option<u64>,
        ranges: &[RemoteRange],
        body: Body,
    ) -> Result<OpId, PostError> {
        let extension =
            self.take_cells(CELL, 0).inspect_err(|_| _ = self.budget.give_back(Account::Copies, body.copy()))?;
        self.budget.cells_mut().walk(&mut Cursor::at_start(extension), 8 + 24 * MAX_SEGMENTS, |_, cell| {
            let (words, _) = cell.as_chunks_mut();
            words[0] = first_word.unwrap_or(0).to_le_bytes();
            for (place, range) in words[usize::from(first_word.is_some())..].as_chunks_mut().0.iter_mut().zip(ranges) {
                *place = [range.address, range.len as u64, range.key].map(u64::to_le_bytes);
            }
        });
        Ok(self.record(
            Action::OneSided { kind, form: Form::Full, ranges: ranges.len() as u8, extension, operands: None },
            body,
        ))
    }

    #[inline]
    fn record(&mut self, action: Action, body: Body) -> OpId {
        let request = Request::new(self.endpoint, self.operation, action, body);
        self.ops.take(Role::Request(request), None)
    }
}

/// The bytes that an atomic operation changes or fetches, if its parts fit one another.
#[inline(always)]
pub(crate) fn atomic_len(
    atomic: &Atomic<'_>,
    operands: &[Buffer; 2],
    results: &Option<Buffer>,
) -> Result<usize, PostError> {
    let Atomic { op, datatype, ranges, .. } = *atomic;
    let len = total_len(ranges)?;
    if !op.allows(datatype) || (results.is_none() && (op.compares() || op == AtomicOp::Read)) {
        return Err(PostError::Unsupported);
    }
    if len > MAX_ATOMIC_BYTES {
        return Err(PostError::TooLong);
    }
    if ranges.iter().any(|range| !datatype.divides(range.len))
        || operands[..op.operands()].iter().chain(results).any(|buffer| buffer.len() != len)
    {
        return Err(PostError::LengthMismatch);
    }
    Ok(len)
}

#[inline]
fn total_len(ranges: &[RemoteRange]) -> Result<usize, PostError> {
    if ranges.len() > MAX_SEGMENTS {
        return Err(PostError::TooManySegments);
    }
    ranges.iter().try_fold(0_usize, |sum, range| sum.checked_add(range.len)).ok_or(PostError::TooLong)
}
