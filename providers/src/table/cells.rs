//! Chains of small blocks, for the bytes that the engine has to copy.

use super::{Id, Number, ids, index_of, push};
use crate::{CELL, Store};

ids! {
    /// A cell, or the chain that starts with it.
    pub(crate) CellId,
}

pub(crate) struct Cell {
    next: Option<CellId>,
    bytes: [u8; CELL],
}

/// A position in a chain.
#[derive(Clone, Copy)]
pub(crate) struct Cursor {
    cell: Option<CellId>,
    offset: Number,
}

impl Cursor {
    pub(crate) const fn at_start(chain: Option<CellId>) -> Self {
        Self { cell: chain, offset: 0 }
    }
}

pub(crate) struct Cells<S> {
    cells: S,
    free: Option<CellId>,
    in_use: u32,
}

impl<S: Store<Cell>> Cells<S> {
    pub(crate) const fn new() -> Self {
        Self { cells: S::EMPTY, free: None, in_use: 0 }
    }

    pub(crate) fn in_use(&self) -> u32 {
        self.in_use
    }

    /// A chain of `count` cells, or `None` if there is no memory.
    pub(crate) fn take(&mut self, count: u32) -> Option<Option<CellId>> {
        let mut chain = None;
        for _ in 0..count {
            let cell = self.free.unwrap_or(CellId::at(self.cells.len()));
            if self.free.is_none() && !push(&mut self.cells, Cell { next: None, bytes: [0; CELL] }) {
                self.give_back(chain);
                return None;
            }
            self.free = core::mem::replace(&mut self.cells[cell.index()].next, chain.replace(cell));
            self.in_use += 1;
        }
        Some(chain)
    }

    /// Frees a chain, and says how long it was.
    pub(crate) fn give_back(&mut self, mut chain: Option<CellId>) -> u32 {
        let mut count = 0;
        while let Some(cell) = self.cells.get_mut(index_of(chain)) {
            chain = core::mem::replace(&mut cell.next, core::mem::replace(&mut self.free, chain));
            count += 1;
        }
        self.in_use -= count;
        count
    }

    /// The bytes from `at` to the end of its cell, but no more than `most`.
    pub(crate) fn piece(&self, at: Cursor, most: usize) -> &[u8] {
        let rest = self.cells.get(index_of(at.cell)).map_or(&[][..], |cell| &cell.bytes[at.offset as usize..]);
        &rest[..rest.len().min(most)]
    }

    /// Moves on by at most one piece.
    pub(crate) fn advance(&self, at: &mut Cursor, count: usize) {
        at.offset += count as Number;
        if at.offset as usize == CELL {
            *at = Cursor::at_start(self.cells[index_of(at.cell)].next);
        }
    }

    /// Visits the next `len` bytes piece by piece, with each piece's offset from the first.
    pub(crate) fn walk(&mut self, at: &mut Cursor, len: usize, mut visit: impl FnMut(usize, &mut [u8])) {
        let mut done = 0;
        while done < len {
            let rest = &mut self.cells[index_of(at.cell)].bytes[at.offset as usize..];
            let count = rest.len().min(len - done);
            visit(done, &mut rest[..count]);
            self.advance(at, count);
            done += count;
        }
    }
}
