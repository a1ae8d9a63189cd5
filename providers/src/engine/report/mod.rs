//! The [`Reporter`]: the queues, counters and event queues that results go to.

pub(super) mod entry;
mod moved;
#[cfg(test)]
mod tests;

use ringfab_core::{Completion, Fault};

pub(super) use self::entry::Report;
use self::moved::Moved;
use super::op::{List, MAIN, Op, OpId, Role};
use crate::table::{Aid, EndpointSlab, ObjectSlab, Slab};
use crate::{
    Bindings, CompletionSink, CounterId, CounterSink, Event, EventSink, EventsId, Platform, QueueId, SetupError,
    Storage,
};

/// A sink, and how many bindings, regions and operations refer to it.
struct Used<T> {
    sink: T,
    users: u32,
}

pub(super) struct Queue<Q> {
    sink: Q,
    /// Completions that the sink had no room for, each in the record of its operation.
    held: List<MAIN>,
}

impl<Q: CompletionSink> Queue<Q> {
    #[inline(always)]
    pub(super) fn is_behind(&self) -> bool {
        !self.held.is_empty()
    }

    /// After `false`, the entry must be [held](Reporter::hold).
    #[inline(always)]
    pub(super) fn offer(&mut self, entry: &Completion, is_behind: bool) -> bool {
        self.sink.push_first(entry, is_behind)
    }
}

/// - A queue gets its entries in the order of their reports, also when it is full for a while.
/// - An entry is offered before its counters move, so whoever sees a counter move finds it.
/// - A sink cannot be removed while anything refers to it.
pub(super) struct Reporter<P: Platform> {
    queues: ObjectSlab<P::Storage, QueueId, Used<Queue<P::Queue>>>,
    counters: ObjectSlab<P::Storage, CounterId, Used<P::Counter>>,
    events: EndpointSlab<P::Storage, EventsId, Used<P::Events>>,
    moved: Aid<P::Storage, Moved<P::Storage>>,
    held: u32,
    has_pending_events: bool,
}

impl<P: Platform> Reporter<P> {
    const MINIMAL: bool = <P::Storage as Storage>::MINIMAL;

    pub(super) const fn new() -> Self {
        Self {
            queues: Slab::new(),
            counters: Slab::new(),
            events: Slab::new(),
            moved: Aid::new(Moved::new()),
            held: 0,
            has_pending_events: false,
        }
    }

    pub(super) fn add_queue(&mut self, sink: P::Queue) -> Result<QueueId, SetupError> {
        self.queues.insert(Used { sink: Queue { sink, held: List::EMPTY }, users: 0 }).ok_or(SetupError::NoResources)
    }

    /// Returns the sink, and the records whose entries were waiting for it.
    pub(super) fn remove_queue(&mut self, ops: &[Op], id: QueueId) -> Result<(P::Queue, List<MAIN>), SetupError> {
        let Queue { sink, held } = self.queues.remove_unused(id, |queue| queue.users)?.sink;
        self.held -= held.iter(ops).count() as u32;
        Ok((sink, held))
    }

    #[inline]
    pub(super) fn sink_mut(&mut self, id: QueueId) -> Option<&mut P::Queue> {
        Some(&mut self.queues.get_mut(id)?.sink.sink)
    }

    #[inline(always)]
    pub(super) fn queue(&mut self, id: QueueId) -> &mut Queue<P::Queue> {
        &mut self.queues[id].sink
    }

    pub(super) fn add_counter(&mut self, sink: P::Counter) -> Result<CounterId, SetupError> {
        if Self::MINIMAL {
            return Err(SetupError::Unsupported);
        }
        self.counters.insert(Used { sink, users: 0 }).ok_or(SetupError::NoResources)
    }

    pub(super) fn remove_counter(&mut self, id: CounterId) -> Result<P::Counter, SetupError> {
        Ok(self.counters.remove_unused(id, |counter| counter.users)?.sink)
    }

    pub(super) fn has_counter(&self, id: CounterId) -> bool {
        !Self::MINIMAL && self.counters.get(id).is_some()
    }

    /// A counter that is about to move.
    #[inline(always)]
    pub(super) fn counter(&mut self, id: CounterId) -> &mut P::Counter {
        self.note_move(id);
        &mut self.counters[id].sink
    }

    /// `None` if counters can move unseen.
    #[inline(always)]
    pub(super) fn moved(&self) -> Option<&Moved<P::Storage>> {
        self.moved.get().filter(|_| P::TELLS_OF_COUNTERS)
    }

    #[inline(always)]
    pub(super) fn moved_mut(&mut self) -> Option<&mut Moved<P::Storage>> {
        self.moved.get_mut().filter(|_| P::TELLS_OF_COUNTERS)
    }

    #[inline(always)]
    pub(super) fn note_move(&mut self, id: CounterId) {
        if let Some(moved) = self.moved_mut() {
            moved.note(id);
        }
    }

    /// A counter's successes, or those with its failures.
    pub(super) fn read(&self, id: CounterId, with_errors: bool) -> u64 {
        let counter = &self.counters[id].sink;
        counter.value().saturating_add(if with_errors { counter.errors() } else { 0 })
    }

