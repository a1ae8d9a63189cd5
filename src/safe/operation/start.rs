//! Lends an operation's buffer to the engine.
#![allow(unsafe_code)]

use std::mem::ManuallyDrop;

use super::super::payload::{Held, Segments};
use super::super::queue::fixed;
use super::super::table::{Entry, Route, Ticket, Turn};
use super::kinds::sealed::Call;
use super::{Kind, Operation};
use crate::raw::{Segment, Trigger, Way, hold};
use crate::{Deadline, Domain, Failed, PostError, Threading};

impl<K: Kind, T: Threading> Operation<'_, K, T> {
    /// Starts it without waiting. The endpoint's queue gets its completion, which carries `context`.
    ///
    /// # Errors
    /// If it is not accepted. [`PostError::Busy`] is back-pressure: read completions, and post again.
    #[inline]
    pub fn try_post(mut self, context: u64) -> Result<Ticket, Failed<PostError>> {
        let Some(segment) = self.plain_segment() else { return self.with_context(context).try_post_in_full() };
        let (this, started) = self.start_plain(context, segment);
        this.into_ticket(started)
    }

    /// Like [`try_post`](Self::try_post), but under back-pressure it drives progress and sleeps until there is room.
    ///
    /// # Errors
    /// If it is not accepted; [`PostError::Busy`] if there is still no room at the deadline.
    #[inline]
    pub fn post(mut self, context: u64, deadline: impl Into<Deadline>) -> Result<Ticket, Failed<PostError>> {
        let Some(segment) = self.plain_segment() else { return self.with_context(context).post_in_full(deadline) };
        match self.start_plain(context, segment) {
            (this, Err(PostError::Busy)) => this.with_context(context).post_again(context, deadline.into()),
            (this, started) => this.into_ticket(started),
        }
    }

    /// It takes and returns `self`, and a panic leaks it, so that it can stay in registers.
    #[inline(always)]
    fn start_plain(self, context: u64, segment: Segment) -> (Self, Result<u64, PostError>) {
        let (route, mut this) = (self.queue_route(), ManuallyDrop::new(self));
        let started = this.lend(context, route, &[segment], None);
        (ManuallyDrop::into_inner(this), started)
    }

    /// A new value for a call that is not inlined, so that the old one needs no address.
    #[inline(always)]
    fn with_context(self, context: u64) -> Self {
        let mut request = self.request;
        request.context = context;
        Self { request, ..self }
    }

    #[cold]
    #[inline(never)]
    fn try_post_in_full(mut self) -> Result<Ticket, Failed<PostError>> {
        let started = self.start_in_full(self.request.context, self.queue_route());
        self.into_ticket(started)
    }

    #[cold]
    #[inline(never)]
    fn post_in_full(mut self, deadline: impl Into<Deadline>) -> Result<Ticket, Failed<PostError>> {
        let context = self.request.context;
        match self.start_in_full(context, self.queue_route()) {
            Err(PostError::Busy) => self.post_again(context, deadline.into()),
            started => self.into_ticket(started),
        }
    }

    /// It takes `self` by value, so that the first attempt can keep the operation in registers.
    #[cold]
    fn post_again(mut self, context: u64, deadline: Deadline) -> Result<Ticket, Failed<PostError>> {
        let route = self.queue_route();
        let started = retry(self.outlet.domain(), self.way(), self.bound(deadline), &mut || self.start(context, route));
        self.into_ticket(started)
    }

    /// The earlier of `deadline` and its own.
    pub(super) fn bound(&self, deadline: Deadline) -> Deadline {
        match (fixed(deadline), self.deadline) {
            (Deadline::At(given), Some(own)) => Deadline::At(given.min(own)),
            (given, own) => own.map_or(given, Deadline::At),
        }
    }

    #[inline]
    pub(super) fn way(&self) -> Option<Way> {
        self.endpoint.filter(|_| !K::RECEIVES).map(|endpoint| endpoint.way_to(self.request.peer, false))
    }

    #[inline]
    fn queue_route(&self) -> Route {
        if self.is_quiet { Route::Quiet } else { Route::Queue }
    }

    #[inline(always)]
    fn into_ticket(self, started: Result<u64, PostError>) -> Result<Ticket, Failed<PostError>> {
        let Self { outlet, held, .. } = self;
        match started {
            Ok(id) => {
                // The slot has the buffer, and this is empty.
                std::mem::forget(held);
                Ok(Ticket { id, scope: outlet.scope })
            }
            Err(error) => Err(Failed::new(error, held.into_buffer())),
        }
    }

    /// Its memory, if that is one piece and it starts at once. The engine has short paths for such operations.
    #[inline(always)]
    fn plain_segment(&mut self) -> Option<Segment> {
        let is_plain = self.trigger.is_none() && self.deadline.is_none();
        self.held.single(K::RECEIVES, self.kind.written_segments() > 0).filter(|_| is_plain)
    }

    /// Moves the buffer into a slot and posts it. After an error the buffer is back in `self`.
    #[inline(always)]
    pub(super) fn start(&mut self, context: u64, route: Route) -> Result<u64, PostError> {
        match self.plain_segment() {
            Some(segment) => self.lend(context, route, &[segment], None),
            None => self.start_in_full(context, route),
        }
    }

    #[inline(never)]
    fn start_in_full(&mut self, context: u64, route: Route) -> Result<u64, PostError> {
        let mut segments = Segments::new();
        self.held.list(K::RECEIVES, &mut segments)?;
        if !self.held.is_writable(self.kind.written_segments()) {
            return Err(PostError::ReadOnly);
        }
        if let Some(part) = &self.part {
            part.narrow(self.outlet.domain().scope, &mut segments)?;
        }
        let region = if let Held::Span(block) = &self.held { Some(block.clone()) } else { None };
        let is_guarded = region.as_ref().map(|block| hold(&block.is_guarded));
        if is_guarded.as_deref() == Some(&true) {
            return Err(PostError::RegionLocked);
        }
        let id = self.lend(context, route, &segments, { self.trigger }.as_ref())?;
        if let Some(deadline) = self.deadline {
            self.outlet.domain().lock().raw().expire_at(deadline, self.outlet.raw.target(), id);
        }
        Ok(id)
    }

    /// The segments lie in what the operation holds.
    #[inline(always)]
    fn lend(
        &mut self,
        context: u64,
        route: Route,
        segments: &[Segment],
        trigger: Option<&Trigger<'_, T>>,
    ) -> Result<u64, PostError> {
        let (outlet, domain) = (self.outlet, self.outlet.domain());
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
        let sizer = self.kind.cap().map(|cap| table.size_on_arrival(id, cap));
        let segments = sizer.as_ref().map_or(segments, |sizer| sizer);
        self.request.context = id;
        let (endpoint, request) = (self.endpoint, &self.request);
        // SAFETY: the slot owns the memory, and gives it up only once the engine has.
        let started =
            unsafe { self.kind.start(Call { inside: locked.raw(), outlet, endpoint, request, trigger }, segments) };
        if started.is_ok() {
            self.kind.started();
        } else {
            std::hint::cold_path();
            let held = if reserved.is_some() { locked.table().take_held(id) } else { locked.table().take_back(id) };
            std::mem::forget(std::mem::replace(&mut self.held, held));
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
