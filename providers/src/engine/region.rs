//! Memory that peers may read and write.

use core::num::NonZeroU64;

use ringfab_core::Fault;

use super::op::{OneSided, Op, Service};
#[cfg(not(target_os = "none"))]
use crate::buffer::AllMemory;
use crate::buffer::Buffer;
use crate::table::{Index, Node, ObjectSlab, PerObject, Slab, mix};
use crate::{Access, AtomicOp, CounterId, RegionConfig, RegionId, SetupError, Storage};

/// A value that firmware has no room for, and never has.
type Hosted<T> = [Option<T>; cfg!(not(target_os = "none")) as usize];

struct Region {
    memory: Buffer,
    /// Serves what lies outside `memory`, which is then empty. So the path of other regions never asks for it.
    #[cfg(not(target_os = "none"))]
    all_memory: Option<AllMemory>,
    /// What links know the memory by, if local peers may map it.
    token: Hosted<NonZeroU64>,
    key: u64,
    base: u64,
    access: Access,
    /// Set while requests are held off. `access` is empty meanwhile, so the fast path need not ask.
    #[cfg(not(target_os = "none"))]
    hold: Option<Hold>,
    /// For reads, and for writes.
    counters: [Option<CounterId>; 2],
    /// Ranges of peers' requests that lie in it.
    users: u32,
}

#[cfg(not(target_os = "none"))]
struct Hold {
    /// What the region allows otherwise.
    access: Access,
    is_awaited: bool,
}

/// - No two regions have one key.
/// - A peer's request gets at memory only through [`Regions::reach`] and [`Regions::open_range`]. One that outlasts
///   the call has opened its ranges, and their regions stay until it lets go.
pub(super) struct Regions<S: Storage> {
    regions: ObjectSlab<S, RegionId, Region>,
    by_key: Index<PerObject<S, Node<RegionId>>>,
    /// What waits for those that are held.
    #[cfg(not(target_os = "none"))]
    pub(super) spool: super::spool::Spool<S>,
    /// Our accesses to peers' regions through mappings, modulo 256, once we have been offered one.
    visits: Hosted<u8>,
    /// Set by each of those, until it is taken.
    latest_visit: Hosted<()>,
}

