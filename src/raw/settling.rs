//! Flushing, closing and disconnecting, in steps that never block, so that a thread or a future can take them.

use std::ops::ControlFlow::{self, Break, Continue};
use std::time::{Duration, Instant};

use ringfab_providers::Outstanding;

use super::closing::{Drain, Pace, Stall};
use super::lock::hold;
use super::{Addr, Deadline, Endpoint, Error, Threading};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Goal {
    Flush,
    Close,
    Disconnect(Addr),
}

/// It ends with whether all was delivered, or with `None` if a flush is out of time.
pub(crate) type Step = ControlFlow<Option<Result<(), Error>>, Duration>;

pub(crate) struct Settling<'a, T: Threading> {
    endpoint: &'a Endpoint<T>,
    goal: Goal,
    deadline: Option<Instant>,
    /// The endpoint's losses that are not this call's to report.
    old_losses: [u64; 2],
    stall: Stall,
    /// The second part of a close, and the whole of a disconnect.
    drain: Option<Drain>,
}

impl<'a, T: Threading> Settling<'a, T> {
    pub(crate) fn new(endpoint: &'a Endpoint<T>, goal: Goal, deadline: Deadline) -> Self {
        let drain = if let Goal::Disconnect(peer) = goal { Some(Drain::new(endpoint.id, Some(peer))) } else { None };
        let (old_losses, stall) = (*hold(endpoint.reported_losses()), Stall::new(Outstanding::default()));
        Self { endpoint, goal, deadline: deadline.instant(Instant::now()), old_losses, stall, drain }
    }

    /// Goes on for as long as it can without waiting, and else says how long to pause.
    pub(crate) fn step(&mut self) -> Step {
        let (shared, id) = (&self.endpoint.domain().shared, self.endpoint.id);
        let time_left = self.deadline.map_or(Duration::MAX, |time| time.saturating_duration_since(Instant::now()));
        let pause = |pace: Pace| Continue(pace.pause(shared).min(time_left));
        let mut inside = shared.enter();
        let mut verdict = Ok(());
        if self.drain.is_none() {
            inside.engine.flush();
            let moved = inside.drive();
            let left = inside.engine.undelivered(id);
            let stalled = self.stall.update(left);
            let gives_up = time_left.is_zero() || (self.goal == Goal::Close && stalled >= shared.settings.linger);
            match (left.promised == ringfab_providers::Promised::NONE, gives_up, self.goal) {
                (false, false, _) => {
                    drop(inside);
                    return pause(self.stall.pace(moved, true));
                }
                (false, true, Goal::Flush) => return Break(None),
                (false, true, _) => {
                    verdict = Error::unless_none([left.promised.injects, left.promised.bytes].map(u64::from))
                }
                (true, _, Goal::Close) => self.drain = Some(Drain::new(id, None)),
                (true, ..) => {}
            }
        }
        if let Some(drain) = &mut self.drain {
            match drain.step(&mut inside, if time_left.is_zero() { Duration::ZERO } else { shared.settings.linger }) {
                Some(pace) => {
                    drop(inside);
                    return pause(pace);
                }
                None => verdict = drain.verdict(),
            }
        }
        let losses = inside.engine.losses(id);
        match self.goal {
            Goal::Disconnect(peer) => {
                inside.engine.disconnect(id, peer);
                return Break(Some(verdict));
            }
            Goal::Close => {
                self.endpoint.note_drained();
                verdict = verdict.and(inside.engine.abort(id).map_err(Error::from));
            }
            Goal::Flush => {}
        }
        *hold(self.endpoint.reported_losses()) = losses;
        Break(Some(verdict.and(Error::unless_none([0, 1].map(|kind| losses[kind] - self.old_losses[kind])))))
    }
}
