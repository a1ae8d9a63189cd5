//! Address vectors, and the way from an address to its peer.

use core::net::SocketAddr;

use ringfab_core::Addr;
use ringfab_core::link::Transport;

use super::endpoint::Endpoint;
use super::peer::{PeerId, Phase, canonical, name_hash};
use super::{Engine, PerPeer, State};
use crate::table::{Index, Node};
use crate::{EndpointId, EndpointKind, Platform, PostError, SetupError, Store, VectorId};

/// An index stays below this, so that a stray one cannot make the table huge.
const MAX_ADDRESSES: u32 = 1 << 24;

pub(super) struct Entry {
    name: SocketAddr,
    /// How often it was inserted; 0 if it is vacant.
    inserts: u32,
    first_peer: PeerId,
}

pub(super) struct Vector<P: Platform> {
    entries: PerPeer<P, Entry>,
    by_name: Index<PerPeer<P, Node>>,
    /// No entry below this is vacant.
    first_vacant: u32,
    pub(super) users: u32,
}

impl<P: Platform> Vector<P> {
    #[inline]
    fn entry(&self, address: Addr) -> Option<&Entry> {
        self.entries.get(address.index()? as usize).filter(|entry| entry.inserts > 0)
    }

    fn find(&self, name: SocketAddr) -> Option<u32> {
        self.by_name.find(name_hash(name, 0), |index| canonical(self.entries[index as usize].name) == canonical(name))
    }
}

impl<P: Platform> Engine<P> {
    /// Opens an empty address vector.
    ///
    /// # Errors
    /// If the table of them is full.
    pub fn open_vector(&mut self) -> Result<VectorId, SetupError> {
        let vector = Vector { entries: Store::EMPTY, by_name: Index::new(), first_vacant: 0, users: 0 };
        self.state.vectors.insert(vector).map(VectorId).ok_or(SetupError::NoResources)
    }

    /// Closes an address vector.
    ///
    /// # Errors
    /// If an endpoint uses it.
    pub fn close_vector(&mut self, vector: VectorId) -> Result<(), SetupError> {
        super::sinks::remove_unused(&mut self.state.vectors, vector.0, |vector| vector.users).map(drop)
    }

    /// Gives `name` the lowest free index. A name that is there already keeps its index, and must
    /// then be removed once more.
    ///
    /// # Errors
    /// If the vector is closed or full.
    pub fn insert_address(&mut self, vector: VectorId, name: SocketAddr) -> Result<Addr, SetupError> {
        let table = self.state.vectors.get_mut(vector.0).ok_or(SetupError::NotFound)?;
        while table.entries.get(table.first_vacant as usize).is_some_and(|entry| entry.inserts > 0) {
            table.first_vacant += 1;
        }
        let index = table.find(name).unwrap_or(table.first_vacant);
        self.insert_address_at(vector, index, name)
    }

    /// Gives `name` this index, for a vector whose indices are decided elsewhere.
    ///
    /// # Errors
    /// [`SetupError::InUse`] if the index has another name, or the name another index.
    pub fn insert_address_at(&mut self, vector: VectorId, index: u32, name: SocketAddr) -> Result<Addr, SetupError> {
        let state = &mut self.state;
        let table = state.vectors.get_mut(vector.0).ok_or(SetupError::NotFound)?;
        let address = Addr::from_raw(index.into());
        match table.find(name) {
            Some(found) if found == index => {
                let entry = &mut table.entries[index as usize];
                entry.inserts = entry.inserts.saturating_add(1);
                return Ok(address);
            }
            None if table.entry(address).is_none() => {}
            _ => return Err(SetupError::InUse),
        }
        while table.entries.len() <= index as usize {
            if index >= MAX_ADDRESSES || !table.entries.try_push(Entry { name, inserts: 0, first_peer: PeerId::NONE }) {
                return Err(SetupError::NoResources);
            }
        }
        if !table.by_name.insert(index, name_hash(name, 0)) {
            return Err(SetupError::NoResources);
        }
        table.entries[index as usize] = Entry { name, inserts: 1, first_peer: PeerId::NONE };
        for endpoint in 0..state.endpoints.end() {
            // The peer of a connection never gets an index.
            let uses_it = |endpoint: &Endpoint| endpoint.vector == vector.0 && endpoint.kind != EndpointKind::Connected;
            if state.endpoints.get(endpoint).is_some_and(uses_it) {
                while let Some(stranger) = state.find_peer(endpoint, name, |peer| peer.address.index().is_none()) {
                    state.assign_address(stranger);
                }
            }
        }
        Ok(address)
    }

    /// Frees an index. Links to that peer stay, and its messages get a reply address.
    ///
    /// # Errors
    /// If the index is not in use.
    pub fn remove_address(&mut self, vector: VectorId, address: Addr) -> Result<(), SetupError> {
        let table = self.state.vectors.get_mut(vector.0).ok_or(SetupError::NotFound)?;
        let index = table.entry(address).and(address.index()).ok_or(SetupError::NotFound)?;
        let entry = &mut table.entries[index as usize];
        entry.inserts -= 1;
        if entry.inserts == 0 {
            let mut next = core::mem::replace(&mut entry.first_peer, PeerId::NONE);
            self.state.routes.forget();
            table.by_name.remove(index);
            table.first_vacant = table.first_vacant.min(index);
            while let Some(peer) = next.get() {
                next = core::mem::replace(&mut self.state.peers[peer].next, PeerId::NONE);
                self.state.peers[peer].address = self.state.reply_address(peer);
            }
        }
        Ok(())
    }

