//! The exchange that opens a link: hello, challenge and response if there is a job key, welcome.
//!
//! No frame is sent before the welcome, so a link that is dropped in its handshake loses nothing,
//! and its dial can simply be repeated.

use ringfab_core::Fault;
use ringfab_core::link::{Link, Network};

use crate::auth::Proof;
use crate::engine::op::PeerId;
use crate::wire::greeting::{self, Greeting, MAX_MESSAGE, NONCE, PREFIX, PROOF_AT};
use crate::wire::{fault_of, status_of};
use crate::{JobKey, Platform, Storage};

/// Past all that is used of a hello, an acceptor's buffer has room for a challenge or a response.
const ASIDE: usize = greeting::MAX_USED;
const BUFFER: usize = ASIDE + PREFIX + size_of::<Proof>();
const _: () = assert!(BUFFER >= MAX_MESSAGE);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    /// We dialled, and wait for a challenge or a welcome.
    AwaitAnswer {
        was_challenged: bool,
    },
    AwaitHello,
    AwaitResponse,
    /// The caller has proved itself, and is to be judged.
    Proved,
    /// The caller waits for the outcome of our own dial to this peer.
    Crossed(PeerId),
    /// A listener's user is to accept or reject it.
    Requested {
        is_told: bool,
    },
    Welcoming,
    Refusing,
    /// The welcome is over, and the link is trying the path that it agreed on.
    Upgrading,
}

/// What the engine has to do next for a handshake.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Turn {
    Wait,
    Judge,
    Refuse(Fault),
    /// The other side has answered our dial, with a refusal or without. Its data counts only if it `is_proved`.
    Answered {
        refusal: Option<Fault>,
        is_proved: bool,
    },
    /// Our welcome has left.
    Welcomed,
}

/// The start of the buffer holds the latest hello or welcome.
pub(crate) struct Handshake {
    step: Step,
    key: Option<JobKey>,
    /// Stands for the hello, which the buffer does not keep.
    transcript: Proof,
    challenge: [u8; NONCE],
    /// The part of the buffer that has yet to be written.
    unsent: core::ops::Range<usize>,
    received: usize,
    /// Not all that was written has left.
    wants_room: bool,
    buffer: [u8; BUFFER],
}

impl Handshake {
    pub(crate) fn incoming(key: Option<JobKey>) -> Self {
        let (transcript, challenge, buffer) = ([0; 32], [0; NONCE], [0; BUFFER]);
        Self {
            step: Step::AwaitHello,
            key,
            transcript,
            challenge,
            unsent: 0..0,
            received: 0,
            wants_room: false,
            buffer,
        }
    }

    /// Makes a new handshake ours to start.
    pub(crate) fn say_hello<P: Platform>(&mut self, hello: Greeting, upgrade: &[u8], data: &[u8]) {
        self.step = Step::AwaitAnswer { was_challenged: false };
        self.unsent = 0..hello.write(greeting::HELLO, upgrade, data, &mut self.buffer);
        if let Some(key) = self.key::<P>() {
            self.transcript = key.prove(&[self.message()]);
        }
    }

    fn key<P: Platform>(&self) -> Option<JobKey> {
        self.key.filter(|_| P::AUTH)
    }

    pub(crate) fn step(&self) -> Step {
        self.step
    }

    /// Moves a caller that has proved itself between the steps in which it waits for us.
    pub(crate) fn keep_waiting(&mut self, step: Step) {
        debug_assert!(matches!(step, Step::Proved | Step::Crossed(_) | Step::Requested { .. }));
        self.step = step;
    }

    pub(crate) fn await_upgrade(&mut self) {
        self.step = Step::Upgrading;
    }

    pub(crate) fn wants_room(&self) -> bool {
        self.wants_room
    }

    fn message(&self) -> &[u8] {
        &self.buffer[..greeting::message_len(&self.buffer).unwrap_or(0)]
    }

    /// The latest hello or welcome, with its upgrade and its private data.
    pub(crate) fn greeting(&self) -> Result<(Greeting, &[u8], &[u8]), Fault> {
        Greeting::parse(self.message())
    }

    /// Puts the welcome in the place of the hello. Only a caller that has proved itself gets our proof.
    pub(crate) fn answer<P: Platform>(
        &mut self,
        mut welcome: Greeting,
        refusal: Option<Fault>,
        [upgrade, data]: [&[u8]; 2],
    ) {
        welcome.status = status_of(refusal);
        self.unsent = 0..welcome.write(greeting::WELCOME, upgrade, data, &mut self.buffer);
        self.step = if refusal.is_some() { Step::Refusing } else { Step::Welcoming };
        if let Some(key) = self.key::<P>().filter(|_| carries_proof(refusal)) {
            let proof = key.prove(&self.welcome_parts());
            self.buffer[PROOF_AT].copy_from_slice(&proof);
        }
    }

    /// What the proof in a welcome covers.
    fn welcome_parts(&self) -> [&[u8]; 5] {
        let welcome = self.message();
        [&[greeting::WELCOME], &self.transcript, &self.challenge, &welcome[..PROOF_AT.start], &welcome[PROOF_AT.end..]]
    }

