//! Address vectors: names by index, and indices by name.

use core::net::{IpAddr, SocketAddr};

use ringfab_core::Addr;

use super::vacancies::Vacancies;
use crate::engine::op::PeerId;
use crate::table::{Aid, Id, Index, MAX_ITEMS, Node, PerPeer, grow_to, ids, mix};
use crate::{SetupError, Storage, Store};

ids! {
    EntryId,
}

/// The form in which names are compared: what the wire can carry.
pub(crate) fn canonical(name: SocketAddr) -> SocketAddr {
    SocketAddr::new(name.ip().to_canonical(), name.port())
}

pub(super) fn name_hash(name: SocketAddr, salt: u32) -> u32 {
    let bits = match name.ip().to_canonical() {
        IpAddr::V4(ip) => u64::from(ip.to_bits()),
        IpAddr::V6(ip) => ip.to_bits() as u64 ^ (ip.to_bits() >> 64) as u64,
    };
    mix(u64::from(mix(bits)) << 32 | u64::from(u32::from(name.port()) ^ salt << 16))
}

pub(super) struct Entry {
    pub(super) name: SocketAddr,
    /// How often it was inserted; 0 if it is vacant.
    inserts: u32,
    /// The first of the peers, of any endpoint, that have this address.
    pub(super) first_peer: Option<PeerId>,
    /// The last link to it has ended, in a way that fails the receives which name it.
    pub(super) has_died: bool,
}

/// A name has at most one index.
pub(super) struct Vector<S: Storage> {
    entries: PerPeer<S, Entry>,
    by_name: Index<PerPeer<S, Node<EntryId>>>,
    vacancies: Aid<S, Vacancies<S>>,
    pub(super) users: u32,
}

impl<S: Storage> Vector<S> {
    pub(super) fn new() -> Self {
        Self { entries: Store::EMPTY, by_name: Index::new(), vacancies: Aid::new(Vacancies::new()), users: 0 }
    }

    #[inline]
    pub(super) fn entry(&self, address: Addr) -> Option<&Entry> {
        self.entries.get(address.index()? as usize).filter(|entry| entry.inserts > 0)
    }

    pub(super) fn entry_mut(&mut self, address: Addr) -> Option<&mut Entry> {
        self.entries.get_mut(address.index()? as usize).filter(|entry| entry.inserts > 0)
    }

    pub(super) fn find(&self, name: SocketAddr) -> Option<Addr> {
        let is_it = |id: EntryId| canonical(self.entries[id.index()].name) == canonical(name);
        self.by_name.find(name_hash(name, 0), is_it).map(|id| Addr::from_raw(id.index() as u64))
    }

    /// Gives a name the lowest free index, unless it has one.
    pub(super) fn insert(&mut self, name: SocketAddr) -> Result<Addr, SetupError> {
        if let Some(address) = self.find(name) {
            self.entry_mut(address).into_iter().for_each(|entry| entry.inserts = entry.inserts.saturating_add(1));
            return Ok(address);
        }
        let walk = || self.entries.iter().position(|entry| entry.inserts == 0);
        let index = self.vacancies.get().map_or_else(walk, Vacancies::lowest).unwrap_or(self.entries.len());
        if index >= Vacancies::<S>::END.min(MAX_ITEMS) || self.vacancies.get_mut().is_some_and(|it| !it.reserve(index))
        {
            return Err(SetupError::NoResources);
        }
        let entry = grow_to(&mut self.entries, index, || Entry { name, inserts: 0, first_peer: None, has_died: false });
        let entry = entry.ok_or(SetupError::NoResources)?;
        if !self.by_name.insert(EntryId::at(index), name_hash(name, 0)) {
            self.vacancies.get_mut().into_iter().for_each(|vacancies| vacancies.add(index));
            return Err(SetupError::NoResources);
        }
        *entry = Entry { name, inserts: 1, first_peer: None, has_died: false };
        self.vacancies.get_mut().into_iter().for_each(|vacancies| vacancies.remove(index));
        Ok(Addr::from_raw(index as u64))
    }

    /// Undoes one insert. After the last, gives the first of the peers that had the address.
    pub(super) fn remove(&mut self, address: Addr) -> Result<Option<PeerId>, SetupError> {
        let entry = self.entry_mut(address).ok_or(SetupError::NotFound)?;
        entry.inserts -= 1;
        if entry.inserts > 0 {
            return Ok(None);
        }
        let (first_peer, index) = (entry.first_peer.take(), address.to_raw() as u32);
        self.by_name.remove(EntryId::at(index as usize));
        self.vacancies.get_mut().into_iter().for_each(|vacancies| vacancies.add(index as usize));
        Ok(first_peer)
    }
}
