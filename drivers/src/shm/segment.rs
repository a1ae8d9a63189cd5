//! A link's rings, together with the mappings under them.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use ringfab_std::sys::Barrier;

use super::half::{Half, Slots};
use super::pool::{self, Pool, Reader, Tenancy};
use super::socket::Socket;
use crate::os::Mapping;
use crate::ring::{Memory, RingPair};

/// The length of a pair's file in version 1.
pub(super) const LEN_WITH_BULK: usize = 2 * Half::LEN;
/// And in version 2.
pub(super) const LEN: usize = 2 * Slots::LEN;

/// The mapped file of a pair, in version 2.
pub(super) struct Pair(Mapping);

impl Pair {
    /// The file is sealed, and [`LEN`] long.
    pub(super) fn map(file: &OwnedFd) -> io::Result<Self> {
        Mapping::new(file, LEN).map(Self)
    }
}

pub(super) struct Segment {
    ring: RingPair<Half>,
    /// The pair's file in version 1. In version 2 it is the peer's pool, and the ring's tenancy holds the rest.
    _mapping: Mapping,
    /// A forked child shares the memory, and must not close the ring when it drops its copy.
    process: u32,
}

impl Segment {
    /// Version 1. The file is sealed, and [`LEN_WITH_BULK`] long.
    pub(super) fn with_bulk(file: &OwnedFd, is_dialler: bool) -> io::Result<Self> {
        let mapping = Mapping::new(file, LEN_WITH_BULK)?;
        // SAFETY: both halves lie in the mapping and are aligned, and the mapping lives as long as the ring.
        let half = |is_second| unsafe { Half::with_bulk(mapping.start().add(usize::from(is_second) * Half::LEN)) };
        Ok(Self::new(RingPair::new(half(!is_dialler), half(is_dialler)), mapping))
    }

    /// Version 2. The file of the peer's pool is sealed, and [`pool::LEN`] long.
    pub(super) fn with_pools(
        Pair(pair): Pair,
        is_dialler: bool,
        (ours, theirs): (Arc<Pool>, &OwnedFd),
        socket: Arc<Socket>,
    ) -> io::Result<Self> {
        let (theirs, start, our_start) = (Mapping::read_only(theirs, pool::LEN)?, pair.start(), ours.start());
        // SAFETY: both halves lie in the mapping and are aligned. The reader holds it, and the ring holds the reader.
        let slots = |is_second| unsafe { Slots::new(start.add(usize::from(is_second) * Slots::LEN)) };
        let tenancy = Tenancy::new(ours, Reader::new(slots(!is_dialler), pair, socket));
        // SAFETY: the tenancy holds our pool, the segment holds the peer's, and a ring puts nothing in its input.
        let (outgoing, incoming) = unsafe {
            (
                Half::with_pool(slots(!is_dialler), our_start, Some(tenancy)),
                Half::with_pool(slots(is_dialler), theirs.start(), None),
            )
        };
        Ok(Self::new(RingPair::new(outgoing, incoming), theirs))
    }

    fn new(mut ring: RingPair<Half>, mapping: Mapping) -> Self {
        if Barrier::Host.register() {
            ring.take_barriers();
        }
        Self { ring, _mapping: mapping, process: std::process::id() }
    }

    #[inline(always)]
    pub(super) fn ring(&mut self) -> &mut RingPair<Half> {
        &mut self.ring
    }

    /// Prepares for sleep, with a barrier of its own if one is due.
    pub(super) fn arm(&mut self, wants_room: bool) -> bool {
        if self.ring.begin_arming() {
            Barrier::Host.run();
        }
        self.ring.arm(wants_room)
    }
}

impl Drop for Segment {
    fn drop(&mut self) {
        if self.process == std::process::id() {
            self.ring.close();
        }
    }
}
