//! Finding a rendezvous by its sender's id for it.

use crate::Storage;
use crate::engine::op::{Op, OpId, PeerId, Role};
use crate::table::{Aid, Id, Index, Node, PerOperation, mix};

/// A record stays in the index until it is that of another rendezvous, so a search checks what it finds.
pub(super) struct Announced<S: Storage>(Aid<S, Entries<S>>);

struct Entries<S: Storage> {
    index: Index<PerOperation<S, Node<OpId>>>,
    /// There was once no memory for an entry.
    has_gaps: bool,
}

fn hash_of(peer: Option<PeerId>, remote_id: u64) -> u32 {
    mix(remote_id) ^ mix(peer.map_or(0, PeerId::number).into())
}

impl<S: Storage> Announced<S> {
    pub(super) const fn new() -> Self {
        Self(Aid::new(Entries { index: Index::new(), has_gaps: false }))
    }

    #[inline]
    pub(super) fn add(&mut self, ops: &[Op], id: OpId) {
        if let Some(Entries { index, has_gaps }) = self.0.get_mut() {
            *has_gaps |= !index.insert(id, hash_of(ops[id].peer, ops[id].message().body.remote_id));
        }
    }

    /// `is_wanted` sees only messages, but those need not be of a rendezvous.
    pub(super) fn find(
        &self,
        ops: &[Op],
        peer: PeerId,
        remote_id: u64,
        is_wanted: impl Fn(&Op) -> bool,
    ) -> Option<OpId> {
        let is_it = |id: OpId| {
            let op = &ops[id];
            matches!(&op.role, Role::Message(it) if it.body.remote_id == remote_id)
                && op.peer == Some(peer)
                && is_wanted(op)
        };
        let walk = || OpId::below(ops.len()).find(|id| is_it(*id));
        let Some(Entries { index, has_gaps }) = self.0.get() else { return walk() };
        index.find(hash_of(Some(peer), remote_id), is_it).or_else(|| has_gaps.then(walk).flatten())
    }
}
