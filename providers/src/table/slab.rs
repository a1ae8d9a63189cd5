//! Objects that are found by number.

use core::marker::PhantomData;
use core::ops::{Index, IndexMut};

use super::NIL;
use crate::Store;

pub(crate) enum Slot<T> {
    Vacant { next: u32 },
    Taken(T),
}

pub(crate) struct Slab<T, S> {
    slots: S,
    /// One more than the first vacant slot, so that an empty slab is all zeroes.
    vacant: u32,
    items: PhantomData<T>,
}

impl<T, S: Store<Slot<T>>> Slab<T, S> {
    pub(crate) const fn new() -> Self {
        Self { slots: S::EMPTY, vacant: 0, items: PhantomData }
    }

    /// Makes sure that the next insert succeeds, and says which number it will get.
    pub(crate) fn reserve(&mut self) -> Option<u32> {
        if self.vacant == 0 {
            self.slots.try_push(Slot::Vacant { next: 0 }).then_some(())?;
            self.vacant = self.end();
        }
        Some(self.vacant - 1)
    }

    pub(crate) fn insert(&mut self, item: T) -> Option<u32> {
        let number = self.reserve()?;
        let slot = &mut self.slots[number as usize];
        if let Slot::Vacant { next } = *slot {
            self.vacant = next;
        }
        *slot = Slot::Taken(item);
        Some(number)
    }

    pub(crate) fn remove(&mut self, number: u32) -> Option<T> {
        self.get(number)?;
        let next = core::mem::replace(&mut self.vacant, number + 1);
        match core::mem::replace(&mut self.slots[number as usize], Slot::Vacant { next }) {
            Slot::Taken(item) => Some(item),
            Slot::Vacant { .. } => None,
        }
    }

    #[inline]
    pub(crate) fn get(&self, number: u32) -> Option<&T> {
        match self.slots.get(number as usize) {
            Some(Slot::Taken(item)) => Some(item),
            _ => None,
        }
    }

    #[inline]
    pub(crate) fn get_mut(&mut self, number: u32) -> Option<&mut T> {
        match self.slots.get_mut(number as usize) {
            Some(Slot::Taken(item)) => Some(item),
            _ => None,
        }
    }

    /// One more than the highest number ever given out.
    pub(crate) fn end(&self) -> u32 {
        debug_assert!(self.slots.len() < NIL as usize);
        self.slots.len() as u32
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (u32, &T)> {
        (0..self.end()).filter_map(|number| Some((number, self.get(number)?)))
    }
}

#[cold]
fn vacant() -> ! {
    unreachable!("the engine kept the number of a closed object")
}

impl<T, S: Store<Slot<T>>> Index<u32> for Slab<T, S> {
    type Output = T;

    #[inline]
    fn index(&self, number: u32) -> &T {
        self.get(number).unwrap_or_else(|| vacant())
    }
}

impl<T, S: Store<Slot<T>>> IndexMut<u32> for Slab<T, S> {
    #[inline]
    fn index_mut(&mut self, number: u32) -> &mut T {
        self.get_mut(number).unwrap_or_else(|| vacant())
    }
}