    /// Writes what it can.
    pub(crate) fn write(&mut self, link: &mut impl Link) {
        while !self.unsent.is_empty() {
            match link.write(&self.buffer[self.unsent.clone()], &[]) {
                0 => break,
                count => self.unsent.start += count,
            }
        }
        self.wants_room = !(link.flush() && self.unsent.is_empty());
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

    /// Goes on until it needs the other side or the engine. `has_moved` is set if any bytes did.
    pub(crate) fn advance<P: Platform>(
        &mut self,
        link: &mut impl Link,
        network: &mut P::Network,
        has_moved: &mut bool,
    ) -> Result<Turn, Fault> {
        loop {
            let before = (self.unsent.start, self.received);
            self.write(link);
            let is_reading = matches!(self.step, Step::AwaitAnswer { .. } | Step::AwaitHello | Step::AwaitResponse);
            let has_message = !self.wants_room && is_reading && self.read(link)?;
            *has_moved |= has_message || before != (self.unsent.start, self.received);
            let turn = match self.step {
                Step::AwaitAnswer { was_challenged } if has_message && !<P::Storage as Storage>::MINIMAL => {
                    self.handle_answer::<P>(was_challenged)?
                }
                Step::AwaitHello if has_message => self.handle_hello::<P>(network)?,
                Step::AwaitResponse if has_message && P::AUTH => self.handle_response::<P>()?,
                Step::Proved => Some(Turn::Judge),
                Step::Welcoming if !self.wants_room => Some(Turn::Welcomed),
                Step::Refusing if !self.wants_room => return Err(Fault::Closed),
                _ if !self.wants_room && is_reading => Some(Turn::Wait),
                // It is our turn, so the other side has nothing to say.
                _ if link.fetch().map(|()| link.input().is_empty())? => Some(Turn::Wait),
                _ => return Err(Fault::Protocol),
            };
            if let Some(turn) = turn {
                return Ok(turn);
            }
        }
    }

    fn handle_hello<P: Platform>(&mut self, network: &mut P::Network) -> Result<Option<Turn>, Fault> {
        if greeting::kind_of(self.message()) != greeting::HELLO {
            return Err(Fault::Protocol);
        }
        if !greeting::speaks_our_version(self.message()) {
            return Ok(Some(Turn::Refuse(Fault::Version)));
        }
        if (self.greeting()?.0.features.get() & greeting::FEATURE_JOB_KEY != 0) != self.key.is_some() {
            return Ok(Some(Turn::Refuse(Fault::WrongJobKey)));
        }
        let Some(key) = self.key::<P>() else { return Ok(Some(Turn::Judge)) };
        self.transcript = key.prove(&[self.message()]);
        network.random(&mut self.challenge);
        let len = greeting::write_message(greeting::CHALLENGE, &[&self.challenge], &mut self.buffer[ASIDE..]);
        (self.unsent, self.step) = (ASIDE..ASIDE + len, Step::AwaitResponse);
        Ok(None)
    }

    fn handle_response<P: Platform>(&mut self) -> Result<Option<Turn>, Fault> {
        let response = &self.buffer[ASIDE..];
        if greeting::kind_of(response) != greeting::RESPONSE || greeting::message_len(response)? != response.len() {
            return Err(Fault::Protocol);
        }
        let parts: [&[u8]; 3] = [&[greeting::RESPONSE], &self.transcript, &self.challenge];
        let is_proved = self.key::<P>().is_some_and(|key| key.verify(&parts, &response[PREFIX..]));
        Ok(Some(if is_proved { Turn::Judge } else { Turn::Refuse(Fault::WrongJobKey) }))
    }

    fn handle_answer<P: Platform>(&mut self, was_challenged: bool) -> Result<Option<Turn>, Fault> {
        match (greeting::kind_of(self.message()), self.key::<P>()) {
            (greeting::CHALLENGE, Some(key)) if !was_challenged => {
                self.challenge = *self.message()[PREFIX..].first_chunk().ok_or(Fault::Protocol)?;
                let proof = key.prove(&[&[greeting::RESPONSE], &self.transcript, &self.challenge]);
                self.unsent = 0..greeting::write_message(greeting::RESPONSE, &[&proof], &mut self.buffer);
                self.step = Step::AwaitAnswer { was_challenged: true };
                Ok(None)
            }
            (greeting::WELCOME, key) if greeting::speaks_our_version(self.message()) => {
                let welcome = self.greeting()?.0;
                let refusal = fault_of(welcome.status);
                let is_proved = key.is_none_or(|key| key.verify(&self.welcome_parts(), &welcome.proof));
                if !is_proved && carries_proof(refusal) {
                    return Err(Fault::WrongJobKey);
                }
                Ok(Some(Turn::Answered { refusal, is_proved }))
            }
            (greeting::WELCOME, _) => Err(Fault::Version),
            _ => Err(Fault::Protocol),
        }
    }
}

fn carries_proof(refusal: Option<Fault>) -> bool {
    refusal.is_none_or(|fault| fault == Fault::Rejected)
}
