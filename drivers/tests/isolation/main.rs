//! What needs root: other users, network namespaces and dropped packets.
#![allow(unsafe_code)]

mod silence;
#[path = "../support/mod.rs"]
mod support;

use std::net::SocketAddr;
use std::process::Command;

use ringfab_core::Fault;
use ringfab_core::link::Transport::{Shm, Tcp};
use ringfab_core::link::{Link, Network, Port, Token};
use ringfab_drivers::{NetworkSettings, PortKind};
use rustix::net;
use rustix::process::{Resource, Rlimit, Uid, getrlimit, setrlimit};
use rustix::thread::{UnshareFlags, set_thread_res_uid, unshare_unsafe};
use support::*;

/// Moves this thread, and those that it starts, to a new namespace.
fn isolate() {
    // SAFETY: only the network namespace changes, which leaves every descriptor as it is.
    unsafe { unshare_unsafe(UnshareFlags::NEWNET) }.expect("this test needs root");
    ip("link set lo up");
}

fn ip(arguments: &str) {
    assert!(Command::new("ip").args(arguments.split(' ')).status().unwrap().success(), "ip {arguments}");
}

fn on_thread<R: Send>(task: impl FnOnce() -> R + Send) -> R {
    std::thread::scope(|scope| scope.spawn(task).join().unwrap())
}

fn as_user<R: Send>(user: u32, task: impl FnOnce() -> R + Send) -> R {
    on_thread(|| {
        let user = Uid::from_raw(user);
        set_thread_res_uid(user, user, user).unwrap();
        task()
    })
}

#[test]
fn a_dialler_shares_no_memory_with_another_user() {
    isolate();
    let server = as_user(60_001, || Node::new([Tcp, Shm]));
    assert_eq!(Node::new([Tcp, Shm]).dial(server.name()).link.transport(), Tcp);
    assert_eq!(Node::new(Shm).failed_dial(server.name()), Fault::Refused);
}

#[test]
fn a_listener_shares_no_memory_with_another_user() {
    isolate();
    let mut server = Node::new(Shm);
    let name = net::SocketAddrUnix::new_abstract_name(format!("ringfab/{}", server.name()).as_bytes()).unwrap();
    let socket = net::socket(net::AddressFamily::UNIX, net::SocketType::SEQPACKET, None).unwrap();
    as_user(60_002, || net::connect(&socket, &name)).unwrap();
    assert!(server.network.accept(&mut server.port).is_none() && is_quiet(&server.network));
    assert_eq!(net::recv(&socket, &mut [0], net::RecvFlags::DONTWAIT), Ok((0, 0)));
}

#[test]
fn the_same_name_in_another_namespace_is_another_endpoint() {
    isolate();
    let server = Node::new([Tcp, Shm]);
    let name = server.name();
    on_thread(|| {
        isolate();
        assert_eq!(Node::new([Tcp, Shm]).failed_dial(name), Fault::Refused);
        assert_eq!(Node::open(settings([Tcp, Shm]), PortKind::Listener, Some(name)).port.name(), name);
    });
}

#[test]
fn a_wildcard_stands_for_this_hosts_addresses_and_no_others() {
    isolate();
    ip("address add 10.9.0.1/32 dev lo");
    let anywhere = NetworkSettings::default().with_transports([Tcp, Shm]);
    let server = Node::open(anywhere, PortKind::Listener, "0.0.0.0:0".parse().ok());
    assert_eq!(server.name().ip().to_string(), "10.9.0.1");
    assert_eq!(Node::new([Tcp, Shm]).dial(server.name()).link.transport(), Shm);
    let mut over_tcp = Node::new(Tcp).dial(server.name());
    over_tcp.say(b"connected");
    let elsewhere = SocketAddr::from(([10, 9, 0, 2], server.name().port()));
    assert_eq!(Node::new([Tcp, Shm]).failed_dial(elsewhere), Fault::Unreachable);
    assert_eq!(Node::new(Shm).failed_dial(elsewhere), Fault::Unreachable);
}

#[test]
fn a_dial_that_is_given_its_own_target_port_is_refused() {
    isolate();
    let node = Node::new(Tcp);
    std::fs::write("/proc/sys/net/ipv4/ip_local_port_range", "20000 20000").unwrap();
    assert_eq!(node.failed_dial("127.0.0.1:20000".parse().unwrap()), Fault::Refused);
}

/// A user may have no more descriptors in Unix sockets than it may have open.
#[test]
fn a_handover_waits_while_too_many_descriptors_are_on_their_way() {
    isolate();
    setrlimit(Resource::Nofile, Rlimit { current: Some(300), ..getrlimit(Resource::Nofile) }).unwrap();
    as_user(60_003, || {
        let (mut server, mut client) = (Node::new(Shm), Node::new(Shm));
        let mut dials = std::iter::repeat_with(|| client.try_dial(server.name()).unwrap()).take(200).enumerate();
        let (earlier, link) =
            dials.find_map(|(count, mut link)| (link.write(b"x", &[]) == 0).then_some((count, link))).unwrap();
        let mut waiting = client.with(link);
        waiting.settle(true);
        (0..earlier).for_each(|_| drop(server.next_link()));
        let mut far = server.accept();
        waiting.say(b"at last");
        assert_eq!(far.receive(7), b"at last");
    });
}

/// Datagrams for a neighbour that never answers fill the socket, until the kernel gives up on it.
#[test]
fn a_full_datagram_port_is_reported_once_when_there_is_room() {
    isolate();
    for step in [
        "link add near type veth peer name far",
        "address add 10.9.0.1/24 dev near",
        "link set near up",
        "link set far up",
    ] {
        ip(step);
    }
    std::fs::write("/proc/sys/net/ipv4/neigh/near/unres_qlen_bytes", "100000000").unwrap();
    let mut node = Node::open(NetworkSettings::default(), PortKind::Datagram, "10.9.0.1:0".parse().ok());
    let absent = "10.9.0.2:9".parse().unwrap();
    assert!((0..50_000).any(|_| !node.port.send_datagram(absent, &[&[0; 1000]]).unwrap()));
    assert!(is_readable(&node.network, PATIENCE));
    std::thread::sleep(std::time::Duration::from_millis(200));
    assert_eq!(collect(&mut node.network), [Token::Port(0)]);
    assert!(is_quiet(&node.network));
    assert_eq!(node.port.send_datagram(absent, &[b"room"]), Ok(true));
}
