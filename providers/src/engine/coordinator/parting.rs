//! What a host's owner needs to flush an endpoint, or to part from one peer.

use ringfab_core::{Addr, Fault};

use super::Engine;
use crate::engine::debts::{Outstanding, Promised};
use crate::engine::op::{Mode, OneSided, PeerId, Role, Stage};
use crate::engine::peer::State;
use crate::{EndpointId, EndpointKind, Platform};

impl<P: Platform> Engine<P> {
    fn root(&self, endpoint: EndpointId) -> Option<EndpointId> {
        self.directory.endpoints().get(endpoint).map(|lane| lane.root)
    }

    /// As [`outstanding`](Self::outstanding), but a send, write or atomic operation that has yet to end counts as promised.
    pub fn undelivered(&mut self, endpoint: EndpointId) -> Outstanding {
        let (mut sum, root) = (self.outstanding(Some(endpoint)), self.root(endpoint));
        for op in self.ops.iter().filter(|op| op.stage != Stage::Ended && op.peer.is_some()) {
            if let Role::Request(it) = &op.role
                && !it.is_owed
                && !it.one_sided().is_some_and(OneSided::returns_data)
                && it.posting.endpoint.is_some_and(|lane| self.root(lane) == root)
            {
                sum.promised = sum.promised.plus(Promised::of_bytes(it.body.len));
            }
        }
        sum
    }

    /// The injects, and the bytes, that an endpoint has accepted and lost since it was opened.
    pub fn losses(&self, endpoint: EndpointId) -> [u64; 2] {
        self.directory.endpoints().get(endpoint).map_or([0; 2], |lane| lane.lost_ever)
    }

    /// Drops an endpoint's own receives that no message is arriving in, with no entries, and tells `freed` their contexts.
    pub fn drop_idle_receives(&mut self, endpoint: EndpointId, mut freed: impl FnMut(u64)) {
        let Some(root) = self.root(endpoint) else { return };
        for id in self.ops.ids() {
            if self.ops[id].stage == Stage::Posted
                && self.is_at(id, root)
                && let receive = self.ops[id].receive()
                && !receive.is_shared
                && !matches!(receive.mode, Mode::Multi { arriving: 1.., .. })
            {
                freed(receive.posting.context);
                self.ops[id].forget_endpoint();
                self.matcher.retire(&mut self.ops, id, Some(Fault::Canceled));
            }
        }
        self.settle();
    }

    /// Whether a record is that of the peer at `address`, which may have several.
    fn is_peer_at(&self, id: PeerId, endpoint: EndpointId, address: Addr) -> bool {
        let identity = self.directory.identity(id);
        self.root(endpoint) == Some(identity.endpoint) && {
            let root = self.directory.endpoint_of(id);
            root.connection == Some(id)
                || identity.address == address
                || self.directory.stranger(root, address) == Some(id)
        }
    }

    /// As [`drain`](Self::drain), for one peer. The endpoint goes on taking requests.
    pub fn drain_peer(&mut self, endpoint: EndpointId, peer: Addr) -> bool {
        self.drain_where(|engine, id| engine.is_peer_at(id, endpoint, peer))
    }

    /// As [`outstanding`](Self::outstanding), for one peer. Losses are not told apart by peer, and are left out.
    pub fn outstanding_to(&mut self, endpoint: EndpointId, peer: Addr) -> Outstanding {
        self.outstanding_where(|engine, id| engine.is_peer_at(id, endpoint, peer))
    }

    /// Drops the links to one peer, and ends the operations towards it and the receives that name it, as
    /// [`abort`](Self::abort) does. Messages that have arrived can still be received.
    pub fn disconnect(&mut self, endpoint: EndpointId, peer: Addr) {
        for id in self.directory.peer_ids() {
            if self.is_peer_at(id, endpoint, peer) {
                match *self.directory.peer(id).state() {
                    State::Idle => {}
                    State::Pausing(_) => self.lose_peer(id, Fault::Canceled),
                    State::Dialling(link) | State::Accepting(link, _) => self.drop_link(link, Fault::Canceled),
                    State::Open(ref session) => self.drop_link(session.link, Fault::Canceled),
                }
            }
        }
        // There may have been no link to take these with it.
        let mut next = self.root(endpoint);
        while let Some(lane) = next.map(|lane| &self.directory.endpoints()[lane]).filter(|lane| !lane.shares_queue) {
            let sender = if lane.kind == EndpointKind::Connected { Addr::ANY } else { peer };
            self.matcher.fail_receives(&mut self.ops, lane.queue, Some(sender), Fault::Canceled);
            next = lane.next_lane;
        }
        self.settle();
    }
}
