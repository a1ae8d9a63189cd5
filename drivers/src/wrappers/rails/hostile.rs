//! Any bytes on three connections, for the fuzzer and the seeded tests.

use ringfab_core::link::Link;

use super::reader::{Inflow, Reader, Source};
use super::wire::HEADER;
use crate::wrappers::script::Script;

impl Source for (Script, Inflow) {
    fn parts(&mut self) -> (&mut dyn Link, &mut Inflow) {
        (&mut self.0, &mut self.1)
    }
}

/// Each byte of the bodies in `bytes`, with its segment's number.
fn bodies(mut bytes: &[u8]) -> Vec<(u32, u8)> {
    let mut all = Vec::new();
    while let Some((&[a, b, c, d, e, f, g, _], rest)) = bytes.split_first_chunk::<HEADER>() {
        let body;
        (body, bytes) = rest.split_at(rest.len().min(u32::from_le_bytes([e, f, g, 0]) as usize));
        all.extend(body.iter().map(|byte| (u32::from_le_bytes([a, b, c, d]), *byte)));
    }
    all
}

/// The reader must come to an end, and deliver only bodies, in the order of their numbers. Says how many bytes it did.
pub fn segments(bytes: &[u8]) -> usize {
    let Some((&[step, first, second], bytes)) = bytes.split_first_chunk() else { return 0 };
    let (first, rest) = bytes.split_at(bytes.len().min(first.into()));
    let (second, third) = rest.split_at(rest.len().min(second.into()));
    let (inputs, step) = ([first, second, third], usize::from(step) + 1);
    let mut sources = inputs.map(|bytes| (Script::new(bytes, step), Inflow::default()));
    let mut expected = inputs.map(|bytes| bodies(bytes).into_iter());
    let (mut reader, mut next, mut total) = (Reader::new(), 0, 0);
    for round in 0..bytes.len() + 2 {
        let mut into = [0; 7];
        let count = if (round + step) % 3 == 0 {
            reader.read(&mut sources, &mut into)
        } else {
            reader.fetch(&mut sources);
            let count = reader.input(&mut sources).copy_to(&mut into);
            reader.consume(&mut sources, count);
            count
        };
        for byte in &into[..count] {
            let (number, sent) = expected[reader.current()].next().expect("a byte that nobody sent");
            assert!(*byte == sent && (number == next || number.checked_add(1) == Some(next)));
            next = number + 1;
        }
        total += count;
    }
    assert!(reader.is_stuck(&mut sources), "it waits for connections that have ended");
    total
}
