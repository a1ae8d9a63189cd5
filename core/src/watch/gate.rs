//! The one word that tells a producer whether anybody cares.

use crate::sync::{AcqRel, AtomicUsize, Relaxed, SeqCst, const_fn, fence_after_rmw};

/// One context is working out a higher threshold.
const RAISING: usize = 1;
/// Somebody armed meanwhile, so that work is void.
const STALE: usize = 2;
const FLAG_BITS: u32 = 2;
const MAX_URGENCY: usize = usize::MAX >> FLAG_BITS;

/// A threshold turned upside down to fit a word, so that zero means "nobody" and an idle object is all zeros.
///
/// Thresholds that are too high for it are rounded down, which costs a look at the list but wakes nobody.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Urgency(pub(crate) usize);

impl Urgency {
    pub(crate) const NOBODY: Self = Self(0);

    #[cfg_attr(target_os = "none", inline(never))]
    #[cfg_attr(not(target_os = "none"), inline)]
    pub(crate) fn of(threshold: u64) -> Self {
        Self(MAX_URGENCY - threshold.min(MAX_URGENCY as u64 - 1) as usize)
    }

    #[inline]
    pub(crate) fn is_met_by(self, level: u64) -> bool {
        self != Self::NOBODY && Self::of(level) <= self
    }
}

/// The lowest armed threshold, or something lower. It is never too high, not even for a moment.
pub(super) struct Gate(AtomicUsize);

impl Gate {
    const_fn! {
        pub(super) fn new() -> Self {
            Self(AtomicUsize::new(0))
        }
    }

    /// Relaxed: the caller's fence, or its lock, orders this after what it published.
    #[inline(always)]
    pub(super) fn is_idle(&self) -> bool {
        self.0.load(Relaxed) == 0
    }

    #[inline]
    pub(super) fn urgency(&self) -> Urgency {
        Urgency(self.0.load(Relaxed) >> FLAG_BITS)
    }

    /// Lets in producers that reach a newly armed threshold. It ends in a full fence: re-check for work after it.
    pub(super) fn lower(&self, urgency: Urgency) {
        // Always a write, so that a later `raise` acquires what we armed.
        let _ = self.0.fetch_update(SeqCst, Relaxed, |word| {
            let flags = if word & RAISING == 0 { 0 } else { RAISING | STALE };
            Some((word >> FLAG_BITS).max(urgency.0) << FLAG_BITS | flags)
        });
        fence_after_rmw();
    }

    /// Moves up to what `survey` finds armed. It gives up on any race, since a gate that is too low is only slower.
    pub(super) fn raise(&self, survey: impl FnOnce() -> Urgency) {
        let word = self.0.fetch_or(RAISING, AcqRel);
        if word & RAISING == 0
            && self.0.compare_exchange(word | RAISING, survey().0 << FLAG_BITS, AcqRel, Relaxed).is_err()
        {
            self.0.fetch_and(!(RAISING | STALE), AcqRel);
        }
    }
}
