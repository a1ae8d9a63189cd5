//! Work that starts when a counter reaches a threshold.

use super::op::{List, MAIN, Op, OpId, Stage};
use crate::table::{Id, PerObject, grow_to};
use crate::{CounterId, Storage, Store, Trigger};

#[derive(Clone, Copy)]
struct Waiting {
    /// By rising threshold: what counts successes, and what counts failures too.
    work: [List<MAIN>; 2],
    /// While this counter is in the chain, the next one.
    next: Option<Option<CounterId>>,
}

impl Waiting {
    fn has_work(&self) -> bool {
        self.work.iter().any(|list| !list.is_empty())
    }
}

/// - Work on one counter is due by rising threshold, and ties in the order of its adding.
/// - Every counter that has work is in the chain from `first`.
pub(super) struct Triggers<S: Storage> {
    counters: PerObject<S, Waiting>,
    first: Option<CounterId>,
}

impl<S: Storage> Triggers<S> {
    pub(super) const fn new() -> Self {
        Self { counters: Store::EMPTY, first: None }
    }

    /// Makes sure that work can wait for a counter.
    pub(super) fn reserve(&mut self, counter: CounterId) -> bool {
        grow_to(&mut self.counters, counter.index(), || Waiting { work: [List::EMPTY; 2], next: None }).is_some()
    }

    #[inline(always)]
    pub(super) fn may_have_work(&self) -> bool {
        self.first.is_some()
    }

    pub(super) fn has_work(&self, counter: CounterId) -> bool {
        self.counters.get(counter.index()).is_some_and(Waiting::has_work)
    }

    pub(super) fn add(&mut self, ops: &mut [Op], id: OpId, trigger: &Trigger) {
        let op = &mut ops[id];
        (op.stage, op.order) = (Stage::Deferred, trigger.threshold);
        op.trigger = Some((trigger.counter, trigger.counts_errors));
        let waiting = &mut self.counters[trigger.counter.index()];
        waiting.work[usize::from(trigger.counts_errors)].insert_in_order(ops, id);
        if waiting.next.is_none() {
            waiting.next = Some(self.first.replace(trigger.counter));
        }
    }

    /// Returns the counter that it waited for.
    pub(super) fn remove(&mut self, ops: &mut [Op], id: OpId) -> Option<CounterId> {
        let (counter, counts_errors) = ops[id].trigger.take()?;
        ops[id].stage = Stage::Loose;
        self.counters[counter.index()].work[usize::from(counts_errors)].remove(ops, id);
        Some(counter)
    }

    /// On the first counter that has any, the due work with the lowest threshold. `read` gives a
    /// counter's successes, or those with its failures.
    pub(super) fn next_due(&self, ops: &[Op], read: impl Fn(CounterId, bool) -> u64) -> Option<OpId> {
        let mut counter = self.first?;
        loop {
            let waiting = &self.counters[counter.index()];
            let due = |with_errors: bool| {
                waiting.work[usize::from(with_errors)].first().filter(|id| ops[*id].order <= read(counter, with_errors))
            };
            if let Some(id) = due(false).into_iter().chain(due(true)).min_by_key(|id| ops[*id].order) {
                return Some(id);
            }
            counter = waiting.next??;
        }
    }

    /// Takes the counters with no work left out of the chain.
    pub(super) fn prune(&mut self) {
        let mut next = self.first.take();
        while let Some(counter) = next {
            let waiting = &mut self.counters[counter.index()];
            next = waiting.next.take().flatten();
            if waiting.has_work() {
                waiting.next = Some(self.first.replace(counter));
            }
        }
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
            assert_eq!(triggers.next_due(&ops, |_, with_errors| 2 + u64::from(with_errors)), Some(ids[at]));
            triggers.remove(&mut ops, ids[at]);
        }
        assert_eq!(triggers.next_due(&ops, |_, _| 2), None);
        triggers.remove(&mut ops, ids[3]);
        triggers.prune();
        assert!(!triggers.may_have_work());
    }
}
