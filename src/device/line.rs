//! Interrupts between a device and its host, over embedded-hal's pins.

use core::cell::RefCell;
use core::future::poll_fn;
use core::pin::pin;
use core::task::Poll;

use embedded_hal::digital::OutputPin;
use embedded_hal_async::delay::DelayNs;
use embedded_hal_async::digital::Wait;

use super::device_barrier;

/// A pin that interrupts the other side. Ring it from [`Bus::ring_doorbell`](super::Bus::ring_doorbell).
#[derive(Debug)]
pub struct Doorbell<P>(RefCell<P>);

impl<P: OutputPin> Doorbell<P> {
    /// A doorbell on `pin`.
    pub const fn new(pin: P) -> Self {
        Self(RefCell::new(pin))
    }

    /// Makes one rising edge, after all earlier stores. The pin then stays high.
    ///
    /// # Errors
    /// The pin's.
    pub fn ring(&self) -> Result<(), P::Error> {
        let mut pin = self.0.borrow_mut();
        pin.set_low()?;
        device_barrier();
        pin.set_high()
    }
}

/// A pin on which the other side rings, and a timer: what [`Endpoint::wait_async`](super::Endpoint::wait_async)
/// sleeps on.
#[derive(Debug)]
pub struct InterruptLine<P, D> {
    pin: P,
    delay: D,
}

impl<P: Wait, D: DelayNs> InterruptLine<P, D> {
    /// A line that is rung by a rising edge on `pin`.
    pub const fn new(pin: P, delay: D) -> Self {
        Self { pin, delay }
    }

    /// Starts to listen, and then asks `arm` for how many nanoseconds it may sleep; so no edge falls in between.
    /// Any wake-up of the task ends the sleep. With no time to sleep it still yields once.
    pub(super) async fn sleep(&mut self, arm: impl FnOnce() -> u64) -> Result<(), P::Error> {
        let mut edge = pin!(self.pin.wait_for_rising_edge());
        if let Poll::Ready(result) = poll_fn(|context| Poll::Ready(edge.as_mut().poll(context))).await {
            return result;
        }
        let longest = arm();
        let mut timer = pin!(self.delay.delay_ns(u32::try_from(longest).unwrap_or(u32::MAX)));
        let mut has_slept = false;
        poll_fn(|context| {
            if core::mem::replace(&mut has_slept, true) {
                return Poll::Ready(if let Poll::Ready(result) = edge.as_mut().poll(context) {
                    result
                } else {
                    Ok(())
                });
            }
            if longest == 0 || (longest != u64::MAX && timer.as_mut().poll(context).is_ready()) {
                context.waker().wake_by_ref();
            }
            Poll::Pending
        })
        .await
    }
}
