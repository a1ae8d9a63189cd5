//! Opening sockets, and accepting connections when descriptors run short.

use std::io;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use ringfab_std::sys::{EventFd, Interest};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};

use super::{Alarm, Watch, Watcher, fault};

const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);
/// How long a listener is left alone when a connection can be neither taken nor turned away.
const PAUSE: Duration = Duration::from_millis(100);

pub(crate) fn open_socket(family: AddressFamily, kind: SocketType) -> io::Result<OwnedFd> {
    Ok(net::socket_with(family, kind, FLAGS, None)?)
}

/// A socket of the family of `address` alone.
pub(crate) fn open_ip_socket(address: SocketAddr, kind: SocketType) -> io::Result<OwnedFd> {
    let socket = open_socket(if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 }, kind)?;
    if address.is_ipv6() {
        sockopt::set_ipv6_v6only(&socket, true)?;
    }
    Ok(socket)
}

pub(crate) fn local_address(socket: &OwnedFd) -> io::Result<SocketAddr> {
    Ok(net::getsockname(socket)?.try_into()?)
}

/// The address from which the routes would send to `address`. Connecting a UDP socket sends nothing.
pub(crate) fn source_towards(address: SocketAddr) -> io::Result<IpAddr> {
    let socket = UdpSocket::bind(wildcard(address, 0))?;
    socket.connect(address)?;
    Ok(socket.local_addr()?.ip())
}

/// Whether packets to `address` stay in this network namespace. It asks the routing table, and sends nothing.
pub(crate) fn is_local(address: SocketAddr) -> bool {
    address.ip().is_loopback()
        || address.ip().is_unspecified()
        || source_towards(address).is_ok_and(|source| source == address.ip())
}

/// How many leading bits two addresses share, if they are of one family.
pub(crate) fn common_bits(a: IpAddr, b: IpAddr) -> Option<u32> {
    match (a, b) {
        (IpAddr::V4(a), IpAddr::V4(b)) => Some((a.to_bits() ^ b.to_bits()).leading_zeros()),
        (IpAddr::V6(a), IpAddr::V6(b)) => Some((a.to_bits() ^ b.to_bits()).leading_zeros()),
        _ => None,
    }
}

/// The wildcard of the family of `address`.
pub(crate) fn wildcard(address: SocketAddr, port: u16) -> SocketAddr {
    SocketAddr::new(if address.is_ipv4() { [0u8; 4].into() } else { [0u8; 16].into() }, port)
}

/// A descriptor that is kept to be given up. With it, a process that has no other left can still take a connection
/// and close it, so that the peer gets an error and the listener goes quiet.
#[derive(Debug)]
pub(crate) struct Reserve(Option<EventFd>);

impl Reserve {
    pub(crate) fn new() -> Self {
        Self(EventFd::new().ok())
    }

    fn turn_away(&mut self, listener: &OwnedFd) -> bool {
        self.0 = None;
        let is_done = matches!(net::accept_with(listener, FLAGS).map(drop), Ok(()) | Err(Errno::AGAIN));
        *self = Self::new();
        is_done
    }
}

/// A listening socket.
#[derive(Debug)]
pub(crate) struct Listener {
    watch: Option<Watch>,
    socket: OwnedFd,
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl Listener {
    pub(crate) fn new(bound: OwnedFd) -> io::Result<Self> {
        // The kernel lowers this to its own limit.
        net::listen(&bound, i32::MAX)?;
        Ok(Self { watch: None, socket: bound })
    }

    pub(crate) fn watch(&mut self, watcher: &Watcher) -> io::Result<()> {
        self.watch = None;
        self.watch = Some(watcher.add(&self.socket, Interest::READ)?);
        Ok(())
    }

    /// The next connection. `retry` gets the port reported again after a pause.
    pub(crate) fn accept(&mut self, reserve: &mut Reserve, retry: Option<&mut Alarm>) -> Option<OwnedFd> {
        self.set_interest(Interest::READ);
        let error = match net::accept_with(&self.socket, FLAGS) {
            Ok(socket) => return Some(socket),
            Err(Errno::AGAIN | Errno::INTR | Errno::CONNABORTED) => return None,
            Err(error) => error,
        };
        fault("accept a connection", error);
        if !reserve.turn_away(&self.socket)
            && let Some(retry) = retry
        {
            self.set_interest(Interest::empty());
            retry.set_after(PAUSE);
        }
        None
    }

    fn set_interest(&mut self, interest: Interest) {
        if let Some(Err(error)) = self.watch.as_mut().map(|watch| watch.set_interest(interest)) {
            fault("watch a listener", error);
        }
    }
}
