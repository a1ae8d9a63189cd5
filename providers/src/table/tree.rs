//! An ordered index over items that live in another table.

use super::{Id, grow_to, index_of, mix};
use crate::Store;

const LEFT: usize = 0;
const RIGHT: usize = 1;

/// A group, and a place in it.
pub(crate) type Key = (u32, u64);

/// Branch `n` is item `n`'s place in the tree.
pub(crate) struct Branch<I> {
    place: u64,
    group: u32,
    parent: Option<I>,
    children: [Option<I>; 2],
}

/// A treap: in the order of its keys from left to right, and of a hash of its items from the root down. So its depth is
/// logarithmic in whatever order keys come, and a change makes fewer than two rotations on average.
pub(crate) struct Tree<I, S> {
    branches: S,
    root: Option<I>,
}

fn weight(item: impl Id) -> u32 {
    mix(item.number().into())
}

impl<I: Id, S: Store<Branch<I>>> Tree<I, S> {
    pub(crate) const fn new() -> Self {
        Self { branches: S::EMPTY, root: None }
    }

    #[inline(always)]
    pub(crate) fn any(&self) -> Option<I> {
        self.root
    }

    fn branch(&mut self, item: I) -> &mut Branch<I> {
        &mut self.branches[item.index()]
    }

    /// The last item whose key is no higher, and its group.
    pub(crate) fn last_up_to(&self, key: Key) -> Option<(I, u32)> {
        let (mut at, mut last) = (self.root, None);
        while let Some(branch) = self.branches.get(index_of(at)) {
            if (branch.group, branch.place) <= key {
                (last, at) = (at, branch.children[RIGHT]);
            } else {
                at = branch.children[LEFT];
            }
        }
        last.map(|item| (item, self.branches[item.index()].group))
    }

    /// Puts an item straight after `previous`, or first, which is where its key must belong. `false` if there is no memory.
    pub(crate) fn insert_after(&mut self, previous: Option<I>, item: I, (group, place): Key) -> bool {
        let leaf = || Branch { place, group, parent: None, children: [None; 2] };
        let Some(branch) = grow_to(&mut self.branches, item.index(), leaf) else { return false };
        *branch = leaf();
        let (mut parent, mut side) = (previous, RIGHT);
        while let Some(child) = *self.below(parent, side) {
            (parent, side) = (Some(child), LEFT);
        }
        self.attach(parent, side, Some(item));
        while self.branch(item).parent.is_some_and(|parent| weight(parent) < weight(item)) {
            self.lift(item);
        }
        true
    }

    /// Does nothing if the item is not in the tree.
    pub(crate) fn remove(&mut self, item: I) {
        if self.root != Some(item) && self.branches.get(item.index()).is_none_or(|branch| branch.parent.is_none()) {
            return;
        }
        while let [Some(left), Some(right)] = self.branch(item).children {
            self.lift(if weight(left) > weight(right) { left } else { right });
        }
        let ([left, right], side) = (self.branch(item).children, self.side_of(item));
        let parent = self.branch(item).parent.take();
        self.attach(parent, side, left.or(right));
    }

    fn below(&mut self, parent: Option<I>, side: usize) -> &mut Option<I> {
        match parent {
            Some(parent) => &mut self.branch(parent).children[side],
            None => &mut self.root,
        }
    }

    fn side_of(&mut self, item: I) -> usize {
        let parent = self.branch(item).parent;
        usize::from(*self.below(parent, RIGHT) == Some(item))
    }

    fn attach(&mut self, parent: Option<I>, side: usize, child: Option<I>) {
        *self.below(parent, side) = child;
        child.into_iter().for_each(|child| self.branch(child).parent = parent);
    }

    /// Has an item change places with its parent.
    fn lift(&mut self, item: I) {
        let Some(parent) = self.branch(item).parent else { return };
        let (side, upper_side) = (self.side_of(item), self.side_of(parent));
        let (inner, upper) = (self.branch(item).children[1 - side], self.branch(parent).parent);
        self.attach(Some(parent), side, inner);
        self.attach(Some(item), 1 - side, Some(parent));
        self.attach(upper, upper_side, Some(item));
    }
}
