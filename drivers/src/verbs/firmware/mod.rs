//! The `verbs` link of firmware, which supplies the queue pairs and a network for the handshake.

mod nic;
mod pair;

use core::net::SocketAddr;

use ringfab_core::Fault;
use ringfab_core::link::{Link, Network};

pub use self::nic::{Keys, MAX_LINK_MEMORY, MIN_LINK_MEMORY, NewPair, Nic};
use self::pair::Firmware;
use super::link::Upgrading;
use crate::forward::forward_link;

/// A network whose links move to queue pairs of a [`Nic`], whichever side dials.
///
/// The inner network carries the handshake, and afterwards shows the peer's death. A link stays on it if either side
/// has no queue pair to give. A Linux host expects TCP. Open the endpoint on the inner network's port.
#[derive(Debug)]
pub struct VerbsNetwork<'a, N, D> {
    inner: N,
    nic: &'a D,
}

impl<'a, N: Network, D: Nic> VerbsNetwork<'a, N, D> {
    /// Upgrades the links of `inner`, which must be a network that is polled, as all of firmware's are.
    pub const fn new(inner: N, nic: &'a D) -> Self {
        const { assert!(!N::REPORTS_READY, "the inner network must be one that is polled") };
        Self { inner, nic }
    }

    /// The network that carries the handshakes.
    pub const fn inner(&self) -> &N {
        &self.inner
    }

    fn wrap(&mut self, link: N::Link) -> NicLink<'a, N::Link, D> {
        let mut random = [0; 4];
        self.inner.random(&mut random);
        NicLink::new(link, self.nic, u32::from_le_bytes(random))
    }
}

impl<'a, N: Network, D: Nic> Network for VerbsNetwork<'a, N, D> {
    type Link = NicLink<'a, N::Link, D>;
    type Port = N::Port;

    const REPORTS_READY: bool = false;
    const MOVES_MEMORY: bool = D::REGISTERS || N::MOVES_MEMORY;

    fn dial(&mut self, from: &mut N::Port, to: SocketAddr, attempt: u32) -> Result<Self::Link, Fault> {
        self.inner.dial(from, to, attempt).map(|link| self.wrap(link))
    }

    fn loopback(&mut self) -> Result<Self::Link, Fault> {
        self.inner.loopback().map(|link| self.wrap(link))
    }

    fn accept(&mut self, port: &mut N::Port) -> Option<Self::Link> {
        self.inner.accept(port).map(|link| self.wrap(link))
    }

    fn watch_port(&mut self, port: &mut N::Port, number: u32) -> Result<(), Fault> {
        self.inner.watch_port(port, number)
    }

    fn watch_link(&mut self, link: &mut Self::Link, number: u32) -> Result<(), Fault> {
        self.inner.watch_link(&mut link.0.inner, number)
    }

    fn collect(&mut self) {
        self.inner.collect();
    }

    fn now(&mut self) -> u64 {
        self.inner.now()
    }

    fn wake_at(&mut self, time: Option<u64>) {
        self.inner.wake_at(time);
    }

    fn random(&mut self, bytes: &mut [u8]) {
        self.inner.random(bytes);
    }
}

/// A link of a [`VerbsNetwork`].
pub struct NicLink<'a, L: Link, D: Nic>(Upgrading<Firmware<'a, L, D>>);

impl<'a, L: Link, D: Nic> NicLink<'a, L, D> {
    pub(super) fn new(inner: L, nic: &'a D, random: u32) -> Self {
        Self(Upgrading::wrap(inner, Firmware::new(nic, random), true))
    }
}

impl<L: Link, D: Nic> Link for NicLink<'_, L, D> {
    fn is_costly(&self) -> bool {
        self.0.is_costly()
    }

    forward_link!(Self);
}
