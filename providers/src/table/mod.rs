//! The containers that the engine builds over its [`Storage`](crate::Storage).

mod aid;
mod cells;
mod id;
mod index;
mod slab;
mod tree;

pub(crate) use aid::Aid;
pub(crate) use cells::{Cell, CellId, Cells, Cursor};
pub(crate) use id::{Id, ids, index_of};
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
