//! One connection of a striped link.

use std::time::Duration;

use ringfab_core::link::Link;

use super::Connection;
use super::ledger::Ledger;
use super::pace::Pace;
use super::reader::{Inflow, Source, Stage};
use super::wire::{HEADER, Header};
use crate::tcp::Socket;
use crate::wrappers::Inner;

/// The longest head that is copied to share a write with the segment's header.
pub(super) const MAX_HEAD: usize = 184;
/// The input that may wait in the kernel for segments on slower rails.
const INPUT_AHEAD: usize = 4 << 20;
/// How long retransmissions may go unanswered on a link that can be resumed.
const MAX_SILENCE: Duration = Duration::from_millis(900);
/// The delivered bytes that show a connection to pass long packets.
const LEAST_WORK: u64 = 32 << 10;

pub(super) struct Rail {
    pub(super) name: String,
    pub(super) link: Inner,
    pub(super) pace: Pace,
    /// It has refused bytes during the last write.
    pub(super) is_full: bool,
    inflow: Inflow,
    /// The rest of a segment that the connection took in part, from `backlog_start` on.
    backlog: Vec<u8>,
    backlog_start: usize,
    ledger: Ledger,
    unsent_limit: usize,
    is_suspect: bool,
    /// It has hung up, and is no longer watched: all its input is in the kernel.
    is_retired: bool,
}

impl Source for Rail {
    #[inline]
    fn parts(&mut self) -> (&mut dyn Link, &mut Inflow) {
        (&mut *self.link, &mut self.inflow)
    }
}

impl Rail {
    pub(super) fn new(Connection { mut link, rail: name, .. }: Connection) -> Self {
        let traffic = link.socket().and_then(|socket| {
            socket.widen_input(INPUT_AHEAD);
            socket.traffic()
        });
        Self {
            name,
            link,
            pace: Pace::new(traffic.unwrap_or_default()),
            is_full: false,
            inflow: Inflow::default(),
            backlog: Vec::new(),
            backlog_start: 0,
            ledger: Ledger::default(),
            unsent_limit: 0,
            is_suspect: false,
            is_retired: false,
        }
    }

    pub(super) fn control(&mut self, act: impl FnOnce(&mut dyn Socket)) {
        self.link.socket().map(act);
    }

    pub(super) fn stage(&self) -> Stage {
        self.inflow.stage()
    }

    #[cfg(test)]
    pub(super) fn sent(&self) -> u64 {
        self.ledger.written()
    }

    /// Takes a segment that starts at `offset` in the stream, or nothing. With `may_split`, what the connection leaves
    /// of it is kept here, so that the next segment need not wait for this connection.
    #[inline]
    pub(super) fn send(&mut self, header: Header, offset: u64, head: &[u8], body: &[u8], may_split: bool) -> bool {
        if self.pace.is_spoilt_by(header) {
            self.observe();
        }
        let mut start = [0; HEADER + MAX_HEAD];
        start[..HEADER].copy_from_slice(&header.encode());
        start[HEADER..][..head.len()].copy_from_slice(head);
        let start = &start[..HEADER + head.len()];
        let is_taken = self.send_backlog()
            && if may_split { self.write_or_keep(start, body) } else { self.link.write_whole(start, body) };
        self.is_full = !is_taken;
        if is_taken {
            self.pace.note_segment(header);
            self.ledger.record(offset..offset + header.len as u64, HEADER + header.len);
            if self.ledger.is_untidy() {
                let undelivered = self.undelivered().unwrap_or(usize::MAX);
                self.ledger.tidy(undelivered);
            }
        }
        is_taken
    }

    fn write_or_keep(&mut self, mut head: &[u8], mut body: &[u8]) -> bool {
        let len = head.len() + body.len();
        while head.len() + body.len() > 0
            && let count @ 1.. = self.link.write(head, body)
        {
            let of_head = count.min(head.len());
            (head, body) = (&head[of_head..], &body[count - of_head..]);
        }
        let has_begun = head.len() + body.len() < len;
        if has_begun {
            self.backlog.extend_from_slice(head);
            self.backlog.extend_from_slice(body);
        }
        has_begun
    }

    #[inline]
    fn send_backlog(&mut self) -> bool {
        while !self.backlog.is_empty() {
            match self.link.write(&[], &self.backlog[self.backlog_start..]) {
                0 => return false,
                count => self.backlog_start += count,
            }
            if self.backlog_start == self.backlog.len() {
                (self.backlog, self.backlog_start) = (Vec::new(), 0);
            }
        }
        true
    }

    pub(super) fn has_backlog(&self) -> bool {
        !self.backlog.is_empty()
    }

    #[inline]
    pub(super) fn flush(&mut self) -> bool {
        self.send_backlog() & self.link.flush()
    }

    #[inline]
    pub(super) fn flush_or_gather(&mut self, after_post: bool) -> bool {
        self.send_backlog() & self.link.flush_or_gather(after_post)
    }

    fn undelivered(&mut self) -> Option<usize> {
        Some(self.link.undelivered()? + self.backlog.len() - self.backlog_start)
    }

    /// A place in the stream, `end` at most, before which it has delivered all its bytes.
    pub(super) fn delivered_to(&mut self, end: u64) -> Option<u64> {
        let undelivered = self.undelivered()?;
        Some(self.ledger.first_undelivered(undelivered).unwrap_or(end))
    }

    fn observe(&mut self) -> Duration {
        let traffic = self.link.socket().and_then(|socket| socket.traffic()).unwrap_or_default();
        let queued = self.undelivered().unwrap_or(0);
        self.pace.observe(traffic, queued)
    }

    /// Brings its pace up to date, and says how long it has worked since the last time.
    pub(super) fn measure(&mut self) -> Duration {
        let worked = self.observe();
        let limit = self.pace.unsent_limit();
        if std::mem::replace(&mut self.unsent_limit, limit) != limit {
            self.control(|socket| socket.limit_unsent(limit));
        }
        worked
    }

    /// Whether it has gone silent; `None` if it waits for no answer. A kernel answers probes of a full window only
    /// now and then, so one check may fall between the second probe and its answer.
    pub(super) fn check_silence(&mut self) -> Option<bool> {
        let silence = self.link.socket().and_then(|socket| socket.silence());
        let is_suspect = silence.is_some_and(|silence| silence.unanswered >= 2 && silence.length >= MAX_SILENCE);
        let is_silent = std::mem::replace(&mut self.is_suspect, is_suspect) && is_suspect;
        silence.map(|_| is_silent)
    }

    pub(super) fn has_worked(&mut self) -> bool {
        self.undelivered().is_some_and(|undelivered| self.ledger.written() >= undelivered as u64 + LEAST_WORK)
    }

    pub(super) fn is_suspect(&self) -> bool {
        self.is_suspect
    }

    /// Stops watching a connection that has hung up, which would be reported for ever.
    pub(super) fn retire_if_over(&mut self) -> bool {
        if !self.is_retired && (matches!(self.stage(), Stage::Ended(_)) || self.link.has_hung_up()) {
            self.link.unwatch();
            self.is_retired = true;
        }
        self.is_retired
    }

    pub(super) fn is_retired(&self) -> bool {
        self.is_retired
    }

    /// Input that waits for its turn must not wake a sleeper.
    pub(super) fn arm(&mut self, wants_room: bool) -> bool {
        let is_waiting = matches!(self.stage(), Stage::Ahead(_) | Stage::Ended(_));
        if self.is_retired {
            return is_waiting;
        }
        self.control(|socket| socket.mute(is_waiting));
        self.link.arm(wants_room) || (is_waiting && !self.link.has_hung_up())
    }
}
