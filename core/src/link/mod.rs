//! What a driver owes the endpoint engine: [`Link`]s to peers, and a [`Network`] that makes them.

mod direct;
mod inbound;
mod mapper;
mod network;

pub use direct::{Direct, Direction, Exposure, Start, Transfer};
pub use inbound::Inbound;
pub use mapper::{Mapper, Reach};
pub use network::{Network, Port, Token};

use crate::Fault;

/// The most bytes that a link may add to the handshake to move itself to a faster path.
pub const MAX_UPGRADE: usize = 96;

/// What carries a link's bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Transport {
    /// A TCP connection.
    Tcp,
    /// Memory shared with a process on the same host.
    Shm,
    /// A queue pair of an RDMA device.
    Verbs,
    /// A memory window shared with a device.
    Window,
    /// UDP datagrams.
    Udp,
    /// Memory within one process.
    Local,
}

impl Transport {
    /// Every transport.
    pub const ALL: &[Self] = &[Self::Tcp, Self::Shm, Self::Verbs, Self::Window, Self::Udp, Self::Local];

    /// The name used in settings and reports.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Tcp => "tcp",
            Self::Shm => "shm",
            Self::Verbs => "verbs",
            Self::Window => "window",
            Self::Udp => "udp",
            Self::Local => "local",
        }
    }
}

impl core::fmt::Display for Transport {
    fn fmt(&self, out: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        out.pad(self.name())
    }
}

/// A reliable, ordered stream of bytes to one peer and back. No call blocks.
///
/// Only [`fetch`](Link::fetch) and [`read`](Link::read) report failure, and only once every byte
/// that arrived has been handed over. A link that is still connecting, or has failed, refuses
/// writes. Dropping a link closes it and ends all its access to memory.
pub trait Link {
    /// What carries the bytes.
    fn transport(&self) -> Transport;

    /// Whether looking for input needs a system call. Such a link is polled only while it is busy.
    fn is_costly(&self) -> bool;

    /// Takes `head` followed by `body` whole, or takes nothing. It may refuse for any reason, such
    /// as size; the engine then uses [`write`](Link::write).
    fn write_whole(&mut self, head: &[u8], body: &[u8]) -> bool;

    /// [`write_whole`](Link::write_whole) for an answer to input. It is of no use to a restarted peer, so the link
    /// need not look for a hang-up first.
    #[inline(always)]
    fn write_answer(&mut self, head: &[u8], body: &[u8]) -> bool {
        self.write_whole(head, body)
    }

    /// Takes as much of `head` followed by `body` as there is room for, and says how much. A long
    /// `body` should go to the device with no copy in between.
    fn write(&mut self, head: &[u8], body: &[u8]) -> usize;

    /// Whether the peer is known to be gone, though input may be left. Such a link refuses writes, so the engine
    /// reads it to its end and dials again before it starts a request. A link that resumes says so until it has
    /// resumed or ended, and new requests wait for that.
    fn has_hung_up(&mut self) -> bool {
        false
    }

    /// Sends on what earlier writes held back, and wakes the peer if it sleeps. Returns `false` if
    /// some bytes are still held back. Also called after input was consumed, so that a link can
    /// tell its peer about the room.
    fn flush(&mut self) -> bool;

    /// [`flush`](Link::flush), unless the link would rather gather a burst. It is asked `after_post`, or else at the
    /// start of a poll, and only by an owner that flushes what is still held a moment later.
    fn flush_or_gather(&mut self, _after_post: bool) -> bool {
        self.flush()
    }

    /// Asks the device for more input, unless some is at hand.
    ///
    /// # Errors
    /// [`Fault::Refused`] or [`Fault::Unreachable`] if the link never connected, and
    /// [`Fault::Reset`] for any kind of hang-up.
    fn fetch(&mut self) -> Result<(), Fault>;

    /// Whether it is sure, at next to no cost, that a [`fetch`](Link::fetch) would find no input, no
    /// failure and no finished [`Transfer`]. It keeps an idle poll short.
    fn is_quiet(&mut self) -> bool {
        false
    }

