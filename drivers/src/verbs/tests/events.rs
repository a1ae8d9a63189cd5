//! Asynchronous events, and the next device taking over, on software devices whose events the tests raise.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ringfab_core::Fault;
use ringfab_core::link::{Link, Network, Transport};
use ringfab_std::sys::EventFd;

use super::harness::{Fabric, LOCALHOST, Side, dial, soft_adapter, upgraded};
use super::soft_mlx5::{Geometry, SoftMlx5};
use crate::os::lock;
use crate::verbs::device::uverbs::abi;
use crate::verbs::device::{Event, Events};
use crate::verbs::domain::Adapter;
use crate::verbs::health::Health;
use crate::verbs::select::{Addressing, Source};
use crate::{HostNetwork, NetworkSettings};

struct Raised(EventFd, Mutex<VecDeque<Event>>);

impl Raised {
    fn raise(&self, kind: u32, pair: u64) {
        lock(&self.1).push_back(Event::decode(kind, || pair));
        self.0.set();
    }
}

impl Events for Raised {
    fn descriptor(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }

    fn next(&self) -> io::Result<Event> {
        self.0.clear();
        lock(&self.1).pop_front().ok_or(io::ErrorKind::WouldBlock.into())
    }
}

fn network() -> HostNetwork {
    HostNetwork::new(NetworkSettings::default()).unwrap()
}

fn install(network: &HostNetwork, name: &str, device: &Arc<SoftMlx5>) -> (Arc<Raised>, Arc<Health>) {
    let raised = Arc::new(Raised(EventFd::new().unwrap(), Mutex::default()));
    let health = Health::new(name, device.clone(), Some(raised.clone()), None);
    let source = Source { device: name.into(), ..soft_adapter(device, Addressing::InfiniBand).source.clone() };
    network.verbs.install(LOCALHOST, &Arc::new(Adapter::new(&health, source).unwrap()));
    (raised, health)
}

/// A link whose dialler is asleep, and the events of that side's device.
fn asleep() -> ([Side; 2], Arc<Raised>, Arc<Health>) {
    let (device, near) = (SoftMlx5::new(Geometry::USUAL), network());
    let (raised, health) = install(&near, "soft", &device);
    let fabric = Fabric::Soft(device);
    let mut sides = upgraded(dial(&fabric, [near, fabric.network(1)], [Transport::Verbs.into(); 2]));
    fall_asleep(&mut sides[0]);
    (sides, raised, health)
}

fn fall_asleep(side: &mut Side) {
    while !side.link.arm(false) || side.is_woken_within(Duration::ZERO) {
        side.take_reports();
    }
}

fn wakes_with(side: &mut Side, fault: Fault) {
    assert!(side.is_woken_within(Duration::ZERO));
    assert_eq!(side.fault(), fault);
}

#[test]
fn a_failed_device_or_shared_queue_wakes_and_ends_its_links_and_is_let_go() {
    for kind in [abi::IBV_EVENT_DEVICE_FATAL, abi::IBV_EVENT_CQ_ERR, abi::IBV_EVENT_SRQ_ERR] {
        let ([mut near, _far], raised, health) = asleep();
        raised.raise(kind, 0);
        wakes_with(&mut near, Fault::Io);
        drop(near.link);
        assert_eq!(Arc::strong_count(&health), 1);
    }
}

#[test]
fn a_queue_pairs_error_ends_only_its_link() {
    let ([mut near, mut far], raised, health) = asleep();
    let [name] = health.names()[..] else { panic!("there is one queue pair") };
    raised.raise(abi::IBV_EVENT_QP_FATAL, name + 100);
    fall_asleep(&mut near);
    near.send(b"alive");
    assert_eq!(far.receive(5), b"alive");

    fall_asleep(&mut near);
    raised.raise(abi::IBV_EVENT_QP_FATAL, name);
    wakes_with(&mut near, Fault::Reset);
    assert!(!health.is_lost());
}

#[test]
fn a_changed_port_ends_nothing_and_expires_the_choice() {
    use abi::{IBV_EVENT_GID_CHANGE, IBV_EVENT_LID_CHANGE, IBV_EVENT_PKEY_CHANGE, IBV_EVENT_PORT_ERR};
    for kind in [IBV_EVENT_PORT_ERR, IBV_EVENT_GID_CHANGE, IBV_EVENT_LID_CHANGE, IBV_EVENT_PKEY_CHANGE] {
        let ([mut near, mut far], raised, _) = asleep();
        let is_chosen =
            |side: &Side| side.network.verbs.adapter(LOCALHOST, true).is_ok_and(|it| it.source.device == "soft");
        assert!(is_chosen(&near));
        raised.raise(kind, 0);
        fall_asleep(&mut near);
        assert!(!is_chosen(&near), "sysfs, which does not list it, was not read again");
        near.send(b"alive");
        assert_eq!(far.receive(5), b"alive");
    }
}

#[test]
fn a_link_that_has_moved_to_another_network_still_hears_of_its_device() {
    let ([mut near, _far], raised, _) = asleep();
    let mut first = std::mem::replace(&mut near.network, network());
    first.unwatch_link(&mut near.link);
    near.network.watch_link(&mut near.link, 0).unwrap();
    drop(first);
    fall_asleep(&mut near);
    raised.raise(abi::IBV_EVENT_DEVICE_FATAL, 0);
    wakes_with(&mut near, Fault::Io);
}

#[test]
fn a_device_that_cannot_make_a_link_is_passed_over() {
    let ([full, sound], near) = ([(); 2].map(|()| SoftMlx5::new(Geometry::USUAL)), network());
    full.limit_registrations(0);
    install(&near, "full", &full);
    install(&near, "sound", &sound);
    let lines = near.verbs.probe(LOCALHOST, true).unwrap();
    assert!(lines[0].starts_with("chosen: sound port 1"), "{lines:?}");
    assert!(lines[1].starts_with("passed over: full port 1: "), "{lines:?}");

    let fabric = Fabric::Soft(sound);
    let [mut near, mut far] = upgraded(dial(&fabric, [near, fabric.network(1)], [Transport::Verbs.into(); 2]));
    near.send(b"hello");
    assert_eq!(far.receive(5), b"hello");
}

#[test]
#[ignore = "it changes the addresses of the guest's Soft-RoCE device"]
fn a_real_devices_new_gid_wakes_the_network_and_is_read() {
    let fabric = Fabric::from_env();
    assert!(matches!(fabric, Fabric::Real(_)), "this test belongs to `scripts/test verbs`");
    let mut sides = super::harness::linked(&fabric);
    let health = sides.each_ref().map(|side| side.network.verbs.adapter(LOCALHOST, false).unwrap().health.clone());
    for change in ["add", "del"] {
        sides.iter_mut().for_each(fall_asleep);
        let ip = std::process::Command::new("ip").args(["addr", change, "198.18.0.1/32", "dev", "dummy0"]).status();
        assert!(ip.unwrap().success());
        for (side, health) in sides.iter().zip(&health) {
            assert!(side.is_woken_within(Duration::from_secs(60)));
            health.take_events();
            assert!(health.take_change() && !health.is_lost());
        }
    }
    sides[0].send(b"alive");
    assert_eq!(sides[1].receive(5), b"alive");
}
