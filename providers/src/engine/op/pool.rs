//! The records of all pending operations.

use core::ops::{Deref, DerefMut};

use ringfab_core::Fault;

use super::contexts::Contexts;
use super::list::{Links, List, MAIN, THREADS};
use super::{Op, OpId, PeerId, Role, Stage};
use crate::table::{Aid, Id, PerOperation, push};
use crate::{PostError, Storage, Store};

/// Hands out records, and keeps those that have ended until they are reported.
///
/// - `own` is the number of records in use that no peer is charged for.
/// - A record's wire id goes stale when it is freed.
/// - Operations are reported in the order of their ends.
pub(crate) struct Pool<S: Storage> {
    records: PerOperation<S, Op>,
    free: FreeList,
    /// The caller's limit, or 0 while posts are to be noted in `contexts`. So a post needs no further test.
    plain_limit: u32,
    ended: List<MAIN>,
    /// With the caller's limit.
    contexts: Aid<S, (Contexts<S>, u32)>,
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
    #[cfg_attr(not(target_os = "none"), inline(always))]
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
        let free = FreeList { first: None, own: 0 };
        let contexts = Aid::new((Contexts::new(), limit));
        Self { records: Store::EMPTY, free, plain_limit: limit, ended: List::EMPTY, contexts }
    }

    fn limit(&self) -> u32 {
        self.contexts.get().map_or(self.plain_limit, |(_, limit)| *limit)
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
        let (links, stage, role) = ([Links::NONE; THREADS], Stage::Loose, Role::Free);
        let (fault, peer, trigger, hashes) = (None, None, None, Default::default());
        let op = Op { links, generation: 0, is_own: false, stage, fault, peer, order: 0, hashes, trigger, role };
        let index = self.records.len();
        self.free.first = (push(&mut self.records, op)).then(|| OpId::at(index));
        self.free.first.is_some()
    }

    /// Whether the caller may post one more operation. No record may be freed before that one's is taken.
    #[inline]
    pub(crate) fn has_room(&mut self) -> bool {
        match self.contexts.get() {
            Some(_) => (self.free.own < self.plain_limit && self.free.first.is_some()) || self.make_room(),
            None => self.free.own < self.plain_limit && self.reserve(),
        }
    }

    #[cold]
    fn make_room(&mut self) -> bool {
        self.free.own < self.limit() && self.reserve_for_caller()
    }

    /// [`reserve`](Self::reserve) for a record that has a context, whatever the caller's limit.
    pub(crate) fn reserve_for_caller(&mut self) -> bool {
        let is_reserved = self.reserve();
        if let Some((contexts, limit)) = self.contexts.get_mut().filter(|(contexts, _)| contexts.is_kept()) {
            contexts.expect(&self.records, self.free.first);
            self.plain_limit = if contexts.is_kept() { 0 } else { *limit };
        }
        is_reserved
    }

    /// An operation of the caller's with this context that `is_wanted`.
    pub(crate) fn find(&mut self, context: u64, is_wanted: impl Fn(&Op) -> bool) -> Option<OpId> {
        let ops = &*self.records;
        let walk = || OpId::below(ops.len()).find(|id| ops[*id].context() == Some(context) && is_wanted(&ops[*id]));
        let Some((contexts, limit)) = self.contexts.get_mut() else { return walk() };
        let found = if contexts.renew(ops) { contexts.find(ops, context, &is_wanted) } else { walk() };
        self.plain_limit = if contexts.is_kept() { 0 } else { *limit };
        debug_assert!(ops.len() > 64 || found.is_some() == walk().is_some(), "a post was not noted");
        found
    }

    /// The records, apart from the count of them, so that a loop can keep them in registers.
    #[inline(always)]
    pub(crate) fn split(&mut self) -> (&mut [Op], &mut FreeList) {
        (&mut self.records, &mut self.free)
    }

    /// A record of the caller's, or with `payer` of a peer's. One must be [reserved](Self::reserve).
    #[cfg_attr(not(target_os = "none"), inline(always))]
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
        self.limit().saturating_sub(self.free.own) < self.limit() / 16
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
