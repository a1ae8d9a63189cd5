//! The accepting side of a handshake: who gets in, and which link a peer keeps.

use core::net::SocketAddr;

use ringfab_core::link::{Link, MAX_UPGRADE, Network};
use ringfab_core::{Addr, Fault};

use super::endpoint::Life;
use super::handshake::{ASIDE, Handshake, Step};
use super::peer::{PeerId, Phase, canonical};
use super::{Engine, State};
use crate::wire::greeting::{self, Greeting, PREFIX, PROOF_AT};
use crate::wire::status_of;
use crate::{EndpointKind, Event, EventKind, Platform};

/// Callers taken from one port in one round, so that each gets a turn before it can be evicted.
const ACCEPTS_PER_TURN: u32 = 16;

enum Verdict {
    Welcome(PeerId),
    Crossed(PeerId),
    /// The caller gave this link up before its present one was made.
    Stale,
}

impl<P: Platform> Engine<P> {
    pub(super) fn accept_links(&mut self, port: u32) -> bool {
        let mut has_accepted = false;
        for _ in 0..ACCEPTS_PER_TURN.min(self.state.limits.handshakes.div_ceil(2)).max(1) {
            let port = &mut self.ports[port];
            let Some(link) = self.network.accept(&mut port.port) else { break };
            let handshake =
                Handshake::new(port.endpoint, Step::AwaitHello, self.state.endpoints[port.endpoint].job_key);
            has_accepted = true;
            let has_room = self.state.callers < self.state.limits.handshakes.max(1) || self.evict_caller();
            match if has_room { self.add_handshake(link, handshake) } else { Err(Fault::NoResources) } {
                Ok(link) => _ = self.service(link),
                Err(fault) => log::warn!("turned a caller away: {fault}"),
            }
        }
        has_accepted
    }

    /// Drops the oldest incoming handshake that is not finished. An honest caller dials again.
    pub(super) fn evict_caller(&mut self) -> bool {
        let is_unfinished = |handshake: &&Handshake| {
            matches!(handshake.step, Step::AwaitHello | Step::AwaitResponse | Step::Crossed | Step::Refusing)
        };
        let handshakes = self.state.handshakes.iter().map(|(_, handshake)| handshake);
        let oldest = handshakes.filter(is_unfinished).min_by_key(|handshake| handshake.serial);
        let Some(link) = oldest.map(|handshake| handshake.link) else { return false };
        log::info!("too many handshakes at once: dropping the oldest");
        self.drop_link(link, Fault::Closed);
        true
    }

    pub(super) fn handle_hello(&mut self, slot: u32) -> Result<(), Fault> {
        let handshake = &mut self.state.handshakes[slot];
        if greeting::kind_of(handshake.message()) != greeting::HELLO {
            return Err(Fault::Protocol);
        }
        if !greeting::speaks_our_version(handshake.message()) {
            return self.refuse(slot, Fault::Version);
        }
        let (hello, ..) = Greeting::parse(handshake.message())?;
        if (hello.features.get() & greeting::FEATURE_JOB_KEY != 0) != handshake.key.is_some() {
            return self.refuse(slot, Fault::WrongJobKey);
        }
        let Some(key) = handshake.key.filter(|_| P::AUTH) else { return self.admit(slot) };
        handshake.transcript = key.prove(&[handshake.message()]);
        self.network.random(&mut handshake.challenge);
        let len = greeting::write_message(greeting::CHALLENGE, &[&handshake.challenge], &mut handshake.buffer[ASIDE..]);
        (handshake.unsent, handshake.step) = (ASIDE..ASIDE + len, Step::AwaitResponse);
        Ok(())
    }

