//! The resumable link.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use ringfab_core::Fault;
use ringfab_core::link::{Inbound, Link, Transport};

use super::Redial;
use crate::os::Watcher;
use crate::wrappers::{Inner, Watched};

/// What a link is told when it is made.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Terms {
    /// Whether this side dialled the first connection. It then chooses among the later ones.
    pub(crate) is_dialler: bool,
    /// The peer time-out.
    pub(crate) timeout: Duration,
    /// Names the peer in the log.
    pub(crate) peer: SocketAddr,
}

pub(crate) struct Resumable {
    inner: Inner,
    redial: Box<dyn Redial>,
    terms: Terms,
}

impl Resumable {
    /// `first` has carried the handshake and nothing since. The caller then [watches](Watched::watch) the result.
    pub(crate) fn new(first: Inner, redial: Box<dyn Redial>, terms: Terms) -> Self {
        Self { inner: first, redial, terms }
    }

    /// How often it has gone on over a new connection.
    pub(crate) fn resumptions(&self) -> u64 {
        0
    }
}

impl Watched for Resumable {
    fn watch(&mut self, watcher: &Watcher) -> io::Result<()> {
        self.redial.watch(watcher)?;
        self.inner.watch(watcher)
    }

    fn unwatch(&mut self) {
        self.redial.unwatch();
        self.inner.unwatch();
    }
}

impl Link for Resumable {
    fn transport(&self) -> Transport {
        Transport::Tcp
    }

    fn is_costly(&self) -> bool {
        true
    }

    fn write_whole(&mut self, head: &[u8], body: &[u8]) -> bool {
        self.inner.write_whole(head, body)
    }

    fn write(&mut self, head: &[u8], body: &[u8]) -> usize {
        self.inner.write(head, body)
    }

    fn flush(&mut self) -> bool {
        self.inner.flush()
    }

    fn fetch(&mut self) -> Result<(), Fault> {
        self.inner.fetch()
    }

    fn input(&mut self) -> Inbound<'_> {
        self.inner.input()
    }

    fn consume(&mut self, count: usize) {
        self.inner.consume(count);
    }

    fn read(&mut self, into: &mut [u8]) -> Result<usize, Fault> {
        self.inner.read(into)
    }

    fn arm(&mut self, wants_room: bool) -> bool {
        self.inner.arm(wants_room)
    }

    fn notify(&mut self) {
        self.inner.notify();
    }
}
