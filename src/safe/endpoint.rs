//! Endpoints, and the operations that they offer.

use std::net::SocketAddr;
use std::sync::Arc;

use zerocopy::IntoBytes;

use super::operation::{
    Atomic, Injection, Operation, Probe, QUIET, Read, Receive, ReceiveMany, ReceiveUpTo, Send, Write,
};
use super::parting::Closer;
use super::receiver::Outlet;
use super::{Buffer, CompletionQueue, Domain, Element, Payload, Target, Ticket};
use crate::raw::{self, Flags, MAX_ATOMIC_BYTES};
use crate::{Addr, AddressVector, AtomicOp, SetupError, ThreadSafe, Threading, Transport};

/// Sends and receives, and reads and writes its peers' memory. [`Domain::endpoint`] opens one.
///
/// Each method returns an [operation](crate::operation), which is then posted, waited for or awaited.
/// On a connected endpoint, the peer is [`Addr::ANY`].
///
/// It is a handle that is cheap to clone. Dropping the last one waits for what it has sent to reach the peers,
/// and logs any loss. Its pending operations then end with no entry, and their buffers go to [`Domain::reclaim`].
///
/// Inside a tokio runtime, or once a future of its domain has been polled, the drop does not wait: it frees the port and
/// the idle receives, and the courier thread does the rest, which the process's exit waits for. What was under way may
/// still make entries meanwhile. [`close`](Self::close) tells whether all was delivered.
#[derive(Clone, Debug)]
pub struct Endpoint<T: Threading = ThreadSafe>(pub(super) Arc<Lane<T>>);

#[derive(Debug)]
pub(super) struct Lane<T: Threading> {
    pub(super) raw: raw::Endpoint<T>,
    pub(super) transmit: Outlet<T>,
    pub(super) receive: Outlet<T>,
    pub(super) addresses: AddressVector<T>,
    /// It comes after the raw handles, so that it has the last.
    pub(super) _closer: Arc<Closer<T>>,
}

/// How far an operation must get before it completes. A read or a fetch always has its result.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Level {
    /// Its buffer is no longer needed.
    #[default]
    Inject,
    /// It has reached the peer.
    Transmit,
    /// The peer has placed it, or has stored it for a later receive.
    Delivery,
    /// A receive has taken the message. Until then the send can be cancelled.
    Match,
}

impl Level {
    pub(super) const ALL_FLAGS: Flags =
        Flags::TRANSMIT_COMPLETE.union(Flags::DELIVERY_COMPLETE).union(Flags::MATCH_COMPLETE);

    #[inline]
    pub(super) fn flags(self) -> Flags {
        match self {
            Self::Inject => Flags::empty(),
            Self::Transmit => Flags::TRANSMIT_COMPLETE,
            Self::Delivery => Flags::DELIVERY_COMPLETE,
            Self::Match => Flags::MATCH_COMPLETE,
        }
    }

    pub(super) fn of(flags: Flags) -> Self {
        [Self::Match, Self::Delivery, Self::Transmit]
            .into_iter()
            .find(|level| flags.contains(level.flags()))
            .unwrap_or_default()
    }
}

/// The options with which an endpoint's operations start out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Defaults {
    /// The [`level`](Operation::level) of sends, writes and atomics.
    pub level: Level,
    /// Whether sends, reads, writes and atomics are [`quiet`](Operation::quiet).
    pub quiet_transmits: bool,
    /// Whether receives are.
    pub quiet_receives: bool,
}

