//! Finding an operation by its context.

use super::{Op, OpId};
use crate::Storage;
use crate::table::{Id, Index, Node, PerOperation, mix};

/// An index that is kept only while it is used, so that a program which cancels nothing pays nothing.
///
/// Making it takes a pass over the records. It then follows the posts, and lapses after as many of them as there are
/// records, with no search. So each pass is spread over that many posts. A record that is freed stays in the index
/// until it is used again, or a search meets it.
pub(super) struct Contexts<S: Storage> {
    index: Index<PerOperation<S, Node<OpId>>>,
    /// The record of the latest post, which is not in the index yet.
    latest: Option<OpId>,
    /// The posts until it lapses.
    lease: usize,
}

impl<S: Storage> Contexts<S> {
    pub(super) const fn new() -> Self {
        Self { index: Index::new(), latest: None, lease: 0 }
    }

    /// Whether it must hear of each post.
    pub(super) fn is_kept(&self) -> bool {
        self.lease > 0
    }

    /// The next post will take this record.
    pub(super) fn expect(&mut self, ops: &[Op], next: Option<OpId>) {
        let is_whole = core::mem::replace(&mut self.latest, next).is_none_or(|id| self.enter(ops, id));
        self.lease = if is_whole { self.lease.saturating_sub(1) } else { 0 };
    }

    /// Makes the index whole; `false` if there is no memory for it.
    pub(super) fn renew(&mut self, ops: &[Op]) -> bool {
        let is_whole = match self.latest.take() {
            latest if self.is_kept() => latest.is_none_or(|id| self.enter(ops, id)),
            _ => (0..ops.len()).rev().all(|index| self.enter(ops, OpId::at(index))),
        };
        self.lease = if is_whole { ops.len() } else { 0 };
        is_whole
    }

    fn enter(&mut self, ops: &[Op], id: OpId) -> bool {
        ops[id].context().is_none_or(|context| self.index.insert(id, mix(context)))
    }

    /// To follow a [renewal](Self::renew).
    pub(super) fn find(&mut self, ops: &[Op], context: u64, is_wanted: impl Fn(&Op) -> bool) -> Option<OpId> {
        let ends_search = |id: OpId| ops[id].context().is_none_or(|its| its == context && is_wanted(&ops[id]));
        loop {
            let id = self.index.find(mix(context), ends_search)?;
            if ops[id].context().is_some() {
                return Some(id);
            }
            self.index.remove(id);
        }
    }
}
