//! Memory that peers may read and write.

use ringfab_core::Fault;
use ringfab_core::link::Network;

use super::op::{Kind, Marks, OpId, Stage};
use super::{Engine, State};
use crate::buffer::Buffer;
use crate::table::{NIL, mix};
use crate::{Access, CounterId, Platform, RegionConfig, RegionId, SetupError};

pub(super) struct Region {
    memory: Buffer,
    key: u64,
    base: u64,
    access: Access,
    /// For reads, and for writes.
    counters: [u32; 2],
    /// Ranges of peers' requests that lie in it.
    users: u32,
}

impl<P: Platform> Engine<P> {
    pub(super) fn open_region(&mut self, memory: Buffer, config: &RegionConfig) -> Result<(RegionId, u64), SetupError> {
        if !P::RMA && !P::ATOMICS {
            return Err(SetupError::Unsupported);
        }
        let state = &mut self.state;
        let mut random = [0; 8];
        if config.key.is_none() {
            self.network.random(&mut random);
        }
        let mut key = config.key.unwrap_or(u64::from_le_bytes(random));
        // OFI reserves the key of all ones.
        while state.find_region(key).is_some() || (key == u64::MAX && config.key.is_none()) {
            if config.key.is_some() {
                return Err(SetupError::KeyInUse);
            }
            key = key.wrapping_add(1);
        }
        let number = state.regions.reserve().filter(|number| state.regions_by_key.insert(*number, mix(key)));
        let region = Region { memory, key, base: config.base, access: config.access, counters: [NIL; 2], users: 0 };
        number
            .and_then(|_| state.regions.insert(region))
            .map(|number| (RegionId(number), key))
            .ok_or(SetupError::NoResources)
    }

    /// Has `counter` count each request of a peer that touches the region in one of these ways.
    ///
    /// # Errors
    /// If either is closed.
    pub fn bind_region(&mut self, region: RegionId, access: Access, counter: CounterId) -> Result<(), SetupError> {
        let state = &mut self.state;
        state.counters.get(counter.0).and(state.regions.get(region.0)).ok_or(SetupError::NotFound)?;
        for (bound, way) in state.regions[region.0].counters.iter_mut().zip([Access::READ, Access::WRITE]) {
            if access.contains(way) {
                state.counters[counter.0].users += 1;
                if let Some(old) = state.counters.get_mut(core::mem::replace(bound, counter.0)) {
                    old.users -= 1;
                }
            }
        }
        Ok(())
    }

    /// Closes a region. Requests that are under way fail, and nothing touches its memory again.
    ///
    /// # Errors
    /// [`SetupError::InUse`] while a device is moving its bytes: make progress and call again. No
    /// new request is served meanwhile.
    pub fn deregister(&mut self, region: RegionId) -> Result<(), SetupError> {
        let state = &mut self.state;
        let record = state.regions.get_mut(region.0).ok_or(SetupError::NotFound)?;
        record.access = Access::empty();
        let is_in_use = record.users > 0;
        for id in state.op_ids().take_while(|_| is_in_use) {
            let op = &state.ops[id];
            if op.state != Stage::Free
                && state.regions_of(id).contains(&region.0)
                && !op.marks.contains(Marks::TRANSFERRING)
            {
                // Some requests have had all that they need of the memory.
                let is_served =
                    op.state == Stage::Replying || (op.kind == Kind::RemoteFetch && op.state != Stage::Awaiting);
                if is_served { state.release_regions(id) } else { state.sever(id, Fault::BadKey) }
            }
        }
        let closed = super::sinks::remove_unused(&mut state.regions, region.0, |region| region.users)?;
        state.regions_by_key.remove(region.0);
        for counter in closed.counters {
            if let Some(counter) = state.counters.get_mut(counter) {
                counter.users -= 1;
            }
        }
        Ok(())
    }
}

impl<P: Platform> State<P> {
    fn find_region(&self, key: u64) -> Option<u32> {
        self.regions_by_key.find(mix(key), |number| self.regions[number].key == key)
    }

    fn regions_of(&self, id: OpId) -> &[u32] {
        let op = &self.ops[id];
        if op.is_remote() { &op.regions[..usize::from(op.class)] } else { &[] }
    }

    /// Checks one range of a peer's request, and adds it to the request's buffer.
    pub(super) fn open_range(
        &mut self,
        id: OpId,
        address: u64,
        len: u64,
        key: u64,
        access: Access,
    ) -> Result<(), Fault> {
        let number = self.find_region(key).ok_or(Fault::BadKey)?;
        let region = &mut self.regions[number];
        if !region.access.contains(access) {
            return Err(Fault::AccessDenied);
        }
        let offset = address.checked_sub(region.base).ok_or(Fault::BadRange)?;
        if offset.checked_add(len).is_none_or(|end| end > region.memory.len() as u64) {
            return Err(Fault::BadRange);
        }
        let op = &mut self.ops[id];
        op.buffer.join(op.class.into(), &region.memory.part(offset as usize, len as usize));
        op.regions[usize::from(op.class)] = number;
        op.class += 1;
        region.users += 1;
        Ok(())
    }

    /// Fails a peer's request, and cuts it off from our memory.
    pub(super) fn sever(&mut self, id: OpId, fault: Fault) {
        self.release_regions(id);
        let op = &mut self.ops[id];
        (op.buffer, op.fault) = (Buffer::EMPTY, Some(fault));
    }

    pub(super) fn release_regions(&mut self, id: OpId) {
        for at in 0..self.regions_of(id).len() {
            self.regions[self.ops[id].regions[at]].users -= 1;
            self.ops[id].class -= 1;
        }
    }

    /// A request counts once for each region that it touched.
    pub(super) fn count_at_regions(&mut self, id: OpId, is_write: bool) {
        for at in 0..self.regions_of(id).len() {
            let regions = self.regions_of(id);
            if !regions[..at].contains(&regions[at]) {
                self.count(self.regions[regions[at]].counters[usize::from(is_write)], false);
            }
        }
    }
}
