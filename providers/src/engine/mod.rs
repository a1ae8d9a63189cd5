//! The engine and its state. Each module beside this one adds the methods for one job.
//!
//! [`Engine`] holds what does I/O, and [`State`] the rest, so that a frame can be handled while
//! its link is borrowed.

mod address;
mod admission;
mod buckets;
mod cancel;
mod completion;
mod connection;
mod datagram;
mod deferred;
mod delivery;
mod endpoint;
mod flow;
mod handshake;
mod input;
mod list;
mod matching;
mod notice;
mod op;
mod output;
mod peer;
mod post;
mod posted;
mod progress;
mod receive;
mod redial;
mod region;
mod reply;
mod route;
mod schedule;
mod sinks;
mod target;
mod teardown;
mod transmit;

use ringfab_core::link::{Network, Transport};

pub use self::connection::Request;
use self::{
    address::Vector, buckets::Buckets, endpoint::Endpoint, handshake::Handshake, list::List, matching::MatchQueue,
    op::Op, op::OpId, peer::Peer, peer::PeerId, region::Region, schedule::Schedule,
};
use crate::limits::cells_in;
use crate::table::{Cell, Cells, Index, NIL, Node, Slab, Slot};
use crate::{Limits, Platform, Storage, Store, Traffic};

type LinkOf<P> = <<P as Platform>::Network as Network>::Link;
type PortOf<P> = <<P as Platform>::Network as Network>::Port;
type PerOperation<P, T> = <<P as Platform>::Storage as Storage>::Operations<T>;
type PerPeer<P, T> = <<P as Platform>::Storage as Storage>::Peers<T>;
type PerObject<P, T> = <<P as Platform>::Storage as Storage>::Objects<T>;
type PeerSlab<P, T> = Slab<T, PerPeer<P, Slot<T>>>;
type ObjectSlab<P, T> = Slab<T, PerObject<P, Slot<T>>>;
type EndpointSlab<P, T> = Slab<T, <<P as Platform>::Storage as Storage>::Endpoints<Slot<T>>>;

/// Every endpoint, peer and pending operation of one domain.
///
/// It has one owner at a time, and does its work only inside calls. Every operation that it accepts
/// ends exactly once, unless its endpoint is closed first.
pub struct Engine<P: Platform> {
    // Links go first, so that no device touches memory while the rest is dropped.
    links: PeerSlab<P, LinkOf<P>>,
    ports: EndpointSlab<P, OwnedPort<P>>,
    network: P::Network,
    state: State<P>,
}

struct OwnedPort<P: Platform> {
    port: PortOf<P>,
    endpoint: u32,
}

struct State<P: Platform> {
    limits: Limits,
    schedule: Schedule<P>,
    routes: route::Routes,

    ops: PerOperation<P, Op>,
    free_ops: op::FreeOps,
    /// Operations that count against `limits.operations`.
    own_ops: u32,
    /// Gives receives their posting order, and handshakes their age.
    serial: u64,
    posted: Buckets<P>,
    unexpected: Buckets<P>,
    /// Sends with a time-out, the earliest first.
    timed: List<{ list::ORDER }>,
    /// The time at which the network was last asked to wake us.
    alarm: Option<u64>,
    /// No pause between two dials ends before this.
    next_redial: Option<u64>,

    cells: Cells<<P::Storage as Storage>::Cells<Cell>>,
    copy_cells: u32,
    atomic_cells: u32,
    /// Cells of the unexpected-message budget that no peer has been given.
    spare_cells: u32,
    held_datagrams: u32,

    peers: PerPeer<P, Peer>,
    /// The oldest and the newest free peer. The oldest is reused, so a name outlives its peer a while.
    free_peers: Option<(PeerId, PeerId)>,
    peer_count: u32,
    peers_by_name: Index<PerPeer<P, Node>>,
    handshakes: PeerSlab<P, Handshake>,
    callers: u32,
    dials: u64,

    endpoints: EndpointSlab<P, Endpoint>,
    match_queues: EndpointSlab<P, MatchQueue>,
    vectors: EndpointSlab<P, Vector<P>>,
    regions: ObjectSlab<P, Region>,
    regions_by_key: Index<PerObject<P, Node>>,

    queues: ObjectSlab<P, sinks::Queue<P>>,
    counters: ObjectSlab<P, sinks::Counter<P>>,
    events: EndpointSlab<P, sinks::Events<P>>,
    /// Completions that wait for room in their queues.
    held_completions: u32,
    has_untold_events: bool,
    /// The first of the counters that have deferred work.
    deferring: u32,

