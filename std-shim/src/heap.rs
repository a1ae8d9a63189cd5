//! The core's objects with their storage on the heap.
#![allow(unsafe_code)]

use std::io;
use std::sync::Mutex;

use ringfab_core::{Counter, Queue, Ring, Slot, Spares, Storage, WatchBlock};

use crate::lock;

/// The most slots that [`Heap`] storage can have.
pub const MAX_CAPACITY: usize = 1 << 22;

/// Slots on the heap.
pub struct Heap<S>(Box<[S]>);

impl<S: Default> Heap<S> {
    /// `count` unused slots. It fails above [`MAX_CAPACITY`], and when memory runs out.
    pub fn new(count: usize) -> io::Result<Self> {
        if count > MAX_CAPACITY {
            let problem = format!("a capacity of {count} is more than the limit of {MAX_CAPACITY}");
            return Err(io::Error::new(io::ErrorKind::InvalidInput, problem));
        }
        let mut slots = Vec::new();
        slots.try_reserve_exact(count)?;
        slots.resize_with(count, S::default);
        Ok(Self(slots.into_boxed_slice()))
    }

    fn power_of_two(at_least: usize) -> io::Result<Self> {
        Self::new(if at_least > MAX_CAPACITY { at_least } else { at_least.next_power_of_two() })
    }
}

// SAFETY: the box is private and never replaced.
unsafe impl<S> Storage<S> for Heap<S> {
    #[inline(always)]
    fn slots(&self) -> &[S] {
        &self.0
    }
}

/// A [`Queue`] that is sized at run time.
pub type HeapQueue<T> = Queue<T, Heap<Slot<T>>>;

/// A [`Ring`] that is sized at run time.
pub type HeapRing<T> = Ring<T, Heap<Slot<T>>>;

/// A queue of at least `capacity` entries, for any number of waiters and sets. It fails as [`Heap::new`] does.
pub fn queue<T>(capacity: usize) -> io::Result<HeapQueue<T>> {
    let queue = Queue::with_storage(Heap::power_of_two(capacity)?).ok_or(io::ErrorKind::InvalidInput)?;
    Ok(queue.with_spares(&HeapSpares))
}

/// A ring of at least `capacity` values. It fails as [`Heap::new`] does.
pub fn ring<T>(capacity: usize) -> io::Result<HeapRing<T>> {
    Ok(Ring::with_storage(Heap::power_of_two(capacity)?).ok_or(io::ErrorKind::InvalidInput)?)
}

/// A counter for any number of waiters and sets.
pub const fn counter() -> Counter {
    Counter::new().with_spares(&HeapSpares)
}

/// Room for waiters and sets that never runs out. Blocks are reused and never freed, so memory follows the peak.
#[derive(Clone, Copy, Debug)]
pub struct HeapSpares;

static UNUSED_BLOCKS: Mutex<Vec<&'static WatchBlock>> = Mutex::new(Vec::new());

impl Spares for HeapSpares {
    fn offer(&'static self, accept: &mut dyn FnMut(&WatchBlock) -> bool) -> Option<&'static WatchBlock> {
        let unused = lock(&UNUSED_BLOCKS).pop();
        Some(unused.unwrap_or_else(|| Box::leak(Box::default()))).filter(|block| accept(block))
    }

    fn take_back(&self, block: &'static WatchBlock) {
        lock(&UNUSED_BLOCKS).push(block);
    }
}
