//! The operations of one domain: it owns their buffers, and routes their completions.
//!
//! The engine knows an operation by its slot's id. A buffer leaves its slot only when the engine has
//! refused the operation, has reported its end, or has closed what it was posted on.
//!
//! The table has no lock of its own: it is [reached](locked) only inside its domain.

mod locked;
mod orphans;
mod room;
mod sized;
mod slots;

use std::collections::VecDeque;
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Wake, Waker};

use ringfab_core::log;
use ringfab_providers::Receiver;

use super::disposal::dispose;
use super::payload::{Block, Held};
use super::{Buffer, Completion};
use crate::{CompletionFlags, Fault, Limits, raw};

pub(super) use locked::SharedTable;
pub(super) use orphans::{Group, Kind};
use orphans::{Orphan, Orphans};
pub(super) use room::Turn;
use room::{Jams, Sleepers};
use sized::Sizer;
use slots::Slots;

/// The most buffers, and the most bytes, that wait to be reclaimed. The oldest are freed first.
const SPARE_BUFFERS: usize = 4096;
const SPARE_BYTES: usize = 64 << 20;
/// A message that is given back moves out of a buffer that has more bytes than this to spare.
const MOST_SLACK: usize = 64 << 10;

/// Names a posted operation, so that it can be cancelled. It does no harm after the operation's end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Ticket {
    pub(super) id: u64,
    pub(super) scope: Scope,
}

/// A domain, a lane or a shared receiver. No two ever have the same number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Scope(u64);

impl Scope {
    pub(super) fn reserve(count: u8) -> Range<Self> {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        // Relaxed: the numbers only have to differ.
        let first = Self(NEXT.fetch_add(count.into(), Ordering::Relaxed));
        first..first.plus(count)
    }

    pub(super) fn plus(self, lane: u8) -> Self {
        Self(self.0 + u64::from(lane))
    }
}

/// Who learns of an operation's end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Route {
    #[default]
    Queue,
    /// The queue, but only of a failure.
    Quiet,
    /// A future or a blocked thread.
    Caller,
    /// Nobody: the caller has gone.
    Abandoned,
}

/// What a post puts in its slot.
#[derive(Default)]
pub(super) struct Entry {
    pub(super) held: Held,
    pub(super) context: u64,
    pub(super) scope: Scope,
    pub(super) route: Route,
}

/// How far an operation had got when its caller went. The `rank` is its place in posting order.
pub(super) enum Abandoned<'a> {
    Pending {
        rank: u64,
        owns_buffer: bool,
    },
    /// A receive whose buffer has a message. The slot stays until the engine reports it again.
    Received {
        rank: u64,
        record: raw::Completion,
        held: &'a mut Held,
    },
    /// It is to be [retired](Table::retire).
    Ended,
}

#[derive(Default)]
struct Slot {
    entry: Entry,
    /// Orders the receives.
    serial: u64,
    /// It ends in one entry of a queue, which the table learns of only when that is read. Its [pass](raw::Passes)
    /// then stands for the next two fields.
    has_pass: bool,
    /// Its entries in a queue. Only a multi-receive buffer has more than one.
    queued: u32,
    has_ended: bool,
    /// How it ended, if that went to no queue.
    outcome: Option<raw::Completion>,
    waker: Option<Waker>,
    /// Stands in for the buffer of a receive of unknown length, until that ends.
    sizer: Option<Sizer>,
    /// Where it counts among the [`Orphans`].
    group: Option<Group>,
    /// Its buffer is the table's own, and is not to be reclaimed.
    is_copy: bool,
}

#[derive(Default)]
pub(super) struct Table {
    slots: Slots<Slot>,
    serial: u64,
    passes: raw::Passes,
    spares: Spares,
    orphans: Orphans,
    /// Of each [`Kind`], so that the log is told once.
    has_overflowed: [bool; 2],
    jams: Jams,
    sleepers: Arc<Sleepers>,
    /// The sleepers are to be woken when a slot is freed.
    is_awaited: bool,
}

