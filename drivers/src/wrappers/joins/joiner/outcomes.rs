//! What the joiner makes of each step of a join: which connections count, and when the peer is gone.

use std::time::Duration;

use ringfab_core::link::Link;
use ringfab_core::{Fault, log};
use ringfab_std::sys::monotonic;

use super::{Aim, Join, Joiner, RailNews, Resumption};
use crate::wrappers::joins::handshake::{Handshake, Turn};
use crate::wrappers::joins::routes::{End, Standing};
use crate::wrappers::joins::wire::{Purpose, Rails};

/// How long the leader waits for the follower to hear of a resumption, before it grants another.
const SETTLING: Duration = Duration::from_secs(1);

impl Joiner {
    pub(super) fn take_turn(&mut self, mut join: Join) {
        let (aim, turn) = (join.aim, join.handshake.advance(&self.ours));
        if let Aim::Survey(at) | Aim::Resume(at) = aim
            && (join.handshake.has_connected() || matches!(turn, Err(Fault::Reset)))
        {
            self.map.note_connected(at, matches!((aim, &turn), (Aim::Survey(_), Ok(Turn::Stranger))));
        }
        let outcome = turn.and_then(|turn| match turn {
            Turn::Wait if !join.handshake.has_connected() && monotonic() >= join.connect_by => Err(Fault::Unreachable),
            Turn::Wait => {
                self.joins.push_back(join);
                Ok(())
            }
            Turn::Replied(rails) => self.take_reply(join, &rails),
            Turn::Sealed(generation) => self.take_seal(join, generation),
            Turn::Stranger => self.take_stranger(aim),
        });
        outcome.unwrap_or_else(|fault| self.note_failure(aim, fault));
    }

    /// At the peer's own address, a stranger is its successor. Behind a forwarder it may be one of several servers.
    fn take_stranger(&mut self, aim: Aim) -> Result<(), Fault> {
        let Aim::Resume(at) = aim else { return Err(Fault::Rejected) };
        let route = &self.map.routes[at];
        if !route.speaks_for_peer() || route.end != End::Peer {
            return Err(Fault::Refused);
        }
        self.give_up(at, "no longer knows the link");
        Ok(())
    }

    fn take_reply(&mut self, mut join: Join, rails: &Rails) -> Result<(), Fault> {
        self.learn_rails(rails);
        if let Aim::Survey(at) | Aim::Resume(at) = join.aim {
            self.map.routes[at].standing = Standing::Answered;
            // A listener that nobody drives would never answer.
            self.joins.retain(|it| !matches!(it.aim, Aim::Survey(at) if self.map.routes[at].end == End::Listener));
        }
        match join.aim {
            Aim::Survey(_) => {}
            Aim::Rail(place) => {
                join.handshake.seal(&self.ours, self.generation.0)?;
                self.map.note_answered(place);
                self.tell(RailNews::Joined { place: Some(place), connection: join.handshake.finish() });
            }
            _ if self.is_leader() => self.grant(join.handshake)?,
            _ => {
                join.handshake.seal(&self.ours, self.generation.0)?;
                self.joins.push_back(join);
            }
        }
        Ok(())
    }

    fn take_seal(&mut self, mut join: Join, generation: u64) -> Result<(), Fault> {
        let (current, since) = self.generation;
        match join.aim {
            Aim::Answer { purpose: Purpose::Rail, .. } if generation == current => {
                self.tell(RailNews::Joined { place: None, connection: join.handshake.finish() });
            }
            Aim::Answer { purpose: Purpose::Rail, .. } => return Err(Fault::Closed),
            _ if self.is_leader() && (self.is_seeking || generation == current || monotonic() > since + SETTLING) => {
                // A follower that has since been given another connection has hung up.
                join.handshake.link.fetch()?;
                self.grant(join.handshake)?;
            }
            _ if !self.is_leader() && generation > current => self.resume(join.handshake, generation),
            _ => return Err(Fault::Closed),
        }
        Ok(())
    }

    fn grant(&mut self, mut handshake: Handshake) -> Result<(), Fault> {
        let generation = self.generation.0 + 1;
        handshake.seal(&self.ours, generation)?;
        self.joins.retain(|join| !matches!(join.aim, Aim::Answer { .. }));
        self.resume(handshake, generation);
        Ok(())
    }

    /// The rails of the last generation end with it.
    fn resume(&mut self, handshake: Handshake, generation: u64) {
        self.generation = (generation, monotonic());
        self.joins.retain(|join| !matches!(join.aim, Aim::Rail(_) | Aim::Answer { purpose: Purpose::Rail, .. }));
        self.unmapped.clear();
        self.rail_news.clear();
        self.conclude(Resumption::Joined { connection: handshake.finish(), generation });
    }

    fn give_up(&mut self, route: usize, why: &str) {
        log::info!("{} is gone: {} {why}", self.peer(), self.map.routes[route].path.to);
        self.conclude(Resumption::Gone);
    }

    pub(super) fn note_failure(&mut self, aim: Aim, fault: Fault) {
        match aim {
            Aim::Resume(at) if self.is_seeking => {
                let shows_death = self.map.routes[at].note_failure(fault, self.map.is_relayed, monotonic());
                if shows_death && !self.has_sign_of_life() {
                    self.give_up(at, "refuses connections");
                }
            }
            Aim::Rail(place) => {
                self.tell(RailNews::Missed { place, rail: self.map.name_of(place), cause: fault.to_string() });
            }
            _ => {}
        }
    }

    /// Whether another route belies a refusal.
    fn has_sign_of_life(&self) -> bool {
        self.has_open_resumption(|route| route.speaks_for_peer() && route.end != End::Relay)
    }
}
