//! Keeping long [`List`]s in order.

use super::{List, Op, OpId};
use crate::Storage;
use crate::table::{Aid, Branch, PerOperation, Tree};

/// Finds an operation's place in a sorted list in logarithmic time, on average. One serves many lists, each under a
/// number of its own, if no operation is in two of them.
///
/// Its tree has only the operations that an insert has had to walk past, so lists that grow at their ends cost nothing.
/// Whoever takes an operation out of such a list must have it [forgotten](Self::forget).
pub(crate) struct Sorter<S: Storage>(Aid<S, Tree<OpId, PerOperation<S, Branch<OpId>>>>);

impl<S: Storage> Sorter<S> {
    pub(crate) const fn new() -> Self {
        Self(Aid::new(Tree::new()))
    }

    /// Inserts after the last operation whose `order` is no higher.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    #[cfg_attr(target_os = "none", inline)]
    pub(crate) fn insert<const THREAD: usize>(
        &mut self,
        ops: &mut [Op],
        list: &mut List<THREAD>,
        number: u32,
        id: OpId,
    ) {
        match self.0.get() {
            None => list.insert_in_order(ops, id),
            Some(_) if list.last().is_none_or(|last| ops[last].order <= ops[id].order) => list.push_back(ops, id),
            Some(_) => self.insert_within(ops, list, number, id),
        }
    }

    #[cold]
    fn insert_within<const THREAD: usize>(&mut self, ops: &mut [Op], list: &mut List<THREAD>, number: u32, id: OpId) {
        let (Some(tree), order) = (self.0.get_mut(), ops[id].order) else { return };
        let nearest = tree.last_up_to((number, order));
        let mut in_tree = nearest.map(|(id, _)| id);
        let mut previous = nearest.filter(|(_, group)| *group == number).map(|(id, _)| id);
        while let Some(next) = previous.map_or(list.first(), |id| List::<THREAD>::after(ops, id))
            && ops[next].order <= order
        {
            // With no memory for it, the next insert walks past it again.
            if tree.insert_after(in_tree, next, (number, ops[next].order)) {
                in_tree = Some(next);
            }
            previous = Some(next);
        }
        list.insert_after(ops, previous, id);
    }

    #[inline(always)]
    pub(crate) fn forget(&mut self, id: OpId) {
        if let Some(tree) = self.0.get_mut().filter(|tree| tree.any().is_some()) {
            core::hint::cold_path();
            tree.remove(id);
        }
    }

    /// The lists have changed their numbers.
    #[inline(always)]
    pub(crate) fn forget_all(&mut self) {
        while let Some(id) = self.0.get().and_then(Tree::any) {
            self.forget(id);
        }
    }
}
