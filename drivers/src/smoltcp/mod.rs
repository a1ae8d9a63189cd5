//! TCP over the smoltcp stack, with no allocator. A Linux peer sees an ordinary TCP endpoint.
//!
//! A [`TcpStack`] owns the interface and a fixed number of sockets. Each socket that carries no link
//! listens, so that number bounds the peers, handshakes and closing connections together. IPv4 only.

mod link;
mod liveness;
mod sockets;

use core::cell::RefCell;
use core::net::{SocketAddr, SocketAddrV4};

use ::smoltcp::iface::{Interface, SocketHandle, SocketSet};
use ::smoltcp::phy::Device;
use ringfab_core::Fault;
use ringfab_core::link::{Network, Port};

pub use link::TcpLink;
use sockets::Sockets;

/// What a [`TcpStack`] needs to know.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct TcpConfig {
    /// Where to listen. The interface must have this address, and the port must not be 0.
    pub name: SocketAddrV4,
    /// Nanoseconds on a clock that never goes back. The interface must have been made on the same clock.
    pub now: fn() -> u64,
    /// Fills its argument as [`Network::random`] does.
    pub random: fn(&mut [u8]),
    /// After how many milliseconds without an answer, to data or to a probe, a link fails. A peer that answers
    /// but reads nothing is kept. It is probed as seldom as once a minute, so its death shows up to two minutes later.
    pub silence_ms: u32,
}

impl TcpConfig {
    /// A configuration that gives up on a silent peer after 30 seconds.
    pub const fn new(name: SocketAddrV4, now: fn() -> u64, random: fn(&mut [u8])) -> Self {
        Self { name, now, random, silence_ms: 30_000 }
    }
}

/// A network interface and the `N` sockets that links are made of. A reference to it is a [`Network`].
pub struct TcpStack<'a, D, const N: usize> {
    config: TcpConfig,
    sockets: RefCell<Sockets<'a, D, N>>,
}

impl<'a, D: Device, const N: usize> TcpStack<'a, D, N> {
    /// Starts to listen on the TCP sockets of `set` that `handles` names. The set may hold others.
    ///
    /// # Errors
    /// [`Fault::Unreachable`] if the interface lacks the address or the port is 0, and
    /// [`Fault::NoResources`] if the handles are not those of `N` different TCP sockets.
    pub fn new(
        config: TcpConfig,
        interface: Interface,
        device: D,
        set: SocketSet<'a>,
        handles: [SocketHandle; N],
    ) -> Result<Self, Fault> {
        Ok(Self { config, sockets: RefCell::new(Sockets::new(config, interface, device, set, handles)?) })
    }

    /// The port to open an endpoint on.
    pub fn port(&self) -> TcpPort {
        TcpPort(self.config.name)
    }

    /// When the stack or the engine next has work, unless a packet comes first.
    pub fn wake_time(&self) -> Option<u64> {
        self.sockets.borrow_mut().wake_time()
    }

    /// Lends out the interface and the socket set, for the firmware's other sockets.
    ///
    /// # Panics
    /// If `task` uses this stack or one of its links, or later if it removed one of our sockets.
    pub fn with_interface<R>(&self, task: impl FnOnce(&mut Interface, &mut SocketSet<'a>) -> R) -> R {
        let sockets = &mut *self.sockets.borrow_mut();
        task(&mut sockets.interface, &mut sockets.set)
    }
}

/// The address at which a [`TcpStack`] listens.
#[derive(Debug)]
pub struct TcpPort(SocketAddrV4);

impl Port for TcpPort {
    fn name(&self) -> SocketAddr {
        self.0.into()
    }
}

impl<'s, 'a, D: Device, const N: usize> Network for &'s TcpStack<'a, D, N> {
    type Link = TcpLink<'s, 'a, D, N>;
    type Port = TcpPort;

    const REPORTS_READY: bool = false;

    fn dial(&mut self, _from: &mut TcpPort, to: SocketAddr, _attempt: u32) -> Result<Self::Link, Fault> {
        let SocketAddr::V4(to) = to else { return Err(Fault::Unreachable) };
        let slot = self.sockets.borrow_mut().dial(to)?;
        Ok(TcpLink::new(&self.sockets, Some(slot)))
    }

    fn loopback(&mut self) -> Result<Self::Link, Fault> {
        Ok(TcpLink::new(&self.sockets, None))
    }

    fn accept(&mut self, _port: &mut TcpPort) -> Option<Self::Link> {
        let slot = self.sockets.borrow_mut().accept()?;
        Some(TcpLink::new(&self.sockets, Some(slot)))
    }

    fn collect(&mut self) {
        self.sockets.borrow_mut().poll();
    }

    fn now(&mut self) -> u64 {
        (self.config.now)()
    }

    fn wake_at(&mut self, time: Option<u64>) {
        self.sockets.borrow_mut().alarm = time;
    }

    fn random(&mut self, bytes: &mut [u8]) {
        (self.config.random)(bytes);
    }
}
