//! Which bytes of the stream one connection has carried, so that its undelivered bytes can be placed in the stream.

use std::collections::VecDeque;
use std::ops::Range;

/// The fewest entries that are worth a system call to tidy.
const TIDY_AT: usize = 128;

struct Entry {
    stream: Range<u64>,
    /// The connection's count of bytes at its end.
    end: u64,
}

#[derive(Default)]
pub(super) struct Ledger {
    entries: VecDeque<Entry>,
    written: u64,
    left_by_tidying: usize,
}

impl Ledger {
    pub(super) fn written(&self) -> u64 {
        self.written
    }

    /// Notes a segment, which is `len` bytes with its header.
    #[inline]
    pub(super) fn record(&mut self, stream: Range<u64>, len: usize) {
        self.written += len as u64;
        self.entries.push_back(Entry { stream, end: self.written });
    }

    /// A place in the stream before which the connection has delivered all its bytes; `None` if it has none left.
    pub(super) fn first_undelivered(&self, undelivered: usize) -> Option<u64> {
        let delivered = self.written.saturating_sub(undelivered as u64);
        let entry = self.entries.iter().find(|entry| entry.end > delivered)?;
        Some(entry.stream.end.saturating_sub(entry.end - delivered).max(entry.stream.start))
    }

    #[inline]
    pub(super) fn is_untidy(&self) -> bool {
        self.entries.len() >= TIDY_AT.max(2 * self.left_by_tidying)
    }

    /// Forgets what is delivered. If much is not, neighbours merge, and their headers then count as undelivered bytes.
    #[cold]
    pub(super) fn tidy(&mut self, undelivered: usize) {
        let delivered = self.written.saturating_sub(undelivered as u64);
        self.entries.retain(|entry| entry.end > delivered);
        if self.entries.len() > TIDY_AT / 2 {
            let mut entries = Vec::from(std::mem::take(&mut self.entries));
            entries.dedup_by(|later, earlier| {
                let is_next = earlier.stream.end == later.stream.start;
                if is_next {
                    (earlier.stream.end, earlier.end) = (later.stream.end, later.end);
                }
                is_next
            });
            self.entries = entries.into();
        }
        self.left_by_tidying = self.entries.len();
    }
}
