//! How much work one call may still do, on a platform that [meters](crate::Platform::METERED) it.

/// The most work that one call does. `frames` and `bytes` hold for each direction, so neither can starve the other.
///
/// What is left over waits for a later call, and nothing is lost. With 0 frames or 0 bytes no link is served, and with
/// 0 triggers no operation that waits for a counter starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Budget {
    /// Frames. One that is read or written in pieces counts once for each piece.
    pub frames: u32,
    /// Bytes of payload.
    pub bytes: u32,
    /// Operations that start because a counter has reached their threshold.
    pub triggers: u32,
}

impl Budget {
    /// A budget of these three.
    pub const fn new(frames: u32, bytes: u32, triggers: u32) -> Self {
        Self { frames, bytes, triggers }
    }
}

/// What is left for one direction.
#[derive(Clone, Copy)]
pub(crate) struct Allowance {
    frames: u32,
    bytes: u32,
}

impl Allowance {
    pub(crate) const NONE: Self = Self { frames: 0, bytes: 0 };

    pub(crate) fn is_spent(self) -> bool {
        self.frames == 0 || self.bytes == 0
    }

    pub(crate) fn bytes(self) -> usize {
        self.bytes as usize
    }

    /// Takes one frame or piece, with this much payload.
    pub(crate) fn spend(&mut self, bytes: usize) {
        (self.frames, self.bytes) = (self.frames.saturating_sub(1), self.bytes.saturating_sub(bytes as u32));
    }
}

pub(crate) struct Meter {
    pub(crate) input: Allowance,
    pub(crate) output: Allowance,
    triggers: u32,
    /// Counts the rounds, so that each link and counter is first in turn.
    turn: u16,
    /// The rounds for which callers have waited for their old links to be read out.
    delays: u16,
}

impl Meter {
    pub(crate) const EMPTY: Self =
        Self { input: Allowance::NONE, output: Allowance::NONE, triggers: 0, turn: 0, delays: 0 };

    pub(crate) fn refill(&mut self, Budget { frames, bytes, triggers }: Budget) {
        self.input = Allowance { frames, bytes };
        (self.output, self.triggers) = (self.input, triggers);
    }

    /// A round that can serve no link uses up nobody's turn.
    pub(crate) fn start_round(&mut self) {
        self.turn = self.turn.wrapping_add(u16::from(!self.input.is_spent()));
    }

    /// The numbers below `count`, from the one whose turn it is.
    pub(crate) fn in_turn(&self, count: usize) -> impl Iterator<Item = usize> + use<> {
        let turn = usize::from(self.turn);
        (0..count).map(move |at| (at + turn) % count)
    }

    pub(crate) fn take_trigger(&mut self) -> bool {
        self.triggers.checked_sub(1).inspect(|left| self.triggers = *left).is_some()
    }

    /// Whether a caller waits another round. A link that never runs dry keeps it out only for so long.
    pub(crate) fn delay_caller(&mut self, is_old_link_busy: bool) -> bool {
        self.delays = if is_old_link_busy { self.delays.wrapping_add(1) } else { 0 };
        self.delays != 0
    }
}
