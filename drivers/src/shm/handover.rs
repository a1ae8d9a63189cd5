//! Version 1 of the handover: the dialler's one message carries the memory and two doorbells.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use ringfab_core::{Fault, log};
use rustix::io::Errno;

use super::socket::Socket;
use super::{doorbell, memfd, segment};
use crate::os::fault;

/// The one message on the socket: a mark, and the version of the layout as a little-endian word.
const GREETING: [u8; 8] = *b"RFSM\x01\0\0\0";
const MARK: usize = 4;

/// What the dialler makes, and the acceptor gets.
pub(super) struct Parts {
    pub(super) memory: OwnedFd,
    pub(super) wakes_dialler: OwnedFd,
    pub(super) wakes_acceptor: OwnedFd,
}

impl Parts {
    pub(super) fn new() -> io::Result<Self> {
        let memory = memfd::create(segment::LEN_WITH_BULK)?;
        Ok(Self { memory, wakes_dialler: doorbell::create()?, wakes_acceptor: doorbell::create()? })
    }

    /// `Ok(false)` means "later": a user may have only so many descriptors on their way at a time.
    pub(super) fn send(&self, socket: &Socket) -> Result<bool, Fault> {
        let fds = [self.memory.as_fd(), self.wakes_dialler.as_fd(), self.wakes_acceptor.as_fd()];
        match socket.send([&GREETING], &fds) {
            Ok(()) => Ok(true),
            Err(Errno::TOOMANYREFS | Errno::AGAIN) => Ok(false),
            Err(error) => Err(fault("hand over shared memory", error)),
        }
    }

    /// `Ok(None)` means that the greeting has not come yet.
    pub(super) fn receive(socket: &Socket) -> Result<Option<Self>, Fault> {
        let mut greeting = [0; 8];
        let Some(message) = socket.receive(&mut greeting)? else { return Ok(None) };
        let (fault, cause) = match <[OwnedFd; 3]>::try_from(message.fds) {
            _ if message.len < GREETING.len() || greeting[..MARK] != GREETING[..MARK] => {
                (Fault::Protocol, "its greeting is not ours")
            }
            _ if greeting != GREETING => (Fault::Version, "its layout is of another version"),
            _ if message.is_cut => (Fault::Protocol, "its greeting is too long"),
            Ok([memory, wakes_dialler, wakes_acceptor]) if memfd::is_writable(&memory, segment::LEN_WITH_BULK) => {
                return Ok(Some(Self { memory, wakes_dialler, wakes_acceptor }));
            }
            Ok(_) => (Fault::Protocol, "its memory has the wrong seals or size"),
            Err(fds) if fds.len() < 3 && message.lacks_fds => {
                (Fault::NoResources, "we are out of file descriptors; raise `ulimit -n`")
            }
            Err(_) => (Fault::Protocol, "it did not send three descriptors"),
        };
        log::warn!("a shared-memory peer is turned down: {cause}");
        Err(fault)
    }
}
