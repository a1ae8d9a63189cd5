//! When a read may skip progress: it would cost more than the read, and add to entries that already wait.

/// So that a long backlog does not hold up the peers.
const READS_PER_PROGRESS: u8 = 16;

/// The reads that may still skip it.
#[derive(Default)]
pub(super) struct Backlog(u8);

impl Backlog {
    /// Whether a read needs no progress: the last one left entries behind, and there are enough to fill this one.
    #[inline(always)]
    pub(super) fn serves(&mut self, can_fill: impl FnOnce() -> bool) -> bool {
        let serves = self.0 > 1 && can_fill();
        self.0 = if serves { self.0 - 1 } else { READS_PER_PROGRESS };
        serves
    }

    /// Follows each read.
    #[inline(always)]
    pub(super) fn note_read(&mut self, has_left_entries: bool) {
        if !has_left_entries {
            self.0 = 0;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_backlog_spares_progress_and_not_for_long() {
        let mut backlog = Backlog::default();
        let mut read = |can_fill, has_left_entries| {
            let is_served = backlog.serves(|| can_fill);
            backlog.note_read(has_left_entries);
            is_served
        };
        assert_eq!([read(true, false), read(true, true), read(false, true)], [false; 3]);
        assert_eq!((0..64).filter(|_| !read(true, true)).count(), 4);
    }
}
