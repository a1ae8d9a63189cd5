//! TCP peers whose packets are dropped.

use std::net::TcpListener;
use std::os::fd::AsRawFd;
use std::time::Instant;

use ringfab_core::Fault;
use ringfab_core::link::Link;

use crate::support::*;

/// Makes the kernel drop every packet for this socket, unanswered.
fn silence(socket: &impl AsRawFd) {
    let mut keep_nothing = libc::sock_filter { code: (libc::BPF_RET | libc::BPF_K) as u16, jt: 0, jf: 0, k: 0 };
    let program = libc::sock_fprog { len: 1, filter: &mut keep_nothing };
    let (value, len) = ((&raw const program).cast(), size_of_val(&program) as u32);
    // SAFETY: the program and its one instruction outlive the call, which copies them.
    let result = unsafe { libc::setsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, libc::SO_ATTACH_FILTER, value, len) };
    assert_eq!(result, 0, "this test needs root");
}

fn assert_given_up(end: &mut End) {
    let start = Instant::now();
    assert_eq!(end.read_to_fault(), (vec![], Fault::Unreachable));
    // Generous: left to itself, the kernel would take a quarter of an hour.
    assert!(start.elapsed() < 10 * TIMEOUT);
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
fn a_silent_peer_is_given_up_behind_a_full_receive_window() {
    let (mut end, socket) = to_socket();
    end.fill();
    silence(&socket);
    assert_given_up(&mut end);
}
