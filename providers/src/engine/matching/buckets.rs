//! A hash table of operations that keeps those with one hash in order.

use crate::engine::op::{Envelope, List, MAIN, Op, OpId};
use crate::table::{Id, PerOperation, grow_to, mix};
use crate::{Storage, Store};

#[inline]
pub(super) fn hash_of(envelope: &Envelope, ignore: u64, sender: ringfab_core::Addr) -> u32 {
    let half = u64::from(envelope.queue.number()) << 1 | u64::from(envelope.is_tagged);
    mix((envelope.tag & !ignore).wrapping_add((sender.to_raw() ^ half << 24).wrapping_mul(0x2545_f491_4f6c_dd1d)))
}

pub(super) struct Buckets<S: Storage> {
    lists: PerOperation<S, List<MAIN>>,
    mask: u32,
    len: u32,
}

impl<S: Storage> Buckets<S> {
    pub(super) const fn new() -> Self {
        Self { lists: Store::EMPTY, mask: 0, len: 0 }
    }

    /// Makes the first bucket, after which no insert can fail.
    pub(super) fn reserve(&mut self) -> bool {
        grow_to(&mut self.lists, 0, || List::EMPTY).is_some()
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline]
    pub(super) fn bucket(&self, hash: u32) -> List<MAIN> {
        self.lists[(hash & self.mask) as usize]
    }

    /// Inserts ahead of those in its bucket that have a later `order`.
    #[inline]
    pub(super) fn insert(&mut self, ops: &mut [Op], id: OpId, hash: u32) {
        if self.len > self.mask {
            self.double(ops);
        }
        self.len += 1;
        ops[id].hash = hash;
        self.lists[(hash & self.mask) as usize].insert_in_order(ops, id);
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
        if grow_to(&mut self.lists, 2 * half - 1, || List::EMPTY).is_none() {
            return;
        }
        self.mask = 2 * self.mask + 1;
        for bucket in 0..half {
            let mut old = core::mem::replace(&mut self.lists[bucket], List::EMPTY);
            while let Some(id) = old.pop_front(ops) {
                self.lists[(ops[id].hash & self.mask) as usize].push_back(ops, id);
            }
        }
    }
}
