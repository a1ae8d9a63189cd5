//! A histogram of durations in fixed memory.

/// Each power of two is split into `2^FINE_BITS` buckets.
const FINE_BITS: u32 = 2;
/// Longer durations, over a minute, share the last bucket.
const LONGEST: u64 = (1 << 36) - 1;
const BUCKETS: usize = bucket_of(LONGEST) + 1;

/// Counts durations in nanoseconds, each to within a quarter of its value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Histogram {
    counts: [u32; BUCKETS],
}

impl Histogram {
    pub(super) const EMPTY: Self = Self { counts: [0; BUCKETS] };

    pub(super) fn record(&mut self, nanoseconds: u64) {
        let count = &mut self.counts[bucket_of(nanoseconds.min(LONGEST))];
        *count = count.saturating_add(1);
    }

    /// How many durations it holds.
    pub fn samples(&self) -> u64 {
        self.buckets().map(|(_, count)| count).sum()
    }

    /// A duration that `percent` of the samples do not exceed; `None` if there are none.
    pub fn percentile(&self, percent: u8) -> Option<u64> {
        let mut remaining = (self.samples() * u64::from(percent.min(100))).div_ceil(100);
        self.buckets().find_map(|(longest, count)| {
            remaining = remaining.saturating_sub(count);
            (remaining == 0).then_some(longest)
        })
    }

    /// The longest duration of each bucket that is not empty, with its count, shortest first.
    pub fn buckets(&self) -> impl Iterator<Item = (u64, u64)> {
        let used = self.counts.iter().enumerate().filter(|(_, count)| **count > 0);
        used.map(|(bucket, count)| (shortest_in(bucket + 1) - 1, u64::from(*count)))
    }
}

const fn bucket_of(value: u64) -> usize {
    let shift = (value | 1 << FINE_BITS).ilog2() - FINE_BITS;
    ((shift << FINE_BITS) as u64 + (value >> shift)) as usize
}

const fn shortest_in(bucket: usize) -> u64 {
    let shift = (bucket >> FINE_BITS).saturating_sub(1);
    ((bucket - (shift << FINE_BITS)) as u64) << shift
}
