//! Coalescing, draining, and silent peers.
#![allow(unsafe_code)]

use std::io::{ErrorKind, Read};
use std::net::{TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use ringfab_core::Fault;
use ringfab_core::link::{Link, Transport};
use ringfab_drivers::PortKind;

use crate::support::*;

/// Makes the kernel drop every packet for this socket, unanswered.
fn silence(socket: &impl AsRawFd) {
    let mut keep_nothing = libc::sock_filter { code: (libc::BPF_RET | libc::BPF_K) as u16, jt: 0, jf: 0, k: 0 };
    let program = libc::sock_fprog { len: 1, filter: &mut keep_nothing };
    let (value, len) = ((&raw const program).cast(), size_of_val(&program) as u32);
    // SAFETY: the program and its one instruction outlive the call, which copies them.
    let result = unsafe { libc::setsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, libc::SO_ATTACH_FILTER, value, len) };
    assert_eq!(result, 0);
}

fn impatient() -> Node {
    Node::open(settings(Transport::Tcp).with_peer_timeout(TIMEOUT), PortKind::Dialler, None)
}

/// A link to a plain socket.
fn to_socket() -> (End, TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut end = impatient().dial(listener.local_addr().unwrap());
    let mut socket = listener.accept().unwrap().0;
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    end.say(b"x");
    socket.read_exact(&mut [0]).unwrap();
    (end, socket)
}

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

fn assert_given_up(end: &mut End) {
    let start = Instant::now();
    assert_eq!(end.read_to_fault(), (vec![], Fault::Unreachable));
    // Generous: left to itself, the kernel would take a quarter of an hour.
    assert!(start.elapsed() < 10 * TIMEOUT);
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
fn a_link_is_not_drained_until_the_peer_acknowledges() {
    let (mut end, socket) = to_socket();
    silence(&socket);
    end.say(b"into the void");
    assert!(!end.link.is_drained());
}

#[test]
fn a_silent_listener_times_out() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    silence(&listener);
    let start = Instant::now();
    let mut end = impatient().dial(listener.local_addr().unwrap());
    assert_eq!(end.link.write(b"early", &[]), 0);
    assert_given_up(&mut end);
    assert!(start.elapsed() >= TIMEOUT);
}

#[test]
fn a_silent_peer_is_given_up_when_idle() {
    let (mut end, socket) = to_socket();
    silence(&socket);
    assert_given_up(&mut end);
}

#[test]
fn a_silent_peer_is_given_up_with_bytes_on_their_way() {
    let (mut end, socket) = to_socket();
    silence(&socket);
    end.say(b"into the void");
    assert_given_up(&mut end);
}

#[test]
fn a_silent_peer_is_given_up_behind_a_full_window() {
    let (mut end, socket) = to_socket();
    end.fill();
    silence(&socket);
    assert_given_up(&mut end);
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
