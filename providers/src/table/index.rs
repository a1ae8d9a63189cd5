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
    is_member: bool,
}

pub(crate) struct Index<S> {
    nodes: S,
}

impl<I: Id, S: Store<Node<I>> + core::ops::Deref<Target = [Node<I>]>> Index<S> {
    pub(crate) const fn new() -> Self {
        Self { nodes: S::EMPTY }
    }

    fn bucket(&self, hash: u32) -> usize {
        hash as usize & ((1 << self.nodes.len().max(1).ilog2()) - 1)
    }

    fn chain(&mut self, item: I) {
        let bucket = self.bucket(self.nodes[item.index()].hash);
        self.nodes[item.index()].next = self.nodes[bucket].head.replace(item);
    }

    /// `false` if there is no memory.
    pub(crate) fn insert(&mut self, item: I, hash: u32) -> bool {
        while self.nodes.len() <= item.index() {
            if !self.nodes.try_push(Node { hash: 0, next: None, head: None, is_member: false }) {
                return false;
            }
            if self.nodes.len().is_power_of_two() {
                self.rehash();
            }
        }
        let node = &mut self.nodes[item.index()];
        (node.hash, node.is_member) = (hash, true);
        self.chain(item);
        true
    }

    fn rehash(&mut self) {
        self.nodes.iter_mut().for_each(|node| node.head = None);
        for item in I::below(self.nodes.len()) {
            if self.nodes[item.index()].is_member {
                self.chain(item);
            }
        }
    }

    pub(crate) fn remove(&mut self, item: I) {
        let Node { hash, next, .. } = self.nodes[item.index()];
        self.nodes[item.index()].is_member = false;
        let bucket = self.bucket(hash);
        let mut at = &mut self.nodes[bucket].head;
        while *at != Some(item) {
            let index = index_of(*at);
            at = &mut self.nodes[index].next;
        }
        *at = next;
    }

    /// The first item with this hash that `is_wanted`.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(crate) fn find(&self, hash: u32, mut is_wanted: impl FnMut(I) -> bool) -> Option<I> {
        let mut at = self.nodes.get(self.bucket(hash))?.head?;
        while self.nodes[at.index()].hash != hash || !is_wanted(at) {
            at = self.nodes[at.index()].next?;
        }
        Some(at)
    }
}
