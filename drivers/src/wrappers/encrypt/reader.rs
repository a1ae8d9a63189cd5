//! Collecting records from a connection, and handing over the text of those that are genuine.

use ringfab_core::link::Link;
use ringfab_core::{Fault, log};

use super::record::{self, Cipher, Forged, HEADER, MAX_RECORD, MAX_TEXT, OVERHEAD, TAG};
use super::{Buffer, SMALL, STOPGAP};

pub(super) struct Reader {
    cipher: Cipher,
    /// What is left of a record that was opened in place, with its tag, then records as they came.
    buffer: Buffer,
    /// The length of the text at the front.
    opened: usize,
    /// Why no more records will be opened. The connection's own failures stay with it.
    fault: Option<Fault>,
}

impl Reader {
    pub(super) fn new(cipher: Cipher, buffer: Buffer) -> Self {
        Self { cipher, buffer, opened: 0, fault: None }
    }

    #[inline]
    pub(super) fn has_failed(&self) -> bool {
        self.fault.is_some()
    }

    /// The next run of text that is at hand.
    #[inline]
    pub(super) fn text(&mut self, inner: &dyn Link) -> &[u8] {
        if self.opened == 0 && !self.buffer.is_empty() {
            self.open_next(inner, &mut []);
        }
        &self.buffer.bytes()[..self.opened]
    }

    #[inline]
    pub(super) fn consume(&mut self, count: usize) {
        if let count @ 1.. = count.min(self.opened) {
            self.opened -= count;
            self.buffer.consume(if self.opened == 0 { count + TAG } else { count });
        }
    }

    #[inline]
    pub(super) fn fetch(&mut self, inner: &mut dyn Link) -> Result<(), Fault> {
        while self.text(inner).is_empty() && self.receive(inner)? > 0 {}
        Ok(())
    }

    pub(super) fn read(&mut self, inner: &mut dyn Link, into: &mut [u8]) -> Result<usize, Fault> {
        let outcome = loop {
            let count = self.deliver(inner, into);
            if count > 0 || into.is_empty() {
                break Ok(count);
            }
            if into.len() > SMALL {
                self.buffer.borrow_spare();
            }
            if let outcome @ (Ok(0) | Err(_)) = self.receive(inner) {
                break outcome;
            }
        };
        // Gives back a spare that nothing came for.
        self.buffer.consume(0);
        outcome
    }

    /// Moves the text that is at hand to `into`.
    fn deliver(&mut self, inner: &dyn Link, into: &mut [u8]) -> usize {
        let mut done = 0;
        while let rest @ [_, ..] = &mut into[done..] {
            if self.opened > 0 {
                let count = self.opened.min(rest.len());
                rest[..count].copy_from_slice(&self.buffer.bytes()[..count]);
                self.consume(count);
                done += count;
            } else if let Some(count) = self.open_next(inner, rest) {
                done += count;
            } else {
                break;
            }
        }
        done
    }

    /// Opens the next record if all of it has come: to `into` if it fits there, or else in place. Says how much went
    /// to `into`.
    fn open_next(&mut self, inner: &dyn Link, into: &mut [u8]) -> Option<usize> {
        self.try_open_next(into).unwrap_or_else(|Forged| {
            self.reject(inner);
            None
        })
    }

    fn try_open_next(&mut self, into: &mut [u8]) -> Result<Option<usize>, Forged> {
        let Some(header) = self.buffer.bytes().first_chunk() else { return Ok(None) };
        let len = record::text_len(*header)?;
        let Some(record) = self.buffer.bytes_mut().get_mut(..len + OVERHEAD) else { return Ok(None) };
        if let Some(into) = into.get_mut(..len) {
            self.cipher.open(record, Some(into))?;
            self.buffer.consume(len + OVERHEAD);
            return Ok(Some(len));
        }
        self.cipher.open(record, None)?;
        self.buffer.consume(HEADER);
        self.opened = len;
        Ok(Some(0))
    }

    #[cold]
    fn reject(&mut self, inner: &dyn Link) {
        let peer = inner.remote_ip().map_or("a peer".into(), |ip| ip.to_string());
        log::warn!("an encrypted record from {peer} was changed, replayed or misplaced on its way; closing the link");
        self.fault = Some(Fault::Protocol);
        self.buffer.consume(usize::MAX);
    }

    /// Takes more bytes from the connection, and says how many. The buffer holds no whole record.
    #[inline]
    fn receive(&mut self, inner: &mut dyn Link) -> Result<usize, Fault> {
        if let Some(fault) = self.fault {
            return Err(fault);
        }
        if !self.buffer.is_large() {
            inner.fetch()?;
            let waiting = inner.input().len();
            if waiting == 0 {
                return Ok(0);
            }
            self.buffer.move_to_front();
            if !self.buffer.reserve(waiting.min(MAX_TEXT), STOPGAP) {
                log::warn!("there is no memory for an encrypted record; closing the link");
                return Err(*self.fault.insert(Fault::NoResources));
            }
        } else if self.buffer.room().len() < MAX_RECORD {
            self.buffer.move_to_front();
        }
        // A long transfer is a run of full records. A read that ends with one of them leaves nothing to move.
        let (held, room) = (self.buffer.bytes().len(), self.buffer.room());
        let excess = if held + room.len() > MAX_RECORD { (held + room.len()) % MAX_RECORD } else { 0 };
        let wanted = room.len() - excess;
        let count = inner.read(&mut room[..wanted])?;
        self.buffer.commit(count);
        Ok(count)
    }

    #[cfg(test)]
    pub(super) fn buffer(&self) -> &Buffer {
        &self.buffer
    }
}
