//! Descriptors: none leaks, and running out of them is an error and never a spin.

mod support;

use std::fs::File;
use std::time::Duration;

use ringfab_core::Fault;
use ringfab_core::link::{Link, Network, Transport};
use ringfab_drivers::PortKind;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use support::*;

/// One test, since the cases must not run at the same time.
#[test]
fn descriptors() {
    limit(200);
    let before = open_descriptors();
    for transport in [Transport::Tcp, Transport::Shm] {
        all_are_closed_on_exec(transport, &before);
        with_none_left_a_dial_fails_and_a_caller_is_turned_away(transport);
        a_listener_that_cannot_even_turn_a_caller_away_pauses(transport);
    }
    a_link_works_with_no_descriptor_to_spare_for_its_handover();
    a_local_peer_takes_one_descriptor_at_every_step();
    assert_eq!(open_descriptors(), before);
}

fn limit(count: u64) {
    setrlimit(Resource::Nofile, Rlimit { current: Some(count), ..getrlimit(Resource::Nofile) }).unwrap();
}

fn open_descriptors() -> Vec<u32> {
    (0..200).filter(|fd| std::fs::exists(format!("/proc/self/fdinfo/{fd}")).unwrap()).collect()
}

fn take_all() -> Vec<File> {
    std::iter::from_fn(|| File::open("/dev/null").ok()).collect()
}

fn all_are_closed_on_exec(transport: Transport, inherited: &[u32]) {
    let _open = (pair(transport), Node::open(settings(transport), PortKind::Datagram, None));
    for fd in open_descriptors().into_iter().filter(|fd| !inherited.contains(fd)) {
        let status = std::fs::read_to_string(format!("/proc/self/fdinfo/{fd}")).unwrap();
        let flags = status.lines().find_map(|line| line.strip_prefix("flags:")).unwrap();
        assert_ne!(i32::from_str_radix(flags.trim(), 8).unwrap() & libc::O_CLOEXEC, 0, "descriptor {fd}");
    }
}

fn with_none_left_a_dial_fails_and_a_caller_is_turned_away(transport: Transport) {
    let mut server = Node::new(transport);
    let (name, mut caller) = (server.name(), Node::new(transport).dial(server.name()));
    let taken = take_all();
    assert_eq!(caller.node.try_dial(name).unwrap_err(), Fault::NoResources);
    let error = server.network.open_port(PortKind::Listener, own_address(), None).unwrap_err();
    assert!(error.to_string().contains("ulimit -n"), "{error}");

    assert!(is_readable(&server.network, PATIENCE) && server.network.accept(&mut server.port).is_none());
    assert!(is_quiet(&server.network));
    assert_eq!(caller.read_to_fault().1, Fault::Reset);

    drop(taken);
    caller.node.dial(name).say(b"again");
    assert_eq!(server.accept().receive(5), b"again");
}

fn a_listener_that_cannot_even_turn_a_caller_away_pauses(transport: Transport) {
    let mut server = Node::new(transport);
    let mut caller = Node::new(transport).dial(server.name());
    caller.say(b"patient");
    limit(1);
    let start = std::time::Instant::now();
    for _ in 0..3 {
        assert!(is_readable(&server.network, PATIENCE));
        collect(&mut server.network);
        assert!(server.network.accept(&mut server.port).is_none());
    }
    assert!(start.elapsed() >= Duration::from_millis(200));
    limit(200);
    assert_eq!(server.accept().receive(7), b"patient");
}

fn a_link_works_with_no_descriptor_to_spare_for_its_handover() {
    // The shortage meets the dialler's offer, the acceptor's taking of it, or the dialler's taking of the answer.
    for steps in 0..3 {
        let (mut near, mut far) = new_pair(Transport::Shm);
        [&mut near, &mut far].into_iter().take(steps).for_each(|end| end.link.notify());
        let _taken = take_all();
        check_stream(&mut near, &mut far, 1 << 20, 1);
        check_stream(&mut far, &mut near, 1 << 20, 2);
        assert!(!near.link.is_quiet() && !far.link.is_quiet(), "they have moved to memory");
    }
}

fn a_local_peer_takes_one_descriptor_at_every_step() {
    const PEERS: usize = 50;
    for kind in [PortKind::Listener, PortKind::Dialler] {
        let (mut server, mut client) = (Node::new(Transport::Shm), Node::open(settings(Transport::Shm), kind, None));
        let before = open_descriptors().len();
        let mut links: Vec<_> = (0..PEERS).map(|_| client.try_dial(server.name()).unwrap()).collect();
        assert_eq!(open_descriptors().len(), before + PEERS);
        links.extend((0..PEERS).map(|_| server.next_link()));
        for side in [0, PEERS].repeat(3) {
            links[side..][..PEERS].iter_mut().for_each(Link::notify);
            assert_eq!(open_descriptors().len(), before + 2 * PEERS);
        }
        assert!(links.iter_mut().all(Link::is_quiet));
    }
}
