//! A hash table of operations that keeps those with one hash in the order they came.

use super::PerOperation;
use super::list::{List, MAIN};
use super::op::{Op, OpId};
use crate::{Platform, Store};

pub(super) struct Buckets<P: Platform> {
    lists: PerOperation<P, List<MAIN>>,
    mask: u32,
    len: u32,
}

impl<P: Platform> Buckets<P> {
    pub(super) const fn new() -> Self {
        Self { lists: Store::EMPTY, mask: 0, len: 0 }
    }

    /// Makes the first bucket, after which no insert can fail.
    pub(super) fn reserve(&mut self) -> bool {
        !self.lists.is_empty() || self.lists.try_push(List::EMPTY)
    }

    #[inline]
    pub(super) fn bucket(&self, hash: u32) -> List<MAIN> {
        self.lists[(hash & self.mask) as usize]
    }

    /// Inserts ahead of those in its bucket that have a later `order`.
    #[inline]
    pub(super) fn insert(&mut self, ops: &mut [Op], id: OpId) {
        if self.len > self.mask {
            self.double(ops);
        }
        self.len += 1;
        self.lists[(ops[id].hash & self.mask) as usize].insert_in_order(ops, id);
    }

    #[inline]
    pub(super) fn remove(&mut self, ops: &mut [Op], id: OpId) {
        self.len -= 1;
        self.lists[(ops[id].hash & self.mask) as usize].remove(ops, id);
    }

    /// With no memory for more buckets, the chains just get longer.
    #[cold]
    fn double(&mut self, ops: &mut [Op]) {
        let half = self.mask as usize + 1;
        while self.lists.len() < 2 * half {
            if !self.lists.try_push(List::EMPTY) {
                return;
            }
        }
        self.mask = 2 * self.mask + 1;
        for bucket in 0..half {
            let mut old = core::mem::replace(&mut self.lists[bucket], List::EMPTY);
            while let Some(id) = old.first() {
                old.remove(ops, id);
                self.lists[(ops[id].hash & self.mask) as usize].push_back(ops, id);
            }
        }
    }
}
