//! Links over the kernel's TCP.

mod buffer;
mod burst;
mod hang_up;
mod link;
mod liveness;
mod output;

use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;

pub(crate) use buffer::{Buffer, Spares, zeroed};
pub(crate) use burst::Burst;
pub(crate) use link::{Socket, TcpLink};
use rustix::io::Errno;
use rustix::net::{self, SocketType, sockopt};

use crate::os::socket::open_ip_socket;
use crate::os::sys;

/// A socket whose closed connections keep nobody from its port, so that a server can restart at once.
fn open_reusable(address: SocketAddr) -> io::Result<OwnedFd> {
    let socket = open_ip_socket(address, SocketType::STREAM)?;
    sockopt::set_socket_reuseaddr(&socket, true)?;
    Ok(socket)
}

/// A socket that will connect to `to`, through `device` and from the address `source` if there are such.
fn open_to_dial(device: Option<&str>, source: Option<SocketAddr>, to: SocketAddr) -> io::Result<OwnedFd> {
    let socket = open_reusable(to)?;
    match device.map(|device| sys::bind_to_device(&socket, device)) {
        // Where only root may choose the interface, the routes do.
        Some(Err(error)) if error.kind() != io::ErrorKind::PermissionDenied => return Err(Errno::NETDOWN.into()),
        _ => {}
    }
    if let Some(source) = source {
        // A kernel that lacks this only runs out of ports sooner.
        _ = sys::put_off_choice_of_port(&socket);
        match net::bind(&socket, &source) {
            // The host has lost the address since, and may still have a route from another.
            Ok(()) | Err(Errno::ADDRNOTAVAIL) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(socket)
}

pub(crate) fn bind_to_listen(address: SocketAddr) -> io::Result<OwnedFd> {
    let socket = open_reusable(address)?;
    net::bind(&socket, &address)?;
    Ok(socket)
}

/// A second socket at an address whose first allows that, tied to `device`.
pub(crate) fn bind_beside(address: SocketAddr, device: &str) -> io::Result<OwnedFd> {
    let socket = open_reusable(address)?;
    sockopt::set_socket_reuseport(&socket, true)?;
    sys::bind_to_device(&socket, device)?;
    net::bind(&socket, &address)?;
    Ok(socket)
}

/// Holds a port without listening on it.
pub(crate) fn bind_to_claim(address: SocketAddr) -> io::Result<OwnedFd> {
    // Reusable sockets may share a port while none listens, so that kind is only for getting past closed connections.
    let socket = open_ip_socket(address, SocketType::STREAM)?;
    if net::bind(&socket, &address).is_ok() {
        return Ok(socket);
    }
    let socket = bind_to_listen(address)?;
    sockopt::set_socket_reuseaddr(&socket, false)?;
    Ok(socket)
}
