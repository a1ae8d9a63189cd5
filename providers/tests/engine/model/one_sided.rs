//! Random reads, writes and atomics. Each region has one initiator, so its contents can be foretold.
#![allow(unsafe_code)]

use ringfab_core::{Completion, Fault};
use ringfab_providers::{
    Access, Atomic, AtomicOp, Datatype, Flags, RegionConfig, RegionId, RemoteRange, SetupError, Work,
};

use super::ledger::{OneSided, Record, Role};
use super::memory::{Lent, payload, split};
use super::run::{Posting, Run};
use super::scenario::Climate;
use crate::sim::SimPlatform;

/// Its key is its place among the regions of the run.
pub struct Region {
    target: usize,
    initiator: usize,
    /// `None` once it is closed.
    id: Option<RegionId>,
    memory: Lent,
    /// What it will hold once every posted change has been made.
    foretold: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq)]
enum Deed {
    Write,
    Read,
    Add,
    FetchAndAdd,
}

impl<P: SimPlatform> Run<P> {
    fn region_for(&mut self, target: usize, initiator: usize) -> Option<usize> {
        let is_it = |region: &Region| (region.target, region.initiator) == (target, initiator) && region.id.is_some();
        self.regions.iter().position(is_it).or_else(|| {
            let key = self.regions.len();
            let foretold = payload(!(key as u64), self.scenario.longest.max(300) + 50);
            let (mut memory, mut config) = (Lent::source(foretold.clone()), RegionConfig::default());
            (config.access, config.key) = (Access::all(), Some(key as u64));
            let whole = memory.whole();
            // SAFETY: the run keeps the memory until the engines are gone.
            let (id, _) = unsafe { self.actors[target].node.engine.register(whole.start, whole.len, &config) }.ok()?;
            self.regions.push(Region { target, initiator, id: Some(id), memory, foretold });
            Some(key)
        })
    }

    pub fn one_sided(&mut self, node: usize) {
        let target = self.any_node();
        let run = if self.scenario.has_write_runs { self.scenario.random.below(20) } else { 0 };
        (0..run).for_each(|_| self.one_sided_to(node, target, true));
        self.one_sided_to(node, target, false);
    }

    fn one_sided_to(&mut self, node: usize, target: usize, is_in_run: bool) {
        let Some(region) = self.region_for(target, node) else { return };
        let (mut operation, len) = (self.request(target), self.scenario.len());
        let random = &mut self.scenario.random;
        let deed = random.pick(&[Deed::Write, Deed::Write, Deed::Read, Deed::Read, Deed::Add, Deed::FetchAndAdd]);
        let deed = if is_in_run { Deed::Write } else { deed };
        let is_atomic = matches!(deed, Deed::Add | Deed::FetchAndAdd);
        let (len, is_deferred) = (if is_atomic { len.min(600) } else { len }, is_atomic && random.one_in(6));
        let (size, doomed) = (self.regions[region].foretold.len(), random.pick(&[Fault::BadKey, Fault::BadRange]));
        let (start, doomed) = (random.below(50), random.one_in(10).then_some(doomed));
        let mut ranges: Vec<_> = split(random, len)
            .map(|(offset, len)| RemoteRange { address: (start + offset) as u64, len, key: region as u64 })
            .collect();
        if is_in_run {
            ranges = vec![RemoteRange { address: start as u64, len, key: region as u64 }];
        }
        match (doomed, ranges.last_mut()) {
            (Some(Fault::BadKey), Some(last)) => last.key = u64::MAX - 1,
            (Some(_), Some(last)) => last.address = (size + 1 - last.len) as u64,
            _ => {}
        }
        if deed == Deed::Write {
            operation.flags |=
                random.pick(&[Flags::empty(), Flags::HAS_DATA, Flags::INJECT, Flags::INJECT | Flags::SILENT]);
        }

        // There is no telling when deferred work starts, so it adds nothing and its result is not checked.
        let bytes = if is_deferred { vec![0; len] } else { payload(operation.context, len) };
        let mut operands = Lent::source(if is_atomic { bytes.clone() } else { vec![] });
        let mut memory = if deed == Deed::Write { Lent::source(bytes.clone()) } else { Lent::sink(len) };
        let (local, operand_segments) = (memory.segments(random), operands.segments(random));
        let local = if is_in_run { vec![memory.whole()] } else { local };
        let work = match deed {
            Deed::Write => Work::Write(&local, &ranges),
            Deed::Read => Work::Read(&local, &ranges),
            _ => Work::Atomic(Atomic {
                op: AtomicOp::Sum,
                datatype: Datatype::U8,
                ranges: &ranges,
                operands: &operand_segments,
                compare: &[],
                results: (deed == Deed::FetchAndAdd).then_some(&local),
            }),
        };
        let is_checked = matches!(deed, Deed::Read | Deed::FetchAndAdd) && !is_deferred;
        let expected = is_checked.then(|| self.regions[region].foretold[start..][..len].to_vec());
        let role = Role::OneSided(OneSided {
            region,
            changes_memory: deed != Deed::Read,
            expected,
            doomed,
            _operands: operands,
        });
        if self.post(node, operation, work, Posting { role, memory, len, is_deferred }) && doomed.is_none() {
            let foretold = &mut self.regions[region].foretold[start..][..len];
            match deed {
                Deed::Write => foretold.copy_from_slice(&bytes),
                Deed::Read => {}
                _ => foretold.iter_mut().zip(bytes).for_each(|(sum, byte)| *sum = sum.wrapping_add(byte)),
            }
        }
    }

