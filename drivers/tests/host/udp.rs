//! Datagram ports.

use std::net::{SocketAddr, UdpSocket};

use ringfab_core::Fault;
use ringfab_core::link::{Port, Token, Transport};
use ringfab_drivers::{MAX_DATAGRAM, PortKind};

use crate::support::*;

/// The transports of reliable endpoints have no say.
fn open() -> Node {
    Node::open(settings(Transport::Shm), PortKind::Datagram, None)
}

fn next(node: &mut Node) -> (SocketAddr, Vec<u8>) {
    assert!(is_readable(&node.network, PATIENCE));
    assert_eq!(collect(&mut node.network), [Token::Port(0)]);
    let (from, datagram) = node.port.receive_datagram().unwrap();
    let mut bytes = vec![0; datagram.len()];
    datagram.copy_to(&mut bytes);
    (from, bytes)
}

#[test]
fn datagrams_keep_their_bounds_and_name_their_sender() {
    let (mut near, mut far) = (open(), open());
    let lens = [0, 1, 1500, MAX_DATAGRAM];
    for bytes in lens.map(pattern) {
        let (head, body) = bytes.split_at(bytes.len() / 3);
        assert_eq!(near.port.send_datagram(far.name(), &[head, &[], body]), Ok(true));
    }
    for len in lens {
        assert_eq!(next(&mut far), (near.name(), pattern(len)));
    }
    assert!(far.port.receive_datagram().is_none() && is_quiet(&far.network));
}

#[test]
fn a_datagram_is_plain_udp() {
    let (mut node, socket) = (open(), UdpSocket::bind("127.0.0.1:0").unwrap());
    socket.send_to(b"plain", node.name()).unwrap();
    assert_eq!(next(&mut node), (socket.local_addr().unwrap(), b"plain".to_vec()));
}

#[test]
fn what_cannot_be_sent_is_refused_and_an_absent_peer_leaves_no_trace() {
    let mut node = open();
    let absent = Node::open(settings(Transport::Tcp), PortKind::Datagram, own_address()).name();
    assert_eq!(node.port.send_datagram(absent, &[&pattern(MAX_DATAGRAM), b"x"]), Err(Fault::Unsupported));
    assert_eq!(node.port.send_datagram("[::1]:9".parse().unwrap(), &[]), Err(Fault::Unreachable));
    assert_eq!(node.port.send_datagram(absent, &[b"lost"]), Ok(true));
    assert!(is_quiet(&node.network));
    assert_eq!(Node::new(Transport::Tcp).port.send_datagram(absent, &[]), Err(Fault::Unsupported));
}
