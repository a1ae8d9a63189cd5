//! Work that starts when a counter reaches a threshold.

use super::op::{List, MAIN, Op, OpId, Sorter, Stage};
use crate::table::{Id, PerObject, grow_to};
use crate::{CounterId, Storage, Store, Trigger};

/// Work on one counter is due by rising threshold, and ties in the order of its adding.
pub(super) struct Triggers<S: Storage> {
    /// For each counter, by rising threshold: what counts successes, and what counts failures too.
    work: PerObject<S, [List<MAIN>; 2]>,
    sorter: Sorter<S>,
    len: u32,
}

impl<S: Storage> Triggers<S> {
    pub(super) const fn new() -> Self {
        Self { work: Store::EMPTY, sorter: Sorter::new(), len: 0 }
    }

    /// Makes sure that work can wait for a counter.
    pub(super) fn reserve(&mut self, counter: CounterId) -> bool {
        grow_to(&mut self.work, counter.index(), || [List::EMPTY; 2]).is_some()
    }

    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Every counter that may have work. It does not borrow the triggers.
    pub(super) fn counters(&self) -> impl Iterator<Item = CounterId> + use<S> {
        CounterId::below(self.work.len())
    }

    /// One piece of the work that waits for a counter.
    pub(super) fn any_on(&self, counter: CounterId) -> Option<OpId> {
        self.work.get(counter.index())?.iter().find_map(List::first)
    }

    pub(super) fn add(&mut self, ops: &mut [Op], id: OpId, trigger: &Trigger) {
        let &Trigger { counter, threshold, counts_errors, .. } = trigger;
        let op = &mut ops[id];
        (op.stage, op.order, op.trigger) = (Stage::Deferred, threshold, Some((counter, counts_errors)));
        let list = &mut self.work[counter.index()][usize::from(counts_errors)];
        self.sorter.insert(ops, list, counter.number() << 1 | u32::from(counts_errors), id);
        self.len += 1;
    }

    /// Returns the counter that it waited for.
    pub(super) fn remove(&mut self, ops: &mut [Op], id: OpId) -> Option<CounterId> {
        let (counter, counts_errors) = ops[id].trigger.take()?;
        ops[id].stage = Stage::Loose;
        self.work[counter.index()][usize::from(counts_errors)].remove(ops, id);
        self.sorter.forget(id);
        self.len -= 1;
        Some(counter)
    }

    /// The due work of a counter with the lowest threshold. `read` gives its successes, or those with its failures.
    pub(super) fn next_due(&self, ops: &[Op], counter: CounterId, read: impl Fn(bool) -> u64) -> Option<OpId> {
        let work = self.work.get(counter.index())?;
        let due =
            |with_errors: bool| work[usize::from(with_errors)].first().filter(|id| ops[*id].order <= read(with_errors));
        due(false).into_iter().chain(due(true)).min_by_key(|id| ops[*id].order)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::fixtures::{Small, pool, send};

    #[test]
    fn work_is_due_by_threshold_and_errors_count_only_where_asked() {
        let (mut ops, mut triggers, counter) = (pool(), Triggers::<Small>::new(), CounterId::FIRST);
        assert!(triggers.reserve(counter));
        let ids = [(2, false), (3, true), (1, false), (3, false), (1, false)].map(|(threshold, counts_errors)| {
            let id = send(&mut ops);
            triggers.add(&mut ops, id, &Trigger { counts_errors, ..Trigger::new(counter, threshold) });
            id
        });
        for at in [2, 4, 0, 1] {
            assert_eq!(triggers.next_due(&ops, counter, |with_errors| 2 + u64::from(with_errors)), Some(ids[at]));
            triggers.remove(&mut ops, ids[at]);
        }
        assert_eq!(triggers.next_due(&ops, counter, |_| 2), None);
        triggers.remove(&mut ops, ids[3]);
        assert!(triggers.is_empty());
    }
}
