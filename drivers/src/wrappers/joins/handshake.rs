//! The exchange on one join: a knock, a reply, and the seals.

use ringfab_core::Fault;
use ringfab_core::link::Link;
use zerocopy::{FromZeros, IntoBytes};

use super::secret::{Proof, Secret};
use super::wire::{KNOCK, KNOWN, Knock, Name, Purpose, Rails, Read, Reader, Reply, Seal, before_proof};
use crate::os::sys;
use crate::tcp::TcpLink;
use crate::wrappers::encrypt::{self, Initiator, Keys};

/// What one side of a link puts into each of its joins.
pub(super) struct Credentials {
    pub(super) secret: Secret,
    pub(super) peers_name: Name,
    pub(super) is_leader: bool,
    pub(super) encrypts: bool,
    pub(super) rails: Rails,
}

impl Credentials {
    /// Each proof names its sender's side, so that none can be sent back.
    fn prove(&self, label: &[u8], earlier: &[u8], message: &[u8]) -> Proof {
        self.secret.prove(&[label, &[self.is_leader.into()], earlier, message])
    }

    fn verify(&self, label: &[u8], earlier: &[u8], message: &[u8], proof: &Proof) -> bool {
        self.secret.verify(&[label, &[(!self.is_leader).into()], earlier, message], proof)
    }

    /// Whether the peer has sent this knock, now or at some earlier time.
    pub(super) fn is_peers(&self, knock: &Knock) -> bool {
        self.verify(b"knock", &[], before_proof(knock), &knock.proof)
    }

    fn key_for(&self, purpose: Option<Purpose>) -> Option<[u8; 32]> {
        (self.encrypts && purpose != Some(Purpose::Survey)).then(|| self.secret.prove(&[b"cipher"]))
    }
}

/// A connection whose next byte each way belongs to the link. It is not watched.
pub(in crate::wrappers) struct Connection {
    pub(in crate::wrappers) tcp: TcpLink,
    pub(in crate::wrappers) keys: Option<Keys>,
}

enum Step {
    Connecting(Box<Knock>),
    AwaitReply(Box<Reader<Reply>>),
    AwaitSeal(Reader<Seal>),
}

pub(super) enum Turn {
    Wait,
    /// The peer has answered our knock, and named its rails.
    Replied(Box<Rails>),
    /// The peer has sealed the join, with this generation.
    Sealed(u64),
    /// Whoever answered is not the peer.
    Stranger,
}

pub(super) struct Handshake<L = TcpLink> {
    pub(super) link: L,
    step: Step,
    /// The proof of the latest knock or reply, which the next proof covers.
    transcript: Proof,
    initiator: Option<Initiator>,
    keys: Option<Keys>,
}

impl<L: Link> Handshake<L> {
    pub(super) fn knock(
        link: L,
        ours: &Credentials,
        purpose: Purpose,
        serial: u64,
        generation: u64,
    ) -> Result<Self, Fault> {
        let mut knock = Box::new(Knock {
            start: KNOCK,
            purpose: purpose as u8,
            name: ours.peers_name,
            serial: serial.into(),
            generation: generation.into(),
            rails: ours.rails,
            ..Knock::new_zeroed()
        });
        sys::random(&mut knock.nonce);
        let mut initiator = None;
        if let Some(key) = ours.key_for(Some(purpose)) {
            let (started, exchange) = Initiator::start(&key, &knock.nonce)?;
            (initiator, knock.exchange) = (Some(started), exchange);
        }
        knock.proof = ours.prove(b"knock", &[], before_proof(&*knock));
        Ok(Self { link, transcript: knock.proof, step: Step::Connecting(knock), initiator, keys: None })
    }

    /// Replies to a knock that [is the peer's](Credentials::is_peers).
    pub(super) fn reply(link: L, ours: &Credentials, knock: &Knock) -> Result<Self, Fault> {
        let (mut reply, mut keys) = (Reply { start: KNOWN, rails: ours.rails, ..Reply::new_zeroed() }, None);
        sys::random(&mut reply.nonce);
        if let Some(key) = ours.key_for(knock.purpose()) {
            let (agreed, exchange) = encrypt::respond(&key, &knock.nonce, &knock.exchange)?;
            (keys, reply.exchange) = (Some(agreed), exchange);
        }
        reply.proof = ours.prove(b"reply", &knock.proof, before_proof(&reply));
        let step = Step::AwaitSeal(Reader::new());
        let mut handshake = Self { link, step, transcript: reply.proof, initiator: None, keys };
        handshake.send(reply.as_bytes()).map(|()| handshake)
    }

    pub(super) fn seal(&mut self, ours: &Credentials, generation: u64) -> Result<(), Fault> {
        let mut seal = Seal { generation: generation.into(), proof: Proof::default() };
        seal.proof = ours.prove(b"seal", &self.transcript, before_proof(&seal));
        self.send(seal.as_bytes())
    }

    /// A connection that has carried next to nothing has room for any of the messages.
    fn send(&mut self, message: &[u8]) -> Result<(), Fault> {
        let is_sent = self.link.write_whole(message, &[]) && self.link.flush() && !self.link.has_hung_up();
        is_sent.then_some(()).ok_or(Fault::Reset)
    }

    pub(super) fn has_connected(&self) -> bool {
        !matches!(self.step, Step::Connecting(_))
    }

    /// Says whether the link has connected, and the knock has left.
    pub(super) fn send_knock(&mut self) -> Result<bool, Fault> {
        if let Step::Connecting(knock) = &self.step {
            if !self.link.write_whole(knock.as_bytes(), &[]) {
                return self.link.fetch().map(|()| false);
            }
            self.link.flush();
            self.step = Step::AwaitReply(Box::new(Reader::new()));
        }
        Ok(true)
    }

    pub(super) fn advance(&mut self, ours: &Credentials) -> Result<Turn, Fault> {
        self.link.notify();
        self.send_knock()?;
        match &mut self.step {
            Step::Connecting(_) => Ok(Turn::Wait),
            Step::AwaitReply(reader) => match reader.read(&mut self.link, &KNOWN)? {
                Read::Wait => Ok(Turn::Wait),
                Read::Other(_) => Ok(Turn::Stranger),
                Read::Whole(reply) => self.take_reply(ours, &reply),
            },
            Step::AwaitSeal(reader) => match reader.read(&mut self.link, &[])? {
                Read::Whole(seal) if ours.verify(b"seal", &self.transcript, before_proof(&seal), &seal.proof) => {
                    Ok(Turn::Sealed(seal.generation.get()))
                }
                Read::Wait => Ok(Turn::Wait),
                _ => Err(Fault::Protocol),
            },
        }
    }

    fn take_reply(&mut self, ours: &Credentials, reply: &Reply) -> Result<Turn, Fault> {
        if !ours.verify(b"reply", &self.transcript, before_proof(reply), &reply.proof) {
            return Err(Fault::Protocol);
        }
        self.keys = self.initiator.take().map(|initiator| initiator.finish(&reply.exchange)).transpose()?;
        (self.transcript, self.step) = (reply.proof, Step::AwaitSeal(Reader::new()));
        Ok(Turn::Replied(Box::new(reply.rails)))
    }
}

impl Handshake {
    pub(super) fn finish(mut self) -> Box<Connection> {
        self.link.unwatch();
        Box::new(Connection { tcp: self.link, keys: self.keys })
    }
}
