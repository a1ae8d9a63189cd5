//! Runs of direct writes: their frames, written out from `docs/protocol.md`, and the round trips that they take.
#![allow(unsafe_code)]

use ringfab_providers::{Access, Operation, RegionConfig, RemoteRange, Segment, Work};

use crate::elastic::Scene;
use crate::hostile::mock::{MOCK, header};
use crate::sim::{Node, Weather, World, settle};

const WEATHER: Weather = Weather { direct_from: Some(2), ..Weather::CALM };
/// Not brief, so that short writes are direct too.
const OTHER_FEATURES: u8 = 11;
const RUNS: u8 = 64;
const DIRECT: u8 = 8;
const FOLLOWS: u8 = 128;
const AGAIN: u8 = 255;
const KEY: u64 = 0x4b;
/// The length of a direct write's frame.
const FRAME: usize = 64;

fn write(node: &mut Node, to: usize, bytes: &'static [u8]) {
    let operation = Operation::new(node.insert(to), 7);
    let (local, remote) = ([Segment::of(bytes)], [RemoteRange { address: 0, len: bytes.len(), key: KEY }]);
    // SAFETY: the bytes are static.
    unsafe { node.engine.post(node.endpoint, &operation, Work::Write(&local, &remote)) }.unwrap();
}

fn open_region(node: &mut Node, memory: &mut [u8]) {
    let mut config = RegionConfig::default();
    (config.access, config.key) = (Access::WRITE, Some(KEY));
    // SAFETY: each test's memory outlives its node.
    unsafe { node.engine.register(memory.as_mut_ptr(), memory.len(), &config) }.unwrap();
}

/// The flags and the id of each direct write.
fn direct_writes(frames: &[u8]) -> Vec<(u8, u64)> {
    assert!(frames.len().is_multiple_of(FRAME) && frames.chunks(FRAME).all(|frame| frame[0] == 9));
    frames.chunks(FRAME).map(|frame| (frame[1], u64::from_le_bytes(frame[8..16].try_into().unwrap()))).collect()
}

fn done(status: u8, id: u64) -> Vec<u8> {
    header([5, 0, 0, status], 0, id, 0)
}

#[test]
fn a_peer_without_the_feature_gets_one_direct_write_at_a_time() {
    let mut scene = Scene::greet_in(WEATHER, OTHER_FEATURES).0;
    (0..2).for_each(|_| write(&mut scene.node, MOCK, b"ab"));
    let [(DIRECT, first)] = direct_writes(&scene.answer(&[]))[..] else { panic!() };
    assert!(matches!(direct_writes(&scene.answer(&done(0, first)))[..], [(DIRECT, _)]));
}

#[test]
fn refused_writes_go_again_in_their_order_once_the_run_is_answered() {
    let mut scene = Scene::greet_in(WEATHER, OTHER_FEATURES | RUNS).0;
    [&b"ab"[..], b"cd", b"ef", b"g"].into_iter().for_each(|bytes| write(&mut scene.node, MOCK, bytes));
    let run = direct_writes(&scene.answer(&[]));
    assert_eq!(run.iter().map(|write| write.0).collect::<Vec<_>>(), [DIRECT, DIRECT | FOLLOWS, DIRECT | FOLLOWS]);
    // A refusal may pass the answer to a transfer that is under way.
    assert_eq!(scene.answer(&[done(AGAIN, run[1].1), done(AGAIN, run[2].1)].concat()), []);
    let again = scene.answer(&done(0, run[0].1));
    assert_eq!((&again[48..50], &again[98..100], again.last()), (&b"cd"[..], &b"ef"[..], Some(&b'g')));
}

#[test]
fn sixty_four_direct_writes_take_four_round_trips() {
    // Too long for a brief frame.
    static BYTES: [[u8; 1 << 16]; 2] = [[1; _], [2; _]];
    let (mut memory, world) = (vec![0; 1 << 16], World::new(1, WEATHER));
    let (mut asker, mut target) = (Node::new(&world, 0), Node::new(&world, 1));
    open_region(&mut target, &mut memory);
    write(&mut asker, 1, &BYTES[0]);
    settle(&world, &mut [&mut asker, &mut target]);
    asker.queue.take_all();
    (0..64).for_each(|index| write(&mut asker, 1, &BYTES[index / 63]));
    let rounds: Vec<_> = (0..4)
        .map(|_| {
            asker.run();
            settle(&world, &mut [&mut target]);
            asker.run();
            asker.queue.take_all().iter().filter(|entry| entry.fault.is_none()).count()
        })
        .collect();
    drop(target);
    assert_eq!(rounds, [16; 4]);
    assert!(memory == BYTES[1]);
}
