//! The ring pair over plain memory: its bytes, its wrap-around and its corruption.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::collections::VecDeque;
use std::ptr::NonNull;

use fastrand::Rng;
use ringfab_drivers::ring::{Mapped, Memory, RingPair};

type Half = Mapped<4, 256>;
const STATUS: usize = 132;
const SLOTS: usize = 256;
const BULK: usize = SLOTS + 4 * 64;

#[repr(align(64))]
struct Bytes([Cell<u8>; Half::LEN]);

impl Bytes {
    fn half(&self) -> Half {
        // SAFETY: the bytes are aligned and may change behind a reference. Each test drops its rings first.
        unsafe { Half::new(NonNull::from(&self.0).cast()) }
    }

    fn at(&self, offset: usize, len: usize) -> Vec<u8> {
        self.0[offset..][..len].iter().map(Cell::get).collect()
    }

    fn set(&self, offset: usize, bytes: &[u8]) {
        self.0[offset..].iter().zip(bytes).for_each(|(place, &byte)| place.set(byte));
    }
}

/// `east` is the memory that the first side writes to.
fn with_pair(test: impl FnOnce(&mut RingPair<Half>, &mut RingPair<Half>, &Bytes)) {
    let [east, west] = [(); 2].map(|()| Box::new(Bytes([const { Cell::new(0) }; Half::LEN])));
    test(&mut RingPair::new(east.half(), west.half()), &mut RingPair::new(west.half(), east.half()), &east);
}

/// A write and its flush.
fn send(side: &mut RingPair<Half>, head: &[u8], body: &[u8]) -> bool {
    let is_taken = side.write_whole(head, body);
    _ = side.must_wake_peer();
    is_taken
}

#[test]
fn each_write_of_a_burst_can_be_read_at_once() {
    with_pair(|writer, reader, _| {
        for byte in 1..=9 {
            assert!(writer.write_whole(&[byte; 24], &[byte; 8]));
            assert_eq!(reader.input().first(), Some([byte; 32]));
            reader.consume(32);
        }
    });
}

/// Passes so many short runs, with no sleep.
fn stream(writer: &mut RingPair<Half>, reader: &mut RingPair<Half>, runs: usize) {
    for _ in 0..runs {
        assert!(send(writer, b"run", &[]) && reader.read(&mut [0; 3]) == 3);
        _ = reader.must_wake_peer();
    }
}

#[test]
fn only_a_long_spell_awake_costs_a_barrier() {
    with_pair(|writer, reader, east| {
        writer.take_barriers();
        reader.take_barriers();
        for _ in 0..3 {
            stream(writer, reader, 15);
            assert_eq!(east.at(STATUS, 4), [1, 0, 0, 0]);
            assert!(!reader.begin_arming() && reader.arm(false));
        }
        stream(writer, reader, 16);
        assert_eq!(east.at(STATUS, 4), [3, 0, 0, 0]);
        assert!(!reader.arm(false), "it would sleep with no barrier");
        assert!(send(writer, b"in", &[]) && !reader.begin_arming() && reader.read(&mut [0; 2]) == 2);
        assert!(reader.begin_arming() && !reader.begin_arming() && reader.arm(false));
        assert_eq!(east.at(STATUS, 4), [1, 0, 0, 0]);
        assert!(writer.write_whole(b"wake", &[]) && writer.must_wake_peer());
    });
}

#[test]
fn no_fence_is_waived_unless_both_sides_take_barriers() {
    for is_reader in [false, true] {
        with_pair(|writer, reader, east| {
            if is_reader {
                reader.take_barriers()
            } else {
                writer.take_barriers()
            }
            stream(writer, reader, 100);
            assert_eq!(east.at(STATUS, 4), [u8::from(is_reader), 0, 0, 0]);
            assert!(!reader.begin_arming() && reader.arm(false));
        });
    }
}

#[test]
fn a_close_is_one_bit_of_the_status() {
    with_pair(|writer, reader, east| {
        assert!(!writer.has_peer_closed());
        reader.close();
        assert!(writer.has_peer_closed() && !reader.has_peer_closed());
        assert_eq!(east.at(STATUS, 4), [4, 0, 0, 0]);
    });
}

#[test]
fn the_bytes_are_those_of_version_1() {
    with_pair(|writer, reader, east| {
        assert!(reader.arm(false));
        assert_eq!(east.at(128, 4), [2, 0, 0, 0]);
        assert!(send(writer, b"ab", b"c") && send(writer, &[1; 24], &[2; 41]) && send(writer, &[], &[3; 61]));
        assert_eq!(east.at(SLOTS, 64), [&b"abc"[..], &[0; 57], &[3, 0, 1, 0]].concat());
        assert_eq!(east.at(SLOTS + 64, 64), [&[0; 60][..], &[65, 0, 1, 0]].concat());
        assert_eq!(east.at(BULK, 192), [&[1; 24][..], &[2; 41], &[0; 63], &[3; 61], &[0; 3]].concat());
        assert_eq!(reader.read(&mut [0; 200]), 129);
        assert_eq!(east.at(0, 8), [3, 0, 0, 0, 192, 0, 0, 0]);
        assert!(send(writer, &[4; 60], &[]) && send(writer, b"z", &[]));
        assert_eq!(east.at(SLOTS + 192, 64), [&[4; 60][..], &[60, 0, 1, 0]].concat());
        assert_eq!(east.at(SLOTS + 60, 4), [1, 0, 2, 0]);
    });
}

