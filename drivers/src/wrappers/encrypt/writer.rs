//! Turning what a link takes into records, and holding those until the connection has room.

use ringfab_core::link::Link;

use super::ledger::Ledger;
use super::record::{Cipher, HEADER, MAX_RECORD, MAX_TEXT, OVERHEAD, TAG};
use super::{Buffer, STOPGAP};

pub(super) struct Writer {
    cipher: Cipher,
    /// Sealed records, then the one that is being gathered. There is always room for that one's tag.
    buffer: Buffer,
    /// The length of the text that is not sealed yet. Short writes share a record.
    gathered: usize,
    ledger: Ledger,
    /// The bytes of records that were still held when the link failed.
    discarded: usize,
}

impl Writer {
    pub(super) fn new(cipher: Cipher, buffer: Buffer) -> Self {
        Self { cipher, buffer, gathered: 0, ledger: Ledger::default(), discarded: 0 }
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.buffer.is_empty()
    }

    /// Holds both parts, or nothing.
    #[inline]
    pub(super) fn gather(&mut self, head: &[u8], body: &[u8]) -> bool {
        let len = head.len() + body.len();
        if len == 0 || len > MAX_TEXT {
            return len == 0;
        }
        if self.gathered + len > MAX_TEXT {
            self.seal_gathered();
        }
        if !self.buffer.reserve(len + OVERHEAD, STOPGAP) {
            return false;
        }
        if self.gathered == 0 {
            self.buffer.commit(HEADER);
        }
        self.gathered += len;
        self.buffer.push_whole(head, body)
    }

    /// Takes as much of `text` as `inner` and the buffer have room for.
    pub(super) fn write(&mut self, inner: &mut dyn Link, text: &[u8]) -> usize {
        let mut taken = 0;
        for piece in text.chunks(MAX_TEXT) {
            if !(self.hold(piece) || (self.send(inner) && self.hold(piece))) {
                break;
            }
            taken += piece.len();
        }
        taken
    }

    /// A piece that fills a record is encrypted straight from the caller's memory.
    fn hold(&mut self, piece: &[u8]) -> bool {
        if piece.len() < MAX_TEXT {
            return self.gather(piece, &[]);
        }
        self.seal_gathered();
        if !self.buffer.reserve(MAX_RECORD, STOPGAP) {
            return false;
        }
        self.cipher.seal(Some(piece), &mut self.buffer.room()[..MAX_RECORD]);
        self.buffer.commit(MAX_RECORD);
        self.ledger.note(MAX_TEXT);
        true
    }

    fn seal_gathered(&mut self) {
        if let len @ 1.. = std::mem::take(&mut self.gathered) {
            self.buffer.commit(TAG);
            let held = self.buffer.bytes_mut();
            let start = held.len() - len - OVERHEAD;
            self.cipher.seal(None, &mut held[start..]);
            self.ledger.note(len);
        }
    }

    /// Offers `inner` all that is held, and says whether it took that.
    pub(super) fn send(&mut self, inner: &mut dyn Link) -> bool {
        self.seal_gathered();
        let taken = inner.write(self.buffer.bytes(), &[]);
        self.buffer.consume(taken);
        if self.ledger.is_trim_due() {
            self.ledger.trim(self.unsent() + inner.undelivered().unwrap_or(0));
        }
        if self.is_empty() {
            return true;
        }
        if inner.has_hung_up() {
            self.discard();
        } else {
            // Whoever is asleep already must hear of the room too.
            inner.arm(true);
        }
        false
    }

    #[cold]
    pub(super) fn discard(&mut self) {
        self.seal_gathered();
        self.discarded = self.unsent();
        self.buffer.consume(usize::MAX);
    }

    /// The bytes of sealed records that the connection has not taken.
    fn unsent(&self) -> usize {
        let unsealed = if self.gathered > 0 { HEADER + self.gathered } else { 0 };
        self.buffer.bytes().len() - unsealed + self.discarded
    }

    /// The text that has not arrived, if the last `in_connection` bytes that the connection took have not.
    pub(super) fn undelivered(&self, in_connection: usize) -> usize {
        self.gathered + self.ledger.text_within(self.unsent() + in_connection)
    }

    #[cfg(test)]
    pub(super) fn parts(&self) -> (&Buffer, &Ledger) {
        (&self.buffer, &self.ledger)
    }
}
