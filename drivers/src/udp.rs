//! Datagrams over UDP.

use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::os::fd::OwnedFd;

use ringfab_core::Fault;
use ringfab_core::link::Inbound;
use ringfab_std::sys::Interest;
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{self, RecvFlags, SendFlags, SocketType, sockopt};

use crate::os::socket::{local_address, open_ip_socket};
use crate::os::{Watch, Watcher, fault};

/// The most bytes in one datagram: what UDP over IPv4 can carry. One longer than the path's MTU goes in fragments.
pub const MAX_DATAGRAM: usize = 65_507;
/// The most parts that one datagram can be gathered from. The longest inject comes in seventeen.
const MAX_PARTS: usize = 32;
/// What is asked of the kernel for datagrams that wait to be read; it grants up to `net.core.rmem_max`.
const BACKLOG: usize = 4 << 20;

pub(crate) struct UdpPort {
    watch: Option<Watch>,
    room: Option<(Watch, OwnedFd)>,
    watcher: Option<Watcher>,
    socket: OwnedFd,
    is_ipv4: bool,
    /// Longer than any datagram of either family.
    received: Box<[u8]>,
}

impl std::fmt::Debug for UdpPort {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_tuple("UdpPort").field(&self.socket).finish()
    }
}

impl UdpPort {
    pub(crate) fn bind(address: SocketAddr) -> io::Result<(Self, SocketAddr)> {
        let socket = open_ip_socket(address, SocketType::DGRAM)?;
        net::bind(&socket, &address)?;
        sockopt::set_socket_recv_buffer_size(&socket, BACKLOG)?;
        let bound = local_address(&socket)?;
        Ok((
            Self {
                watch: None,
                room: None,
                watcher: None,
                socket,
                is_ipv4: address.is_ipv4(),
                received: vec![0; 1 << 16].into(),
            },
            bound,
        ))
    }

    pub(crate) fn watch(&mut self, watcher: &Watcher) -> io::Result<()> {
        (self.watch, self.room, self.watcher) = (None, None, Some(watcher.clone()));
        self.watch = Some(watcher.add(&self.socket, Interest::READ)?);
        Ok(())
    }

    /// After `Ok(false)` the port is reported when there is room.
    pub(crate) fn send(&mut self, to: SocketAddr, parts: &[&[u8]]) -> Result<bool, Fault> {
        if parts.len() > MAX_PARTS || parts.iter().map(|part| part.len()).sum::<usize>() > MAX_DATAGRAM {
            return Err(Fault::Unsupported);
        }
        if to.is_ipv4() != self.is_ipv4 {
            return Err(Fault::Unreachable);
        }
        let slices: [IoSlice; MAX_PARTS] = std::array::from_fn(|at| IoSlice::new(parts.get(at).unwrap_or(&&[][..])));
        let slices = &slices[..parts.len()];
        match retry_on_intr(|| {
            net::sendmsg_addr(&self.socket, &to, slices, &mut Default::default(), SendFlags::NOSIGNAL)
        }) {
            Ok(_) => {
                self.room = None;
                Ok(true)
            }
            Err(Errno::AGAIN) if self.room.is_some() => Ok(false),
            Err(Errno::AGAIN) => self.watch_for_room().map(|()| false).map_err(|error| fault("watch for room", error)),
            Err(error) => Err(fault(format_args!("send a datagram to {to}"), error)),
        }
    }

    pub(crate) fn receive(&mut self) -> Option<(SocketAddr, Inbound<'_>)> {
        match net::recvfrom(&self.socket, &mut *self.received, RecvFlags::empty()) {
            Ok((len, _, from)) => Some((from?.try_into().ok()?, Inbound::new(&self.received[..len]))),
            Err(_) => None,
        }
    }

    /// A port is not told that it was reported, so room is watched by its edge: on a duplicate of the descriptor,
    /// which leaves the input watched by its level.
    fn watch_for_room(&mut self) -> io::Result<()> {
        if let Some(watcher) = &self.watcher {
            let duplicate = self.socket.try_clone()?;
            self.room = Some((watcher.add(&duplicate, Interest::WRITE | Interest::EDGE)?, duplicate));
        }
        Ok(())
    }
}
