//! The [`Directory`]: our endpoints, their address vectors, and the way from an address to its peer.

mod endpoint;
mod peers;
#[cfg(test)]
mod tests;
mod vacancies;
mod vector;

use core::net::SocketAddr;

pub(super) use endpoint::{Endpoint, Endpoints, Life, PortId};
pub(super) use peers::{Identity, is_reply_address};
use ringfab_core::{Addr, Fault};
pub(super) use vector::canonical;

use self::peers::Peers;
use self::vector::{Entry, Vector};
use super::debts::Promised;
use super::op::PeerId;
use super::peer::Peer;
use crate::config::MatchQueueId;
use crate::table::{EndpointSlab, Id, Number, Slab};
use crate::{Bindings, EndpointConfig, EndpointId, EndpointKind, PostError, SetupError, Storage, VectorId};

/// How many recent senders of datagrams keep a reply address.
const REMEMBERED_SENDERS: u32 = 256;

/// - A peer whose name is in its endpoint's vector has that index as its address, and is in the entry's chain,
///   unless another incarnation has as good a claim. Any other has a reply address, but for the peer of a connection.
/// - A reply address names one incarnation.
/// - A peer's record goes when it is [reaped](Self::reap) and nothing refers to it.
pub(super) struct Directory<S: Storage> {
    endpoints: Endpoints<S>,
    vectors: EndpointSlab<S, VectorId, Vector<S>>,
    peers: Peers<S>,
    max_peers: u32,
}

impl<S: Storage> Directory<S> {
    pub(super) const fn new(max_peers: u32) -> Self {
        Self { endpoints: Endpoints::new(), vectors: Slab::new(), peers: Peers::new(), max_peers }
    }

    #[inline(always)]
    pub(super) fn endpoints(&self) -> &Endpoints<S> {
        &self.endpoints
    }

    /// Adds a lane after `last`, or else a root.
    pub(super) fn add_lane(
        &mut self,
        config: &EndpointConfig,
        place: (SocketAddr, u64, Option<PortId>),
        queue: MatchQueueId,
        last: Option<EndpointId>,
    ) -> Result<EndpointId, SetupError> {
        let id = self.endpoints.insert(config, place, queue, last)?;
        config.vector.filter(|_| !S::MINIMAL).into_iter().for_each(|vector| self.vectors[vector].users += 1);
        Ok(id)
    }

    pub(super) fn remove_lane(&mut self, id: EndpointId) -> Option<Endpoint> {
        self.endpoints
            .remove(id)
            .inspect(|lane| lane.vector::<S>().into_iter().for_each(|it| self.vectors[it].users -= 1))
    }

    /// Returns the bindings that it had.
    pub(super) fn rebind(&mut self, id: EndpointId, bindings: &Bindings) -> Result<Bindings, SetupError> {
        Ok(core::mem::replace(&mut self.endpoints.get_mut(id).ok_or(SetupError::NotFound)?.bindings, *bindings))
    }

    /// Sets the life of all lanes of an endpoint, and returns its root.
    pub(super) fn set_life(&mut self, id: EndpointId, life: Life) -> Result<EndpointId, SetupError> {
        let root = self.endpoints.get(id).ok_or(SetupError::NotFound)?.root;
        self.endpoints.change_lanes(root, |lane| lane.life = life);
        Ok(root)
    }

    /// Adds to all that a lane's endpoint has ever lost.
    #[cfg_attr(target_os = "none", expect(unused_variables))]
    pub(super) fn count_failure(&mut self, lane: EndpointId, lost: Promised) {
        #[cfg(not(target_os = "none"))]
        self.endpoints.change_lanes(self.endpoints[lane].root, |lane| {
            lane.lost_ever[0] += u64::from(lost.injects);
            lane.lost_ever[1] += u64::from(lost.bytes);
        });
    }

    /// The same, and to the losses of its drain if it is in one.
    pub(super) fn count_loss(&mut self, lane: EndpointId, lost: Promised) {
        self.count_failure(lane, lost);
        #[cfg(not(target_os = "none"))]
        if self.endpoints[lane].life == Life::Draining {
            self.endpoints.change_lanes(self.endpoints[lane].root, |lane| lane.lost = lane.lost.plus(lost));
        }
    }

