//! Where a host's link gets its buffers and its completions: from rings of its own, or from those that it shares.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::BorrowedFd;

use crate::os::Watcher;
use crate::verbs::device::{Piece, Queues, Rings};
use crate::verbs::link::{Polling, Posting};
use crate::verbs::queue::WindowRequest;
use crate::verbs::{Outcome, PostError, Request, Segment, Status, Ticket};

/// A receive buffer that the device has filled.
pub(super) struct Filled {
    pub(super) index: u32,
    pub(super) memory: Piece,
}

/// Fills a send buffer and posts it, asking for a completion.
pub(super) type Fill<'a> = &'a mut dyn FnMut(Piece) -> Result<Ticket, PostError>;

/// For a window of so many credits, a supply keeps one buffer more: that one is for a grant.
pub(super) trait Supply: Send {
    fn window(&self) -> u32;

    /// Makes the window as near to `wish` as can be afforded, and returns it.
    fn widen(&mut self, _wish: u32) -> u32 {
        self.window()
    }

    fn narrow(&mut self, _window: u32) {}

    /// Keeps all the buffers that version 1 expects, for good.
    fn fix_window(&mut self, rings: &mut dyn Rings) -> io::Result<()>;

    /// Whether other links need the buffers that this one has borrowed.
    fn is_recalled(&self) -> bool {
        false
    }

    fn take_recall(&mut self) -> bool {
        false
    }

    /// Retires the queue pair's next completion.
    fn poll(&mut self, rings: &mut dyn Rings) -> Result<Option<Outcome>, Status>;

    /// The buffer that the latest completion of a receive is about.
    fn take_filled(&mut self) -> Option<Filled>;

    fn give_back(&mut self, rings: &mut dyn Rings, buffer: Filled) -> Result<(), PostError>;

    /// How many sends from buffers may be under way.
    fn send_buffers(&self) -> usize;

    /// `turn` goes round below that number, and its last send must be done. After `None`, for lack of a buffer, the
    /// link is woken when there may be one.
    fn send(&mut self, turn: usize, fill: Fill<'_>) -> Option<Result<Ticket, PostError>>;

    /// Has the link reported under this token once it is armed, until it is unwatched.
    fn watch(&mut self, watcher: &Watcher, channel: BorrowedFd<'_>) -> io::Result<()>;

    fn unwatch(&mut self);

    fn arm(&mut self, rings: &mut dyn Rings) -> Result<bool, Status>;

    /// The link's token was reported.
    fn notify(&mut self, queues: &mut Queues);

    /// The queue pair is about to be destroyed.
    fn stop(&mut self, _queues: &mut Queues) {
        self.unwatch();
    }
}

pub(in crate::verbs) struct HostRings {
    /// First, so that the queue pair is destroyed before its buffers are let go.
    pub(in crate::verbs) queues: Queues,
    pub(super) supply: Box<dyn Supply>,
}

impl HostRings {
    pub(super) fn give_back(&mut self, buffer: Filled) -> Result<(), PostError> {
        self.supply.give_back(&mut *self.queues.rings, buffer)
    }
}

impl Drop for HostRings {
    fn drop(&mut self) {
        self.supply.stop(&mut self.queues);
    }
}

impl Posting for HostRings {
    fn max_inline(&self) -> usize {
        self.queues.rings.max_inline()
    }

    fn has_room_for(&self, requests: u32) -> bool {
        self.queues.rings.has_room_for(requests)
    }

    unsafe fn post(&mut self, request: &Request<'_>, signal: bool) -> Result<Ticket, PostError> {
        // SAFETY: the terms are the same.
        unsafe { self.queues.rings.post(request, signal) }
    }

    unsafe fn post_window(&mut self, request: &WindowRequest) -> Result<Ticket, PostError> {
        // SAFETY: the terms are the same.
        unsafe { self.queues.rings.post_window(request) }
    }

    fn ring(&mut self) -> Result<(), Status> {
        self.queues.rings.ring()
    }

    /// Receives are the supply's to post.
    unsafe fn post_receive(&mut self, _: Segment) -> Result<(), PostError> {
        Err(PostError::Full)
    }

    fn is_done(&self, ticket: Ticket) -> bool {
        self.queues.rings.is_done(ticket)
    }
}

impl Polling for HostRings {
    fn poll(&mut self) -> Result<Option<Outcome>, Status> {
        self.supply.poll(&mut *self.queues.rings)
    }

    fn arm(&mut self) -> Result<bool, Status> {
        self.supply.arm(&mut *self.queues.rings)
    }

    /// The supply acknowledges an event as it takes it.
    fn acknowledge_event(&mut self) {}
}
