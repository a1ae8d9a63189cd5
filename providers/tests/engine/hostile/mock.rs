//! The bytes of a peer that is played by hand.

use ringfab_core::link::Link;

use super::tape::Tape;
use crate::sim::{SimLink, World, name};

/// The node that the mock claims to be.
pub const MOCK: usize = 1;
pub const HELLO: u8 = 1;
pub const WELCOME: u8 = 4;

/// Writes `bytes` until the other side, which `run` drives, has taken them all or takes no more.
pub fn say(world: &World, link: &mut SimLink, mut bytes: &[u8], mut run: impl FnMut()) {
    loop {
        world.deliver_all();
        let count = link.write(bytes, &[]);
        bytes = &bytes[count..];
        world.deliver_all();
        run();
        if count == 0 || bytes.is_empty() {
            return;
        }
    }
}

fn prefixed(kind: u8, body: &[u8]) -> Vec<u8> {
    [b"RFAB", &[kind, 0][..], &(8 + body.len() as u16).to_le_bytes(), body].concat()
}

/// A sound hello or welcome of a reliable endpoint with no job key. It is elastic after an odd number of dials, and
/// speaks briefly after the last two of each four.
pub fn greeting(kind: u8, dials: u64) -> Vec<u8> {
    let name = |number| [&[4, 0][..], &name(number).port().to_le_bytes(), &[127, 0, 0, 1], &[0; 12]].concat();
    let features = 3 | (dials as u8 % 4) << 3;
    let (start, eager_bytes, incarnation) = ([1, 1, 0, 1, features, 0, 2, 0, 0, 0, 0, 0], 1000_u32, 1_u64 << 63);
    let numbers = [&eager_bytes.to_le_bytes()[..], &incarnation.to_le_bytes(), &dials.to_le_bytes()].concat();
    prefixed(kind, &[&start[..], &numbers, &name(MOCK), &name(0), &[0; 48]].concat())
}

pub fn header(start: [u8; 4], len: u32, first: u64, second: u64) -> Vec<u8> {
    [&start[..], &len.to_le_bytes(), &first.to_le_bytes(), &second.to_le_bytes()].concat()
}

pub fn credit(slots: u64, cells: u64) -> Vec<u8> {
    header([6, 0, 0, 0], 0, slots, cells)
}

fn mangle(tape: &mut Tape<'_>, mut bytes: Vec<u8>) -> Vec<u8> {
    for _ in 0..tape.pick(&[0, 0, 0, 0, 1, 1, 4]) {
        let place = tape.below(bytes.len());
        bytes[place] = tape.number() as u8;
    }
    if tape.one_in(24) {
        bytes.truncate(tape.below(bytes.len()));
    }
    bytes
}

pub fn handshake_message(tape: &mut Tape<'_>, kind: u8) -> Vec<u8> {
    let message = match tape.below(8) {
        0 => {
            return {
                let len = tape.below(256);
                tape.bytes(len)
            };
        }
        1 => prefixed(2, &tape.bytes(16)),
        2 => prefixed(3, &tape.bytes(32)),
        3 => return frame(tape),
        _ => {
            let mut body = greeting(kind, tape.number()).split_off(8);
            let (upgrade_len, data_len) = (tape.pick(&[0, 0, 1, 96, 97]), tape.pick(&[0, 0, 5, 256, 257_u32]));
            (body[3], body[4], body[7]) = (tape.pick(&[1, 1, 2]), tape.pick(&[3, 7, 11]), upgrade_len);
            body[8..12].copy_from_slice(&data_len.to_le_bytes());
            body.resize(body.len() + usize::from(upgrade_len) + data_len as usize, 1);
            prefixed(kind, &body)
        }
    };
    mangle(tape, message)
}

/// A frame of a known kind and the right shape, with any values, and then perhaps damaged.
pub fn frame(tape: &mut Tape<'_>) -> Vec<u8> {
    let (kind, flags) = (
        tape.pick(&[1, 1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 9, 10, 11, 11, 12, 13, 15, 16, 17, 17, 18, 19]),
        tape.below(128) as u8,
    );
    let count = if kind == 5 { tape.pick(&[0, 0, 6, 0xff]) } else { tape.pick(&[1, 1, 1, 0, 2, 4]) };
    // The names of operations are a generation and an index, both small.
    let first = if kind > 2 && kind != 6 { tape.pick(&[0, 0, 1, 2]) << 32 | tape.number() } else { tape.number() };
    let (mut len, mut words, mut body_len) = (tape.number(), Vec::new(), 0);
    match kind {
        1 | 4 | 18 => body_len = len,
        2 => words.extend([tape.number(), len]),
        3 => words.push(len),
        6 => len = tape.pick(&[0, 0, 1, len]),
        9..=11 => {
            let atomic = (kind == 11).then(|| tape.below(20) as u64 | (tape.below(16) as u64) << 8);
            let scale = if kind == 11 { tape.pick(&[1, 16]) } else { 1 };
            words.extend(atomic);
            for _ in 0..count {
                let range_len = tape.number().wrapping_mul(scale);
                words.extend([tape.number(), range_len, tape.below(3) as u64]);
                body_len = body_len.saturating_add(range_len);
            }
            len = body_len
                .saturating_mul(atomic.map_or(1, |word| u64::from(word as u8 != 10) + u64::from(word as u8 >= 12)));
            body_len = if kind == 11 || (kind == 9 && flags & 8 == 0) { len } else { 0 };
        }
        15..=17 => {
            let range_len = len.wrapping_mul(if kind == 17 { tape.pick(&[1, 16]) } else { 1 }) & 0xffff;
            words.extend([tape.number(), tape.below(3) as u64]);
            len = range_len | (tape.below(20) as u64) << 16 | (tape.below(16) as u64) << 24;
            body_len = range_len * [1, 0, count.into()][usize::from(kind - 15)];
        }
        _ => {}
    }
    if matches!(kind, 3 | 9 | 10) && flags & 8 != 0 {
        words.extend([tape.number(), tape.number()]);
    }
    let mut bytes = header([kind, flags, tape.pick(&[0, 0, 0, 1]), count], len as u32, first, tape.number());
    bytes.extend(words.into_iter().flat_map(u64::to_le_bytes));
    let mut bytes = mangle(tape, bytes);
    bytes.resize(bytes.len() + body_len.min(8192) as usize, tape.below(256) as u8);
    bytes
}

pub fn datagram(tape: &mut Tape<'_>) -> Vec<u8> {
    let len = tape.number() % 2000;
    let mut bytes = header([0xd6, tape.below(4) as u8, 0, 1], len as u32, tape.number(), 0);
    bytes.resize(bytes.len() + len as usize, 1);
    mangle(tape, bytes)
}
