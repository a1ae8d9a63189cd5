//! The only code that touches a window, always with one aligned 32-bit load or store.
//!
//! Those are relaxed atomics: the plain instructions, but safe to race. The bus's barriers order them.
#![allow(unsafe_code)]

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use super::Bus;
use super::layout::{MAX_WINDOW, MIN_WINDOW, Side, Word};

/// Memory that a host and a device both reach across a bus. It carries one link at a time.
#[derive(Debug)]
pub struct Window<B> {
    start: *mut u8,
    len: u32,
    /// The host's session of the link that has the window. An older link touches nothing. All links of a window have
    /// one owner, so this orders nothing.
    current: AtomicU32,
    bus: B,
}

// SAFETY: the memory belongs to no thread.
unsafe impl<B: Send> Send for Window<B> {}
// SAFETY: every access to the memory is atomic, and nothing that it holds is trusted. Two threads with links on one
// window can only break those links.
unsafe impl<B: Sync> Sync for Window<B> {}

impl<B> Window<B> {
    /// The `len` bytes from `start`, whatever they hold. Nothing is touched yet.
    ///
    /// # Safety
    /// `start` must be aligned to 4 bytes, and to a cache line if the bus maintains caches. The bytes must stay
    /// readable and writable for the life of the value, and no reference may cover them.
    ///
    /// # Panics
    /// If `len` is below [`MIN_WINDOW`]; for a `static`, when it is compiled.
    pub const unsafe fn new(start: *mut u8, len: usize, bus: B) -> Self {
        assert!(len >= MIN_WINDOW, "a window needs at least 1,024 bytes");
        let len = if len < MAX_WINDOW { len } else { MAX_WINDOW };
        Self { start, len: len as u32, current: AtomicU32::new(0), bus }
    }

    /// The platform's side.
    pub const fn bus(&self) -> &B {
        &self.bus
    }

    pub(super) fn len(&self) -> u32 {
        self.len
    }

    pub(super) fn current(&self) -> u32 {
        self.current.load(Relaxed)
    }

    pub(super) fn set_current(&self, session: u32) {
        self.current.store(session, Relaxed);
    }

    /// The word that holds the byte at `at`. Offsets are checked before they get here; clamping them again keeps the
    /// accesses sound on their own, with no path to a panic.
    #[inline]
    fn word(&self, at: u32) -> *mut u32 {
        debug_assert!(at < self.len);
        self.start.wrapping_add((at.min(self.len - 4) & !3) as usize).cast()
    }

    #[inline]
    fn load(&self, at: u32) -> [u8; 4] {
        // SAFETY: the word is aligned, and lies in the window.
        unsafe { AtomicU32::from_ptr(self.word(at)) }.load(Relaxed).to_ne_bytes()
    }

    #[inline]
    fn store(&self, at: u32, bytes: [u8; 4]) {
        // SAFETY: the word is aligned, and lies in the window.
        unsafe { AtomicU32::from_ptr(self.word(at)) }.store(u32::from_ne_bytes(bytes), Relaxed);
    }
}

impl<B: Bus> Window<B> {
    /// Loads a word as the window has it, past any cache and ahead of all later accesses.
    #[cfg_attr(target_os = "none", inline(never))]
    pub(super) fn get(&self, side: Side, word: Word) -> u32 {
        let at = side.word_at(word);
        self.bus.invalidate(self.word(at).cast(), 4);
        let value = u32::from_le_bytes(self.load(at));
        self.bus.barrier();
        value
    }

    /// Loads a word of our own block.
    pub(super) fn recall(&self, side: Side, word: Word) -> u32 {
        u32::from_le_bytes(self.load(side.word_at(word)))
    }

    /// Stores a word of our own block, ahead of all later accesses.
    pub(super) fn set(&self, side: Side, word: Word, value: u32) {
        let at = side.word_at(word);
        self.store(at, value.to_le_bytes());
        self.bus.clean(self.word(at).cast(), 4);
        self.bus.barrier();
    }

    /// Stores `bytes` from `start` on. `last` carries an unfinished word from call to call: it is stored again as it
    /// fills, with its earlier bytes unchanged, so the peer may read those at any time.
    pub(super) fn put(&self, start: u32, bytes: &[u8], last: &mut [u8; 4]) {
        let (mut at, mut rest) = (start, bytes);
        while let Some((&byte, after_byte)) = rest.split_first() {
            let word_at = at;
            if let (0, Some((word, after_word))) = (at % 4, rest.split_first_chunk()) {
                (*last, at, rest) = (*word, at + 4, after_word);
            } else {
                last[at as usize % 4] = byte;
                (at, rest) = (at + 1, after_byte);
            }
            if at % 4 == 0 || rest.is_empty() {
                self.store(word_at, *last);
            }
        }
        self.bus.clean(self.start.wrapping_add(start as usize), bytes.len());
    }

    /// Loads `into` from `start` on, ahead of all later accesses.
    pub(super) fn take(&self, start: u32, into: &mut [u8]) {
        self.bus.invalidate(self.start.wrapping_add(start as usize), into.len());
        let (mut at, mut rest) = (start, into);
        while !rest.is_empty() {
            let word = self.load(at);
            let count = if let (0, Some(whole)) = (at % 4, rest.first_chunk_mut()) {
                *whole = word;
                4
            } else {
                rest.iter_mut().zip(word.into_iter().skip(at as usize % 4)).map(|(place, byte)| *place = byte).count()
            };
            (at, rest) = (at + count as u32, rest.get_mut(count..).unwrap_or_default());
        }
        self.bus.barrier();
    }
}
