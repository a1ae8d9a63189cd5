//! The end of links, peers and endpoints, and of the operations that were using them.

use ringfab_core::link::{Link, Port};
use ringfab_core::{Fault, log};

use super::Engine;
use super::cancel::is_unmatched_send;
use crate::engine::LinkOf;
use crate::engine::budget::{Account, Credit};
use crate::engine::connect::policy;
use crate::engine::directory::Life;
use crate::engine::op::{Arrival, OpId, PeerId, Role, Stage};
use crate::engine::peer::{LinkId, Shutdown, State};
use crate::engine::schedule::Owner;
use crate::{EndpointId, EndpointKind, Flags, Platform, SetupError};

impl<P: Platform> Engine<P> {
    /// Starts an orderly close: the endpoint takes no more requests, sends those that it has, and
    /// says goodbye to each peer. Returns `true` once closing would lose none of those bytes; until
    /// then make progress and ask again, for as long as that is worth it.
    pub fn drain(&mut self, endpoint: EndpointId) -> bool {
        let Ok(root) = self.directory.set_life(endpoint, Life::Draining) else { return true };
        self.drain_where(|engine, id| engine.directory.identity(id).endpoint == root)
    }

    #[inline]
    pub(super) fn drain_where(&mut self, is_meant: impl Fn(&Self, PeerId) -> bool) -> bool {
        let mut is_drained = true;
        for id in self.directory.peer_ids() {
            if !is_meant(self, id) {
                continue;
            }
            self.directory.peer_mut(id).open_mut().into_iter().for_each(|open| open.session.writer.begin_shutdown());
            self.kick(id, Flags::INJECT);
            let peer = self.directory.peer(id);
            is_drained &= peer.session().map_or(peer.backlog.len() == 0, |session| {
                let is_over = if Self::MINIMAL {
                    peer.next_under_way().is_none()
                } else {
                    session.writer.shutdown() == Shutdown::Started
                };
                let has_left = is_over && !session.writer.is_busy();
                has_left && self.links[session.link].is_drained()
            });
        }
        if P::GATHERS {
            self.flush();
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
        let root = self.directory.set_life(endpoint, Life::Draining)?;
        self.end_operations(root);
        if P::EVENTS
            && let Some(id) = self.directory.endpoints()[root].connection
        {
            self.directory.peer_mut(id).notices.record_abort();
            self.tell_about(id);
        }
        Ok(())
    }

    /// Closes an endpoint with all its lanes. Its pending operations are dropped without entries,
    /// and their buffers are the caller's again. Receives on a shared queue stay.
    ///
    /// # Errors
    /// If the endpoint is closed.
    pub fn close_endpoint(&mut self, endpoint: EndpointId) -> Result<(), SetupError> {
        let root = self.directory.set_life(endpoint, Life::Closing)?;
        self.end_operations(root);
        // A message that was taken back has been received, so on a shared queue it stays.
        let stays = |engine: &Self, id: OpId| {
            Self::GROWS && engine.ops[id].message().holder.is_some_and(|it| engine.ops[it].receive().is_shared)
        };
        self.drop_messages(|engine, id| engine.is_at(id, root) && !stays(engine, id));
        for id in self.ops.ids() {
            if self.is_at(id, root) {
                self.ops[id].forget_endpoint();
            }
        }
        for id in self.directory.peer_ids() {
            if self.directory.identity(id).endpoint == root {
                self.budget.give_back(Account::Prepaid, self.directory.peer_mut(id).notices.take_private_data());
                // A finished operation that waits for room in its queue outlives its peer.
                self.disown(id);
                self.directory.remove_peer(id);
            }
        }
        self.remove_endpoint(root);
        Ok(())
    }

    /// Whether an operation was posted on, or came to, a lane of `root`.
    pub(super) fn is_at(&mut self, id: OpId, root: EndpointId) -> bool {
        self.ops[id].endpoint().is_some_and(|lane| self.directory.endpoints()[lane].root == root)
    }

    /// Drops the unexpected and claimed messages that are `doomed`, and says how many.
    pub(super) fn drop_messages(&mut self, is_doomed: impl Fn(&mut Self, OpId) -> bool) -> usize {
        let mut count = 0;
        for id in self.ops.ids() {
            if matches!(self.ops[id].stage, Stage::Unexpected | Stage::Claimed) && is_doomed(self, id) {
                self.matcher.unlist(&mut self.ops, id);
                self.fail(id, Fault::Canceled);
                count += 1;
            }
        }
        count
    }

    fn end_operations(&mut self, root: EndpointId) {
        for id in self.links.ids() {
            let endpoint = match self.schedule.owner(id) {
                Owner::Peer(peer) => self.directory.identity(peer).endpoint,
                Owner::Handshake(call) => self.calls[call].endpoint,
                Owner::Nobody => continue,
            };
            if endpoint == root {
                self.drop_link(id, Fault::Canceled);
            }
        }
        for id in self.directory.peer_ids() {
            if self.directory.identity(id).endpoint == root && !self.directory.peer(id).is_idle() {
                self.lose_peer(id, Fault::Canceled);
            }
        }
        for id in self.ops.ids() {
            let is_ours = self.is_at(id, root);
            match self.ops[id].stage {
                _ if !is_ours => {}
                Stage::Posted if !self.ops[id].receive().is_shared => {
                    self.matcher.retire(&mut self.ops, id, Some(Fault::Canceled))
                }
                Stage::Deferred if P::DEFERRED => {
                    self.drop_deferred(id, self.directory.endpoints()[root].life != Life::Closing)
                }
                _ => {}
            }
        }
        self.settle();
    }

    /// Takes a link out of every table, and leaves its peer as it is.
    pub(super) fn take_link(&mut self, id: LinkId) -> Option<LinkOf<P>> {
        if let Owner::Handshake(call) = self.schedule.remove(id) {
            self.calls.discard(call);
        }
        if !Self::MINIMAL {
            self.routes.forget();
        }
        self.links.remove(id)
    }

    /// Closes a link. Its peer's operations fail, unless none has left and a new dial may work.
    #[cold]
    pub(super) fn drop_link(&mut self, link: LinkId, fault: Fault) {
        let peer = match self.schedule.owner(link) {
            Owner::Peer(peer) => Some(peer),
            Owner::Handshake(call) => self.calls[call].peer,
            Owner::Nobody => None,
        };
        peer.into_iter().for_each(|id| self.count_loss_of_link(id, fault));
        if Self::GROWS
            && let (Some(id), Some(code)) = (peer, self.links.get_mut(link).and_then(|link| link.os_error()))
        {
            self.ask_port(id, |port, name| port.note_os_error(name, fault, code));
        }
        let may_start_over =
            Self::GROWS && fault == Fault::Reset && self.links.get(link).is_some_and(Link::may_have_lost_welcome);
        // The link goes first, so that its device has let go of every buffer.
        drop(self.take_link(link));
        let Some(id) = peer else {
            if fault == Fault::Protocol {
                log::warn!("dropped a caller in its handshake: {fault}");
            }
            return;
        };
        if Self::MINIMAL {
            return self.lose_peer(id, fault);
        }
        if may_start_over && self.start_over(id) {
            return;
        }
        let peer = self.directory.peer(id);
        // A peer that hangs up on our goodbye has not failed: it is we who end what is pending.
        let has_said_goodbye = peer.session().is_some_and(|session| session.writer.shutdown() == Shutdown::Started);
        let fault = if fault == Fault::Reset && has_said_goodbye { Fault::Canceled } else { fault };
        let endpoint = self.directory.endpoint_of(id);
        // Receives that name a peer which has died wait for this link, to learn whether it is back.
        let is_awaited = may_start_over && self.directory.has_died(endpoint, self.directory.identity(id).address);
        if policy::should_redial(peer, endpoint.kind::<P::Storage>(), fault, is_awaited) {
            return self.redial(id);
        }
        let is_dialling = matches!(peer.state(), State::Dialling(_));
        let next = if Self::GROWS && is_dialling { self.try_next_address(id, fault) } else { Err(fault) };
        let Err(fault) = next else { return self.dial(id) };
        if is_dialling
            && fault != Fault::Canceled
            && let Some(caller) = self.release_crossed(id)
        {
            // The peer's own dial has reached us, so the queued operations take that link.
            self.directory.peer_mut(id).set_up(State::Pausing(u64::MAX));
            self.service(caller);
            if !matches!(self.directory.peer(id).state(), State::Pausing(u64::MAX)) {
                return;
            }
        }
        self.lose_peer(id, fault);
    }

    /// Treats the end of a link that only we had opened as one in its handshake, if nothing has left on it.
    fn start_over(&mut self, id: PeerId) -> bool {
        let (peer, endpoint) = (self.directory.peer(id), self.directory.endpoint_of(id));
        let is_plain = endpoint.kind == EndpointKind::Reliable && self.directory.identity(id).address.index().is_some();
        if !is_plain || peer.session().is_none() || peer.next_under_way() != peer.backlog.first() {
            return false;
        }
        self.budget.change_promise(self.directory.peer_mut(id).close(Fault::Reset), Credit::NONE);
        // The dial tells whether the peer lives. If it fails, so do the receives that only this peer could match.
        self.directory.note_loss(id, true);
        self.notice(id, Some(Fault::Reset));
        self.dial(id);
        true
    }

    /// A peer's link is gone, or could not be made.
    pub(super) fn lose_peer(&mut self, id: PeerId, fault: Fault) {
        let (name, was_open) = (self.directory.identity(id).name, self.directory.peer(id).session().is_some());
        let mut next = self.matcher.next_from(&self.ops, id, None);
        while let Some(message) = next {
            next = self.matcher.next_from(&self.ops, id, Some(message));
            if self.ops[message].message().arrival == Arrival::Rendezvous {
                self.matcher.complete(&mut self.ops, message, Some(fault));
            }
        }
        let mut has_successor = false;
        while let Some(op) = self.directory.peer(id).next_under_way() {
            has_successor = was_open && self.is_for_successor(id, op, fault);
            if has_successor {
                break;
            }
            self.cut_off(id, op, fault);
        }
        #[cfg(not(target_os = "none"))]
        self.regions.spool.clear(id);
        self.budget.change_promise(self.directory.peer_mut(id).close(fault), Credit::NONE);
        let (endpoint, address) = (self.directory.endpoint_of(id), self.directory.identity(id).address);
        let is_news = was_open || endpoint.kind::<P::Storage>() == EndpointKind::Connected;
        if is_news || self.directory.has_died(endpoint, address) {
            let has_died = self.fail_receives_from(id, fault);
            self.directory.note_loss(id, has_died);
        }
        if is_news {
            self.notice(id, Some(fault));
        }
        self.release_crossed(id);
        self.settle();
        if !Self::GROWS {
            self.trim_departed(self.limits.announcements.saturating_mul(self.limits.peers) as usize);
        }
        if self.budget.take_relief(&self.limits) {
            self.offer_credit();
        }
        self.tell_about(id);
        if !matches!(fault, Fault::Closed | Fault::Canceled) {
            log::warn!("{} {name}: {fault}", if was_open { "lost the link to" } else { "cannot reach" });
        }
        if has_successor && self.directory.peer(id).is_idle() {
            self.dial(id);
        }
    }

    /// Whether a request, and those behind it, wait for a new link to the peer's name when this one ends so.
    #[cfg(not(target_os = "none"))]
    fn is_for_successor(&mut self, peer: PeerId, id: OpId, fault: Fault) -> bool {
        let is_kept = self.ops[id].stage == Stage::Queued
            && self.ops[id].request().follows_break
            && matches!(fault, Fault::Reset | Fault::Closed)
            && self.directory.identity(peer).address.index().is_some();
        if is_kept {
            self.directory.peer(peer).backlog.forget_break(&mut self.ops);
        }
        is_kept
    }

    #[cfg(target_os = "none")]
    fn is_for_successor(&self, _: PeerId, _: OpId, _: Fault) -> bool {
        false
    }

    /// Ends an operation whose link is gone. A request that may have taken effect is never called cancelled.
    fn cut_off(&mut self, peer: PeerId, id: OpId, fault: Fault) {
        self.end_debt_if_written(id);
        let op = &self.ops[id];
        let may_have_arrived = matches!(&op.role, Role::Request(it) if it.is_in_flight) && !is_unmatched_send(op);
        let is_message = matches!(op.role, Role::Message(_));
        self.directory.peer_mut(peer).let_go(&mut self.ops, id);
        if is_message {
            self.matcher.complete(&mut self.ops, id, Some(fault));
        } else {
            self.ops.end(id, Some(if fault == Fault::Canceled && may_have_arrived { Fault::Closed } else { fault }));
        }
    }

    /// Fails the receives that only this peer could have matched, and says whether later ones are to fail too.
    fn fail_receives_from(&mut self, id: PeerId, fault: Fault) -> bool {
        let (directory, address) = (&self.directory, self.directory.identity(id).address);
        let endpoint = directory.endpoint_of(id);
        let has_other_link = !Self::MINIMAL
            && directory.peers_at(endpoint, address).any(|peer| directory.peer(peer).session().is_some());
        let is_kept = has_other_link
            || (!Self::PLAIN && (endpoint.shares_queue || (fault == Fault::Closed && endpoint.keeps_receives)));
        let mut next = Some(endpoint.root).filter(|_| !is_kept);
        while let Some(lane) = next.map(|lane| &directory.endpoints()[lane]) {
            self.matcher.fail_receives(&mut self.ops, lane.queue, Some(address), fault);
            next = lane.next_lane.filter(|_| !Self::PLAIN);
        }
        !is_kept && endpoint.life == Life::Open
    }
}
