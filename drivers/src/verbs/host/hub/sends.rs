//! The shared send buffers. A link has one from a send until the peer's device has acknowledged it.
//!
//! Links to dead peers keep theirs for seconds. So a link's first buffer is apart from its further ones, of which it
//! gets no more than are left for the others.

use std::io;
use std::sync::Arc;

use super::slab::Slab;
use crate::verbs::device::{Device, Piece};

const STEP: u32 = 8;
/// How many buffers all links together may have beyond their first.
const FURTHER: u32 = 32;
/// There are first buffers for this many links, and for half of all.
const FIRST: u32 = 16;

pub(super) struct Sends {
    slab: Slab,
    free: Vec<Piece>,
    count: u32,
    further: u32,
}

impl Sends {
    pub(super) fn new(device: &Arc<dyn Device>) -> io::Result<Self> {
        let mut slab = Slab::new(device);
        Ok(Self { free: slab.grow(STEP)?.collect(), slab, count: STEP, further: 0 })
    }

    pub(super) fn has_free(&self) -> bool {
        !self.free.is_empty()
    }

    /// A buffer for one of `links`, which has `held` already.
    pub(super) fn take(&mut self, held: usize, links: u32) -> Option<Piece> {
        if held > (FURTHER - self.further) as usize {
            return None;
        }
        if self.free.is_empty() && self.count < FURTHER + FIRST + links / 2 && !self.slab.is_pausing() {
            self.free.extend(self.slab.grow(STEP).ok()?);
            self.count += STEP;
        }
        // If the pool cannot grow, its last buffers are for links that have none.
        if held > 0 && self.free.len() <= STEP as usize / 2 && self.slab.is_pausing() {
            return None;
        }
        self.free.pop().inspect(|_| self.further += u32::from(held > 0))
    }

    /// Takes a buffer back from a link that still has `held` others.
    pub(super) fn put(&mut self, buffer: Piece, held: usize) {
        self.further -= u32::from(held > 0);
        self.free.push(buffer);
    }
}