    /// Makes the one peer of a connected endpoint. One that was `called` takes that name.
    pub(super) fn add_connection(
        &mut self,
        root: EndpointId,
        name: SocketAddr,
        called: Option<SocketAddr>,
    ) -> Result<PeerId, SetupError> {
        let id = self.add_peer(root, name).map_err(|_| SetupError::NoResources)?;
        self.peers[id].identity.is_pinned = true;
        self.endpoints
            .change_lanes(root, |lane| (lane.connection, lane.name) = (Some(id), called.unwrap_or(lane.name)));
        Ok(id)
    }

    pub(super) fn open_vector(&mut self) -> Result<VectorId, SetupError> {
        if S::MINIMAL {
            return Err(SetupError::Unsupported);
        }
        self.vectors.insert(Vector::new()).ok_or(SetupError::NoResources)
    }

    pub(super) fn close_vector(&mut self, vector: VectorId) -> Result<(), SetupError> {
        self.vectors.remove_unused(vector, |vector| vector.users).map(drop)
    }

    pub(super) fn has_vector(&self, vector: VectorId) -> bool {
        !S::MINIMAL && self.vectors.get(vector).is_some()
    }

    /// Gives `name` the lowest free index, unless it has one, and tells `moved` of each peer that gets it.
    pub(super) fn insert_address(
        &mut self,
        vector: VectorId,
        name: SocketAddr,
        mut moved: impl FnMut(PeerId, Addr),
    ) -> Result<Addr, SetupError> {
        let table = self.vectors.get_mut(vector).ok_or(SetupError::NotFound)?;
        let address = table.insert(name)?;
        // The peer of a connection never gets an index.
        let uses_it =
            |endpoint: &Endpoint| endpoint.vector == Some(vector) && endpoint.kind::<S>() != EndpointKind::Connected;
        for endpoint in self.endpoints.ids() {
            let is_misplaced =
                |directory: &Self, id| directory.identity(id).address.index().is_some() == directory.has_rival(id);
            while self.endpoints.get(endpoint).is_some_and(uses_it)
                && let Some(id) = self.peers.find(endpoint, name, &|id| is_misplaced(self, id))
            {
                let is_stranger = self.identity(id).address.index().is_none();
                moved(id, if is_stranger { self.assign_address(id) } else { self.make_stranger(id) });
            }
        }
        Ok(address)
    }

    /// Frees an index, and tells `moved` of each peer that gets a reply address in its place.
    pub(super) fn remove_address(
        &mut self,
        vector: VectorId,
        address: Addr,
        mut moved: impl FnMut(PeerId, Addr),
    ) -> Result<(), SetupError> {
        let mut next = self.vectors.get_mut(vector).ok_or(SetupError::NotFound)?.remove(address)?;
        while let Some(id) = next {
            let address = self.peers.reply_address(id);
            (next, self.peers[id].identity.address) = (self.peers[id].next.take(), address);
            moved(id, address);
        }
        Ok(())
    }

    #[inline]
    fn entry(&self, vector: Option<VectorId>, address: Addr) -> Option<&Entry> {
        self.vectors.get(vector.filter(|_| !S::MINIMAL)?)?.entry(address)
    }

    #[inline]
    pub(super) fn name_at(&self, vector: Option<VectorId>, address: Addr) -> Option<SocketAddr> {
        Some(self.entry(vector, address)?.name)
    }

    pub(super) fn find_address(&self, vector: VectorId, name: SocketAddr) -> Option<Addr> {
        self.vectors.get(vector)?.find(name)
    }

    /// The name behind an index or a reply address; on a connected endpoint, that of its peer.
    pub(super) fn peer_name(&self, endpoint: &Endpoint, address: Addr) -> Option<SocketAddr> {
        let peer = endpoint.connection::<S>().or_else(|| self.peers.at_reply_address(endpoint.root, address));
        peer.map(|id| self.identity(id).name).or_else(|| self.name_at(endpoint.vector, address))
    }

    pub(super) fn peer_count(&self) -> u32 {
        self.peers.len()
    }

    /// Every record as the table is now. It does not borrow the directory; a free record is idle.
    pub(super) fn peer_ids(&self) -> impl Iterator<Item = PeerId> + use<S> {
        PeerId::below(self.peers.end())
    }

