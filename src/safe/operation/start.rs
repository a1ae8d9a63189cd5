//! Lends an operation's buffer to the engine.
#![allow(unsafe_code)]

use super::super::payload::Segments;
use super::super::queue::fixed;
use super::super::table::{Entry, Route, Ticket, Turn};
use super::kinds::sealed::Call;
use super::{Kind, Operation};
use crate::raw::Way;
use crate::{Deadline, Domain, Failed, PostError, Threading};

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

    /// Like [`try_post`](Self::try_post), but under back-pressure it drives progress and sleeps until there is room.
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
        let started = retry(self.outlet.domain(), self.way(), fixed(deadline), &mut || self.start(context, route));
        self.into_ticket(started)
    }

    #[inline]
    pub(super) fn way(&self) -> Option<Way> {
        self.endpoint.filter(|_| !K::RECEIVES).map(|endpoint| endpoint.way_to(self.request.peer, false))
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
        let (reserved, mut locked) = (self.kind.reserved(), domain.lock());
        let table = locked.table();
        if reserved.is_none() && table.len() >= domain.limits().operations as usize {
            return Err(PostError::Busy);
        }
        let entry = Entry { held: std::mem::take(&mut self.held), context, scope: outlet.scope, route };
        let id = match reserved {
            Some(id) => table.reuse(id, entry),
            None => table.insert(entry),
        };
        self.request.context = id;
        let (endpoint, request, trigger) = (self.endpoint, &self.request, self.trigger.as_ref());
        // SAFETY: the slot owns the memory, and gives it up only once the engine has.
        let started =
            unsafe { self.kind.start(Call { inside: locked.raw(), outlet, endpoint, request, trigger }, &segments) };
        match started {
            Ok(()) => self.kind.started(),
            Err(_) if reserved.is_some() => self.held = locked.table().take_held(id),
            Err(_) => self.held = locked.table().take_back(id),
        }
        started.map(|()| id)
    }
}

/// Calls `attempt` until it meets no back-pressure, or the deadline passes.
#[inline]
pub(super) fn while_busy<R, T: Threading>(
    domain: &Domain<T>,
    way: Option<Way>,
    deadline: Deadline,
    mut attempt: impl FnMut() -> Result<R, PostError>,
) -> Result<R, PostError> {
    match attempt() {
        Err(PostError::Busy) => retry(domain, way, fixed(deadline), &mut attempt),
        outcome => outcome,
    }
}

#[cold]
fn retry<R, T: Threading>(
    domain: &Domain<T>,
    way: Option<Way>,
    deadline: Deadline,
    attempt: &mut dyn FnMut() -> Result<R, PostError>,
) -> Result<R, PostError> {
    let mut turn = Turn::default();
    let outcome = domain.raw.block_in_turn(deadline, |waker| turn.attempt(domain, way, waker, &mut *attempt));
    outcome.unwrap_or(Err(PostError::Busy))
}
