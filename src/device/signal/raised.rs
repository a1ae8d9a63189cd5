//! The protocol of a [`WakeFlag`](super::WakeFlag). It takes its atomic from its parent, so that loom can supply another.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use super::{AtomicBool, fence};

#[derive(Debug)]
pub(super) struct Raised(pub(super) AtomicBool);

impl Raised {
    #[inline]
    pub(super) fn get(&self) -> bool {
        // Acquire: the sleeper sees the work that it was woken for.
        self.0.load(Acquire)
    }

    #[inline]
    pub(super) fn set(&self) {
        self.0.store(true, Release);
    }

    #[inline]
    pub(super) fn clear(&self) {
        self.0.store(false, Relaxed);
        // Either the look for work that follows sees a producer's, or that producer's raise comes after this store.
        fence(SeqCst);
    }
}