impl Table {
    /// The id of the new slot.
    #[inline(always)]
    pub(super) fn insert(&mut self, entry: Entry) -> u64 {
        // What a panic would drop cannot stay in registers.
        let entry = ManuallyDrop::new(entry);
        let has_pass = entry.route == Route::Queue && !matches!(entry.held, Held::Messages(_));
        let (id, slot) = self.slots.insert();
        self.serial += 1;
        (slot.serial, slot.has_pass, slot.has_ended) = (self.serial, has_pass, false);
        // A free slot holds nothing.
        std::mem::forget(std::mem::replace(&mut slot.entry, ManuallyDrop::into_inner(entry)));
        self.passes.set(id, has_pass);
        id
    }

    /// Makes a new slot that of a receive of up to `cap` bytes, and returns what that is posted with.
    pub(super) fn size_on_arrival(&mut self, id: u64, cap: usize) -> [raw::Segment; 2] {
        let slot = self.slots.get(id).expect("the slot has just been made");
        // The table must see its end, to give it its buffer.
        slot.has_pass = false;
        self.passes.set(id, false);
        slot.sizer.insert(Sizer::new(cap)).segments()
    }

    pub(super) fn unused_id(&mut self) -> u64 {
        let id = self.insert(Entry::default());
        self.remove(id);
        id
    }

    /// Gives the slot of a peek to the receive that claims its message.
    pub(super) fn reuse(&mut self, id: u64, entry: Entry) -> u64 {
        if let Some(slot) = self.slots.get(id) {
            (slot.entry, slot.has_ended, slot.outcome) = (entry, false, None);
        }
        id
    }

    /// Takes back what the engine refused, and keeps the slot.
    pub(super) fn take_held(&mut self, id: u64) -> Held {
        self.slots.get(id).map(|slot| std::mem::take(&mut slot.entry.held)).unwrap_or_default()
    }

    /// Frees a slot that the engine does not know, or no longer knows.
    #[inline]
    pub(super) fn remove(&mut self, id: u64) -> Held {
        if self.is_awaited {
            self.wake_sleepers();
        }
        self.take_back(id)
    }

    #[cold]
    fn wake_sleepers(&mut self) {
        self.is_awaited = false;
        self.sleepers.wake_by_ref();
    }

    fn await_room(&mut self) -> Arc<Sleepers> {
        self.is_awaited = true;
        self.sleepers.clone()
    }

    /// Frees the slot of a post that was refused, which makes no room that was not there before.
    #[inline]
    pub(super) fn take_back(&mut self, id: u64) -> Held {
        let Some(slot) = self.slots.remove(id) else { return Held::default() };
        (slot.outcome, slot.sizer) = (None, None);
        std::mem::take(&mut slot.entry.held)
    }

    pub(super) fn retire(&mut self, id: u64) {
        let Some(slot) = self.slots.get(id) else { return };
        let is_copy = std::mem::take(&mut slot.is_copy);
        if let Some(group) = slot.group.take() {
            self.orphans.remove(group, slot.serial);
        }
        let buffer = self.remove(id).into_buffer();
        if !is_copy {
            self.spares.keep(buffer);
        }
    }

    /// Counts an [abandoned](Self::abandon) operation among the orphans, unless it has been retired.
    pub(super) fn adopt(&mut self, id: u64, group: Group, receiver: Receiver, limits: &Limits) {
        if let Some(slot) = self.slots.get(id) {
            slot.group = Some(group);
            let weight = slot.sizer.as_ref().map_or(slot.entry.held.weight(), Sizer::weight);
            self.orphans.add(group, slot.serial, Orphan::new(id, receiver, weight, limits));
        }
    }

    /// An orphan that the engine is to give up, while there are too many. One that is past that is in a link's
    /// hands, whose flow control bounds it.
    pub(super) fn take_excess(&mut self, kind: Kind) -> Option<Orphan> {
        let orphan = self.orphans.take_excess(kind)?;
        if !std::mem::replace(&mut self.has_overflowed[kind as usize], true) {
            match kind {
                Kind::Request => log::warn!("dropped futures hold too much that peers do not take: cancelling some"),
                Kind::Message => log::warn!("dropped receives hold too many messages: discarding the oldest"),
            }
        }
        Some(orphan)
    }

    pub(super) fn keep_spare(&mut self, buffer: Buffer) {
        self.spares.keep(buffer);
    }

    pub(super) fn reclaim(&mut self) -> Option<Buffer> {
        self.spares.take()
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.slots.len()
    }

