//! A slab whose ids go stale, and whose values stay in place to be used again.

/// An id is a generation above an index plus one, so its lower half is never 0.
pub(super) struct Slots<T> {
    all: Vec<Slot<T>>,
    /// The index of the first free slot, or the length of `all` if there is none.
    free: u32,
    len: u32,
}

struct Slot<T> {
    /// Its generation is odd while the slot is in use.
    id: u64,
    next_free: u32,
    value: T,
}

const GENERATION: u64 = 1 << 32;

impl<T> Default for Slots<T> {
    fn default() -> Self {
        Self { all: Vec::new(), free: 0, len: 0 }
    }
}

#[inline(always)]
fn index_of(id: u64) -> u32 {
    (id as u32).wrapping_sub(1)
}

impl<T: Default> Slots<T> {
    /// The value is as its last user left it.
    #[inline(always)]
    pub(super) fn insert(&mut self) -> (u64, &mut T) {
        let index = self.free as usize;
        let slot = if index < self.all.len() { &mut self.all[index] } else { Self::grow(&mut self.all) };
        (self.free, self.len) = (slot.next_free, self.len + 1);
        slot.id = slot.id.wrapping_add(GENERATION);
        (slot.id, &mut slot.value)
    }

    #[cold]
    fn grow(all: &mut Vec<Slot<T>>) -> &mut Slot<T> {
        let count = u32::try_from(all.len() + 1).expect("fewer than 2^32 operations are pending");
        all.push(Slot { id: count.into(), next_free: count, value: T::default() });
        &mut all[count as usize - 1]
    }

    #[inline]
    pub(super) fn get(&mut self, id: u64) -> Option<&mut T> {
        self.all.get_mut(index_of(id) as usize).filter(|slot| slot.id == id).map(|slot| &mut slot.value)
    }

    /// Makes `id` stale, and hands out its value for a last time.
    #[inline]
    pub(super) fn remove(&mut self, id: u64) -> Option<&mut T> {
        self.remove_if(id, |_| true)
    }

    #[inline(always)]
    pub(super) fn remove_if(&mut self, id: u64, is_due: impl FnOnce(&T) -> bool) -> Option<&mut T> {
        let slot = self.all.get_mut(index_of(id) as usize).filter(|slot| slot.id == id && is_due(&slot.value))?;
        slot.id = id.wrapping_add(GENERATION);
        slot.next_free = std::mem::replace(&mut self.free, index_of(id));
        self.len -= 1;
        Some(&mut slot.value)
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len as usize
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (u64, &T)> {
        self.all.iter().filter(|slot| slot.id & GENERATION != 0).map(|slot| (slot.id, &slot.value))
    }

    pub(super) fn ids_where(&self, is_wanted: impl Fn(&T) -> bool) -> Vec<u64> {
        self.iter().filter(|(_, value)| is_wanted(value)).map(|(id, _)| id).collect()
    }
}
