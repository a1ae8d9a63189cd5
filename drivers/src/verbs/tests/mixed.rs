//! A firmware's link and a host's, which meet over TCP.

use std::net::SocketAddr;

use ringfab_core::Fault;
use ringfab_core::link::{Direction, Inbound, Link, MAX_UPGRADE, Network, Port, Start, Transfer, Transport};

use super::harness::{Fabric, LOCALHOST, pattern};
use super::soft_mlx5::{Geometry, SoftMlx5};
use super::soft_nic::SoftNic;
use crate::verbs::{MIN_LINK_MEMORY, NicLink, VerbsNetwork};
use crate::{HostLink, HostNetwork, HostPort, NetworkSettings, PortKind};

/// Plain TCP, in the place of a firmware's own stack.
struct Tcp(HostNetwork);

impl Network for Tcp {
    type Link = HostLink;
    type Port = HostPort;

    const REPORTS_READY: bool = false;

    fn dial(&mut self, from: &mut HostPort, to: SocketAddr, attempt: u32) -> Result<HostLink, Fault> {
        self.0.dial(from, to, attempt)
    }

    fn loopback(&mut self) -> Result<HostLink, Fault> {
        self.0.loopback()
    }

    fn accept(&mut self, port: &mut HostPort) -> Option<HostLink> {
        self.0.accept(port)
    }

    fn now(&mut self) -> u64 {
        self.0.now()
    }

    fn random(&mut self, bytes: &mut [u8]) {
        self.0.random(bytes);
    }
}

fn upgrade<'a>(dialler: &'a mut dyn Link, acceptor: &'a mut dyn Link) {
    let (mut offer, mut answer) = ([0; MAX_UPGRADE], [0; MAX_UPGRADE]);
    let len = dialler.offer_upgrade(&mut offer);
    let len = acceptor.answer_upgrade(&offer[..len], &mut answer).unwrap();
    for link in [acceptor, dialler] {
        link.finish_upgrade(&answer[..len]).unwrap();
        assert_eq!(link.transport(), Transport::Verbs);
    }
}

fn stream(fabric: &Fabric, from: &mut dyn Link, to: &mut dyn Link) {
    let (bytes, mut sent, mut filled) = (pattern(3, 600_000), 0, 0);
    let mut received = vec![0; bytes.len()];
    fabric.until(|| {
        sent += from.write(&[], &bytes[sent..]);
        filled += to.read(&mut received[filled..]).unwrap();
        _ = (from.flush(), to.flush());
        (filled == bytes.len()).then_some(())
    });
    assert!(received == bytes);
}

fn transfer(fabric: &Fabric, starter: &mut dyn Link, owner: &mut dyn Link, direction: Direction) {
    let (mut source, mut target) = (pattern(4, 200_001), vec![0; 200_001]);
    let (from, to, len) = (source.as_mut_ptr(), target.as_mut_ptr(), source.len());
    let (exposed, local) = if direction == Direction::Read { (from, to) } else { (to, from) };
    // SAFETY: the memory is concealed, and the transfer has finished, before either is used again.
    let remote = unsafe {
        let remote = owner.direct().unwrap().expose(exposed, len, direction).unwrap();
        let started = starter.direct().unwrap().start(Transfer { direction, local, len, remote, ticket: 7 });
        assert_eq!(started, Start::Started);
        remote
    };
    let ticket = fabric.until(|| {
        starter.fetch().unwrap();
        starter.direct().unwrap().finished()
    });
    owner.direct().unwrap().conceal(remote);
    assert!(ticket == 7 && source == target);
}

