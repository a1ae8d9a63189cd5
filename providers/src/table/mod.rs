//! The containers that the engine builds over its [`Storage`](crate::Storage).

mod cells;
mod index;
mod slab;

pub(crate) use cells::{Cell, Cells, Cursor};
pub(crate) use index::{Index, Node, mix};
pub(crate) use slab::{Slab, Slot};

/// The absent index.
pub(crate) const NIL: u32 = u32::MAX;
