//! The lengths of the records that may not have arrived, to turn a count of their bytes into one of their text.

use std::collections::VecDeque;

use super::record::OVERHEAD;

/// Looking for records to forget takes a system call, so it is done no more often than this.
const BATCH: usize = 256;

#[derive(Default)]
pub(super) struct Ledger {
    /// The length of each one's text, oldest first.
    lengths: VecDeque<u16>,
    /// How many were left by the last trim.
    kept: usize,
}

impl Ledger {
    #[inline]
    pub(super) fn note(&mut self, text_len: usize) {
        self.lengths.push_back(text_len as u16);
    }

    #[inline]
    pub(super) fn is_trim_due(&self) -> bool {
        self.lengths.len() >= 2 * self.kept + BATCH
    }

    /// Forgets the records that have no part in the last `bytes`.
    #[cold]
    pub(super) fn trim(&mut self, bytes: usize) {
        self.kept = self.reach(bytes).0;
        self.lengths.drain(..self.lengths.len() - self.kept);
        self.lengths.shrink_to(2 * (self.kept + BATCH));
    }

    /// The text that is lost with the last `bytes`. A record that lacks one byte is lost whole.
    pub(super) fn text_within(&self, bytes: usize) -> usize {
        self.reach(bytes).1
    }

    /// How many records have a part in the last `bytes`, and their text. Bytes from before the first are the greeting's.
    fn reach(&self, mut bytes: usize) -> (usize, usize) {
        let (mut records, mut text) = (0, 0);
        for len in self.lengths.iter().rev().map(|len| usize::from(*len)) {
            if bytes == 0 {
                break;
            }
            (records, text, bytes) = (records + 1, text + len, bytes.saturating_sub(len + OVERHEAD));
        }
        (records, text + bytes)
    }

    #[cfg(test)]
    pub(super) fn len(&self) -> usize {
        self.lengths.len()
    }
}
