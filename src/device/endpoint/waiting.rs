//! Sleeping until an operation ends.

use core::fmt;
use core::future::poll_fn;
use core::task::{Poll, Waker};

use embedded_hal_async::delay::DelayNs;
use embedded_hal_async::digital::Wait;
use ringfab_core::{Counter, Registration, Signal};

use super::{DeviceNetwork, Endpoint, Features, Finished};
use crate::device::InterruptLine;

/// An endpoint's promise that a sleep will be ended when it has work. Keep it until the sleep is over.
#[must_use = "dropping it withdraws the waker"]
pub struct Armed<const OBJECTS: usize> {
    longest: u64,
    _triggers: Option<[Option<Registration<&'static Counter>>; OBJECTS]>,
}

impl<const OBJECTS: usize> Armed<OBJECTS> {
    /// The most nanoseconds to sleep for: 0 if there is something to do now, and `None` for no limit.
    pub fn longest_sleep(&self) -> Option<u64> {
        (self.longest != u64::MAX).then_some(self.longest)
    }
}

impl<const OBJECTS: usize> fmt::Debug for Armed<OBJECTS> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Armed").field("longest_sleep", &self.longest_sleep()).finish_non_exhaustive()
    }
}

/// Sleeps for at most `longest` nanoseconds, and not past `deadline`. `u64::MAX` is no limit, for both.
pub(super) fn sleep<S: Signal<Instant = u64> + ?Sized>(signal: &S, longest: u64, deadline: u64) {
    // Also with no time to sleep, for the sake of a clock that counts its own delays.
    let until = signal.now().saturating_add(longest.max(1)).min(deadline);
    signal.sleep((until != u64::MAX).then_some(until));
}

impl<
    N: DeviceNetwork,
    const PEERS: usize,
    const OPERATIONS: usize,
    const CELLS: usize,
    F: Features,
    const OBJECTS: usize,
> Endpoint<N, PEERS, OPERATIONS, CELLS, F, OBJECTS>
{
    /// Does the endpoint's work, and sleeps when there is none, until an operation ends or the deadline passes. It also
    /// returns `None` while a [peer event](Self::next_peer_event) is unread.
    ///
    /// The network's interrupt must end the sleep: its handler, if it has one, raises the signal. With no such
    /// interrupt, the deadline sets how often you poll.
    pub fn wait<S: Signal<Instant = u64> + ?Sized>(&mut self, signal: &S, deadline: Option<u64>) -> Option<Finished> {
        let deadline = deadline.unwrap_or(u64::MAX);
        loop {
            let finished = self.poll();
            if finished.is_some() || self.has_peer_event() || signal.now() >= deadline {
                return finished;
            }
            signal.clear();
            let _triggers = F::TRIGGERS.then(|| self.watch_triggers(&signal.waker()));
            sleep(signal, self.arm_for_news(), deadline);
        }
    }

    /// [`wait`](Self::wait) as a future that sleeps on a pin. Dropping it loses nothing. Only an operation ends it:
    /// for peer events too, use [`ready_async`](Self::ready_async).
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
            self.sleep_on(line, Self::arm_links).await?;
        }
    }

    /// Does the endpoint's work, and sleeps on a pin when there is none, until it [is ready](Self::is_ready).
    ///
    /// # Errors
    /// The pin's.
    pub async fn ready_async<P: Wait, D: DelayNs>(&mut self, line: &mut InterruptLine<P, D>) -> Result<(), P::Error> {
        loop {
            self.work();
            if self.is_ready() {
                return Ok(());
            }
            self.sleep_on(line, Self::arm_for_news).await?;
        }
    }

    /// Whether [`next_finished`](Self::next_finished) or [`next_peer_event`](Self::next_peer_event) has something.
    pub fn is_ready(&mut self) -> bool {
        self.has_finished() || self.has_peer_event()
    }

    /// Gets ready for a sleep of your own, such as an RTOS's wait. It does a round of work, as a poll does.
    ///
    /// Clear what you sleep on, arm, and sleep for at most [`Armed::longest_sleep`]. Whatever comes after this call
    /// raises the network's interrupt, whose handler must end the sleep, or wakes `waker`: that is for the counters
    /// that operations wait for. After a post or a poll, arm again.
    pub fn arm(&mut self, waker: &Waker) -> Armed<OBJECTS> {
        let triggers = F::TRIGGERS.then(|| self.watch_triggers(waker));
        Armed { longest: self.arm_for_news(), _triggers: triggers }
    }

    async fn sleep_on<P: Wait, D: DelayNs>(
        &mut self,
        line: &mut InterruptLine<P, D>,
        arm: impl FnOnce(&mut Self) -> u64,
    ) -> Result<(), P::Error> {
        let watch = |waker: &Waker| F::TRIGGERS.then(|| self.watch_triggers(waker));
        let _triggers = poll_fn(|context| Poll::Ready(watch(context.waker()))).await;
        line.sleep(|| arm(self)).await
    }

    fn has_finished(&mut self) -> bool {
        self.engine.is_holding() || self.engine.queue_mut(self.queue).is_none_or(|tray| tray.0.is_some())
    }

    /// As [`arm_links`](Self::arm_links), and 0 while a peer event is unread.
    fn arm_for_news(&mut self) -> u64 {
        let longest = self.arm_links();
        if self.has_peer_event() { 0 } else { longest }
    }

    /// For how many nanoseconds there will be no work, but for an interrupt; `u64::MAX` is for ever.
    fn arm_links(&mut self) -> u64 {
        self.start_call();
        let is_idle = self.engine.arm() && !self.has_finished();
        match self.engine.network().wake_time() {
            _ if !is_idle => 0,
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
