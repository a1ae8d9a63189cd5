//! How version 1 wakes a peer that sleeps on epoll.
//!
//! A doorbell is an eventfd in semaphore mode that starts with a count too large to use up. It is rung by *reading*
//! it, which gives its watcher an edge of "writable". Writing would do as well, but both sides share the file's flags
//! and count, so the peer could make a write block. A read can be told never to.

use std::io::{self, IoSliceMut};
use std::os::fd::OwnedFd;

use ringfab_std::sys::Interest;
use rustix::event::{EventfdFlags, eventfd};
use rustix::io::{Errno, ReadWriteFlags, preadv2};

use crate::os::{Watch, Watcher};

/// How the side that is woken watches a doorbell.
const INTEREST: Interest = Interest::WRITE.union(Interest::EDGE);

/// The two doorbells of a link.
pub(super) struct Doorbells {
    watch: Option<Watch>,
    wakes_us: OwnedFd,
    wakes_peer: OwnedFd,
}

impl Doorbells {
    pub(super) fn new(wakes_us: OwnedFd, wakes_peer: OwnedFd) -> Self {
        Self { watch: None, wakes_us, wakes_peer }
    }

    /// A new watch has an edge at once, which stands in for any ring that came while there was none.
    pub(super) fn watch(&mut self, watcher: Option<&Watcher>) -> io::Result<()> {
        self.watch = None;
        self.watch = watcher.map(|watcher| watcher.add(&self.wakes_us, INTEREST)).transpose()?;
        Ok(())
    }

    pub(super) fn wake_peer(&self) {
        ring(&self.wakes_peer);
    }
}

pub(super) fn create() -> io::Result<OwnedFd> {
    let doorbell = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK | EventfdFlags::SEMAPHORE)?;
    rustix::io::write(&doorbell, &(1u64 << 63).to_ne_bytes())?;
    Ok(doorbell)
}

/// A failure means that the peer has broken its own doorbell, which harms nobody else.
fn ring(doorbell: &OwnedFd) {
    const NO_OFFSET: u64 = u64::MAX;
    let mut count = [0; 8];
    let result = preadv2(doorbell, &mut [IoSliceMut::new(&mut count)], NO_OFFSET, ReadWriteFlags::NOWAIT);
    if let Err(Errno::OPNOTSUPP | Errno::NOSYS | Errno::INVAL | Errno::PERM) = result {
        // Before Linux 5.8 there is only the file's own flag.
        _ = rustix::io::read(doorbell, &mut count);
    }
}
