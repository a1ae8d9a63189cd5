//! The containers that the engine builds over its [`Storage`](crate::Storage).

mod aid;
mod cells;
mod id;
mod index;
mod slab;
mod tree;

pub(crate) use aid::Aid;
pub(crate) use cells::{Cell, CellId, Cells, Cursor};
pub(crate) use id::{Id, MAX_ITEMS, Number, ids, index_of};
pub(crate) use index::{Index, Node, mix};
pub(crate) use slab::{Slab, Slot};
pub(crate) use tree::{Branch, Tree};

use crate::{Storage, Store};

pub(crate) type PerOperation<S, T> = <S as Storage>::Operations<T>;
pub(crate) type PerPeer<S, T> = <S as Storage>::Peers<T>;
pub(crate) type PerObject<S, T> = <S as Storage>::Objects<T>;
pub(crate) type PeerSlab<S, I, T> = Slab<I, T, PerPeer<S, Slot<T>>>;
pub(crate) type ObjectSlab<S, I, T> = Slab<I, T, PerObject<S, Slot<T>>>;
pub(crate) type EndpointSlab<S, I, T> = Slab<I, T, <S as Storage>::Endpoints<Slot<T>>>;
pub(crate) type CellsOf<S> = Cells<<S as Storage>::Cells<Cell>>;

/// The item at `index`, after filling the table up to there; `None` if there is no memory.
pub(crate) fn grow_to<T>(table: &mut impl Store<T>, index: usize, fill: impl Fn() -> T) -> Option<&mut T> {
    while table.len() <= index && table.try_push(fill()) {}
    table.get_mut(index)
}

/// Where the item is that an id of the engine's own names. In a table of one that is known, which saves much code.
#[inline(always)]
pub(crate) fn place_in<T, S: Store<T>>(_table: &S, id: impl Id) -> usize {
    debug_assert!(id.index() < S::MOST);
    if S::MOST == 1 { 0 } else { id.index() }
}

/// The length of a table, in a form that tells the optimiser if it cannot pass one.
#[inline(always)]
pub(crate) fn len_of<T, S: Store<T>>(table: &S) -> usize {
    if S::MOST == 1 { usize::from(!table.is_empty()) } else { table.len() }
}

/// Appends an item, if there is both memory and an id for it.
#[inline(always)]
pub(crate) fn push<T, S: Store<T>>(table: &mut S, item: T) -> bool {
    (S::MOST <= MAX_ITEMS || table.len() < MAX_ITEMS) && table.try_push(item)
}
