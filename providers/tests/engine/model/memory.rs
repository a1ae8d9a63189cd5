//! Buffers that are lent to an engine, and that show any touch after they came back.

use ringfab_providers::Segment;

use crate::sim::Random;

const UNWRITTEN: u8 = 0xaa;
const RETURNED: u8 = 0xdd;

/// The bytes of the message or write with this context.
pub fn payload(context: u64, len: usize) -> Vec<u8> {
    let mut bytes = Random::new(context).bytes(len.min(251));
    while bytes.len() < len {
        bytes.extend_from_within(..bytes.len().min(len - bytes.len()));
    }
    bytes
}

#[derive(Default)]
pub struct Lent(Vec<u8>);

impl Lent {
    pub fn source(bytes: Vec<u8>) -> Self {
        Self(bytes)
    }

    pub fn sink(len: usize) -> Self {
        Self(vec![UNWRITTEN; len])
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn whole(&mut self) -> Segment {
        Segment { start: self.0.as_mut_ptr(), len: self.0.len() }
    }

    pub fn segments(&mut self, random: &mut Random) -> Vec<Segment> {
        let start = self.0.as_mut_ptr();
        split(random, self.0.len()).map(|(offset, len)| Segment { start: start.wrapping_add(offset), len }).collect()
    }

    /// A match that was undone may have left a run of zeros.
    pub fn is_unwritten_from(&self, offset: usize) -> bool {
        let rest = &self.0[offset..];
        let rest = &rest[rest.iter().take_while(|byte| **byte == 0).count()..];
        rest == vec![UNWRITTEN; rest.len()]
    }

    /// A late read now finds the wrong bytes.
    pub fn take_back(&mut self) {
        let len = self.0.len();
        self.0.copy_from_slice(&vec![RETURNED; len]);
    }

    pub fn is_untouched(&self) -> bool {
        self.0 == vec![RETURNED; self.0.len()]
    }
}

/// One to four runs that make up `len`, as offsets and lengths. Some may be empty.
pub fn split(random: &mut Random, len: usize) -> impl Iterator<Item = (usize, usize)> + use<> {
    let mut ends: Vec<_> = (0..random.pick(&[0, 0, 0, 1, 3])).map(|_| random.below(len + 1)).collect();
    ends.push(len);
    ends.sort_unstable();
    ends.into_iter().scan(0, |start, end| Some((*start, end - std::mem::replace(start, end))))
}
