//! Objects that are found by id.

use core::marker::PhantomData;
use core::ops::{Index, IndexMut};

use super::{Id, len_of, place_in, push};
use crate::{SetupError, Store};

pub(crate) enum Slot<T> {
    Vacant { next: u32 },
    Taken(T),
}

pub(crate) struct Slab<I, T, S> {
    slots: S,
    /// One more than the first vacant slot, so that an empty slab is all zeroes.
    vacant: u32,
    items: PhantomData<(I, T)>,
}

impl<I: Id, T, S: Store<Slot<T>>> Slab<I, T, S> {
    pub(crate) const fn new() -> Self {
        Self { slots: S::EMPTY, vacant: 0, items: PhantomData }
    }

    /// Makes sure that the next insert succeeds, and says which id it will get.
    pub(crate) fn reserve(&mut self) -> Option<I> {
        if self.vacant == 0 {
            push(&mut self.slots, Slot::Vacant { next: 0 }).then_some(())?;
            self.vacant = self.slots.len() as u32;
        }
        Some(self.own(I::at(self.vacant as usize - 1)))
    }

    #[inline(always)]
    fn own(&self, id: I) -> I {
        if S::MOST == 1 { I::at(place_in(&self.slots, id)) } else { id }
    }

    pub(crate) fn insert(&mut self, item: T) -> Option<I> {
        let id = self.reserve()?;
        let slot = &mut self.slots[id.index()];
        if let Slot::Vacant { next } = *slot {
            self.vacant = next;
        }
        *slot = Slot::Taken(item);
        Some(id)
    }

    pub(crate) fn remove(&mut self, id: I) -> Option<T> {
        self.get(id)?;
        let next = core::mem::replace(&mut self.vacant, id.number());
        match core::mem::replace(&mut self.slots[id.index()], Slot::Vacant { next }) {
            Slot::Taken(item) => Some(item),
            Slot::Vacant { .. } => None,
        }
    }

    pub(crate) fn remove_unused(&mut self, id: I, users: fn(&T) -> u32) -> Result<T, SetupError> {
        if self.get(id).is_some_and(|item| users(item) > 0) {
            return Err(SetupError::InUse);
        }
        self.remove(id).ok_or(SetupError::NotFound)
    }

    #[inline]
    pub(crate) fn get(&self, id: I) -> Option<&T> {
        match self.slots.get(id.index()) {
            Some(Slot::Taken(item)) => Some(item),
            _ => None,
        }
    }

    #[inline]
    pub(crate) fn get_mut(&mut self, id: I) -> Option<&mut T> {
        match self.slots.get_mut(id.index()) {
            Some(Slot::Taken(item)) => Some(item),
            _ => None,
        }
    }

    /// Every id given out so far, vacant ones too. It does not borrow the slab.
    pub(crate) fn ids(&self) -> impl Iterator<Item = I> + use<I, T, S> {
        I::below(len_of(&self.slots))
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (I, &T)> {
        self.ids().filter_map(|id| Some((id, self.get(id)?)))
    }
}

#[cold]
fn vacant() -> ! {
    unreachable!("the engine kept the id of a closed object")
}

impl<I: Id, T, S: Store<Slot<T>>> Index<I> for Slab<I, T, S> {
    type Output = T;

    #[inline]
    fn index(&self, id: I) -> &T {
        self.get(self.own(id)).unwrap_or_else(|| vacant())
    }
}

impl<I: Id, T, S: Store<Slot<T>>> IndexMut<I> for Slab<I, T, S> {
    #[inline]
    fn index_mut(&mut self, id: I) -> &mut T {
        self.get_mut(self.own(id)).unwrap_or_else(|| vacant())
    }
}
