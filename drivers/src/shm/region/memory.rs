//! The owner's side of a region that local peers map.

use std::collections::BTreeMap;
use std::io;
use std::num::NonZeroU64;
use std::os::fd::{AsFd, OwnedFd};
use std::ptr::NonNull;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use zerocopy::IntoBytes;

use super::{GATE_LEN, GatePage, Offer};
use crate::os::{Mapping, lock};
use crate::shm::memfd;
use crate::shm::opening::BELL;
use crate::shm::socket::Socket;

/// The engine carries only a token from a region to a link, which finds the memory here.
static BY_TOKEN: Mutex<BTreeMap<NonZeroU64, Weak<Shared>>> = Mutex::new(BTreeMap::new());

/// Zeroed memory that links can hand to their peers, once it is [opened](Self::open).
#[derive(Debug)]
pub struct SharedMemory {
    mapping: Mapping,
    token: NonZeroU64,
    shared: Arc<Shared>,
    /// A forked child shares the gates, and must leave them alone when it drops its copy.
    process: u32,
}

#[derive(Debug)]
pub(super) struct Shared {
    file: OwnedFd,
    len: usize,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    /// Whether peers may write, for as long as the memory is on offer.
    is_writable: Option<bool>,
    is_held: bool,
    /// Each peer that may enter, or is still inside.
    passes: Vec<Arc<Pass>>,
}

/// One peer's way in.
#[derive(Debug)]
pub(super) struct Pass {
    page: GatePage,
    socket: Arc<Socket>,
    /// The peer can change the gate, but not this.
    is_closed: AtomicBool,
}

impl Pass {
    /// The bell has the peer drop its mapping.
    pub(super) fn close(&self) {
        if !self.is_closed.swap(true, Relaxed) {
            self.page.gate().close();
            _ = self.socket.send([&[BELL]], &[]);
        }
    }

    /// A peer that is killed in an access never leaves.
    fn is_empty(&self) -> bool {
        self.page.gate().is_empty() || self.socket.has_hung_up()
    }
}

impl Shared {
    pub(super) fn find(token: NonZeroU64) -> Option<Arc<Self>> {
        lock(&BY_TOKEN).get(&token)?.upgrade()
    }

    /// Sends the memory and a new gate. `None` if it is not on offer.
    pub(super) fn offer(&self, socket: &Arc<Socket>, key: u64, base: u64) -> io::Result<Option<Weak<Pass>>> {
        self.prune();
        let mut state = lock(&self.state);
        let Some(is_writable) = state.is_writable else { return Ok(None) };
        let file = memfd::create(GATE_LEN)?;
        let pass = Arc::new(Pass { page: GatePage::map(&file)?, socket: socket.clone(), is_closed: false.into() });
        if state.is_held {
            pass.page.gate().hold();
        }
        socket.send([Offer::new(is_writable, key, base, self.len).as_bytes()], &[self.file.as_fd(), file.as_fd()])?;
        let weak = Arc::downgrade(&pass);
        state.passes.push(pass);
        Ok(Some(weak))
    }

    pub(super) fn prune(&self) {
        lock(&self.state).passes.retain(|pass| !(pass.is_closed.load(Relaxed) && pass.is_empty()));
    }
}

impl SharedMemory {
    /// A page takes memory only once it has been used.
    ///
    /// # Errors
    /// If there is no descriptor or address space for it.
    pub fn new(len: usize) -> io::Result<Self> {
        static MADE: AtomicU64 = AtomicU64::new(0);
        let file = memfd::unsealed(len.max(1))?;
        let mapping = Mapping::new(&file, len.max(1))?;
        let token = NonZeroU64::MIN.saturating_add(MADE.fetch_add(1, Relaxed));
        let shared = Arc::new(Shared { file, len, state: Mutex::default() });
        lock(&BY_TOKEN).insert(token, Arc::downgrade(&shared));
        Ok(Self { mapping, token, shared, process: std::process::id() })
    }

    /// The first byte, which is aligned to a page.
    pub fn start(&self) -> NonNull<u8> {
        self.mapping.start()
    }

    /// How many bytes it has.
    pub fn size(&self) -> usize {
        self.shared.len
    }

    /// Puts it on offer, and returns the token by which links know it. `None` if it was opened before, is empty, or
    /// the kernel cannot keep peers from writing.
    pub fn open(&self, is_writable: bool) -> Option<NonZeroU64> {
        (self.size() > 0 && memfd::seal(&self.shared.file, is_writable).is_ok()).then(|| {
            lock(&self.shared.state).is_writable = Some(is_writable);
            self.token
        })
    }

    /// Keeps peers out of their mappings until [`release`](Self::release). After `false` one is still inside, and
    /// nothing is held.
    #[must_use]
    pub fn hold(&self, patience: Duration) -> bool {
        let mut state = lock(&self.shared.state);
        state.is_held = true;
        state.passes.iter().for_each(|pass| pass.page.gate().hold());
        drop(state);
        let is_empty = self.await_empty(patience);
        if !is_empty {
            self.release();
        }
        is_empty
    }

    /// Ends a hold.
    pub fn release(&self) {
        let mut state = lock(&self.shared.state);
        state.is_held = false;
        state.passes.iter().for_each(|pass| pass.page.gate().release());
    }

    /// Takes it off offer, and lets no access begin. Those that have begun still count.
    pub fn withdraw(&self) {
        let mut state = lock(&self.shared.state);
        state.is_writable = None;
        state.passes.iter().for_each(|pass| pass.close());
    }

    /// Withdraws it, and waits so long for accesses to end. Any that has not will fail, though it may yet change the
    /// memory; then the result is `false`.
    pub fn close(&self, patience: Duration) -> bool {
        if self.process != std::process::id() {
            return false;
        }
        self.withdraw();
        let is_empty = self.await_empty(patience);
        std::mem::take(&mut lock(&self.shared.state).passes).iter().for_each(|pass| pass.page.gate().abandon());
        is_empty
    }

    /// An access takes nanoseconds, unless it is long or its process has lost the processor.
    fn await_empty(&self, patience: Duration) -> bool {
        const BRIEFLY: Duration = Duration::from_micros(50);
        let start = Instant::now();
        while !lock(&self.shared.state).passes.iter().all(|pass| pass.is_empty()) {
            match start.elapsed() {
                waited if waited < BRIEFLY => std::hint::spin_loop(),
                waited if waited >= patience => return false,
                waited => std::thread::sleep(waited / 8),
            }
        }
        true
    }
}

impl Drop for SharedMemory {
    fn drop(&mut self) {
        if self.process == std::process::id() {
            self.close(Duration::ZERO);
            lock(&BY_TOKEN).remove(&self.token);
        }
    }
}
