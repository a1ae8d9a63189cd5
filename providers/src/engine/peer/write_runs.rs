//! Runs of direct writes: those that leave while the one before is unanswered.
//!
//! Nothing but a direct write joins a run, and nothing else leaves until all of it is answered. A target that refuses
//! one refuses the rest of its run too, so that none passes a write that has to be sent again.

/// Enough to keep a device busy, and few enough to bound the memory that is open to it.
const LONGEST_RUN: u8 = 16;

/// Our run to a peer, and the peer's to us.
pub(crate) struct WriteRuns {
    unanswered: u8,
    /// The next write could not be exposed, and is not tried again before an answer.
    is_stuck: bool,
    is_refusing: bool,
}

impl WriteRuns {
    pub(super) const NONE: Self = Self { unanswered: 0, is_stuck: false, is_refusing: false };

    /// Whether the target's device has yet to fetch one of our writes.
    #[inline(always)]
    pub(crate) fn is_under_way(&self) -> bool {
        self.unanswered != 0
    }

    pub(crate) fn may_grow(&self) -> bool {
        (1..LONGEST_RUN).contains(&self.unanswered) && !self.is_stuck
    }

    pub(crate) fn note_stuck(&mut self) {
        self.is_stuck = true;
    }

    pub(crate) fn note_sent(&mut self) {
        self.unanswered += 1;
    }

    pub(crate) fn note_answer(&mut self) {
        (self.unanswered, self.is_stuck) = (self.unanswered - 1, false);
    }

    /// A direct write of the peer's has come. One that follows none starts a run.
    pub(crate) fn note_arrival(&mut self, follows: bool) {
        self.is_refusing &= follows;
    }

    pub(crate) fn refuse_the_rest(&mut self) {
        self.is_refusing = true;
    }

    pub(crate) fn is_refusing(&self) -> bool {
        self.is_refusing
    }
}