    pub(super) fn is_pending(&mut self, ticket: Ticket) -> bool {
        let Some(slot) = self.slots.get(ticket.id).filter(|slot| slot.entry.scope == ticket.scope) else {
            return false;
        };
        if slot.has_pass { self.passes.is_unused(ticket.id) } else { !slot.has_ended }
    }

    /// Whether an operation on a span of this region has yet to end.
    pub(super) fn has_pending_span(&mut self, region: &Arc<Block>) -> bool {
        let is_span = |slot: &Slot| matches!(&slot.entry.held, Held::Span(block) if Arc::ptr_eq(block, region));
        let spans = self.slots.iter().filter(|(_, slot)| is_span(slot));
        let tickets = Vec::from_iter(spans.map(|(id, slot)| Ticket { id, scope: slot.entry.scope }));
        tickets.into_iter().any(|ticket| self.is_pending(ticket))
    }

    /// Takes note of a completion from the engine, and says whether it is for no queue.
    #[inline]
    fn route(&mut self, record: &raw::Completion) -> bool {
        if self.passes.redeem(record.context) {
            return false;
        }
        let Some(slot) = self.slots.get(record.context) else { return false };
        slot.note(record);
        let last_ended = self.passes.follow(record.context);
        match slot.entry.route {
            Route::Quiet if record.fault.is_none() => self.retire(record.context),
            Route::Queue | Route::Quiet => {
                slot.queued += 1;
                return false;
            }
            Route::Caller => {
                slot.outcome = Some(*record);
                slot.waker.iter().for_each(Waker::wake_by_ref);
            }
            Route::Abandoned => {
                // Its message has just gone to another receive, and keeps its rank if that is abandoned too.
                let rank = slot.serial;
                if let Some(heir) =
                    self.slots.get(last_ended).filter(|_| record.flags.contains(CompletionFlags::RELEASED))
                {
                    heir.serial = heir.serial.min(rank);
                }
                self.retire(record.context);
            }
        }
        true
    }

    /// Lets go of an operation whose caller has gone. Its waker comes back, because dropping one can run anything.
    pub(super) fn abandon(&mut self, id: u64) -> (Abandoned<'_>, Option<Waker>) {
        let Some(slot) = self.slots.get(id) else { return (Abandoned::Ended, None) };
        slot.entry.route = Route::Abandoned;
        let has_message = |record: &raw::Completion| {
            record.flags.contains(CompletionFlags::RECEIVE) && matches!(record.fault, None | Some(Fault::Truncated))
        };
        let (rank, held) = (slot.serial, &mut slot.entry.held);
        if !slot.has_ended && matches!(held, Held::Buffer(buffer) if buffer.is_borrowed()) {
            // A blocking call ends its operation first. Even a panic would free memory that the engine still has.
            log::warn!("an operation has outlasted the slice that it borrowed");
            std::process::abort();
        }
        let state = match slot.outcome.take() {
            _ if !slot.has_ended => Abandoned::Pending { rank, owns_buffer: matches!(held, Held::Buffer(_)) },
            Some(record) if has_message(&record) && matches!(held, Held::Buffer(_)) => {
                if let Held::Buffer(buffer) = held
                    && (buffer.is_borrowed() || buffer.total_capacity() - record.len > MOST_SLACK)
                {
                    let copy = Vec::from_iter(buffer.segments()).concat().into();
                    self.spares.keep(std::mem::replace(buffer, copy));
                    slot.is_copy = true;
                }
                Abandoned::Received { rank, record, held }
            }
            _ => Abandoned::Ended,
        };
        (state, slot.waker.take())
    }

    /// Joins an entry that was read from a queue to its buffer and the user's context.
    #[inline(always)]
    pub(super) fn resolve(&mut self, mut record: raw::Completion) -> Completion {
        if self.is_awaited {
            self.wake_sleepers();
        }
        let held;
        (record.context, held) = match self.slots.remove_if(record.context, |slot| slot.has_pass) {
            Some(slot) => {
                slot.entry.held.note(&record);
                (slot.entry.context, std::mem::take(&mut slot.entry.held))
            }
            None => self.resolve_counted(record.context),
        };
        Completion::new(record, held)
    }

