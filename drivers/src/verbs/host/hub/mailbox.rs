//! What a hub keeps for one link.

use std::collections::VecDeque;

use crate::os::Watcher;
use crate::verbs::device::Piece;
use crate::verbs::host::supply::Filled;
use crate::verbs::{Outcome, Status};

#[derive(Default)]
pub(super) struct Mailbox {
    /// Unlike a queue pair's number, it is never used again.
    pub(super) seat: u64,
    pub(super) arrivals: VecDeque<(Filled, Outcome)>,
    /// The latest completion of a send, which covers those before it.
    pub(super) sent: Option<Outcome>,
    pub(super) failure: Option<Status>,

    /// The receive buffers that it may hold, those of them that are borrowed, and those that it holds.
    pub(super) claim: u32,
    pub(super) borrowed: u32,
    pub(super) held: u32,
    /// The hub's count of arrivals at its latest.
    pub(super) last_arrival: u64,
    pub(super) is_recalled: bool,

    /// Its send buffers, each with the position of its request.
    pub(super) sending: VecDeque<(u16, Piece)>,
    pub(super) wants_buffer: bool,
    pub(super) may_retry: bool,

    pub(super) watcher: Option<Watcher>,
    pub(super) is_armed: bool,
}

impl Mailbox {
    pub(super) fn has_news(&self) -> bool {
        !self.arrivals.is_empty() || self.sent.is_some() || self.failure.is_some() || self.is_recalled || self.may_retry
    }

    /// Reports the link if it is armed, and says whether it was.
    pub(super) fn wake(&mut self) -> bool {
        if let Some(watcher) = self.watcher.as_ref().filter(|_| self.is_armed) {
            watcher.post();
        }
        std::mem::take(&mut self.is_armed)
    }
}
