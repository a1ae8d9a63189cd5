//! Copies to and from memory that a device may read or write meanwhile.
//!
//! Each access is a relaxed atomic, so a race gives old or new bytes and nothing worse. It orders nothing: a peer's
//! bytes are known to be in place by a completion or a counter.
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicU8, AtomicUsize, Ordering::Relaxed};

const WORD: usize = size_of::<usize>();

/// Memory as aligned words, and the bytes before and after those.
pub(super) struct Racy<'a>(&'a [AtomicU8], &'a [AtomicUsize], &'a [AtomicU8]);

impl Racy<'_> {
    /// # Safety
    /// The bytes are initialised and writable, and for the life of the value other threads touch them only atomically.
    pub(super) unsafe fn new(start: *mut u8, len: usize) -> Self {
        // SAFETY: the caller's promise. Atomics have the layout of their numbers, for which any bits will do.
        let (head, words, tail) = unsafe { std::slice::from_raw_parts(start.cast::<AtomicU8>(), len).align_to() };
        Self(head, words, tail)
    }

    /// `into` is as long as the memory.
    pub(super) fn load(&self, into: &mut [u8]) {
        let (head, rest) = into.split_at_mut(self.0.len());
        let (words, tail) = rest.split_at_mut(self.1.len() * WORD);
        words.as_chunks_mut().0.iter_mut().zip(self.1).for_each(|(to, from)| *to = from.load(Relaxed).to_ne_bytes());
        head.iter_mut().zip(self.0).chain(tail.iter_mut().zip(self.2)).for_each(|(to, from)| *to = from.load(Relaxed));
    }

    /// `bytes` is as long as the memory.
    pub(super) fn store(&self, bytes: &[u8]) {
        let (head, rest) = bytes.split_at(self.0.len());
        let (words, tail) = rest.split_at(self.1.len() * WORD);
        words.as_chunks().0.iter().zip(self.1).for_each(|(from, to)| to.store(usize::from_ne_bytes(*from), Relaxed));
        head.iter().zip(self.0).chain(tail.iter().zip(self.2)).for_each(|(from, to)| to.store(*from, Relaxed));
    }
}
