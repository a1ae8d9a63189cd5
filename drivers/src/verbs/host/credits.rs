//! Who may send how much, so that every send finds a buffer posted. docs/verbs-wire.md has the rules.
//!
//! A send costs a credit, unless it is a grant: empty, and with credits in its immediate word. Version 1 has a fixed
//! window, and bounds the grants under way by their least size. An elastic window may be a single credit, so there one
//! grant is under way at a time, until the peer says that it has taken it. The peer says so at the latest when it
//! spends that grant, so no credit is stuck while it is needed.

use crate::verbs::link::Failure;
use crate::verbs::link::stream::{CREDIT_LIMIT, GRANT};

/// The parts of an immediate word.
pub(super) mod word {
    pub(super) const GRANTED: u32 = 0xff;
    /// It is empty, but costs a credit.
    pub(super) const PAID: u32 = 1 << 8;
    /// Your last grant is taken, and its buffer posted again.
    pub(super) const TAKEN: u32 = 1 << 9;
    /// I have run short of credits.
    pub(super) const SHORT: u32 = 1 << 10;
    /// Your window is as wide as it gets.
    pub(super) const WIDEST: u32 = 1 << 11;
    /// Give up the credits that you can spare.
    pub(super) const RECALL: u32 = 1 << 12;
    /// A run of records on the socket comes before these bytes.
    pub(in crate::verbs::host) const RESUMED: u32 = 1 << 13;
    pub(super) const GIVEN_UP_SHIFT: u32 = 16;
    pub(super) const KNOWN: u32 = GRANTED | PAID | TAKEN | SHORT | WIDEST | RECALL | RESUMED | 0xff << GIVEN_UP_SHIFT;
}

/// The feature bit of elastic windows.
const ELASTIC: u8 = 2;
/// The top two bits of the features choose among these the credits that a dialler starts with.
const FIRST_CREDITS: [u32; 4] = [1, 4, 8, CREDIT_LIMIT];
const FIRST_CREDITS_SHIFT: u8 = 6;

pub(super) fn is_elastic(features: u8) -> bool {
    features & ELASTIC != 0
}

/// The features of a side that has buffers for `window` credits.
pub(super) fn features(window: u32) -> u8 {
    let choice = FIRST_CREDITS.iter().rposition(|&credits| credits <= window).unwrap_or(0);
    ELASTIC | (choice as u8) << FIRST_CREDITS_SHIFT
}

fn first_credits(features: u8) -> u32 {
    FIRST_CREDITS[usize::from(features >> FIRST_CREDITS_SHIFT)]
}

#[derive(Default)]
pub(super) struct Credits {
    is_elastic: bool,
    /// The peer's queue pair is known to be ready.
    is_started: bool,

    /// What we may spend.
    ours: u32,
    /// They may be fewer than version 1 has.
    is_narrow: bool,
    has_run_short: bool,
    must_give_up: bool,
    is_grant_under_way: bool,

    /// All the peer's credits: with it, spent on what is not consumed yet, or owed.
    window: u32,
    unconsumed: u32,
    owed: u32,
    has_taken_grant: bool,
    is_peer_short: bool,
    must_recall: bool,
    /// What would be owed is kept, until one credit is left.
    is_shrinking: bool,
}

impl Credits {
    /// Both sides are ready to receive up to their windows. The dialler is the last, and its first grant says so.
    pub(super) fn new(window: u32, peer_features: u8, is_dialler: bool) -> Self {
        let is_elastic = is_elastic(peer_features);
        let first = |features| if is_elastic { first_credits(features) } else { CREDIT_LIMIT };
        let (ours, given) = if is_dialler { (first(peer_features), 0) } else { (0, first(features(window))) };
        let is_narrow = is_dialler && ours < CREDIT_LIMIT;
        Self { is_elastic, is_started: is_dialler, ours, is_narrow, window, owed: window - given, ..Self::default() }
    }

    pub(super) fn can_spend(&self) -> bool {
        self.ours > 0
    }

    /// Whether the window is narrow, or is elastic and used up.
    pub(super) fn is_scarce(&self) -> bool {
        self.is_narrow || self.is_elastic && self.is_started && self.ours == 0
    }

