//! A slab whose ids go stale, and whose values stay in place to be used again.

/// An id is a generation above an index plus one, so its lower half is never 0.
pub(super) struct Slots<T> {
    /// A generation is odd while its slot is in use.
    all: Vec<(u32, T)>,
    free: Vec<u32>,
}

impl<T> Default for Slots<T> {
    fn default() -> Self {
        Self { all: Vec::new(), free: Vec::new() }
    }
}

fn id_of(index: u32, generation: u32) -> u64 {
    u64::from(generation) << 32 | u64::from(index + 1)
}

#[inline]
fn index_of(id: u64) -> u32 {
    (id as u32).wrapping_sub(1)
}

impl<T: Default> Slots<T> {
    /// The value is as its last user left it.
    #[inline]
    pub(super) fn insert(&mut self) -> (u64, &mut T) {
        let index = self.free.pop().unwrap_or_else(|| self.grow());
        let (generation, value) = &mut self.all[index as usize];
        *generation = generation.wrapping_add(1);
        (id_of(index, *generation), value)
    }

    #[cold]
    fn grow(&mut self) -> u32 {
        let index = u32::try_from(self.all.len() + 1).expect("fewer than 2^32 operations are pending") - 1;
        self.all.push((0, T::default()));
        self.free.reserve(self.all.len());
        index
    }

    #[inline]
    pub(super) fn get(&mut self, id: u64) -> Option<&mut T> {
        let (generation, value) = self.all.get_mut(index_of(id) as usize)?;
        (*generation == (id >> 32) as u32).then_some(value)
    }

    /// Makes `id` stale, and hands out its value for a last time.
    #[inline]
    pub(super) fn remove(&mut self, id: u64) -> Option<&mut T> {
        self.get(id)?;
        self.free.push(index_of(id));
        let (generation, value) = &mut self.all[index_of(id) as usize];
        *generation = generation.wrapping_add(1);
        Some(value)
    }

    pub(super) fn len(&self) -> usize {
        self.all.len() - self.free.len()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (u64, &T)> {
        let in_use = (0..).zip(&self.all).filter(|(_, (generation, _))| generation % 2 == 1);
        in_use.map(|(index, (generation, value))| (id_of(index, *generation), value))
    }

    pub(super) fn ids_where(&self, is_wanted: impl Fn(&T) -> bool) -> Vec<u64> {
        self.iter().filter(|(_, value)| is_wanted(value)).map(|(id, _)| id).collect()
    }
}
