//! A region's bytes where they lie: as atomics, or as a slice while peers are held off.
#![allow(unsafe_code)]

use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::sync::{Arc, atomic};
use std::task::Poll;
use std::time::Instant;

use super::payload::Block;
use super::queue::fixed;
use super::region::{PATIENCE, READ_ONLY};
use crate::raw::hold;
use crate::{Deadline, Error, Plain, Region, SetupError, ThreadSafe, Threading, WaitError};

const PEER_INSIDE: SetupError =
    SetupError::Invalid("a local peer has stopped in the middle of an access to the region");

/// One of the standard library's atomic integers.
pub trait AtomicElement: sealed::Sealed {}

mod sealed {
    pub trait Sealed: Sync {}
}

macro_rules! atomic_elements {
    ($($type:ident),*) => {$(
        impl sealed::Sealed for atomic::$type {}
        impl AtomicElement for atomic::$type {}
    )*};
}

atomic_elements!(AtomicU8, AtomicU16, AtomicU32, AtomicU64, AtomicUsize);
atomic_elements!(AtomicI8, AtomicI16, AtomicI32, AtomicI64, AtomicIsize);

/// The whole elements that a block holds.
fn elements<E>(block: &Block) -> Result<NonNull<[E]>, SetupError> {
    let count = block.len().checked_div(size_of::<E>()).unwrap_or(0);
    let start = if count == 0 { Some(NonNull::dangling()) } else { NonNull::new(block.start().cast::<E>()) };
    let start = start.filter(|start| start.is_aligned());
    Ok(NonNull::slice_from_raw_parts(
        start.ok_or(SetupError::Invalid("the region is not aligned for this type"))?,
        count,
    ))
}

impl<T: Threading> Region<T> {
    /// Its bytes as atomic integers, at any time. What is done to one is atomic together with peers' atomic operations of
    /// the same size. Their plain reads and writes are not atomic, and are known to be over by a counter or a message.
    ///
    /// ```
    /// use std::sync::atomic::{AtomicU64, Ordering};
    /// use ringfab::{Access, Buffer, Domain};
    ///
    /// let region = Domain::open()?.region(Buffer::from_owner(vec![0u64; 4])).access(Access::WRITE).register()?;
    /// region.atomics::<AtomicU64>()?[2].fetch_add(7, Ordering::Relaxed);
    /// assert_eq!(region.close().into_owner::<Vec<u64>>().unwrap(), [0, 0, 7, 0]);
    /// # Ok::<(), ringfab::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the memory is read-only, or not aligned for `A`.
    pub fn atomics<A: AtomicElement>(&self) -> Result<&[A], SetupError> {
        self.block.is_writable().then_some(()).ok_or(READ_ONLY)?;
        // SAFETY: any bits are an `A`, which allows for changes by others. A guard would have borrowed `self`.
        Ok(unsafe { elements(&self.block)?.as_ref() })
    }

    /// The elements of a region of a read-only [owner](crate::Owner), which never change and so need no lock.
    ///
    /// # Errors
    /// If the memory is writable, or not aligned for `P`.
    pub fn as_slice_of<P: Plain>(&self) -> Result<&[P], SetupError> {
        if self.block.is_writable() {
            return Err(SetupError::Invalid("the region's memory may change: lock it"));
        }
        // SAFETY: any bits are a `P`, and nothing writes read-only memory.
        Ok(unsafe { elements(&self.block)?.as_ref() })
    }

