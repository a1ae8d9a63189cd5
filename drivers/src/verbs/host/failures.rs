//! Where verbs has lately failed to get through, so that not every link waits to find that out.

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::Duration;

/// Long enough for the device to repeat a lost packet once, which it does after 1.07 s.
const DEADLINE: Duration = Duration::from_millis(1250);
/// For a port that has only failed lately. A sound fabric still answers many times sooner.
const SHORT_DEADLINE: Duration = Duration::from_millis(100);
/// How long an outcome counts.
const MEMORY: Duration = Duration::from_secs(60);
/// A port that has reached none of this many hosts is left alone for a while.
const HOSTS_TO_REST: u32 = 3;
const REST: Duration = Duration::from_secs(10);
const MAX_ENTRIES: usize = 1024;

/// One of our ports, by its GID, and a peer's host.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Way {
    pub(super) port: [u8; 16],
    pub(super) host: IpAddr,
}

/// What a port has done within [`MEMORY`].
#[derive(Clone, Copy)]
enum Record {
    Works,
    Failed { hosts: u32 },
}

/// Times are on the monotonic clock.
#[derive(Default)]
pub(super) struct Failures {
    ways: HashMap<Way, Duration>,
    ports: HashMap<[u8; 16], (Record, Duration)>,
}

impl Failures {
    fn record(&self, way: Way, now: Duration) -> Option<(Record, Duration)> {
        self.ports.get(&way.port).copied().filter(|&(_, time)| now < time + MEMORY)
    }

    fn has_failed(&self, way: Way, now: Duration) -> bool {
        self.ways.get(&way).is_some_and(|&time| now < time + MEMORY)
    }

    /// Whether a link that may stay on TCP should not even try.
    pub(super) fn is_hopeless(&self, way: Way, now: Duration) -> bool {
        self.has_failed(way, now)
            || matches!(self.record(way, now), Some((Record::Failed { hosts: HOSTS_TO_REST.. }, time)) if now < time + REST)
    }

    /// How long a proof may take.
    pub(super) fn patience(&self, way: Way, now: Duration) -> Duration {
        if matches!(self.record(way, now), Some((Record::Failed { .. }, _))) { SHORT_DEADLINE } else { DEADLINE }
    }

    pub(super) fn note_success(&mut self, way: Way, now: Duration) {
        self.ways.remove(&way);
        self.set_record(way, Record::Works, now);
    }

    pub(super) fn note_failure(&mut self, way: Way, now: Duration) {
        let new_hosts = u32::from(!self.has_failed(way, now));
        match self.record(way, now) {
            Some((Record::Works, _)) => {}
            Some((Record::Failed { hosts }, _)) => {
                self.set_record(way, Record::Failed { hosts: hosts.saturating_add(new_hosts) }, now);
            }
            None => self.set_record(way, Record::Failed { hosts: 1 }, now),
        }
        if self.ways.len() >= MAX_ENTRIES
            && let Some((&oldest, _)) = self.ways.iter().min_by_key(|&(_, time)| time)
        {
            self.ways.remove(&oldest);
        }
        self.ways.insert(way, now);
    }

    fn set_record(&mut self, way: Way, record: Record, now: Duration) {
        self.ports.retain(|_, (_, time)| now < *time + MEMORY);
        self.ports.insert(way.port, (record, now));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: Duration = Duration::from_secs(5);

    fn to(host: u32) -> Way {
        Way { port: [1; 16], host: IpAddr::V4(host.into()) }
    }

    #[test]
    fn one_bad_host_is_avoided_for_a_while_and_others_are_still_tried() {
        let mut failures = Failures::default();
        (0..10).for_each(|_| failures.note_failure(to(1), START));
        assert!(failures.is_hopeless(to(1), START) && !failures.is_hopeless(to(1), START + MEMORY));
        assert!(!failures.is_hopeless(to(2), START) && !failures.is_hopeless(Way { port: [2; 16], ..to(1) }, START));
        assert_eq!(failures.patience(to(2), START), SHORT_DEADLINE);

        failures.note_success(to(2), START);
        (3..10).for_each(|host| failures.note_failure(to(host), START));
        assert!(!failures.is_hopeless(to(10), START));
        assert_eq!(failures.patience(to(10), START), DEADLINE);
    }

    #[test]
    fn a_job_on_a_blocked_fabric_waits_little_however_many_hosts_it_has() {
        let (mut failures, mut now) = (Failures::default(), START);
        for way in (0..10_000).map(to) {
            if !failures.is_hopeless(way, now) {
                now += failures.patience(way, now);
                failures.note_failure(way, now);
            }
        }
        assert_eq!(now - START, DEADLINE + 2 * SHORT_DEADLINE);
        assert!(!failures.is_hopeless(to(9), now + REST));
    }

    #[test]
    fn the_memory_is_bounded() {
        let mut failures = Failures::default();
        (0..1100).for_each(|host| failures.note_failure(to(host), START));
        assert_eq!(failures.ways.len(), MAX_ENTRIES);
    }
}
