//! Sleeping until an operation ends.

use core::future::poll_fn;
use core::task::{Poll, Waker};

use embedded_hal_async::delay::DelayNs;
use embedded_hal_async::digital::Wait;
use ringfab_core::{Counter, Registration, Signal};

use super::{DeviceNetwork, Endpoint, Features, Finished};
use crate::device::InterruptLine;

impl<
    N: DeviceNetwork,
    const PEERS: usize,
    const OPERATIONS: usize,
    const CELLS: usize,
    F: Features,
    const OBJECTS: usize,
> Endpoint<N, PEERS, OPERATIONS, CELLS, F, OBJECTS>
{
    /// Does the endpoint's work, and sleeps when there is none, until an operation ends or the deadline passes.
    ///
    /// The network's interrupt must end the sleep: its handler, if it has one, raises the signal. With no such
    /// interrupt, the deadline sets how often you poll.
    pub fn wait<S: Signal<Instant = u64> + ?Sized>(&mut self, signal: &S, deadline: Option<u64>) -> Option<Finished> {
        let deadline = deadline.unwrap_or(u64::MAX);
        loop {
            let finished = self.poll();
            if finished.is_some() || signal.now() >= deadline {
                return finished;
            }
            signal.clear();
            let _triggers = F::TRIGGERS.then(|| self.watch_triggers(&signal.waker()));
            let longest = self.arm();
            // Also with no time to sleep, for the sake of a clock that counts its own delays.
            let until = signal.now().saturating_add(longest.max(1)).min(deadline);
            signal.sleep((until != u64::MAX).then_some(until));
        }
    }

    /// [`wait`](Self::wait) as a future that sleeps on a pin. Dropping it loses nothing.
    ///
    /// # Errors
    /// The pin's.
    pub async fn wait_async<P: Wait, D: DelayNs>(
        &mut self,
        line: &mut InterruptLine<P, D>,
    ) -> Result<Finished, P::Error> {
        loop {
            if let Some(finished) = self.poll() {
                return Ok(finished);
            }
            let watch = |waker: &Waker| F::TRIGGERS.then(|| self.watch_triggers(waker));
            let _triggers = poll_fn(|context| Poll::Ready(watch(context.waker()))).await;
            line.sleep(|| self.arm()).await?;
        }
    }

    /// For how many nanoseconds there will be no work, but for an interrupt; `u64::MAX` is for ever.
    fn arm(&mut self) -> u64 {
        let is_idle = self.engine.arm() && self.engine.queue_mut(self.queue).is_some_and(|tray| tray.0.is_none());
        match self.engine.network().wake_time() {
            _ if !is_idle || self.engine.is_holding() => 0,
            Some(time) => time.saturating_sub(self.engine.network_mut().now()),
            None => u64::MAX,
        }
    }

    /// Has `waker` woken when an interrupt or another core changes a counter that an operation waits for.
    fn watch_triggers(&self, waker: &Waker) -> [Option<Registration<&'static Counter>>; OBJECTS] {
        self.counters.map(|entry| {
            let (counter, _) = entry.filter(|&(_, id)| self.engine.has_deferred(id))?;
            // A counter with no room for a waiter is polled.
            let registration = Registration::new(counter, waker).inspect_err(|_| waker.wake_by_ref()).ok()?;
            registration.arm(0);
            Some(registration)
        })
    }
}
