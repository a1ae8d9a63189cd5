//! Waiting for a queue, and releasing those who do.

use super::{Queue, QueueEntry, filling};
use crate::ring::Slot;
use crate::sync::{AcqRel, Acquire, Relaxed};
use crate::{ReadError, Signal, Storage, WaitError};

/// The low bit of the word: no wait has ended for the latest signal yet. The other bits count signals.
const UNSEEN: u32 = 1;

/// How often a queue had been signaled when a wait began.
#[derive(Clone, Copy, Debug)]
pub struct SignalCount(u32);

impl<T: QueueEntry, S: Storage<Slot<T>> + ?Sized> Queue<T, S> {
    /// Whether there are `threshold` entries, or an error among fewer. It is brought between one and the capacity.
    #[inline]
    pub fn holds(&self, threshold: usize) -> bool {
        self.ring.holds(threshold.min(self.capacity()))
    }

    /// Ends every wait on the queue that has nothing to return. If there is none, it ends the next.
    pub fn signal(&self) {
        // Release: the waiter sees whatever it is being told about.
        let _ = self.signals.fetch_update(AcqRel, Relaxed, |word| Some((word | UNSEEN).wrapping_add(2)));
        self.watchers.wake_all();
    }

    /// For a wait of your own making: note this at its start, and pass it to [`take_signal`](Self::take_signal).
    #[inline]
    pub fn signal_count(&self) -> SignalCount {
        SignalCount(self.signals.load(Relaxed))
    }

    /// Whether a wait that began at `start` must end because of a [`signal`](Self::signal), which is then used up.
    #[inline]
    pub fn take_signal(&self, start: SignalCount) -> bool {
        let word = self.signals.load(Acquire);
        if word & UNSEEN != 0 {
            // If this fails there is a newer signal, which stays for the next wait.
            let _ = self.signals.compare_exchange(word, word & !UNSEEN, Relaxed, Relaxed);
        }
        word & UNSEEN != 0 || word != start.0 & !UNSEEN
    }

    /// Sleeps until the queue [`holds`](Self::holds) `threshold` entries.
    pub fn wait<G: Signal + ?Sized>(
        &self,
        threshold: usize,
        signal: &G,
        deadline: Option<G::Instant>,
    ) -> Result<(), WaitError> {
        let check = self.waiter(threshold, |met| met.then_some(Ok(())));
        self.watchers.block_until(threshold as u64, signal, deadline, check).unwrap_or(Err(WaitError::TimedOut))
    }

    /// [`wait`](Self::wait) as a future.
    pub fn wait_async(&self, threshold: usize) -> impl Future<Output = Result<(), WaitError>> {
        self.watchers.until(threshold as u64, self.waiter(threshold, |met| met.then_some(Ok(()))))
    }

    /// Sleeps until there are `threshold` entries, and reads into `buffer`. At the deadline, or on a
    /// [`signal`](Self::signal), it reads what there is. An error at the front gives [`WaitError::Failed`].
    pub fn read_blocking<F: From<T>, G: Signal + ?Sized>(
        &self,
        buffer: &mut [F],
        threshold: usize,
        signal: &G,
        deadline: Option<G::Instant>,
    ) -> Result<usize, WaitError> {
        let threshold = threshold.min(buffer.len());
        let check = self.waiter(threshold, |_| self.read_for_waiter(buffer));
        let result = self.watchers.block_until(threshold as u64, signal, deadline, check);
        result.or_else(|| self.read_for_waiter(buffer)).unwrap_or(Err(WaitError::TimedOut))
    }

    /// [`read_blocking`](Self::read_blocking) as a future. Dropping it loses no entry.
    pub fn read_async<F: From<T>>(
        &self,
        buffer: &mut [F],
        threshold: usize,
    ) -> impl Future<Output = Result<usize, WaitError>> {
        let threshold = threshold.min(buffer.len());
        self.watchers.until(threshold as u64, self.waiter(threshold, move |_| self.read_for_waiter(buffer)))
    }

    /// Waits for the next entry, good or bad, whatever [`signal`](Self::signal) says. Dropping it loses no entry.
    pub fn pop_async(&self) -> impl Future<Output = T> {
        self.watchers.until(0, || self.pop())
    }

    /// The check of a wait. `finish` learns whether the threshold is met or a signal cut the wait short.
    fn waiter<R>(
        &self,
        threshold: usize,
        mut finish: impl FnMut(bool) -> Option<Result<R, WaitError>>,
    ) -> impl FnMut() -> Option<Result<R, WaitError>> {
        let start = self.signal_count();
        move || {
            // It gives `None` if another reader got there first.
            let result = if self.holds(threshold) { finish(true) } else { None };
            result.or_else(|| self.take_signal(start).then(|| finish(false).unwrap_or(Err(WaitError::Signaled))))
        }
    }

    fn read_for_waiter<F: From<T>>(&self, buffer: &mut [F]) -> Option<Result<usize, WaitError>> {
        match self.read(buffer.len(), filling(buffer)) {
            Ok(count) => Some(Ok(count)),
            Err(ReadError::ErrorPending) => Some(Err(WaitError::Failed)),
            Err(ReadError::Empty) => None,
        }
    }
}