#[test]
fn a_seeded_mix_of_calls_matches_a_queue() {
    for seed in 0..100 {
        with_pair(|writer, reader, _| {
            let (mut random, mut queue) = (Rng::with_seed(seed), VecDeque::<u8>::new());
            for _ in 0..1000 {
                let limit = [8, 70, 400][random.usize(..3)];
                let mut bytes = vec![0; random.usize(..limit)];
                random.fill(&mut bytes);
                let (head, body) = bytes.split_at(random.usize(..=bytes.len()));
                match random.u8(..4) {
                    0 if writer.write_whole(head, body) => queue.extend(&bytes),
                    0 => {}
                    1 => {
                        let (is_full, count) = (writer.arm(true), writer.write(head, body));
                        assert!(count > 0 || bytes.is_empty() || is_full, "seed {seed}: room was promised");
                        queue.extend(&bytes[..count]);
                    }
                    by => {
                        let count = if by == 2 { reader.read(&mut bytes) } else { reader.input().copy_to(&mut bytes) };
                        reader.consume(if by == 2 { 0 } else { count });
                        assert!(queue.drain(..count).eq(bytes[..count].iter().copied()), "seed {seed}");
                    }
                }
                if random.bool() {
                    _ = writer.must_wake_peer();
                    assert_eq!(reader.has_input(), !queue.is_empty(), "seed {seed}");
                }
                assert!(!reader.is_broken() && !writer.is_broken(), "seed {seed}");
            }
        });
    }
}

#[test]
fn laps_wrap() {
    with_pair(|writer, reader, _| {
        for turn in 0..4 * 65_536 + 9u32 {
            assert!(!reader.has_input() && !reader.is_broken() && send(writer, &turn.to_le_bytes(), &[]));
            assert_eq!(reader.input().first(), Some(turn.to_le_bytes()));
            reader.consume(4);
        }
    });
}

#[test]
fn the_peer_is_woken_once_and_only_for_what_it_awaits() {
    with_pair(|left, right, _| {
        assert!(left.write_whole(b"awake", &[]) && !left.must_wake_peer());
        assert!(!right.arm(false) && left.arm(false));
        assert!(right.read(&mut [0; 9]) == 5 && !right.must_wake_peer(), "room was not asked for");
        while left.write_whole(b"fill", &[]) {}
        assert!(left.arm(true) && right.read(&mut [0; 4]) == 4 && right.must_wake_peer());
        assert!(right.write_whole(b"again", &[]) && !right.must_wake_peer());
    });
}

#[test]
fn each_impossible_word_is_found() {
    // No length, a run past the end of the bulk area, and a lap from the future.
    for stamp in [[0, 0, 1, 0], [1, 1, 1, 0], [4, 0, 2, 0]] {
        with_pair(|_, reader, east| {
            east.set(SLOTS + 60, &stamp);
            assert!(reader.input().is_empty() && reader.is_broken() && !reader.arm(false));
        });
    }
    // More slots than were written, more bulk bytes, and part of a line.
    for done in [[5, 0, 0, 0, 0], [1, 0, 0, 0, 128], [1, 0, 0, 0, 3]] {
        with_pair(|writer, _, east| {
            east.set(0, &done);
            assert_eq!([64, 1, 1, 1, 1].map(|len| send(writer, &[], &[0; 64][..len])), [true, true, true, true, false]);
            assert!(writer.is_broken());
        });
    }
}

/// An access out of bounds would trip the check in `Mapped`.
#[test]
fn seeded_corruption_never_leads_outside_the_memory() {
    let mut found = 0;
    for seed in 0..500 {
        with_pair(|writer, reader, east| {
            let (mut random, mut bytes) = (Rng::with_seed(seed), [0; 300]);
            for _ in 0..200 {
                let len = random.usize(..300);
                match random.u8(..9) {
                    0 => {
                        let word = [0, 4, 128, SLOTS + 60, SLOTS + 124, SLOTS + 188, SLOTS + 252][random.usize(..7)];
                        east.set(word + random.usize(..4), &[random.u8(..) >> random.u8(..8)]);
                    }
                    1..4 => assert!(writer.write(&bytes[..len / 8], &bytes[..len]) <= len + len / 8),
                    4..6 => assert!(reader.read(&mut bytes[..len]) <= len),
                    6 => reader.consume(len),
                    _ => _ = (writer.must_wake_peer(), reader.arm(true), writer.arm(true)),
                }
                assert!(reader.input().len() <= 256, "seed {seed}");
            }
            found += u32::from(reader.is_broken() || writer.is_broken());
        });
    }
    assert!(found > 450, "{found}");
}
