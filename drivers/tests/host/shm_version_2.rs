//! Version 2 of shared memory: its bytes against a mock peer, and the move from the socket to the ring.

use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;

use ringfab_core::Fault;
use ringfab_core::link::{Link, Transport};
use rustix::fs::SealFlags;

use crate::shm::{SEALS, be_dialled_at, connect_at, greet, hear, memory};
use crate::support::*;

// As docs/window-layout.md gives them.
const PREFIX: &str = "ringfab-2";
const HALF: u64 = 16_640;
const POOL: u64 = 786_432;
const ACCEPTED: &[u8] = &[2];
const OFFER: &[u8] = &[3];
const MOVED: &[u8] = &[4];
const BELL: &[u8] = &[5];

/// A dialler whose link has moved to memory.
struct Mock {
    socket: OwnedFd,
    pair: File,
    pool: File,
    peers_pool: File,
}

fn mock() -> (Mock, End) {
    let ((socket, mut end), pair, pool) = (connect_at(PREFIX), memory(2 * HALF, SEALS), memory(POOL, SEALS));
    assert_eq!(hear(&socket).0, ACCEPTED);
    greet(&socket, OFFER, &[pool.as_fd(), pair.as_fd()]);
    assert!(end.collect());
    let (packet, mut files) = hear(&socket);
    assert_eq!((&packet[..], files.len()), (OFFER, 1));
    greet(&socket, MOVED, &[]);
    assert!(end.collect() && hear(&socket).0 == MOVED);
    (Mock { socket, pair, pool, peers_pool: files.remove(0) }, end)
}

fn word(file: &File, offset: u64) -> [u8; 4] {
    let mut word = [0; 4];
    file.read_exact_at(&mut word, offset).map(|()| word).unwrap()
}

#[test]
fn an_acceptors_bytes_are_golden() {
    let (mock, mut end) = mock();
    mock.pair.write_all_at(b"ping", 256).and(mock.pair.write_all_at(&[4, 0, 1, 0], 316)).unwrap();
    mock.pool.write_all_at(&[7; 70], POOL - 70).unwrap();
    mock.pair.write_all_at(&[0xba, 0xff, 0x0b, 0], 320).and(mock.pair.write_all_at(&[70, 0, 1, 0], 380)).unwrap();
    assert_eq!(end.receive(74), [&b"ping"[..], &[7; 70]].concat());
    assert_eq!([0, 4].map(|at| word(&mock.pair, at)), [[2, 0, 0, 0], [0; 4]]);

    mock.pair.write_all_at(&[2], HALF + 128).unwrap();
    end.say(b"pong");
    assert_eq!(hear(&mock.socket).0, BELL);
    end.say(&[8; 61]);
    end.say(&[9; 300]);
    assert_eq!(
        [256, 316, 320, 380, 384, 444].map(|at| word(&mock.pair, HALF + at)),
        [*b"pong", [4, 0, 1, 0], [0, 8, 0, 0], [61, 0, 1, 0], [64, 8, 0, 0], [44, 1, 1, 0]]
    );
    assert_eq!([2048, 2112].map(|at| word(&mock.peers_pool, at)), [[8; 4], [9; 4]]);
    assert!(mock.peers_pool.write_all_at(b"spoil", 0).is_err(), "other peers' runs lie there");
}

#[test]
fn a_diallers_bytes_are_golden() {
    let (socket, mut end) = be_dialled_at(PREFIX);
    end.say(b"early");
    let (packet, files) = hear(&socket);
    assert_eq!((&packet[..], files.len()), (&b"\x01early"[..], 0));
    greet(&socket, ACCEPTED, &[]);
    greet(&socket, b"\x01reply", &[]);
    assert_eq!(end.receive(5), b"reply");
    let (packet, files) = hear(&socket);
    assert_eq!(packet, OFFER);
    assert!(files.iter().map(|file| file.metadata().unwrap().len()).eq([POOL, 2 * HALF]));
    greet(&socket, OFFER, &[memory(POOL, SEALS).as_fd()]);
    end.say(b"late");
    assert_eq!(hear(&socket).0, MOVED);
    assert_eq!([256, 316].map(|at| word(&files[1], at)), [*b"late", [4, 0, 1, 0]]);
}

