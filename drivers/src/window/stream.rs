//! The two byte rings of a window. The offsets here are the private copies that count.

use ringfab_core::Fault;

use super::layout::{GAP, Side, WANTS_ROOM, Word, distance};
use super::session::Pairing;
use super::{Bus, Window};

#[derive(Debug)]
pub(super) struct Stream {
    pub(super) side: Side,
    pub(super) pairing: Pairing,
    /// In our ring: the peer has read up to `freed`, and knows of what we wrote up to `published`.
    freed: u32,
    published: u32,
    written: u32,
    last_word: [u8; 4],
    /// In the peer's ring.
    read: u32,
    has_made_room: bool,
    arming: u32,
    /// The peer's arming for which we last rang.
    answered: u32,
}

impl Stream {
    pub(super) fn new(side: Side, pairing: Pairing) -> Self {
        Self {
            side,
            pairing,
            freed: 0,
            published: 0,
            written: 0,
            last_word: [0; 4],
            read: 0,
            has_made_room: false,
            arming: 0,
            answered: 0,
        }
    }

    /// One of the peer's offsets, which may lie at most `limit` beyond `from`.
    fn offset<B: Bus>(&self, window: &Window<B>, word: Word, from: u32, limit: u32) -> Result<u32, Fault> {
        let (offset, ring_len) = (window.get(self.side.peer(), word), self.pairing.ring_len);
        if !window.is_paired(self.side, self.pairing) {
            return Err(Fault::Reset);
        }
        if offset < ring_len && distance(from, offset, ring_len) <= limit { Ok(offset) } else { Err(Fault::Protocol) }
    }

    fn advance(&self, offset: u32, count: usize) -> u32 {
        let offset = offset + count as u32;
        if offset == self.pairing.ring_len { 0 } else { offset }
    }

    /// The room for writing, asking the peer if less than `wanted` is known of.
    pub(super) fn room<B: Bus>(&mut self, window: &Window<B>, wanted: usize) -> Result<usize, Fault> {
        let ring_len = self.pairing.ring_len;
        let room = |freed| (ring_len - GAP - distance(freed, self.written, ring_len)) as usize;
        if room(self.freed) < wanted {
            self.freed = self.offset(window, Word::Read, self.freed, distance(self.freed, self.published, ring_len))?;
        }
        Ok(room(self.freed))
    }

    pub(super) fn is_drained<B: Bus>(&mut self, window: &Window<B>) -> bool {
        self.room(window, usize::MAX).is_err() || self.freed == self.written
    }

    /// Writes `bytes`, for which there is [room](Self::room).
    pub(super) fn put<B: Bus>(&mut self, window: &Window<B>, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let to_end = (self.pairing.ring_len - self.written) as usize;
            let (run, rest) = bytes.split_at(bytes.len().min(to_end));
            window.put(self.side.ring_at(self.pairing.ring_len) + self.written, run, &mut self.last_word);
            (self.written, bytes) = (self.advance(self.written, run.len()), rest);
        }
    }

    pub(super) fn flush<B: Bus>(&mut self, window: &Window<B>) {
        let has_written = self.published != self.written;
        if has_written {
            window.bus().barrier();
            window.set(self.side, Word::Written, self.written);
            self.published = self.written;
        }
        if core::mem::take(&mut self.has_made_room) || has_written {
            // Each side stores, passes a barrier and loads: either the peer sees our news, or we see its arming.
            let arming = window.get(self.side.peer(), Word::Arming);
            if arming != self.answered && (has_written || arming & WANTS_ROOM != 0) {
                self.answered = arming;
                window.bus().ring_doorbell();
            }
        }
    }

    /// Whether the peer has closed this link, or has gone on to another.
    pub(super) fn has_peer_left<B: Bus>(&self, window: &Window<B>) -> bool {
        window.get(self.side.peer(), Word::Closed) == self.pairing.host || !window.is_paired(self.side, self.pairing)
    }

    /// How many bytes wait to be read.
    pub(super) fn waiting<B: Bus>(&self, window: &Window<B>) -> Result<u32, Fault> {
        // In this order, a close is seen only together with the last bytes before it.
        let is_closed = window.get(self.side.peer(), Word::Closed) == self.pairing.host;
        let written = self.offset(window, Word::Written, self.read, self.pairing.ring_len - GAP)?;
        match distance(self.read, written, self.pairing.ring_len) {
            0 if is_closed => Err(Fault::Reset),
            count => Ok(count),
        }
    }

    pub(super) fn take<B: Bus>(&mut self, window: &Window<B>, into: &mut [u8]) -> Result<usize, Fault> {
        let ring_len = self.pairing.ring_len;
        let count = into.len().min(self.waiting(window)?.min(ring_len - self.read) as usize);
        if count > 0 {
            window.take(self.side.peer().ring_at(ring_len) + self.read, &mut into[..count]);
            if !window.is_paired(self.side, self.pairing) {
                return Err(Fault::Reset);
            }
            (self.read, self.has_made_room) = (self.advance(self.read, count), true);
            window.set(self.side, Word::Read, self.read);
        }
        Ok(count)
    }

    /// Says whether there is no work, now that the peer is sure to ring for any.
    pub(super) fn arm<B: Bus>(&mut self, window: &Window<B>, wants_room: bool) -> Result<bool, Fault> {
        self.arming = (self.arming | WANTS_ROOM).wrapping_add(1) | u32::from(wants_room);
        window.set(self.side, Word::Arming, self.arming);
        Ok(self.waiting(window)? == 0 && !(wants_room && self.room(window, 1)? > 0))
    }
}