    /// The user's context and the memory, for an entry that had no pass.
    #[cold]
    fn resolve_counted(&mut self, id: u64) -> (u64, Held) {
        let Some(slot) = self.slots.get(id) else { return (0, Held::default()) };
        let context = slot.entry.context;
        slot.queued -= 1;
        match &slot.entry.held {
            Held::Messages(block) if slot.queued > 0 || !slot.has_ended => (context, Held::Messages(block.clone())),
            _ => (context, self.take_back(id)),
        }
    }

    /// How an operation of [`Route::Caller`] ended, if it has. The slot stays.
    pub(super) fn outcome(&mut self, id: u64) -> Option<raw::Completion> {
        self.slots.get(id)?.outcome
    }

    /// Ends an operation of [`Route::Caller`], or else leaves `waker` with it. The waker that it had
    /// comes back, because dropping one can run anything.
    pub(super) fn collect(&mut self, id: u64, waker: Option<&Waker>) -> (Option<Completion>, Option<Waker>) {
        let Some(slot) = self.slots.get(id) else { return (None, None) };
        let Some(mut record) = slot.outcome else {
            let is_new = |waker: &&Waker| !slot.waker.as_ref().is_some_and(|known| known.will_wake(waker));
            return (None, waker.filter(is_new).and_then(|waker| slot.waker.replace(waker.clone())));
        };
        record.context = 0;
        let old_waker = slot.waker.take();
        (Some(Completion::new(record, self.remove(id).unless_borrowed())), old_waker)
    }

    /// Frees the slots of what the engine has closed, but for those whose entries wait in a queue.
    pub(super) fn sweep(&mut self, scopes: &Range<Scope>) -> Vec<Waker> {
        self.sweep_ids(self.slots.ids_where(|slot| scopes.contains(&slot.entry.scope)))
    }

    /// The same while the close is under way: for the operations that have ended, and those that the engine has `dropped`.
    pub(super) fn sweep_early(&mut self, scopes: &Range<Scope>, mut dropped: Vec<u64>) -> Vec<Waker> {
        // An abandoned receive may have ended and lent its buffer again.
        let is_over = |slot: &Slot| slot.has_ended && slot.entry.route == Route::Caller;
        dropped.extend(self.slots.ids_where(|slot| scopes.contains(&slot.entry.scope) && is_over(slot)));
        self.sweep_ids(dropped)
    }

    fn sweep_ids(&mut self, ids: Vec<u64>) -> Vec<Waker> {
        let mut wakers = Vec::new();
        for id in ids {
            let Some(slot) = self.slots.get(id) else { continue };
            wakers.extend(slot.waker.take());
            slot.has_ended = true;
            let is_queued = if slot.has_pass { !self.passes.is_unused(id) } else { slot.queued > 0 };
            if !is_queued {
                self.retire(id);
            }
        }
        wakers
    }
}

impl Slot {
    #[cold]
    fn take_sized(&mut self) {
        self.entry.held = Held::Buffer(self.sizer.take().map(Sizer::into_buffer).unwrap_or_default());
    }

    /// Notes what the engine reports. A multi-receive buffer goes on until it is released.
    #[inline]
    fn note(&mut self, record: &raw::Completion) {
        if self.sizer.is_some() {
            self.take_sized();
        }
        self.entry.held.note(record);
        self.has_ended =
            !matches!(self.entry.held, Held::Messages(_)) || record.flags.contains(CompletionFlags::RELEASED);
    }
}

/// The buffers of operations whose end nobody was told of.
#[derive(Default)]
struct Spares {
    buffers: VecDeque<Buffer>,
    bytes: usize,
}

impl Spares {
    fn keep(&mut self, buffer: Buffer) {
        let bytes = buffer.total_capacity();
        if (1..=SPARE_BYTES).contains(&bytes) && !buffer.is_borrowed() {
            while self.buffers.len() == SPARE_BUFFERS || self.bytes + bytes > SPARE_BYTES {
                self.take().into_iter().for_each(dispose);
            }
            self.bytes += bytes;
            self.buffers.push_back(buffer);
        } else {
            dispose(buffer);
        }
    }

    fn take(&mut self) -> Option<Buffer> {
        self.buffers.pop_front().inspect(|buffer| self.bytes -= buffer.total_capacity())
    }
}