impl<S: Storage> Regions<S> {
    pub(super) const fn new() -> Self {
        Self {
            regions: Slab::new(),
            by_key: Index::new(),
            #[cfg(not(target_os = "none"))]
            spool: super::spool::Spool::new(),
            visits: [None; _],
            latest_visit: [None; _],
        }
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn find(&self, key: u64) -> Option<RegionId> {
        self.by_key.find(mix(key), |id| self.regions[id].key == key)
    }

    /// Without a key in `config`, it takes the first free one from `random` on.
    pub(super) fn open(
        &mut self,
        memory: Buffer,
        config: &RegionConfig,
        random: u64,
    ) -> Result<(RegionId, u64), SetupError> {
        let mut key = config.key.unwrap_or(random);
        // OFI reserves the key of all ones.
        while self.find(key).is_some() || (key == u64::MAX && config.key.is_none()) {
            if config.key.is_some() {
                return Err(SetupError::KeyInUse);
            }
            key = key.wrapping_add(1);
        }
        let id =
            self.regions.reserve().filter(|id| self.by_key.insert(*id, mix(key))).ok_or(SetupError::NoResources)?;
        self.regions.insert(Region {
            memory,
            #[cfg(not(target_os = "none"))]
            all_memory: None,
            token: [None; _],
            key,
            base: config.base,
            access: config.access,
            #[cfg(not(target_os = "none"))]
            hold: None,
            counters: [None; 2],
            users: 0,
        });
        Ok((id, key))
    }

    /// Has an empty region stand for all of memory.
    #[cfg(not(target_os = "none"))]
    pub(super) fn widen(&mut self, id: RegionId, memory: AllMemory) {
        self.regions[id].all_memory = Some(memory);
    }

    /// Has new requests wait, and says whether earlier ones still hold the region.
    #[cfg(not(target_os = "none"))]
    pub(super) fn hold_off(&mut self, id: RegionId) -> bool {
        let Some(region) = self.regions.get_mut(id) else { return false };
        let access = core::mem::replace(&mut region.access, Access::empty());
        region.hold.get_or_insert(Hold { access, is_awaited: false });
        region.users > 0
    }

    /// Ends [`hold_off`](Self::hold_off), and says whether a request may be waiting for that.
    #[cfg(not(target_os = "none"))]
    pub(super) fn let_in(&mut self, id: RegionId) -> bool {
        let Some(region) = self.regions.get_mut(id) else { return false };
        region.hold.take().inspect(|hold| region.access = hold.access).is_some_and(|hold| hold.is_awaited)
    }

    /// Whether a request with this key has to wait.
    #[cfg(not(target_os = "none"))]
    pub(super) fn must_wait(&mut self, key: u64) -> bool {
        self.find(key).and_then(|id| self.regions[id].hold.as_mut()).map(|hold| hold.is_awaited = true).is_some()
    }

    #[cfg(not(target_os = "none"))]
    pub(super) fn is_awaited(&self, id: RegionId) -> bool {
        self.regions.get(id).is_some_and(|region| region.hold.as_ref().is_some_and(|hold| hold.is_awaited))
    }

    #[cfg(not(target_os = "none"))]
    pub(super) fn share(&mut self, id: RegionId, token: NonZeroU64) {
        self.regions.get_mut(id).into_iter().for_each(|region| region.token = [Some(token)]);
    }

    #[inline(always)]
    pub(super) fn is_shared(&self, id: RegionId) -> bool {
        self.regions[id].token.iter().any(Option::is_some)
    }

    /// Its token, key and base, if a mapping can stand in for frames.
    pub(super) fn to_offer(&self, id: RegionId) -> Option<(NonZeroU64, u64, u64)> {
        let region = &self.regions[id];
        (*region.token.first()?).filter(|_| region.counters == [None; 2]).map(|token| (token, region.key, region.base))
    }

    pub(super) fn note_mapping(&mut self) {
        self.visits = self.visits.map(|visits| visits.or(Some(0)));
    }

    #[inline(always)]
    pub(super) fn has_mappings(&self) -> bool {
        self.visits.iter().any(Option::is_some)
    }

    #[inline(always)]
    pub(super) fn take_visit(&mut self) -> bool {
        self.latest_visit.iter_mut().any(|visit| visit.is_some() && visit.take().is_some())
    }

    /// Says whether a round of progress is due.
    #[inline(always)]
    pub(super) fn count_visit(&mut self) -> bool {
        self.latest_visit = [Some(()); _];
        self.visits.iter_mut().flatten().any(|visits| {
            *visits = visits.wrapping_add(1);
            visits.is_multiple_of(32)
        })
    }

    /// Its counters for reads and for writes, to be bound.
    pub(super) fn counters_mut(&mut self, id: RegionId) -> Option<&mut [Option<CounterId>; 2]> {
        Some(&mut self.regions.get_mut(id)?.counters)
    }

    /// Serves no new request in a region, and says whether earlier ones still hold it.
    pub(super) fn shut(&mut self, id: RegionId) -> Result<bool, SetupError> {
        let region = self.regions.get_mut(id).ok_or(SetupError::NotFound)?;
        region.access = Access::empty();
        Ok(region.users > 0)
    }

    /// Returns its counters.
    pub(super) fn close(&mut self, id: RegionId) -> Result<[Option<CounterId>; 2], SetupError> {
        let closed = self.regions.remove_unused(id, |region| region.users)?;
        self.by_key.remove(id);
        Ok(closed.counters)
    }

    /// Checks a range of a peer's request, and finds its region and its memory.
    #[inline(always)]
    pub(super) fn reach(&self, [address, len, key]: [u64; 3], access: Access) -> Result<(RegionId, Buffer), Fault> {
        let id = self.find(key).ok_or(Fault::BadKey)?;
        let region = &self.regions[id];
        if !region.access.contains(access) {
            return Err(Fault::AccessDenied);
        }
        let offset = address.checked_sub(region.base).ok_or(Fault::BadRange)?;
        if offset.checked_add(len).is_none_or(|end| end > region.memory.len() as u64) {
            return Err(Fault::BadRange);
        }
        Ok((id, region.memory.part(offset as usize, len as usize)))
    }

    /// For a range that its key allows, but that lies outside the region's own memory.
    #[cfg(not(target_os = "none"))]
    #[cold]
    fn reach_anywhere(&self, [address, len, key]: [u64; 3], access: Access) -> Option<(RegionId, Buffer)> {
        let id = self.find(key)?;
        Some((id, self.regions[id].all_memory?.part(address.try_into().ok()?, len.try_into().ok()?, access)?))
    }

    /// Checks the range at `place` of a peer's request, and adds it to the request's buffer.
    pub(super) fn open_range(
        &mut self,
        service: &mut Service,
        place: usize,
        range: [u64; 3],
        access: Access,
    ) -> Result<(), Fault> {
        let (id, memory) = match self.reach(range, access) {
            #[cfg(not(target_os = "none"))]
            Err(Fault::BadRange) => self.reach_anywhere(range, access).ok_or(Fault::BadRange)?,
            reached => reached?,
        };
        service.body.buffer.join(place, &memory);
        service.regions[place] = Some(id);
        self.regions[id].users += 1;
        Ok(())
    }

    /// Fails a peer's request, and cuts it off from our memory.
    pub(super) fn sever(&mut self, op: &mut Op, fault: Fault) {
        self.release(op.service_mut());
        (op.service_mut().body.buffer, op.fault) = (Buffer::EMPTY, Some(fault));
    }

    /// For a request that has had all that it needs of the memory.
    pub(super) fn release(&mut self, service: &mut Service) {
        service.regions.iter_mut().map_while(Option::take).for_each(|id| self.regions[id].users -= 1);
    }

    /// Calls `count` with the counters of each region that a request has touched, once.
    #[inline(always)]
    pub(super) fn count_service(&self, service: &Service, mut count: impl FnMut(CounterId)) {
        let ids = &service.regions;
        let distinct =
            (0..ids.len()).map_while(|at| Some((at, ids[at]?))).filter(|(at, _)| !ids[..*at].contains(&ids[*at]));
        distinct.for_each(|(_, id)| self.count(id, (service.kind, service.atomic), &mut count));
    }

    /// Calls `count` with each counter of a region that a request moves. A fetch that may change the memory is both
    /// a read and a write, and moves a counter of both once.
    #[inline(always)]
    pub(super) fn count(&self, id: RegionId, (kind, atomic): (OneSided, u16), mut count: impl FnMut(CounterId)) {
        let counters = &self.regions[id].counters;
        let first = counters[usize::from(!kind.returns_data())];
        if let Some(counter) = first {
            count(counter);
        }
        if S::GROWS
            && kind == OneSided::Fetch
            && let Some(writes) = counters[1].filter(|it| Some(*it) != first && atomic as u8 != AtomicOp::Read as u8)
        {
            count(writes);
        }
    }
}

#[cfg(test)]
mod tests {
    use ringfab_core::Addr;

