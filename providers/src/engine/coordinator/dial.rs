//! Making links: dialling, taking callers, and seeing handshakes through.

use core::net::{Ipv4Addr, SocketAddr};

use ringfab_core::link::{Link, MAX_UPGRADE, Network, Port, Transport};
use ringfab_core::{Addr, Fault, log};

use super::progress::LAST_TURNS;
use super::{Engine, PortOf};
use crate::config::HandshakeId;
use crate::engine::LinkOf;
use crate::engine::connect::policy::{self, Verdict};
use crate::engine::connect::{Handshake, Step, Turn};
use crate::engine::directory::{Life, PortId, canonical};
use crate::engine::op::PeerId;
use crate::engine::peer::{LinkId, State, Terms};
use crate::engine::schedule::Owner;
use crate::table::{Cursor, Id};
use crate::wire::greeting;
use crate::{EndpointId, EndpointKind, Event, EventKind, Flags, Platform};

/// Callers taken from one port in one round, so that each gets a turn before it can be evicted.
const ACCEPTS_PER_TURN: u32 = 16;
const MAX_LOCAL_CROSSINGS: usize = 8;

/// The name that a caller gives, with the address that it calls from if it names none.
pub(super) fn caller_name(handshake: &Handshake, link: &impl Link) -> Result<SocketAddr, Fault> {
    let mut name = handshake.greeting()?.0.name.parse()?;
    if let Some(ip) = link.remote_ip().filter(|_| name.ip().is_unspecified()) {
        name.set_ip(ip.to_canonical());
    }
    Ok(name)
}

impl<P: Platform> Engine<P> {
    /// Starts a link to a peer that has none. If that fails, so do the peer's operations.
    pub(super) fn dial(&mut self, id: PeerId) {
        if Self::MINIMAL {
            return self.lose_peer(id, Fault::Unreachable);
        }
        while let Err(fault) = self.try_dial(id) {
            if let Err(fault) = if Self::GROWS { self.try_next_address(id, fault) } else { Err(fault) } {
                return self.lose_peer(id, fault);
            }
        }
    }

    /// Asks the port of a peer's endpoint about that peer's name.
    pub(super) fn ask_port<R>(&mut self, id: PeerId, ask: impl FnOnce(&mut PortOf<P>, SocketAddr) -> R) -> Option<R> {
        let port = self.directory.endpoint_of(id).port?;
        Some(ask(&mut self.ports[port].0, self.directory.identity(id).name))
    }

    /// After a dial that nobody answered: `Ok` if the peer has another address to try, and else why it cannot be reached.
    pub(super) fn try_next_address(&mut self, id: PeerId, fault: Fault) -> Result<(), Fault> {
        use Fault::{Io, NoResources, Refused, Reset, Unreachable};
        if !matches!(fault, Refused | Unreachable | Reset | NoResources | Io) {
            return Err(fault);
        }
        self.ask_port(id, |port, name| port.try_next_address(name, fault)).unwrap_or(Err(fault))
    }

    fn try_dial(&mut self, id: PeerId) -> Result<(), Fault> {
        self.calls.count_dial();
        let (peer, mut name, endpoint) =
            (self.directory.peer(id), self.directory.identity(id).name, self.directory.endpoint_of(id));
        // A further copy of the name would link `memmove` into firmware.
        if Self::GROWS
            && let Some(port) = endpoint.port
        {
            name = self.ports[port].0.address_of(name);
        }
        let mut hello = policy::introduce::<P>(endpoint, name, self.calls.dials(), &self.limits);
        if endpoint.kind::<P::Storage>() == EndpointKind::Reliable && canonical(name) == canonical(endpoint.name) {
            let link = self.network.loopback()?;
            let link = self.add_link(link, Owner::Nobody)?;
            self.open_peer(id, link, policy::terms_of(&hello, &self.limits, true));
            return Ok(());
        }
        let (port, _) = &mut self.ports[endpoint.port.ok_or(Fault::Unsupported)?];
        let mut link = self.network.dial(port, name, peer.attempts().into())?;
        policy::add_features_of::<P>(&mut link, &mut hello);
        let mut offer = [0; MAX_UPGRADE];
        let offer_len = link.offer_upgrade(&mut offer);
        self.network.random(&mut hello.nonce);
        let (mut handshake, (cell, len)) = (Handshake::incoming(endpoint.job_key), peer.notices.private_data());
        handshake.say_hello::<P>(
            hello,
            &offer[..offer_len],
            self.budget.cells().piece(Cursor::at_start(cell), len.into()),
        );
        let call = self.add_call(link, endpoint.root, Some(id), handshake)?;
        let call = &mut self.calls[call];
        self.directory.peer_mut(id).set_up(State::Dialling(call.link));
        // The next round does the rest.
        call.handshake.write(&mut self.links[call.link]);
        Ok(())
    }

