//! The counters that an endpoint moves or waits for. Each holds one of `OBJECTS` places, but only while it is in use.
#![allow(unsafe_code)]

use ringfab_core::Counter;
use ringfab_core::link::Network;
use ringfab_providers::{Access, Counted, CounterId, Operation, PostError, RegionId, SetupError, Trigger, Work};

use super::platform::StaticCounter;
use super::request::After;
use super::{Endpoint, Features};

impl<N: Network, const PEERS: usize, const OPERATIONS: usize, const CELLS: usize, F: Features, const OBJECTS: usize>
    Endpoint<N, PEERS, OPERATIONS, CELLS, F, OBJECTS>
{
    /// Counts the operations of one kind on `counter`, which may be in a poll set or have triggers. It replaces the
    /// counter that did.
    ///
    /// # Errors
    /// If `OBJECTS` other counters are in use.
    pub fn count(&mut self, kind: Counted, counter: &'static Counter) -> Result<(), SetupError> {
        // The old counter goes first, since the new one may need its place.
        let old = self.bind(kind, None)?;
        let new = self.counter_id(counter);
        self.bind(kind, new.ok().or(old))?;
        new.map(drop)
    }

    /// Undoes [`count`](Self::count).
    pub fn stop_counting(&mut self, kind: Counted) {
        // It fails only for a closed endpoint or counter.
        _ = self.bind(kind, None);
    }

    /// Counts peers' operations on a region, of the kinds in `access`, on `counter`. An atomic operation that
    /// fetches counts as a read only.
    ///
    /// # Errors
    /// If there is no such region, or `OBJECTS` other counters are in use.
    pub fn count_region(&mut self, key: u64, access: Access, counter: &'static Counter) -> Result<(), SetupError> {
        let region = self.region_id(key)?;
        let old = self.engine.unbind_region(region, access)?;
        let new = self.counter_id(counter);
        for (way, old) in [Access::READ, Access::WRITE].into_iter().zip(old) {
            new.ok().or(old).map_or(Ok(()), |counter| self.engine.bind_region(region, access & way, counter))?;
        }
        new.map(drop)
    }

    /// Undoes [`count_region`](Self::count_region) for the kinds in `access`.
    ///
    /// # Errors
    /// If there is no such region.
    pub fn stop_counting_region(&mut self, key: u64, access: Access) -> Result<(), SetupError> {
        self.engine.unbind_region(self.region_id(key)?, access).map(drop)
    }

    fn region_id(&self, key: u64) -> Result<RegionId, SetupError> {
        Ok(self.regions.iter().flatten().find(|region| region.key == key).ok_or(SetupError::NotFound)?.id)
    }

    /// Returns the counter that was bound.
    fn bind(&mut self, kind: Counted, counter: Option<CounterId>) -> Result<Option<CounterId>, SetupError> {
        let mut bindings = self.engine.bindings(self.id).ok_or(SetupError::NotFound)?;
        let old = core::mem::replace(&mut bindings.counters[kind as usize], counter);
        self.engine.rebind(self.id, &bindings).map(|()| old)
    }

    /// # Safety
    /// The memory of `work` must be on loan.
    pub(super) unsafe fn defer(
        &mut self,
        operation: &Operation,
        work: Work<'_>,
        after: After,
    ) -> Result<(), PostError> {
        if !F::TRIGGERS {
            return Err(PostError::Unsupported);
        }
        let counter = self.counter_id(after.counter).map_err(|_| PostError::TooManyCounters)?;
        let mut trigger = Trigger::new(counter, after.threshold);
        trigger.counts_errors = after.counts_errors;
        // SAFETY: the caller's promise.
        unsafe { self.engine.defer(self.id, operation, work, &trigger) }
    }

    /// A new counter takes a vacant place, or that of one which nothing uses any more. A failure changes nothing.
    fn counter_id(&mut self, counter: &'static Counter) -> Result<CounterId, SetupError> {
        if let Some((_, id)) = self.counters.iter().flatten().find(|(own, _)| core::ptr::eq(*own, counter)) {
            return Ok(*id);
        }
        let make_way = |place: &&mut Option<_>| place.is_none_or(|(_, id)| self.engine.remove_counter(id).is_ok());
        let place = self.counters.iter_mut().find(make_way).ok_or(SetupError::NoResources)?;
        *place = None;
        Ok(place.insert((counter, self.engine.add_counter(StaticCounter(counter))?)).1)
    }
}
