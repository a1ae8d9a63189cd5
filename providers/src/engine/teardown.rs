//! The end of links, peers and endpoints, and of the operations that were using them.

use ringfab_core::link::Link;
use ringfab_core::{Addr, Fault};

use super::endpoint::Life;
use super::handshake::Step;
use super::input::Reader;
use super::list::FROM_PEER;
use super::op::{Kind, Marks, Op, OpId, Stage};
use super::output::{Farewell, Writer};
use super::peer::{PeerId, Phase};
use super::redial::MAX_ATTEMPTS;
use super::schedule::Owner;
use super::{Engine, LinkOf, State};
use crate::table::NIL;
use crate::{EndpointId, EndpointKind, Flags, Platform, SetupError};

impl<P: Platform> Engine<P> {
    /// Starts an orderly close: the endpoint takes no more requests, sends those that it has, and
    /// says goodbye to each peer. Returns `true` once closing would lose none of those bytes; until
    /// then make progress and ask again, for as long as that is worth it.
    pub fn drain(&mut self, endpoint: EndpointId) -> bool {
        let Ok(root) = self.state.set_life(endpoint, Life::Draining) else { return true };
        let mut is_drained = true;
        for id in self.state.peer_ids() {
            let peer = &mut self.state.peers[id];
            match peer.phase {
                _ if peer.endpoint != root => {}
                Phase::Open => {
                    if peer.writer.farewell == Farewell::NotDue {
                        peer.writer.farewell = Farewell::Due;
                    }
                    self.kick(id, Flags::INJECT);
                    let peer = &self.state.peers[id];
                    let has_left = peer.writer.farewell == Farewell::Said && !peer.writer.is_busy();
                    is_drained &= has_left && self.links[peer.link].is_drained();
                }
                Phase::Dialing | Phase::Accepting => is_drained &= peer.queued == 0,
                _ => {}
            }
        }
        is_drained
    }

    /// Drops the endpoint's links, and ends each of its pending operations as [`Fault::Canceled`], or
    /// as [`Fault::Closed`] if it may have taken effect.
    /// Messages that have arrived can still be received; nothing more can be sent. The end of a
    /// connection is one event on each side.
    ///
    /// # Errors
    /// If the endpoint is closed.
    pub fn abort(&mut self, endpoint: EndpointId) -> Result<(), SetupError> {
        let root = self.state.set_life(endpoint, Life::Draining)?;
        self.end_operations(root);
        let state = &mut self.state;
        if let Some(id) = state.endpoints[root].connection.get().filter(|id| !state.peers[*id].is_known_down) {
            state.record_change(id, Some(if state.peers[id].was_open { Fault::Closed } else { Fault::Canceled }));
        }
        Ok(())
    }

    /// Closes an endpoint with all its lanes. Its pending operations are dropped without entries,
    /// and their buffers are the caller's again. Receives on a shared queue stay.
    ///
    /// # Errors
    /// If the endpoint is closed.
    pub fn close_endpoint(&mut self, endpoint: EndpointId) -> Result<(), SetupError> {
        let root = self.state.set_life(endpoint, Life::Closing)?;
        self.end_operations(root);
        let state = &mut self.state;
        for id in state.op_ids() {
            if state.ops[id].state == Stage::Free || !state.is_lane_of(state.ops[id].endpoint, root) {
                continue;
            }
            let op = &mut state.ops[id];
            op.endpoint = NIL;
            if matches!(op.state, Stage::Unexpected | Stage::Claimed) {
                state.remove_unexpected(id);
                state.free_op(id);
            } else if op.marks.contains(Marks::HOLDS_CREDIT) {
                // A finished operation that waits for room in its queue outlives its peer.
                op.marks = Marks::OWN;
                let peer = op.peer;
                state.own_ops += 1;
                state.release_slot(peer);
            }
        }
        for id in state.peer_ids() {
            let peer = &mut state.peers[id];
            if peer.endpoint == root {
                peer.is_pinned = false;
                peer.untold.clear();
                state.reap_peer(id);
                state.peers[id].endpoint = NIL;
            }
        }
        self.remove_endpoint(root);
        Ok(())
    }

