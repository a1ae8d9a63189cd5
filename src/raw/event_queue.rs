//! Event queues, and their ties to the domains and listeners that feed them.

use std::fmt;
use std::marker::PhantomData;
use std::os::fd::BorrowedFd;
use std::sync::{Arc, Mutex, Weak};

use ringfab_core::{QueueEntry, Waitable as _};
use ringfab_providers::hooks::{Object, ObjectKind};
use ringfab_providers::{self as engine, EventSink, EventsId};
use ringfab_std::HeapQueue;
use ringfab_std::wait::{Selector, SignalCache, Watched};

use super::future::until;
use super::hooked::new_object;
use super::lock::hold;
use super::set::{Feed, Feeds, Joining, Memberships, sealed};
use super::shared::Shared;
use super::wait::{Sources, Waitable, fd, try_wait, wait};
use super::{Deadline, Error, Event, Member, ThreadSafe, Threading, WaitError};

const LEAST_SIZE: usize = 256;

impl QueueEntry for Event {}

/// Where connections and peers are reported.
///
/// It belongs to no domain. Its reads and waits drive every listener that reports to it, and the
/// domain of every endpoint that does. While it is full, those hold their events back.
#[derive(Clone)]
pub struct EventQueue<T: Threading = ThreadSafe>(Arc<Open>, PhantomData<T>);

struct Open {
    entries: Arc<HeapQueue<Event>>,
    /// Makes a look at the first entry, and the taking of it, one step.
    reading: Mutex<()>,
    feeds: Arc<Feeds>,
    object: Object,
    signals: SignalCache,
    selector: Selector<Shared>,
    sets: Memberships,
}

impl<T: Threading> EventQueue<T> {
    /// Opens a queue of at least `size` events, and at least 256.
    ///
    /// # Errors
    /// If `size` is over [`MAX_QUEUE_SIZE`](super::MAX_QUEUE_SIZE), or there is no memory left.
    pub fn new(size: usize) -> Result<Self, Error> {
        let open = Open {
            entries: Arc::new(ringfab_std::queue(size.max(LEAST_SIZE))?),
            reading: Mutex::new(()),
            feeds: Arc::default(),
            object: new_object(ObjectKind::EventQueue),
            signals: SignalCache::default(),
            selector: Selector::default(),
            sets: Memberships::default(),
        };
        Ok(Self(Arc::new(open), PhantomData))
    }

    /// Drives progress, and takes the first event.
    pub fn read(&self) -> Option<Event> {
        self.poll(|| self.take_if(|_| true))
    }

    /// Drives progress, and takes the first event if it is `wanted`. That must not call the queue.
    pub fn read_if(&self, wanted: impl FnOnce(&Event) -> bool) -> Option<Event> {
        self.poll(|| self.take_if(wanted))
    }

    /// Drives progress, and copies the first event.
    pub fn peek(&self) -> Option<Event> {
        self.poll(|| {
            let _reading = hold(&self.0.reading);
            self.0.entries.peek(Event::clone)
        })
    }

    /// Adds an event of the caller's own.
    ///
    /// # Errors
    /// [`Error::NoResources`] if the queue is full.
    pub fn write(&self, event: Event) -> Result<(), Error> {
        self.0.entries.push(event).map_err(|_| Error::NoResources)
    }

    /// Waits until the queue has an event. Another thread may take it before the caller does.
    ///
    /// # Errors
    /// [`WaitError::TimedOut`] at the deadline.
    pub fn wait(&self, deadline: impl Into<Deadline>) -> Result<(), WaitError> {
        wait(self, 0, deadline.into(), |_| (!self.0.entries.is_empty()).then_some(()))
    }

    /// Waits for an event, and takes it.
    ///
    /// # Errors
    /// [`WaitError::TimedOut`] at the deadline.
    pub fn wait_read(&self, deadline: impl Into<Deadline>) -> Result<Event, WaitError> {
        wait(self, 0, deadline.into(), |_| self.take_if(|_| true))
    }