    pub fn check_remote_write(&mut self, node: usize, entry: &Completion) {
        let (earlier, later) = self.ledger.records.split_at_mut(entry.data as usize + 1);
        let write = earlier.last_mut().unwrap();
        let has_passed = |other: &Record| {
            let is_alike =
                matches!(other.role, Role::OneSided(_)) && (other.life, other.peer()) == (write.life, write.peer());
            is_alike && other.node == write.node && other.is_delivered
        };
        assert!(self.scenario.climate != Climate::Steady || !later.iter().any(has_passed), "{entry:?} came late");
        assert!(matches!(&write.role, Role::OneSided(write) if write.doomed.is_none()), "{entry:?}");
        assert_eq!((write.peer(), write.len, entry.source.index()), (Some(node), entry.len, Some(write.node as u32)));
        assert!(!std::mem::replace(&mut write.is_delivered, true), "{entry:?} came twice");
    }

    pub fn close_any_region(&mut self) {
        let region = self.scenario.random.below(self.regions.len());
        if let Some(&Region { target, id: Some(id), .. }) = self.regions.get(region) {
            match self.actors[target].node.engine.deregister(id) {
                Ok(()) => self.take_region_back(region),
                Err(error) => {
                    assert_eq!((error, self.scenario.weather.direct_from.is_some()), (SetupError::InUse, true))
                }
            }
        }
    }

    pub fn close_regions_of(&mut self, node: usize, has_engine: bool) {
        for region in 0..self.regions.len() {
            if let Some(id) = self.regions[region].id.filter(|_| self.regions[region].target == node) {
                if has_engine {
                    self.actors[node].node.engine.deregister(id).unwrap();
                }
                self.take_region_back(region);
            }
        }
    }

    fn take_region_back(&mut self, region: usize) {
        self.regions[region].id = None;
        self.regions[region].memory.take_back();
    }

    pub fn check_regions(&self) {
        for (key, region) in self.regions.iter().enumerate() {
            let is_known = !self.ledger.tainted.contains(&key);
            assert!(!is_known || !self.ledger.surprising.contains(&key), "region {key} was read out of order");
            match region.id {
                Some(_) => assert!(!is_known || region.memory.bytes() == region.foretold, "region {key} is wrong"),
                None => assert!(region.memory.is_untouched(), "region {key} was written after its close"),
            }
        }
    }
}
