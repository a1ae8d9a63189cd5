//! The records of all pending operations.

use core::ops::{Deref, DerefMut};

use ringfab_core::Fault;

use super::list::{Links, List, MAIN};
use super::{Op, OpId, PeerId, Role, Stage};
use crate::table::{Id, PerOperation};
use crate::{PostError, Storage, Store};

/// Hands out records, and keeps those that have ended until they are reported.
///
/// - `own` is the number of records in use that no peer is charged for.
/// - A record's wire id goes stale when it is freed.
/// - Operations are reported in the order of their ends.
pub(crate) struct Pool<S: Storage> {
    records: PerOperation<S, Op>,
    free: FreeList,
    limit: u32,
    ended: List<MAIN>,
}

/// Who is charged for a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Payer {
    Caller,
    Peer(PeerId),
    /// Its peer has gone, or its caller has.
    Budget,
}

impl Op {
    #[inline(always)]
    fn payer(&self) -> Payer {
        if self.is_own { Payer::Caller } else { self.peer.map_or(Payer::Budget, Payer::Peer) }
    }
}

pub(crate) struct FreeList {
    first: Option<OpId>,
    own: u32,
}

impl FreeList {
    #[inline(always)]
    pub(crate) fn take(&mut self, ops: &mut [Op], role: Role, payer: Option<PeerId>) -> OpId {
        let Some(id) = self.first else { unreachable!("no record was reserved") };
        let op = &mut ops[id];
        (self.first, self.own) = (op.links[MAIN].next, self.own + u32::from(payer.is_none()));
        (op.is_own, op.fault, op.peer, op.role) = (payer.is_none(), None, payer, role);
        id
    }

    #[inline(always)]
    pub(crate) fn give_back(&mut self, ops: &mut [Op], id: OpId) -> Payer {
        let op = &mut ops[id];
        (op.role, op.stage, op.generation) = (Role::Free, Stage::Loose, op.generation.wrapping_add(1));
        op.links[MAIN].next = self.first.replace(id);
        self.own -= u32::from(op.is_own);
        op.payer()
    }
}

impl<S: Storage> Pool<S> {
    pub(crate) const fn new(limit: u32) -> Self {
        Self { records: Store::EMPTY, free: FreeList { first: None, own: 0 }, limit, ended: List::EMPTY }
    }

    pub(crate) fn own(&self) -> u32 {
        self.free.own
    }

    /// Every record as the table is now, free ones too. It does not borrow the pool.
    pub(crate) fn ids(&self) -> impl Iterator<Item = OpId> + use<S> {
        OpId::below(self.records.len())
    }

    /// Makes sure that the next record can be had.
    #[inline]
    pub(crate) fn reserve(&mut self) -> bool {
        self.free.first.is_some() || self.grow()
    }

    #[cold]
    fn grow(&mut self) -> bool {
        let (links, stage, role) = ([Links::NONE; 3], Stage::Loose, Role::Free);
        let (fault, peer, trigger) = (None, None, None);
        let op = Op { links, generation: 0, is_own: false, stage, fault, peer, order: 0, hash: 0, trigger, role };
        let index = self.records.len();
        self.free.first = (index < u32::MAX as usize && self.records.try_push(op)).then(|| OpId::at(index));
        self.free.first.is_some()
    }

    /// Whether the caller may post one more operation.
    #[inline]
    pub(crate) fn has_room(&mut self) -> bool {
        self.free.own < self.limit && self.reserve()
    }

    /// The records, apart from the count of them, so that a loop can keep them in registers.
    #[inline(always)]
    pub(crate) fn split(&mut self) -> (&mut [Op], &mut FreeList) {
        (&mut self.records, &mut self.free)
    }

    /// A record of the caller's, or with `payer` of a peer's. One must be [reserved](Self::reserve).
    #[inline(always)]
    pub(crate) fn take(&mut self, role: Role, payer: Option<PeerId>) -> OpId {
        self.free.take(&mut self.records, role, payer)
    }

    #[inline(always)]
    pub(crate) fn post(&mut self, role: Role) -> Result<OpId, PostError> {
        if self.has_room() { Ok(self.take(role, None)) } else { Err(PostError::Busy) }
    }

    /// Frees a record that is in no list and holds nothing, and says who was charged for it.
    #[inline(always)]
    pub(crate) fn free(&mut self, id: OpId) -> Payer {
        self.free.give_back(&mut self.records, id)
    }

    pub(crate) fn payer(&self, id: OpId) -> Payer {
        let op = &self.records[id];
        if matches!(op.role, Role::Free) { Payer::Caller } else { op.payer() }
    }

    /// Takes a record off the caller's account, or off its peer's.
    pub(crate) fn charge_to(&mut self, id: OpId, payer: Payer) {
        debug_assert_ne!(payer, Payer::Caller);
        let op = &mut self.records[id];
        self.free.own -= u32::from(op.is_own);
        (op.is_own, op.peer) = (false, if let Payer::Peer(peer) = payer { Some(peer) } else { None });
    }

    /// Whether so few of the caller's records are left that they are kept for peers with little pending.
    pub(crate) fn is_down_to_last(&self) -> bool {
        self.limit.saturating_sub(self.free.own) < self.limit / 16
    }

    /// Ends an operation that is in no list. A fault that it already carries comes first.
    pub(crate) fn end(&mut self, id: OpId, fault: Option<Fault>) {
        let op = &mut self.records[id];
        (op.stage, op.fault) = (Stage::Ended, op.fault.or(fault));
        self.ended.push_back(&mut self.records, id);
    }

    #[inline]
    pub(crate) fn has_ended(&self) -> bool {
        !self.ended.is_empty()
    }

    #[inline]
    pub(crate) fn next_ended(&mut self) -> Option<OpId> {
        self.ended.pop_front(&mut self.records)
    }

    /// The name of an operation on the wire.
    pub(crate) fn wire_id(&self, id: OpId) -> u64 {
        u64::from(self.records[id].generation) << 32 | id.index() as u64
    }

    /// The name that the next record will have, if the caller may post and is not [down to the last](Self::is_down_to_last).
    #[inline(always)]
    pub(crate) fn next_wire_id(&mut self) -> Option<u64> {
        let is_ample = self.has_room() && !self.is_down_to_last();
        self.free.first.filter(|_| is_ample).map(|id| self.wire_id(id))
    }

    pub(crate) fn named(&self, wire_id: u64) -> Option<OpId> {
        let index = wire_id as u32 as usize;
        (self.records.get(index)?.generation == (wire_id >> 32) as u32).then(|| OpId::at(index))
    }
}

impl<S: Storage> Deref for Pool<S> {
    type Target = [Op];

    #[inline(always)]
    fn deref(&self) -> &[Op] {
        &self.records
    }
}

impl<S: Storage> DerefMut for Pool<S> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [Op] {
        &mut self.records
    }
}
