//! The marks by which members tell a set that they may be ready.
//!
//! There is a bit for each member, and a summary word with a bit for each group of words. A producer sets its bit, then
//! the summary's, then wakes the set's sleepers. Whoever clears a bit passes a fence and looks again at what lies under
//! it, and a producer passes one before it finds a bit set and leaves it. So no mark is lost.

use core::ops::ControlFlow;

use super::Member;
use crate::shared::StaticRef;
use crate::sync::{AtomicU32, AtomicUsize, Relaxed, SeqCst, array_of, const_fn, fence_after_rmw, full_fence};
use crate::watch::EVERYONE;
use crate::{Spares, Waitable, WatchError, WatchList};

const BITS: usize = usize::BITS as usize;

#[inline(always)]
fn bit(number: usize) -> usize {
    1 << (number % BITS)
}

struct Root {
    summary: AtomicUsize,
    watchers: WatchList,
}

impl Root {
    /// The caller has passed a full fence since it made its work visible.
    #[cfg_attr(target_os = "none", inline(never))]
    #[cfg_attr(not(target_os = "none"), inline)]
    fn mark(&self, word: &AtomicUsize, member: usize, group: usize) {
        for (word, bit) in [(word, member), (&self.summary, group)] {
            if word.load(Relaxed) & bit == 0 {
                word.fetch_or(bit, SeqCst);
                fence_after_rmw();
            }
        }
        if !self.watchers.is_idle() {
            self.watchers.notify(EVERYONE);
        }
    }
}

/// Clears `bit`, and says whether it was set. Ends in a full fence.
#[inline]
fn clear(word: &AtomicUsize, bit: usize) -> bool {
    let was_set = word.fetch_and(!bit, SeqCst) & bit != 0;
    fence_after_rmw();
    was_set
}

/// A member's way to its mark. All that it points at is `'static`, so a producer that overlaps a removal can at worst
/// set a mark without cause.
pub(crate) struct MarkTarget {
    root: StaticRef<Root>,
    word: StaticRef<AtomicUsize>,
    /// The number of the member's bit, and above it that of its group's.
    bits: AtomicU32,
}

impl MarkTarget {
    const_fn! {
        pub(crate) fn new() -> Self {
            Self { root: StaticRef::none(), word: StaticRef::none(), bits: AtomicU32::new(0) }
        }
    }

    #[inline]
    pub(crate) fn mark(&self) {
        if let (Some(root), Some(word)) = (self.root.get(), self.word.get()) {
            let bits = self.bits.load(Relaxed) as usize;
            root.mark(word, bit(bits), bit(bits >> 8));
        }
    }
}

/// The marks of a set of `WORDS * usize::BITS` members, which knows them only by number.
///
/// This is the part of a [`PollSet`](super::PollSet) that producers touch. It is public for sets that keep their
/// members elsewhere, as that of `ringfab-std` does.
pub struct ReadyMap<const WORDS: usize> {
    root: Root,
    /// The member that the next scan starts at.
    cursor: AtomicUsize,
    words: [AtomicUsize; WORDS],
}

/// One member's tie to a [`ReadyMap`]. Its calls take the member that it was made for.
#[derive(Debug)]
#[must_use = "the member keeps marking the map until it is unlinked"]
pub struct Membership {
    pub(super) index: usize,
    pub(super) place: usize,
}

impl<const WORDS: usize> ReadyMap<WORDS> {
    /// How many members there can be.
    pub const CAPACITY: usize = WORDS * BITS;
    const GROUP_WORDS: usize = WORDS.div_ceil(BITS).next_power_of_two();

    const_fn! {
        /// A map with no marks.
        pub fn new() -> Self {
            let root = Root { summary: AtomicUsize::new(0), watchers: WatchList::new() };
            Self { root, cursor: AtomicUsize::new(0), words: array_of![AtomicUsize::new(0); WORDS] }
        }
    }

    /// Lets the map have more than four waiters.
    pub const fn with_spares(mut self, spares: &'static dyn Spares) -> Self {
        self.set_spares(spares);
        self
    }

    pub(super) const fn set_spares(&mut self, spares: &'static dyn Spares) {
        self.root.watchers.set_spares(spares);
    }

    /// Has `member` set mark `index` whenever it changes at or above `threshold`, and now if it is ready.
    pub fn link(&'static self, index: usize, member: &dyn Member, threshold: u64) -> Result<Membership, WatchError> {
        let word = self.words.get(index / BITS).ok_or(WatchError::SetFull)?;
        let place = member.watchers().link(|target| {
            target.root.set(Some(&self.root));
            target.word.set(Some(word));
            target.bits.store(((index % BITS) | Self::group_of(index) << 8) as u32, Relaxed);
        })?;
        // It may be left over from the last member with this number.
        clear(word, bit(index));
        let membership = Membership { index, place };
        self.set_threshold(&membership, member, threshold);
        Ok(membership)
    }

