//! Choices that are read from a string of bytes. Past its end, each is the first one.

pub struct Tape<'a>(&'a [u8]);

impl<'a> Tape<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `end` is at most 256.
    pub fn below(&mut self, end: usize) -> usize {
        self.0.split_off_first().map_or(0, |byte| usize::from(*byte) % end.max(1))
    }

    pub fn one_in(&mut self, odds: usize) -> bool {
        self.below(odds) == odds - 1
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    pub fn bytes(&mut self, len: usize) -> Vec<u8> {
        (0..len).map(|_| self.below(256) as u8).collect()
    }

    /// Mostly a small number, else one near a power of two, or any at all.
    pub fn number(&mut self) -> u64 {
        match self.below(16) {
            0..11 => self.below(8) as u64,
            11 | 12 => self.below(256) as u64,
            13 | 14 => {
                1_u64.unbounded_shl(self.pick(&[8, 10, 12, 16, 31, 32, 63, 64])).wrapping_sub(self.below(3) as u64)
            }
            _ => self.bytes(8).into_iter().fold(0, |number, byte| number << 8 | u64::from(byte)),
        }
    }
}