    /// The name at an index.
    pub fn lookup_address(&self, vector: VectorId, address: Addr) -> Option<SocketAddr> {
        self.state.name_at(vector.0, address)
    }

    /// The index of a name.
    pub fn find_address(&self, vector: VectorId, name: SocketAddr) -> Option<Addr> {
        self.state.vectors.get(vector.0)?.find(name).map(|index| Addr::from_raw(index.into()))
    }

    /// The name behind an index or a reply address; on a connected endpoint, that of its peer.
    pub fn peer_name(&self, endpoint: EndpointId, address: Addr) -> Option<SocketAddr> {
        let state = &self.state;
        let endpoint = state.endpoints.get(endpoint.0)?;
        let peer = endpoint.connection.get().or_else(|| state.peer_at_reply_address(endpoint.root, address));
        peer.map(|peer| state.peers[peer].name).or_else(|| state.name_at(endpoint.vector, address))
    }

    /// What carries the link to a peer, if there is one now.
    pub fn peer_transport(&self, endpoint: EndpointId, address: Addr) -> Option<Transport> {
        let peer = &self.state.peers[self.state.known_peer(self.state.endpoints.get(endpoint.0)?, address)?];
        (peer.phase == Phase::Open).then_some(peer.transport)
    }
}

impl<P: Platform> State<P> {
    pub(super) fn name_at(&self, vector: u32, address: Addr) -> Option<SocketAddr> {
        Some(self.vectors.get(vector)?.entry(address)?.name)
    }

    /// Whether `address` is an index that is in use.
    #[inline]
    pub(super) fn has_address(&self, endpoint: &Endpoint, address: Addr) -> bool {
        endpoint.kind != EndpointKind::Connected
            && self.vectors.get(endpoint.vector).is_some_and(|vector| vector.entry(address).is_some())
    }

    /// The peers of `endpoint` at an index, the oldest first.
    #[inline]
    pub(super) fn peers_at(&self, endpoint: &Endpoint, address: Addr) -> impl Iterator<Item = PeerId> {
        let entry = self.vectors.get(endpoint.vector).and_then(|vector| vector.entry(address));
        let (mut at, root) = (entry.map_or(PeerId::NONE, |entry| entry.first_peer), endpoint.root);
        core::iter::from_fn(move || {
            loop {
                let peer = self.peers.get(at.0 as usize)?;
                let id = core::mem::replace(&mut at, peer.next);
                if peer.endpoint == root {
                    return Some(id);
                }
            }
        })
    }

    /// The peer that operations to `address` go to, if it has a record.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(super) fn known_peer(&self, endpoint: &Endpoint, address: Addr) -> Option<PeerId> {
        if P::CONNECTIONS && endpoint.kind == EndpointKind::Connected {
            return endpoint.connection.get();
        }
        let is_usable = |id: &PeerId| self.peers[*id].phase != Phase::Idle || !self.peers[*id].is_extra;
        self.peers_at(endpoint, address).find(is_usable).or_else(|| self.present_stranger(endpoint.root, address))
    }

    #[cold]
    pub(super) fn present_stranger(&self, endpoint: u32, address: Addr) -> Option<PeerId> {
        self.peer_at_reply_address(endpoint, address).filter(|id| {
            let peer = &self.peers[*id];
            peer.phase == Phase::Open || (peer.phase == Phase::Idle && peer.is_datagram())
        })
    }

    /// Whether operations can be addressed so.
    pub(super) fn check_destination(&self, endpoint: &Endpoint, address: Addr) -> Result<(), PostError> {
        let peer = self.known_peer(endpoint, address);
        match endpoint.kind {
            EndpointKind::Listener => Err(PostError::Unsupported),
            EndpointKind::Connected if peer.is_none_or(|peer| self.peers[peer].phase == Phase::Idle) => {
                Err(PostError::NotConnected)
            }
            _ if peer.is_some() || self.name_at(endpoint.vector, address).is_some() => Ok(()),
            _ => Err(PostError::UnknownAddress),
        }
    }

    /// Gives a new or unknown peer its index, if its name has one, or else its reply address.
    pub(super) fn assign_address(&mut self, id: PeerId) {
        let endpoint = &self.endpoints[self.peers[id].endpoint];
        if endpoint.kind == EndpointKind::Connected {
            return;
        }
        self.peers[id].address = self.reply_address(id);
        let Some(vector) = self.vectors.get_mut(endpoint.vector) else { return };
        let Some(index) = vector.find(self.peers[id].name) else { return };
        let entry = &mut vector.entries[index as usize];
        // The vector's form of the name keeps the scope of a link-local address.
        (self.peers[id].address, self.peers[id].name) = (Addr::from_raw(index.into()), entry.name);
        // At the end, so that sends keep to the link that they have been using.
        let mut last = &mut entry.first_peer;
        while let Some(peer) = last.get() {
            last = &mut self.peers[peer].next;
        }
        *last = id;
    }

    pub(super) fn forget_address(&mut self, id: PeerId) {
        let next = core::mem::replace(&mut self.peers[id].next, PeerId::NONE);
        let Some(index) = self.peers[id].address.index() else { return };
        let vector = self.endpoints[self.peers[id].endpoint].vector;
        let mut at = &mut self.vectors[vector].entries[index as usize].first_peer;
        while *at != id {
            let peer = *at;
            at = &mut self.peers[peer].next;
        }
        *at = next;
    }
}
