//! Messages that no receive has taken, and finding the one that a receive gets.

use ringfab_core::Addr;

use super::buckets::{Buckets, hash_of};
use super::views::Views;
use crate::Storage;
use crate::engine::op::{Chain, FROM_PEER, Filter, List, ORDER, Op, OpId, PeerId, Sorter, Stage};
use crate::table::{Aid, Id};

/// Messages are hashed without at most this many bits of their tags.
const MAX_UNHASHED_BITS: u32 = 4;
/// A receive that takes one of the first few messages needs no view.
const FEW: usize = 4;
/// The `order` of a message that arrives is above this, and that of one which comes back is below.
pub(super) const ARRIVED: u64 = 1 << 63;

/// The ways to the unexpected messages of all queues.
pub(super) struct Indices<S: Storage> {
    /// It has the claimed messages too, by their claimants.
    pub(super) buckets: Buckets<S>,
    pub(super) views: Aid<S, Views<S>>,
    by_arrival: Sorter<S>,
}

impl<S: Storage> Indices<S> {
    pub(super) const fn new() -> Self {
        Self { buckets: Buckets::new(), views: Aid::new(Views::new()), by_arrival: Sorter::new() }
    }

    #[inline(always)]
    fn open_views(&mut self) -> Option<&mut Views<S>> {
        self.views.get_mut().filter(|views| views.is_any_open())
    }
}

/// The tagged or the untagged messages of one queue.
#[derive(Clone, Copy)]
pub(super) struct Unexpected {
    messages: List<ORDER>,
    /// Those that were taken from a receive while they were arriving. No receive can take one
    /// yet, and a receive that would take it takes nothing later from its sender.
    withheld: List<ORDER>,
    /// How many of the messages have no peer.
    strays: u32,
    /// Tag bits that the hash of a message takes in.
    hashed: u64,
}

impl Unexpected {
    pub(super) const EMPTY: Self = Self { messages: List::EMPTY, withheld: List::EMPTY, strays: 0, hashed: !0 };

    #[inline(always)]
    pub(super) fn first(&self) -> Option<OpId> {
        self.messages.first()
    }

    pub(super) fn messages(&self) -> List<ORDER> {
        self.messages
    }

    pub(super) fn withholds_from(&self, ops: &[Op], peer: PeerId) -> bool {
        self.withheld.iter(ops).any(|id| ops[id].peer == Some(peer))
    }

    /// Lets later receives that ignore these few bits find their messages by hash.
    #[inline(always)]
    pub(super) fn expect_ignored(&mut self, bits: u64) {
        if bits & self.hashed != 0 {
            core::hint::cold_path();
            if self.messages.is_empty() && (!self.hashed | bits).count_ones() <= MAX_UNHASHED_BITS {
                self.hashed &= !bits;
            }
        }
    }

    pub(super) fn add<S: Storage>(&mut self, ops: &mut [Op], indices: &mut Indices<S>, id: OpId) {
        ops[id].stage = Stage::Unexpected;
        self.strays += u32::from(!S::MINIMAL && ops[id].peer.is_none());
        let envelope = &ops[id].message().envelope;
        let hash = hash_of(envelope, !self.hashed, Addr::ANY);
        let number = envelope.queue.number() << 1 | u32::from(envelope.is_tagged);
        // Only a message that was taken back comes out of order.
        if S::PLAIN {
            self.messages.push_back(ops, id);
        } else {
            indices.by_arrival.insert(ops, &mut self.messages, number, id);
        }
        if !S::WALKS {
            indices.buckets.insert(ops, id, hash);
        }
        if let Some(views) = indices.open_views() {
            views.add(ops, id);
        }
    }

    pub(super) fn remove<S: Storage>(&mut self, ops: &mut [Op], indices: &mut Indices<S>, id: OpId) {
        ops[id].stage = Stage::Loose;
        self.strays -= u32::from(!S::MINIMAL && ops[id].peer.is_none());
        self.messages.remove(ops, id);
        indices.by_arrival.forget(id);
        if !S::WALKS {
            indices.buckets.remove(ops, id);
        }
        if let Some(views) = indices.open_views() {
            views.remove(ops, id);
        }
    }

    pub(super) fn has_strays(&self) -> bool {
        self.strays > 0
    }

    /// One of the messages is about to lose its peer.
    pub(super) fn count_stray(&mut self) {
        self.strays += 1;
    }

    /// Whether a receive would take a message that is not from `peer`.
    pub(super) fn has_from_other(&self, ops: &[Op], receive: &Filter, peer: PeerId) -> bool {
        self.messages.iter(ops).any(|id| {
            ops[id].peer != Some(peer)
                && receive.takes(&ops[id].message().envelope)
                && self.is_in_turn(ops, id, receive)
        })
    }

    pub(super) fn withhold(&mut self, ops: &mut [Op], id: OpId) {
        self.withheld.push_back(ops, id);
    }

    pub(super) fn release(&mut self, ops: &mut [Op], id: OpId) {
        self.withheld.remove(ops, id);
    }

    /// Whether no withheld message comes before this one for such a receive.
    pub(super) fn is_in_turn(&self, ops: &[Op], id: OpId, receive: &Filter) -> bool {
        !self.withheld.iter(ops).any(|withheld| {
            let (earlier, op) = (&ops[withheld], &ops[id]);
            let is_same_sender = match op.peer {
                Some(_) => op.peer == earlier.peer,
                None => op.message().envelope.sender == earlier.message().envelope.sender,
            };
            is_same_sender && earlier.order < op.order && receive.takes(&earlier.message().envelope)
        })
    }

    fn is_hashed_for(&self, receive: &Filter) -> bool {
        receive.ignore & self.hashed == 0
    }

    /// Whether the [candidates](Self::candidates) for a receive would be a long walk.
    #[inline]
    pub(super) fn needs_view(&self, ops: &[Op], receive: &Filter) -> bool {
        let is_passed = |id: &OpId| !receive.takes(&ops[*id].message().envelope);
        !self.is_hashed_for(receive) && self.messages.iter(ops).take_while(is_passed).nth(FEW).is_some()
    }

    /// A chain that has the messages for a receive, the oldest first.
    #[inline]
    pub(super) fn candidates<S: Storage>(&self, indices: &Indices<S>, receive: &Filter) -> Chain {
        if !S::WALKS && self.is_hashed_for(receive) {
            indices.buckets.bucket(hash_of(&receive.wanted, !self.hashed, Addr::ANY)).chain()
        } else {
            self.messages.chain()
        }
    }

    /// The oldest message that a receive takes. It walks the `candidates` beside those
    /// `from_peer`, if only they can suit, so the shorter list sets the cost.
    #[inline]
    pub(super) fn find(
        &self,
        ops: &[Op],
        mut candidates: Chain,
        receive: &Filter,
        from_peer: Option<List<FROM_PEER>>,
    ) -> Option<OpId> {
        let mut by_peer = from_peer.filter(|_| !self.has_strays()).map(|list| list.iter(ops));
        let suits = |id: OpId| {
            ops[id].stage == Stage::Unexpected
                && receive.takes(&ops[id].message().envelope)
                && self.is_in_turn(ops, id, receive)
        };
        loop {
            let by_tag = candidates.next(ops)?;
            if suits(by_tag) {
                return Some(by_tag);
            }
            if let Some(by_peer) = &mut by_peer
                && let Some(id) = Some(by_peer.next()?).filter(|id| suits(*id))
            {
                return Some(id);
            }
        }
    }
}
