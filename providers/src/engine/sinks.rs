//! The queues and counters that results go to.

use super::list::{List, MAIN};
use super::{Engine, State};
use crate::table::{NIL, Slab, Slot};
use crate::{Bindings, CounterId, EventsId, Platform, QueueId, SetupError, Store};

pub(super) struct Queue<P: Platform> {
    pub(super) sink: P::Queue,
    /// Finished operations that the sink had no room for.
    pub(super) held: List<MAIN>,
    users: u32,
}

pub(super) struct Counter<P: Platform> {
    pub(super) sink: P::Counter,
    /// Work by rising threshold: what counts successes, and what counts failures too.
    pub(super) deferred: [List<MAIN>; 2],
    /// The next counter that has deferred work, while this one is in that chain.
    pub(super) next_deferring: Option<u32>,
    pub(super) users: u32,
}

pub(super) struct Events<P: Platform> {
    pub(super) sink: P::Events,
    users: u32,
}

pub(super) fn remove_unused<T, S: Store<Slot<T>>>(
    slab: &mut Slab<T, S>,
    number: u32,
    users: fn(&T) -> u32,
) -> Result<T, SetupError> {
    if slab.get(number).is_some_and(|item| users(item) > 0) {
        return Err(SetupError::InUse);
    }
    slab.remove(number).ok_or(SetupError::NotFound)
}

impl<P: Platform> Engine<P> {
    /// Makes a completion queue known, so that endpoints can be bound to it.
    ///
    /// # Errors
    /// If the table of them is full.
    pub fn add_queue(&mut self, sink: P::Queue) -> Result<QueueId, SetupError> {
        self.state
            .queues
            .insert(Queue { sink, held: List::EMPTY, users: 0 })
            .map(QueueId)
            .ok_or(SetupError::NoResources)
    }

    /// The sink of a completion queue.
    #[inline]
    pub fn queue_mut(&mut self, queue: QueueId) -> Option<&mut P::Queue> {
        self.state.queues.get_mut(queue.0).map(|queue| &mut queue.sink)
    }

    /// Forgets a completion queue, with the entries that were waiting for room in it.
    ///
    /// # Errors
    /// If an endpoint is bound to it.
    pub fn remove_queue(&mut self, queue: QueueId) -> Result<P::Queue, SetupError> {
        let state = &mut self.state;
        let Queue { sink, mut held, .. } = remove_unused(&mut state.queues, queue.0, |queue| queue.users)?;
        while let Some(id) = held.first() {
            held.remove(&mut state.ops, id);
            state.held_completions -= 1;
            state.free_op(id);
        }
        Ok(sink)
    }

    /// Makes a counter known, for bindings and deferred work.
    ///
    /// # Errors
    /// If the table of them is full.
    pub fn add_counter(&mut self, sink: P::Counter) -> Result<CounterId, SetupError> {
        let counter = Counter { sink, deferred: [List::EMPTY; 2], next_deferring: None, users: 0 };
        self.state.counters.insert(counter).map(CounterId).ok_or(SetupError::NoResources)
    }

    /// Forgets a counter.
    ///
    /// # Errors
    /// If an endpoint, a region or deferred work uses it.
    pub fn remove_counter(&mut self, counter: CounterId) -> Result<P::Counter, SetupError> {
        if self.state.deferring != NIL {
            self.state.prune_deferring();
        }
        remove_unused(&mut self.state.counters, counter.0, |counter| counter.users).map(|counter| counter.sink)
    }

    /// Makes an event queue known, so that endpoints can be bound to it.
    ///
    /// # Errors
    /// If the table of them is full.
    pub fn add_events(&mut self, sink: P::Events) -> Result<EventsId, SetupError> {
        self.state.events.insert(Events { sink, users: 0 }).map(EventsId).ok_or(SetupError::NoResources)
    }

    /// Forgets an event queue.
    ///
    /// # Errors
    /// If an endpoint is bound to it.
    pub fn remove_events(&mut self, events: EventsId) -> Result<P::Events, SetupError> {
        remove_unused(&mut self.state.events, events.0, |events| events.users).map(|events| events.sink)
    }
}

impl<P: Platform> State<P> {
    pub(super) fn check_bindings(&self, bindings: &Bindings) -> Result<(), SetupError> {
        let queues = [bindings.transmit, bindings.receive];
        let are_open = queues.iter().flatten().all(|binding| self.queues.get(binding.queue.0).is_some())
            && bindings.counters.iter().flatten().all(|counter| self.counters.get(counter.0).is_some())
            && bindings.events.is_none_or(|events| self.events.get(events.0).is_some());
        if are_open { Ok(()) } else { Err(SetupError::NotFound) }
    }

    /// Adds `change` to the users of everything that is bound.
    pub(super) fn count_users(&mut self, bindings: &Bindings, change: i32) {
        let count = |users: &mut u32| *users = users.wrapping_add_signed(change);
        for binding in [bindings.transmit, bindings.receive].iter().flatten() {
            count(&mut self.queues[binding.queue.0].users);
        }
        for counter in bindings.counters.iter().flatten() {
            count(&mut self.counters[counter.0].users);
        }
        if let Some(events) = bindings.events {
            count(&mut self.events[events.0].users);
        }
    }
}
