//! What an endpoint knows of one other endpoint. A peer has at most one link at a time.

use core::net::{IpAddr, SocketAddr};

use ringfab_core::link::Transport;
use ringfab_core::{Addr, Fault};

use super::State;
use super::flow::Flow;
use super::input::Reader;
use super::list::{FROM_PEER, List, MAIN};
use super::op::{OpId, PEER_LISTS, Stage};
use super::output::Writer;
use crate::table::{NIL, mix};
use crate::{Platform, Store};

super::table_id!(PeerId, Peer);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    Free,
    /// No link. The record stays while something refers to it.
    Idle,
    Dialing,
    /// Its call was admitted, and our welcome is on its way out.
    Accepting,
    Open,
    /// Its link is gone, and its operations are being ended.
    Failing,
}

pub(super) struct Peer {
    pub(super) flow: Flow,
    /// Its operations, indexed by their stage.
    pub(super) lists: [List<MAIN>; PEER_LISTS],
    pub(super) unexpected: List<FROM_PEER>,
    /// Its index in the address vector, or else its reply address.
    pub(super) address: Addr,
    pub(super) endpoint: u32,
    pub(super) link: u32,
    /// The next peer, of any endpoint, with the same address; or the next free one.
    pub(super) next: PeerId,
    /// The longest message that both sides want sent eagerly.
    pub(super) eager_bytes: u32,
    pub(super) queued: u32,
    pub(super) in_flight: u32,
    pub(super) reads_in_flight: u32,
    pub(super) transfers: u32,
    /// The target's device has yet to fetch one of our writes, so nothing may pass it.
    pub(super) has_direct_write: bool,
    pub(super) phase: Phase,
    pub(super) transport: Transport,
    pub(super) lanes: u8,
    pub(super) features: u16,
    /// A second link from one name, which reached us under another of ours. It is never dialled.
    pub(super) is_extra: bool,
    /// Kept without a link: the peer of a connected endpoint, or a recent sender of datagrams.
    pub(super) is_pinned: bool,
    pub(super) was_open: bool,
    /// The last event about it, told or not, was the end of its link.
    pub(super) is_known_down: bool,
    /// The other side has answered our dial, so `note` is its data and no longer ours.
    pub(super) has_answer: bool,
    /// Its own call waits for the outcome of our dial.
    pub(super) is_calling: bool,
    pub(super) attempts: u8,
    pub(super) redial_at: u64,
    /// Changes that the event queue had no room for: `None` is up, and a fault is down.
    pub(super) untold: heapless::Deque<Option<Fault>, 2>,
    /// Connection data: ours while we dial, and then the answer.
    pub(super) note: u32,
    pub(super) note_len: u16,
    pub(super) generation: u32,
    pub(super) incarnation: u64,
    /// A hello with no more dials than this was abandoned before the present link was made.
    pub(super) dials: u64,
    pub(super) name: SocketAddr,
    pub(super) reader: Reader,
    pub(super) writer: Writer,
}

impl Peer {
    fn new(endpoint: u32, name: SocketAddr, generation: u32) -> Self {
        Self {
            flow: Flow::SHUT,
            lists: [List::EMPTY; PEER_LISTS],
            unexpected: List::EMPTY,
            address: Addr::ANY,
            endpoint,
            link: NIL,
            next: PeerId::NONE,
            eager_bytes: 0,
            queued: 0,
            in_flight: 0,
            reads_in_flight: 0,
            transfers: 0,
            has_direct_write: false,
            phase: Phase::Idle,
            transport: Transport::Local,
            lanes: 1,
            features: 0,
            is_extra: false,
            is_pinned: false,
            was_open: false,
            is_known_down: false,
            has_answer: false,
            is_calling: false,
            attempts: 0,
            redial_at: 0,
            untold: heapless::Deque::new(),
            note: NIL,
            note_len: 0,
            generation,
            incarnation: 0,
            dials: 0,
            name,
            reader: Reader::IDLE,
            writer: Writer::IDLE,
        }
    }

    #[inline]
    pub(super) fn first(&self, stage: Stage) -> Option<OpId> {
        self.lists[stage as usize].first()
    }

    pub(super) fn is_datagram(&self) -> bool {
        self.transport == Transport::Udp
    }
}

const REPLY_BIT: u64 = 1 << 62;
const REPLY_GENERATIONS: u32 = (1 << 30) - 1;

/// The form in which names are compared: what the wire can carry.
pub(super) fn canonical(name: SocketAddr) -> SocketAddr {
    SocketAddr::new(name.ip().to_canonical(), name.port())
}

