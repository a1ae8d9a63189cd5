//! The count of what was reported as over and has yet to leave, for an owner that sends it unasked.

/// Firmware has no thread to act on debts, so it spends no code on them.
pub(super) const KEEPS_DEBTS: bool = cfg!(not(target_os = "none"));

/// An amount of what was reported as over.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Promised {
    /// Injects that no link has taken whole.
    pub injects: u32,
    /// Bytes that links have taken. A link that cannot count its own stands for one.
    pub bytes: u32,
}

impl Promised {
    /// Nothing.
    pub const NONE: Self = Self { injects: 0, bytes: 0 };

    /// An operation of no bytes counts as one.
    pub(super) fn of_bytes(len: u64) -> Self {
        Self { injects: 0, bytes: u32::try_from(len.max(1)).unwrap_or(u32::MAX) }
    }

    /// Both together.
    #[must_use]
    pub fn plus(self, other: Self) -> Self {
        Self { injects: self.injects.saturating_add(other.injects), bytes: self.bytes.saturating_add(other.bytes) }
    }
}

/// What has yet to reach the peers. It changes whenever they make headway.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Outstanding {
    /// What a close would lose now.
    pub promised: Promised,
    /// What has been lost since the drain began.
    pub lost: Promised,
    /// A measure of the requests, reported or not, that have bytes left to write.
    pub unwritten: u64,
    /// Those of the promised injects whose peer is closing too, and so may never take them.
    pub injects_to_closing: u32,
    /// A measure of our credit, which grows as a slow peer takes messages that are with it already.
    pub(super) credit: u64,
}

/// One debt for each link that holds bytes back, and one for each inject that waits in a record.
pub(super) struct Debts {
    count: u32,
    /// The count has left or reached zero since the last review.
    has_news: bool,
}

impl Debts {
    pub(super) const NONE: Self = Self { count: 0, has_news: false };

    /// Makes one thing a debt or none. `mark` is its own note of which it is.
    #[inline(always)]
    pub(super) fn set(&mut self, mark: &mut bool, is_owed: bool) {
        if KEEPS_DEBTS && *mark != is_owed {
            core::hint::cold_path();
            *mark = is_owed;
            self.count = if is_owed { self.count + 1 } else { self.count - 1 };
            self.has_news |= self.count == u32::from(is_owed);
        }
    }

    #[inline(always)]
    pub(super) fn has_news(&self) -> bool {
        self.has_news
    }

    /// Whether there are any.
    pub(super) fn review(&mut self) -> bool {
        self.has_news = false;
        self.count > 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_first_debt_and_the_end_of_the_last_are_news() {
        let (mut debts, mut marks) = (Debts::NONE, [false; 2]);
        let seen = [(0, true), (0, true), (1, true), (0, false), (1, false), (1, false)].map(|(which, is_owed)| {
            debts.set(&mut marks[which], is_owed);
            (debts.has_news(), debts.review())
        });
        assert_eq!(seen, [(true, true), (false, true), (false, true), (false, true), (true, false), (false, false)]);
    }
}
