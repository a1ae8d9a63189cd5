//! The free indices of an address vector.

use crate::table::{PerPeer, grow_to};
use crate::{Storage, Store};

const LEVELS: usize = 4;
/// A word has 2 to this power of bits.
const STEP: usize = 6;

/// A set of numbers below [`Vacancies::END`], whose lowest is found in a step for each level.
///
/// The first level has a bit for each number, and each other level one for each word below it that is not zero.
pub(super) struct Vacancies<S: Storage>([PerPeer<S, u64>; LEVELS]);

/// The word and the bit of a number.
fn place(number: usize, level: usize) -> (usize, u64) {
    (number >> (STEP * (level + 1)), 1 << ((number >> (STEP * level)) % (1 << STEP)))
}

impl<S: Storage> Vacancies<S> {
    pub(super) const END: usize = 1 << (STEP * LEVELS);

    pub(super) const fn new() -> Self {
        Self([Store::EMPTY; LEVELS])
    }

    /// Makes sure that a number can be added.
    pub(super) fn reserve(&mut self, number: usize) -> bool {
        self.0.iter_mut().enumerate().all(|(level, words)| grow_to(words, place(number, level).0, || 0).is_some())
    }

    pub(super) fn add(&mut self, number: usize) {
        for (level, words) in self.0.iter_mut().enumerate() {
            let (word, bit) = place(number, level);
            words[word] |= bit;
        }
    }

    pub(super) fn remove(&mut self, number: usize) {
        for (level, words) in self.0.iter_mut().enumerate() {
            let (word, bit) = place(number, level);
            words[word] &= !bit;
            if words[word] != 0 {
                break;
            }
        }
    }

    pub(super) fn lowest(&self) -> Option<usize> {
        self.0.iter().rev().try_fold(0, |word: usize, words| {
            words.get(word).filter(|bits| **bits != 0).map(|bits| word << STEP | bits.trailing_zeros() as usize)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::fixtures::Heap;

    #[test]
    fn the_lowest_is_found_across_every_level() {
        let (mut vacancies, numbers) = (Vacancies::<Heap>::new(), [0, 63, 64, 4095, 4096, 262_144, (1 << 24) - 1]);
        for number in numbers.into_iter().rev() {
            assert!(vacancies.reserve(number));
            vacancies.add(number);
        }
        for number in numbers {
            assert_eq!(vacancies.lowest(), Some(number));
            vacancies.remove(number);
        }
        assert_eq!(vacancies.lowest(), None);
    }
}
