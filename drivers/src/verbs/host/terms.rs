//! What two hosts add to the handshake to agree on a proof and a partition. docs/verbs-wire.md has the table.

use std::fmt::Display;

use ringfab_core::Fault;
use ringfab_core::link::{Link, MAX_UPGRADE};
use ringfab_std::sys::monotonic;
use zerocopy::little_endian::U16;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::path::Key;
use super::probe::Target;
use super::proof::{Proof, Verdict};
use super::{Connection, VerbsLink};
use crate::verbs::link::Owner;
use crate::verbs::link::upgrade::Stage;
use crate::verbs::link::wire::{KEYED, PROOF, QueuePairInfo, VERBS_ONLY};

const INFO: usize = size_of::<QueuePairInfo>();

/// Follows the queue-pair info in an answer that has [`PROOF`].
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Terms {
    target: Target,
    key: U16,
}

/// Chooses the accepting side's key: one that reaches the dialler's choice, or else its own for the dialler to match.
pub(super) fn choose_key(connection: &mut Connection, offer: &QueuePairInfo) {
    let path = &mut connection.owner.path;
    match (offer.has(PROOF), offer.has(KEYED)) {
        (false, _) => path.meet_untold(),
        (true, false) => _ = path.meet(Key::DEFAULT),
        (true, true) => _ = path.meet(Key(offer.sequence() as u16)),
    }
}

impl VerbsLink {
    /// Sets [`PROOF`] and more `flags` in the queue-pair info at the start of `bytes`.
    fn add_flags(&self, bytes: &mut [u8; MAX_UPGRADE], flags: u8) {
        if let Ok((info, _)) = QueuePairInfo::mut_from_prefix(bytes) {
            *info = info.with_features(PROOF | flags | if self.link.may_fall_back { 0 } else { VERBS_ONLY });
        }
    }

    pub(super) fn offer(&mut self, offer: &mut [u8; MAX_UPGRADE]) -> usize {
        let len = self.link.offer_upgrade(offer);
        if let Stage::Offered(connection) = &self.link.stage {
            self.add_flags(offer, if connection.owner.path.key() == Key::DEFAULT { 0 } else { KEYED });
        }
        len
    }

    pub(super) fn answer(&mut self, offer: &[u8], answer: &mut [u8; MAX_UPGRADE]) -> Result<usize, Fault> {
        self.link.setup.peer = QueuePairInfo::parse(offer).ok();
        let len = self.link.answer_upgrade(offer, answer)?;
        let link = &mut *self.link;
        let Stage::Answered(connection) = &mut link.stage else { return Ok(len) };
        if !link.setup.peer_has(PROOF) {
            return Ok(len);
        }
        let pair = &mut connection.owner;
        match link.setup.domain.ways.scratch(&pair.adapter.device) {
            Ok(scratch) => {
                let terms = Terms { target: scratch.target(), key: pair.path.key().0.into() };
                pair.scratch = Some(scratch);
                answer[INFO..][..size_of::<Terms>()].copy_from_slice(terms.as_bytes());
                self.add_flags(answer, 0);
                Ok(INFO + size_of::<Terms>())
            }
            Err(error) => {
                self.link.stage = Stage::Inner;
                self.link.fall_back(self.link.report(Fault::NoResources, error))
            }
        }
    }

    pub(super) fn finish(&mut self, answer: &[u8]) -> Result<(), Fault> {
        let is_dialler = matches!(self.link.stage, Stage::Offered(_));
        let (info, terms) = answer.split_at(answer.len().min(INFO));
        if is_dialler {
            self.link.setup.peer = QueuePairInfo::parse(info).ok();
        }
        let (peer, has_proof) = (self.link.setup.peer, self.link.setup.peer_has(PROOF));
        match (&mut self.link.stage, peer) {
            (Stage::Answered(_), _) if has_proof => self.proof = Proof::Awaited,
            (Stage::Offered(_), Some(peer)) if has_proof => {
                let terms = Terms::read_from_prefix(terms).or(Err(Fault::Protocol))?.0;
                self.start_proof(&peer, terms)?;
            }
            (Stage::Offered(connection) | Stage::Answered(connection), Some(_)) => {
                connection.owner.path.meet_untold();
                self.finish_unproved(answer)?;
            }
            _ => self.link.finish_upgrade(answer)?,
        }
        Ok(())
    }

    fn start_proof(&mut self, peer: &QueuePairInfo, terms: Terms) -> Result<(), Fault> {
        let link = &mut *self.link;
        let Stage::Offered(connection) = &mut link.stage else { return Err(Fault::Protocol) };
        let (pair, ways) = (&mut connection.owner, &link.setup.domain.ways);
        let scratch = match (pair.path.meet(Key(terms.key.get())), ways.scratch(&pair.adapter.device)) {
            (Err(why), _) => return self.decline(Fault::Unsupported, why),
            (_, Err(error)) => return self.decline(Fault::NoResources, error),
            (Ok(()), Ok(scratch)) => scratch,
        };
        let mtu = peer.route_from(&pair.port()).map_or(1, |(_, limits)| limits.mtu);
        let probed = self.link.finish_upgrade(peer.as_bytes()).and_then(|()| match &mut self.link.stage {
            Stage::Verbs(connection) => scratch.probe(connection, terms.target, mtu),
            _ => Err(Fault::Protocol),
        });
        match probed {
            Ok(ticket) => {
                self.await_probe(ticket);
                Ok(())
            }
            // The cause is in the log already.
            Err(fault) => self.give_up(Verdict::Declined, fault),
        }
    }

    fn decline(&mut self, fault: Fault, why: impl Display) -> Result<(), Fault> {
        self.link.warn(why);
        self.give_up(Verdict::Declined, fault)
    }

    /// The peer has switched already, so only a new link can be one without verbs.
    fn finish_unproved(&mut self, answer: &[u8]) -> Result<(), Fault> {
        let way = self.way();
        match self.link.finish_upgrade(answer) {
            Ok(()) => self.proof = Proof::Impossible { silent_since: Some(monotonic()) },
            // A reset stands for a full hub, which the next dial avoids.
            Err(fault) if matches!(fault, Fault::Protocol | Fault::Reset) || !self.link.may_fall_back => {
                return Err(fault);
            }
            Err(_) => {
                self.note_failure(way);
                return Err(Fault::Reset);
            }
        }
        Ok(())
    }
}