    /// [`wait_read`](Self::wait_read) as a future.
    pub(crate) async fn read_async(&self) -> Event {
        until(self, 0, || self.take_if(|_| true)).await
    }

    /// Drives progress, and says whether it is safe to sleep on [`fd`](Self::fd). After `false`, read
    /// the queue and ask again.
    pub fn try_wait(&self) -> bool {
        try_wait(self, &self.0.selector, || !self.0.entries.is_empty())
    }

    /// An fd that, after [`try_wait`](Self::try_wait), turns readable when the queue, or anything that
    /// it drives, has work.
    ///
    /// # Errors
    /// If there are no file descriptors left.
    pub fn fd(&self) -> Result<BorrowedFd<'_>, Error> {
        fd(self, &self.0.selector)
    }

    /// Whether an endpoint, a listener or another handle keeps it open.
    pub fn is_in_use(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    /// Makes the queue known to an engine, and drives that engine, until the result is dropped.
    pub(super) fn attach(&self, source: &Arc<Shared>) -> Result<Attachment<T>, Error> {
        if T::CROSSES_THREADS {
            source.start_locking();
        }
        let sink = Sink { entries: self.0.entries.clone(), source: Arc::downgrade(source) };
        let id = source.enter().engine.add_events(sink)?;
        self.0.feeds.add(Feed::Domain(source.clone()));
        self.wake_sleepers();
        Ok(Attachment { id, queue: self.clone(), source: source.clone() })
    }

    /// Has them list the sources again.
    fn wake_sleepers(&self) {
        self.0.entries.watchers().wake_all();
        self.0.sets.wake_sleepers();
    }

    fn poll(&self, look: impl FnOnce() -> Option<Event>) -> Option<Event> {
        self.sources().poll();
        look()
    }

    fn take_if(&self, wanted: impl FnOnce(&Event) -> bool) -> Option<Event> {
        let reading = hold(&self.0.reading);
        let event = self.0.entries.peek(wanted)?.then(|| self.0.entries.pop())??;
        drop(reading);
        self.sources().iter().for_each(|source| source.enter().engine.retry_completions());
        Some(event)
    }
}

impl<T: Threading> Waitable for EventQueue<T> {
    fn object(&self) -> Object {
        self.0.object
    }

    fn sources(&self) -> Sources<'_> {
        self.0.feeds.sources(None)
    }

    fn signals(&self) -> &SignalCache {
        &self.0.signals
    }

    fn watched(&self) -> Option<Watched> {
        Some(self.0.entries.clone())
    }
}

impl<T: Threading> Member<T> for EventQueue<T> {}

impl<T: Threading> sealed::Sealed for EventQueue<T> {
    fn joining(&self) -> Joining<'_> {
        Joining { member: self.0.entries.clone(), feed: Feed::Events(self.0.feeds.clone()), sets: &self.0.sets }
    }
}

impl<T: Threading> fmt::Debug for EventQueue<T> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}", self.0.object)
    }
}

#[derive(Debug)]
pub(super) struct Attachment<T: Threading> {
    pub(super) id: EventsId,
    queue: EventQueue<T>,
    source: Arc<Shared>,
}

impl<T: Threading> Drop for Attachment<T> {
    fn drop(&mut self) {
        let removed = self.source.enter().engine.remove_events(self.id);
        debug_assert!(removed.is_ok());
        self.queue.0.feeds.remove(&Feed::Domain(self.source.clone()));
        self.queue.wake_sleepers();
    }
}

/// The engine's end of an event queue.
pub(super) struct Sink {
    entries: Arc<HeapQueue<Event>>,
    source: Weak<Shared>,
}

impl EventSink for Sink {
    fn push(&mut self, event: &engine::Event<'_>) -> bool {
        Event::from_engine(event, &self.source).is_none_or(|event| self.entries.push(event).is_ok())
    }
}
