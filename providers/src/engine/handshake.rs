//! The exchange that opens a link: hello, challenge and response if there is a job key, welcome.
//!
//! No frame is sent before the welcome, so a link that is dropped in its handshake loses nothing,
//! and its dial can simply be repeated.

use core::net::SocketAddr;

use ringfab_core::Fault;
use ringfab_core::link::{Link, MAX_UPGRADE, Network};

use super::endpoint::Life;
use super::output::Farewell;
use super::peer::{PeerId, Phase, canonical};
use super::schedule::Owner;
use super::{Engine, LinkOf, State};
use crate::auth::Proof;
use crate::table::{Cursor, NIL};
use crate::wire::greeting::{self, Greeting, MAX_MESSAGE, NONCE, Name, PREFIX, PROOF_AT};
use crate::wire::{PROTOCOL_VERSION, fault_of};
use crate::{EndpointKind, JobKey, Platform};

/// Past the hello, an acceptor's buffer has room for a challenge or a response.
pub(super) const ASIDE: usize = MAX_MESSAGE;
const BUFFER: usize = ASIDE + PREFIX + size_of::<Proof>();

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Step {
    /// We dialled, and wait for a challenge or a welcome.
    AwaitAnswer {
        was_challenged: bool,
    },
    AwaitHello,
    AwaitResponse,
    /// The caller has proved itself, and waits for the outcome of our own dial to it.
    Crossed,
    /// A listener's user is to accept or reject it.
    Requested {
        is_told: bool,
    },
    Welcoming,
    Refusing,
}

pub(super) struct Handshake {
    pub(super) link: u32,
    pub(super) endpoint: u32,
    pub(super) peer: PeerId,
    pub(super) step: Step,
    /// Counts against the limit of incoming handshakes.
    pub(super) is_incoming: bool,
    pub(super) serial: u64,
    /// The name of a caller that a listener holds.
    pub(super) caller: SocketAddr,
    pub(super) key: Option<JobKey>,
    /// Stands for the hello, which the buffer does not keep.
    pub(super) transcript: Proof,
    pub(super) challenge: [u8; NONCE],
    /// The part of the buffer that has yet to be written.
    pub(super) unsent: core::ops::Range<usize>,
    received: usize,
    pub(super) buffer: [u8; BUFFER],
}

impl Handshake {
    pub(super) fn new(endpoint: u32, step: Step, key: Option<JobKey>) -> Self {
        Self {
            link: NIL,
            endpoint,
            peer: PeerId::NONE,
            step,
            is_incoming: step == Step::AwaitHello,
            serial: 0,
            caller: SocketAddr::new(core::net::Ipv4Addr::UNSPECIFIED.into(), 0),
            key,
            transcript: [0; 32],
            challenge: [0; NONCE],
            unsent: 0..0,
            received: 0,
            buffer: [0; BUFFER],
        }
    }

    /// The whole message at the start of the buffer.
    pub(super) fn message(&self) -> &[u8] {
        &self.buffer[..greeting::message_len(&self.buffer).unwrap_or(0)]
    }

    /// Writes what it can; `true` once all has left.
    fn write(&mut self, link: &mut impl Link) -> bool {
        while !self.unsent.is_empty() {
            match link.write(&self.buffer[self.unsent.clone()], &[]) {
                0 => break,
                count => self.unsent.start += count,
            }
        }
        link.flush() && self.unsent.is_empty()
    }

    /// Reads one message and no further; `true` once it is whole.
    fn read(&mut self, link: &mut impl Link) -> Result<bool, Fault> {
        let room = &mut self.buffer[if self.step == Step::AwaitResponse { ASIDE } else { 0 }..];
        loop {
            let len = greeting::message_len(&room[..self.received])?;
            if self.received == len {
                self.received = 0;
                return Ok(true);
            }
            link.fetch()?;
            let count = link.input().copy_to(room.get_mut(self.received..len).ok_or(Fault::Protocol)?);
            if count == 0 {
                return Ok(false);
            }
            link.consume(count);
            self.received += count;
        }
    }

    /// What ends a welcome: the proof that its sender holds the key too.
    pub(super) fn with_welcome_parts<T>(&self, consume: impl FnOnce(&[&[u8]]) -> T) -> T {
        let welcome = self.message();
        consume(&[
            &[greeting::WELCOME],
            &self.transcript,
            &self.challenge,
            &welcome[..PROOF_AT.start],
            &welcome[PROOF_AT.end..],
        ])
    }
}

impl<P: Platform> Engine<P> {
    /// Starts a link to an idle peer. If that fails, so do the peer's operations.
    pub(super) fn dial(&mut self, peer: PeerId) {
        self.state.peers[peer].phase = Phase::Dialing;
        if let Err(fault) = self.try_dial(peer) {
            self.state.lose_peer(peer, fault);
        }
    }

