//! When a broken link dials, and when it gives up.

use std::time::Duration;

use ringfab_core::Fault;

/// After a connection that has failed before it resumed anything.
const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

pub(super) struct Outage {
    /// What broke the connection.
    cause: Fault,
    started: Duration,
    /// The time for which the peer's host has not been heard, and the most that is borne.
    silence: Duration,
    patience: Duration,
    last_look: Duration,
    next_dial: Duration,
    pause: Duration,
}

impl Outage {
    pub(super) fn new(now: Duration, cause: Fault, patience: Duration) -> Self {
        let (silence, pause) = (Duration::ZERO, FIRST_PAUSE);
        Self { cause, started: now, silence, patience, last_look: now, next_dial: now, pause }
    }

    pub(super) fn cause(&self) -> Fault {
        self.cause
    }

    pub(super) fn length(&self, now: Duration) -> Duration {
        now - self.started
    }

    /// A dial, or the connection that it made, has failed.
    pub(super) fn note_failure(&mut self, now: Duration) {
        (self.next_dial, self.pause) = (now + self.pause, LONGEST_PAUSE.min(2 * self.pause));
    }

    pub(super) fn may_dial(&self, now: Duration) -> bool {
        now >= self.next_dial
    }

    /// Counts the time since the last look, unless the peer's host `was_in_touch`: the peer may only be computing.
    pub(super) fn look(&mut self, now: Duration, was_in_touch: bool) {
        // Nor does the time count for which this process was stopped.
        let gap = (now - std::mem::replace(&mut self.last_look, now)).min(2 * LONGEST_PAUSE);
        self.silence += if was_in_touch { Duration::ZERO } else { gap };
    }

    pub(super) fn is_too_long(&self) -> bool {
        self.silence >= self.patience
    }

    pub(super) fn next_look(&self, now: Duration) -> Duration {
        let soon = now + LONGEST_PAUSE / 2;
        if self.may_dial(now) { soon } else { soon.min(self.next_dial) }
    }
}
