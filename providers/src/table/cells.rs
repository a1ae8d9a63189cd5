//! Chains of small blocks, for the bytes that the engine has to copy.

use super::NIL;
use crate::{CELL, Store};

pub(crate) struct Cell {
    next: u32,
    bytes: [u8; CELL],
}

/// A position in a chain.
#[derive(Clone, Copy)]
pub(crate) struct Cursor {
    cell: u32,
    offset: u32,
}

impl Cursor {
    pub(crate) const fn at_start(chain: u32) -> Self {
        Self { cell: chain, offset: 0 }
    }
}

pub(crate) struct Cells<S> {
    cells: S,
    /// One more than the first free cell, so that an empty pool is all zeroes.
    free: u32,
    pub(crate) in_use: u32,
}

impl<S: Store<Cell>> Cells<S> {
    pub(crate) const fn new() -> Self {
        Self { cells: S::EMPTY, free: 0, in_use: 0 }
    }

    /// A chain of `count` cells, or `None` if there is no memory. An empty chain is [`NIL`].
    pub(crate) fn take(&mut self, count: u32) -> Option<u32> {
        let mut chain = NIL;
        for _ in 0..count {
            if self.free == 0 {
                if !self.cells.try_push(Cell { next: NIL, bytes: [0; CELL] }) {
                    self.give_back(chain);
                    return None;
                }
                self.free = self.cells.len() as u32;
            }
            let cell = self.free - 1;
            self.free = core::mem::replace(&mut self.cells[cell as usize].next, chain).wrapping_add(1);
            self.in_use += 1;
            chain = cell;
        }
        Some(chain)
    }

    /// Frees a chain, and says how long it was.
    pub(crate) fn give_back(&mut self, mut chain: u32) -> u32 {
        let mut count = 0;
        while let Some(cell) = self.cells.get_mut(chain as usize) {
            let next = core::mem::replace(&mut cell.next, self.free.wrapping_sub(1));
            self.free = chain + 1;
            chain = next;
            count += 1;
        }
        self.in_use -= count;
        count
    }

    /// The bytes from `at` to the end of its cell, but no more than `most`.
    pub(crate) fn piece(&mut self, at: Cursor, most: usize) -> &mut [u8] {
        let Some(cell) = self.cells.get_mut(at.cell as usize) else { return &mut [] };
        let rest = &mut cell.bytes[at.offset as usize..];
        let len = rest.len().min(most);
        &mut rest[..len]
    }

    /// Like [`Cells::piece`], for reading, and moves on past it.
    pub(crate) fn take_piece(&self, at: &mut Cursor, most: usize) -> &[u8] {
        let rest = &self.cells[at.cell as usize].bytes[at.offset as usize..];
        let piece = &rest[..rest.len().min(most)];
        self.advance(at, piece.len());
        piece
    }

    /// Moves on by at most one piece.
    pub(crate) fn advance(&self, at: &mut Cursor, count: usize) {
        at.offset += count as u32;
        if at.offset as usize == CELL {
            *at = Cursor::at_start(self.cells[at.cell as usize].next);
        }
    }

    /// Visits the next `len` bytes piece by piece, with each piece's offset from the first.
    pub(crate) fn walk(&mut self, at: &mut Cursor, len: usize, mut visit: impl FnMut(usize, &mut [u8])) {
        let mut done = 0;
        while done < len {
            let piece = self.piece(*at, len - done);
            let count = piece.len();
            assert!(count > 0, "a chain is shorter than its contents");
            visit(done, piece);
            self.advance(at, count);
            done += count;
        }
    }
}