    fn try_dial(&mut self, id: PeerId) -> Result<(), Fault> {
        let (name, number, attempts) =
            (self.state.peers[id].name, self.state.peers[id].endpoint, self.state.peers[id].attempts);
        let endpoint = self.state.endpoints[number];
        self.state.dials += 1;
        let mut hello = self.state.greeting(number, name);
        if endpoint.kind == EndpointKind::Reliable && canonical(name) == canonical(endpoint.name) {
            let link = self.network.loopback()?;
            self.state.peers[id].link = self.add_link(link, Owner::Peer(id))?;
            self.state.meet(id, &hello);
            self.open_peer(id);
            return Ok(());
        }
        let port = self.ports.get_mut(endpoint.port).ok_or(Fault::Unsupported)?;
        let mut link = self.network.dial(&mut port.port, name, attempts.into())?;
        let mut offer = [0; MAX_UPGRADE];
        let offer_len = link.offer_upgrade(&mut offer);
        let mut handshake = Handshake::new(number, Step::AwaitAnswer { was_challenged: false }, endpoint.job_key);
        self.network.random(&mut hello.nonce);
        let peer = &self.state.peers[id];
        let data = self.state.cells.piece(Cursor::at_start(peer.note), peer.note_len.into());
        handshake.unsent = 0..hello.write(greeting::HELLO, &offer[..offer_len], data, &mut handshake.buffer);
        if let Some(key) = handshake.key.filter(|_| P::AUTH) {
            handshake.transcript = key.prove(&[handshake.message()]);
        }
        handshake.peer = id;
        let link = self.add_handshake(link, handshake)?;
        self.state.peers[id].link = link;
        self.start_writing(link);
        Ok(())
    }

    /// Sends the first bytes of a handshake now; the next round does the rest.
    pub(super) fn start_writing(&mut self, link: u32) {
        if let Owner::Handshake(slot) = self.state.schedule.watches[link as usize].owner {
            self.state.handshakes[slot].write(&mut self.links[link]);
        }
    }

    fn add_link(&mut self, mut link: LinkOf<P>, owner: Owner) -> Result<u32, Fault> {
        let number = self.links.reserve().or_else(|| self.evict_caller().then(|| self.links.reserve()).flatten());
        let number = number.ok_or(Fault::NoResources)?;
        self.network.watch_link(&mut link, number)?;
        if !self.state.schedule.add(number, owner, link.is_costly()) {
            return Err(Fault::NoResources);
        }
        self.links.insert(link).ok_or(Fault::NoResources)
    }

    /// Returns the link's number.
    pub(super) fn add_handshake(&mut self, link: LinkOf<P>, handshake: Handshake) -> Result<u32, Fault> {
        let link = self.add_link(link, Owner::Nobody)?;
        let state = &mut self.state;
        let (serial, is_incoming) = (state.next_serial(), handshake.is_incoming);
        let Some(slot) = state.handshakes.insert(Handshake { link, serial, ..handshake }) else {
            self.take_link(link);
            return Err(Fault::NoResources);
        };
        state.schedule.watches[link as usize].owner = Owner::Handshake(slot);
        state.callers += u32::from(is_incoming);
        Ok(link)
    }

    /// Moves a handshake on, and says whether it moved.
    #[inline(never)]
    pub(super) fn service_handshake(&mut self, slot: u32) -> Result<bool, Fault> {
        let mut has_moved = false;
        while let Some(handshake) = self.state.handshakes.get_mut(slot) {
            let (number, step, before) = (handshake.link, handshake.step, (handshake.unsent.start, handshake.received));
            let link = &mut self.links[number];
            let is_written = handshake.write(link);
            let watch = &mut self.state.schedule.watches[number as usize];
            let was_touched = core::mem::take(&mut watch.is_touched);
            watch.wants_room = !is_written;
            let is_reading = matches!(step, Step::AwaitAnswer { .. } | Step::AwaitHello | Step::AwaitResponse);
            let has_message = is_written && is_reading && handshake.read(link)?;
            has_moved |= has_message || before != (handshake.unsent.start, handshake.received);
            match step {
                Step::AwaitAnswer { was_challenged } if has_message => self.handle_answer(slot, was_challenged)?,
                Step::AwaitHello if has_message => self.handle_hello(slot)?,
                Step::AwaitResponse if has_message => self.handle_response(slot)?,
                Step::Welcoming if is_written => return self.complete_handshake(slot).map(|()| true),
                Step::Refusing if is_written => return Err(Fault::Closed),
                Step::Crossed if was_touched => self.admit(slot)?,
                _ if is_written && is_reading => break,
                // It is our turn, so the other side has nothing to say.
                _ if link.fetch().map(|()| link.input().is_empty())? => break,
                _ => return Err(Fault::Protocol),
            }
        }
        Ok(has_moved)
    }

