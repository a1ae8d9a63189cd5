//! A hash table of operations that keeps those with one hash in order.

use crate::engine::op::{Envelope, List, MAIN, Op, OpId, Sorter, VIEWS};
use crate::table::{Id, PerOperation, grow_to, mix};
use crate::{Storage, Store};

#[inline]
pub(super) fn hash_of(envelope: &Envelope, ignore: u64, sender: ringfab_core::Addr) -> u32 {
    let half = u64::from(envelope.queue.number()) << 1 | u64::from(envelope.is_tagged);
    mix((envelope.tag & !ignore).wrapping_add((sender.to_raw() ^ half << 24).wrapping_mul(0x2545_f491_4f6c_dd1d)))
}

pub(super) struct Buckets<S: Storage, const THREAD: usize = MAIN> {
    lists: PerOperation<S, List<THREAD>>,
    sorter: Sorter<S>,
    mask: u32,
    len: u32,
}

impl<S: Storage, const THREAD: usize> Buckets<S, THREAD> {
    /// Which of an operation's hashes is ours.
    const HASH: usize = (THREAD + 1).saturating_sub(VIEWS);

    pub(super) const fn new() -> Self {
        Self { lists: Store::EMPTY, sorter: Sorter::new(), mask: 0, len: 0 }
    }

    /// Makes the first bucket, after which no insert can fail.
    pub(super) fn reserve(&mut self) -> bool {
        grow_to(&mut self.lists, 0, || List::EMPTY).is_some()
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub(super) fn len(&self) -> u32 {
        self.len
    }

    /// Lets go of every operation. It must be [reserved](Self::reserve).
    pub(super) fn clear(&mut self) {
        self.lists[..=self.mask as usize].fill(List::EMPTY);
        self.sorter.forget_all();
        (self.mask, self.len) = (0, 0);
    }

    #[inline]
    pub(super) fn bucket(&self, hash: u32) -> List<THREAD> {
        self.lists[(hash & self.mask) as usize]
    }

    /// Inserts ahead of those in its bucket that have a later `order`.
    #[inline]
    pub(super) fn insert(&mut self, ops: &mut [Op], id: OpId, hash: u32) {
        if self.len > self.mask {
            self.double(ops);
        }
        self.len += 1;
        ops[id].hashes[Self::HASH] = hash;
        let bucket = hash & self.mask;
        self.sorter.insert(ops, &mut self.lists[bucket as usize], bucket, id);
    }

    #[inline]
    pub(super) fn remove(&mut self, ops: &mut [Op], id: OpId) {
        self.len -= 1;
        self.lists[(ops[id].hashes[Self::HASH] & self.mask) as usize].remove(ops, id);
        self.sorter.forget(id);
    }

    /// With no memory for more buckets, the chains just get longer.
    #[cold]
    fn double(&mut self, ops: &mut [Op]) {
        let half = self.mask as usize + 1;
        if grow_to(&mut self.lists, 2 * half - 1, || List::EMPTY).is_none() {
            return;
        }
        self.mask = 2 * self.mask + 1;
        self.sorter.forget_all();
        for bucket in 0..half {
            let mut old = core::mem::replace(&mut self.lists[bucket], List::EMPTY);
            while let Some(id) = old.pop_front(ops) {
                self.lists[(ops[id].hashes[Self::HASH] & self.mask) as usize].push_back(ops, id);
            }
        }
    }
}