    #[inline]
    pub(super) fn identity(&self, id: PeerId) -> &Identity {
        &self.peers[id].identity
    }

    #[inline]
    pub(super) fn peer(&self, id: PeerId) -> &Peer {
        &self.peers[id].peer
    }

    #[inline]
    pub(super) fn peer_mut(&mut self, id: PeerId) -> &mut Peer {
        &mut self.peers[id].peer
    }

    /// A peer, with who it is and whom it can reach.
    #[inline(always)]
    pub(super) fn peer_in_context(&mut self, id: PeerId) -> (&mut Peer, &Identity, &Endpoints<S>) {
        let record = &mut self.peers[id];
        (&mut record.peer, &record.identity, &self.endpoints)
    }

    /// The root of a peer's endpoint.
    pub(super) fn endpoint_of(&self, id: PeerId) -> &Endpoint {
        &self.endpoints[self.identity(id).endpoint]
    }

    pub(super) fn is_full(&self) -> bool {
        self.peers.len() >= self.max_peers
    }

    pub(super) fn add_peer(&mut self, root: EndpointId, name: SocketAddr) -> Result<PeerId, Fault> {
        let id = (!self.is_full()).then(|| self.peers.insert(root, name)).flatten().ok_or(Fault::NoResources)?;
        if S::PLAIN || self.endpoints[root].kind != EndpointKind::Connected {
            self.assign_address(id);
        }
        Ok(id)
    }

    /// A second link from a peer that has one.
    pub(super) fn make_extra(&mut self, id: PeerId) {
        self.peers[id].identity.is_extra = true;
    }

    /// Takes its name from a peer, and gives it its reply address.
    pub(super) fn make_stranger(&mut self, id: PeerId) -> Addr {
        self.unchain(id);
        let address = self.peers.reply_address(id);
        (self.peers[id].identity.is_extra, self.peers[id].identity.address) = (true, address);
        address
    }

    /// Whether another incarnation claims the name of an open peer, with at least as much proof.
    fn has_rival(&self, id: PeerId) -> bool {
        let (identity, terms) = (self.identity(id), |id| self.peer(id).session().map(|session| &session.terms));
        let Some(own) = terms(id).filter(|own| !own.is_name_proved) else { return false };
        let is_rival = |other| terms(other).is_some_and(|other| other.incarnation != own.incarnation);
        self.peers.find(identity.endpoint, identity.name, &is_rival).is_some()
    }

    /// A peer's link has opened. If it had one before, its old reply address goes stale.
    pub(super) fn note_open(&mut self, id: PeerId) {
        self.set_died(id, false);
        if !S::MINIMAL && self.peer(id).loss().is_some() && self.identity(id).address.index().is_some() {
            self.peers.expire(id);
        }
    }

    /// A peer's open link has ended. Whoever comes next under a stranger's name is another peer.
    pub(super) fn note_loss(&mut self, id: PeerId, has_died: bool) {
        self.set_died(id, has_died);
        let identity = &mut self.peers[id].identity;
        identity.is_extra |= is_reply_address(identity.address);
    }

    fn set_died(&mut self, id: PeerId, has_died: bool) {
        let (vector, address) =
            (if S::MINIMAL { None } else { self.endpoint_of(id).vector }, self.identity(id).address);
        if let Some(entry) = vector.and_then(|vector| self.vectors[vector].entry_mut(address)) {
            entry.has_died = has_died;
        }
    }

    /// Whether the last link to an index has ended, in a way that fails the receives which name it.
    #[inline]
    pub(super) fn has_died(&self, endpoint: &Endpoint, address: Addr) -> bool {
        self.entry(endpoint.vector, address).is_some_and(|entry| entry.has_died)
    }

    /// Whether only what it has left behind keeps a peer's record.
    pub(super) fn has_departed(&self, id: PeerId) -> bool {
        self.peer(id).has_departed() && !self.identity(id).is_pinned
    }

    /// The peer that is dialled under this name.
    pub(super) fn find_peer(&self, root: EndpointId, name: SocketAddr) -> Option<PeerId> {
        self.peers.find(root, name, &|id| !self.identity(id).is_extra)
    }

