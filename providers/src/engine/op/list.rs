//! Lists that run through the operations themselves. Each operation can be in one list of each thread.

use super::{Op, OpId};

/// The list that an operation's [stage](super::Stage) names.
pub(crate) const MAIN: usize = 0;
/// Unexpected messages in arrival order, withheld messages, or sends with a time-out.
pub(crate) const ORDER: usize = 1;
/// The unexpected messages of one peer.
pub(crate) const FROM_PEER: usize = 2;
/// The first of two more hash tables of unexpected messages, which firmware does not have.
pub(crate) const VIEWS: usize = 3;
pub(super) const THREADS: usize = if cfg!(target_os = "none") { VIEWS } else { VIEWS + 2 };

#[derive(Clone, Copy)]
pub(super) struct Links {
    previous: Option<OpId>,
    pub(super) next: Option<OpId>,
}

impl Links {
    pub(super) const NONE: Self = Self { previous: None, next: None };
}

/// The head is `next`, and the tail `previous`.
#[derive(Clone, Copy)]
pub(crate) struct List<const THREAD: usize>(Links);

/// A list of any thread, to be read.
#[derive(Clone, Copy)]
pub(crate) struct Chain {
    next: Option<OpId>,
    thread: usize,
}

impl Chain {
    #[inline]
    pub(crate) fn next(&mut self, ops: &[Op]) -> Option<OpId> {
        self.next.inspect(|id| self.next = ops[*id].links[self.thread].next)
    }
}

/// The thread is an argument here, so that firmware has one copy of this code.
impl Links {
    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn set_next(&mut self, ops: &mut [Op], thread: usize, id: Option<OpId>, next: Option<OpId>) {
        match id {
            Some(id) => ops[id].links[thread].next = next,
            None => self.next = next,
        }
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn join(&mut self, ops: &mut [Op], thread: usize, previous: Option<OpId>, next: Option<OpId>) {
        self.set_next(ops, thread, previous, next);
        match next {
            Some(next) => ops[next].links[thread].previous = previous,
            None => self.previous = previous,
        }
    }

    fn insert_after(&mut self, ops: &mut [Op], thread: usize, previous: Option<OpId>, id: OpId) {
        let next = previous.map_or(self.next, |previous| ops[previous].links[thread].next);
        self.join(ops, thread, previous, Some(id));
        self.join(ops, thread, Some(id), next);
    }

    fn insert_in_order(&mut self, ops: &mut [Op], thread: usize, id: OpId) {
        let is_later = |other: &OpId| ops[*other].order > ops[id].order;
        let mut previous = self.previous.filter(|_| !self.next.is_some_and(|head| is_later(&head)));
        while let Some(later) = previous.filter(is_later) {
            previous = ops[later].links[thread].previous;
        }
        self.insert_after(ops, thread, previous, id);
    }
}

impl<const THREAD: usize> List<THREAD> {
    pub(crate) const EMPTY: Self = Self(Links::NONE);

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.0.next.is_none()
    }

    #[inline]
    pub(crate) fn first(&self) -> Option<OpId> {
        self.0.next
    }

    #[inline]
    pub(crate) fn last(&self) -> Option<OpId> {
        self.0.previous
    }

    #[inline]
    pub(crate) fn chain(self) -> Chain {
        Chain { next: self.first(), thread: THREAD }
    }

    /// What follows an operation that is in a list of this thread.
    #[inline]
    pub(crate) fn after(ops: &[Op], id: OpId) -> Option<OpId> {
        ops[id].links[THREAD].next
    }

    #[inline]
    pub(crate) fn iter(self, ops: &[Op]) -> impl Iterator<Item = OpId> {
        let mut next = self.first();
        core::iter::from_fn(move || next.inspect(|id| next = Self::after(ops, *id)))
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(crate) fn push_back(&mut self, ops: &mut [Op], id: OpId) {
        let previous = self.0.previous.replace(id);
        ops[id].links[THREAD] = Links { previous, next: None };
        self.0.set_next(ops, THREAD, previous, Some(id));
    }

    pub(crate) fn push_front(&mut self, ops: &mut [Op], id: OpId) {
        self.0.insert_after(ops, THREAD, None, id);
    }

    pub(crate) fn insert_after(&mut self, ops: &mut [Op], previous: Option<OpId>, id: OpId) {
        self.0.insert_after(ops, THREAD, previous, id);
    }

    /// Inserts after the last operation whose `order` is no higher, by a walk. A long list needs a [`Sorter`](super::Sorter).
    #[inline]
    pub(crate) fn insert_in_order(&mut self, ops: &mut [Op], id: OpId) {
        if cfg!(not(target_os = "none")) && self.0.previous.is_none_or(|last| ops[last].order <= ops[id].order) {
            return self.push_back(ops, id);
        }
        self.0.insert_in_order(ops, THREAD, id);
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(crate) fn remove(&mut self, ops: &mut [Op], id: OpId) {
        let Links { previous, next } = ops[id].links[THREAD];
        self.0.join(ops, THREAD, previous, next);
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(crate) fn remove_first(&mut self, ops: &mut [Op], first: OpId) {
        debug_assert_eq!(Some(first), self.first());
        self.0.join(ops, THREAD, None, Self::after(ops, first));
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(crate) fn pop_front(&mut self, ops: &mut [Op]) -> Option<OpId> {
        self.first().inspect(|first| self.remove_first(ops, *first))
    }
}