#[test]
fn a_bad_packet_closes_the_link() {
    let files = [
        memory(POOL, SEALS),
        memory(2 * HALF, SEALS),
        memory(POOL, SealFlags::GROW | SealFlags::SEAL),
        memory(2 * HALF, SealFlags::GROW | SealFlags::SEAL),
        memory(2 * HALF, SEALS | SealFlags::WRITE),
    ];
    let [pool, pair, shrinkable_pool, shrinkable, read_only] = files.each_ref().map(File::as_fd);
    let cases: [(&[u8], &[BorrowedFd]); 12] = [
        (b"GET / HTTP/1.1", &[]),
        (&[1; 8000], &[]),
        (ACCEPTED, &[]),
        (MOVED, &[]),
        (OFFER, &[]),
        (OFFER, &[pool]),
        (OFFER, &[pool; 16]),
        (OFFER, &[pool, pool]),
        (OFFER, &[pair, pair]),
        (OFFER, &[shrinkable_pool, pair]),
        (OFFER, &[pool, shrinkable]),
        (OFFER, &[pool, read_only]),
    ];
    for (number, (packet, fds)) in cases.into_iter().enumerate() {
        let (socket, mut end) = connect_at(PREFIX);
        greet(&socket, packet, fds);
        assert_eq!(end.read_to_fault(), (vec![], Fault::Protocol), "case {number}");
    }
    for packet in [b"\x01late", OFFER, MOVED] {
        let (mock, mut end) = mock();
        greet(&mock.socket, packet, &[]);
        assert_eq!(end.read_to_fault(), (vec![], Fault::Protocol));
    }
}

#[test]
fn a_run_outside_the_pool_is_an_error() {
    for offset in [POOL as u32 - 69, POOL as u32, u32::MAX - 10] {
        let (mock, mut end) = mock();
        mock.pair.write_all_at(&offset.to_le_bytes(), 256).and(mock.pair.write_all_at(&[70, 0, 1, 0], 316)).unwrap();
        assert_eq!(end.read_to_fault(), (vec![], Fault::Protocol));
    }
}

#[test]
fn a_peer_that_never_takes_its_bells_blocks_nobody() {
    let (mock, mut end) = mock();
    for turn in 1..2000u32 {
        mock.pair.write_all_at(&(2 * turn).to_le_bytes(), HALF + 128).unwrap();
        assert!(end.link.write_whole(b"wake up", &[]) && end.link.flush());
        mock.pair.write_all_at(&turn.to_le_bytes(), HALF).unwrap();
    }
}

#[test]
fn a_write_leaves_the_bell_for_the_sleeper() {
    let (mut near, mut far) = pair(Transport::Shm);
    far.settle(false);
    near.say(b"wake");
    far.say(b"from another thread");
    assert!(is_readable(&far.node.network, PATIENCE) && far.collect());
}

/// Gives the two sides so many turns, the dialler first. After five the link is open.
fn pair_after(turns: usize) -> [End; 2] {
    let mut ends: [End; 2] = new_pair(Transport::Shm).into();
    (0..turns).for_each(|turn| ends[turn % 2].link.notify());
    ends
}

#[test]
fn at_every_step_bytes_outlive_their_sender() {
    for (turns, sender) in (0..=5).flat_map(|turns| [(turns, 0), (turns, 1)]) {
        let mut ends = pair_after(turns);
        ends.rotate_left(sender);
        let [mut from, mut to] = ends;
        from.say(&pattern(50_000));
        to.say(b"unread");
        drop(from);
        assert!(to.read_to_fault() == (pattern(50_000), Fault::Reset), "after {turns} turns");
    }
}

#[test]
fn at_every_step_a_sleeper_is_woken_even_if_it_writes_meanwhile() {
    for (turns, sender) in (0..=5).flat_map(|turns| [(turns, 0), (turns, 1)]) {
        let mut ends = pair_after(turns);
        ends.rotate_left(sender);
        let [mut from, mut to] = ends;
        to.settle(false);
        from.say(b"wake");
        to.say(b"out");
        assert!(is_readable(&to.node.network, PATIENCE) && to.collect(), "after {turns} turns");
        assert_eq!((to.receive(4), from.receive(3)), (b"wake".to_vec(), b"out".to_vec()));
    }
}

#[test]
fn one_fetch_finds_a_whole_burst_on_the_socket() {
    let [mut from, mut to] = pair_after(0);
    (0..50).for_each(|byte| from.say(&[byte]));
    to.link.fetch().unwrap();
    for byte in 0..50 {
        assert_eq!(to.link.input().first(), Some([byte]));
        to.link.consume(1);
    }
}

#[test]
fn a_stream_keeps_its_order_as_it_moves_to_memory() {
    for seed in 0..12 {
        let mut ends = pair_after(seed / 2);
        ends.rotate_left(seed % 2);
        let [from, to] = &mut ends;
        check_stream(from, to, 2 << 20, seed as u64);
        check_stream(to, from, 1 << 20, seed as u64);
        assert!(from.link.is_quiet() || to.link.is_quiet(), "it has stayed on the socket");
    }
}
