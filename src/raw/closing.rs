//! Waiting, at a close or at the process's exit, for what was reported as sent to reach the peers.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use ringfab_core::log;
use ringfab_providers::{EndpointId, Engine, Outstanding, Promised};

use super::platform::Host;
use super::shared::{Shared, State};
use super::{Addr, Error, courier};

/// The stall after which a close leaves behind requests that were never reported as over, and injects that a
/// closing peer has no room for...
const UNREPORTED_STALL: Duration = Duration::from_millis(250);
/// ...and its goodbyes, which mean nothing to a peer that is not listening.
const GOODBYE_STALL: Duration = Duration::from_millis(20);
/// The stall after which a close drives the process's other domains: the peer may be one, or be waiting for one.
const HELPING_STALL: Duration = Duration::from_millis(10);
/// The stall after which an exit reads input. It is longer than a kernel delays an acknowledgement.
const EXIT_STALL: Duration = Duration::from_millis(250);
/// The longest wait for operations to let go of their buffers.
const CANCEL_TIME: Duration = Duration::from_secs(2);

/// Measures the time since the peers last made headway.
pub(super) struct Stall {
    left: Outstanding,
    since: Instant,
    is_helping: bool,
}

impl Stall {
    pub(super) fn new(left: Outstanding) -> Self {
        Self { left, since: Instant::now(), is_helping: false }
    }

    pub(super) fn update(&mut self, left: Outstanding) -> Duration {
        if left != self.left {
            (self.left, self.since) = (left, Instant::now());
        }
        self.since.elapsed()
    }

    pub(super) fn pace(&mut self, moved: bool, may_help: bool) -> Pace {
        let stalled = self.since.elapsed();
        self.is_helping |= may_help && stalled >= HELPING_STALL;
        Pace { stalled, moved, is_helping: self.is_helping }
    }

    /// Fails, and logs, if giving up now loses anything.
    fn verdict(&self, what: &str) -> Result<(), Error> {
        let lost = self.left.promised.plus(self.left.lost);
        if lost == Promised::NONE {
            return Ok(());
        }
        let error = Error::Undelivered { injects: lost.injects as usize, bytes: lost.bytes as usize };
        let cause = match self.left.promised {
            Promised::NONE => "a peer failed or closed",
            Promised { bytes: 0, injects, .. } if injects == self.left.injects_to_closing => "a peer is closing too",
            _ => "a peer took nothing for FI_RINGFAB_LINGER_MS, or until the deadline",
        };
        log::warn!("{what}: {error}, because {cause}");
        Err(error)
    }
}

/// Acknowledgements raise no event, so a wait looks ever less often.
fn nap_after(stall: Duration) -> Duration {
    (stall / 4).clamp(Duration::from_micros(20), Duration::from_millis(10))
}

fn nap(stall: Duration) {
    thread::sleep(nap_after(stall));
}

/// How a step of a wait has gone.
pub(super) struct Pace {
    stalled: Duration,
    moved: bool,
    is_helping: bool,
}

impl Pace {
    /// The time until the next step. It may drive other domains, so it is called outside its own.
    pub(super) fn pause(self, domain: &Shared) -> Duration {
        if (self.is_helping && domain.drive_others()) || self.moved { Duration::ZERO } else { nap_after(self.stalled) }
    }
}

/// The goodbye of an endpoint, to all its peers or to one.
pub(super) struct Drain {
    endpoint: EndpointId,
    peer: Option<Addr>,
    stall: Stall,
    /// The endpoint's losses at the last step.
    losses: [u64; 2],
}

impl Drain {
    pub(super) fn new(endpoint: EndpointId, peer: Option<Addr>) -> Self {
        Self { endpoint, peer, stall: Stall::new(Outstanding::default()), losses: [0; 2] }
    }

    /// `None` once it is over, or the peers have made no headway for `linger`.
    pub(super) fn step(&mut self, state: &mut State, linger: Duration) -> Option<Pace> {
        if state.is_parents() {
            return None;
        }
        let (engine, endpoint) = (&mut state.engine, self.endpoint);
        let (is_drained, left) = match self.peer {
            None => (engine.drain(endpoint), engine.outstanding(Some(endpoint))),
            Some(peer) => {
                let (is_drained, mut left) = (engine.drain_peer(endpoint, peer), engine.outstanding_to(endpoint, peer));
                // What went while its link did, and while the endpoint lost something, is taken for lost.
                let has_lost = std::mem::replace(&mut self.losses, engine.losses(endpoint)) != self.losses;
                let is_ours = has_lost && engine.peer_transport(endpoint, peer).is_none();
                left.lost = self.stall.left.lost.plus(if is_ours { self.stall.left.promised } else { Promised::NONE });
                (is_drained, left)
            }
        };
        let patience = match left.promised {
            Promised::NONE if is_drained => Duration::ZERO,
            // The peer of a link that is being resumed may be waiting to hear how much has arrived.
            Promised::NONE if left.unwritten == 0 && !state.is_resuming() => GOODBYE_STALL,
            Promised::NONE => UNREPORTED_STALL,
            Promised { bytes: 0, injects, .. } if injects == left.injects_to_closing => UNREPORTED_STALL,
            _ => Duration::MAX,
        };
        (self.stall.update(left) < patience.min(linger))
            .then(|| self.stall.pace(state.drive(), patience > GOODBYE_STALL))
    }