    fn handle_answer(&mut self, slot: u32, was_challenged: bool) -> Result<(), Fault> {
        let state = &mut self.state;
        let handshake = &mut state.handshakes[slot];
        let key = handshake.key.filter(|_| P::AUTH);
        match (greeting::kind_of(handshake.message()), key) {
            (greeting::CHALLENGE, Some(key)) if !was_challenged => {
                handshake.challenge = *handshake.message()[PREFIX..].first_chunk().ok_or(Fault::Protocol)?;
                let proof = key.prove(&[&[greeting::RESPONSE], &handshake.transcript, &handshake.challenge]);
                handshake.unsent = 0..greeting::write_message(greeting::RESPONSE, &[&proof], &mut handshake.buffer);
                handshake.step = Step::AwaitAnswer { was_challenged: true };
                return Ok(());
            }
            (greeting::WELCOME, _) if greeting::speaks_our_version(handshake.message()) => {}
            (greeting::WELCOME, _) => return Err(Fault::Version),
            _ => return Err(Fault::Protocol),
        }
        let (welcome, _, data) = Greeting::parse(handshake.message())?;
        let refusal = fault_of(welcome.status);
        let is_proved = key.is_none_or(|key| handshake.with_welcome_parts(|parts| key.verify(parts, &welcome.proof)));
        if !is_proved && refusal.is_none_or(|fault| fault == Fault::Rejected) {
            return Err(Fault::WrongJobKey);
        }
        let id = handshake.peer;
        let peer = &mut state.peers[id];
        let note = state.cells.piece(Cursor::at_start(peer.note), if is_proved { data.len() } else { 0 });
        note.copy_from_slice(&data[..note.len()]);
        peer.note_len = note.len() as u16;
        peer.has_answer = true;
        if let Some(fault) = refusal {
            return Err(fault);
        }
        state.meet(id, &welcome);
        self.complete_handshake(slot)
    }

    /// The welcome, which the buffer holds, has been written or read.
    fn complete_handshake(&mut self, slot: u32) -> Result<(), Fault> {
        let handshake = &self.state.handshakes[slot];
        self.links[handshake.link].finish_upgrade(Greeting::parse(handshake.message())?.1)?;
        let peer = handshake.peer;
        self.state.remove_handshake(slot);
        self.open_peer(peer);
        Ok(())
    }

    fn open_peer(&mut self, id: PeerId) {
        let state = &mut self.state;
        let peer = &mut state.peers[id];
        let link = &self.links[peer.link];
        (peer.phase, peer.transport, peer.was_open, peer.attempts) = (Phase::Open, link.transport(), true, 0);
        if state.endpoints[peer.endpoint].life == Life::Draining {
            peer.writer.farewell = Farewell::Due;
        }
        state.schedule.hand_over(peer.link, id, link.is_costly());
        state.open_flow(id);
        state.release_crossed(id);
        state.notice(id, None);
        // Our credits leave now: the peer cannot send without them, and our caller may not return.
        self.kick(id, crate::Flags::INJECT);
    }
}

impl<P: Platform> State<P> {
    /// What an endpoint says of itself to the one named `called`.
    pub(super) fn greeting(&self, endpoint: u32, called: SocketAddr) -> Greeting {
        let endpoint = &self.endpoints[endpoint];
        let feature = |has_it: bool, bit: u16| if has_it { bit } else { 0 };
        let features = feature(P::RMA, greeting::FEATURE_RMA)
            | feature(P::ATOMICS, greeting::FEATURE_ATOMICS)
            | feature(endpoint.job_key.is_some(), greeting::FEATURE_JOB_KEY);
        Greeting {
            lowest_version: PROTOCOL_VERSION,
            highest_version: PROTOCOL_VERSION,
            status: 0,
            mode: if endpoint.kind == EndpointKind::Reliable {
                greeting::MODE_RELIABLE
            } else {
                greeting::MODE_CONNECTED
            },
            features: features.into(),
            lanes: endpoint.lanes,
            upgrade_len: 0,
            data_len: 0.into(),
            eager_bytes: self.eager_bytes().into(),
            incarnation: endpoint.incarnation.into(),
            dials: self.dials.into(),
            name: Name::of(endpoint.name),
            called: Name::of(called),
            nonce: [0; NONCE],
            proof: [0; 32],
        }
    }

    fn eager_bytes(&self) -> u32 {
        self.limits.eager_bytes.min(1 << 30) as u32
    }

    /// Takes note of what a peer says of itself.
    pub(super) fn meet(&mut self, id: PeerId, greeting: &Greeting) {
        let eager_bytes = self.eager_bytes().min(greeting.eager_bytes.get());
        let peer = &mut self.peers[id];
        (peer.incarnation, peer.dials) = (greeting.incarnation.get(), greeting.dials.get());
        (peer.features, peer.lanes, peer.eager_bytes) = (greeting.features.get(), greeting.lanes, eager_bytes);
    }

    pub(super) fn remove_handshake(&mut self, slot: u32) -> Option<Handshake> {
        self.handshakes.remove(slot).inspect(|handshake| self.callers -= u32::from(handshake.is_incoming))
    }
}
