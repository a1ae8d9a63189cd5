//! Pushing and reading for a caller that serialises them itself, with plain loads and stores.
#![allow(unsafe_code)]

use super::{Queue, QueueEntry};
use crate::ring::Slot;
use crate::{Full, ReadError, Storage};

impl<T: QueueEntry, S: Storage<Slot<T>> + ?Sized> Queue<T, S> {
    /// [`push`](Self::push) with no read-modify-write and no fence, while nobody is armed and the queue is in no set.
    ///
    /// The pusher's lock stands in for the fence. To miss no entry, a waiter must pass through that lock between
    /// arming and re-checking, and the queue must be added to a set while the lock is held.
    ///
    /// # Safety
    /// No other push, of either kind, runs at the same time: each happens before this one or after it.
    #[inline(always)]
    pub unsafe fn push_exclusive(&self, entry: T) -> Result<(), Full<T>> {
        let is_error = entry.is_error();
        // SAFETY: the caller says so.
        unsafe { self.ring.push_exclusive(entry, is_error) }?;
        if !self.watchers.is_idle() {
            self.fence_and_notify(is_error);
        }
        Ok(())
    }

    /// [`read`](Self::read) with no read-modify-write and no fence.
    ///
    /// # Safety
    /// Nothing else reads, pops or peeks at the same time: each such call happens before this one or after it.
    #[inline(always)]
    pub unsafe fn read_exclusive(&self, max: usize, mut each: impl FnMut(T)) -> Result<usize, ReadError> {
        if max == 0 {
            return self.front().map(|()| 0);
        }
        let mut count = 0;
        loop {
            match self.ring.front() {
                // SAFETY: the caller says that there is no other consumer.
                Some(front) if !front.is_flagged() => each(unsafe { self.ring.take(front) }),
                _ if count > 0 => return Ok(count),
                Some(_) => return Err(ReadError::ErrorPending),
                None => return Err(ReadError::Empty),
            }
            count += 1;
            if count < max {
                // SAFETY: as above.
                count += unsafe { self.ring.take_row(max - count, &mut each) };
            }
            if count == max {
                return Ok(count);
            }
        }
    }

    /// A cheaper [`is_empty`](Self::is_empty), which is exact if every push and read is exclusive and none is running.
    #[doc(hidden)]
    #[inline(always)]
    pub fn seems_empty(&self) -> bool {
        self.ring.seems_empty()
    }

    /// [`pop`](Self::pop) with no read-modify-write and no fence.
    ///
    /// # Safety
    /// As for [`read_exclusive`](Self::read_exclusive).
    #[inline(always)]
    pub unsafe fn pop_exclusive(&self) -> Option<T> {
        // SAFETY: the caller says that there is no other consumer.
        self.ring.front().map(|front| unsafe { self.ring.take(front) })
    }
}