    pub(super) fn window(&self) -> u32 {
        self.window
    }

    /// Bytes wait to be sent.
    pub(super) fn note_waiting(&mut self) {
        self.has_run_short |= self.ours == 0;
    }

    /// Takes note of a message, which is the peer's work and so is checked.
    pub(super) fn arrive(&mut self, has_bytes: bool, immediate: Option<u32>) -> Result<(), Failure> {
        let known = if self.is_elastic { word::KNOWN } else { word::GRANTED };
        let word = immediate.filter(|word| word & !known == 0 && word & word::GRANTED <= CREDIT_LIMIT - self.ours);
        let word = word.ok_or(Failure::Protocol("it returned credits that it did not owe"))?;
        let (has, granted, given_up) = (|flag| word & flag != 0, word & word::GRANTED, word >> word::GIVEN_UP_SHIFT);
        if has_bytes || has(word::PAID) {
            if given_up >= self.window - self.unconsumed - self.owed {
                return Err(Failure::Protocol("it sent without a credit"));
            }
            self.window -= given_up;
            *(if has_bytes { &mut self.unconsumed } else { &mut self.owed }) += 1;
        } else if granted < if self.is_elastic { 1 } else { GRANT } || self.has_taken_grant || given_up > 0 {
            return Err(Failure::Protocol("it sent a needless empty message"));
        } else {
            self.has_taken_grant = self.is_elastic;
        }
        self.ours += granted;
        self.is_started = true;
        self.is_narrow = self.is_elastic && !has(word::WIDEST);
        self.is_grant_under_way &= !has(word::TAKEN);
        self.must_give_up |= has(word::RECALL);
        if has(word::SHORT) {
            (self.is_peer_short, self.is_shrinking, self.must_recall) = (true, false, false);
        }
        self.shrink();
        Ok(())
    }

    /// A message's bytes are consumed, and its buffer is posted again.
    pub(super) fn note_consumed(&mut self) {
        self.unconsumed -= 1;
        self.owed += 1;
        self.shrink();
    }

    /// The window that the peer could use, once for each time that it has run short.
    pub(super) fn take_wish(&mut self) -> Option<u32> {
        std::mem::take(&mut self.is_peer_short).then(|| (4 * self.window).min(CREDIT_LIMIT))
    }

    /// Buffers are posted for this window, which is no narrower.
    pub(super) fn widen(&mut self, window: u32) {
        self.owed += window - self.window;
        self.window = window;
    }

    /// Starts to take back all credits but one.
    pub(super) fn recall(&mut self) {
        (self.must_recall, self.is_shrinking) = (true, true);
        self.shrink();
    }

    fn shrink(&mut self) {
        if self.is_shrinking {
            let kept = self.owed.min(self.window - 1);
            (self.owed, self.window) = (self.owed - kept, self.window - kept);
            self.is_shrinking = self.window > 1;
            self.must_recall &= self.is_shrinking;
        }
    }

    /// What every message says.
    fn take_word(&mut self) -> u32 {
        let flag = |is_set: bool, flag| if is_set { flag } else { 0 };
        std::mem::take(&mut self.owed)
            | flag(std::mem::take(&mut self.has_taken_grant), word::TAKEN)
            | flag(std::mem::take(&mut self.must_recall), word::RECALL)
            | flag(self.is_elastic && self.window == CREDIT_LIMIT, word::WIDEST)
    }

    /// Spends a credit on a send with bytes, and gives its immediate word. More are likely to follow a full buffer.
    pub(super) fn spend(&mut self, is_full: bool) -> u32 {
        self.ours -= 1;
        self.must_give_up = false;
        let is_short = std::mem::take(&mut self.has_run_short) || is_full && self.ours == 0;
        self.take_word() | if is_short && self.is_narrow { word::SHORT } else { 0 }
    }

    fn may_grant(&self) -> bool {
        self.is_started && !self.is_grant_under_way && self.owed >= (self.window / 4).max(1)
    }

