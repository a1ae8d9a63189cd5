//! Network namespaces that share a directory.

use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use ringfab_core::Fault;
use ringfab_core::link::Transport::{Shm, Tcp};
use ringfab_core::link::{Link, Network};
use ringfab_drivers::PortKind;

use crate::support::*;
use crate::{as_user, isolate, on_thread};

fn node(directory: &Path, address: Option<SocketAddr>) -> Node {
    Node::open(settings([Tcp, Shm]).with_shm_dir(directory), PortKind::Listener, address)
}

fn in_container<R: Send>(task: impl FnOnce() -> R + Send) -> R {
    on_thread(|| {
        isolate();
        task()
    })
}

#[test]
fn containers_share_memory_through_a_directory_of_any_length() {
    let directory = Directory::new();
    for path in [directory.0.clone(), directory.0.join("long".repeat(50))] {
        std::fs::create_dir_all(&path).unwrap();
        let server = in_container(|| node(&path, None));
        let (mut near, mut far) = (in_container(|| node(&path, None).dial(server.name())), server.accept());
        finish_opening(&mut near.link, &mut far.link);
        assert_eq!(near.link.transport(), Shm);
        assert!(far.link.remote_ip().unwrap().is_unspecified(), "the link must prove no name");
        check_stream(&mut near, &mut far, 1 << 20, 1);
    }
}

#[test]
fn a_name_in_the_directory_yields_to_the_same_one_in_our_namespace() {
    let directory = Directory::new();
    let first = in_container(|| node(&directory.0, None));
    isolate();
    for transport in [Shm, Tcp] {
        let ours = Node::open(settings(transport).with_shm_dir(&directory.0), PortKind::Listener, Some(first.name()));
        node(&directory.0, None).dial(first.name()).say(b"here");
        assert_eq!(ours.accept().receive(4), b"here");
    }
    assert!(is_quiet(&first.network));
}

#[test]
fn containers_that_choose_their_ports_get_different_names() {
    let directory = Directory::new();
    let settings = settings(Shm).with_shm_dir(&directory.0).with_ports(7000..=7001);
    let nodes = [(); 2].map(|()| in_container(|| Node::open(settings.clone(), PortKind::Listener, None)));
    assert_eq!(nodes.each_ref().map(|node| node.name().port()), [7000, 7001]);
}

#[test]
fn another_user_is_not_met_in_the_directory() {
    let directory = Directory::new();
    std::fs::set_permissions(&directory.0, PermissionsExt::from_mode(0o1777)).unwrap();
    let mut server = in_container(|| as_user(60_004, || node(&directory.0, None)));
    assert_eq!(in_container(|| node(&directory.0, None).failed_dial(server.name())), Fault::Refused);
    assert!(as_user(60_004, || server.network.accept(&mut server.port)).is_none());
}