    pub(super) fn handle_response(&mut self, slot: u32) -> Result<(), Fault> {
        let handshake = &self.state.handshakes[slot];
        let response = &handshake.buffer[ASIDE..];
        if greeting::kind_of(response) != greeting::RESPONSE || greeting::message_len(response)? != response.len() {
            return Err(Fault::Protocol);
        }
        let parts: [&[u8]; 3] = [&[greeting::RESPONSE], &handshake.transcript, &handshake.challenge];
        if P::AUTH && handshake.key.is_some_and(|key| key.verify(&parts, &response[PREFIX..])) {
            self.admit(slot)
        } else {
            self.refuse(slot, Fault::WrongJobKey)
        }
    }

    /// The name that a caller gives, with the address that it calls from if it names none.
    pub(super) fn caller_name(&self, slot: u32) -> Result<SocketAddr, Fault> {
        let handshake = &self.state.handshakes[slot];
        let mut name = Greeting::parse(handshake.message())?.0.name.parse()?;
        if let Some(ip) = self.links[handshake.link].remote_ip().filter(|_| name.ip().is_unspecified()) {
            name.set_ip(ip.to_canonical());
        }
        Ok(name)
    }

    /// Decides on a caller that has proved itself.
    pub(super) fn admit(&mut self, slot: u32) -> Result<(), Fault> {
        let name = self.caller_name(slot)?;
        let handshake = &mut self.state.handshakes[slot];
        // The hello of a caller that has hung up since must not displace a link that works.
        self.links[handshake.link].fetch()?;
        let (hello, ..) = Greeting::parse(handshake.message())?;
        let (number, endpoint) = (handshake.endpoint, &self.state.endpoints[handshake.endpoint]);
        match (endpoint.kind, hello.mode) {
            _ if endpoint.life != Life::Open => return self.refuse(slot, Fault::Closed),
            (EndpointKind::Reliable, greeting::MODE_RELIABLE) => {}
            (EndpointKind::Listener, greeting::MODE_CONNECTED) if P::CONNECTIONS => {
                handshake.step = Step::Requested { is_told: false };
                handshake.caller = name;
                self.state.tell_request(slot);
                return Ok(());
            }
            _ => return self.refuse(slot, Fault::Unsupported),
        }
        match self.judge(number, name, &hello, hello.called.parse()?) {
            Ok(Verdict::Welcome(peer)) => self.welcome(slot, peer, &[]),
            Ok(Verdict::Crossed(peer)) => {
                self.state.peers[peer].is_calling = true;
                self.state.handshakes[slot].step = Step::Crossed;
                Ok(())
            }
            Ok(Verdict::Stale) => Err(Fault::Closed),
            Err(fault) => self.refuse(slot, fault),
        }
    }

    /// Of two crossing dials, that of the higher incarnation wins. The winner leaves the loser's
    /// hello unanswered until its own dial has ended, so one link results, and if its dial fails
    /// the other still serves.
    fn judge(
        &mut self,
        endpoint: u32,
        name: SocketAddr,
        hello: &Greeting,
        called: SocketAddr,
    ) -> Result<Verdict, Fault> {
        let (own_name, own_incarnation) =
            (self.state.endpoints[endpoint].name, self.state.endpoints[endpoint].incarnation);
        let incarnation = hello.incarnation.get();
        // A caller that knows us by another name takes us for another peer, with a link of its own.
        let is_alias = canonical(called) != canonical(own_name) && !own_name.ip().is_unspecified();
        let mut has_read_old_link = false;
        loop {
            let Some(id) = self.state.find_peer(endpoint, name, |peer| !peer.is_extra) else {
                return self.state.new_peer(endpoint, name).map(Verdict::Welcome);
            };
            let (peer, link) = (&self.state.peers[id], self.state.peers[id].link);
            match peer.phase {
                _ if peer.phase == Phase::Idle || peer.is_pausing() => return Ok(Verdict::Welcome(id)),
                _ if is_alias || incarnation == own_incarnation => {
                    let extra = self.state.new_peer(endpoint, name)?;
                    self.state.peers[extra].is_extra = true;
                    return Ok(Verdict::Welcome(extra));
                }
                Phase::Dialing if own_incarnation > incarnation => return Ok(Verdict::Crossed(id)),
                _ if peer.phase != Phase::Dialing
                    && peer.incarnation == incarnation
                    && hello.dials.get() <= peer.dials =>
                {
                    return Ok(Verdict::Stale);
                }
                // The peer has restarted, or has seen the old link fail. What it sent still counts.
                Phase::Open if !has_read_old_link => {
                    has_read_old_link = true;
                    for _ in 0..64 {
                        if !self.service(link) {
                            break;
                        }
                    }
                }
                Phase::Open => self.drop_link(link, Fault::Reset),
                _ => {
                    self.take_link(link);
                    return Ok(Verdict::Welcome(id));
                }
            }
        }
    }

