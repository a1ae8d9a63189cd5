//! A 64-bit atomic, also where the processor has none.

#[cfg(target_has_atomic = "64")]
pub(super) use native::Wide;
#[cfg(not(target_has_atomic = "64"))]
pub(super) use split::SplitU64 as Wide;

#[cfg(target_has_atomic = "64")]
mod native {
    use crate::sync::atomic::AtomicU64;
    use crate::sync::{Acquire, SeqCst, const_fn, fence_after_rmw};

    pub(crate) struct Wide(AtomicU64);

    impl Wide {
        const_fn! {
            pub(crate) fn new() -> Self {
                Self(AtomicU64::new(0))
            }
        }

        /// Acquire: whoever sees a count sees the work that was counted.
        #[inline(always)]
        pub(crate) fn get(&self) -> u64 {
            self.0.load(Acquire)
        }

        /// Returns the new value, after a full fence.
        #[inline(always)]
        pub(crate) fn add(&self, amount: u64) -> u64 {
            let old = self.0.fetch_add(amount, SeqCst);
            fence_after_rmw();
            old.wrapping_add(amount)
        }

        /// Returns the old value, after a full fence.
        pub(crate) fn swap(&self, value: u64) -> u64 {
            let old = self.0.swap(value, SeqCst);
            fence_after_rmw();
            old
        }
    }
}

#[cfg(any(not(target_has_atomic = "64"), loom, test))]
pub(crate) mod split {
    use crate::sync::{AcqRel, Acquire, AtomicU32, Backoff, Relaxed, Release, array_of, const_fn, full_fence};

    /// One holds the value, and each context that is inside an update holds another.
    const COPIES: u32 = 16;

    /// A 64-bit value made of 32-bit atomics, with no lock.
    ///
    /// An update writes the new value to an unused copy and then makes that copy current with one exchange, so a
    /// context that is suspended at any point hinders nobody.
    pub struct SplitU64 {
        /// The number of the current copy, under a count of updates.
        current: AtomicU32,
        /// A bit for each copy that is in use, with that of the first inverted so that a new value is all zeros.
        used: AtomicU32,
        copies: [[AtomicU32; 2]; COPIES as usize],
    }

    impl SplitU64 {
        const_fn! {
            /// Zero.
            #[allow(clippy::new_without_default)]
            pub fn new() -> Self {
                let copies = array_of![[AtomicU32::new(0), AtomicU32::new(0)]; COPIES as usize];
                Self { current: AtomicU32::new(0), used: AtomicU32::new(0), copies }
            }
        }

        /// The value.
        pub fn get(&self) -> u64 {
            self.snapshot().1
        }

        /// Returns the new value, after a full fence.
        pub fn add(&self, amount: u64) -> u64 {
            self.update(true, amount).wrapping_add(amount)
        }

        /// Returns the old value, after a full fence.
        pub fn swap(&self, value: u64) -> u64 {
            self.update(false, value)
        }

        #[inline(never)]
        fn snapshot(&self) -> (u32, u64) {
            let mut current = self.current.load(Acquire);
            loop {
                let [low, high] = self.copy(current);
                // Acquire: if a half is from a later use of the copy, the load below sees that `current` has moved.
                let value = u64::from(low.load(Acquire)) | u64::from(high.load(Acquire)) << 32;
                if core::mem::replace(&mut current, self.current.load(Acquire)) == current {
                    return (current, value);
                }
            }
        }

        #[inline(never)]
        fn update(&self, keep_old: bool, amount: u64) -> u64 {
            let ours = self.claim_copy();
            let [low, high] = self.copy(ours);
            loop {
                let (current, old) = self.snapshot();
                let new = if keep_old { old.wrapping_add(amount) } else { amount };
                low.store(new as u32, Release);
                high.store((new >> 32) as u32, Release);
                let next = (current | (COPIES - 1)).wrapping_add(1) | ours;
                if self.current.compare_exchange(current, next, AcqRel, Relaxed).is_ok() {
                    // Release: the copy's next user comes after the exchange.
                    self.used.fetch_xor(1 << (current % COPIES), Release);
                    full_fence();
                    return old;
                }
            }
        }

        fn claim_copy(&self) -> u32 {
            let backoff = Backoff::new();
            loop {
                let used = self.used.load(Relaxed);
                let free = (used ^ 1).trailing_ones();
                if free < COPIES && self.used.compare_exchange(used, used ^ 1 << free, Acquire, Relaxed).is_ok() {
                    return free;
                }
                backoff.pause();
            }
        }

        #[inline(always)]
        fn copy(&self, number: u32) -> &[AtomicU32; 2] {
            &self.copies[(number % COPIES) as usize]
        }
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::split::SplitU64;

    #[test]
    fn the_split_value_carries_and_wraps() {
        let wide = SplitU64::new();
        assert_eq!(wide.swap(u64::from(u32::MAX) - 50), 0);
        (1..=100).for_each(|step| assert_eq!(wide.add(1), u64::from(u32::MAX) - 50 + step));
        assert_eq!(wide.add(u64::MAX), (1 << 32) + 48);
        assert_eq!(wide.get(), (1 << 32) + 48);
    }
}
