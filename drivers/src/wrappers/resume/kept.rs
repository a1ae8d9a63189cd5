//! The bytes that a link has taken and its peer has not acknowledged.

use std::collections::VecDeque;
use std::sync::Arc;

use super::store::{Chunk, FLOOR, LARGE, SMALL, Store};

pub(super) struct Kept {
    /// Full ones, then at most one that is partly filled, then empty ones.
    chunks: VecDeque<Chunk>,
    /// How many are full.
    full: usize,
    len: usize,
    /// The size of all the chunks.
    held: usize,
    store: Arc<Store>,
}

impl Kept {
    pub(super) fn new(store: Arc<Store>) -> Self {
        Self { chunks: VecDeque::new(), full: 0, len: 0, held: 0, store }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// Whether the budget leaves it nothing but its floor.
    pub(super) fn is_at_floor(&self) -> bool {
        self.held <= FLOOR && self.store.is_short()
    }

    /// Whether it has about half of what it could have, and that is less than twice `gap`.
    pub(super) fn is_filling(&self, gap: usize) -> bool {
        let limit = self.store.limit();
        limit < 2 * gap && 3 * self.len > limit
    }

    /// Makes room for up to `wanted` bytes, and says for how many.
    #[inline]
    pub(super) fn reserve(&mut self, wanted: usize) -> usize {
        let has_room = self.chunks.get_mut(self.full).is_some_and(|chunk| chunk.room().len() >= wanted);
        if has_room { wanted } else { self.grow(wanted) }
    }

    fn grow(&mut self, wanted: usize) -> usize {
        let mut room: usize = self.chunks.range_mut(self.full..).map(|chunk| chunk.room().len()).sum();
        while room < wanted {
            let take = |size| Some((self.store.take(size, self.held)?, size));
            let large = if self.len + wanted > 2 * SMALL { take(LARGE) } else { None };
            let Some((chunk, size)) = large.or_else(|| take(SMALL)) else { return room };
            self.chunks.push_back(chunk);
            (self.held, room) = (self.held + size, room + size);
        }
        wanted
    }

    /// Appends bytes that room was reserved for.
    #[inline]
    pub(super) fn push(&mut self, mut bytes: &[u8]) {
        self.len += bytes.len();
        while !bytes.is_empty() {
            let chunk = &mut self.chunks[self.full];
            bytes = &bytes[chunk.push(bytes, &[])..];
            self.full += usize::from(chunk.room().is_empty());
        }
    }

    /// Drops the first `count` bytes.
    #[inline]
    pub(super) fn release(&mut self, mut count: usize) {
        self.len -= count;
        while count > 0 {
            let first = &mut self.chunks[0];
            let part = count.min(first.bytes().len());
            first.consume(part);
            count -= part;
            if first.is_empty() && self.full > 0 {
                self.full -= 1;
                self.give_back_first();
            }
        }
    }

    fn give_back_first(&mut self) {
        self.held -= self.chunks.pop_front().map_or(0, |chunk| self.store.give_back(chunk));
    }

    /// The run that starts `offset` bytes in.
    pub(super) fn run_at(&self, mut offset: usize) -> &[u8] {
        for chunk in &self.chunks {
            match chunk.bytes().get(offset..) {
                Some(run @ [_, ..]) => return run,
                _ => offset -= chunk.bytes().len(),
            }
        }
        &[]
    }

    /// Moves the last few bytes of a link that is going idle into one small chunk.
    pub(super) fn shrink(&mut self) {
        if self.held <= SMALL || self.len >= SMALL {
            return;
        }
        let Some(mut small) = self.store.take(SMALL, 0) else { return };
        while let Some(chunk) = self.chunks.front() {
            small.push(chunk.bytes(), &[]);
            self.give_back_first();
        }
        (self.chunks, self.full, self.held) = ([small].into(), 0, SMALL);
    }
}

impl Drop for Kept {
    fn drop(&mut self) {
        while !self.chunks.is_empty() {
            self.give_back_first();
        }
    }
}
