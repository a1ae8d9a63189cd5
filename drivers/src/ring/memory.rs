//! The memory under one direction of a ring pair.
#![allow(unsafe_code)]

use core::ptr::NonNull;
use core::sync::atomic::{AtomicU32, Ordering, compiler_fence, fence};

use ringfab_core::link::Inbound;

use super::layout::{FIRST_SLOT, SLOT};

/// One direction of a [`RingPair`](super::RingPair): memory, zeroed at first, that both sides can reach.
///
/// Places are offsets in bytes, and always lie within [`LEN`](Memory::LEN). [`Mapped`] is the real thing; the trait
/// lets a model checker see every access.
pub trait Memory {
    /// How many 64-byte slots there are: a power of two, up to 65,536.
    const CELLS: u32;
    /// The length of the bulk area: a power of two, at least 64.
    const BULK: u32;
    /// The length of the whole.
    const LEN: usize = (FIRST_SLOT + Self::CELLS * SLOT + Self::BULK) as usize;

    /// Loads an aligned little-endian word.
    fn load(&self, at: u32, order: Ordering) -> u32;

    /// Stores an aligned little-endian word.
    fn store(&mut self, at: u32, value: u32, order: Ordering);

    /// Copies `head` followed by `body` in.
    fn put(&mut self, at: u32, head: &[u8], body: &[u8]);

    /// Bytes that the peer has put.
    fn view(&mut self, at: u32, len: u32) -> Inbound<'_>;

    /// A sequentially consistent fence.
    fn fence(&self);

    /// Keeps accesses in the program's order, as the peer's [barrier](super::RingPair::take_barriers) finds them.
    #[inline(always)]
    fn fence_against_barrier(&self) {
        compiler_fence(Ordering::SeqCst);
    }

    /// A hint that this cache line will be written soon.
    fn will_write(&self, _at: u32) {}

    /// A hint that this cache line will be read soon.
    fn will_read(&self, _at: u32) {}

    /// The length of the writer's pool, if that stands in for the bulk area. Its other ring pairs use it too.
    #[doc(hidden)]
    #[inline(always)]
    fn pool_len(&self) -> Option<u32> {
        None
    }

    /// Takes `least` to `most` bytes of the pool, until the reader is done with the slot that follows `slots` others.
    #[doc(hidden)]
    fn lease(&mut self, _slots: u32, _least: u32, _most: u32) -> Lease {
        Lease::UseSlots
    }

    /// Whether the shortest lease would be told to wait.
    #[doc(hidden)]
    fn must_wait_for_pool(&mut self) -> bool {
        false
    }
}

/// A pool's answer to a writer.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lease {
    Granted {
        offset: u32,
        len: u32,
    },
    /// The writer's own reader has runs to finish, and will tell of the room.
    Wait,
    /// Other readers hold the pool, and nothing may wait for them.
    UseSlots,
}

/// Cache-coherent memory with `SLOTS` slots and a bulk area of `BULK` bytes.
#[derive(Debug)]
pub struct Mapped<const SLOTS: u32, const BULK: u32>(NonNull<u8>);

// SAFETY: the memory belongs to no thread, and all changes go through `&mut self`.
unsafe impl<const SLOTS: u32, const BULK: u32> Send for Mapped<SLOTS, BULK> {}
// SAFETY: a shared reference allows only atomic loads and hints.
unsafe impl<const SLOTS: u32, const BULK: u32> Sync for Mapped<SLOTS, BULK> {}

impl<const SLOTS: u32, const BULK: u32> Mapped<SLOTS, BULK> {
    /// The [`Memory::LEN`] bytes from `start`.
    ///
    /// # Safety
    /// `start` must be aligned to 64 bytes. The bytes must stay readable and writable for as long as the value is
    /// used, and nothing in this program may touch them but the other side of the same ring pair.
    pub const unsafe fn new(start: NonNull<u8>) -> Self {
        Self(start)
    }

    /// The ring masks its offsets, so the compiler drops this check wherever `len` is known.
    #[inline(always)]
    fn place(&self, at: u32, len: usize) -> *mut u8 {
        assert!(at as u64 + len as u64 <= Self::LEN as u64);
        self.0.as_ptr().wrapping_add(at as usize)
    }

    #[inline(always)]
    fn word(&self, at: u32) -> &AtomicU32 {
        // SAFETY: the word is in bounds and aligned. Any bit pattern is valid, whatever the peer does to it.
        unsafe { AtomicU32::from_ptr(self.place(at & !3, 4).cast()) }
    }
}

impl<const SLOTS: u32, const BULK: u32> Memory for Mapped<SLOTS, BULK> {
    const CELLS: u32 = SLOTS;
    const BULK: u32 = BULK;

    #[inline(always)]
    fn load(&self, at: u32, order: Ordering) -> u32 {
        u32::from_le(self.word(at).load(order))
    }

    #[inline(always)]
    fn store(&mut self, at: u32, value: u32, order: Ordering) {
        self.word(at).store(value.to_le(), order);
    }

    #[inline(always)]
    fn put(&mut self, at: u32, head: &[u8], body: &[u8]) {
        let place = self.place(at, head.len() + body.len());
        // SAFETY: both runs are in bounds, and no slice covers the shared memory.
        unsafe { join(place, head, body) }
    }

    #[inline(always)]
    fn view(&mut self, at: u32, len: u32) -> Inbound<'_> {
        // SAFETY: the run is in bounds, and is never covered by a `&mut`.
        unsafe { Inbound::shared(self.place(at, len as usize), len as usize) }
    }

    #[inline(always)]
    fn fence(&self) {
        fence(Ordering::SeqCst);
    }

    #[inline(always)]
    fn will_write(&self, at: u32) {
        prefetch_to_write(self.place(at, 1));
    }

    #[inline(always)]
    fn will_read(&self, at: u32) {
        prefetch_to_read(self.place(at, 1));
    }
}

#[inline(always)]
pub(crate) fn prefetch_to_write(_line: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch changes no state whatever the address, and processors that lack this one ignore it.
    unsafe {
        core::arch::asm!("prefetchw [{}]", in(reg) _line, options(nostack, preserves_flags, readonly));
    }
}

#[inline(always)]
pub(crate) fn prefetch_to_read(_line: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch changes no state whatever the address, and every x86-64 processor has this one.
    unsafe {
        core::arch::x86_64::_mm_prefetch::<{ core::arch::x86_64::_MM_HINT_T0 }>(_line.cast());
    }
}

/// # Safety
/// `into` must be writable for the length of both, and must overlap neither.
#[inline(always)]
pub(crate) unsafe fn join(into: *mut u8, head: &[u8], body: &[u8]) {
    // SAFETY: as the caller says.
    unsafe {
        copy_head(head, into);
        Inbound::new(body).copy_to_raw(into.add(head.len()));
    }
}

/// Copies a head that was just built in words. A wider load of those would have to wait for all earlier stores.
///
/// # Safety
/// `into` must be writable for the length of `from`, and must not overlap it.
#[inline(always)]
unsafe fn copy_head(from: &[u8], into: *mut u8) {
    let (words, rest) = from.as_chunks();
    if !rest.is_empty() || !matches!(words.len(), 3 | 5) {
        // SAFETY: as the caller says.
        return unsafe { Inbound::new(from).copy_to_raw(into) };
    }
    for (place, &word) in words.iter().enumerate() {
        // SAFETY: as the caller says.
        unsafe { into.cast::<u64>().add(place).write_unaligned(u64::from_ne_bytes(word)) }
    }
}