    /// Whether an empty message is worth sending now.
    pub(super) fn has_news(&self) -> bool {
        // Many credits do not wait for a grant to be taken: we may be about to compute.
        let is_worth_a_credit = self.must_give_up || self.owed >= GRANT;
        self.may_grant() || self.must_recall && self.ours > 0 || is_worth_a_credit && self.ours > 1
    }

    /// The immediate word of that message.
    pub(super) fn take_news(&mut self) -> u32 {
        let is_giving_up = std::mem::take(&mut self.must_give_up) && self.ours > 1;
        if !is_giving_up && self.may_grant() {
            self.is_grant_under_way = self.is_elastic;
            return self.take_word();
        }
        let given_up = if is_giving_up { self.ours - 2 } else { 0 };
        self.ours -= 1 + given_up;
        self.is_narrow |= is_giving_up;
        self.take_word() | word::PAID | given_up << word::GIVEN_UP_SHIFT
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    #[test]
    fn the_features_and_words_of_elastic_windows_are_pinned() {
        assert_eq!([1, 3, 4, 8, 27, 28].map(features), [0x02, 0x02, 0x42, 0x82, 0x82, 0xc2]);
        let (mut near, mut far) = (Credits::new(28, features(1), true), Credits::new(1, features(28), false));
        let pass = |word, has_bytes, to: &mut Credits| to.arrive(has_bytes, Some(word)).map(|()| word).unwrap();
        assert_eq!(pass(near.take_news(), false, &mut far), 0x081c, "a grant of the widest window");
        assert_eq!(pass(near.spend(true), true, &mut far), 0x0c00, "bytes from a side that has run short");
        assert_eq!(far.take_wish(), Some(4));
        far.widen(4);
        assert_eq!(pass(far.take_news(), false, &mut near), 0x0203, "a loan, and the first grant is taken");
        near.recall();
        assert_eq!(pass(near.take_news(), false, &mut far), 0x1b00, "a recall");
        assert_eq!(pass(far.take_news(), false, &mut near), 0x1a_0101, "26 credits given up");
        assert_eq!(near.window(), 1);
    }

    /// Random steps of two sides, with the wires in between. Then all that waits must get through, and silence follow.
    #[test]
    fn no_send_lacks_a_buffer_and_no_credit_is_stuck() {
        for seed in 0..2000_u64 {
            let mut state = seed;
            let mut below = |bound: u32| {
                state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
                (state >> 33) as u32 % bound
            };
            let windows = [(); 2].map(|()| 1 + below(CREDIT_LIMIT));
            let mut sides = [0, 1].map(|side| Credits::new(windows[side], features(windows[1 - side]), side == 0));
            let (mut wires, mut waiting) = ([VecDeque::new(), VecDeque::new()], [0_u32; 2]);
            for step in 0..4000 {
                let (side, is_calm) = (below(2) as usize, step >= 400);
                let credits = &mut sides[side];
                match below(6) {
                    0 if !is_calm => waiting[side] += below(3),
                    1 if !is_calm && below(8) == 0 => credits.recall(),
                    2 if waiting[side] > 0 && credits.can_spend() => {
                        waiting[side] -= 1;
                        wires[1 - side].push_back((true, credits.spend(below(2) == 0)));
                    }
                    2 if waiting[side] > 0 => credits.note_waiting(),
                    3 if credits.has_news() => wires[1 - side].push_back((false, credits.take_news())),
                    4 if credits.unconsumed > 0 => credits.note_consumed(),
                    5 if let Some((has_bytes, word)) = wires[side].pop_front() => {
                        credits.arrive(has_bytes, Some(word)).unwrap();
                        if let Some(wish) = credits.take_wish().filter(|_| below(2) == 0) {
                            credits.widen(wish);
                        }
                    }
                    _ => {}
                }
                for (side, wire) in sides.iter().zip(&wires) {
                    assert!(wire.len() as u32 + side.unconsumed <= side.window + 1, "seed {seed}");
                }
            }
            assert_eq!(waiting, [0; 2], "seed {seed}");
            assert!(wires.iter().all(VecDeque::is_empty) && !sides.iter().any(Credits::has_news), "seed {seed}");
        }
    }
}
