//! Where links come from, and how the engine learns that one needs attention.

use core::net::SocketAddr;

use super::{Inbound, Link};
use crate::Fault;

/// Names what has become ready. A stale or needless report does no harm.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Token {
    /// The link that was watched under this number.
    Link(u32),
    /// The port that was watched under this number.
    Port(u32),
}

/// An endpoint's place on the network: its listeners, or its datagram socket.
pub trait Port {
    /// The address at which peers reach it.
    fn name(&self) -> SocketAddr;

    /// The address at which to dial the peer with this name, which may have several.
    fn address_of(&self, name: SocketAddr) -> SocketAddr {
        name
    }

    /// The name of the peer that has this address.
    fn name_of(&self, address: SocketAddr) -> SocketAddr {
        address
    }

    /// A dial has failed, so [`address_of`](Port::address_of) moves on.
    ///
    /// # Errors
    /// The fault to report, once every address has had its turn.
    fn try_next_address(&mut self, _name: SocketAddr, fault: Fault) -> Result<(), Fault> {
        Err(fault)
    }

    /// A link to this peer has opened.
    fn note_reached(&mut self, _name: SocketAddr) {}

    /// A link to this peer has ended, with this [`Link::os_error`].
    fn note_os_error(&mut self, _name: SocketAddr, _fault: Fault, _code: i32) {}

    /// Sends the parts as one datagram. `Ok(false)` means that there is no room now.
    ///
    /// # Errors
    /// If the datagram cannot be sent at all.
    fn send_datagram(&mut self, _to: SocketAddr, _parts: &[&[u8]]) -> Result<bool, Fault> {
        Err(Fault::Unsupported)
    }

    /// Takes the next datagram, and names its sender.
    fn receive_datagram(&mut self) -> Option<(SocketAddr, Inbound<'_>)> {
        None
    }
}

/// The transports of one domain, with the time and randomness that the engine needs.
///
/// The engine's owner sleeps on the network (an epoll fd, an interrupt), by means that are not part
/// of this trait, after the engine has armed every link.
pub trait Network {
    /// A link of any of its transports.
    type Link: Link;
    /// A port. The network's owner opens it and hands it to the engine.
    type Port: Port;

    /// Whether [`next_ready`](Network::next_ready) works. If not, the engine polls every port and
    /// link in each round, which suits a device with a few of them.
    const REPORTS_READY: bool;

    /// Whether a firmware endpoint is to use [`Link::direct`]. Its links must then be able to
    /// [hold still](super::Direct::hold_still). Without it, the linker drops the code for transfers.
    const MOVES_MEMORY: bool = false;

    /// Starts a link to `to` over the best transport that `from` allows. `attempt` counts the
    /// earlier links of this dial that hung up before the handshake ended.
    ///
    /// # Errors
    /// If the failure is known at once.
    fn dial(&mut self, from: &mut Self::Port, to: SocketAddr, attempt: u32) -> Result<Self::Link, Fault>;

    /// A link whose input is its own output, for sends to self.
    ///
    /// # Errors
    /// If there is no memory for one.
    fn loopback(&mut self) -> Result<Self::Link, Fault>;

    /// The next link that a peer has opened to `port`. A port is reported while it has one, but not
    /// over and over while there are no resources to take it.
    fn accept(&mut self, port: &mut Self::Port) -> Option<Self::Link>;

    /// Reports `port` as `Token::Port(number)` from now until it is dropped.
    ///
    /// # Errors
    /// If there are no resources to watch it.
    fn watch_port(&mut self, _port: &mut Self::Port, _number: u32) -> Result<(), Fault> {
        Ok(())
    }

    /// Reports `link` as `Token::Link(number)` from now until it is dropped, or is watched by
    /// another network: a link accepted by a listener moves to the domain of its endpoint.
    ///
    /// # Errors
    /// If there are no resources to watch it.
    fn watch_link(&mut self, _link: &mut Self::Link, _number: u32) -> Result<(), Fault> {
        Ok(())
    }

    /// Stops reporting a link that is about to move to another network.
    fn unwatch_link(&mut self, _link: &mut Self::Link) {}

    /// Whether a few milliseconds have passed since the last [`collect`](Network::collect). It is
    /// asked in busy loops, so it must cost next to nothing.
    fn is_collect_due(&mut self) -> bool {
        true
    }

    /// Asks the system what is ready, without waiting, and lets a network stack do its work.
    fn collect(&mut self) {}

    /// The next of the things that [`collect`](Network::collect) found.
    fn next_ready(&mut self) -> Option<Token> {
        None
    }

    /// For a network whose links keep what they have sent: tells `grant` how many bytes they hold, and learns how many
    /// they may hold. It is called at each [`collect`](Network::collect), by an engine whose tables grow.
    #[inline(always)]
    fn renew_grant(&mut self, _grant: impl FnOnce(usize) -> usize) {}

    /// Nanoseconds on a clock that never goes back.
    fn now(&mut self) -> u64;

    /// Does once what any number of links have asked for by [`Link::begin_arming`].
    fn barrier(&mut self) {}

    /// Wakes whoever sleeps on the network at this time, in place of any time asked for earlier.
    fn wake_at(&mut self, _time: Option<u64>) {}

    /// Fills `bytes` with values that differ after every restart, and that a peer cannot guess if
    /// job keys or generated region keys are used.
    fn random(&mut self, bytes: &mut [u8]);
}
