//! A sender's pool: the memory for the long runs of all its links, which its peers map to read.

mod ledger;

use std::io;
use std::os::fd::OwnedFd;
use std::ptr::NonNull;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use ledger::{Ledger, PAGE, PAGES, Remnant, Tenant};

use super::half::Slots;
use super::memfd;
use super::socket::Socket;
use crate::os::{Mapping, lock};
use crate::ring::{self, Lease};

pub(super) const LEN: usize = PAGES * PAGE as usize;

/// Where the ledger's first page starts. Large buffers start just past a multiple of 4 KiB, and AMD's processors copy
/// six times slower to a place that is a few bytes further into its page than the source.
const SKEW: u32 = PAGE / 2;

pub(super) struct Pool {
    mapping: Mapping,
    /// Links that a listener accepted move to other domains, and so to other threads.
    ledger: Mutex<Ledger<Arc<Reader>>>,
    /// A forked child shares the memory and the sockets, and must leave them alone when it drops its copies.
    process: u32,
}

impl Pool {
    pub(super) fn start(&self) -> NonNull<u8> {
        self.mapping.start()
    }
}

/// A pool, and the descriptor by which peers get it.
pub(super) struct PoolFile {
    pub(super) file: OwnedFd,
    pub(super) pool: Arc<Pool>,
}

impl PoolFile {
    pub(super) fn new() -> io::Result<Arc<Self>> {
        let (file, mapping) = memfd::create_for_readers(LEN)?;
        let pool = Pool { mapping, ledger: Mutex::new(Ledger::new(PAGES - 1)), process: std::process::id() };
        Ok(Arc::new(Self { file, pool: Arc::new(pool) }))
    }
}

/// What the pool sees of a peer. It outlives a link that closes with runs unread, since those must stay as they are.
pub(super) struct Reader {
    outgoing: Slots,
    _mapping: Mapping,
    socket: Arc<Socket>,
    /// Our link has gone, so nothing else notices if the peer is killed.
    is_orphan: AtomicBool,
}

impl Reader {
    /// `outgoing` lies in `mapping`.
    pub(super) fn new(outgoing: Slots, mapping: Mapping, socket: Arc<Socket>) -> Self {
        Self { outgoing, _mapping: mapping, socket, is_orphan: AtomicBool::new(false) }
    }
}

impl Tenant for Arc<Reader> {
    fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(self, other)
    }

    fn slots_done(&self) -> Option<u32> {
        // Relaxed: the ledger's lock orders it.
        ring::slots_done(&self.outgoing).filter(|_| !(self.is_orphan.load(Relaxed) && self.socket.has_hung_up()))
    }
}

/// One link's use of a pool.
pub(super) struct Tenancy {
    pool: Arc<Pool>,
    reader: Arc<Reader>,
    remnant: Remnant,
}

impl Tenancy {
    pub(super) fn new(pool: Arc<Pool>, reader: Reader) -> Self {
        Self { pool, reader: Arc::new(reader), remnant: Remnant::default() }
    }

    #[inline]
    pub(super) fn lease(&mut self, slots: u32, least: u32, most: u32) -> Lease {
        match self.remnant.take(slots, most).unwrap_or_else(|| self.lease_pages(slots, least, most)) {
            Lease::Granted { offset, len } => Lease::Granted { offset: SKEW + offset, len },
            refusal => refusal,
        }
    }

    #[inline(never)]
    fn lease_pages(&mut self, slots: u32, least: u32, most: u32) -> Lease {
        lock(&self.pool.ledger).lease(&self.reader, &mut self.remnant, slots, least, most)
    }

    pub(super) fn must_wait(&self) -> bool {
        lock(&self.pool.ledger).must_wait(&self.reader)
    }
}

impl Drop for Tenancy {
    fn drop(&mut self) {
        if self.pool.process == std::process::id() {
            // The ledger may keep the socket open.
            self.reader.socket.hang_up();
            self.reader.is_orphan.store(true, Relaxed);
            lock(&self.pool.ledger).leave(&self.reader, &mut self.remnant);
        }
    }
}