    /// Dials again, at once or after a pause.
    pub(super) fn redial(&mut self, id: PeerId) {
        self.directory.peer_mut(id).count_attempt();
        let Some(pause) = policy::pause_before(self.directory.peer(id).attempts(), || self.random() as u32) else {
            return self.dial(id);
        };
        let until = self.network.now().saturating_add(pause);
        self.pause(id, until);
    }

    pub(super) fn pause(&mut self, id: PeerId, until: u64) {
        self.directory.peer_mut(id).set_up(State::Pausing(until));
        self.timers.redial_at(until);
        self.schedule.disarm();
    }

    fn add_link(&mut self, mut link: LinkOf<P>, owner: Owner) -> Result<LinkId, Fault> {
        let id = if Self::MINIMAL { self.links.reserve().ok_or(Fault::NoResources)? } else { self.reserve_link()? };
        self.network.watch_link(&mut link, id.index() as u32)?;
        self.schedule
            .add(id, owner, link.is_costly())
            .then(|| self.links.insert(link))
            .flatten()
            .ok_or(Fault::NoResources)
    }

    fn reserve_link(&mut self) -> Result<LinkId, Fault> {
        self.links.reserve().or_else(|| self.evict_caller().then(|| self.links.reserve())?).ok_or(Fault::NoResources)
    }

    pub(super) fn add_call(
        &mut self,
        link: LinkOf<P>,
        root: EndpointId,
        peer: Option<PeerId>,
        handshake: Handshake,
    ) -> Result<HandshakeId, Fault> {
        let has_link = Self::MINIMAL || self.reserve_link().is_ok();
        let id = has_link.then(|| self.calls.reserve()).flatten().ok_or(Fault::NoResources)?;
        let link = self.add_link(link, Owner::Handshake(id))?;
        self.calls.insert(link, root, peer, handshake);
        Ok(id)
    }

    pub(super) fn accept_links(&mut self, port: PortId, root: EndpointId) -> bool {
        let (most, mut has_accepted) = (if Self::MINIMAL { 1 } else { self.limits.handshakes.max(1) }, false);
        for _ in 0..if P::METERED { 1 } else { ACCEPTS_PER_TURN.min(most.div_ceil(2)) } {
            let Some(link) = self.network.accept(&mut self.ports[port].0) else { break };
            has_accepted = true;
            // The only link may be that of the caller's earlier life, and at its end.
            if Self::MINIMAL {
                (0..LAST_TURNS).all(|_| self.service(LinkId::FIRST));
            }
            let handshake = Handshake::incoming(if P::AUTH { self.directory.endpoints()[root].job_key } else { None });
            let has_room = self.calls.incoming() < most || self.has_room_beside_requests(most) || self.evict_caller();
            match if has_room { self.add_call(link, root, None, handshake) } else { Err(Fault::NoResources) } {
                Ok(call) => _ = self.service(self.calls[call].link),
                Err(fault) => log::warn!("turned a caller away: {fault}"),
            }
        }
        has_accepted
    }

    /// Callers that wait for the program's answer have finished their part, so they count as peers.
    fn has_room_beside_requests(&self, most: u32) -> bool {
        let incoming = self.calls.incoming();
        Self::GROWS && incoming < self.limits.peers && incoming - self.calls.requests() < most
    }