    traffic: [Traffic; Transport::ALL.len()],
}

/// What an engine holds at the moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// Operations that were posted and have not been reported.
    pub operations: u32,
    /// Messages and requests of peers that wait here.
    pub announcements: u32,
    /// Bytes set aside for copies: of unexpected messages, injects, operands and connection data.
    pub copied_bytes: usize,
    /// Bytes of the unexpected-message budget that peers hold or may use.
    pub granted_bytes: usize,
    /// Peers.
    pub peers: u32,
    /// Links, with those in a handshake.
    pub links: u32,
}

impl<P: Platform> Engine<P> {
    /// An engine with no endpoints.
    pub const fn new(network: P::Network, limits: Limits) -> Self {
        let state = State {
            limits,
            schedule: Schedule::new(),
            routes: route::Routes::NONE,
            ops: Store::EMPTY,
            free_ops: op::FreeOps::NONE,
            own_ops: 0,
            serial: 0,
            posted: Buckets::new(),
            unexpected: Buckets::new(),
            timed: List::EMPTY,
            alarm: None,
            next_redial: None,
            cells: Cells::new(),
            copy_cells: 0,
            atomic_cells: 0,
            spare_cells: cells_in(limits.unexpected_bytes),
            held_datagrams: 0,
            peers: Store::EMPTY,
            free_peers: None,
            peer_count: 0,
            peers_by_name: Index::new(),
            handshakes: Slab::new(),
            callers: 0,
            dials: 0,
            endpoints: Slab::new(),
            match_queues: Slab::new(),
            vectors: Slab::new(),
            regions: Slab::new(),
            regions_by_key: Index::new(),
            queues: Slab::new(),
            counters: Slab::new(),
            events: Slab::new(),
            held_completions: 0,
            has_untold_events: false,
            deferring: NIL,
            traffic: [Traffic::NONE; Transport::ALL.len()],
        };
        Self { links: Slab::new(), ports: Slab::new(), network, state }
    }

    /// The network.
    pub fn network(&self) -> &P::Network {
        &self.network
    }

    /// The network, to open ports on.
    pub fn network_mut(&mut self) -> &mut P::Network {
        &mut self.network
    }

    /// The limits that it was made with.
    pub fn limits(&self) -> &Limits {
        &self.state.limits
    }

    /// What one transport has carried so far.
    pub fn traffic(&self, transport: Transport) -> Traffic {
        self.state.traffic[transport as usize]
    }

    /// What it holds now. The cost follows the size of its tables.
    pub fn usage(&self) -> Usage {
        let state = &self.state;
        let in_use = state.op_ids().filter(|id| state.ops[*id].state != op::Stage::Free).count() as u32;
        Usage {
            operations: state.own_ops,
            announcements: in_use - state.own_ops,
            copied_bytes: state.cells.in_use as usize * crate::CELL,
            granted_bytes: (cells_in(state.limits.unexpected_bytes) - state.spare_cells) as usize * crate::CELL,
            peers: state.peer_count,
            links: self.links.iter().count() as u32,
        }
    }
}

impl<P: Platform> State<P> {
    /// Every slot of the operation table as it is now, free ones too.
    fn op_ids(&self) -> impl Iterator<Item = OpId> + use<P> {
        (0..self.ops.len() as u32).map(OpId)
    }

    /// Every slot of the peer table as it is now, free ones too.
    fn peer_ids(&self) -> impl Iterator<Item = PeerId> + use<P> {
        (0..self.peers.len() as u32).map(PeerId)
    }

    fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }
}

/// Defines the index type of a table, with an absent value.
macro_rules! table_id {
    ($name:ident, $item:ty) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(super) struct $name(pub(super) u32);

        impl $name {
            pub(super) const NONE: Self = Self(crate::table::NIL);

            #[inline]
            pub(super) fn get(self) -> Option<Self> {
                (self != Self::NONE).then_some(self)
            }
        }

        impl core::ops::Index<$name> for [$item] {
            type Output = $item;

            #[inline]
            fn index(&self, id: $name) -> &$item {
                &self[id.0 as usize]
            }
        }

        impl core::ops::IndexMut<$name> for [$item] {
            #[inline]
            fn index_mut(&mut self, id: $name) -> &mut $item {
                &mut self[id.0 as usize]
            }
        }
    };
}
use table_id;

/// What a fast path returns to leave its work to the general one, marked as rare.
#[inline(always)]
fn decline() -> bool {
    core::hint::cold_path();
    false
}
