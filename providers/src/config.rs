//! The names of an engine's objects, and how they are set up.

use crate::JobKey;
use crate::table::ids;

ids! {
    /// An endpoint, a listener, or one lane of a scalable endpoint.
    pub EndpointId,
    /// A completion queue.
    pub QueueId,
    /// A counter.
    pub CounterId,
    /// An event queue.
    pub EventsId,
    /// An address vector.
    pub VectorId,
    /// A registered region.
    pub RegionId,
    /// The posted receives and unexpected messages of an endpoint, or of several.
    pub(crate) MatchQueueId,
    pub(crate) HandshakeId,
}

/// Posted receives and unexpected messages that several endpoints share.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SharedReceiveId(pub(crate) MatchQueueId);

/// A connection request that a listener holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RequestId {
    pub(crate) handshake: HandshakeId,
    pub(crate) serial: u64,
}

/// The kinds of endpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum EndpointKind {
    /// Reliable and connectionless: it reaches any address in its vector.
    Reliable,
    /// Reliable, with one connection in its life.
    Connected,
    /// Unreliable and connectionless.
    Datagram,
    /// Takes connection requests.
    Listener,
}

/// The kinds of operation that a counter can be bound to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Counted {
    /// Sends and injects, tagged or not.
    Send,
    /// Receives, tagged or not.
    Receive,
    /// Our writes and plain atomics.
    Write,
    /// Our reads, and fetching and comparing atomics.
    Read,
    /// Peers' writes and plain atomics.
    RemoteWrite,
    /// Peers' reads, and fetching and comparing atomics.
    RemoteRead,
}

/// A completion queue, as one direction of an endpoint is bound to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QueueBinding {
    /// The queue.
    pub queue: QueueId,
    /// Only operations with [`Flags::COMPLETION`](crate::Flags::COMPLETION), and failures, make entries.
    pub selective: bool,
}

/// Where an endpoint's results go. A result with nowhere to go is dropped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Bindings {
    /// For sends, reads, writes and atomics.
    pub transmit: Option<QueueBinding>,
    /// For receives, and for peers' writes with data.
    pub receive: Option<QueueBinding>,
    /// Indexed by [`Counted`].
    pub counters: [Option<CounterId>; 6],
    /// For connection events and, on a connectionless endpoint, peer events.
    pub events: Option<EventsId>,
}

impl Bindings {
    /// Whether a counter has to see peers' reads or writes.
    pub(crate) fn counts_peers(&self) -> bool {
        [Counted::RemoteRead, Counted::RemoteWrite].iter().any(|kind| self.counters[*kind as usize].is_some())
    }

    pub(crate) const NONE: Self = Self { transmit: None, receive: None, counters: [None; 6], events: None };
}

/// How an endpoint is opened.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct EndpointConfig {
    /// Its kind.
    pub kind: EndpointKind,
    /// Comes back in its events.
    pub context: u64,
    /// Where its results go; for a scalable endpoint, those of lane 0.
    pub bindings: Bindings,
    /// Names its peers, if it is connectionless. With none it can only answer.
    pub vector: Option<VectorId>,
    /// Takes its receives from a shared queue.
    pub shared_receive: Option<SharedReceiveId>,
    /// How many lanes it has: each has its own bindings and receives, and all share the links.
    pub lanes: u8,
    /// What its peers must prove that they hold.
    pub job_key: Option<JobKey>,
    /// Report a message from outside the vector with [`Fault::UnknownSender`](ringfab_core::Fault).
    pub flag_unknown_senders: bool,
    /// Leave receives posted when their peer closes in good order, as OFI programs expect.
    /// Otherwise they fail, as they always do when the peer dies.
    pub keep_receives_on_close: bool,
    /// Refuse as busy an inject that would wait here for a link, for credit or for room.
    pub refuse_waiting_injects: bool,
}

impl EndpointConfig {
    /// One lane, nothing bound and no option set.
    pub const fn new(kind: EndpointKind) -> Self {
        Self {
            kind,
            context: 0,
            bindings: Bindings::NONE,
            vector: None,
            shared_receive: None,
            lanes: 1,
            job_key: None,
            flag_unknown_senders: false,
            keep_receives_on_close: false,
            refuse_waiting_injects: false,
        }
    }
}

/// Where a receive is posted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Receiver {
    /// On an endpoint or lane, and so on its shared queue if it has one.
    Endpoint(EndpointId),
    /// On a shared queue. The completion goes to the endpoint that the message came to.
    Shared(SharedReceiveId),
}

bitflags::bitflags! {
    /// What peers may do to a region.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct Access: u8 {
        /// Read it, and fetch from it.
        const READ = 1;
        /// Write it, and change it with atomics.
        const WRITE = 2;
    }
}

/// How memory is opened to peers.
#[derive(Clone, Copy, Default)]
#[non_exhaustive]
pub struct RegionConfig {
    /// What peers may do.
    pub access: Access,
    /// The key, or `None` for a random one.
    pub key: Option<u64>,
    /// The address by which peers name the first byte: 0 for offsets, or its virtual address.
    pub base: u64,
}

/// It leaves out the key, which is a secret.
impl core::fmt::Debug for RegionConfig {
    fn fmt(&self, out: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        out.debug_struct("RegionConfig").field("access", &self.access).field("base", &self.base).finish_non_exhaustive()
    }
}

/// Messages and requests that one transport has carried.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Traffic {
    /// Messages and one-sided requests sent.
    pub sent: u64,
    /// Their payload.
    pub sent_bytes: u64,
    /// Messages and one-sided requests received.
    pub received: u64,
    /// Their payload.
    pub received_bytes: u64,
}

impl Traffic {
    pub(crate) const NONE: Self = Self { sent: 0, sent_bytes: 0, received: 0, received_bytes: 0 };

    #[inline]
    pub(crate) fn count_sent(&mut self, bytes: u64) {
        self.sent += 1;
        self.sent_bytes = self.sent_bytes.wrapping_add(bytes);
    }

    #[inline]
    pub(crate) fn count_received(&mut self, count: u64, bytes: u64) {
        self.received += count;
        self.received_bytes = self.received_bytes.wrapping_add(bytes);
    }
}