    use super::*;
    use crate::EndpointId;
    use crate::engine::fixtures::Small;
    use crate::engine::op::Body;
    use crate::table::Id;

    #[test]
    fn a_request_is_checked_and_keeps_its_region_open() {
        let (mut regions, config) =
            (Regions::<Small>::new(), RegionConfig { access: Access::READ, key: None, base: 8 });
        let (id, key) = regions.open(Buffer::EMPTY, &config, u64::MAX).unwrap();
        assert_eq!(
            regions.open(Buffer::EMPTY, &RegionConfig { key: Some(key), ..config }, 0),
            Err(SetupError::KeyInUse)
        );
        let mut service = Service {
            kind: OneSided::Read,
            endpoint: EndpointId::FIRST,
            sender: Addr::ANY,
            data: None,
            atomic: 0,
            is_applied: false,
            body: Body::new(Buffer::EMPTY, 0, None),
            regions: [None; 4],
        };
        let mut open = |range, access| regions.open_range(&mut service, 0, range, access);
        assert_eq!(open([8, 0, key + 1], Access::READ), Err(Fault::BadKey));
        assert_eq!(open([8, 0, key], Access::WRITE), Err(Fault::AccessDenied));
        assert_eq!(
            [[7, 0, key], [8, 1, key], [9, u64::MAX, key]].map(|it| open(it, Access::READ)),
            [Err(Fault::BadRange); 3]
        );
        assert_eq!(open([8, 0, key], Access::READ), Ok(()));
        assert_eq!(regions.close(id), Err(SetupError::InUse));
        regions.release(&mut service);
        assert_eq!(regions.close(id), Ok([None; 2]));
    }
}