pub(super) fn name_hash(name: SocketAddr, salt: u32) -> u32 {
    let bits = match name.ip().to_canonical() {
        IpAddr::V4(ip) => u64::from(ip.to_bits()),
        IpAddr::V6(ip) => ip.to_bits() as u64 ^ (ip.to_bits() >> 64) as u64,
    };
    mix(u64::from(mix(bits)) << 32 | u64::from(u32::from(name.port()) ^ salt << 16))
}

impl<P: Platform> State<P> {
    pub(super) fn new_peer(&mut self, endpoint: u32, name: SocketAddr) -> Result<PeerId, Fault> {
        if self.peer_count >= self.limits.peers {
            return Err(Fault::NoResources);
        }
        if self.free_peers.is_none() {
            let id = PeerId(self.peers.len() as u32);
            if !self.peers.try_push(Peer { phase: Phase::Free, ..Peer::new(NIL, name, 0) }) {
                return Err(Fault::NoResources);
            }
            self.free_peers = Some((id, id));
        }
        let (id, newest) = self.free_peers.ok_or(Fault::NoResources)?;
        if !self.peers_by_name.insert(id.0, name_hash(name, endpoint)) {
            return Err(Fault::NoResources);
        }
        self.free_peers = self.peers[id].next.get().map(|oldest| (oldest, newest));
        self.peers[id] = Peer::new(endpoint, name, self.peers[id].generation.wrapping_add(1));
        self.peer_count += 1;
        self.assign_address(id);
        Ok(id)
    }

    /// Frees the record if nothing refers to it any more.
    pub(super) fn reap_peer(&mut self, id: PeerId) {
        let peer = &self.peers[id];
        let is_needed = peer.is_pinned || peer.flow.slots.held > 0 || peer.queued > 0 || !peer.untold.is_empty();
        if peer.phase != Phase::Idle || is_needed {
            return;
        }
        self.cells.give_back(peer.note);
        self.forget_address(id);
        self.peers_by_name.remove(id.0);
        self.peer_count -= 1;
        self.peers[id].phase = Phase::Free;
        self.free_peers = Some(match self.free_peers {
            Some((oldest, newest)) => {
                self.peers[newest].next = id;
                (oldest, id)
            }
            None => (id, id),
        });
    }

    /// The first peer of `endpoint` with this name that `is_wanted`.
    pub(super) fn find_peer(&self, endpoint: u32, name: SocketAddr, is_wanted: fn(&Peer) -> bool) -> Option<PeerId> {
        let found = self.peers_by_name.find(name_hash(name, endpoint), |id| {
            let peer = &self.peers[PeerId(id)];
            peer.endpoint == endpoint && canonical(peer.name) == canonical(name) && is_wanted(peer)
        });
        found.map(PeerId)
    }

    pub(super) fn reply_address(&self, id: PeerId) -> Addr {
        Addr::from_raw(REPLY_BIT | u64::from(self.peers[id].generation & REPLY_GENERATIONS) << 32 | u64::from(id.0))
    }

    /// The peer that a reply address names. It may have been freed, but not used again.
    pub(super) fn peer_at_reply_address(&self, endpoint: u32, address: Addr) -> Option<PeerId> {
        let id = PeerId(address.to_raw() as u32);
        (self.peers.get(id.0 as usize)?.endpoint == endpoint && self.reply_address(id) == address).then_some(id)
    }

    /// Puts a loose operation in its peer's list for `stage`.
    pub(super) fn enter(&mut self, id: OpId, stage: Stage) {
        let peer = &mut self.peers[self.ops[id].peer];
        self.ops[id].state = stage;
        peer.queued += u32::from(stage == Stage::Queued);
        peer.lists[stage as usize].push_back(&mut self.ops, id);
    }

    /// Like [`State::enter`], but ahead of the others.
    pub(super) fn enter_first(&mut self, id: OpId, stage: Stage) {
        let peer = &mut self.peers[self.ops[id].peer];
        self.ops[id].state = stage;
        peer.queued += u32::from(stage == Stage::Queued);
        peer.lists[stage as usize].push_front(&mut self.ops, id);
    }

    /// Takes an operation out of its peer's list, if it is in one.
    pub(super) fn leave(&mut self, id: OpId) {
        let stage = core::mem::replace(&mut self.ops[id].state, Stage::Loose);
        if (stage as usize) < PEER_LISTS {
            let peer = &mut self.peers[self.ops[id].peer];
            peer.queued -= u32::from(stage == Stage::Queued);
            peer.lists[stage as usize].remove(&mut self.ops, id);
        }
    }
}
