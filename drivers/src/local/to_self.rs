//! The link for sends to self, for an owner that may sleep.

use std::io;

use ringfab_core::Fault;
use ringfab_core::link::{Inbound, Link, Transport};

use crate::Loopback;
use crate::os::Watcher;

/// A [`Loopback`] that gets itself reported when it is written to while armed.
pub(crate) struct SelfLink {
    bytes: Box<Loopback<{ 16 * 1024 }>>,
    watcher: Option<Watcher>,
    is_armed: bool,
}

impl SelfLink {
    pub(crate) fn new() -> Self {
        Self { bytes: Box::default(), watcher: None, is_armed: false }
    }

    pub(crate) fn watch(&mut self, watcher: &Watcher) -> io::Result<()> {
        self.watcher = Some(watcher.clone());
        Ok(())
    }

    pub(crate) fn unwatch(&mut self) {
        self.watcher = None;
    }
}

impl Link for SelfLink {
    fn transport(&self) -> Transport {
        self.bytes.transport()
    }

    fn is_costly(&self) -> bool {
        false
    }

    fn write_whole(&mut self, head: &[u8], body: &[u8]) -> bool {
        self.bytes.write_whole(head, body)
    }

    fn write(&mut self, head: &[u8], body: &[u8]) -> usize {
        self.bytes.write(head, body)
    }

    fn flush(&mut self) -> bool {
        if self.is_armed && !self.bytes.input().is_empty() {
            self.is_armed = false;
            self.watcher.iter().for_each(Watcher::post);
        }
        true
    }

    fn fetch(&mut self) -> Result<(), Fault> {
        Ok(())
    }

    fn input(&mut self) -> Inbound<'_> {
        self.bytes.input()
    }

    fn consume(&mut self, count: usize) {
        self.bytes.consume(count);
    }

    fn read(&mut self, into: &mut [u8]) -> Result<usize, Fault> {
        self.bytes.read(into)
    }

    fn arm(&mut self, wants_room: bool) -> bool {
        self.is_armed = self.bytes.arm(wants_room);
        self.is_armed
    }
}
