//! The ways to a link's peer: when each is dialled, and what its failures prove.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use ringfab_core::Fault;

/// How long the other routes, and the follower, leave the leader's first route to itself.
const HEAD_START: Duration = Duration::from_millis(100);
const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);
/// It doubles twice, for distant peers. A new dial then finds a mended route sooner than the kernel's retries would.
const FIRST_PATIENCE: Duration = Duration::from_millis(500);
/// A relay may take a connection and never pass it on, so another dial follows. This doubles three times.
const FIRST_DOUBT: Duration = Duration::from_secs(1);
/// A firewall's reset looks like a dead peer's, so refusals must last this long. It also gives a peer that has
/// stopped listening, in order to close, the time to dial.
const REFUSALS_LAST: Duration = Duration::from_millis(700);
/// A relay refuses by hanging up, but it also does so while its own way is broken.
const HANG_UPS_LAST: Duration = Duration::from_secs(5);
const LEAST_REFUSALS: u32 = 3;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Path {
    pub(super) source: Option<IpAddr>,
    pub(super) device: Option<String>,
    pub(super) to: SocketAddr,
}

/// Who listens at a route's end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum End {
    /// The peer says that it does, for as long as the link lives.
    Peer,
    /// Something that passed the packets on to the peer, such as a forwarded port.
    Forwarder,
    /// A proxy or a tunnel, which may itself be down while the peer lives.
    Relay,
    /// The listener that made a connected endpoint. It may close, or be another process by now.
    Listener,
}

/// What is known of a route, in rising order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Standing {
    /// A stranger has answered a survey there, behind a relay.
    Elsewhere,
    /// A name is only a claim, and a firewall may refuse all that comes this way: its failures prove nothing.
    Untried,
    /// The host that the link came from has taken a connection there.
    Connected,
    /// The peer has answered there.
    Answered,
}

#[derive(Debug)]
pub(super) struct Route {
    pub(super) path: Path,
    pub(super) end: End,
    pub(super) standing: Standing,
    /// When to dial it next, in a search.
    due: Option<Duration>,
    failures: u32,
    /// The dials since the last failure.
    unanswered: u32,
    /// How the latest dials have failed, when the first of them did, and their number.
    refusals: Option<(Fault, Duration, u32)>,
}

impl Route {
    pub(super) fn new(path: Path, end: End, standing: Standing) -> Self {
        Self { path, end, standing, due: None, failures: 0, unanswered: 0, refusals: None }
    }

    pub(super) fn begin_search(&mut self, now: Duration, is_first: bool) {
        (self.due, self.failures, self.refusals) = (Some(if is_first { now } else { now + HEAD_START }), 0, None);
        self.unanswered = 0;
    }

    pub(super) fn end_search(&mut self) {
        self.due = None;
    }

    pub(super) fn due(&self) -> Option<Duration> {
        self.due
    }

    /// If it is to be dialled now: how long the dial may take to connect.
    pub(super) fn take_turn(&mut self, is_relayed: bool, now: Duration) -> Option<Duration> {
        self.due.take_if(|due| *due <= now)?;
        let patience = FIRST_PATIENCE * (1 << self.failures.min(2));
        self.due = is_relayed.then(|| now + patience.max(FIRST_DOUBT * (1 << self.unanswered.min(3))));
        self.unanswered = self.unanswered.saturating_add(1);
        Some(patience)
    }

    /// Whether what happens at its end tells of the peer's life.
    pub(super) fn speaks_for_peer(&self) -> bool {
        self.standing > Standing::Untried && self.end != End::Listener
    }

    /// Notes a dial's failure, and says whether the route now shows the peer to be gone.
    pub(super) fn note_failure(&mut self, fault: Fault, is_relayed: bool, now: Duration) -> bool {
        self.due = Some(now + LONGEST_PAUSE.min(FIRST_PAUSE * (1 << self.failures.min(8))));
        (self.failures, self.unanswered) = (self.failures.saturating_add(1), 0);
        let (_, since, count) = self.refusals.filter(|(last, ..)| *last == fault).unwrap_or((fault, now, 0));
        self.refusals = Some((fault, since, count.saturating_add(1)));
        let lasts = match fault {
            Fault::Refused if self.end != End::Relay => REFUSALS_LAST,
            // With no relay, a dead peer's host would not have taken the connection.
            Fault::Reset if is_relayed => HANG_UPS_LAST,
            _ => return false,
        };
        self.speaks_for_peer() && count >= LEAST_REFUSALS - 1 && now >= since + lasts
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn searching(end: End, standing: Standing) -> Route {
        let mut route = Route::new(Path { source: None, device: None, to: ([127, 0, 0, 1], 1).into() }, end, standing);
        route.begin_search(Duration::ZERO, true);
        route
    }

    /// The milliseconds after which a route that fails like this shows the peer to be gone, if within ten seconds.
    fn verdict(end: End, standing: Standing, fault_at: impl Fn(u128) -> Fault) -> Option<u128> {
        let (mut route, is_relayed) = (searching(end, standing), end == End::Relay);
        loop {
            let now = route.due().filter(|now| now.as_secs() < 10)?;
            assert!(route.take_turn(is_relayed, now).is_some() && route.take_turn(is_relayed, now).is_none());
            if route.note_failure(fault_at(now.as_millis()), is_relayed, now) {
                return Some(now.as_millis());
            }
        }
    }

    #[test]
    fn lasting_refusals_on_a_route_that_has_worked_are_death() {
        for end in [End::Peer, End::Forwarder] {
            assert!(matches!(verdict(end, Standing::Connected, |_| Fault::Refused), Some(700..=800)));
        }
        assert!(matches!(verdict(End::Relay, Standing::Connected, |_| Fault::Reset), Some(5000..=5250)));
    }

    #[test]
    fn only_behind_a_relay_is_an_unanswered_dial_followed_by_others() {
        for (is_relayed, seconds) in [(false, &[0][..]), (true, &[0, 1, 3, 7, 15, 23])] {
            let mut route = searching(End::Relay, Standing::Connected);
            let dials = std::iter::from_fn(|| route.due().inspect(|now| _ = route.take_turn(is_relayed, *now)));
            assert_eq!(dials.take(6).map(|now| now.as_secs()).collect::<Vec<_>>(), seconds);
        }
    }

    #[test]
    fn no_other_failure_is() {
        assert_eq!(verdict(End::Peer, Standing::Untried, |_| Fault::Refused), None);
        assert_eq!(verdict(End::Listener, Standing::Answered, |_| Fault::Refused), None);
        assert_eq!(verdict(End::Peer, Standing::Answered, |_| Fault::Unreachable), None);
        assert_eq!(verdict(End::Relay, Standing::Answered, |_| Fault::Refused), None);
        assert_eq!(verdict(End::Peer, Standing::Answered, |_| Fault::Reset), None);
        let now_and_then = |millis| if millis % 1000 < 600 { Fault::Refused } else { Fault::Reset };
        assert_eq!(verdict(End::Peer, Standing::Answered, now_and_then), None);
    }
}