    /// Its bytes as a slice, with peers held off until the guard is dropped.
    ///
    /// It first waits for the operations on its [spans](Self::span) to end, and for the peers' that have begun, so the slice
    /// shows part of one only if its peer died in the middle of it.
    /// Under the guard, a span is refused with
    /// [`PostError::RegionLocked`](crate::PostError::RegionLocked).
    ///
    /// The domain goes on working, and any call may be made. A peer's operation on this region waits, and what that
    /// peer starts later keeps its place behind it, so a message that follows a write arrives after the guard is dropped. Your
    /// own operations towards that peer go on, unless more than [`Limits::unexpected_bytes`](crate::Limits) are waiting.
    /// If the guard is forgotten, peers wait until the next one is dropped or the region is closed.
    ///
    /// ```
    /// use std::time::Duration;
    /// use ringfab::{Access, Buffer, Domain};
    ///
    /// let mut weights = Domain::open()?.region(Buffer::from_owner(vec![1.0f32; 4])).access(Access::READ).register()?;
    /// weights.lock::<f32>(Duration::from_secs(30))?.iter_mut().for_each(|weight| *weight *= 0.5);
    /// assert_eq!(weights.close().as_slice_of(), Some(&[0.5f32; 4][..]));
    /// # Ok::<(), ringfab::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the memory is read-only or not aligned for `P`, or at the deadline. Also if a local peer stays in the middle of
    /// an access to an [allocated](crate::Domain::allocate) region for a second, as a stopped one may.
    pub fn lock<P: Plain>(&mut self, deadline: impl Into<Deadline>) -> Result<RegionGuard<'_, P, T>, Error> {
        self.block.is_writable().then_some(()).ok_or(READ_ONLY)?;
        let (elements, deadline) = (elements(&self.block)?, fixed(deadline.into()));
        // Dropping it undoes whatever has been done.
        let guard = RegionGuard { region: self, elements };
        let Region { raw, block, domain, .. } = &*guard.region;
        // Peers that have mapped it go by frames from here on.
        let patience = match deadline {
            Deadline::At(end) => end.saturating_duration_since(Instant::now()).min(PATIENCE),
            _ => PATIENCE,
        };
        if raw.shared().is_some_and(|memory| !memory.hold(patience)) {
            return Err(if patience < PATIENCE { WaitError::TimedOut.into() } else { PEER_INSIDE.into() });
        }
        // Spans come first, since one may be waiting for a peer's write.
        let is_alone = || {
            let mut is_guarded = hold(&block.is_guarded);
            *is_guarded =
                *is_guarded || Arc::strong_count(block) == 1 || !domain.lock().table().has_pending_span(block);
            *is_guarded && raw.hold_off()
        };
        if !is_alone() {
            domain.raw.block_on(deadline, |_| if is_alone() { Poll::Ready(()) } else { Poll::Pending })?;
        }
        Ok(guard)
    }
}

/// A [locked](Region::lock) region's bytes, as a slice of `P`.
#[must_use = "peers are let in again as soon as the guard is dropped"]
pub struct RegionGuard<'a, P, T: Threading = ThreadSafe> {
    region: &'a mut Region<T>,
    elements: NonNull<[P]>,
}

// SAFETY: it stands for `&mut [P]` and `&mut Region`, and the region is thread-safe.
unsafe impl<P: Plain> Send for RegionGuard<'_, P, ThreadSafe> {}
// SAFETY: as above.
unsafe impl<P: Plain> Sync for RegionGuard<'_, P, ThreadSafe> {}

impl<P, T: Threading> Deref for RegionGuard<'_, P, T> {
    type Target = [P];

    fn deref(&self) -> &[P] {
        // SAFETY: peers and spans are held off, and the region is borrowed. Any bits are a `P`.
        unsafe { self.elements.as_ref() }
    }
}

impl<P, T: Threading> DerefMut for RegionGuard<'_, P, T> {
    fn deref_mut(&mut self) -> &mut [P] {
        // SAFETY: as in `deref`; the memory is writable, and a `P` has no padding.
        unsafe { self.elements.as_mut() }
    }
}

impl<P, T: Threading> Drop for RegionGuard<'_, P, T> {
    fn drop(&mut self) {
        *hold(&self.region.block.is_guarded) = false;
        self.region.raw.let_in();
    }
}

impl<P, T: Threading> std::fmt::Debug for RegionGuard<'_, P, T> {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_struct("RegionGuard").field("len", &self.len()).finish_non_exhaustive()
    }
}
