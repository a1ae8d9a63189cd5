//! A hash index over items that live in another table.

use super::NIL;
use crate::Store;

/// Spreads every bit of `value` over the low bits of the result.
#[inline]
pub(crate) fn mix(value: u64) -> u32 {
    ((value ^ (value >> 32)).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as u32
}

/// Node `n` is both item `n`'s place in a chain and the head of bucket `n`.
#[derive(Clone, Copy)]
pub(crate) struct Node {
    hash: u32,
    next: u32,
    head: u32,
    is_member: bool,
}

pub(crate) struct Index<S> {
    nodes: S,
}

impl<S: Store<Node>> Index<S> {
    pub(crate) const fn new() -> Self {
        Self { nodes: S::EMPTY }
    }

    fn bucket(&self, hash: u32) -> usize {
        hash as usize & ((1 << self.nodes.len().max(1).ilog2()) - 1)
    }

    fn chain(&mut self, item: u32) {
        let bucket = self.bucket(self.nodes[item as usize].hash);
        self.nodes[item as usize].next = core::mem::replace(&mut self.nodes[bucket].head, item);
    }

    /// `false` if there is no memory.
    pub(crate) fn insert(&mut self, item: u32, hash: u32) -> bool {
        while self.nodes.len() <= item as usize {
            if !self.nodes.try_push(Node { hash: 0, next: NIL, head: NIL, is_member: false }) {
                return false;
            }
            if self.nodes.len().is_power_of_two() {
                self.rehash();
            }
        }
        let node = &mut self.nodes[item as usize];
        (node.hash, node.is_member) = (hash, true);
        self.chain(item);
        true
    }

    fn rehash(&mut self) {
        self.nodes.iter_mut().for_each(|node| node.head = NIL);
        for item in 0..self.nodes.len() {
            if self.nodes[item].is_member {
                self.chain(item as u32);
            }
        }
    }

    pub(crate) fn remove(&mut self, item: u32) {
        let Node { hash, next, .. } = self.nodes[item as usize];
        self.nodes[item as usize].is_member = false;
        let bucket = self.bucket(hash);
        let mut at = self.nodes[bucket].head;
        if at == item {
            self.nodes[bucket].head = next;
            return;
        }
        while self.nodes[at as usize].next != item {
            at = self.nodes[at as usize].next;
        }
        self.nodes[at as usize].next = next;
    }

    /// The first item with this hash that `is_wanted`.
    pub(crate) fn find(&self, hash: u32, mut is_wanted: impl FnMut(u32) -> bool) -> Option<u32> {
        let mut at = self.nodes.get(self.bucket(hash))?.head;
        while let Some(node) = self.nodes.get(at as usize) {
            if node.hash == hash && is_wanted(at) {
                return Some(at);
            }
            at = node.next;
        }
        None
    }
}
