//! The poll set for `static` members.

use core::ops::ControlFlow;

use spin::mutex::SpinMutex;

use super::{Mark, Member, Membership, ReadyMap};
use crate::shared::SharedCell;
use crate::sync::{AtomicU32, AtomicUsize, Relaxed, array_of, const_fn};
use crate::{Signal, Spares, Storage, WaitError, Waitable, WatchError, WatchList};

/// Room for 1,024 members; one word under loom, where each atomic multiplies the work.
const WORDS: usize = if cfg!(loom) { 1 } else { 1024 / usize::BITS as usize };

struct Entry {
    member: &'static dyn Member,
    context: u64,
}

/// The place of one member in a [`PollSet`].
pub struct SetSlot {
    entry: SharedCell<Entry>,
    /// Which place on the member's watch list is ours. Guarded by the set's lock.
    place: AtomicUsize,
    /// A queue's threshold.
    threshold: AtomicU32,
}

impl SetSlot {
    const_fn! {
        fn new() -> Self {
            Self { entry: SharedCell::new(), place: AtomicUsize::new(0), threshold: AtomicU32::new(0) }
        }
    }

    fn note_threshold(&self, threshold: u64) {
        // Relaxed: a poll that sees the old one keeps the mark, or looks again after the fence that follows.
        self.threshold.store(u32::try_from(threshold).unwrap_or(u32::MAX), Relaxed);
    }
}

impl Default for SetSlot {
    fn default() -> Self {
        Self::new()
    }
}

/// Says which of its queues and counters are ready, at a cost that follows those and not the size of the set.
/// A `&PollSet` is a handle to one of any capacity.
///
/// Any context may poll, and none waits for another. Members may come and go while producers and polls run, but those
/// calls take a spin lock among themselves, so they are not for interrupts.
///
/// ```
/// use ringfab_core::{CompletionQueue, Counter, StaticPollSet};
///
/// static RECEIVED: CompletionQueue<8> = CompletionQueue::new();
/// static SENT: Counter = Counter::new();
/// static SET: StaticPollSet<2> = StaticPollSet::new();
///
/// SET.add(&RECEIVED, 1).unwrap();
/// SET.add(&SENT, 2).unwrap();
/// SENT.add(1);
///
/// let mut ready = [0; 2];
/// let count = SET.poll(&mut ready);
/// assert_eq!(ready[..count], [2]);
/// ```
pub struct PollSet<S: ?Sized = [SetSlot]> {
    map: ReadyMap<WORDS>,
    editing: SpinMutex<()>,
    slots: S,
}

/// A [`PollSet`] of up to `N` members. `N` is at most 1,024.
pub type StaticPollSet<const N: usize> = PollSet<[SetSlot; N]>;

impl<const N: usize> StaticPollSet<N> {
    const_fn! {
        /// An empty set.
        pub fn new() -> Self {
            const { assert!(N <= ReadyMap::<WORDS>::CAPACITY, "a static set holds at most 1,024 members") };
            Self { map: ReadyMap::new(), editing: SpinMutex::new(()), slots: array_of![SetSlot::new(); N] }
        }
    }

    /// Lets the set have more than four waiters.
    pub const fn with_spares(mut self, spares: &'static dyn Spares) -> Self {
        self.set_spares(spares);
        self
    }

    pub(super) const fn set_spares(&mut self, spares: &'static dyn Spares) {
        self.map.set_spares(spares);
    }
}

impl<const N: usize> Default for StaticPollSet<N> {
    fn default() -> Self {
        Self::new()
    }
}

impl<S: Storage<SetSlot>> PollSet<S> {
    /// An empty set in `slots`, or `None` if there are over 1,024. `spares` lets it have more than four waiters.
    pub fn with_storage(slots: S, spares: &'static dyn Spares) -> Option<Self> {
        let mut set = Self { map: ReadyMap::new(), editing: SpinMutex::new(()), slots };
        set.map.set_spares(spares);
        (set.slots.slots().len() <= ReadyMap::<WORDS>::CAPACITY).then_some(set)
    }
}

impl<S: Storage<SetSlot> + ?Sized> PollSet<S> {
    /// Adds a queue, to be reported while it is not empty, or a counter, to be reported when it has changed.
    pub fn add(&'static self, member: &'static dyn Member, context: u64) -> Result<(), WatchError> {
        self.add_at(member, context, 0)
    }

