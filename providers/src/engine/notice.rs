//! Telling the event queue about peers and connections, also when it is full for a while.

use ringfab_core::{Addr, Fault};

use super::State;
use super::endpoint::Life;
use super::handshake::Step;
use super::peer::{PeerId, Phase};
use crate::table::Cursor;
use crate::wire::greeting::Greeting;
use crate::{EndpointKind, Event, EventKind, EventSink, Platform, RequestId};

impl<P: Platform> State<P> {
    /// Offers an event once; `false` if the queue is full.
    pub(super) fn tell(&mut self, endpoint: u32, event: &Event<'_>) -> bool {
        self.endpoints[endpoint].bindings.events.is_none_or(|events| self.events[events.0].sink.push(event))
    }

    /// A peer is up, or with a fault down. Ups and downs alternate, so if two are untold already,
    /// this one undoes the second.
    pub(super) fn notice(&mut self, id: PeerId, change: Option<Fault>) {
        if self.endpoints[self.peers[id].endpoint].life == Life::Open {
            self.record_change(id, change);
        }
    }

    /// Like [`State::notice`], also for an endpoint that is shutting down.
    pub(super) fn record_change(&mut self, id: PeerId, change: Option<Fault>) {
        let peer = &mut self.peers[id];
        peer.is_known_down = change.is_some();
        if peer.untold.push_back(change).is_err() {
            peer.untold.pop_back();
        }
        self.tell_about(id);
    }

    fn tell_about(&mut self, id: PeerId) {
        let peer = &mut self.peers[id];
        let endpoint = &self.endpoints[peer.endpoint];
        while let Some(change) = peer.untold.front() {
            let kind = match (endpoint.kind, *change) {
                (EndpointKind::Connected, None) => EventKind::Connected,
                (EndpointKind::Connected, Some(fault)) if peer.was_open => EventKind::Shutdown(fault),
                (EndpointKind::Connected, Some(fault)) => EventKind::ConnectFailed(fault),
                (_, None) => EventKind::PeerUp,
                (_, Some(fault)) => EventKind::PeerDown(fault),
            };
            let has_data = peer.has_answer && matches!(kind, EventKind::Connected | EventKind::ConnectFailed(_));
            let data = self.cells.piece(Cursor::at_start(peer.note), if has_data { peer.note_len.into() } else { 0 });
            let event = Event { context: endpoint.context, kind, name: peer.name, peer: peer.address, data };
            if endpoint.bindings.events.is_some_and(|events| !self.events[events.0].sink.push(&event)) {
                self.has_untold_events = true;
                return;
            }
            peer.untold.pop_front();
        }
    }

    pub(super) fn tell_request(&mut self, slot: u32) {
        let handshake = &mut self.handshakes[slot];
        let endpoint = &self.endpoints[handshake.endpoint];
        let event = Event {
            context: endpoint.context,
            kind: EventKind::ConnectionRequest(RequestId { slot, serial: handshake.serial }),
            name: handshake.caller,
            peer: Addr::ANY,
            data: Greeting::parse(handshake.message()).map_or(&[], |(.., data)| data),
        };
        let is_told = endpoint.bindings.events.is_some_and(|events| self.events[events.0].sink.push(&event));
        handshake.step = Step::Requested { is_told };
        self.has_untold_events |= !is_told;
    }

    pub(super) fn tell_all(&mut self) {
        for id in self.peer_ids() {
            if self.peers[id].phase != Phase::Free && !self.peers[id].untold.is_empty() {
                self.tell_about(id);
                self.reap_peer(id);
            }
        }
        for slot in 0..if P::CONNECTIONS { self.handshakes.end() } else { 0 } {
            if self.handshakes.get(slot).is_some_and(|handshake| handshake.step == Step::Requested { is_told: false }) {
                self.tell_request(slot);
            }
        }
    }
}
