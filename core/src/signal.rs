//! What a platform supplies so that a context can sleep.
#![allow(unsafe_code)]

use core::task::{RawWaker, RawWakerVTable, Waker};

/// A source of time that never goes back.
pub trait Clock {
    /// A point in time, in whatever unit suits the platform.
    type Instant: Copy + Ord;

    /// The time now.
    fn now(&self) -> Self::Instant;
}

/// A flag that one context sleeps on and any context raises: a futex, an eventfd, an event instruction.
///
/// Every wait runs the same four steps: [`clear`](Self::clear) the signal, arm a
/// [`Registration`](crate::Registration), check for work again, and [`sleep`](Self::sleep). One signal serves one
/// sleeper at a time.
pub trait Signal: Clock {
    /// A waker that raises this signal. Producers call it, from interrupts too, so it must not wait.
    fn waker(&self) -> Waker;

    /// Forgets that the signal was raised.
    fn clear(&self);

    /// Sleeps until the signal has been raised since the last `clear`, or until `deadline`. It may return sooner.
    fn sleep(&self, deadline: Option<Self::Instant>);
}

/// Something in a `static` that can be woken: the counterpart of `std::task::Wake` that needs no heap.
pub trait Raise: Sync + Sized + 'static {
    /// Wakes it. This may run in an interrupt.
    fn raise(&self);

    /// A waker that calls [`raise`](Self::raise).
    fn to_waker(&'static self) -> Waker {
        // SAFETY: the table's functions get a `&'static Self`, which any thread may use and nobody has to free.
        unsafe { Waker::from_raw(raw_waker::<Self>(core::ptr::from_ref(self).cast())) }
    }
}

fn raw_waker<R: Raise>(target: *const ()) -> RawWaker {
    RawWaker::new(target, const { &RawWakerVTable::new(raw_waker::<R>, raise::<R>, raise::<R>, drop) })
}

/// # Safety
/// `target` is a `&'static R`.
unsafe fn raise<R: Raise>(target: *const ()) {
    // SAFETY: the caller says so.
    unsafe { &*target.cast::<R>() }.raise();
}