/// Messages.
impl<T: Threading> Endpoint<T> {
    /// Sends the buffer as one message. Messages to one peer are matched in the order of their posting.
    #[inline]
    pub fn send(&self, peer: Addr, buffer: impl Into<Payload>) -> Operation<'_, Send, T> {
        self.outgoing(peer, buffer, Send(()))
    }

    /// Sends a copy of a short message.
    #[inline]
    pub fn inject<'a>(&'a self, peer: Addr, bytes: &'a [u8]) -> Injection<'a, T> {
        Injection::new(self.domain(), &self.0.raw, peer, bytes)
    }

    /// Receives one message into the buffer's capacity. A longer one is cut, with
    /// [`Fault::Truncated`](crate::Fault::Truncated).
    #[inline]
    pub fn receive(&self, buffer: impl Into<Payload>) -> Operation<'_, Receive, T> {
        let is_quiet = self.0.raw.receive_flags().contains(QUIET);
        Operation::receive(&self.0.receive, buffer.into(), is_quiet).through(&self.0.raw)
    }

    /// Receives one message of unknown length, into a buffer that is allocated for it when it is matched. In all else it
    /// is a [`receive`](Self::receive), and takes its turn among the others.
    ///
    /// A message of more than `cap` bytes, or one for which there is no memory, is dropped whole. The receive then fails
    /// with [`Fault::Truncated`](crate::Fault::Truncated), and its [`overflow`](crate::Completion::overflow) is the length.
    pub fn receive_up_to(&self, cap: usize) -> Operation<'_, ReceiveUpTo, T> {
        let is_quiet = self.0.raw.receive_flags().contains(QUIET);
        Operation::receive_up_to(&self.0.receive, Some(&self.0.raw), cap, is_quiet)
    }

    /// Receives messages into one buffer, each with a completion of its own, until less than `min_free`
    /// bytes are left. The last completion is marked [`RELEASED`](crate::CompletionFlags::RELEASED),
    /// and may carry no message.
    pub fn receive_many(&self, buffer: Buffer, min_free: usize) -> Operation<'_, ReceiveMany, T> {
        Operation::receive_many(&self.0.receive, buffer, min_free)
    }

    /// Looks for a message with this tag that has arrived before its receive.
    pub fn probe(&self, tag: u64) -> Probe<'_, T> {
        Probe::new(&self.0.receive, tag)
    }

    /// Cancels a receive or a send that has not been matched, or an operation that waits for its
    /// trigger; `false` if it is too late. The operation still ends once: with
    /// [`Fault::Canceled`](crate::Fault::Canceled), unless the peer matches a send first.
    pub fn cancel(&self, operation: Ticket) -> bool {
        self.0.transmit.cancel(operation) || self.0.receive.cancel(operation)
    }

    #[inline]
    fn outgoing<K>(&self, peer: Addr, payload: impl Into<Payload>, kind: K) -> Operation<'_, K, T> {
        Operation::outgoing(&self.0.transmit, &self.0.raw, peer, payload, kind)
    }
}

/// One-sided operations. A bad key, range or right fails here, and touches nothing at the peer.
impl<T: Threading> Endpoint<T> {
    /// Writes the buffer to the peer's memory.
    pub fn write<'a>(
        &'a self,
        peer: Addr,
        to: impl Into<Target<'a>>,
        buffer: impl Into<Payload>,
    ) -> Operation<'a, Write<'a>, T> {
        self.outgoing(peer, buffer, Write(to.into()))
    }

    /// Writes a copy of a few bytes to the peer's memory.
    pub fn inject_write<'a>(&'a self, peer: Addr, to: impl Into<Target<'a>>, bytes: &'a [u8]) -> Injection<'a, T> {
        self.inject(peer, bytes).at(to.into(), None)
    }

    /// Fills the buffer's length from the peer's memory.
    pub fn read<'a>(
        &'a self,
        peer: Addr,
        from: impl Into<Target<'a>>,
        buffer: impl Into<Payload>,
    ) -> Operation<'a, Read<'a>, T> {
        self.outgoing(peer, buffer, Read(from.into()))
    }

    /// Applies `op` to elements of type `E` in the peer's memory, one for each operand. Each element
    /// changes atomically.
    pub fn atomic<'a, E: Element>(
        &'a self,
        peer: Addr,
        at: impl Into<Target<'a>>,
        op: AtomicOp,
        operands: impl Into<Payload>,
    ) -> Operation<'a, Atomic<'a>, T> {
        self.outgoing(peer, operands, Atomic::plain::<E>(at.into(), op))
    }

    /// Like [`atomic`](Self::atomic), with a copy of the operands.
    pub fn inject_atomic<'a, E: Element>(
        &'a self,
        peer: Addr,
        at: impl Into<Target<'a>>,
        op: AtomicOp,
        operands: &'a [E],
    ) -> Injection<'a, T> {
        self.inject(peer, operands.as_bytes()).at(at.into(), Some((op, E::DATATYPE)))
    }

    /// Like [`atomic`](Self::atomic), and the elements' old values replace the operands.
    ///
    /// ```
    /// # use ringfab::{Access, AtomicOp, Buffer, Domain};
    /// # let domain = Domain::open()?;
    /// # let endpoint = domain.endpoint().bind(([127, 0, 0, 1], 0)).open()?;
    /// # let (peer, patience) = (endpoint.insert(endpoint.name())?, std::time::Duration::from_secs(30));
    /// let tickets = domain.region(Buffer::from_values(&[41u64])).access(Access::READ | Access::WRITE).register()?;
    /// let one = Buffer::from_values(&[1u64]);
    /// let old = endpoint.fetch_atomic::<u64>(peer, tickets.remote(), AtomicOp::Sum, one).wait(patience)?;
    /// assert_eq!(old.into_buffer().values().next(), Some(41u64));
    /// assert_eq!(tickets.close().values().next(), Some(42u64));
    /// # Ok::<(), ringfab::Error>(())
    /// ```
    pub fn fetch_atomic<'a, E: Element>(
        &'a self,
        peer: Addr,
        at: impl Into<Target<'a>>,
        op: AtomicOp,
        operands: impl Into<Payload>,
    ) -> Operation<'a, Atomic<'a>, T> {
        self.outgoing(peer, operands, Atomic { fetches: true, ..Atomic::plain::<E>(at.into(), op) })
    }

    /// Like [`fetch_atomic`](Self::fetch_atomic), for the operations that [compare](AtomicOp::compares).
    /// `compared` comes back [chained](Buffer::unchain) behind the old values.
    pub fn compare_atomic<'a, E: Element>(
        &'a self,
        peer: Addr,
        at: impl Into<Target<'a>>,
        op: AtomicOp,
        operands: Buffer,
        compared: Buffer,
    ) -> Operation<'a, Atomic<'a>, T> {
        // Chaining gives an empty buffer its first segment.
        let operand_segments = Some(operands.segments().count().max(1));
        let kind = Atomic { fetches: true, operand_segments, ..Atomic::plain::<E>(at.into(), op) };
        self.outgoing(peer, operands.chain(compared), kind)
    }

    /// The most elements of type `E` that one `op` may cover; `None` if it is not defined for them.
    pub fn atomic_limit<E: Element>(&self, op: AtomicOp) -> Option<usize> {
        let is_offered = op.allows(E::DATATYPE) && self.0.raw.kind() != raw::EndpointKind::Datagram;
        is_offered.then_some(MAX_ATOMIC_BYTES / size_of::<E>())
    }
}

