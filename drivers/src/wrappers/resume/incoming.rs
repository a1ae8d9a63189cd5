//! The stream from the peer: how much has come, and when the peer is told.

use std::collections::VecDeque;
use std::sync::Arc;

use ringfab_core::link::Inbound;

use super::record::Count;
use super::store::{CEILING, SMALL, Store};

/// With no data to ride on, an acknowledgement goes alone after this many bytes...
pub(super) const BUSY_GAP: u64 = 1 << 20;
/// ...or after this many, if the link is going idle.
const IDLE_GAP: u64 = SMALL as u64 / 2;
/// After this many fetches with input at hand and none taken, the owner has stopped reading.
const IGNORED_FETCHES: u8 = 3;

pub(super) struct Incoming {
    /// The bytes that the owner has taken.
    taken: u64,
    /// The count that the peer was last told.
    told: u64,
    /// The peer is to be told once `taken` has come this far.
    due: u64,
    /// How far that is from `told`.
    gap: u64,
    /// The count that the peer has asked for.
    asked: u64,
    /// Input that the owner left unread, and that was in the way of the records behind it. It is not acknowledged, so
    /// the peer's own limit bounds it.
    aside: VecDeque<u8>,
    /// `taken` at the last fetch, and the fetches in a row that have found it so.
    ignored: (u64, u8),
    store: Arc<Store>,
}

impl Incoming {
    /// Behind a relay only our count tells the peer that it may close, and this process may exit at any time.
    pub(super) fn new(store: Arc<Store>, is_relayed: bool) -> Self {
        let gap = if is_relayed { 1 } else { BUSY_GAP };
        Self { taken: 0, told: 0, due: gap, gap, asked: 0, aside: VecDeque::new(), ignored: (0, 0), store }
    }

    /// The bytes that need not be sent again.
    pub(super) fn received(&self) -> u64 {
        self.taken + self.aside.len() as u64
    }

    #[inline]
    pub(super) fn note_taken(&mut self, count: usize) {
        self.taken += count as u64;
    }

    /// What a record acknowledges.
    #[inline]
    pub(super) fn count(&self) -> Count {
        self.taken.max(self.told) as Count
    }

    /// The same, for a record that is sure to be written.
    #[inline]
    pub(super) fn tell(&mut self) -> Count {
        self.told = self.taken.max(self.told);
        self.due = if self.asked > self.told { self.asked.min(self.told + self.gap) } else { self.told + self.gap };
        self.told as Count
    }

    /// A resumption has told the peer all that was received.
    pub(super) fn note_resumed(&mut self) {
        self.told = self.received();
        self.tell();
    }

    #[inline]
    pub(super) fn owes_count(&self) -> bool {
        self.taken >= self.due
    }

    pub(super) fn note_asked(&mut self) {
        self.asked = self.received();
        if self.asked > self.told {
            self.due = self.due.min(self.asked);
        }
    }

    pub(super) fn note_idle(&mut self) {
        if self.taken >= self.told + IDLE_GAP {
            self.due = self.taken;
        }
    }

    /// Notes a fetch with input at hand, and says whether the owner has stopped reading.
    pub(super) fn is_ignored(&mut self) -> bool {
        let fetches = if self.ignored.0 == self.taken { self.ignored.1.saturating_add(1) } else { 0 };
        self.ignored = (self.taken, fetches);
        fetches >= IGNORED_FETCHES
    }

    /// `false` if there is no room for it.
    pub(super) fn set_aside(&mut self, data: Inbound<'_>) -> bool {
        let (len, capacity) = (self.aside.len(), self.aside.capacity());
        if len + data.len() > CEILING || self.aside.try_reserve(data.len()).is_err() {
            return false;
        }
        self.store.recharge(capacity, self.aside.capacity());
        let (mut rest, mut piece) = (data, [0; SMALL]);
        while let count @ 1.. = rest.copy_to(&mut piece) {
            self.aside.extend(&piece[..count]);
            rest = rest.split(count).1;
        }
        true
    }

    #[inline]
    pub(super) fn has_aside(&self) -> bool {
        !self.aside.is_empty()
    }

    pub(super) fn aside(&self) -> Inbound<'_> {
        Inbound::new(self.aside.as_slices().0)
    }

    pub(super) fn consume_aside(&mut self, count: usize) {
        self.aside.drain(..count);
        self.note_taken(count);
        if self.aside.is_empty() {
            self.store.recharge(std::mem::take(&mut self.aside).capacity(), 0);
        }
    }
}

impl Drop for Incoming {
    fn drop(&mut self) {
        self.store.recharge(self.aside.capacity(), 0);
    }
}
