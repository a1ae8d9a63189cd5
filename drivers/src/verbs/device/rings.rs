//! A queue pair together with its own completion ring, with their formats erased.
#![allow(unsafe_code)]

use crate::verbs::{
    CompletionFormat, CompletionRing, Outcome, PostError, QueuePair, Request, Segment, Status, Ticket, WorkFormat,
};

/// The methods of [`QueuePair`] and [`CompletionRing`], on the same terms.
pub(in crate::verbs) trait Rings: Send {
    fn max_inline(&self) -> usize;
    fn has_room_for(&self, requests: u32) -> bool;
    unsafe fn post(&mut self, request: &Request<'_>, signal: bool) -> Result<Ticket, PostError>;
    fn ring(&mut self) -> Result<(), Status>;
    unsafe fn post_receive(&mut self, buffer: Segment) -> Result<(), PostError>;
    fn is_done(&self, ticket: Ticket) -> bool;
    /// Retires the next completion.
    fn poll(&mut self) -> Result<Option<Outcome>, Status>;
    fn arm(&mut self) -> Result<bool, Status>;
    fn acknowledge_event(&mut self);
}

pub(in crate::verbs) fn rings(
    work: impl WorkFormat + Send + 'static,
    completions: impl CompletionFormat + Send + 'static,
) -> Box<dyn Rings> {
    Box::new(Both { pair: QueuePair::new(work), completions: CompletionRing::new(completions) })
}

struct Both<W, C> {
    pair: QueuePair<W>,
    completions: CompletionRing<C>,
}

impl<W: WorkFormat + Send, C: CompletionFormat + Send> Rings for Both<W, C> {
    fn max_inline(&self) -> usize {
        self.pair.max_inline()
    }

    fn has_room_for(&self, requests: u32) -> bool {
        self.pair.has_room_for(requests)
    }

    unsafe fn post(&mut self, request: &Request<'_>, signal: bool) -> Result<Ticket, PostError> {
        // SAFETY: the terms are the same, and `poll` retires only the device's completions.
        unsafe { self.pair.post(request, signal) }
    }

    fn ring(&mut self) -> Result<(), Status> {
        self.pair.ring()
    }

    unsafe fn post_receive(&mut self, buffer: Segment) -> Result<(), PostError> {
        // SAFETY: the terms are the same.
        unsafe { self.pair.post_receive(buffer) }
    }

    fn is_done(&self, ticket: Ticket) -> bool {
        self.pair.is_done(ticket)
    }

    fn poll(&mut self) -> Result<Option<Outcome>, Status> {
        let Some(completion) = self.completions.poll() else { return Ok(None) };
        self.pair.retire(completion.outcome)?;
        Ok(Some(completion.outcome))
    }

    fn arm(&mut self) -> Result<bool, Status> {
        self.completions.arm()
    }

    fn acknowledge_event(&mut self) {
        self.completions.acknowledge_event();
    }
}
