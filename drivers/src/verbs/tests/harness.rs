//! Two networks with a link between them, and the few lines of an engine that it takes to drive one.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use ringfab_core::Fault;
use ringfab_core::link::{Link, MAX_UPGRADE, Network, Port, Transport};
use ringfab_std::sys::wait_readable;

use super::soft_mlx5::SoftMlx5;
use super::soft_shared::Quirks;
use crate::verbs::domain::Adapter;
use crate::verbs::health::Health;
use crate::verbs::link::wire::QueuePairInfo;
use crate::verbs::select::{Addressing, Source};
use crate::verbs::{Driver, Settings};
use crate::{HostLink, HostNetwork, NetworkSettings, PortKind, Transports};

pub(super) const LOCALHOST: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);
const PATIENCE: Duration = Duration::from_secs(60);

pub(super) struct Random(pub(super) u64);

impl Random {
    pub(super) fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) as usize % bound
    }
}

/// Bytes with a period of 251, which no buffer size shares.
pub(super) fn pattern(seed: u32, len: usize) -> Vec<u8> {
    let period: Vec<u8> = (0..len.min(251) as u32).map(|index| (index + seed.wrapping_mul(7) % 256) as u8).collect();
    let mut bytes = period.repeat(len.div_ceil(251));
    bytes.truncate(len);
    bytes
}

pub(super) fn soft_adapter(device: &Arc<SoftMlx5>, addressing: Addressing) -> Arc<Adapter> {
    let gid = "fe80::2".parse().unwrap();
    let source = Source { device: "soft".into(), port: 1, gid_index: 0, gid, lid: 9, addressing };
    Arc::new(Adapter::new(&Health::new("soft", device.clone(), None, None), source).unwrap())
}

#[derive(Clone)]
pub(super) enum Fabric {
    Soft(Arc<SoftMlx5>),
    Real([Driver; 2]),
}

impl Fabric {
    pub(super) fn from_env() -> Self {
        match std::env::var("RINGFAB_TEST_VERBS") {
            Ok(drivers) => {
                Self::Real(<[&str; 2]>::from(drivers.split_once(',').unwrap()).map(|name| name.parse().unwrap()))
            }
            Err(_) => Self::Soft(SoftMlx5::with_quirks(Quirks::sharing())),
        }
    }

    /// The network of side 0 or 1.
    pub(super) fn network(&self, side: usize) -> HostNetwork {
        // A port that is named is used although the socket is on loopback.
        let driver = if let Self::Real(drivers) = self { drivers[side] } else { Driver::Auto };
        let settings = Settings { port: Some(1), driver, ..Settings::default() };
        let network = HostNetwork::new(NetworkSettings::default().with_verbs(settings)).unwrap();
        if let Self::Soft(device) = self {
            network.verbs.install(LOCALHOST, &soft_adapter(device, Addressing::InfiniBand));
        }
        network
    }

    pub(super) fn run(&self) {
        match self {
            Self::Soft(device) => device.run(),
            Self::Real(_) => std::thread::yield_now(),
        }
    }

    /// Lets the device work until `attempt` yields something.
    pub(super) fn until<T>(&self, mut attempt: impl FnMut() -> Option<T>) -> T {
        let deadline = Instant::now() + PATIENCE;
        loop {
            if let Some(value) = attempt() {
                return value;
            }
            assert!(Instant::now() < deadline, "no progress");
            self.run();
        }
    }
}

pub(super) struct Side {
    pub(super) link: HostLink,
    pub(super) network: HostNetwork,
    fabric: Fabric,
}

impl Side {
    pub(super) fn take_reports(&mut self) {
        self.network.collect();
        while self.network.next_ready().is_some() {
            self.link.notify();
        }
    }

    pub(super) fn is_woken_within(&self, time: Duration) -> bool {
        self.fabric.run();
        wait_readable(&self.network, Some(Instant::now() + time)).unwrap()
    }

    /// Sleeps on the network's descriptor, unless the link has work.
    pub(super) fn sleep(&mut self, wants_room: bool) {
        if self.link.arm(wants_room) {
            assert!(self.is_woken_within(PATIENCE), "a wake-up was lost");
        }
        self.take_reports();
    }

    pub(super) fn send(&mut self, bytes: &[u8]) {
        self.fabric.until(|| self.link.write_whole(bytes, &[]).then_some(()));
        assert!(self.link.flush());
    }