    /// Drops the oldest incoming handshake that is not finished. An honest caller dials again.
    fn evict_caller(&mut self) -> bool {
        let Some(link) = self.calls.oldest_unfinished() else { return false };
        self.drop_link(link, Fault::Closed);
        log::info!("too many handshakes at once: dropping the oldest");
        true
    }

    /// Moves a handshake on, and says whether it moved.
    #[inline(never)]
    pub(super) fn service_handshake(&mut self, id: HandshakeId) -> Result<bool, Fault> {
        let mut has_moved = false;
        loop {
            let call = self.calls.get_mut(id).ok_or(Fault::Closed)?;
            if P::Network::REPORTS_READY && call.handshake.step() == Step::Upgrading {
                self.links[call.link].fetch()?;
                return self.complete_handshake(id);
            }
            let peer = call.peer;
            let turn = call.handshake.advance::<P>(&mut self.links[call.link], &mut self.network, &mut has_moved)?;
            self.schedule.after_writing(call.link, call.handshake.wants_room(), false);
            match turn {
                Turn::Wait => return Ok(has_moved),
                Turn::Judge if P::METERED && !Self::MINIMAL && self.waits_for_old_link(id)? => return Ok(true),
                Turn::Judge => self.admit(id)?,
                Turn::Refuse(fault) => self.refuse(id, fault),
                Turn::Answered { .. } if Self::MINIMAL => return Err(Fault::Protocol),
                Turn::Answered { refusal, is_proved } => {
                    if let Some(peer) = peer.filter(|_| P::CONNECTIONS) {
                        let data = if is_proved { self.calls[id].handshake.greeting()?.2 } else { &[] };
                        self.directory.peer_mut(peer).notices.keep_answer(self.budget.cells_mut(), data);
                    }
                    return refusal.map_or_else(|| self.complete_handshake(id), Err);
                }
                Turn::Welcomed => return self.complete_handshake(id),
            }
        }
    }

    /// Decides on a caller that has proved itself.
    fn admit(&mut self, id: HandshakeId) -> Result<(), Fault> {
        let call = &mut self.calls[id];
        let (mut name, hello) = (caller_name(&call.handshake, &self.links[call.link])?, call.handshake.greeting()?.0);
        // The hello of a caller that has hung up since must not displace a link that works.
        self.links[call.link].fetch()?;
        let (root, endpoint) = (call.endpoint, &self.directory.endpoints()[call.endpoint]);
        let outcome = match (endpoint.kind::<P::Storage>(), hello.mode) {
            _ if endpoint.life != Life::Open => Err(Fault::Closed),
            // It has the only link, so there is no rival.
            (EndpointKind::Reliable, greeting::MODE_RELIABLE) if Self::MINIMAL => {
                self.add_peer(root, name).and_then(|peer| self.welcome(id, peer, &[]))
            }
            (EndpointKind::Reliable, greeting::MODE_RELIABLE) => {
                let is_unlisted = || endpoint.vector.is_some_and(|it| self.directory.find_address(it, name).is_none());
                if Self::GROWS
                    && let Some(port) = endpoint.port.filter(|_| is_unlisted())
                {
                    name = self.ports[port].0.name_of(name);
                }
                match self.find_place(root, name, &self.terms_of_caller(id)?, hello.called.parse()?) {
                    Ok((_, Verdict::Stale)) => return Err(Fault::Closed),
                    Ok((_, Verdict::Crossed)) if self.is_one_crossing_too_many(id) => return Err(Fault::Closed),
                    Ok((peer, Verdict::Crossed)) => {
                        self.calls[id].handshake.keep_waiting(Step::Crossed(peer));
                        Ok(())
                    }
                    found => found.and_then(|(peer, _)| self.welcome(id, peer, &[])),
                }
            }
            (EndpointKind::Listener, greeting::MODE_CONNECTED) if P::CONNECTIONS => {
                self.tell_request(id);
                Ok(())
            }
            _ => Err(Fault::Unsupported),
        };
        outcome.unwrap_or_else(|fault| self.refuse(id, fault));
        Ok(())
    }

