//! How a dialler finds a listener, and hands it the memory and the doorbells.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};

use ringfab_core::{Fault, log};
use rustix::io::Errno;
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketType,
};

use super::{barrier, doorbell, segment};
use crate::os::socket::{Listener, open_socket};
use crate::os::{fault, sys};

/// The one message on the socket: a mark, and the version of the layout as a little-endian word.
const GREETING: [u8; 8] = *b"RFSM\x01\0\0\0";
const MARK: usize = 4;

/// Abstract names belong to a network namespace, as IP addresses do, and vanish with their socket.
fn socket_for(bound: SocketAddr) -> io::Result<(OwnedFd, SocketAddrUnix)> {
    let name = SocketAddrUnix::new_abstract_name(format!("ringfab/{bound}").as_bytes())?;
    Ok((open_socket(AddressFamily::UNIX, SocketType::SEQPACKET)?, name))
}

pub(crate) fn listen(bound: SocketAddr) -> io::Result<Listener> {
    let (socket, name) = socket_for(bound)?;
    net::bind(&socket, &name)?;
    // The first registration can take milliseconds, which no message should wait for.
    barrier::register();
    Listener::new(socket)
}

/// A connection to the port that is bound to exactly `bound`, if there is one and it is our own user's.
pub(super) fn connect(bound: SocketAddr) -> io::Result<Option<OwnedFd>> {
    let (socket, name) = socket_for(bound)?;
    match net::connect(&socket, &name) {
        Ok(()) => Ok(is_our_user(&socket).then_some(socket)),
        Err(Errno::CONNREFUSED) => Ok(None),
        Err(error) => Err(error.into()),
    }
}

pub(super) fn is_our_user(socket: &OwnedFd) -> bool {
    let (ours, theirs) = (rustix::process::geteuid().as_raw(), sys::peer_user(socket).ok());
    if theirs != Some(ours) {
        log::info!("no memory is shared with user {theirs:?}: we are user {ours}");
    }
    theirs == Some(ours)
}

/// What the dialler makes, and the acceptor gets.
pub(super) struct Parts {
    pub(super) memory: OwnedFd,
    pub(super) wakes_dialler: OwnedFd,
    pub(super) wakes_acceptor: OwnedFd,
}

impl Parts {
    pub(super) fn new() -> io::Result<Self> {
        Ok(Self { memory: segment::create()?, wakes_dialler: doorbell::create()?, wakes_acceptor: doorbell::create()? })
    }

    /// `Ok(false)` means "later": a user may have only so many descriptors on their way at a time.
    pub(super) fn send(&self, socket: &OwnedFd) -> Result<bool, Fault> {
        let fds = [self.memory.as_fd(), self.wakes_dialler.as_fd(), self.wakes_acceptor.as_fd()];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(&fds));
        match net::sendmsg(socket, &[IoSlice::new(&GREETING)], &mut control, SendFlags::NOSIGNAL) {
            Ok(_) => Ok(true),
            Err(Errno::TOOMANYREFS | Errno::AGAIN | Errno::INTR) => Ok(false),
            Err(error) => Err(fault("hand over shared memory", error)),
        }
    }

    /// `Ok(None)` means that the greeting has not come yet.
    pub(super) fn receive(socket: &OwnedFd) -> Result<Option<Self>, Fault> {
        let (mut greeting, mut space) = ([0; 8], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))]);
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let message =
            match net::recvmsg(socket, &mut [IoSliceMut::new(&mut greeting)], &mut control, RecvFlags::CMSG_CLOEXEC) {
                Ok(message) if message.bytes == 0 => return Err(Fault::Reset),
                Ok(message) => message,
                Err(Errno::AGAIN | Errno::INTR) => return Ok(None),
                Err(error) => return Err(fault("receive shared memory", error)),
            };
        let mut fds = Vec::new();
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(rights) = message {
                fds.extend(rights);
            }
        }
        let (fault, cause) = match <[OwnedFd; 3]>::try_from(fds) {
            _ if message.bytes < GREETING.len() || greeting[..MARK] != GREETING[..MARK] => {
                (Fault::Protocol, "its greeting is not ours")
            }
            _ if greeting != GREETING => (Fault::Version, "its layout is of another version"),
            _ if message.flags.contains(ReturnFlags::TRUNC) => (Fault::Protocol, "its greeting is too long"),
            Ok([memory, wakes_dialler, wakes_acceptor]) if segment::is_sound(&memory) => {
                return Ok(Some(Self { memory, wakes_dialler, wakes_acceptor }));
            }
            Ok(_) => (Fault::Protocol, "its memory has the wrong seals or size"),
            Err(fds) if fds.len() < 3 && message.flags.contains(ReturnFlags::CTRUNC) => {
                (Fault::NoResources, "we are out of file descriptors; raise `ulimit -n`")
            }
            Err(_) => (Fault::Protocol, "it did not send three descriptors"),
        };
        log::warn!("a shared-memory peer is turned down: {cause}");
        Err(fault)
    }
}
