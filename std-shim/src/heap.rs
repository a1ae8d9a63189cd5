//! The core's objects with their storage on the heap.
#![allow(unsafe_code)]

use std::alloc::{Layout, alloc_zeroed};
use std::io;
use std::mem::MaybeUninit;
use std::sync::{Arc, Mutex};

use ringfab_core::{Counter, Pool, PoolSlot, Pooled, Queue, Ring, Slot, Spares, Storage, WatchBlock};

use crate::lock;

/// The most slots that [`Heap`] storage can have.
pub const MAX_CAPACITY: usize = 1 << 24;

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

/// A [`Pool`] of `COUNT` buffers of `LEN` bytes, in one allocation. Taking one neither copies nor clears it.
pub struct BufferPool<const LEN: usize, const COUNT: usize>(Arc<Buffers<LEN>>);

type Buffers<const LEN: usize> = Pool<[u8; LEN], Heap<PoolSlot<[u8; LEN]>>>;

impl<const LEN: usize, const COUNT: usize> BufferPool<LEN, COUNT> {
    /// Zeroed buffers. It fails when memory runs out.
    pub fn new() -> io::Result<Self> {
        const { assert!(COUNT > 0) };
        // SAFETY: the layout is not empty, since a slot has a word besides its value.
        let start = unsafe { alloc_zeroed(Layout::new::<[PoolSlot<[u8; LEN]>; COUNT]>()) };
        if start.is_null() {
            return Err(io::ErrorKind::OutOfMemory.into());
        }
        // SAFETY: the global allocator gave this for just this type, and a slot of all zeros is a free one.
        let slots = unsafe { Box::<[PoolSlot<[u8; LEN]>; COUNT]>::from_raw(start.cast()) };
        Ok(Self(Arc::new(Pool::with_storage(Heap(slots)))))
    }

    /// A buffer, with what its last holder left in it; `None` if all are taken.
    pub fn take(&self) -> Option<PooledBuffer<LEN>> {
        // SAFETY: every place holds bytes, zeros at first. The buffer keeps the pool alive for as long as it has the
        // place, and never lets the `'static` out.
        let bytes = unsafe { (*Arc::as_ptr(&self.0)).reuse() }?;
        Some(PooledBuffer { bytes: MaybeUninit::new(bytes), _pool: Arc::clone(&self.0) })
    }
}

/// A buffer of a [`BufferPool`], which it keeps alive. Dropping it gives it back.
pub struct PooledBuffer<const LEN: usize> {
    /// Wrapped, so that its references claim no validity past the drop that may free the pool.
    bytes: MaybeUninit<Pooled<'static, [u8; LEN]>>,
    _pool: Arc<Buffers<LEN>>,
}

impl<const LEN: usize> AsRef<[u8]> for PooledBuffer<LEN> {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        // SAFETY: it is initialised until the drop.
        unsafe { self.bytes.assume_init_ref() }.as_slice()
    }
}

impl<const LEN: usize> AsMut<[u8]> for PooledBuffer<LEN> {
    #[inline]
    fn as_mut(&mut self) -> &mut [u8] {
        // SAFETY: it is initialised until the drop.
        unsafe { self.bytes.assume_init_mut() }.as_mut_slice()
    }
}

impl<const LEN: usize> Drop for PooledBuffer<LEN> {
    fn drop(&mut self) {
        // SAFETY: it is initialised, nothing uses it after this, and the pool is dropped later.
        unsafe { self.bytes.assume_init_drop() }
    }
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