    /// A crossing call that waits is a second descriptor for its peer. A local peer can do without: no firewall
    /// stands in the way of our own dial, and the peer dials again until it has found that.
    fn is_one_crossing_too_many(&self, id: HandshakeId) -> bool {
        Self::GROWS
            && self.links[self.calls[id].link].transport() == Transport::Shm
            && self.calls.crossed().nth(MAX_LOCAL_CROSSINGS - 1).is_some()
    }

    fn terms_of_caller(&self, id: HandshakeId) -> Result<Terms, Fault> {
        let (call, hello) = (&self.calls[id], self.calls[id].handshake.greeting()?.0);
        let is_name_proved = !Self::MINIMAL
            && policy::proves_name(&self.directory.endpoints()[call.endpoint], &hello, &self.links[call.link]);
        Ok(policy::terms_of(&hello, &self.limits, is_name_proved))
    }

    /// The peer for a caller, after making way for its link if it is to be welcomed.
    fn find_place(
        &mut self,
        root: EndpointId,
        name: SocketAddr,
        hello: &Terms,
        called: SocketAddr,
    ) -> Result<(PeerId, Verdict), Fault> {
        let mut has_read_old_link = false;
        while let Some(id) = self.directory.find_peer(root, name) {
            match policy::judge(&self.directory.endpoints()[root], self.directory.peer(id).state(), hello, called) {
                Verdict::Replaces(link) | Verdict::Rival(link) if !core::mem::replace(&mut has_read_old_link, true) => {
                    self.read_out(link);
                }
                Verdict::Replaces(link) => self.drop_link(link, Fault::Reset),
                Verdict::Usurps => {
                    self.matcher.readdress(&mut self.ops, id, self.directory.make_stranger(id));
                    self.routes.forget();
                }
                verdict @ (Verdict::Extra | Verdict::Rival(_)) => {
                    let extra = self.add_peer(root, name)?;
                    if verdict == Verdict::Extra {
                        self.directory.make_extra(extra)
                    } else {
                        _ = self.directory.make_stranger(extra)
                    }
                    return Ok((extra, Verdict::Welcome));
                }
                Verdict::Preempts(link) => {
                    self.take_link(link);
                    return Ok((id, Verdict::Welcome));
                }
                verdict => return Ok((id, verdict)),
            }
        }
        Ok((self.add_peer(root, name)?, Verdict::Welcome))
    }

    /// Gives a caller's link to a peer, and answers its hello.
    pub(super) fn welcome(&mut self, id: HandshakeId, peer: PeerId, data: &[u8]) -> Result<(), Fault> {
        let terms = self.terms_of_caller(id)?;
        let call = &mut self.calls[id];
        call.peer = Some(peer);
        let (offer, mut answer) = (call.handshake.greeting()?.1, [0; MAX_UPGRADE]);
        self.directory.peer_mut(peer).set_up(State::Accepting(call.link, terms));
        let len = self.links[call.link].answer_upgrade(offer, &mut answer)?;
        self.answer(id, None, [&answer[..len], data]);
        Ok(())
    }

    /// Tells a caller why it does not get in. The link is dropped once that has been written.
    pub(super) fn refuse(&mut self, id: HandshakeId, fault: Fault) {
        let (call, link) = (&self.calls[id], &self.links[self.calls[id].link]);
        let stand_in = SocketAddr::new(link.remote_ip().unwrap_or(Ipv4Addr::UNSPECIFIED.into()), 0);
        let (name, endpoint) =
            (caller_name(&call.handshake, link).unwrap_or(stand_in), &self.directory.endpoints()[call.endpoint]);
        if matches!(fault, Fault::WrongJobKey | Fault::Version) || (Self::GROWS && fault == Fault::Unencrypted) {
            let kind = EventKind::Refused(fault);
            let event = Event { context: endpoint.context, kind, name, peer: Addr::ANY, slot: None, data: &[] };
            self.reporter.tell(endpoint.bindings.events, &event);
        }
        self.answer(id, Some(fault), [&[], &[]]);
        log::warn!("refused a link from {name}: {fault}");
    }