    /// [`add`](Self::add) for a member that counts only at or above `threshold`, or when it has an error.
    pub fn add_at(&'static self, member: &'static dyn Member, context: u64, threshold: u64) -> Result<(), WatchError> {
        let _editing = self.editing.lock();
        if self.find(member).is_ok() {
            return Err(WatchError::AlreadyMember);
        }
        let mut slots = self.slots.slots().iter().enumerate();
        let vacant = slots.find(|(_, slot)| slot.entry.fill(|| Entry { member, context }));
        let (index, slot) = vacant.ok_or(WatchError::SetFull)?;
        slot.note_threshold(threshold);
        let membership = self.map.link(index, member, threshold).inspect_err(|_| slot.entry.retire())?;
        slot.place.store(membership.place, Relaxed);
        Ok(())
    }

    /// Moves a member's threshold.
    pub fn set_threshold(&self, member: &dyn Member, threshold: u64) -> Result<(), WatchError> {
        let _editing = self.editing.lock();
        let (slot, membership) = self.find(member)?;
        slot.note_threshold(threshold);
        self.map.set_threshold(&membership, member, threshold);
        Ok(())
    }

    /// Takes a member out. A poll that is under way may still report it, and keeps its slot until then.
    pub fn remove(&self, member: &dyn Member) -> Result<(), WatchError> {
        let _editing = self.editing.lock();
        let (slot, membership) = self.find(member)?;
        self.map.unlink(membership, member);
        slot.entry.retire();
        Ok(())
    }

    /// Writes the contexts of ready members to `contexts`, and says how many. If more are ready than fit, the next
    /// poll starts with those that were left out.
    #[inline(never)]
    pub fn poll(&self, contexts: &mut [u64]) -> usize {
        let room = contexts.len();
        let mut places = contexts.iter_mut();
        if room > 0 {
            self.map.scan(|mark| {
                if let Some(context) = self.examine(&mark, true) {
                    if let Some(place) = places.next() {
                        *place = context;
                    }
                    if places.len() == 0 {
                        mark.yield_turn();
                        return ControlFlow::Break(());
                    }
                }
                ControlFlow::Continue(())
            });
        }
        room.wrapping_sub(places.len())
    }

    /// Whether a poll would report anything. It uses up no counter's change.
    pub fn is_ready(&self) -> bool {
        let mut ready = false;
        self.map.scan(|mark| {
            ready = self.examine(&mark, false).is_some();
            if ready { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        ready
    }

    /// Sleeps until a [`poll`](Self::poll) reports something. With no room in `contexts` it returns zero at once.
    pub fn wait<G: Signal + ?Sized>(
        &self,
        contexts: &mut [u64],
        signal: &G,
        deadline: Option<G::Instant>,
    ) -> Result<usize, WaitError> {
        self.watchers().block_until(0, signal, deadline, || self.poll_for_waiter(contexts)).ok_or(WaitError::TimedOut)
    }

    /// [`wait`](Self::wait) as a future. Dropping it loses no report.
    pub fn wait_async(&self, contexts: &mut [u64]) -> impl Future<Output = usize> {
        self.watchers().until(0, move || self.poll_for_waiter(contexts))
    }

    /// Whether any member is ready, using up the changes of all counters.
    pub(super) fn take_all(&self) -> bool {
        let mut ready = false;
        self.map.scan(|mark| {
            ready |= self.examine(&mark, true).is_some();
            ControlFlow::Continue(())
        });
        ready
    }

    fn poll_for_waiter(&self, contexts: &mut [u64]) -> Option<usize> {
        let count = self.poll(contexts);
        (count > 0 || contexts.is_empty()).then_some(count)
    }

    /// The context to report for a mark, if any.
    fn examine(&self, mark: &Mark<'_, WORDS>, consume: bool) -> Option<u64> {
        let Some(slot) = self.slots.slots().get(mark.index()) else {
            mark.take();
            return None;
        };
        loop {
            let report = slot.entry.read(|entry| {
                let ready = match entry.member.counts().is_some() {
                    true => !consume || mark.take(),
                    false => mark.keep_if(|| entry.member.is_ready(slot.threshold.load(Relaxed).into())),
                };
                ready.then_some(entry.context)
            });
            match report {
                Some(report) => return report,
                // The mark may be that of a member which has just taken the slot.
                None if mark.keep_if(|| slot.entry.is_live()) => {}
                None => return None,
            }
        }
    }

    fn find(&self, member: &dyn Member) -> Result<(&SetSlot, Membership), WatchError> {
        let is_it = |entry: &Entry| core::ptr::eq(entry.member.watchers(), member.watchers());
        let mut slots = self.slots.slots().iter().enumerate();
        let (index, slot) =
            slots.find(|(_, slot)| slot.entry.read(is_it) == Some(true)).ok_or(WatchError::NotMember)?;
        Ok((slot, Membership { index, place: slot.place.load(Relaxed) }))
    }
}

impl<S: ?Sized> Waitable for PollSet<S> {
    fn watchers(&self) -> &WatchList {
        self.map.watchers()
    }
}
