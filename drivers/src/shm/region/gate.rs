//! The word by which a region's owner keeps one peer out, and learns whether that peer is inside.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use super::AtomicU32;

/// The peer is in an access.
const INSIDE: u32 = 1;
/// The owner keeps it out for a while.
const HELD: u32 = 2;
/// And for good.
const CLOSED: u32 = 4;
/// The owner has stopped waiting for the access.
const ABANDONED: u32 = 8;

/// Every change is a read-modify-write, so both sides see all of them in one order.
#[derive(Clone, Copy)]
pub(crate) struct Gate<'a>(pub(crate) &'a AtomicU32);

/// The peer's side.
impl Gate<'_> {
    #[inline(always)]
    pub(crate) fn enter(self) -> bool {
        // Acquire: what the owner did during a hold comes before the access.
        self.0.compare_exchange(0, INSIDE, Acquire, Relaxed).is_ok()
    }

    /// Says whether the access counts.
    #[inline(always)]
    pub(crate) fn leave(self) -> bool {
        // Release: the access comes before what the owner does once it has found the gate empty.
        self.0.fetch_sub(INSIDE, Release) & ABANDONED == 0
    }

    pub(crate) fn is_closed(self) -> bool {
        self.0.load(Relaxed) & CLOSED != 0
    }
}

/// The owner's side.
impl Gate<'_> {
    pub(crate) fn hold(self) {
        self.0.fetch_or(HELD, AcqRel);
    }

    pub(crate) fn release(self) {
        self.0.fetch_and(!HELD, Release);
    }

    pub(crate) fn close(self) {
        self.0.fetch_or(CLOSED, AcqRel);
    }

    /// Every access that counts comes before this.
    pub(crate) fn abandon(self) {
        self.0.fetch_or(CLOSED | ABANDONED, AcqRel);
    }

    /// After a hold or a close, `true` stays so, and every access comes before it.
    pub(crate) fn is_empty(self) -> bool {
        self.0.load(Acquire) & INSIDE == 0
    }
}
