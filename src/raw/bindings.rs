//! Where an endpoint's results go.

use ringfab_providers as engine;

use super::event_queue::Attachment;
use super::{CompletionQueue, Counted, Counter, Domain, Error, EventQueue, ThreadSafe, Threading};

/// A completion queue, as one direction of an endpoint is bound to it.
#[derive(Clone, Debug)]
pub struct QueueBinding<T: Threading = ThreadSafe> {
    /// The queue.
    pub queue: CompletionQueue<T>,
    /// Only operations with [`Flags::COMPLETION`](super::Flags::COMPLETION), and failures, make entries.
    pub selective: bool,
}

/// Where an endpoint's results go. A result with nowhere to go is dropped.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Bindings<T: Threading = ThreadSafe> {
    /// For sends, reads, writes and atomics.
    pub transmit: Option<QueueBinding<T>>,
    /// For receives, and for peers' writes with data.
    pub receive: Option<QueueBinding<T>>,
    /// Indexed by [`Counted`].
    pub counters: [Option<Counter<T>>; 6],
    /// For connection events and, on a connectionless endpoint, peer events.
    pub events: Option<EventQueue<T>>,
}

impl<T: Threading> Bindings<T> {
    /// Every completion of both directions goes to `queue`.
    pub fn to_queue(queue: &CompletionQueue<T>) -> Self {
        let binding = Some(QueueBinding { queue: queue.clone(), selective: false });
        Self { transmit: binding.clone(), receive: binding, ..Self::default() }
    }

    /// Has `counter` count the operations of one kind.
    pub fn count(&mut self, counted: Counted, counter: &Counter<T>) {
        self.counters[counted as usize] = Some(counter.clone());
    }
}

impl<T: Threading> Default for Bindings<T> {
    fn default() -> Self {
        Self { transmit: None, receive: None, counters: [const { None }; _], events: None }
    }
}

/// Bindings in force: it keeps the objects open for as long as the engine knows them by number.
#[derive(Debug)]
pub(super) struct Bound<T: Threading> {
    pub(super) objects: Bindings<T>,
    pub(super) numbers: engine::Bindings,
    _events: Option<Attachment<T>>,
}

impl<T: Threading> Bound<T> {
    pub(super) fn new(domain: &Domain<T>, objects: Bindings<T>) -> Result<Self, Error> {
        let number = |binding: &QueueBinding<T>| {
            let numbered = engine::QueueBinding { queue: binding.queue.id, selective: binding.selective };
            domain.check_same(binding.queue.domain()).map(|()| numbered)
        };
        let mut numbers = engine::Bindings::default();
        numbers.transmit = objects.transmit.as_ref().map(number).transpose()?;
        numbers.receive = objects.receive.as_ref().map(number).transpose()?;
        for (number, counter) in numbers.counters.iter_mut().zip(&objects.counters) {
            *number = counter.as_ref().map(|counter| counter.id_in(domain)).transpose()?;
        }
        let events = objects.events.as_ref().map(|events| events.attach(&domain.shared)).transpose()?;
        numbers.events = events.as_ref().map(|attachment| attachment.id);
        Ok(Self { objects, numbers, _events: events })
    }
}
