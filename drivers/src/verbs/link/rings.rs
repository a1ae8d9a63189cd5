//! What a link needs of its rings, whatever their formats. Posting is apart from polling, which the stream never does.
#![allow(unsafe_code)]

use crate::verbs::{
    CompletionFormat, CompletionRing, Outcome, PostError, QueuePair, Request, Segment, Status, Ticket, WorkFormat,
};

/// The methods of [`QueuePair`], on the same terms.
pub(in crate::verbs) trait Posting {
    fn max_inline(&self) -> usize;
    fn has_room_for(&self, requests: u32) -> bool;
    unsafe fn post(&mut self, request: &Request<'_>, signal: bool) -> Result<Ticket, PostError>;
    #[cfg(feature = "std")]
    unsafe fn post_window(&mut self, request: &crate::verbs::queue::WindowRequest) -> Result<Ticket, PostError>;
    fn ring(&mut self) -> Result<(), Status>;
    unsafe fn post_receive(&mut self, buffer: Segment) -> Result<(), PostError>;
    fn is_done(&self, ticket: Ticket) -> bool;
}

/// The methods of [`CompletionRing`], for one queue pair's completions.
pub(in crate::verbs) trait Polling {
    /// Retires the next completion.
    fn poll(&mut self) -> Result<Option<Outcome>, Status>;
    fn arm(&mut self) -> Result<bool, Status>;
    fn acknowledge_event(&mut self);
}

/// A queue pair together with a completion ring of its own.
pub(in crate::verbs) struct OwnRings<W, C> {
    pub(in crate::verbs) pair: QueuePair<W>,
    completions: CompletionRing<C>,
}

impl<W: WorkFormat, C: CompletionFormat> OwnRings<W, C> {
    pub(in crate::verbs) fn new(work: W, completions: C) -> Self {
        Self { pair: QueuePair::new(work), completions: CompletionRing::new(completions) }
    }
}

impl<W: WorkFormat, C> Posting for OwnRings<W, C> {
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

    #[cfg(feature = "std")]
    unsafe fn post_window(&mut self, request: &crate::verbs::queue::WindowRequest) -> Result<Ticket, PostError> {
        // SAFETY: the terms are the same.
        unsafe { self.pair.post_window(request) }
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
}

impl<W: WorkFormat, C: CompletionFormat> Polling for OwnRings<W, C> {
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
