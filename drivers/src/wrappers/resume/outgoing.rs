//! The stream to the peer: what is kept of it, and how far the current connection has got.

use std::sync::Arc;

use ringfab_core::Fault;

use super::connection::{Connection, MAX_HEAD};
use super::incoming::{BUSY_GAP, Incoming};
use super::kept::Kept;
use super::record::{Count, MAX_DATA, Record};
use super::store::Store;
use crate::queue::prefix;

pub(super) struct Outgoing {
    kept: Kept,
    /// The bytes before the first that is kept.
    acknowledged: u64,
    /// The last so many of those kept have not been given to the connection.
    unsent: usize,
    /// The length of the stream when an acknowledgement was last asked for.
    asked_at: Option<u64>,
    must_ask: bool,
    /// A write was refused, and only an acknowledgement can make room.
    is_full: bool,
}

impl Outgoing {
    pub(super) fn new(store: Arc<Store>) -> Self {
        Self { kept: Kept::new(store), acknowledged: 0, unsent: 0, asked_at: None, must_ask: false, is_full: false }
    }

    #[inline]
    pub(super) fn unacknowledged(&self) -> usize {
        self.kept.len()
    }

    /// The length of the stream.
    fn end(&self) -> u64 {
        self.acknowledged + self.kept.len() as u64
    }

    pub(super) fn is_full(&self) -> bool {
        self.is_full
    }

    pub(super) fn is_held_to_floor(&self) -> bool {
        self.is_full && self.kept.is_at_floor()
    }

    /// How many of the last bytes the peer's kernel may lack.
    pub(super) fn not_with_peer(&self, connection: &mut Connection) -> usize {
        connection.inner.undelivered().map_or(usize::MAX, |count| count + self.unsent).min(self.kept.len())
    }

    #[inline]
    pub(super) fn acknowledge(&mut self, count: Count) -> Result<(), Fault> {
        let news = count.wrapping_sub(self.acknowledged as Count) as usize;
        if news > self.kept.len() - self.unsent {
            return Err(Fault::Protocol);
        }
        self.kept.release(news);
        self.acknowledged += news as u64;
        self.is_full &= news == 0;
        Ok(())
    }

    /// Starts again, for a new connection, from the peer's count.
    pub(super) fn rewind(&mut self, count: Count) -> Result<(), Fault> {
        self.unsent = 0;
        self.acknowledge(count)?;
        (self.unsent, self.asked_at, self.is_full) = (self.kept.len(), None, false);
        Ok(())
    }

    /// Has the peer acknowledge all that there is so far.
    fn ask(&mut self) {
        self.must_ask |= self.asked_at.replace(self.end()) != self.asked_at;
    }

    /// Whether a new record may be written at once.
    #[inline]
    pub(super) fn is_clear(&self, connection: &Connection) -> bool {
        self.unsent == 0 && !self.must_ask && connection.is_clear()
    }

    #[inline]
    pub(super) fn write_whole(&mut self, to: &mut Connection, back: &mut Incoming, head: &[u8], body: &[u8]) -> bool {
        let len = head.len() + body.len();
        let is_taken = self.is_clear(to)
            && head.len() <= MAX_HEAD
            && len <= MAX_DATA
            && self.kept.reserve(len) == len
            && to.write_whole(Record::Data(len, back.count()), head, body);
        if is_taken {
            self.keep(back, head, body);
        }
        is_taken
    }

    /// Takes at most one record. It goes from the caller's memory, and is copied while it is on its way.
    pub(super) fn write(&mut self, to: &mut Connection, back: &mut Incoming, head: &[u8], body: &[u8]) -> usize {
        let (head, body) = if head.len() > MAX_HEAD { (&[][..], head) } else { (head, body) };
        let wanted = MAX_DATA.min(head.len() + body.len());
        if wanted == 0 || !(self.is_clear(to) || self.send(to, back)) {
            return 0;
        }
        let len = self.kept.reserve(wanted);
        self.is_full = len == 0 && self.kept.len() > 0;
        if len == 0 {
            self.ask();
            self.send(to, back);
            to.inner.flush();
            return 0;
        }
        let (head, body) = prefix(head, body, len);
        let Some(sent) = to.write(Record::Data(len, back.count()), head, body) else { return 0 };
        self.keep(back, head, body);
        self.unsent = len - sent;
        // The answer then comes while there is still room.
        if self.asked_at.is_none_or(|at| at <= self.acknowledged) && self.kept.is_filling(BUSY_GAP as usize) {
            self.ask();
        }
        len
    }

    #[inline]
    fn keep(&mut self, back: &mut Incoming, head: &[u8], body: &[u8]) {
        self.kept.push(head);
        self.kept.push(body);
        back.tell();
    }

    /// Writes what the connection has yet to get, and an acknowledgement if one is due. Says whether all of it went.
    pub(super) fn send(&mut self, to: &mut Connection, back: &mut Incoming) -> bool {
        loop {
            if to.is_clear() {
                to.begin(match self.unsent {
                    0 if std::mem::take(&mut self.must_ask) => Record::Ask(back.tell()),
                    0 if !back.owes_count() => return true,
                    unsent => Record::Data(unsent.min(MAX_DATA), back.tell()),
                });
            }
            let run = if self.unsent > 0 { self.kept.run_at(self.kept.len() - self.unsent) } else { &[] };
            let Some(sent) = to.go_on(run) else { return false };
            self.unsent -= sent;
        }
    }

    pub(super) fn shrink(&mut self) {
        self.kept.shrink();
    }
}