    pub(super) fn add_events(&mut self, sink: P::Events) -> Result<EventsId, SetupError> {
        if !P::EVENTS {
            return Err(SetupError::Unsupported);
        }
        self.events.insert(Used { sink, users: 0 }).ok_or(SetupError::NoResources)
    }

    pub(super) fn events_mut(&mut self, id: EventsId) -> Option<&mut P::Events> {
        Some(&mut self.events.get_mut(id)?.sink)
    }

    pub(super) fn remove_events(&mut self, id: EventsId) -> Result<P::Events, SetupError> {
        Ok(self.events.remove_unused(id, |events| events.users)?.sink)
    }

    pub(super) fn check(&self, bindings: &Bindings) -> Result<(), SetupError> {
        let queues = [bindings.transmit, bindings.receive];
        let are_open = queues.iter().flatten().all(|binding| self.queues.get(binding.queue).is_some())
            && bindings.counters.iter().flatten().all(|counter| self.has_counter(*counter))
            && bindings.events.is_none_or(|events| self.events.get(events).is_some());
        if are_open { Ok(()) } else { Err(SetupError::NotFound) }
    }

    /// Adds `change` to the users of everything that is bound.
    pub(super) fn count_users(&mut self, bindings: &Bindings, change: i32) {
        let count = |users: &mut u32| *users = users.wrapping_add_signed(change);
        [bindings.transmit, bindings.receive].iter().flatten().for_each(|to| count(&mut self.queues[to.queue].users));
        bindings.events.iter().filter(|_| P::EVENTS).for_each(|events| count(&mut self.events[*events].users));
        if !Self::MINIMAL {
            bindings.counters.iter().for_each(|counter| self.count_counter_users(*counter, change));
        }
    }

    pub(super) fn count_queue_users(&mut self, queue: Option<QueueId>, change: i32) -> Result<(), SetupError> {
        if let Some(queue) = queue.map(|queue| self.queues.get_mut(queue).ok_or(SetupError::NotFound)).transpose()? {
            queue.users = queue.users.wrapping_add_signed(change);
        }
        Ok(())
    }

    #[inline]
    pub(super) fn count_counter_users(&mut self, counter: Option<CounterId>, change: i32) {
        if let Some(counter) = counter.map(|counter| &mut self.counters[counter]) {
            counter.users = counter.users.wrapping_add_signed(change);
        }
    }

    /// Offers the entry and moves the counters. The result is a queue for which the entry must be [held](Self::hold).
    #[cfg_attr(target_os = "none", inline)]
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(super) fn submit(&mut self, report: &Report) -> Option<QueueId> {
        let full = match report.queue {
            Some(queue) if !self.offer(queue, &report.entry) => Some(queue),
            _ => None,
        };
        if Self::MINIMAL {
            return full;
        }
        let has_failed = report.entry.fault.is_some_and(|fault| fault != Fault::UnknownSender);
        for counter in report.counters.into_iter().flatten() {
            if has_failed { self.counter(counter).add_errors(1) } else { self.counter(counter).add(1) }
        }
        full
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(super) fn offer(&mut self, queue: QueueId, entry: &Completion) -> bool {
        let queue = self.queue(queue);
        queue.offer(entry, queue.is_behind())
    }

    /// Keeps an entry in a record that holds nothing else any more.
    #[cold]
    pub(super) fn hold(&mut self, ops: &mut [Op], id: OpId, entry: Completion, queue: QueueId) {
        (ops[id].role, ops[id].stage) = (Role::Held(entry), super::op::Stage::Ended);
        self.queue(queue).held.push_back(ops, id);
        self.held += 1;
    }

    /// Whether any completion or event waits for room.
    #[inline(always)]
    pub(super) fn is_holding(&self) -> bool {
        (self.held | u32::from(self.has_pending_events)) != 0
    }

    /// Pushes the held entries that there is room for, and returns their records.
    pub(super) fn retry(&mut self, ops: &mut [Op]) -> List<MAIN> {
        let mut pushed = List::EMPTY;
        for id in self.queues.ids() {
            while let Some(Used { sink: queue, .. }) = self.queues.get_mut(id)
                && let Some(first) = queue.held.first()
                && matches!(&ops[first].role, Role::Held(entry) if queue.sink.push(entry))
            {
                queue.held.remove(ops, first);
                pushed.push_back(ops, first);
                self.held -= 1;
            }
        }
        pushed
    }

    /// Offers an event. After `false`, [`Reporter::take_pending_events`] asks for it to be offered again.
    pub(super) fn tell(&mut self, events: Option<EventsId>, event: &Event<'_>) -> bool {
        let is_told = !P::EVENTS || events.is_none_or(|events| self.events[events].sink.push(event));
        self.has_pending_events |= !is_told;
        is_told
    }

    /// An event has nowhere to go yet.
    pub(super) fn postpone_event(&mut self) {
        self.has_pending_events = true;
    }

    pub(super) fn take_pending_events(&mut self) -> bool {
        P::EVENTS && core::mem::take(&mut self.has_pending_events)
    }
}