    /// Moves a member's threshold, and marks it if it is ready at the new one.
    pub fn set_threshold(&self, membership: &Membership, member: &dyn Member, threshold: u64) {
        member.watchers().arm_link(membership.place, threshold);
        if member.is_ready(threshold) {
            self.mark(membership.index);
        }
    }

    /// Stops a member from marking. A producer that is under way may still do so once.
    pub fn unlink(&self, membership: Membership, member: &dyn Member) {
        member.watchers().release(membership.place);
    }

    /// Has the next scan start at the first member.
    pub fn rewind(&self) {
        self.cursor.store(0, Relaxed);
    }

    /// Visits each marked member once, round the map from where [`Mark::yield_turn`] last left off.
    #[inline]
    pub fn scan(&self, mut visit: impl FnMut(Mark<'_, WORDS>) -> ControlFlow<()>) {
        let start = self.cursor.load(Relaxed);
        let (mut from, mut end) = (start, Self::CAPACITY);
        loop {
            match self.next_marked(from, end) {
                Some(index) if visit(Mark { map: self, index }).is_break() => return,
                Some(index) => from = index.wrapping_add(1),
                None if end == start || start == 0 => return,
                None => (from, end) = (0, start),
            }
        }
    }

    #[inline]
    fn next_marked(&self, mut from: usize, end: usize) -> Option<usize> {
        let group_size = Self::GROUP_WORDS * BITS;
        while from < end {
            let group = Self::group_of(from);
            let ahead = self.root.summary.load(Relaxed) >> (group % BITS);
            if ahead == 0 {
                return None;
            }
            let group = group.wrapping_add(ahead.trailing_zeros() as usize);
            let first = group.wrapping_mul(group_size);
            match self.first_in_group(group, from.max(first)) {
                Some(index) => return (index < end).then_some(index),
                // Only now, and not as its last mark is taken: a busy group then costs no write to the summary.
                None if from <= first => self.retire_group(group, first),
                None => {}
            }
            from = first.wrapping_add(group_size);
        }
        None
    }

    #[cfg_attr(target_os = "none", inline(never))]
    #[cfg_attr(not(target_os = "none"), inline)]
    fn first_in_group(&self, group: usize, from: usize) -> Option<usize> {
        let end = group.wrapping_add(1).wrapping_mul(Self::GROUP_WORDS).min(WORDS);
        let (mut base, mut wanted) = (from & !(BITS - 1), usize::MAX << (from % BITS));
        for word in self.words.get(from / BITS..end)? {
            let marks = word.load(Relaxed) & wanted;
            if marks != 0 {
                return Some(base | marks.trailing_zeros() as usize);
            }
            (base, wanted) = (base.wrapping_add(BITS), usize::MAX);
        }
        None
    }

    #[cold]
    fn retire_group(&self, group: usize, first: usize) {
        clear(&self.root.summary, bit(group));
        if let Some(index) = self.first_in_group(group, first) {
            self.mark(index);
        }
    }

    #[inline(never)]
    fn mark(&self, index: usize) {
        if let Some(word) = self.words.get(index / BITS) {
            full_fence();
            self.root.mark(word, bit(index), bit(Self::group_of(index)));
        }
    }

    #[inline(always)]
    fn group_of(index: usize) -> usize {
        index >> (Self::GROUP_WORDS * BITS).trailing_zeros()
    }
}

impl<const WORDS: usize> Default for ReadyMap<WORDS> {
    fn default() -> Self {
        Self::new()
    }
}

impl<const WORDS: usize> Waitable for ReadyMap<WORDS> {
    fn watchers(&self) -> &WatchList {
        &self.root.watchers
    }
}

/// A mark that a scan has found.
pub struct Mark<'a, const WORDS: usize> {
    map: &'a ReadyMap<WORDS>,
    index: usize,
}

impl<const WORDS: usize> Mark<'_, WORDS> {
    /// The member's number.
    #[inline]
    pub fn index(&self) -> usize {
        self.index
    }

    /// For a counter, whose mark is the news: clears it, and returns `false` if another scan just did.
    #[cfg_attr(target_os = "none", inline(never))]
    #[cfg_attr(not(target_os = "none"), inline)]
    pub fn take(&self) -> bool {
        self.map.words.get(self.index / BITS).is_some_and(|word| clear(word, bit(self.index)))
    }

    /// For a queue: keeps the mark and returns `true` if it `is_ready`, and clears the mark otherwise.
    #[inline]
    pub fn keep_if(&self, is_ready: impl Fn() -> bool) -> bool {
        if is_ready() {
            return true;
        }
        self.take();
        let is_ready = is_ready();
        if is_ready {
            self.map.mark(self.index);
        }
        is_ready
    }

    /// Has the next scan start after this member. A scan that stops early calls it, to be fair.
    #[inline]
    pub fn yield_turn(&self) {
        let next = self.index.wrapping_add(1);
        self.map.cursor.store(if next < ReadyMap::<WORDS>::CAPACITY { next } else { 0 }, Relaxed);
    }
}
