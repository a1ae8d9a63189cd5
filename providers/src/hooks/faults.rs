//! The `faults` hook: seeded back-pressure, delay and errors.

use core::fmt;
use core::str::FromStr;

use super::{Hook, Object, Operation, Post, Verdict};

/// The most reads that one delay lasts.
const LONGEST_DELAY: u64 = 16;

/// Disturbs a domain at random, so that a program's retry and error paths get run.
///
/// Posts and reads draw from separate streams, so the same seed gives the n-th post the same fate
/// however often the program polls.
///
/// ```
/// use ringfab_providers::hooks::Faults;
///
/// let in_code = Faults::new(7).busy(0.25).delay(0.0).errors(0.01);
/// assert_eq!("seed=7:busy=0.25:delay=0:errors=0.01".parse(), Ok(in_code));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Faults {
    posts: SplitMix,
    reads: SplitMix,
    busy: Chance,
    delay: Chance,
    errors: Chance,
    reads_to_withhold: u64,
}

impl Faults {
    /// Back-pressure and delay one time in twenty, and no errors: a correct program still works.
    pub const fn new(seed: u64) -> Self {
        Self {
            posts: SplitMix(seed),
            reads: SplitMix(!seed),
            busy: Chance::new(0.05),
            delay: Chance::new(0.05),
            errors: Chance::new(0.0),
            reads_to_withhold: 0,
        }
    }

    /// Sets the share of posts, from 0 to 1, that are refused as back-pressure.
    #[must_use]
    pub const fn busy(self, share: f32) -> Self {
        Self { busy: Chance::new(share), ..self }
    }

    /// Sets the share of reads, from 0 to 1, that find their entries only up to 16 reads later.
    #[must_use]
    pub const fn delay(self, share: f32) -> Self {
        Self { delay: Chance::new(share), ..self }
    }

    /// Sets the share of accepted sends, writes, reads and atomics, from 0 to 1, that fail unperformed.
    #[must_use]
    pub const fn errors(self, share: f32) -> Self {
        Self { errors: Chance::new(share), ..self }
    }
}

impl Hook for Faults {
    fn admit(&mut self, post: &Post) -> Verdict {
        if self.posts.hits(self.busy) {
            Verdict::Busy
        } else if post.operation != Operation::Receive && self.posts.hits(self.errors) {
            Verdict::Fail
        } else {
            Verdict::Pass
        }
    }

    fn withhold(&mut self, _queue: Object) -> bool {
        // The read that ends a delay always passes, so even a share of 1 makes headway.
        if self.reads_to_withhold > 0 {
            self.reads_to_withhold -= 1;
        } else if self.reads.hits(self.delay) {
            self.reads_to_withhold = 1 + self.reads.next() % LONGEST_DELAY;
        }
        self.reads_to_withhold > 0
    }
}

/// The text is not a list of `seed=N`, `busy=SHARE`, `delay=SHARE` and `errors=SHARE`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FaultsSyntaxError;

impl fmt::Display for FaultsSyntaxError {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("faults takes seed=N, and busy=, delay= and errors= from 0 to 1, joined by colons")
    }
}

impl core::error::Error for FaultsSyntaxError {}

impl FromStr for Faults {
    type Err = FaultsSyntaxError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.split(':').filter(|part| !part.is_empty()).try_fold(Self::new(0), |faults, part| {
            let (name, value) = part.split_once('=').ok_or(FaultsSyntaxError)?;
            let share = || value.parse().ok().filter(|share| (0.0..=1.0).contains(share)).ok_or(FaultsSyntaxError);
            match name {
                "seed" => {
                    let Self { posts, reads, .. } = Self::new(value.parse().map_err(|_| FaultsSyntaxError)?);
                    Ok(Self { posts, reads, ..faults })
                }
                "busy" => Ok(faults.busy(share()?)),
                "delay" => Ok(faults.delay(share()?)),
                "errors" => Ok(faults.errors(share()?)),
                _ => Err(FaultsSyntaxError),
            }
        })
    }
}

/// A probability, in units of 2^-24.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Chance(u32);

impl Chance {
    const BITS: u32 = 24;

    const fn new(share: f32) -> Self {
        Self((share * (1 << Self::BITS) as f32) as u32)
    }
}

/// The SplitMix64 generator. Its output for a seed must never change, or seeds stop replaying.
#[derive(Clone, Debug, PartialEq, Eq)]
struct SplitMix(u64);

impl SplitMix {
    fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ (mixed >> 31)
    }

    fn hits(&mut self, chance: Chance) -> bool {
        self.next() >> (u64::BITS - Chance::BITS) < u64::from(chance.0)
    }
}
