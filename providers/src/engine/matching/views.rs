//! Further hash tables of the unexpected messages, for receives that ignore bits which the main one takes in.

use ringfab_core::Addr;

use super::buckets::{Buckets, hash_of};
use crate::Storage;
use crate::engine::op::{Chain, Envelope, List, ORDER, Op, OpId, VIEWS};

/// Several masks share a view if it then ignores at most this many bits that one of them does not.
const MAX_SPARE_BITS: u32 = 8;
/// A view goes once it has been of no use for twice as many messages as it holds, and this many.
const PATIENCE: u32 = 256;

/// While it is open, it has every unexpected message, hashed without some bits of its tag.
struct View<S: Storage, const THREAD: usize> {
    ignored: Option<u64>,
    buckets: Buckets<S, THREAD>,
    idle: u32,
}

impl<S: Storage, const THREAD: usize> View<S, THREAD> {
    const fn new() -> Self {
        Self { ignored: None, buckets: Buckets::new(), idle: 0 }
    }

    fn age(&mut self) {
        self.idle = self.idle.saturating_add(1);
        if self.idle.saturating_sub(PATIENCE) / 2 > self.buckets.len() {
            self.ignored = None;
        }
    }

    fn add(&mut self, ops: &mut [Op], id: OpId) {
        if let Some(ignored) = self.ignored {
            self.buckets.insert(ops, id, hash_of(&ops[id].message().envelope, ignored, Addr::ANY));
        }
    }

    fn remove(&mut self, ops: &mut [Op], id: OpId) {
        if self.ignored.is_some() {
            self.buckets.remove(ops, id);
        }
    }

    /// Where the messages like `wanted` are, but for the `ignored` bits.
    fn look(
        &mut self,
        ops: &mut [Op],
        wanted: &Envelope,
        ignored: u64,
        all: impl Iterator<Item = List<ORDER>>,
    ) -> Option<Chain> {
        if self.ignored != Some(ignored) {
            self.buckets.reserve().then_some(())?;
            self.buckets.clear();
            self.ignored = Some(ignored);
            for mut next in all.map(|messages| messages.first()) {
                while let Some(id) = next {
                    self.add(ops, id);
                    next = List::<ORDER>::after(ops, id);
                }
            }
        }
        self.idle = 0;
        Some(self.buckets.bucket(hash_of(wanted, ignored, Addr::ANY)).chain())
    }
}

/// A view opens when a receive needs it. That takes a pass over the messages, which is spread over those that
/// must come before it closes.
pub(super) struct Views<S: Storage>(View<S, VIEWS>, View<S, { VIEWS + 1 }>);

impl<S: Storage> Views<S> {
    pub(super) const fn new() -> Self {
        Self(View::new(), View::new())
    }

    #[inline(always)]
    pub(super) fn is_any_open(&self) -> bool {
        self.0.ignored.is_some() | self.1.ignored.is_some()
    }

    #[inline(never)]
    pub(super) fn add(&mut self, ops: &mut [Op], id: OpId) {
        self.age();
        self.0.add(ops, id);
        self.1.add(ops, id);
    }

    #[inline(never)]
    pub(super) fn remove(&mut self, ops: &mut [Op], id: OpId) {
        self.0.remove(ops, id);
        self.1.remove(ops, id);
    }

    fn age(&mut self) {
        self.0.age();
        self.1.age();
    }

    /// A chain that has the messages for a receive, the oldest first. `all` are the messages of every queue.
    #[inline(never)]
    pub(super) fn look(
        &mut self,
        ops: &mut [Op],
        (wanted, ignore): (&Envelope, u64),
        all: impl Iterator<Item = List<ORDER>>,
    ) -> Option<Chain> {
        self.age();
        match choose([self.0.ignored, self.1.ignored], ignore)? {
            (0, ignored) => self.0.look(ops, wanted, ignored, all),
            (_, ignored) => self.1.look(ops, wanted, ignored, all),
        }
    }
}

/// The view for receives that `ignore` these bits, and what it is to ignore.
fn choose(views: [Option<u64>; 2], ignore: u64) -> Option<(usize, u64)> {
    if let Some(own) = views.iter().position(|it| *it == Some(ignore)).or(views.iter().position(Option::is_none)) {
        return Some((own, ignore));
    }
    let are_near = |one: u64, other: u64| (one ^ other).count_ones() <= MAX_SPARE_BITS;
    let (first, second) = (views[0]?, views[1]?);
    let near = [(0, first), (1, second)].into_iter().filter(|(_, ignored)| are_near(*ignored, ignore));
    match near.min_by_key(|(_, ignored)| (ignore & !ignored).count_ones()) {
        Some((at, ignored)) => Some((at, ignored | ignore)),
        // The first can then serve for both.
        None => are_near(first, second).then_some((1, ignore)),
    }
}
