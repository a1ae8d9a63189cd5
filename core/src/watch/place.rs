//! One watcher's place on a list, and the blocks that places come in.

use core::task::Waker;

use crate::set::MarkTarget;
use crate::shared::{SharedCell, StaticRef};
use crate::sync::{Acquire, AtomicBool, AtomicU32, Relaxed, Release, array_of, const_fn};
use crate::unwinding::contain;

/// Fewer under loom, where each one multiplies the work.
pub(super) const PLACES: usize = if cfg!(loom) { 2 } else { 4 };

pub(super) const IDLE: u32 = 0;
/// To be woken once.
pub(super) const ARMED: u32 = 1;
/// To be marked in a set, every time.
pub(super) const LINKED: u32 = 2;

/// A producer may read these fields while the owner changes them. That can wake or mark without cause, but misses
/// nothing, because the owner re-checks for work after each change.
pub(super) struct Place {
    pub(super) mode: AtomicU32,
    threshold: [AtomicU32; 2],
    /// Filled for as long as the place has an owner.
    pub(super) waker: SharedCell<Waker>,
    pub(super) target: MarkTarget,
}

impl Place {
    const_fn! {
        fn new() -> Self {
            Self {
                mode: AtomicU32::new(IDLE),
                threshold: [AtomicU32::new(0), AtomicU32::new(0)],
                waker: SharedCell::new(),
                target: MarkTarget::new(),
            }
        }
    }

    #[inline]
    pub(super) fn threshold(&self) -> u64 {
        u64::from(self.threshold[1].load(Relaxed)) << 32 | u64::from(self.threshold[0].load(Relaxed))
    }

    pub(super) fn enter(&self, mode: u32, threshold: u64) {
        self.threshold[0].store(threshold as u32, Relaxed);
        self.threshold[1].store((threshold >> 32) as u32, Relaxed);
        // Release: whoever sees the mode sees our threshold and our waker.
        self.mode.store(mode, Release);
    }

    /// Wakes the owner, unless another producer just did.
    #[inline(never)]
    pub(super) fn fire(&self) {
        if self.mode.compare_exchange(ARMED, IDLE, Acquire, Relaxed).is_ok() {
            contain(|| self.waker.read(Waker::wake_by_ref));
        }
    }

    pub(super) fn vacate(&self) {
        self.mode.store(IDLE, Relaxed);
        self.waker.retire();
    }
}

/// Room for four more waiters or sets on one object.
pub struct WatchBlock {
    pub(super) places: [Place; PLACES],
    pub(super) next: StaticRef<WatchBlock>,
    /// A list holds this block. It keeps a faulty [`Spares`] from tying two lists together.
    lent: AtomicBool,
}

impl WatchBlock {
    const_fn! {
        /// An unused block.
        pub fn new() -> Self {
            Self { places: array_of![Place::new(); PLACES], next: StaticRef::none(), lent: AtomicBool::new(false) }
        }
    }

    /// Puts a spare block after this one, unless there is none or another context does so first.
    pub(super) fn append(&self, spares: &'static dyn Spares) {
        // Acquire: the list that had it before has emptied it.
        if let Some(block) = spares.offer(&mut |block| !block.lent.swap(true, Acquire))
            && self.next.replace(None, block).is_err()
        {
            block.give_back(spares);
        }
    }

    /// Gives back every block after this one.
    pub(super) fn give_back_rest(&self, spares: &'static dyn Spares) {
        let mut next = self.next.get();
        while let Some(block) = next {
            next = block.next.get();
            block.give_back(spares);
        }
    }

    fn give_back(&'static self, spares: &'static dyn Spares) {
        self.places.iter().for_each(Place::vacate);
        self.next.set(None);
        self.lent.store(false, Release);
        spares.take_back(self);
    }
}

impl Default for WatchBlock {
    fn default() -> Self {
        Self::new()
    }
}

/// Where objects get more room for waiters and sets. An object keeps a block until it is dropped.
///
/// In firmware this is an array of blocks, which any number of objects can share:
///
/// ```
/// use ringfab_core::{Counter, WatchBlock};
///
/// static SPARES: [WatchBlock; 8] = [const { WatchBlock::new() }; 8];
/// static DONE: Counter = Counter::new().with_spares(&SPARES);
/// ```
pub trait Spares: Sync {
    /// Offers blocks to `accept` until it takes one, and returns that one.
    fn offer(&'static self, accept: &mut dyn FnMut(&WatchBlock) -> bool) -> Option<&'static WatchBlock>;

    /// Learns that a block is unused again.
    fn take_back(&self, _block: &'static WatchBlock) {}
}

impl<const N: usize> Spares for [WatchBlock; N] {
    fn offer(&'static self, accept: &mut dyn FnMut(&WatchBlock) -> bool) -> Option<&'static WatchBlock> {
        self.iter().find(|block| accept(block))
    }
}