#[test]
fn firmware_and_a_host_exchange_bytes_and_transfers_whichever_dials() {
    for firmware_dials in [false, true] {
        let (mut left_exposed, device) = ([0; 8], SoftMlx5::new(Geometry::USUAL));
        let (fabric, nic) = (Fabric::Soft(device.clone()), SoftNic::<true>::new(&device, MIN_LINK_MEMORY));
        let (mut host, mut tcp) = (fabric.network(0), HostNetwork::new(NetworkSettings::default()).unwrap());
        let open = |network: &mut HostNetwork, transport: Transport| {
            network.open_port(PortKind::Listener, Some(SocketAddr::new(LOCALHOST, 0)), Some(transport.into())).unwrap()
        };
        let (mut host_port, mut port) = (open(&mut host, Transport::Verbs), open(&mut tcp, Transport::Tcp));
        let (host_name, name) = (host_port.name(), port.name());
        let mut network = VerbsNetwork::new(Tcp(tcp), &nic);
        let (mut ours, mut theirs);
        if firmware_dials {
            ours = network.dial(&mut port, host_name, 0).unwrap();
            theirs = fabric.until(|| host.accept(&mut host_port));
            upgrade(&mut ours, &mut theirs);
        } else {
            theirs = host.dial(&mut host_port, name, 0).unwrap();
            ours = fabric.until(|| network.accept(&mut port));
            upgrade(&mut theirs, &mut ours);
        }

        stream(&fabric, &mut ours, &mut theirs);
        stream(&fabric, &mut theirs, &mut ours);
        for direction in [Direction::Read, Direction::Write] {
            transfer(&fabric, &mut ours, &mut theirs, direction);
            transfer(&fabric, &mut theirs, &mut ours, direction);
        }
        assert_eq!(device.objects(), 4, "a queue pair and its memory on each side");

        // Past its table the firmware declines, and what it has exposed ends with the link.
        // SAFETY: the memory outlives the link.
        let expose = || unsafe { ours.direct().unwrap().expose(left_exposed.as_mut_ptr(), 8, Direction::Write) };
        assert_eq!(std::iter::from_fn(expose).take(100).count(), 16);
        drop(theirs);
        assert_eq!(fabric.until(|| ours.fetch().err()), Fault::Reset);
        drop(ours);
        assert_eq!(device.objects(), 0);
    }
}

/// A link with a faster path of its own, which it takes if the offer is `b"mine"`.
#[derive(Default)]
struct Gifted {
    has_moved: bool,
}

impl Link for Gifted {
    fn transport(&self) -> Transport {
        if self.has_moved { Transport::Shm } else { Transport::Window }
    }

    fn is_costly(&self) -> bool {
        false
    }

    fn write_whole(&mut self, _: &[u8], _: &[u8]) -> bool {
        false
    }

    fn write(&mut self, _: &[u8], _: &[u8]) -> usize {
        0
    }

    fn flush(&mut self) -> bool {
        true
    }

    fn fetch(&mut self) -> Result<(), Fault> {
        Ok(())
    }

    fn input(&mut self) -> Inbound<'_> {
        Inbound::EMPTY
    }

    fn consume(&mut self, _: usize) {}

    fn read(&mut self, _: &mut [u8]) -> Result<usize, Fault> {
        Ok(0)
    }

    fn arm(&mut self, _: bool) -> bool {
        true
    }

    fn answer_upgrade(&mut self, offer: &[u8], answer: &mut [u8; MAX_UPGRADE]) -> Result<usize, Fault> {
        Ok(if offer == b"mine" { Inbound::new(b"yes").copy_to(answer) } else { 0 })
    }

    fn finish_upgrade(&mut self, answer: &[u8]) -> Result<(), Fault> {
        self.has_moved = answer == b"yes";
        Ok(())
    }
}

#[test]
fn an_offer_of_another_kind_goes_to_the_inner_link() {
    let nic = <SoftNic>::new(&SoftMlx5::new(Geometry::USUAL), MIN_LINK_MEMORY);
    for (offer, transport) in [(b"mine", Transport::Shm), (b"else", Transport::Window)] {
        let (mut link, mut answer) = (NicLink::new(Gifted::default(), &nic, 0), [0; MAX_UPGRADE]);
        let len = link.answer_upgrade(offer, &mut answer).unwrap();
        link.finish_upgrade(&answer[..len]).unwrap();
        assert_eq!(link.transport(), transport);
    }
}
