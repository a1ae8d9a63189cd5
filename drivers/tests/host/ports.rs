//! Names, and the choice of a transport.

use std::io::ErrorKind;
use std::net::{SocketAddr, TcpListener, TcpStream};

use ringfab_core::Fault;
use ringfab_core::link::Transport::{Local, Shm, Tcp, Udp, Window};
use ringfab_core::link::{Link, Network, Port};
use ringfab_drivers::{HostNetwork, PortKind, Transports};

use crate::support::*;

#[test]
fn the_nearest_transport_that_both_sides_allow_is_chosen() {
    let cases: [(Transports, Transports, _); 5] = [
        ([Tcp, Shm].into(), [Tcp, Shm].into(), Shm),
        ([Tcp, Shm].into(), Tcp.into(), Tcp),
        (Tcp.into(), [Tcp, Shm].into(), Tcp),
        ([Tcp, Shm, Local].into(), [Tcp, Shm, Local].into(), Local),
        ([Tcp, Shm, Local].into(), [Tcp, Shm].into(), Shm),
    ];
    for (dialler, listener, chosen) in cases {
        let server = Node::new(listener);
        let (near, far) = (Node::new(dialler).dial(server.name()), server.accept());
        assert_eq!((near.link.transport(), far.link.transport()), (chosen, chosen));
    }
    for (dialler, listener) in [(Tcp, Shm), (Shm, Tcp), (Local, Shm)] {
        let server = Node::new(listener);
        assert_eq!(Node::new(dialler).failed_dial(server.name()), Fault::Refused);
    }
}

#[test]
fn tcp_takes_over_when_shared_memory_keeps_hanging_up() {
    let (server, mut client) = (Node::new([Tcp, Shm]), Node::new([Tcp, Shm]));
    let chosen =
        [0, 1, 2, 3].map(|attempt| client.network.dial(&mut client.port, server.name(), attempt).unwrap().transport());
    assert_eq!(chosen, [Shm, Shm, Shm, Tcp]);
}

#[test]
fn a_name_is_held_whatever_the_transport_and_is_free_at_once_afterwards() {
    for transport in RELIABLE {
        let server = Node::open(settings(transport), PortKind::Listener, own_address());
        let name = server.name();
        let (near, far) = (Node::new(transport).dial(name), server.accept());
        for other in RELIABLE {
            for kind in [PortKind::Listener, PortKind::Dialler] {
                let error = HostNetwork::new(settings(other)).unwrap().open_port(kind, Some(name), None).unwrap_err();
                assert_eq!(error.kind(), ErrorKind::AddrInUse);
                assert!(error.to_string().contains(&name.to_string()), "{error}");
            }
        }
        // The side that closes first is the one that lingers.
        drop((far, near));
        for other in RELIABLE {
            assert_eq!(Node::open(settings(other), PortKind::Listener, Some(name)).name(), name);
        }
    }
}

#[test]
fn a_port_listens_only_on_its_own_address() {
    let server = Node::open(settings([Tcp, Shm, Local]), PortKind::Listener, own_address());
    let beside = SocketAddr::new(own_address().unwrap().ip(), server.name().port());
    assert_eq!(Node::new([Tcp, Shm, Local]).failed_dial(beside), Fault::Refused);
    let quiet = Node::new(Shm);
    assert_eq!(TcpStream::connect(quiet.name()).unwrap_err().kind(), ErrorKind::ConnectionRefused);
}

#[test]
fn a_wildcard_is_named_by_an_interface_and_reached_at_any_address() {
    for transport in [Shm, Local] {
        let mut server = Node::open(settings(transport), PortKind::Listener, "0.0.0.0:0".parse().ok());
        assert_eq!(server.name().ip().to_string(), "127.0.0.1");
        for ip in ["127.0.0.1", "127.3.2.1", "::ffff:127.0.0.1"] {
            let mut near = Node::new(transport).dial(SocketAddr::new(ip.parse().unwrap(), server.name().port()));
            near.say(b"x");
            assert_eq!(server.next_link().read(&mut [0; 2]), Ok(1));
        }
    }
}

#[test]
fn ipv6_works_or_its_absence_is_named() {
    let address = "[::1]:0".parse().ok();
    for transport in RELIABLE {
        if let Err(absence) = TcpListener::bind("[::1]:0") {
            let error = HostNetwork::new(settings(transport)).unwrap().open_port(PortKind::Listener, address, None);
            assert_eq!(error.unwrap_err().raw_os_error(), absence.raw_os_error());
            continue;
        }
        let server = Node::open(settings(transport), PortKind::Listener, address);
        let (mut near, mut far) = (Node::new(transport).dial(server.name()), server.accept());
        near.say(b"six");
        assert_eq!(far.receive(3), b"six");
        assert_eq!(far.link.remote_ip(), address.map(|address| address.ip()).filter(|_| transport == Tcp));
    }
}

#[test]
fn ports_come_from_the_range_until_it_is_used_up() {
    let address = own_address();
    let mut network = HostNetwork::new(settings([Tcp, Shm]).with_ports(21_000..=21_001)).unwrap();
    let [first, second, third] = [(); 3].map(|()| network.open_port(PortKind::Listener, address, None));
    assert_eq!([first, second].map(|port| port.unwrap().name().port()), [21_000, 21_001]);
    let error = third.unwrap_err();
    assert!(error.kind() == ErrorKind::AddrInUse && error.to_string().contains("21000-21001"), "{error}");
}

#[test]
fn bad_settings_get_clear_errors() {
    let open = |settings| HostNetwork::new(settings)?.open_port(PortKind::Listener, None, None);
    let cases = [
        (settings(Udp), "no reliable transport"),
        (settings(Tcp).with_ports(0..=9), "0-9"),
        (settings(Tcp).with_peer_timeout(std::time::Duration::ZERO), "2 to 3600 seconds"),
        (settings(Tcp).with_interface("nowhere0".parse().unwrap()), "lo 127.0.0.1/8"),
    ];
    for (settings, cause) in cases {
        let error = open(settings).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn the_report_says_why_a_transport_is_unavailable() {
    let why = |settings: &ringfab_drivers::NetworkSettings, transport| {
        settings.report().into_iter().find(|line| line.transport == transport).unwrap().unavailable
    };
    assert_eq!([Tcp, Shm, Udp].map(|transport| why(&settings([Tcp, Shm]), transport)), [None, None, None]);
    assert!(why(&settings(Tcp), Shm).unwrap().contains("not among"));
    assert!(why(&settings(Tcp), Window).unwrap().contains("window file"));
    assert!(why(&settings(Tcp).with_interface("nowhere0".parse().unwrap()), Tcp).unwrap().contains("nowhere0"));
}
