//! The memory in which a domain's links keep what they may have to send again.

use std::sync::Mutex;

use crate::os::lock;
use crate::queue::ByteQueue;

pub(super) const SMALL: usize = 4 * 1024;
pub(super) const LARGE: usize = 64 * 1024;
/// What a link can have whatever the budget says, so that it can always move.
pub(super) const FLOOR: usize = 8 * SMALL;
/// The most that one link has.
pub(super) const CEILING: usize = 32 << 20;
/// The most large chunks that wait for their next use.
const MAX_FREE: usize = 64;

pub(super) type Chunk = ByteQueue<Box<[u8]>>;

/// A link may have no more than it leaves free, so stopped peers never use it all.
#[derive(Default)]
pub(crate) struct Store(Mutex<Ledger>);

#[derive(Default)]
struct Ledger {
    /// The bytes that links have.
    taken: usize,
    /// The budget's grant, for those and the free chunks.
    allowed: usize,
    /// The grant left no room to grow.
    is_short: bool,
    /// The last is the likeliest to be in the cache.
    free: Vec<Chunk>,
}

impl std::fmt::Debug for Store {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_struct("Store").finish_non_exhaustive()
    }
}

impl Ledger {
    fn left(&self) -> usize {
        self.allowed.saturating_sub(self.taken)
    }

    fn limit(&self) -> usize {
        self.left().clamp(FLOOR, CEILING)
    }

    fn trim(&mut self) {
        self.free.truncate(MAX_FREE.min(self.left() / LARGE));
    }
}

impl Store {
    /// Tells `grant` the bytes that links have, and holds them to its answer from now on.
    #[inline(never)]
    pub(crate) fn renew(&self, grant: impl FnOnce(usize) -> usize) {
        let mut ledger = lock(&self.0);
        ledger.allowed = grant(ledger.taken);
        ledger.is_short = ledger.left() < 2 * LARGE;
        ledger.trim();
    }

    pub(super) fn is_short(&self) -> bool {
        lock(&self.0).is_short
    }

    /// The most that a link may have now. It falls as the link takes more.
    pub(super) fn limit(&self) -> usize {
        lock(&self.0).limit()
    }

    /// An empty chunk of `size` bytes, for a link that has `held` already.
    pub(super) fn take(&self, size: usize, held: usize) -> Option<Chunk> {
        let mut ledger = lock(&self.0);
        if held + size > ledger.limit() {
            return None;
        }
        let used = if size == LARGE { ledger.free.pop() } else { None };
        let chunk = used.or_else(|| crate::tcp::zeroed(size).map(ByteQueue::new))?;
        ledger.taken += size;
        Some(chunk)
    }

    /// Takes a chunk back, and says how large it was.
    pub(super) fn give_back(&self, mut chunk: Chunk) -> usize {
        chunk.consume(usize::MAX);
        let (size, mut ledger) = (chunk.room().len(), lock(&self.0));
        ledger.taken -= size;
        if size == LARGE {
            ledger.free.push(chunk);
            ledger.trim();
        }
        size
    }

    /// Charges memory that a link cannot do without: `new` bytes in place of `old`.
    pub(super) fn recharge(&self, old: usize, new: usize) {
        let mut ledger = lock(&self.0);
        ledger.taken = ledger.taken - old + new;
    }
}
