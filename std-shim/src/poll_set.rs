//! The poll set for members that live in `Arc`s.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use ringfab_core::{Mark, Member, Membership, ReadyMap, WaitError, Waitable, WatchError, WatchList};

use crate::{FutexSignal, HeapSpares, lock};

const WORDS: usize = 65_536 / usize::BITS as usize;
type Map = ReadyMap<WORDS>;

/// A producer may still be marking a set that has just been dropped. So maps are reused and never freed, which spares
/// every push and add a reference count.
static UNUSED_MAPS: Mutex<Vec<&'static Map>> = Mutex::new(Vec::new());

/// Says which of its queues and counters are ready, at a cost that follows those and not the size of the set.
///
/// It reports as [`ringfab_core::PollSet`] does, and keeps its members alive. Polls and changes of membership take a
/// lock among themselves; producers take none.
///
/// ```
/// use std::sync::Arc;
///
/// let set = ringfab_std::PollSet::new();
/// let counter = Arc::new(ringfab_std::counter());
/// set.add(counter.clone(), 7).unwrap();
/// counter.add(1);
///
/// let mut ready = [0; 4];
/// assert_eq!((set.poll(&mut ready), ready[0]), (1, 7));
/// ```
pub struct PollSet {
    map: &'static Map,
    table: Mutex<Table>,
}

#[derive(Default)]
struct Table {
    entries: Vec<Option<Entry>>,
    vacant: Vec<usize>,
    index_of: HashMap<usize, usize>,
}

struct Entry {
    member: Arc<dyn Member>,
    membership: Membership,
    context: u64,
    /// `None` for a counter.
    queue_threshold: Option<u64>,
}

/// The same for a member and for any wrapper round it.
fn identity(member: &dyn Member) -> usize {
    std::ptr::from_ref(member.watchers()).addr()
}

impl Table {
    /// The context to report for a mark, if any.
    #[inline]
    fn examine(&self, mark: &Mark<'_, WORDS>, consume: bool) -> Option<u64> {
        let Some(Some(entry)) = self.entries.get(mark.index()) else {
            mark.take();
            return None;
        };
        let ready = match entry.queue_threshold {
            None => !consume || mark.take(),
            Some(threshold) => mark.keep_if(|| entry.member.is_ready(threshold)),
        };
        ready.then_some(entry.context)
    }
}

impl PollSet {
    /// The most members that a set can have.
    pub const CAPACITY: usize = Map::CAPACITY;

    /// An empty set.
    pub fn new() -> Self {
        let unused = lock(&UNUSED_MAPS).pop();
        let map = unused.unwrap_or_else(|| Box::leak(Box::new(Map::new().with_spares(&HeapSpares))));
        Self { map, table: Mutex::default() }
    }

    /// How many members there are.
    pub fn len(&self) -> usize {
        lock(&self.table).index_of.len()
    }

    /// Whether there are no members.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Adds a queue, to be reported while it is not empty, or a counter, to be reported when it has changed.
    pub fn add(&self, member: Arc<dyn Member>, context: u64) -> Result<(), WatchError> {
        self.add_at(member, context, 0)
    }

    /// [`add`](Self::add) for a member that counts only at or above `threshold`, or when it has an error.
    pub fn add_at(&self, member: Arc<dyn Member>, context: u64, threshold: u64) -> Result<(), WatchError> {
        let mut table = lock(&self.table);
        if table.index_of.contains_key(&identity(&*member)) {
            return Err(WatchError::AlreadyMember);
        }
        let index = table.vacant.last().copied().unwrap_or(table.entries.len());
        let membership = self.map.link(index, &*member, threshold)?;
        if table.vacant.pop().is_none() {
            table.entries.push(None);
        }
        table.index_of.insert(identity(&*member), index);
        let queue_threshold = member.counts().is_none().then_some(threshold);
        table.entries[index] = Some(Entry { member, membership, context, queue_threshold });
        Ok(())
    }

    /// Moves a member's threshold.
    pub fn set_threshold(&self, member: &dyn Member, threshold: u64) -> Result<(), WatchError> {
        let table = &mut *lock(&self.table);
        let entry = table.index_of.get(&identity(member)).and_then(|&index| table.entries[index].as_mut());
        let entry = entry.ok_or(WatchError::NotMember)?;
        entry.queue_threshold = entry.queue_threshold.and(Some(threshold));
        self.map.set_threshold(&entry.membership, member, threshold);
        Ok(())
    }

    /// Takes a member out. No poll reports it after this returns.
    pub fn remove(&self, member: &dyn Member) -> Result<(), WatchError> {
        let mut table = lock(&self.table);
        let index = table.index_of.remove(&identity(member)).ok_or(WatchError::NotMember)?;
        let entry = table.entries[index].take().ok_or(WatchError::NotMember)?;
        table.vacant.push(index);
        self.map.unlink(entry.membership, member);
        // The member's destructor may call back into the set.
        drop(table);
        Ok(())
    }

    /// Writes the contexts of ready members to `contexts`, and says how many. If more are ready than fit, the next
    /// poll starts with those that were left out.
    #[inline]
    pub fn poll(&self, contexts: &mut [u64]) -> usize {
        let room = contexts.len();
        let mut places = contexts.iter_mut();
        self.poll_with(room, |context| places.next().into_iter().for_each(|place| *place = context))
    }

    /// [`poll`](Self::poll) that hands up to `max` contexts to `each`, which must not call the set.
    #[inline]
    pub fn poll_with(&self, max: usize, mut each: impl FnMut(u64)) -> usize {
        if max == 0 {
            return 0;
        }
        let (table, mut count) = (lock(&self.table), 0);
        self.map.scan(|mark| {
            if let Some(context) = table.examine(&mark, true) {
                each(context);
                count += 1;
                if count == max {
                    mark.yield_turn();
                    return ControlFlow::Break(());
                }
            }
            ControlFlow::Continue(())
        });
        count
    }

    /// Whether a poll would report anything. It uses up no counter's change.
    pub fn is_ready(&self) -> bool {
        let (table, mut ready) = (lock(&self.table), false);
        self.map.scan(|mark| {
            ready = table.examine(&mark, false).is_some();
            if ready { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        ready
    }

    /// Sleeps until a [`poll`](Self::poll) reports something. With no room in `contexts` it returns zero at once.
    pub fn wait(&self, contexts: &mut [u64], deadline: Option<Instant>) -> Result<usize, WaitError> {
        let check = || self.poll_for_waiter(contexts);
        FutexSignal::with_local(|signal| self.watchers().block_until(0, signal, deadline, check))
            .ok_or(WaitError::TimedOut)
    }

    /// [`wait`](Self::wait) as a future. Dropping it loses no report.
    pub fn wait_async(&self, contexts: &mut [u64]) -> impl Future<Output = usize> {
        self.watchers().until(0, move || self.poll_for_waiter(contexts))
    }

    fn poll_for_waiter(&self, contexts: &mut [u64]) -> Option<usize> {
        let count = self.poll(contexts);
        (count > 0 || contexts.is_empty()).then_some(count)
    }
}

impl Default for PollSet {
    fn default() -> Self {
        Self::new()
    }
}

impl Waitable for PollSet {
    fn watchers(&self) -> &WatchList {
        self.map.watchers()
    }
}

impl Drop for PollSet {
    fn drop(&mut self) {
        let entries = std::mem::take(&mut lock(&self.table).entries);
        for entry in entries.into_iter().flatten() {
            self.map.unlink(entry.membership, &*entry.member);
        }
        self.map.rewind();
        lock(&UNUSED_MAPS).push(self.map);
    }
}
