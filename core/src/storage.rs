//! Where an object's slots live.
#![allow(unsafe_code)]

/// The slots of a ring, a queue, a pool or a poll set: an array, a slice once the capacity is erased, or heap memory.
///
/// # Safety
/// `slots` returns the same slots every time, and nothing else can reach them.
pub unsafe trait Storage<Slot> {
    /// All the slots.
    fn slots(&self) -> &[Slot];
}

// SAFETY: an array owns its elements.
unsafe impl<Slot, const N: usize> Storage<Slot> for [Slot; N] {
    #[inline(always)]
    fn slots(&self) -> &[Slot] {
        self
    }
}

// SAFETY: a slice that is held by value owns its elements.
unsafe impl<Slot> Storage<Slot> for [Slot] {
    #[inline(always)]
    fn slots(&self) -> &[Slot] {
        self
    }
}
