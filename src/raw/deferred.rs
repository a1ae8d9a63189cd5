//! Work that starts when a counter reaches a threshold.
#![allow(unsafe_code)]

use ringfab_providers as engine;

use super::post::describe_work;
use super::shared::State;
use super::{Counter, CounterUpdate, Domain, Endpoint, Operation, PostError, ThreadSafe, Threading, Work};

/// When deferred work starts, and how it is counted. Work starts in the order of its thresholds,
/// and at equal thresholds in the order of its posting.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Trigger<'a, T: Threading = ThreadSafe> {
    /// The counter to watch.
    pub counter: &'a Counter<T>,
    /// The work starts once the counter is at least this.
    pub threshold: u64,
    /// Failures count towards the threshold too.
    pub counts_errors: bool,
    /// Counts the work when it ends.
    pub completion_counter: Option<&'a Counter<T>>,
    /// The endpoint's own counters do not count the work.
    pub skips_endpoint_counters: bool,
}

impl<'a, T: Threading> Trigger<'a, T> {
    /// Starts at `threshold` successes; the work is counted like any other.
    pub const fn new(counter: &'a Counter<T>, threshold: u64) -> Self {
        Self { counter, threshold, counts_errors: false, completion_counter: None, skips_endpoint_counters: false }
    }

    fn numbered(&self, domain: &Domain<T>) -> Result<engine::Trigger, PostError> {
        let mut trigger = engine::Trigger::new(id_in(self.counter, domain)?, self.threshold);
        trigger.counts_errors = self.counts_errors;
        trigger.completion_counter = self.completion_counter.map(|counter| id_in(counter, domain)).transpose()?;
        trigger.skips_endpoint_counters = self.skips_endpoint_counters;
        Ok(trigger)
    }
}

fn id_in<T: Threading>(counter: &Counter<T>, domain: &Domain<T>) -> Result<engine::CounterId, PostError> {
    counter.id_in(domain).map_err(|_| PostError::WrongDomain)
}

impl<T: Threading> Endpoint<T> {
    /// Posts an operation that starts when `trigger` is due, at once if it already is. It also gets
    /// the counter's [default flags](Counter::flags).
    ///
    /// # Safety
    /// The segments are [lent](super#buffers) to the domain, which does not touch them before the
    /// operation starts.
    ///
    /// # Errors
    /// As for [`send`](Self::send); [`PostError::WrongDomain`] if a counter is of another domain.
    pub unsafe fn defer(
        &self,
        operation: &Operation,
        work: Work<'_>,
        trigger: &Trigger<'_, T>,
    ) -> Result<(), PostError> {
        // SAFETY: the caller lends the segments.
        unsafe { self.defer_in(&mut self.domain().enter(), operation, work, trigger) }
    }

    /// # Safety
    /// As for [`defer`](Self::defer); `inside` is of this endpoint's domain.
    pub(crate) unsafe fn defer_in(
        &self,
        inside: &mut State,
        operation: &Operation,
        work: Work<'_>,
        trigger: &Trigger<'_, T>,
    ) -> Result<(), PostError> {
        let numbered = trigger.numbered(self.domain())?;
        let mut operation = *operation;
        operation.flags |= trigger.counter.flags();
        let post = || {
            let mut post = describe_work(self.receiver.object, &operation, &work);
            post.threshold = Some(trigger.threshold);
            post
        };
        self.domain().shared.post_on_slow_path(inside, &operation, post, |engine, operation| {
            trigger.counter.expect_deferred_work();
            // SAFETY: the caller lends the segments.
            unsafe { engine.defer(self.id, operation, work, &numbered) }
        })
    }
}

impl<T: Threading> Domain<T> {
    /// Changes `target` when `trigger` is due, at once if it already is. `context` names the work for a cancel.
    ///
    /// # Errors
    /// [`PostError::Busy`] is back-pressure; [`PostError::WrongDomain`] if a counter is of another domain.
    pub fn defer_update(
        &self,
        target: &Counter<T>,
        update: CounterUpdate,
        context: u64,
        trigger: &Trigger<'_, T>,
    ) -> Result<(), PostError> {
        let (target, numbered) = (id_in(target, self)?, trigger.numbered(self)?);
        let mut inside = self.shared.enter();
        trigger.counter.expect_deferred_work();
        inside.engine.defer_update(target, update, context, &numbered)
    }

    /// Drops one piece of deferred work that has not started; `false` if none has this context. With
    /// `report`, an operation ends with [`Fault::Canceled`](super::Fault::Canceled), and else with no entry.
    pub fn cancel_deferred(&self, context: u64, report: bool) -> bool {
        self.shared.enter().engine.cancel_deferred(context, report)
    }

    /// Drops all deferred work that has not started, or all that waits for `counter`, and says how
    /// much. `report` is as for [`cancel_deferred`](Self::cancel_deferred).
    pub fn flush_deferred(&self, counter: Option<&Counter<T>>, report: bool) -> usize {
        let id = counter.map(|counter| counter.id_in(self)).transpose();
        id.map_or(0, |id| self.shared.enter().engine.flush_deferred(id, report))
    }
}