    /// The parts are the answer to the upgrade, and the private data.
    pub(super) fn answer(&mut self, id: HandshakeId, refusal: Option<Fault>, parts: [&[u8]; 2]) {
        let endpoint = &self.directory.endpoints()[self.calls[id].endpoint];
        let mut welcome = policy::introduce::<P>(endpoint, endpoint.name, self.calls.dials(), &self.limits);
        if Self::IS_BRIEF {
            policy::add_features_of::<P>(&mut self.links[self.calls[id].link], &mut welcome);
        }
        self.calls[id].handshake.answer::<P>(welcome, refusal, parts);
    }

    /// The welcome has been written or read.
    fn complete_handshake(&mut self, id: HandshakeId) -> Result<bool, Fault> {
        let call = &self.calls[id];
        let ((welcome, upgrade, _), link, peer) =
            (call.handshake.greeting()?, call.link, call.peer.ok_or(Fault::Protocol)?);
        let is_waiting = P::Network::REPORTS_READY && call.handshake.step() == Step::Upgrading;
        if !is_waiting {
            self.links[link].finish_upgrade(upgrade)?;
        }
        if P::Network::REPORTS_READY && self.links[link].is_upgrading() {
            self.calls[id].handshake.await_upgrade();
            return Ok(!is_waiting);
        }
        self.calls.discard(id);
        let mut terms = match self.directory.peer(peer).state() {
            State::Accepting(_, terms) => *terms,
            _ if Self::MINIMAL => return Err(Fault::Protocol),
            _ => policy::terms_of(&welcome, &self.limits, true),
        };
        if P::DIRECT
            && let Some(device) = self.links[link].direct().filter(|device| device.shuns_copies())
        {
            terms.eager_bytes = device.threshold().saturating_sub(1).min(terms.eager_bytes as usize) as u32;
        }
        self.open_peer(peer, link, terms);
        Ok(true)
    }

    fn open_peer(&mut self, id: PeerId, link: LinkId, terms: Terms) {
        // What an earlier link has left is not this one's to pay for.
        if !Self::MINIMAL {
            self.disown(id);
        }
        self.directory.note_open(id);
        if Self::GROWS {
            self.ask_port(id, |port, name| port.note_reached(name));
        }
        let (life, peer, carrier) =
            (self.directory.endpoint_of(id).life, self.directory.peer_mut(id), &self.links[link]);
        peer.open(link, carrier.transport(), terms);
        if let Some(open) = peer.open_mut().filter(|_| !Self::MINIMAL && life == Life::Draining) {
            open.session.writer.begin_shutdown();
        }
        // The link may have moved to a path with another cost.
        self.schedule.remove(link);
        self.schedule.add(link, Owner::Peer(id), carrier.is_costly());
        self.release_crossed(id);
        self.notice(id, None);
        self.tell_about(id);
        // Our credits leave now: the peer cannot send without them, and our caller may not return.
        self.kick(id, Flags::INJECT);
    }

    /// A link has changed its path since it was opened.
    #[cold]
    pub(super) fn follow_link(&mut self, link: LinkId) {
        self.schedule.set_cost(link, self.links[link].is_costly());
        if let Owner::Peer(id) = self.schedule.owner(link)
            && let Some(open) = self.directory.peer_mut(id).open_mut()
        {
            open.session.transport = self.links[link].transport();
            self.routes.forget();
        }
    }

    /// Our dial to a peer has ended, so its own call can be decided. Returns the link of that.
    pub(super) fn release_crossed(&mut self, id: PeerId) -> Option<LinkId> {
        let mut link = None;
        while let Some(call) = self.calls.find(Step::Crossed(id)).map(|call| &mut self.calls[call]) {
            call.handshake.keep_waiting(Step::Proved);
            self.schedule.touch(*link.insert(call.link));
        }
        link
    }
}
