//! Rails that keep going silent.
//!
//! Each silence stalls the whole link. A rail that passes a handshake and loses long packets, as behind a switch with
//! too small an MTU, would stall it for ever if it were taken back at once.

use std::time::Duration;

use super::wire::MAX_RAILS;

/// The rest after a second silence. Each further one doubles it.
const FIRST_REST: Duration = Duration::from_secs(4);
const LONGEST_REST: Duration = Duration::from_secs(64);
/// A rail that is not silent again this soon after its rest starts afresh.
const PROBATION: Duration = Duration::from_secs(60);
/// How long a resumption keeps off a resting rail, which may be the only route.
const DETOUR: Duration = Duration::from_millis(500);

struct Penalty {
    rail: String,
    since: Duration,
    rest: Duration,
}

#[derive(Default)]
pub(super) struct Penalties(Vec<Penalty>);

impl Penalties {
    /// Says how long the rail is to rest. One that `has_worked` since it joined is only cut, and starts afresh.
    pub(super) fn note_silence(&mut self, rail: &str, has_worked: bool, now: Duration) -> Duration {
        self.0.retain(|it| now < it.since + it.rest + PROBATION);
        let last = self.0.iter().position(|it| it.rail == rail).map(|at| self.0.remove(at)).filter(|_| !has_worked);
        let rest = last.map_or(Duration::ZERO, |last| (last.rest * 2).clamp(FIRST_REST, LONGEST_REST));
        if self.0.len() > MAX_RAILS {
            self.0.remove(0);
        }
        self.0.push(Penalty { rail: rail.into(), since: now, rest });
        rest
    }

    fn resting(&self, rail: &str, now: Duration) -> Option<&Penalty> {
        self.0.iter().find(|it| it.rail == rail && now < it.since + it.rest)
    }

    pub(super) fn is_resting(&self, rail: &str, now: Duration) -> bool {
        self.resting(rail, now).is_some()
    }

    /// The first time, from `now` on, at which a resumption may take the rail.
    pub(super) fn may_resume_at(&self, rail: &str, now: Duration) -> Duration {
        self.resting(rail, now).map_or(now, |it| now.max(it.since + DETOUR))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rests_start_with_the_second_silence_and_grow_until_the_rail_has_worked() {
        let (mut penalties, mut now) = (Penalties::default(), Duration::ZERO);
        for seconds in [0, 4, 8, 16, 32, 64, 64] {
            let rest = penalties.note_silence("a", false, now);
            assert_eq!(rest.as_secs(), seconds);
            assert_eq!([penalties.is_resting("a", now), penalties.is_resting("b", now)], [seconds > 0, false]);
            assert_eq!(penalties.may_resume_at("a", now), now + DETOUR.min(rest));
            now += rest;
            assert!(!penalties.is_resting("a", now));
        }
        assert_eq!(penalties.note_silence("a", true, now), Duration::ZERO);
        assert_eq!(penalties.note_silence("a", false, now + PROBATION), Duration::ZERO);
    }
}