    pub(super) fn receive(&mut self, len: usize) -> Vec<u8> {
        let (mut bytes, mut filled) = (vec![0; len], 0);
        while filled < len {
            self.sleep(false);
            filled += self.link.read(&mut bytes[filled..]).unwrap();
            self.link.flush();
        }
        bytes
    }

    /// Sleeps until the link fails. No input may come first.
    pub(super) fn fault(&mut self) -> Fault {
        self.fabric.clone().until(|| {
            self.sleep(false);
            self.link.read(&mut [0]).map(|len| assert_eq!(len, 0)).err()
        })
    }
}

/// A dialler and an acceptor whose TCP connection is open.
pub(super) fn dial(fabric: &Fabric, [mut near, mut far]: [HostNetwork; 2], transports: [Transports; 2]) -> [Side; 2] {
    let address = Some(SocketAddr::new(LOCALHOST, 0));
    let mut client = near.open_port(PortKind::Dialler, address, Some(transports[0])).unwrap();
    let mut server = far.open_port(PortKind::Listener, address, Some(transports[1])).unwrap();
    let dialled = near.dial(&mut client, server.name(), 0).unwrap();
    let accepted = fabric.until(|| far.accept(&mut server));
    [(dialled, near), (accepted, far)].map(|(mut link, mut network)| {
        network.watch_link(&mut link, 0).unwrap();
        Side { link, network, fabric: fabric.clone() }
    })
}

/// Passes the offer to the acceptor, which finishes its part, and returns the answer.
pub(super) fn offer([near, far]: &mut [Side; 2]) -> Result<Vec<u8>, Fault> {
    let (mut offer, mut answer) = ([0; MAX_UPGRADE], [0; MAX_UPGRADE]);
    let len = near.link.offer_upgrade(&mut offer);
    let len = far.link.answer_upgrade(&offer[..len], &mut answer)?;
    far.link.finish_upgrade(&answer[..len])?;
    Ok(answer[..len].to_vec())
}

/// Drives the dialler until it has its verdict, and the acceptor until it has heard it.
pub(super) fn prove([near, far]: &mut [Side; 2]) -> Result<(), Fault> {
    while near.link.is_upgrading() {
        near.sleep(false);
        near.link.fetch()?;
    }
    near.fabric.until(|| match far.link.fetch() {
        Ok(()) if far.link.transport() == Transport::Verbs && far.link.direct().is_none() => None,
        outcome => Some(outcome),
    })
}

pub(super) fn dial_verbs(fabric: &Fabric) -> [Side; 2] {
    dial(fabric, [0, 1].map(|side| fabric.network(side)), [Transport::Verbs.into(); 2])
}

/// The two ends of a verbs link.
pub(super) fn linked(fabric: &Fabric) -> [Side; 2] {
    upgraded(dial_verbs(fabric))
}

pub(super) fn upgraded(mut sides: [Side; 2]) -> [Side; 2] {
    let answer = offer(&mut sides).unwrap();
    sides[0].link.finish_upgrade(&answer).unwrap();
    prove(&mut sides).unwrap();
    assert!(sides.iter().all(|side| side.link.transport() == Transport::Verbs && !side.link.is_costly()));
    sides
}

/// What a peer with version 1 would have sent.
pub(super) fn as_version_1(info: QueuePairInfo) -> QueuePairInfo {
    let mut bytes: [u8; 36] = zerocopy::transmute!(info);
    bytes[5] = 0;
    zerocopy::transmute!(bytes)
}

/// Takes a dialler's link and an acceptor's through the handshake.
pub(super) fn upgrade(fabric: &Fabric, [near, far]: [&mut HostLink; 2]) {
    let (mut offer, mut answer) = ([0; MAX_UPGRADE], [0; MAX_UPGRADE]);
    let len = near.offer_upgrade(&mut offer);
    let len = far.answer_upgrade(&offer[..len], &mut answer).unwrap();
    [&mut *far, &mut *near].into_iter().for_each(|link| link.finish_upgrade(&answer[..len]).unwrap());
    for link in [near, far] {
        fabric.until(|| {
            link.fetch().unwrap();
            (link.transport() != Transport::Verbs || link.direct().is_some()).then_some(())
        });
    }
}
