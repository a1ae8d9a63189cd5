//! Lends an operation's buffer to the engine.
#![allow(unsafe_code)]

use std::task::Poll;
use std::time::{Duration, Instant};

use super::super::payload::{Held, Segments};
use super::super::queue::fixed;
use super::super::table::{Entry, Filter, Inheritance, Route, Ticket};
use super::kinds::sealed::{Call, Reserved};
use super::{Kind, Operation};
use crate::{Deadline, Domain, Failed, PostError, Threading};

/// A post that waits for room tries again at least this often: another thread's read makes room silently.
const RETRY_INTERVAL: Duration = Duration::from_millis(1);

impl<K: Kind, T: Threading> Operation<'_, K, T> {
    /// Starts it without waiting. The endpoint's queue gets its completion, which carries `context`.
    ///
    /// # Errors
    /// If it is not accepted. [`PostError::Busy`] is back-pressure: read completions, and post again.
    #[inline]
    pub fn try_post(mut self, context: u64) -> Result<Ticket, Failed<PostError>> {
        let started = self.start(context, self.queue_route());
        self.into_ticket(started)
    }

    /// Like [`try_post`](Self::try_post), but it drives progress and tries again while there is back-pressure.
    ///
    /// # Errors
    /// If it is not accepted; [`PostError::Busy`] if there is still no room at the deadline.
    #[inline]
    pub fn post(mut self, context: u64, deadline: impl Into<Deadline>) -> Result<Ticket, Failed<PostError>> {
        match self.start(context, self.queue_route()) {
            Err(PostError::Busy) => self.post_again(context, deadline.into()),
            started => self.into_ticket(started),
        }
    }

    /// It takes `self` by value, so that the first attempt can keep the operation in registers.
    #[cold]
    fn post_again(mut self, context: u64, deadline: Deadline) -> Result<Ticket, Failed<PostError>> {
        let route = self.queue_route();
        let started = retry(self.outlet.domain(), fixed(deadline), &mut || self.start(context, route));
        self.into_ticket(started)
    }

    #[inline]
    fn queue_route(&self) -> Route {
        if self.is_quiet { Route::Quiet } else { Route::Queue }
    }

    #[inline]
    fn into_ticket(self, started: Result<u64, PostError>) -> Result<Ticket, Failed<PostError>> {
        match started {
            Ok(id) => Ok(Ticket { id, scope: self.outlet.scope }),
            Err(error) => Err(Failed::new(error, self.held.into_buffer())),
        }
    }

    /// Moves the buffer into a slot and posts it. After an error the buffer is back in `self`.
    #[inline(always)]
    pub(super) fn start(&mut self, context: u64, route: Route) -> Result<u64, PostError> {
        let (outlet, domain) = (self.outlet, self.outlet.domain());
        let mut segments = Segments::new();
        self.held.list(domain.scope, K::RECEIVES, &mut segments)?;
        let inherits = K::INHERITS && self.trigger.is_none() && matches!(self.held, Held::Buffer(_));
        let filter = inherits.then(|| Filter::of(&self.request));
        let reserved = self.kind.reserved();

        let mut table = domain.table.enter();
        let orphan = match (reserved, filter) {
            (Some(Reserved::Orphan(orphan)), Some(_)) => Some(orphan),
            (Some(Reserved::Orphan(_)), None) => return Err(PostError::Unsupported),
            (None, Some(filter)) if table.has_orphans() => table.find_orphan(outlet.scope, filter).map(|found| found.0),
            _ => None,
        };
        if reserved.is_none() && table.len() >= domain.limits().operations as usize {
            return Err(PostError::Busy);
        }
        let entry = Entry { held: std::mem::take(&mut self.held), context, scope: outlet.scope, route, filter };
        let id = match reserved {
            Some(Reserved::InEngine(id)) => table.reuse(id, entry),
            _ => table.insert(entry),
        };
        let inheritance = orphan.map(|orphan| table.inherit(id, orphan));
        let has_orphans = K::INHERITS && table.has_orphans();
        drop(table);

        match inheritance {
            Some(Inheritance::Now(record)) => outlet.queue.raw.route(&record),
            Some(Inheritance::Later) => {}
            None => {
                self.request.context = id;
                let call =
                    Call { outlet, endpoint: self.endpoint, request: &self.request, trigger: self.trigger.as_ref() };
                // SAFETY: the slot owns the memory, and gives it up only once the engine has.
                if let Err(error) = unsafe { self.kind.start(call, &segments) } {
                    let mut table = domain.table.enter();
                    self.held = if reserved.is_some() { table.take_held(id) } else { table.withdraw(id) };
                    return Err(error);
                }
            }
        }
        self.kind.started();
        if has_orphans {
            outlet.settle_orphans();
        }
        Ok(id)
    }
}

/// Calls `attempt` until it meets no back-pressure, or the deadline passes.
#[inline]
pub(super) fn while_busy<R, T: Threading>(
    domain: &Domain<T>,
    deadline: Deadline,
    mut attempt: impl FnMut() -> Result<R, PostError>,
) -> Result<R, PostError> {
    match attempt() {
        Err(PostError::Busy) => retry(domain, fixed(deadline), &mut attempt),
        outcome => outcome,
    }
}

#[cold]
fn retry<R, T: Threading>(
    domain: &Domain<T>,
    deadline: Deadline,
    attempt: &mut dyn FnMut() -> Result<R, PostError>,
) -> Result<R, PostError> {
    loop {
        let soon = Instant::now() + RETRY_INTERVAL;
        let (until, is_last) = match deadline {
            Deadline::At(end) if end <= soon => (end, true),
            _ => (soon, false),
        };
        let outcome = domain.raw.block_on(until, |_| match attempt() {
            Err(PostError::Busy) => Poll::Pending,
            outcome => Poll::Ready(outcome),
        });
        if outcome.is_ok() || is_last {
            return outcome.unwrap_or(Err(PostError::Busy));
        }
    }
}