    fn end_operations(&mut self, root: u32) {
        for number in 0..self.links.end() {
            let endpoint = match self.state.schedule.watches.get(number as usize).map(|watch| watch.owner) {
                Some(Owner::Peer(peer)) => self.state.peers[peer].endpoint,
                Some(Owner::Handshake(slot)) => self.state.handshakes[slot].endpoint,
                _ => NIL,
            };
            if endpoint == root {
                self.drop_link(number, Fault::Canceled);
            }
        }
        let state = &mut self.state;
        for id in state.peer_ids() {
            if state.peers[id].endpoint == root && state.peers[id].is_pausing() {
                state.lose_peer(id, Fault::Canceled);
            }
        }
        for id in state.op_ids() {
            let op = &state.ops[id];
            match op.state {
                _ if !state.is_lane_of(op.endpoint, root) => {}
                Stage::Posted if !op.marks.contains(Marks::SHARED) => state.fail_receive(id, Fault::Canceled),
                Stage::Deferred if P::DEFERRED => state.drop_deferred(id, state.endpoints[root].life != Life::Closing),
                _ => {}
            }
        }
    }

    /// Takes a link out of every table, and leaves its peer as it is.
    pub(super) fn take_link(&mut self, number: u32) -> Option<LinkOf<P>> {
        if let Owner::Handshake(slot) = self.state.schedule.watches[number as usize].owner {
            self.state.remove_handshake(slot);
        }
        self.state.schedule.remove(number);
        self.state.routes.forget();
        self.links.remove(number)
    }

    /// Closes a link. Its peer's operations fail, unless none has left and a new dial may work.
    #[cold]
    pub(super) fn drop_link(&mut self, number: u32, fault: Fault) {
        let peer = match self.state.schedule.watches[number as usize].owner {
            Owner::Peer(peer) => peer,
            Owner::Handshake(slot) => self.state.handshakes[slot].peer,
            Owner::Nobody => PeerId::NONE,
        };
        // The link goes first, so that its device has let go of every buffer.
        drop(self.take_link(number));
        let Some(id) = peer.get() else {
            if fault == Fault::Protocol {
                log::warn!("dropped a caller in its handshake: {fault}");
            }
            return;
        };
        let peer = &mut self.state.peers[id];
        // A peer that hangs up on our goodbye has not failed: it is we who end what is pending.
        let fault =
            if fault == Fault::Reset && peer.writer.farewell == Farewell::Said { Fault::Canceled } else { fault };
        let is_reliable = self.state.endpoints[peer.endpoint].kind == EndpointKind::Reliable;
        let may_redial = match peer.phase {
            Phase::Dialing => fault == Fault::Reset && (peer.queued > 0 || !is_reliable),
            Phase::Accepting => fault != Fault::Canceled && is_reliable && peer.queued > 0,
            _ => false,
        };
        if may_redial && peer.attempts < MAX_ATTEMPTS {
            self.redial(id);
        } else if peer.phase == Phase::Dialing && fault != Fault::Canceled && peer.is_calling {
            self.hand_to_caller(id, fault);
        } else {
            self.state.lose_peer(id, fault);
        }
    }

    /// Our dial has failed, but the peer's own has reached us: the queued operations take that link.
    fn hand_to_caller(&mut self, id: PeerId, fault: Fault) {
        let peer = &mut self.state.peers[id];
        let was_pinned = core::mem::replace(&mut peer.is_pinned, true);
        (peer.phase, peer.is_calling) = (Phase::Idle, false);
        for slot in 0..self.state.handshakes.end() {
            let crossed = self.state.handshakes.get(slot).filter(|handshake| handshake.step == Step::Crossed);
            if let Some(link) = crossed.map(|handshake| handshake.link) {
                self.state.schedule.touch(link);
                self.service(link);
            }
        }
        self.state.peers[id].is_pinned = was_pinned;
        if self.state.peers[id].phase == Phase::Idle {
            self.state.lose_peer(id, fault);
        }
    }
}

