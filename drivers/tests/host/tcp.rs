//! Coalescing, and peers that are slow but alive.

use std::io::{ErrorKind, Read};
use std::time::{Duration, Instant};

use ringfab_core::link::Link;

use crate::support::*;

/// Sleeps on the link for `span`, and counts the wake-ups.
fn stay_alive(end: &mut End, span: Duration, wants_room: bool) -> usize {
    let (deadline, mut wakes) = (Instant::now() + span, 0);
    while end.link.arm(wants_room) && is_readable(&end.node.network, deadline.saturating_duration_since(Instant::now()))
    {
        end.collect();
        end.link.fetch().unwrap();
        wakes += 1;
    }
    assert!(Instant::now() >= deadline);
    wakes
}

#[test]
fn small_writes_wait_for_the_flush_and_long_ones_do_not() {
    let (mut end, mut socket) = to_socket();
    assert!((0..2000).all(|_| end.link.write_whole(&[1; 24], &[2; 8])));
    socket.set_nonblocking(true).unwrap();
    assert_eq!(socket.read(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
    socket.set_nonblocking(false).unwrap();
    assert!(!end.link.write_whole(&[], &[3; 1 << 20]));
    end.link.write(&[], &[3; 1 << 20]);
    let mut first = [0; 32];
    socket.read_exact(&mut first).unwrap();
    assert_eq!(first[23..25], [1, 2]);
}

#[test]
fn a_peer_that_only_fails_to_read_is_alive() {
    let (mut end, mut socket) = to_socket();
    let len = end.fill();
    stay_alive(&mut end, 3 * TIMEOUT, false);
    let reader = std::thread::spawn(move || {
        let mut bytes = vec![0; len];
        socket.read_exact(&mut bytes).map(|()| (bytes, socket))
    });
    end.flush();
    assert!(reader.join().unwrap().unwrap().0 == pattern(len));
}

#[test]
fn an_idle_link_lives_on_with_no_periodic_wake_ups() {
    let (mut end, _socket) = to_socket();
    // The report of the connection, and the check that finds everything acknowledged.
    assert!(stay_alive(&mut end, 2 * TIMEOUT, false) <= 3);
}