    /// Gives a new or unknown peer its index, if its name has one, or else its reply address.
    fn assign_address(&mut self, id: PeerId) -> Addr {
        let (reply_address, vector) =
            (self.peers.reply_address(id), if S::MINIMAL { None } else { self.endpoint_of(id).vector });
        let identity = &mut self.peers[id].identity;
        let table = vector.map(|vector| &mut self.vectors[vector]);
        let address = table.as_ref().and_then(|table| table.find(identity.name)).unwrap_or(reply_address);
        identity.address = address;
        if let Some(entry) = table.and_then(|table| table.entry_mut(address)) {
            // The vector's form of the name keeps the scope of a link-local address. A plain assignment would
            // link `memmove` into firmware, for 1.5 KiB.
            identity.name.set_ip(entry.name.ip());
            if let (SocketAddr::V6(name), SocketAddr::V6(known)) = (&mut identity.name, &entry.name) {
                name.set_scope_id(known.scope_id());
            }
            // At the end, so that sends keep to the link that they have been using.
            Self::relink(&mut self.peers, entry, None, Some(id));
        }
        address
    }

    /// Replaces the link to `old` in an entry's chain.
    fn relink(peers: &mut Peers<S>, entry: &mut Entry, old: Option<PeerId>, new: Option<PeerId>) {
        let mut at = &mut entry.first_peer;
        while let Some(peer) = at.filter(|_| *at != old) {
            at = &mut peers[peer].next;
        }
        *at = new;
    }

    /// Frees a peer's record if nothing refers to it any more.
    pub(super) fn reap(&mut self, id: PeerId) {
        let record = &self.peers[id];
        if record.peer.is_in_use() || record.is_free || record.identity.is_pinned {
            return;
        }
        if !S::MINIMAL {
            self.unchain(id);
        }
        self.peers.remove(id);
    }

    fn unchain(&mut self, id: PeerId) {
        let (next, address) = (self.peers[id].next.take(), self.identity(id).address);
        if !S::MINIMAL
            && let Some(entry) = self.endpoint_of(id).vector.and_then(|vector| self.vectors[vector].entry_mut(address))
        {
            Self::relink(&mut self.peers, entry, Some(id), next);
        }
    }

    /// Frees a peer whose endpoint closes, and its reply address with it.
    pub(super) fn remove_peer(&mut self, id: PeerId) {
        self.peers[id].identity.is_pinned = false;
        self.peers[id].peer = Peer::new();
        self.reap(id);
        self.peers.expire(id);
    }

    /// The peers of `endpoint` at an index, the oldest first.
    #[inline]
    pub(super) fn peers_at(&self, endpoint: &Endpoint, address: Addr) -> impl Iterator<Item = PeerId> {
        let (mut next, root) = (self.entry(endpoint.vector, address).and_then(|entry| entry.first_peer), endpoint.root);
        let mut goes_on = true;
        if S::GROWS && next.is_some_and(|first| self.peers[first].next.is_some()) {
            (next, goes_on) = self.sole_peer_at(endpoint, address).map_or((next, true), |sole| (sole, false));
        }
        let chain = core::iter::from_fn(move || next.inspect(|id| next = self.peers[*id].next.filter(|_| goes_on)));
        chain.filter(move |id| self.identity(*id).endpoint == root)
    }

    /// The peer of `endpoint` at an index, if any, unless there are several. An entry's chain has the peers of every
    /// endpoint that shares the vector, so this goes by name.
    #[inline(never)]
    fn sole_peer_at(&self, endpoint: &Endpoint, address: Addr) -> Option<Option<PeerId>> {
        let name = self.name_at(endpoint.vector, address)?;
        let other_than = |known| {
            self.peers.find(endpoint.root, name, &|id| Some(id) != known && self.identity(id).address == address)
        };
        Some(other_than(None)).filter(|found| other_than(*found).is_none())
    }

    /// The peer that operations to `address` go to, if it has a record.
    #[inline]
    pub(super) fn known_peer(&self, endpoint: &Endpoint, address: Addr) -> Option<PeerId> {
        if endpoint.kind::<S>() == EndpointKind::Connected {
            return endpoint.connection::<S>();
        }
        let is_usable = |id: &PeerId| !self.peer(*id).is_idle() || !self.identity(*id).is_extra;
        (!S::MINIMAL).then(|| self.peers_at(endpoint, address).find(is_usable)).flatten().or_else(|| {
            let is_datagram = endpoint.kind::<S>() == EndpointKind::Datagram;
            self.stranger(endpoint, address).filter(|id| is_datagram || self.peer(*id).session().is_some())
        })
    }

