//! What peers have left behind: messages stay receivable, and hold no live peer's place.

use core::net::SocketAddr;

use ringfab_core::{Fault, log};

use super::Engine;
use crate::engine::op::{OpId, Payer, PeerId, Stage};
use crate::{EndpointId, Platform};

impl<P: Platform> Engine<P> {
    /// Drops the messages that no receive has taken of an endpoint's peers whose links have ended, and says how many.
    pub fn discard_departed(&mut self, endpoint: EndpointId) -> usize {
        let Some(root) = self.directory.endpoints().get(endpoint).map(|endpoint| endpoint.root) else { return 0 };
        self.drop_messages(|engine, id| engine.is_left_behind(id) && engine.is_at(id, root))
    }

    fn is_left_behind(&self, id: OpId) -> bool {
        self.ops[id].stage == Stage::Unexpected
            && self.ops[id].peer.is_none_or(|peer| self.directory.peer(peer).session().is_none())
    }

    /// In fixed tables, drops the oldest messages that were left behind, until at most `most` are.
    pub(super) fn trim_departed(&mut self, most: usize) {
        loop {
            let left = || self.ops.ids().filter(|id| self.is_left_behind(*id));
            let Some(oldest) = left().min_by_key(|id| self.ops[*id].order).filter(|_| left().count() > most) else {
                return;
            };
            self.matcher.unlist(&mut self.ops, oldest);
            self.fail(oldest, Fault::NoResources);
            log::warn!("no room: dropped a departed peer's message");
            if most == 0 {
                return;
            }
        }
    }

    /// A new peer. If there are too many, one that has departed makes way.
    pub(super) fn add_peer(&mut self, root: EndpointId, name: SocketAddr) -> Result<PeerId, Fault> {
        if self.directory.is_full()
            && let Some(departed) = self.directory.peer_ids().find(|id| self.directory.has_departed(*id))
        {
            self.disown(departed);
            self.directory.reap(departed);
        }
        self.directory.add_peer(root, name)
    }

    /// Cuts what a peer with no link holds loose from its record. It stays charged to the budget.
    pub(super) fn disown(&mut self, peer: PeerId) {
        if self.directory.peer_mut(peer).forget_held() {
            self.matcher.disown(&mut self.ops, peer);
            for id in self.ops.ids() {
                if self.ops.payer(id) == Payer::Peer(peer) {
                    self.ops.charge_to(id, Payer::Budget);
                }
            }
        }
    }
}
