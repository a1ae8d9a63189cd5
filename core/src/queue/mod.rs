//! Completion queues and event queues: a ring that can be slept on, with errors in their place in line.

mod exclusive;
mod formats;
mod waiting;

use crate::ring::{Claimed, Ring, Slot, Wanted};
use crate::sync::{AtomicU32, SeqCst, const_fn, fence_after_rmw, full_fence};
use crate::watch::EVERYONE;
use crate::{Completion, Full, Member, ReadError, Spares, Storage, Waitable, WatchList};
pub use formats::{ContextEntry, DataEntry, MessageEntry, TaggedEntry};
pub use waiting::SignalCount;

/// What a [`Queue`] can hold.
pub trait QueueEntry {
    /// Whether this entry reports a failure. Such an entry stops a batch, and wakes every waiter.
    fn is_error(&self) -> bool {
        false
    }
}

impl<T, E> QueueEntry for Result<T, E> {
    fn is_error(&self) -> bool {
        self.is_err()
    }
}

/// A bounded queue of completions or events. A `&Queue<T>` is a handle to one of any capacity.
///
/// Any number of contexts may push and read, with the progress guarantee of [`Ring`].
///
/// ```
/// use ringfab_core::{Completion, CompletionFlags, CompletionQueue, Fault, ReadError};
///
/// static DONE: CompletionQueue<16> = CompletionQueue::new();
///
/// let mut failed = Completion::new(2, CompletionFlags::SEND);
/// failed.fault = Some(Fault::Reset);
/// DONE.push(Completion::new(1, CompletionFlags::SEND)).unwrap();
/// DONE.push(failed).unwrap();
///
/// assert_eq!(DONE.read(8, |entry| assert_eq!(entry.context, 1)), Ok(1));
/// assert_eq!(DONE.read(8, drop), Err(ReadError::ErrorPending));
/// assert_eq!(DONE.read_error(), Some(failed));
/// ```
pub struct Queue<T, S: ?Sized = [Slot<T>]> {
    watchers: WatchList,
    signals: AtomicU32,
    ring: Ring<T, S>,
}

/// A [`Queue`] that holds `N` completions in itself. `N` is a power of two.
pub type CompletionQueue<const N: usize> = StaticQueue<Completion, N>;

/// A [`Queue`] that holds `N` entries of any kind in itself, such as events. `N` is a power of two.
pub type StaticQueue<T, const N: usize> = Queue<T, [Slot<T>; N]>;

impl<T, const N: usize> StaticQueue<T, N> {
    const_fn! {
        /// An empty queue.
        pub fn new() -> Self {
            Self::around(Ring::new())
        }
    }
}

impl<T, const N: usize> Default for StaticQueue<T, N> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T, S: Storage<Slot<T>>> Queue<T, S> {
    /// An empty queue in `slots`, or `None` unless their number is a power of two.
    pub fn with_storage(slots: S) -> Option<Self> {
        Ring::with_storage(slots).map(Self::around)
    }

    /// Lets the queue have more than four waiters and sets.
    pub const fn with_spares(mut self, spares: &'static dyn Spares) -> Self {
        self.watchers.set_spares(spares);
        self
    }

    const_fn! {
        fn around(ring: Ring<T, S>) -> Self {
            Self { watchers: WatchList::new(), signals: AtomicU32::new(0), ring }
        }
    }
}

impl<T: QueueEntry, S: Storage<Slot<T>> + ?Sized> Queue<T, S> {
    /// How many entries fit.
    #[inline]
    pub fn capacity(&self) -> usize {
        self.ring.capacity()
    }

    /// How many entries there are. While other contexts are inside calls it may be too high.
    #[inline]
    pub fn len(&self) -> usize {
        self.ring.len()
    }

    /// Whether there is nothing to read, not even an error.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.ring.is_empty()
    }

    /// Adds an entry, and tells the waiters and sets. A full queue hands it back.
    #[inline]
    pub fn push(&self, entry: T) -> Result<(), Full<T>> {
        let is_error = entry.is_error();
        let written = self.ring.write(entry, is_error)?;
        written.stamp.swap(written.full, SeqCst);
        fence_after_rmw();
        if !self.watchers.is_idle() {
            self.notify(is_error);
        }
        Ok(())
    }

    /// Hands up to `max` successes to `each`, stopping short of an error, and says how many.
    ///
    /// With a `max` of zero it only says what is first in line.
    #[inline]
    pub fn read(&self, max: usize, mut each: impl FnMut(T)) -> Result<usize, ReadError> {
        if max == 0 {
            return self.front().map(|()| 0);
        }
        for count in 0..max {
            match self.ring.claim_front(Wanted::Plain) {
                Ok(claimed) => each(claimed.take()),
                Err(_) if count > 0 => return Ok(count),
                Err(false) => return Err(ReadError::Empty),
                Err(true) => return Err(ReadError::ErrorPending),
            }
        }
        Ok(max)
    }

    /// [`read`](Self::read) into a buffer, of whole entries or of a shorter format such as [`ContextEntry`].
    #[inline]
    pub fn read_into<F: From<T>>(&self, buffer: &mut [F]) -> Result<usize, ReadError> {
        self.read(buffer.len(), filling(buffer))
    }

    /// Takes the entry that is first in line, if it is an error.
    pub fn read_error(&self) -> Option<T> {
        self.ring.claim_front(Wanted::Flagged).ok().map(Claimed::take)
    }

    /// Takes the entry that is first in line, good or bad.
    #[inline]
    pub fn pop(&self) -> Option<T> {
        self.ring.pop()
    }

    /// Shows `look` the entry that is first in line, good or bad, and leaves it there.
    ///
    /// Until `look` returns the queue seems empty to others, who are then woken.
    pub fn peek<R>(&self, look: impl FnOnce(&T) -> R) -> Option<R> {
        self.ring.peek(look, || self.fence_and_notify(true))
    }

    fn front(&self) -> Result<(), ReadError> {
        match self.ring.front() {
            None => Err(ReadError::Empty),
            Some(front) if front.is_flagged() => Err(ReadError::ErrorPending),
            Some(_) => Ok(()),
        }
    }

    #[inline(never)]
    fn fence_and_notify(&self, to_everyone: bool) {
        full_fence();
        self.notify(to_everyone);
    }

    #[inline(never)]
    fn notify(&self, to_everyone: bool) {
        let len = self.ring.len_at_most();
        // A full queue cannot grow to any higher threshold.
        self.watchers.notify(if to_everyone || len == self.capacity() { EVERYONE } else { len as u64 });
    }
}

/// A reader that puts entries in `buffer`, one after another.
#[inline]
fn filling<T, F: From<T>>(buffer: &mut [F]) -> impl FnMut(T) {
    let mut places = buffer.iter_mut();
    move |entry| {
        if let Some(place) = places.next() {
            *place = entry.into();
        }
    }
}

impl<T, S: ?Sized> Waitable for Queue<T, S> {
    #[inline]
    fn watchers(&self) -> &WatchList {
        &self.watchers
    }
}

impl<T: QueueEntry + Send, S: Storage<Slot<T>> + Send + Sync + ?Sized> Member for Queue<T, S> {
    fn is_ready(&self, threshold: u64) -> bool {
        self.holds(usize::try_from(threshold).unwrap_or(usize::MAX))
    }
}
