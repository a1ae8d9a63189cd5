//! Proving a queue pair before it is given any bytes.
//!
//! The dialler probes, and sends its verdict as one byte over TCP. Only it keeps a deadline, and only for what the
//! devices do by themselves, so a slow peer is never taken for a broken network. Until the verdict the dialler takes
//! no byte, and the accepting side's go in records on the socket, so none can be lost by the choice.

use std::time::Duration;

use ringfab_core::Fault;
use ringfab_core::link::Link;
use ringfab_std::sys::monotonic;

use super::VerbsLink;
use super::failures::Way;
use crate::os::{Alarm, Watcher};
use crate::verbs::Ticket;
use crate::verbs::link::upgrade::Stage;
use crate::verbs::link::{Owner, Posting};

/// Half the time that a device goes on trying.
const LONG_SILENCE: Duration = Duration::from_secs(4);
const NO_ANSWER: &str = "packets do not pass between the RDMA devices; check firewalls (RoCE v2 is UDP port 4791), \
    the MTU and the FI_RINGFAB_VERBS_ settings";

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub(super) enum Verdict {
    Passed = b'Y',
    /// The probe was not answered.
    Failed = b'N',
    /// The dialler could not probe.
    Declined = b'D',
}

pub(super) enum Proof {
    /// None is due, or the verdict is known.
    Settled,
    /// The dialler's probe is under way. With no TCP to fall back on it has as long as the device tries.
    Probing { ticket: Ticket, deadline: Option<Duration>, alarm: Option<Alarm> },
    /// The accepting side waits for the verdict.
    Awaited,
    /// The queue pair is of no use, and TCP is not allowed.
    Refuted(Fault),
    /// The peer knows no proof, so only the link's end tells whether the next should try verbs.
    Impossible { silent_since: Option<Duration> },
}

impl VerbsLink {
    #[inline]
    pub(super) fn is_pending(&self) -> bool {
        matches!(self.proof, Proof::Probing { .. } | Proof::Awaited | Proof::Refuted(_))
    }

    /// Moves the proof on, and says whether the link can carry bytes.
    #[inline]
    pub(super) fn is_usable(&mut self) -> bool {
        !self.is_pending() || self.advance() == Ok(true)
    }

    #[cold]
    pub(super) fn advance(&mut self) -> Result<bool, Fault> {
        match self.proof {
            Proof::Probing { ticket, deadline, .. } => self.check_probe(ticket, deadline)?,
            Proof::Awaited => self.read_verdict()?,
            Proof::Refuted(fault) => return Err(fault),
            Proof::Settled | Proof::Impossible { .. } => {}
        }
        Ok(!self.is_pending())
    }

    pub(super) fn way(&self) -> Option<Way> {
        let (Stage::Offered(connection) | Stage::Answered(connection) | Stage::Verbs(connection)) = &self.link.stage
        else {
            return None;
        };
        Some(Way { port: connection.owner.port().gid, host: self.link.inner.remote_ip()? })
    }

    fn note_success(&self) {
        self.way().into_iter().for_each(|way| self.link.setup.domain.ways.failures().note_success(way, monotonic()));
    }

    pub(super) fn note_failure(&self, way: Option<Way>) {
        way.into_iter().for_each(|way| self.link.setup.domain.ways.failures().note_failure(way, monotonic()));
    }

    fn may_both_fall_back(&self) -> bool {
        self.link.may_fall_back && self.link.setup.peer_may_fall_back()
    }

    pub(super) fn await_probe(&mut self, ticket: Ticket) {
        let (way, now) = (self.way().filter(|_| self.may_both_fall_back()), monotonic());
        let deadline = way.map(|way| now + self.link.setup.domain.ways.failures().patience(way, now));
        self.proof = Proof::Probing { ticket, deadline, alarm: None };
        self.set_alarm();
    }

    /// Has the present watcher, if any, report the link at the deadline.
    pub(super) fn set_alarm(&mut self) {
        if let Proof::Probing { deadline, alarm, .. } = &mut self.proof {
            *alarm = self.link.setup.watcher.as_ref().map(Watcher::alarm);
            alarm.iter_mut().for_each(|alarm| alarm.set(*deadline));
        }
    }

    fn is_answered(&mut self, ticket: Ticket) -> bool {
        if let Stage::Verbs(connection) = &mut self.link.stage {
            connection.owner.rings().is_done(ticket)
        } else {
            false
        }
    }