impl<P: Platform> State<P> {
    fn is_lane_of(&self, endpoint: u32, root: u32) -> bool {
        self.endpoints.get(endpoint).is_some_and(|endpoint| endpoint.root == root)
    }

    /// Returns the root.
    fn set_life(&mut self, endpoint: EndpointId, life: Life) -> Result<u32, SetupError> {
        let root = self.endpoints.get(endpoint.0).ok_or(SetupError::NotFound)?.root;
        let mut next = root;
        while let Some(lane) = self.endpoints.get_mut(next) {
            (lane.life, next) = (life, lane.next_lane);
        }
        Ok(root)
    }

    /// A peer's link is gone, or could not be made.
    pub(super) fn lose_peer(&mut self, id: PeerId, fault: Fault) {
        let peer = &mut self.peers[id];
        let was_open = core::mem::replace(&mut peer.phase, Phase::Failing) == Phase::Open;
        if !matches!(fault, Fault::Closed | Fault::Canceled) {
            log::warn!("{} {}: {fault}", if was_open { "lost the link to" } else { "cannot reach" }, peer.name);
        }
        let writing = core::mem::replace(&mut peer.writer, Writer::IDLE).op;
        (peer.reader, peer.link, peer.attempts, peer.transfers) = (Reader::IDLE, NIL, 0, 0);
        self.shut_flow(id);
        for stage in
            [Stage::Unacknowledged, Stage::Awaiting, Stage::Loose, Stage::Replying, Stage::Streaming, Stage::Queued]
        {
            if stage == Stage::Loose {
                writing.get().into_iter().for_each(|op| self.cut_off(op, fault));
                continue;
            }
            while let Some(op) = self.peers[id].first(stage) {
                self.cut_off(op, fault);
            }
        }
        let mut next = self.peers[id].unexpected.head;
        while let Some(message) = next.get() {
            let op = &self.ops[message];
            next = op.threads[FROM_PEER].next;
            if op.marks.contains(Marks::ANNOUNCED) || op.done < op.len {
                self.lose_message(message, fault);
            }
        }
        let is_connected = self.endpoints[self.peers[id].endpoint].kind == EndpointKind::Connected;
        if was_open || is_connected {
            self.fail_receives_from(id, fault);
            self.notice(id, Some(fault));
        }
        self.peers[id].phase = Phase::Idle;
        self.release_crossed(id);
        self.reap_peer(id);
    }

    /// Ends an operation whose link is gone. A request that may have taken effect is never called cancelled.
    fn cut_off(&mut self, id: OpId, fault: Fault) {
        let op = &self.ops[id];
        let is_unmatched = op.kind == Kind::Send && op.state == Stage::Awaiting && !op.marks.contains(Marks::DIRECT);
        let may_have_arrived = op.marks.contains(Marks::IN_FLIGHT) && !is_unmatched;
        self.leave(id);
        self.finish(id, Some(if fault == Fault::Canceled && may_have_arrived { Fault::Closed } else { fault }));
    }

    /// Fails the receives that only this peer could have matched.
    fn fail_receives_from(&mut self, id: PeerId, fault: Fault) {
        let (address, root) = (self.peers[id].address, self.peers[id].endpoint);
        let endpoint = self.endpoints[root];
        let has_other_link = self.peers_at(&endpoint, address).any(|peer| self.peers[peer].phase == Phase::Open);
        if endpoint.shares_queue || has_other_link || (fault == Fault::Closed && endpoint.keeps_receives) {
            return;
        }
        let mut next = root;
        while let Some(lane) = self.endpoints.get(next) {
            let queue = lane.queue;
            next = lane.next_lane;
            let halves = &self.match_queues[queue].halves;
            if address == Addr::ANY || halves.iter().any(|half| half.posted.may_have_directed(&self.ops)) {
                self.fail_receives(fault, &|op| op.queue == queue && op.address == address);
            }
        }
    }

    pub(super) fn fail_receives(&mut self, fault: Fault, is_doomed: &dyn Fn(&Op) -> bool) {
        for id in self.op_ids() {
            if self.ops[id].state == Stage::Posted && is_doomed(&self.ops[id]) {
                self.fail_receive(id, fault);
            }
        }
    }
}