    /// Fails, and logs, if ending now loses anything.
    pub(super) fn verdict(&self) -> Result<(), Error> {
        self.stall.verdict(if self.peer.is_some() { "disconnecting a peer" } else { "closing an endpoint" })
    }
}

impl Shared {
    /// Has an endpoint send what it has accepted, and waits while the peers make headway with that.
    pub(super) fn drain(&self, endpoint: EndpointId) -> Result<(), Error> {
        let mut drain = Drain::new(endpoint, None);
        loop {
            let Some(pace) = drain.step(&mut self.enter(), self.settings.linger) else { return drain.verdict() };
            thread::sleep(pace.pause(self));
        }
    }

    fn drive_others(&self) -> bool {
        let others = courier::domains().into_iter().filter(|other| !std::ptr::eq(&**other, self));
        others.filter(|other| other.visit(State::drive) == Some(true)).count() > 0
    }

    /// Returns once a lane's `receives`, or else its other operations, hold no buffer. Other lanes share the links, so
    /// one is dropped only when its peer has been as idle as a close would bear.
    pub(super) fn release(&self, lane: EndpointId, receives: bool) {
        let (mut last, mut since, mut is_helping) = (None, Instant::now(), false);
        loop {
            let mut inside = self.enter();
            let is_parents = inside.is_parents();
            let drops_links = is_parents || (last.is_some() && since.elapsed() >= self.settings.linger);
            let Some(left) = inside.engine.release_all(lane, receives, drops_links) else { return };
            let mut moved = !is_parents && inside.drive();
            drop(inside);
            if last.replace(left) != Some(left) {
                since = Instant::now();
            }
            is_helping |= since.elapsed() >= HELPING_STALL;
            moved |= is_helping && self.drive_others();
            if !moved {
                nap(since.elapsed());
            }
        }
    }

    /// Drives progress until `is_done`, for a short time, and says whether it came to that.
    pub(super) fn await_cancels(&self, mut is_done: impl FnMut(&mut Engine<Host>) -> bool) -> bool {
        let start = Instant::now();
        loop {
            let mut inside = self.enter();
            let done = is_done(&mut inside.engine);
            if done || inside.is_parents() || start.elapsed() >= self.settings.linger.min(CANCEL_TIME) {
                return done;
            }
            let moved = inside.drive();
            drop(inside);
            if !moved {
                nap(start.elapsed());
            }
        }
    }
}

/// Waits as a close does, but says no goodbye: later exit handlers, or a forked child, may go on with the links.
///
/// Input is left unread unless that is needed, and receives are cancelled first, since their buffers may have been
/// on the stack of `main`.
pub(super) fn before_exit(domains: &[Arc<Shared>]) {
    let look = |state: &mut State| {
        state.engine.flush();
        if state.report_debts() {
            state.engine.cancel_every_receive();
        }
        state.engine.outstanding(None)
    };
    let drive = |state: &mut State| {
        state.engine.cancel_every_receive();
        state.drive()
    };
    for domain in domains {
        let (mut stall, mut is_driving) = (Stall::new(Outstanding::default()), false);
        let mut last_visit = Instant::now();
        // The thread that exits may itself be inside the domain.
        while last_visit.elapsed() < EXIT_STALL {
            let Some(left) = domain.visit(look) else {
                nap(last_visit.elapsed());
                continue;
            };
            let stalled = stall.update(left);
            if left.promised == Promised::NONE || stalled >= domain.settings.linger {
                // An endpoint that was shut down has reported its own losses.
                stall.left.lost = Promised::NONE;
                _ = stall.verdict("exiting");
                break;
            }
            is_driving |= stalled >= EXIT_STALL;
            if !is_driving || domains.iter().filter(|domain| domain.visit(drive) == Some(true)).count() == 0 {
                nap(stalled);
            }
            last_visit = Instant::now();
        }
    }
}
