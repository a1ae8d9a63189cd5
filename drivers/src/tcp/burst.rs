//! Telling a lone message, which leaves at once, from a burst, which shares system calls.

use std::mem::take;
use std::time::Duration;

/// A post that comes this soon after a send belongs to a burst. It is a few system calls' time.
const BURST_GAP: Duration = Duration::from_micros(20);

#[derive(Default)]
pub(crate) struct Burst {
    last_send: Duration,
    /// Input has come since the last post, so the next may be an answer that the peer waits for.
    has_heard: bool,
    is_gathering: bool,
    /// A post has joined it since the last poll.
    has_grown: bool,
}

impl Burst {
    /// Whether a post's bytes wait for others.
    #[inline]
    pub(crate) fn holds_post(&mut self, now: impl FnOnce() -> Duration) -> bool {
        self.is_gathering = !take(&mut self.has_heard) && (self.is_gathering || now() < self.last_send + BURST_GAP);
        self.has_grown = self.is_gathering;
        self.is_gathering
    }

    /// Whether they wait through a poll. MPI polls once between posts; a second poll is a wait for the answer.
    #[inline]
    pub(crate) fn holds_through_poll(&mut self) -> bool {
        take(&mut self.has_grown)
    }

    #[inline]
    pub(crate) fn note_input(&mut self) {
        self.has_heard = true;
    }

    #[inline]
    pub(crate) fn note_send(&mut self, now: Duration) {
        (self.last_send, self.is_gathering, self.has_grown) = (now, false, false);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: Duration = Duration::from_secs(1);

    fn after_a_send() -> Burst {
        let mut burst = Burst::default();
        assert!(!burst.holds_post(|| START));
        burst.note_send(START);
        burst
    }

    #[test]
    fn a_post_after_a_pause_or_after_input_is_not_held() {
        assert!(!after_a_send().holds_post(|| START + BURST_GAP));
        let mut burst = after_a_send();
        burst.note_input();
        assert!(!burst.holds_post(|| START));
    }

    #[test]
    fn a_burst_lasts_through_single_polls_and_ends_at_the_second() {
        let mut burst = after_a_send();
        assert!(burst.holds_post(|| START) && burst.holds_through_poll());
        assert!(burst.holds_post(|| unreachable!("a burst reads the clock once")) && burst.holds_through_poll());
        assert!(!burst.holds_through_poll());
    }
}
