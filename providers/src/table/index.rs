//! A hash index over items that live in another table.

use super::{Id, index_of};
use crate::Store;

/// Spreads every bit of `value` over the low bits of the result.
#[inline]
pub(crate) fn mix(value: u64) -> u32 {
    ((value ^ (value >> 32)).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as u32
}

/// Node `n` is both item `n`'s place in a chain and the head of bucket `n`.
#[derive(Clone, Copy)]
pub(crate) struct Node<I> {
    hash: u32,
    next: Option<I>,
    head: Option<I>,
    /// The item itself while it is not in the index.
    previous: Option<I>,
}

pub(crate) struct Index<S> {
    nodes: S,
}

impl<I: Id, S: Store<Node<I>> + core::ops::Deref<Target = [Node<I>]>> Index<S> {
    /// So few items are not chained, and a search asks about each.
    const WALKS: bool = S::MOST <= 4;

    pub(crate) const fn new() -> Self {
        Self { nodes: S::EMPTY }
    }

    fn bucket(&self, hash: u32) -> usize {
        hash as usize & ((1 << self.nodes.len().max(1).ilog2()) - 1)
    }

    fn chain(&mut self, item: I) {
        let bucket = self.bucket(self.nodes[item.index()].hash);
        let next = self.nodes[bucket].head.replace(item);
        let node = &mut self.nodes[item.index()];
        (node.previous, node.next) = (None, next);
        self.set_previous(next, Some(item));
    }

    fn set_previous(&mut self, item: Option<I>, previous: Option<I>) {
        if let Some(node) = self.nodes.get_mut(index_of(item)) {
            node.previous = previous;
        }
    }

    /// An item that is there already gets the new hash. `false` if there is no memory.
    pub(crate) fn insert(&mut self, item: I, hash: u32) -> bool {
        while self.nodes.len() <= item.index() {
            let previous = Some(I::at(self.nodes.len()));
            if !self.nodes.try_push(Node { hash: 0, next: None, head: None, previous }) {
                return false;
            }
            if !Self::WALKS && self.nodes.len().is_power_of_two() {
                self.rehash();
            }
        }
        if Self::WALKS {
            self.nodes[item.index()].previous = None;
            return true;
        }
        self.remove(item);
        self.nodes[item.index()].hash = hash;
        self.chain(item);
        true
    }

    fn rehash(&mut self) {
        self.nodes.iter_mut().for_each(|node| node.head = None);
        for item in I::below(self.nodes.len()) {
            if self.nodes[item.index()].previous != Some(item) {
                self.chain(item);
            }
        }
    }

    pub(crate) fn remove(&mut self, item: I) {
        let node = &mut self.nodes[item.index()];
        let (hash, next, previous) = (node.hash, node.next, node.previous.replace(item));
        if Self::WALKS || previous == Some(item) {
            return;
        }
        let bucket = self.bucket(hash);
        match self.nodes.get_mut(index_of(previous)) {
            Some(node) => node.next = next,
            None => self.nodes[bucket].head = next,
        }
        self.set_previous(next, previous);
    }

    /// The first item with this hash that `is_wanted`.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(crate) fn find(&self, hash: u32, mut is_wanted: impl FnMut(I) -> bool) -> Option<I> {
        if Self::WALKS {
            return I::below(self.nodes.len())
                .find(|item| self.nodes[item.index()].previous.is_none() && is_wanted(*item));
        }
        let mut at = self.nodes.get(self.bucket(hash))?.head?;
        while self.nodes[at.index()].hash != hash || !is_wanted(at) {
            at = self.nodes[at.index()].next?;
        }
        Some(at)
    }
}
