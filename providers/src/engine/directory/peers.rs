//! The table of peers: who each is, and its record.

use core::net::SocketAddr;
use core::ops::{Index as IndexBy, IndexMut};

use ringfab_core::Addr;

use super::vector::{canonical, name_hash};
use crate::engine::op::PeerId;
use crate::engine::peer::Peer;
use crate::table::{Id, Index, Node, PerPeer, len_of, place_in, push};
use crate::{EndpointId, Storage, Store};

const REPLY_BIT: u64 = 1 << 62;
const REPLY_GENERATIONS: u32 = (1 << 30) - 1;

pub(crate) fn is_reply_address(address: Addr) -> bool {
    address.to_raw() >> 62 == 1
}

/// Who a peer is. Only the directory changes it.
pub(crate) struct Identity {
    /// Its index in the address vector, or else its reply address.
    pub(crate) address: Addr,
    /// The root of our endpoint.
    pub(crate) endpoint: EndpointId,
    /// It is not the peer that its name is dialled for: a second link from that name, or a stranger that has gone.
    pub(crate) is_extra: bool,
    /// Kept without a link: the peer of a connected endpoint, or a recent sender of datagrams.
    pub(crate) is_pinned: bool,
    pub(crate) name: SocketAddr,
}

pub(super) struct Record {
    pub(super) identity: Identity,
    pub(super) peer: Peer,
    /// The next peer, of any endpoint, with the same address; or the next free one.
    pub(super) next: Option<PeerId>,
    pub(super) is_free: bool,
    generation: u32,
}

/// The oldest free record is reused first, so that a name outlives its peer a while.
pub(super) struct Peers<S: Storage> {
    records: PerPeer<S, Record>,
    by_name: Index<PerPeer<S, Node<PeerId>>>,
    /// The oldest and the newest.
    free: Option<(PeerId, PeerId)>,
    len: u32,
}

impl<S: Storage> Peers<S> {
    pub(super) const fn new() -> Self {
        Self { records: Store::EMPTY, by_name: Index::new(), free: None, len: 0 }
    }

    pub(super) fn len(&self) -> u32 {
        self.len
    }

    /// How many records there are, free ones too.
    pub(super) fn end(&self) -> usize {
        len_of(&self.records)
    }

    pub(super) fn insert(&mut self, endpoint: EndpointId, name: SocketAddr) -> Option<PeerId> {
        let identity = || Identity { address: Addr::ANY, endpoint, is_extra: false, is_pinned: false, name };
        if self.free.is_none() {
            let id = PeerId::at(self.end());
            let record = Record { identity: identity(), peer: Peer::new(), next: None, is_free: true, generation: 0 };
            self.free = push(&mut self.records, record).then_some((id, id));
        }
        let (id, newest) =
            self.free.filter(|(id, _)| S::MINIMAL || self.by_name.insert(*id, name_hash(name, endpoint.number())))?;
        let place = place_in(&self.records, id);
        let record = &mut self.records[place];
        self.free = record.next.take().map(|oldest| (oldest, newest));
        (record.identity, record.peer, record.is_free) = (identity(), Peer::new(), false);
        record.generation = record.generation.wrapping_add(1);
        self.len += 1;
        Some(id)
    }

    pub(super) fn remove(&mut self, id: PeerId) {
        if !S::MINIMAL {
            self.by_name.remove(id);
        }
        self.len -= 1;
        self[id].is_free = true;
        if let Some((_, newest)) = self.free.filter(|_| !S::MINIMAL) {
            self[newest].next = Some(id);
        }
        self.free = Some((self.free.map_or(id, |(oldest, _)| oldest), id));
    }

    /// The first peer of `endpoint` with this name that `is_wanted`.
    pub(super) fn find(
        &self,
        endpoint: EndpointId,
        name: SocketAddr,
        is_wanted: &dyn Fn(PeerId) -> bool,
    ) -> Option<PeerId> {
        self.by_name.find(name_hash(name, endpoint.number()), |id| {
            let identity = &self[id].identity;
            identity.endpoint == endpoint && canonical(identity.name) == canonical(name) && is_wanted(id)
        })
    }

    pub(super) fn reply_address(&self, id: PeerId) -> Addr {
        Addr::from_raw(REPLY_BIT | u64::from(self[id].generation & REPLY_GENERATIONS) << 32 | id.index() as u64)
    }

    /// The peer that a reply address names. It may have been freed, but not used again.
    pub(super) fn at_reply_address(&self, endpoint: EndpointId, address: Addr) -> Option<PeerId> {
        let index = address.to_raw() as u32 as usize;
        let is_ours = self.records.get(index)?.identity.endpoint == endpoint;
        Some(PeerId::at(index)).filter(|id| is_ours && self.reply_address(*id) == address)
    }

    /// Makes a peer's reply address stale.
    pub(super) fn expire(&mut self, id: PeerId) {
        self[id].generation = self[id].generation.wrapping_add(1);
    }
}

impl<S: Storage> IndexBy<PeerId> for Peers<S> {
    type Output = Record;

    #[inline]
    fn index(&self, id: PeerId) -> &Record {
        &self.records[place_in(&self.records, id)]
    }
}

impl<S: Storage> IndexMut<PeerId> for Peers<S> {
    #[inline]
    fn index_mut(&mut self, id: PeerId) -> &mut Record {
        let place = place_in(&self.records, id);
        &mut self.records[place]
    }
}