/// Names, bindings and settings.
impl<T: Threading> Endpoint<T> {
    /// The address at which peers reach it.
    pub fn name(&self) -> SocketAddr {
        self.0.raw.name()
    }

    /// Adds a peer to its [address vector](Self::addresses). The link is made on first use.
    ///
    /// # Errors
    /// If the name has port 0, the vector is read-only, or there is no room.
    pub fn insert(&self, name: SocketAddr) -> Result<Addr, SetupError> {
        self.addresses().insert(name)
    }

    /// The names of its peers.
    pub fn addresses(&self) -> &AddressVector<T> {
        &self.0.addresses
    }

    /// The name of a peer, also of a sender that is not in the address vector.
    pub fn peer_name(&self, peer: Addr) -> Option<SocketAddr> {
        self.0.raw.peer_name(peer)
    }

    /// What carries the traffic to a peer, once there is a link.
    pub fn peer_transport(&self, peer: Addr) -> Option<Transport> {
        self.0.raw.peer_transport(peer)
    }

    /// Its domain.
    #[inline]
    pub fn domain(&self) -> &Domain<T> {
        self.0.transmit.domain()
    }

    /// Where posted sends, reads, writes and atomics are reported.
    pub fn transmit_queue(&self) -> &CompletionQueue<T> {
        &self.0.transmit.queue
    }

    /// Where posted receives, and peers' writes with data, are reported.
    pub fn receive_queue(&self) -> &CompletionQueue<T> {
        &self.0.receive.queue
    }

    /// The options with which its operations start out.
    pub fn defaults(&self) -> Defaults {
        let (transmit, receive) = (self.0.raw.transmit_flags(), self.0.raw.receive_flags());
        Defaults {
            level: Level::of(transmit),
            quiet_transmits: transmit.contains(QUIET),
            quiet_receives: receive.contains(QUIET),
        }
    }

    /// Replaces the [`defaults`](Self::defaults).
    pub fn set_defaults(&self, defaults: Defaults) {
        let quiet_if = |is_quiet| if is_quiet { QUIET } else { Flags::empty() };
        self.0.raw.set_transmit_flags(defaults.level.flags() | quiet_if(defaults.quiet_transmits));
        self.0.raw.set_receive_flags(quiet_if(defaults.quiet_receives));
    }

    /// Waits for what it has sent to reach the peers, closes its links, and ends each pending
    /// operation with [`Fault::Canceled`](crate::Fault::Canceled), or with
    /// [`Fault::Closed`](crate::Fault::Closed) if it may have taken effect. A connection's peer gets an event.
    ///
    /// # Errors
    /// [`SetupError::Undelivered`] if something that was reported as sent is lost. It is shut down all the same.
    pub fn shutdown(&self) -> Result<(), SetupError> {
        self.0.raw.shutdown()
    }
}
