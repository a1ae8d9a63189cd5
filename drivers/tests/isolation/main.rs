//! What needs root: other users, network namespaces and dropped packets.
#![allow(unsafe_code)]

mod addresses;
mod containers;
mod silence;
#[path = "../support/mod.rs"]
mod support;

use std::net::SocketAddr;
use std::os::fd::AsFd;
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
    for prefix in ["ringfab", "ringfab-2"] {
        let name = net::SocketAddrUnix::new_abstract_name(format!("{prefix}/{}", server.name()).as_bytes()).unwrap();
        let socket = net::socket(net::AddressFamily::UNIX, net::SocketType::SEQPACKET, None).unwrap();
        as_user(60_002, || net::connect(&socket, &name)).unwrap();
        assert!(server.network.accept(&mut server.port).is_none() && is_quiet(&server.network));
        assert_eq!(net::recv(&socket, &mut [0], net::RecvFlags::DONTWAIT), Ok((0, 0)));
    }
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
fn late_peers_hold_up_no_other_link() {
    isolate();
    setrlimit(Resource::Nofile, Rlimit { current: Some(600), ..getrlimit(Resource::Nofile) }).unwrap();
    as_user(60_003, || {
        let (late, mut client) = (Node::new(Shm), Node::new(Shm));
        let mut waiting: Vec<_> = (0..320).map(|_| client.try_dial(late.name()).unwrap()).collect();
        assert!(waiting.iter_mut().all(|link| link.write(b"hello", &[]) == 5));
        // Nothing was handed to the peer that is late, so others move to memory.
        drop((pair(Shm), waiting));

        let (sender, receiver) = std::os::unix::net::UnixDatagram::pair().unwrap();
        let mut space = [std::mem::MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(100))];
        let (fds, mut control) = ([late.network.as_fd(); 100], net::SendAncillaryBuffer::new(&mut space));
        control.push(net::SendAncillaryMessage::ScmRights(&fds));
        while net::sendmsg(&sender, &[], &mut control, net::SendFlags::DONTWAIT).is_ok() {}
        let (mut near, mut far) = new_pair(Shm);
        check_stream(&mut near, &mut far, 1 << 20, 1);
        check_stream(&mut far, &mut near, 1 << 20, 2);
        assert!(!near.link.is_quiet(), "the kernel has let a descriptor through");

        // Version 1 can only wait.
        let holder = Node::open(settings(Shm), PortKind::Dialler, None);
        let name = net::SocketAddrUnix::new_abstract_name(format!("ringfab/{}", holder.name()).as_bytes()).unwrap();
        let old_peer = net::socket(net::AddressFamily::UNIX, net::SocketType::SEQPACKET, None).unwrap();
        net::bind(&old_peer, &name).and(net::listen(&old_peer, 1)).unwrap();
        let mut to_old_peer = Node::new(Shm).dial(holder.name());
        assert_eq!(to_old_peer.link.write(b"x", &[]), 0);

        drop((sender, receiver));
        to_old_peer.say(b"at last");
        // Only the dialler's own timer tells it to try again.
        let deadline = std::time::Instant::now() + PATIENCE;
        while !(near.link.is_quiet() && far.link.is_quiet()) {
            assert!(std::time::Instant::now() < deadline);
            is_readable(&near.node.network, std::time::Duration::from_millis(1));
            _ = (near.collect(), far.collect());
        }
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