    /// Gives a caller's link to `id`, and answers its hello.
    pub(super) fn welcome(&mut self, slot: u32, id: PeerId, data: &[u8]) -> Result<(), Fault> {
        let handshake = &mut self.state.handshakes[slot];
        handshake.peer = id;
        (self.state.peers[id].phase, self.state.peers[id].link) = (Phase::Accepting, handshake.link);
        let (hello, offer, _) = Greeting::parse(handshake.message())?;
        let mut answer = [0; MAX_UPGRADE];
        let answered = self.links[handshake.link].answer_upgrade(offer, &mut answer);
        self.state.meet(id, &hello);
        match answered {
            Ok(len) => self.state.answer(slot, None, &answer[..len], data),
            Err(fault) => self.refuse(slot, fault)?,
        }
        Ok(())
    }

    /// Tells a caller why it does not get in. The link is dropped once that has been written.
    fn refuse(&mut self, slot: u32, fault: Fault) -> Result<(), Fault> {
        let endpoint = self.state.handshakes[slot].endpoint;
        let from = self.links[self.state.handshakes[slot].link].remote_ip();
        let stand_in = SocketAddr::new(from.unwrap_or(core::net::Ipv4Addr::UNSPECIFIED.into()), 0);
        let name = self.caller_name(slot).unwrap_or(stand_in);
        log::warn!("refused a link from {name}: {fault}");
        if matches!(fault, Fault::WrongJobKey | Fault::Version) {
            let context = self.state.endpoints[endpoint].context;
            self.state
                .tell(endpoint, &Event { context, kind: EventKind::Refused(fault), name, peer: Addr::ANY, data: &[] });
        }
        self.state.answer(slot, Some(fault), &[], &[]);
        Ok(())
    }
}

impl<P: Platform> State<P> {
    /// Puts the welcome in the place of the hello. Only a caller that has proved itself gets our proof.
    pub(super) fn answer(&mut self, slot: u32, refusal: Option<Fault>, upgrade: &[u8], data: &[u8]) {
        let endpoint = self.handshakes[slot].endpoint;
        let mut welcome = self.greeting(endpoint, self.endpoints[endpoint].name);
        welcome.status = status_of(refusal);
        let handshake = &mut self.handshakes[slot];
        handshake.unsent = 0..welcome.write(greeting::WELCOME, upgrade, data, &mut handshake.buffer);
        handshake.step = if refusal.is_some() { Step::Refusing } else { Step::Welcoming };
        if let Some(key) = handshake.key.filter(|_| P::AUTH && refusal.is_none_or(|fault| fault == Fault::Rejected)) {
            let proof = handshake.with_welcome_parts(|parts| key.prove(parts));
            handshake.buffer[PROOF_AT].copy_from_slice(&proof);
        }
        self.schedule.touch(handshake.link);
    }

    /// Our dial to a peer has ended, so its own call can be decided.
    pub(super) fn release_crossed(&mut self, id: PeerId) {
        if core::mem::take(&mut self.peers[id].is_calling) {
            for (_, handshake) in self.handshakes.iter().filter(|(_, handshake)| handshake.step == Step::Crossed) {
                self.schedule.touch(handshake.link);
            }
        }
    }
}
