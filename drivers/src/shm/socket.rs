//! The Unix socket between the two sides of a link. No call blocks.

use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use ringfab_core::{Fault, log};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{
    self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags, Shutdown,
};

use crate::os::{fault, sys};

const FDS_SPACE: usize = rustix::cmsg_space!(ScmRights(3));

#[derive(Debug)]
pub(super) struct Socket(OwnedFd);

/// What came with a packet's bytes.
pub(super) struct Packet {
    pub(super) len: usize,
    pub(super) fds: Vec<OwnedFd>,
    /// It was longer than the buffer.
    pub(super) is_cut: bool,
    /// It had more descriptors than we could take.
    pub(super) lacks_fds: bool,
}

impl Socket {
    /// A connected socket, if our own user is at its other end.
    pub(super) fn of_our_user(socket: OwnedFd) -> Option<Self> {
        let (ours, theirs) = (rustix::process::geteuid().as_raw(), sys::peer_user(&socket).ok());
        if theirs != Some(ours) {
            log::info!("no memory is shared with user {theirs:?}: we are user {ours}");
        }
        (theirs == Some(ours)).then_some(Self(socket))
    }

    /// Sends the parts as one packet, with up to three descriptors.
    pub(super) fn send<const N: usize>(&self, parts: [&[u8]; N], fds: &[BorrowedFd]) -> Result<(), Errno> {
        let mut space = [MaybeUninit::uninit(); FDS_SPACE];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !fds.is_empty() {
            control.push(SendAncillaryMessage::ScmRights(fds));
        }
        retry_on_intr(|| net::sendmsg(self, &parts.map(IoSlice::new), &mut control, SendFlags::NOSIGNAL)).map(drop)
    }

    /// The next packet, if one has come. The end comes after all that the peer sent.
    pub(super) fn receive(&self, into: &mut [u8]) -> Result<Option<Packet>, Fault> {
        let mut space = [MaybeUninit::uninit(); FDS_SPACE];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let message = loop {
            match net::recvmsg(self, &mut [IoSliceMut::new(into)], &mut control, RecvFlags::CMSG_CLOEXEC) {
                Ok(message) if message.bytes == 0 => return Err(Fault::Reset),
                Ok(message) => break message,
                Err(Errno::AGAIN) => return Ok(None),
                // A peer that closes with input unread causes one reset, which comes ahead of its last packets.
                Err(Errno::INTR | Errno::CONNRESET) => {}
                Err(error) => return Err(fault("read from a local peer", error)),
            }
        };
        let mut fds = Vec::new();
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(rights) = message {
                fds.extend(rights);
            }
        }
        let [is_cut, lacks_fds] = [ReturnFlags::TRUNC, ReturnFlags::CTRUNC].map(|flag| message.flags.contains(flag));
        Ok(Some(Packet { len: message.bytes, fds, is_cut, lacks_fds }))
    }

    /// It takes no packet, so a thread that sleeps on the socket is still woken by one.
    pub(super) fn has_hung_up(&self) -> bool {
        self.finds(PollFlags::RDHUP)
    }

    pub(super) fn has_room(&self) -> bool {
        self.finds(PollFlags::OUT)
    }

    /// Looks like a close to the peer, but lets us see when the peer has closed too.
    pub(super) fn hang_up(&self) {
        _ = net::shutdown(self, Shutdown::Write);
    }

    /// A closed socket counts as any event.
    fn finds(&self, event: PollFlags) -> bool {
        retry_on_intr(|| poll(&mut [PollFd::new(self, event)], Some(&Timespec::default()))) == Ok(1)
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