    #[cold]
    pub(super) fn stranger(&self, endpoint: &Endpoint, address: Addr) -> Option<PeerId> {
        self.peers.at_reply_address(endpoint.root, address).filter(|id| !self.peers[*id].is_free)
    }

    /// Whether operations can be addressed so, and the peer if it has a record.
    pub(super) fn destination(&self, endpoint: &Endpoint, address: Addr) -> Result<Option<PeerId>, PostError> {
        let peer = self.known_peer(endpoint, address);
        match endpoint.kind::<S>() {
            EndpointKind::Listener => Err(PostError::Unsupported),
            EndpointKind::Connected if peer.is_none_or(|id| self.peer(id).is_idle()) => Err(PostError::NotConnected),
            _ if peer.is_some() || self.entry(endpoint.vector, address).is_some() => Ok(peer),
            _ => Err(PostError::UnknownAddress),
        }
    }

    /// The address that messages from `address` will carry.
    pub(super) fn source(&self, endpoint: &Endpoint, address: Addr) -> Result<Addr, PostError> {
        match endpoint.kind::<S>() {
            EndpointKind::Connected => Ok(Addr::ANY),
            _ if address == Addr::ANY || self.entry(endpoint.vector, address).is_some() => Ok(address),
            // A stranger that has gone may have left messages behind.
            _ => self.stranger(endpoint, address).map(|id| self.identity(id).address).ok_or(PostError::UnknownAddress),
        }
    }

    /// Whether messages that carry `address` can be counted on to come.
    #[inline(always)]
    pub(super) fn is_lasting_source(&self, endpoint: &Endpoint, address: Addr) -> bool {
        if address == Addr::ANY {
            return endpoint.connection::<S>().is_none_or(|id| !self.peer(id).is_idle());
        }
        endpoint.kind::<S>() != EndpointKind::Connected
            && self.entry(endpoint.vector, address).is_some_and(|it| !it.has_died)
    }

    /// The fault for a receive from a stranger or a connection that has gone.
    pub(super) fn loss_of_source(&self, endpoint: &Endpoint, address: Addr) -> Option<Fault> {
        let peer = endpoint.connection::<S>().or_else(|| self.stranger(endpoint, address));
        let fault = match peer.map(|id| self.peer(id)) {
            _ if endpoint.kind::<S>() == EndpointKind::Datagram => None,
            Some(peer) => peer.loss().filter(|_| peer.is_idle()),
            None => is_reply_address(address).then_some(Fault::Closed),
        };
        fault.filter(|fault| S::PLAIN || *fault != Fault::Closed || !endpoint.keeps_receives)
    }

    /// The one peer whose messages carry `address`, if there is just one.
    pub(super) fn only_sender(&self, endpoint: &Endpoint, address: Addr) -> Option<PeerId> {
        let mut peers = self.peers_at(endpoint, address);
        peers.next().filter(|_| !endpoint.shares_queue::<S>() && peers.next().is_none())
    }

    /// The peer for a sender of datagrams. It may take the place of an earlier one.
    pub(super) fn remember_sender(&mut self, root: EndpointId, name: SocketAddr) -> Option<PeerId> {
        let known = self.find_peer(root, name);
        if known.is_some_and(|id| self.identity(id).is_pinned) {
            return known;
        }
        let ((mut count, mut hand), end) = (self.endpoints[root].senders, self.peers.end());
        // They go in turn, which is close to the order in which they came.
        let mut turn = (0..end).map(|step| PeerId::at((hand as usize + step) % end));
        if count as usize >= REMEMBERED_SENDERS.min(self.max_peers) as usize
            && let Some(id) = turn.find(|id| self.identity(*id).endpoint == root && self.identity(*id).is_pinned)
        {
            (count, hand, self.peers[id].identity.is_pinned) = (count - 1, (id.index() + 1) as Number, false);
            self.reap(id);
        }
        let id = known.or_else(|| self.add_peer(root, name).ok());
        self.endpoints.get_mut(root)?.senders = (count + Number::from(id.is_some()), hand);
        id.inspect(|id| self.peers[*id].identity.is_pinned = true)
    }
}
