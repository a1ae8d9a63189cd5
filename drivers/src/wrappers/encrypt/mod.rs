//! A link that encrypts and authenticates one connection.
//!
//! The key exchange is one message each way, which the greeting or the join carries. So an [`Encrypted`] is born with
//! its keys, and never has an exchange to wait for:
//!
//! ```text
//! dialling:   (initiator, offer) = Initiator::start(key, binding)     keys = initiator.finish(&answer)
//! accepting:  (keys, answer) = respond(key, binding, &offer)
//! both:       Encrypted::new(inner, keys, spares), once the last plain byte is read, and the last is given to `inner`
//! ```

#[cfg(any(test, fuzzing))]
pub(crate) mod checks;
mod control;
mod exchange;
mod ledger;
mod reader;
mod record;
#[cfg(test)]
mod tests;
mod writer;

use std::io;
use std::net::IpAddr;
use std::sync::Arc;

pub(crate) use exchange::{EXCHANGE_LEN, Initiator, Keys, respond};
use reader::Reader;
use ringfab_core::Fault;
use ringfab_core::link::{Inbound, Link, Transport};
use ringfab_std::sys::monotonic;
use writer::Writer;

use super::{Inner, Watched};
use crate::os::Watcher;
use crate::tcp::{self, Burst, Socket, TcpLink};

pub(crate) type Spares = tcp::Spares<LARGE>;
type Buffer = tcp::Buffer<LARGE>;

/// A link's own buffer for each direction.
const SMALL: usize = 2 * 1024;
/// One system call sends as much. With a quarter of it, long transfers are a third slower.
const LARGE: usize = 512 * 1024;
/// What a link allocates for long records while no spare is free.
const STOPGAP: usize = 2 * record::MAX_RECORD;

pub(crate) struct Encrypted {
    inner: Inner,
    reader: Reader,
    writer: Writer,
    /// A burst is gathered here and not beneath, so that it shares a record too.
    burst: Burst,
    /// The end of the stream has been sent.
    is_shut: bool,
}

impl Encrypted {
    /// Input that `inner` has fetched and not handed over counts as records.
    pub(crate) fn new(inner: Inner, keys: Keys, spares: &Arc<Spares>) -> Result<Self, Fault> {
        let buffer = || Buffer::new(SMALL, spares).ok_or(Fault::NoResources);
        let (reader, writer) = (Reader::new(keys.receiving, buffer()?), Writer::new(keys.sending, buffer()?));
        Ok(Self { inner, reader, writer, burst: Burst::default(), is_shut: false })
    }

    #[inline]
    fn is_writable(&mut self) -> bool {
        !self.is_shut && !self.has_hung_up()
    }
}

impl Link for Encrypted {
    fn transport(&self) -> Transport {
        self.inner.transport()
    }

    fn is_costly(&self) -> bool {
        self.inner.is_costly()
    }

    fn write_whole(&mut self, head: &[u8], body: &[u8]) -> bool {
        self.is_writable() && self.writer.gather(head, body)
    }

    fn write(&mut self, head: &[u8], body: &[u8]) -> usize {
        if !self.is_writable() {
            return 0;
        }
        if self.writer.gather(head, body) {
            return head.len() + body.len();
        }
        match self.writer.write(&mut *self.inner, head) {
            taken if taken < head.len() => taken,
            taken => taken + self.writer.write(&mut *self.inner, body),
        }
    }

    fn has_hung_up(&mut self) -> bool {
        self.reader.has_failed() || self.inner.has_hung_up()
    }

    fn flush(&mut self) -> bool {
        if self.writer.is_empty() {
            return self.inner.flush();
        }
        self.writer.send(&mut *self.inner);
        let is_flushed = self.inner.flush();
        self.burst.note_send(monotonic());
        is_flushed && self.writer.is_empty()
    }

    fn flush_or_gather(&mut self, after_post: bool) -> bool {
        let is_held = if after_post { self.burst.holds_post(monotonic) } else { self.burst.holds_through_poll() };
        (!is_held || self.writer.is_empty()) && self.flush()
    }

    fn fetch(&mut self) -> Result<(), Fault> {
        self.reader.fetch(&mut *self.inner)
    }

    fn input(&mut self) -> Inbound<'_> {
        Inbound::new(self.reader.text(&*self.inner))
    }

    fn consume(&mut self, count: usize) {
        self.burst.note_input();
        self.reader.consume(count);
    }

    fn read(&mut self, into: &mut [u8]) -> Result<usize, Fault> {
        let count = self.reader.read(&mut *self.inner, into)?;
        if count > 0 {
            self.burst.note_input();
        }
        Ok(count)
    }

    fn arm(&mut self, wants_room: bool) -> bool {
        self.inner.arm(wants_room || !self.writer.is_empty()) && self.input().is_empty() && !self.reader.has_failed()
    }

    fn notify(&mut self) {
        self.inner.notify();
        self.flush();
    }

    fn is_drained(&mut self) -> bool {
        self.flush() && self.inner.is_drained()
    }

    fn undelivered(&mut self) -> Option<usize> {
        Some(self.writer.undelivered(self.inner.undelivered()?))
    }

    fn os_error(&self) -> Option<i32> {
        self.inner.os_error()
    }

    fn remote_ip(&self) -> Option<IpAddr> {
        self.inner.remote_ip()
    }
}

impl Watched for Encrypted {
    fn watch(&mut self, watcher: &Watcher) -> io::Result<()> {
        self.inner.watch(watcher)
    }

    fn unwatch(&mut self) {
        self.inner.unwatch();
    }

    fn tcp(&self) -> Option<&TcpLink> {
        self.inner.tcp()
    }

    fn socket(&mut self) -> Option<&mut dyn Socket> {
        if self.inner.socket().is_some() { Some(self) } else { None }
    }
}
