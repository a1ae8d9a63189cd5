//! A connection that plays a peer's bytes, for the fuzzers and the seeded tests.

use std::io;

use ringfab_core::Fault;
use ringfab_core::link::{Inbound, Link, Transport};

use super::Watched;
use crate::os::Watcher;
use crate::wrappers::link::read_fetched;

/// Gives its bytes `step` at a time, and then hangs up. It takes up to 500 bytes of each write, and forgets them.
pub(super) struct Script {
    bytes: Vec<u8>,
    at_hand: usize,
    step: usize,
}

impl Script {
    pub(super) fn new(bytes: &[u8], step: usize) -> Self {
        Self { bytes: bytes.to_vec(), at_hand: 0, step }
    }
}

impl Watched for Script {
    fn watch(&mut self, _: &Watcher) -> io::Result<()> {
        Ok(())
    }

    fn unwatch(&mut self) {}
}

impl Link for Script {
    fn transport(&self) -> Transport {
        Transport::Tcp
    }

    fn is_costly(&self) -> bool {
        true
    }

    fn write_whole(&mut self, _: &[u8], _: &[u8]) -> bool {
        false
    }

    fn write(&mut self, head: &[u8], body: &[u8]) -> usize {
        (head.len() + body.len()).min(500)
    }

    fn flush(&mut self) -> bool {
        true
    }

    fn fetch(&mut self) -> Result<(), Fault> {
        self.at_hand = self.bytes.len().min(self.step);
        if self.bytes.is_empty() { Err(Fault::Reset) } else { Ok(()) }
    }

    fn input(&mut self) -> Inbound<'_> {
        Inbound::new(&self.bytes[..self.at_hand])
    }

    fn consume(&mut self, count: usize) {
        self.at_hand -= count;
        self.bytes.drain(..count);
    }

    fn read(&mut self, into: &mut [u8]) -> Result<usize, Fault> {
        read_fetched(self, into)
    }

    fn arm(&mut self, _: bool) -> bool {
        false
    }
}
