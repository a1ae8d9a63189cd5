//! The [`Engine`]: the public calls, and the order in which the parts do their work.
//!
//! A part never reports an operation: it ends it in the pool. Each call that may have ended one
//! [settles](Engine::settle) before it returns.

mod brief;
mod cancel;
mod connection;
mod datagram;
mod deferred;
mod departed;
mod dial;
#[cfg(not(target_os = "none"))]
mod expire;
mod finish;
#[cfg(not(target_os = "none"))]
mod hold;
mod lend;
mod mapped;
mod metered;
mod objects;
#[cfg(not(target_os = "none"))]
mod parting;
mod progress;
mod promises;
mod receive;
mod room;
mod send;
mod stall;
mod teardown;
#[cfg(not(target_os = "none"))]
mod tending;

use ringfab_core::link::{Network, Transport};

pub use self::connection::Request;
use super::LinkOf;
use super::budget::Budget;
use super::connect::Calls;
use super::directory::{Directory, PortId};
use super::matching::Matcher;
use super::meter::Meter;
use super::op::{Pool, Role};
use super::peer::LinkId;
use super::region::Regions;
use super::report::Reporter;
use super::schedule::Schedule;
use super::tally::Tally;
use super::timers::Timers;
use super::triggers::Triggers;
use super::tx::Routes;
use crate::table::{EndpointSlab, PeerSlab, PerPeer, Slab};
use crate::{CELL, EndpointId, Limits, Platform, Storage, Store, Traffic};

type PortOf<P> = <<P as Platform>::Network as Network>::Port;

/// Every endpoint, peer and pending operation of one domain.
///
/// It has one owner at a time, and does its work only inside calls. Every operation that it accepts
/// ends exactly once, unless its endpoint is closed first.
pub struct Engine<P: Platform> {
    // Links go first, so that no device touches memory while the rest is dropped.
    links: PeerSlab<P::Storage, LinkId, LinkOf<P>>,
    ports: EndpointSlab<P::Storage, PortId, (PortOf<P>, Option<EndpointId>)>,
    network: P::Network,
    limits: Limits,
    ops: Pool<P::Storage>,
    budget: Budget<P::Storage>,
    matcher: Matcher<P::Storage>,
    directory: Directory<P::Storage>,
    regions: Regions<P::Storage>,
    reporter: Reporter<P>,
    triggers: Triggers<P::Storage>,
    timers: Timers<P::Storage>,
    calls: Calls<P::Storage>,
    schedule: Schedule<P::Storage>,
    routes: Routes,
    meter: Meter,
    #[cfg(not(target_os = "none"))]
    room_changes: u32,
    traffic: Tally<P::Storage>,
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
    /// Bytes of the budget that peers hold or may use.
    pub granted_bytes: usize,
    /// Peers.
    pub peers: u32,
    /// Links, with those in a handshake.
    pub links: u32,
}

impl<P: Platform> Engine<P> {
    const GROWS: bool = <P::Storage as Storage>::GROWS;
    const PLAIN: bool = <P::Storage as Storage>::PLAIN;
    const MINIMAL: bool = <P::Storage as Storage>::MINIMAL;

    /// An engine with no endpoints.
    pub const fn new(network: P::Network, limits: Limits) -> Self {
        const {
            let has_one_link = <PerPeer<P::Storage, ()> as Store<()>>::MOST == 1;
            let has_options = P::RMA || P::ATOMICS || P::DEFERRED || P::DIRECT;
            assert!(!(Self::PLAIN && Self::GROWS), "plain tables are fixed");
            assert!(
                !Self::MINIMAL || (Self::PLAIN && has_one_link && !has_options),
                "a minimal engine has one peer, and only messages"
            );
        }
        Self {
            links: Slab::new(),
            ports: Slab::new(),
            network,
            limits,
            ops: Pool::new(limits.operations),
            budget: Budget::new(&limits),
            matcher: Matcher::new(),
            directory: Directory::new(limits.peers),
            regions: Regions::new(),
            reporter: Reporter::new(),
            triggers: Triggers::new(),
            timers: Timers::NONE,
            calls: Calls::new(),
            schedule: Schedule::new(),
            routes: Routes::NONE,
            meter: Meter::EMPTY,
            #[cfg(not(target_os = "none"))]
            room_changes: 0,
            traffic: Tally::NONE,
        }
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
        &self.limits
    }

    /// What one transport has carried so far. 32-bit firmware keeps this for as many transports as it can have peers.
    pub fn traffic(&self, transport: Transport) -> Traffic {
        self.traffic.get(transport)
    }

    /// What it holds now. The cost follows the size of its tables.
    pub fn usage(&self) -> Usage {
        let in_use = self.ops.iter().filter(|op| !matches!(op.role, Role::Free)).count() as u32;
        Usage {
            operations: self.ops.own(),
            announcements: in_use - self.ops.own(),
            copied_bytes: self.budget.cells().in_use() as usize * CELL,
            granted_bytes: self.budget.used(),
            peers: self.directory.peer_count(),
            links: self.links.iter().count() as u32,
        }
    }

    fn random(&mut self) -> u64 {
        let mut bytes = [0; 8];
        self.network.random(&mut bytes);
        u64::from_le_bytes(bytes)
    }
}

/// What a fast path returns to leave its work to the general one, marked as rare.
#[inline(always)]
fn decline() -> bool {
    core::hint::cold_path();
    false
}
