//! The sleep protocol: in steps, as a blocking call, and as a future.

use core::future::poll_fn;
use core::ops::Deref;
use core::task::{Poll, Waker};

use super::place::{ARMED, IDLE};
use super::{Waitable, WatchList};
use crate::sync::{Acquire, Relaxed};
use crate::{Signal, WatchError};

/// A waker's place on an object's list, for as long as this value lives. `R` is a reference or an `Arc`.
///
/// It is for those who sleep in their own way. Each round is: clear your signal, [`arm`](Self::arm), check for work
/// again, and sleep only if there is none. A producer disarms the registration as it wakes it.
///
/// ```
/// use core::task::Waker;
/// use ringfab_core::{Counter, Registration};
///
/// let counter = Counter::new();
/// let registration = Registration::new(&counter, Waker::noop()).unwrap();
/// registration.arm(2);
/// assert!(!counter.add(1) && registration.is_armed());
/// assert!(counter.add(1) && !registration.is_armed());
/// ```
pub struct Registration<R: Deref<Target: Waitable>> {
    object: R,
    place: usize,
}

impl<R: Deref<Target: Waitable>> Registration<R> {
    /// Takes a place for `waker`. It costs producers nothing until it is armed.
    pub fn new(object: R, waker: &Waker) -> Result<Self, WatchError> {
        let (place, _) = object.watchers().claim(waker)?;
        Ok(Self { object, place })
    }

    /// Asks for one wake-up, from the next change that leaves a counter's value, or a queue's length, at `threshold`
    /// or above. Zero means any change, and is the value for a set. Errors wake whatever the threshold is.
    ///
    /// What happened before this call wakes nobody, so check for work after it.
    pub fn arm(&self, threshold: u64) {
        self.object.watchers().arm(self.place, ARMED, threshold);
    }

    /// Withdraws the request. A producer that has seen it already still wakes.
    pub fn disarm(&self) {
        if let Some(place) = self.object.watchers().place(self.place) {
            place.mode.store(IDLE, Relaxed);
        }
    }

    /// Whether the wake-up is still to come.
    pub fn is_armed(&self) -> bool {
        self.object.watchers().place(self.place).is_some_and(|place| place.mode.load(Acquire) == ARMED)
    }

    /// What is being watched.
    pub fn object(&self) -> &R {
        &self.object
    }

    fn will_wake(&self, waker: &Waker) -> bool {
        self.object.watchers().place(self.place).and_then(|place| place.waker.read(|ours| ours.will_wake(waker)))
            == Some(true)
    }
}

impl<R: Deref<Target: Waitable>> Drop for Registration<R> {
    fn drop(&mut self) {
        self.object.watchers().release(self.place);
    }
}

impl WatchList {
    /// Sleeps on `signal` until `check` gives a result, or the deadline passes. `threshold` is as for
    /// [`Registration::arm`]. A waiter for which the list has no room polls in place of sleeping.
    pub fn block_until<S: Signal + ?Sized, T>(
        &self,
        threshold: u64,
        signal: &S,
        deadline: Option<S::Instant>,
        mut check: impl FnMut() -> Option<T>,
    ) -> Option<T> {
        let mut result = None;
        self.block(threshold, signal, deadline, &mut || {
            result = check();
            result.is_some()
        });
        result
    }

    /// One copy of the loop serves every kind of wait.
    #[inline(never)]
    fn block<S: Signal + ?Sized>(
        &self,
        threshold: u64,
        signal: &S,
        deadline: Option<S::Instant>,
        is_done: &mut dyn FnMut() -> bool,
    ) {
        if is_done() {
            return;
        }
        let (waker, mut registration) = (signal.waker(), None);
        while deadline.is_none_or(|deadline| signal.now() < deadline) {
            if registration.is_none() {
                registration = Registration::new(self, &waker).ok();
            }
            signal.clear();
            match &registration {
                Some(registration) => registration.arm(threshold),
                // The sleep then ends at once, but still lets a clock that counts its own delays advance.
                None => waker.wake_by_ref(),
            }
            if is_done() {
                return;
            }
            signal.sleep(deadline);
            if is_done() {
                return;
            }
        }
    }

    /// [`block_until`](Self::block_until) as a future. Dropping it loses nothing.
    pub fn until<T>(&self, threshold: u64, mut check: impl FnMut() -> Option<T>) -> impl Future<Output = T> {
        let mut registration: Option<Registration<&Self>> = None;
        poll_fn(move |context| {
            let result = check().or_else(|| {
                if !registration.as_ref().is_some_and(|registration| registration.will_wake(context.waker())) {
                    // The old place is given up first: it may be the only one.
                    drop(registration.take());
                    registration = Registration::new(self, context.waker()).ok();
                }
                match &registration {
                    Some(registration) => registration.arm(threshold),
                    None => context.waker().wake_by_ref(),
                }
                check()
            });
            result.map_or(Poll::Pending, |result| {
                registration = None;
                Poll::Ready(result)
            })
        })
    }
}