    fn check_probe(&mut self, ticket: Ticket, deadline: Option<Duration>) -> Result<(), Fault> {
        // The clock is read first, so that a pause of our own cannot come between a look and the deadline.
        let is_late = deadline.is_some_and(|deadline| deadline <= monotonic());
        // A hang-up may be behind records.
        let has_hung_up = self.link.inner.has_hung_up();
        let has_failed = self.link.fetch().is_err() || has_hung_up;
        if self.is_answered(ticket) && !has_failed {
            self.note_success();
            self.tell(Verdict::Passed);
        } else if has_failed || is_late {
            // A peer that has gone says nothing about the network. Its link opens, to end as any other does.
            if has_hung_up || self.link.inner.fetch().is_err() {
                self.proof = Proof::Settled;
                self.unpark();
                self.link.notify();
                return Ok(());
            }
            self.note_failure(self.way());
            self.link.warn(NO_ANSWER);
            self.give_up(Verdict::Failed, Fault::Unreachable)?;
        }
        Ok(())
    }

    fn tell(&mut self, verdict: Verdict) {
        self.proof = Proof::Settled;
        self.unpark();
        // The handshake has left, so only a link that has failed refuses this.
        self.link.inner.write(&[verdict as u8], &[]);
        self.link.inner.flush();
    }

    /// Ends the dialler's queue pair, and tells the peer.
    pub(super) fn give_up(&mut self, verdict: Verdict, fault: Fault) -> Result<(), Fault> {
        self.tell(verdict);
        self.steering.fall_back(true);
        self.stay_on_tcp(fault)
    }

    fn stay_on_tcp(&mut self, fault: Fault) -> Result<(), Fault> {
        if let Stage::Verbs(connection) = &mut self.link.stage {
            connection.owner.unwatch();
        }
        self.link.stage = Stage::Inner;
        if !self.may_both_fall_back() {
            self.proof = Proof::Refuted(fault);
            return Err(fault);
        }
        self.report_cost();
        Ok(())
    }

    /// A pending link passes for a cheap one, so its owner must look again if it turns out not to be.
    fn report_cost(&self) {
        self.link.setup.watcher.iter().filter(|_| self.is_costly()).for_each(Watcher::post);
    }

    fn read_verdict(&mut self) -> Result<(), Fault> {
        self.link.inner.fetch()?;
        let Some([byte]) = self.link.inner.input().first() else { return Ok(()) };
        self.link.inner.consume(1);
        self.proof = Proof::Settled;
        match [Verdict::Passed, Verdict::Failed, Verdict::Declined].into_iter().find(|&it| it as u8 == byte) {
            Some(Verdict::Passed) => {
                self.note_success();
                self.link.finish_upgrade(&[]).map(|()| self.report_cost())
            }
            Some(Verdict::Failed) => {
                self.note_failure(self.way());
                self.link.warn(NO_ANSWER);
                self.steering.fall_back(false);
                self.stay_on_tcp(Fault::Unreachable)
            }
            Some(Verdict::Declined) => {
                self.link.warn("the peer could not connect its queue pair; its log says why");
                self.steering.fall_back(false);
                self.stay_on_tcp(Fault::Unsupported)
            }
            None => Err(Fault::Protocol),
        }
        .inspect_err(|&fault| self.proof = Proof::Refuted(fault))
    }

    /// [`Link::arm`] while the verdict is pending.
    pub(super) fn arm_for_verdict(&mut self, wants_room: bool) -> bool {
        match self.proof {
            // Arming may itself take the probe's completion.
            Proof::Probing { ticket, deadline, .. } => {
                if !self.link.inner.input().is_empty() {
                    self.park();
                }
                self.link.arm(false) && !self.is_answered(ticket) && deadline.is_none_or(|time| monotonic() < time)
            }
            Proof::Awaited => self.link.inner.arm(wants_room),
            _ => false,
        }
    }

    /// Learns from how a link with no proof fares.
    #[cold]
    pub(super) fn note_unproved(&mut self, outcome: Result<bool, Fault>) {
        let Proof::Impossible { silent_since } = &mut self.proof else { return };
        match outcome {
            Ok(false) => {}
            Ok(true) => *silent_since = None,
            Err(fault) => {
                // When the dialler's device gives up, all that the accepting side sees is a hang-up.
                if fault == Fault::Unreachable || silent_since.is_some_and(|time| time + LONG_SILENCE < monotonic()) {
                    self.note_failure(self.way());
                }
                self.proof = Proof::Settled;
            }
        }
    }
}
