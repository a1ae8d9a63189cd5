//! The pool that all of a sender's shared-memory links draw on.

use ringfab_core::link::{Link, Transport};
use ringfab_drivers::HostLink;

use crate::support::*;

/// What a lone link holds at least.
const WINDOW: usize = 256 * 1024;

/// A link of `sender`, and its other end.
fn open(sender: &mut Node, receiver: &mut Node) -> (HostLink, HostLink) {
    let (mut near, mut far) = (sender.try_dial(receiver.name()).unwrap(), receiver.next_link());
    finish_opening(&mut near, &mut far);
    (near, far)
}

fn nodes() -> (Node, Node) {
    (Node::new(Transport::Shm), Node::new(Transport::Shm))
}

fn fill(link: &mut HostLink, byte: u8) -> usize {
    link.write(&[], &vec![byte; 2 * WINDOW])
}

fn assert_holds(link: &mut HostLink, byte: u8, len: usize) {
    let mut found = vec![0; 2 * WINDOW];
    assert_eq!(link.read(&mut found), Ok(len));
    assert!(found[..len] == vec![byte; len]);
}

#[test]
fn stopped_readers_hold_up_nobody() {
    let (mut sender, mut receiver) = nodes();
    let (mut near, mut far) = open(&mut sender, &mut receiver);
    let mut stopped = Vec::new();
    for byte in 1..=30 {
        let (mut link, reader) = open(&mut sender, &mut receiver);
        stopped.push((byte, fill(&mut link, byte), link, reader));
        let len = fill(&mut near, 0);
        assert!(len >= if byte == 1 { WINDOW } else { 12_000 }, "{len} bytes beside {byte} stopped readers");
        assert!(near.arm(true), "there is no room");
        assert_holds(&mut far, 0, len);
        assert!(!near.arm(true), "there is room");
    }
    stopped.iter_mut().for_each(|(byte, len, _, reader)| assert_holds(reader, *byte, *len));
    // Their links have not been called since.
    assert_eq!(fill(&mut near, 0), WINDOW);
}

#[test]
fn a_closed_links_runs_stay_until_they_are_read_or_their_reader_goes() {
    let (mut sender, mut receiver) = nodes();
    let (mut near, mut far) = open(&mut sender, &mut receiver);
    for turn in 0..12 {
        let (mut link, mut reader) = open(&mut sender, &mut receiver);
        let len = link.write(&[], &[9; 100]) + fill(&mut link, 9);
        drop(link);
        for _ in 0..4 {
            // The closed link has a third of the pool, and one whose pages were lost would take another.
            let len = fill(&mut near, 0);
            assert!(len >= WINDOW - 4096, "{len} in turn {turn}");
            assert_holds(&mut far, 0, len);
        }
        assert!(reader.has_hung_up());
        if turn % 4 == 0 {
            assert_holds(&mut reader, 9, len);
        }
    }
}

#[test]
fn idle_links_leave_room_for_a_stream() {
    let (mut sender, mut receiver) = nodes();
    let mut links: Vec<_> = (0..100).map(|_| open(&mut sender, &mut receiver)).collect();
    for (near, far) in &mut links {
        assert!(near.write_whole(&[1; 24], &[1; 100]));
        assert_holds(far, 1, 124);
    }
    assert!(fill(&mut links[0].0, 2) >= WINDOW / 2);
}

#[test]
fn a_burst_of_short_frames_fits_with_no_reader() {
    for len in [8, 100, 900] {
        let (mut near, _far) = pair(Transport::Shm);
        assert!((0..256).all(|_| near.link.write_whole(&[1; 24], &vec![2; len])), "{len}");
    }
}

#[test]
fn a_seeded_mix_of_links_keeps_each_stream_apart() {
    let (mut sender, mut receiver) = nodes();
    let (bytes, mut found, mut random) = (pattern(1 << 18), vec![0; 1 << 17], fastrand::Rng::with_seed(1));
    let mut links: Vec<_> = (0..20).map(|start| (open(&mut sender, &mut receiver), start, start)).collect();
    for _ in 0..20_000 {
        let ((near, far), written, read) = &mut links[random.usize(..20)];
        let len = any_len(&mut random, 17);
        if random.u8(..5) < 3 {
            let (is_full, count) = (near.arm(true), near.write(&[], &bytes[*written % 251..][..len]));
            assert!(count > 0 || len == 0 || is_full, "room was promised");
            *written += count;
        } else {
            let count = far.read(&mut found[..len]).unwrap();
            assert!(count == len.min(*written - *read) && found[..count] == bytes[*read % 251..][..count]);
            *read += count;
        }
    }
}