    /// The next run of input that can be had without a system call; empty if there is none.
    fn input(&mut self) -> Inbound<'_>;

    /// Drops the first `count` bytes of the run that [`input`](Link::input) last returned.
    fn consume(&mut self, count: usize);

    /// Moves input into `into`, asking the device if need be, and says how much; 0 if none has come.
    ///
    /// # Errors
    /// As for [`fetch`](Link::fetch).
    fn read(&mut self, into: &mut [u8]) -> Result<usize, Fault>;

    /// May come before [`arm`](Link::arm), so that many links share the costly part of it. After `true` the caller
    /// must call [`Network::barrier`] before it arms this link.
    fn begin_arming(&mut self) -> bool {
        false
    }

    /// Prepares for sleep. After `true`, the network reports this link's token, and wakes whoever
    /// sleeps on the network, as soon as there is input, a failure, a finished [`Transfer`] or,
    /// if `wants_room` is set or bytes are held back, room to write. That holds until the token
    /// is reported or input is consumed; writes that succeed and polls that find nothing leave it
    /// so. `false` means that there is work now.
    fn arm(&mut self, wants_room: bool) -> bool;

    /// The network reported this link's token: clear the cause, so that it is not reported for ever.
    fn notify(&mut self) {}

    /// Whether the link could be dropped now without losing bytes that it took.
    fn is_drained(&mut self) -> bool {
        self.flush()
    }

    /// How many of the last bytes that it took a drop could lose, or a failure has lost. `None` if there are some,
    /// and it cannot count them.
    fn undelivered(&mut self) -> Option<usize> {
        self.is_drained().then_some(0)
    }

    /// Whether it must be read now, even while its owner is away: it is being resumed, or its peer waits for that.
    fn is_urgent(&mut self) -> bool {
        false
    }

    /// Whether its failure may only mean that the welcome was lost: it would have resumed, and is in its greeting, or
    /// was accepted and has heard nothing since. The engine then keeps the operations that have not left, for the next
    /// link.
    fn may_have_lost_welcome(&self) -> bool {
        false
    }

    /// The `errno` behind its failure, if there is one.
    fn os_error(&self) -> Option<i32> {
        None
    }

    /// The address that the link comes from, for a peer that does not know its own.
    fn remote_ip(&self) -> Option<core::net::IpAddr> {
        None
    }

    /// On the dialling side: describes a faster path to the peer, and returns the length used.
    fn offer_upgrade(&mut self, _offer: &mut [u8; MAX_UPGRADE]) -> usize {
        0
    }

    /// On the accepting side, once the peer is admitted: answers its offer, which may be empty.
    ///
    /// # Errors
    /// If the link cannot be used; the engine passes the fault on to the peer.
    fn answer_upgrade(&mut self, _offer: &[u8], _answer: &mut [u8; MAX_UPGRADE]) -> Result<usize, Fault> {
        Ok(0)
    }

    /// The handshake is written, flushed and read to its last byte: later bytes take the agreed
    /// path. Both sides are given the accepting side's answer.
    ///
    /// # Errors
    /// If the link cannot be used.
    fn finish_upgrade(&mut self, _answer: &[u8]) -> Result<(), Fault> {
        Ok(())
    }

    /// Whether the link is still trying the agreed path, which takes a bounded time and no call by the peer.
    /// [`fetch`](Link::fetch) moves that on. Only a link of a network that [reports](Network::REPORTS_READY) may try.
    ///
    /// The other side may then have to go back to the first path: its token is reported once it has.
    fn is_upgrading(&self) -> bool {
        false
    }

    /// The link's own way to move memory, if it has one.
    fn direct(&mut self) -> Option<&mut dyn Direct> {
        None
    }

    /// The link's way to map regions, if it has one.
    #[inline(always)]
    fn mapper(&mut self) -> Option<&mut dyn Mapper> {
        None
    }
}
