//! Lists that are threaded through the operations themselves.

use super::op::{Op, OpId};

/// The list that an operation's stage puts it in.
pub(super) const MAIN: usize = 0;
/// Unexpected messages in arrival order, claimed messages, or sends with a time-out.
pub(super) const ORDER: usize = 1;
/// The unexpected messages of one peer.
pub(super) const FROM_PEER: usize = 2;

#[derive(Clone, Copy)]
pub(super) struct Neighbours {
    previous: OpId,
    pub(super) next: OpId,
}

impl Neighbours {
    pub(super) const NONE: Self = Self { previous: OpId::NONE, next: OpId::NONE };
}

#[derive(Clone, Copy)]
pub(super) struct List<const THREAD: usize> {
    pub(super) head: OpId,
    tail: OpId,
}

impl<const THREAD: usize> List<THREAD> {
    pub(super) const EMPTY: Self = Self { head: OpId::NONE, tail: OpId::NONE };

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.head == OpId::NONE
    }

    #[inline]
    pub(super) fn first(&self) -> Option<OpId> {
        self.head.get()
    }

    #[inline]
    pub(super) fn iter(self, ops: &[Op]) -> impl Iterator<Item = OpId> {
        let mut at = self.head;
        core::iter::from_fn(move || {
            let next = ops.get(at.0 as usize)?.threads[THREAD].next;
            Some(core::mem::replace(&mut at, next))
        })
    }

    /// An absent neighbour is past the end of the table, so one check serves for both.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn join(&mut self, ops: &mut [Op], previous: OpId, next: OpId) {
        match ops.get_mut(previous.0 as usize) {
            Some(op) => op.threads[THREAD].next = next,
            None => self.head = next,
        }
        match ops.get_mut(next.0 as usize) {
            Some(op) => op.threads[THREAD].previous = previous,
            None => self.tail = previous,
        }
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(super) fn push_back(&mut self, ops: &mut [Op], id: OpId) {
        ops[id].threads[THREAD].next = OpId::NONE;
        self.join(ops, self.tail, id);
        self.tail = id;
    }

    pub(super) fn push_front(&mut self, ops: &mut [Op], id: OpId) {
        self.insert_after(ops, OpId::NONE, id);
    }

    fn insert_after(&mut self, ops: &mut [Op], previous: OpId, id: OpId) {
        let next = previous.get().map_or(self.head, |previous| ops[previous].threads[THREAD].next);
        self.join(ops, previous, id);
        self.join(ops, id, next);
    }

    /// Inserts after the last operation whose `order` is no higher.
    pub(super) fn insert_in_order(&mut self, ops: &mut [Op], id: OpId) {
        let mut previous = self.tail;
        if self.first().is_some_and(|head| ops[head].order > ops[id].order) {
            previous = OpId::NONE;
        }
        while previous.get().is_some_and(|previous| ops[previous].order > ops[id].order) {
            previous = ops[previous].threads[THREAD].previous;
        }
        self.insert_after(ops, previous, id);
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(super) fn remove(&mut self, ops: &mut [Op], id: OpId) {
        let Neighbours { previous, next } = ops[id].threads[THREAD];
        self.join(ops, previous, next);
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(super) fn remove_first(&mut self, ops: &mut [Op], first: OpId) {
        debug_assert_eq!(first, self.head);
        self.head = ops[first].threads[THREAD].next;
        match ops.get_mut(self.head.0 as usize) {
            Some(op) => op.threads[THREAD].previous = OpId::NONE,
            None => self.tail = OpId::NONE,
        }
    }
}
