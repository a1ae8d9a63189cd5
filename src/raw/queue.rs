//! Completion queues. Pushes and reads happen inside the domain, so they need no atomics of their own.
#![allow(unsafe_code)]

use std::fmt;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use ringfab_providers::QueueId;
use ringfab_providers::hooks::{Activity, Object, ObjectKind};
use ringfab_std::wait::{Selector, SignalCache, Watched};

use super::future::until;
use super::hooked::{Hooks, new_object};
use super::set::{Feed, Joining, Memberships, sealed};
use super::shared::{Shared, State};
use super::sink::{Entries, Filter, Interceptor, Router, Sink, field_by_field};
use super::wait::{Sources, Waitable, fd, try_wait, wait};
use super::{Completion, Deadline, Domain, Error, Member, ReadError, ThreadSafe, Threading, WaitError};

const DEFAULT_SIZE: usize = 512;

/// Where operations report their ends, failures in their place in line. A full queue loses nothing:
/// the domain holds entries back until a read makes room.
#[derive(Clone)]
pub struct CompletionQueue<T: Threading = ThreadSafe> {
    pub(super) id: QueueId,
    domain: Domain<T>,
    entries: Arc<Entries>,
    open: Arc<Open<T>>,
}

struct Open<T: Threading> {
    domain: Domain<T>,
    id: QueueId,
    object: Object,
    selector: Selector<Shared>,
    sets: Memberships,
}

/// Signals a queue from any thread, also one that may not hold the queue itself.
#[derive(Clone)]
pub struct Signaler(Arc<Entries>);

impl Signaler {
    /// See [`CompletionQueue::signal`].
    pub fn signal(&self) {
        self.0.signal();
    }
}

impl<T: Threading> Domain<T> {
    /// Opens a queue of at least `size` entries; 0 stands for 512.
    ///
    /// # Errors
    /// If `size` is over [`MAX_QUEUE_SIZE`](super::MAX_QUEUE_SIZE), or there is no memory left.
    pub fn completion_queue(&self, size: usize) -> Result<CompletionQueue<T>, Error> {
        self.open_queue(size, None)
    }

    /// Opens a queue whose completions go past `router` first.
    ///
    /// # Errors
    /// As for [`completion_queue`](Self::completion_queue).
    #[doc(hidden)]
    pub fn routed_queue(&self, size: usize, router: Router) -> Result<CompletionQueue<T>, Error> {
        self.open_queue(size, Some(Filter::Router(router)))
    }

    /// Opens a queue that gets only the completions which `interceptor` does not keep.
    pub(crate) fn intercepted_queue(
        &self,
        size: usize,
        interceptor: Arc<dyn Interceptor>,
    ) -> Result<CompletionQueue<T>, Error> {
        self.open_queue(size, Some(Filter::Interceptor(interceptor)))
    }

    fn open_queue(&self, size: usize, filter: Option<Filter>) -> Result<CompletionQueue<T>, Error> {
        let entries = Arc::new(ringfab_std::queue(if size == 0 { DEFAULT_SIZE } else { size })?);
        let (object, hooks) = (new_object(ObjectKind::Queue), self.shared.hooks.clone());
        let id = self.shared.enter().engine.add_queue(Sink::new(entries.clone(), filter, hooks, object))?;
        let open =
            Open { domain: self.clone(), id, object, selector: Selector::default(), sets: Memberships::default() };
        Ok(CompletionQueue { id, domain: self.clone(), entries, open: Arc::new(open) })
    }
}

impl<T: Threading> CompletionQueue<T> {
    /// Drives progress, unless it is working off a backlog. It hands up to `most` successes to `each` with their place in
    /// the batch, and says how many. With a `most` of 0 it only says what is first in line.
    ///
    /// `each` must not call into the domain.
    ///
    /// # Errors
    /// If the queue is empty, or a failure is first in line.
    #[inline(always)]
    pub fn read_with(&self, most: usize, each: impl FnMut(usize, &Completion)) -> Result<usize, ReadError> {
        let mut inside = self.domain.shared.enter();
        let moved = !inside.backlog.serves(|| (1..=self.entries.len()).contains(&most)) && inside.progress_inline();
        let outcome = if self.is_withheld() { Err(ReadError::Empty) } else { self.take(&mut inside, most, each) };
        inside.backlog.note_read(outcome == Ok(most) && !self.entries.seems_empty());
        inside.leave_poll(moved || matches!(outcome, Ok(1..)));
        outcome
    }

    /// Drives progress, and takes the entry that is first in line, good or bad.
    #[inline]
    pub fn read(&self) -> Option<Completion> {
        self.read_mapped(|completion| completion)
    }

    /// [`read`](Self::read), with `map` run inside the domain.
    #[inline(always)]
    pub(crate) fn read_mapped<R>(&self, map: impl FnOnce(Completion) -> R) -> Option<R> {
        let mut inside = self.domain.shared.enter();
        let entries = &*self.entries;
        let is_served = inside.backlog.serves(|| !entries.seems_empty())
            || (inside.engine.take_mapped_access() && !entries.seems_empty());
        let moved = !is_served && inside.progress();
        let Some(entry) = (if self.is_withheld() { None } else { self.take_first(&mut inside) }) else {
            inside.backlog.note_read(false);
            inside.leave_poll(moved);
            return None;
        };
        inside.backlog.note_read(!entries.seems_empty());
        let mapped = map(field_by_field(&entry));
        inside.leave_poll(true);
        Some(mapped)
    }

    /// Takes the entry that is first in line, if it is a failure.
    pub fn read_failure(&self) -> Option<Completion> {
        let mut inside = self.domain.shared.enter();
        inside.progress();
        let is_next = self.take(&mut inside, 0, |_, _| {}) == Err(ReadError::ErrorPending);
        is_next.then(|| self.take_first(&mut inside)).flatten()
    }

    /// Adds an entry of the caller's own, past any router; `false` if the queue is full.
    pub fn write(&self, completion: &Completion) -> bool {
        let _inside = self.domain.shared.enter();
        // SAFETY: every push happens inside the domain.
        unsafe { self.entries.push_exclusive(*completion) }.is_ok()
    }

    /// Ends once the queue has an entry.
    pub(crate) async fn wait_async(&self) {
        // Pushes have no fence: the domain's lock orders them against this look.
        until(self, 1, || self.domain.locked(|| self.entries.holds(1)).then_some(())).await;
    }

    /// Waits until the queue holds `threshold` entries, or is full, or holds a failure. Another
    /// thread may take them before the caller does.
    ///
    /// # Errors
    /// [`WaitError::TimedOut`] at the deadline, and [`WaitError::Signaled`] on a [`signal`](Self::signal).
    pub fn wait(&self, threshold: usize, deadline: impl Into<Deadline>) -> Result<(), WaitError> {
        let signals = self.entries.signal_count();
        wait(self, threshold as u64, deadline.into(), |_| match self.entries.holds(threshold) {
            true => Some(Ok(())),
            false => self.entries.take_signal(signals).then_some(Err(WaitError::Signaled)),
        })?
    }

    /// [`wait`](Self::wait) and then [`read_with`](Self::read_with), as one step. At the deadline, or
    /// on a signal, it reads what there is.
    ///
    /// # Errors
    /// As for `wait`, if the queue is empty then. The inner error is never [`ReadError::Empty`].
    #[inline]
    pub fn wait_read_with(
        &self,
        most: usize,
        threshold: usize,
        deadline: impl Into<Deadline>,
        mut each: impl FnMut(usize, &Completion),
    ) -> Result<Result<usize, ReadError>, WaitError> {
        let (threshold, signals) = (threshold.min(most), self.entries.signal_count());
        let mut read = || {
            let outcome = self.take(&mut self.domain.shared.enter(), most, &mut each);
            (outcome != Err(ReadError::Empty)).then_some(outcome)
        };
        let waited = wait(self, threshold as u64, deadline.into(), |before_sleep| {
            // Asked first, because nobody may go to sleep on entries that a hook withholds.
            let is_due = self.entries.holds(threshold) && (!self.is_withheld() || before_sleep.is_some());
            let found = if is_due { read().map(Ok) } else { None };
            found.or_else(|| self.entries.take_signal(signals).then_some(Err(WaitError::Signaled)))
        });
        waited.flatten().or_else(|reason| read().ok_or(reason))
    }

    /// Ends every wait on the queue, or the next if there is none, and fires its [`fd`](Self::fd).
    pub fn signal(&self) {
        self.entries.signal();
    }

    /// A way to [`signal`](Self::signal) the queue from another thread.
    pub fn signaler(&self) -> Signaler {
        Signaler(self.entries.clone())
    }

    /// Drives progress, and says whether it is safe to sleep on [`fd`](Self::fd). After `false`, read
    /// the queue and ask again.
    pub fn try_wait(&self) -> bool {
        let signals = self.entries.signal_count();
        try_wait(self, &self.open.selector, || !self.entries.is_empty() || self.entries.take_signal(signals))
    }

    /// An fd that, after [`try_wait`](Self::try_wait), turns readable when the queue or its domain has work.
    ///
    /// # Errors
    /// If there are no file descriptors left.
    pub fn fd(&self) -> Result<BorrowedFd<'_>, Error> {
        fd(self, &self.open.selector)
    }

    /// How many entries fit.
    pub fn capacity(&self) -> usize {
        self.entries.capacity()
    }

    /// Its domain.
    pub fn domain(&self) -> &Domain<T> {
        &self.domain
    }

    /// Whether an endpoint, or another handle, keeps it open.
    pub fn is_in_use(&self) -> bool {
        Arc::strong_count(&self.open) > 1
    }

    #[inline]
    fn is_withheld(&self) -> bool {
        self.domain.shared.hooks.as_ref().is_some_and(|hooks| self.ask(hooks))
    }

    #[cold]
    fn ask(&self, hooks: &Hooks) -> bool {
        let (queue, depth) = (self.open.object, self.entries.len());
        depth > 0 && {
            hooks.observe(&Activity::Reading { queue, depth });
            hooks.withhold(queue)
        }
    }

    #[inline(always)]
    fn take(
        &self,
        inside: &mut State,
        most: usize,
        mut each: impl FnMut(usize, &Completion),
    ) -> Result<usize, ReadError> {
        let mut place = 0;
        let hand_over = |completion| {
            each(place, &completion);
            place += 1;
        };
        // SAFETY: every read happens inside the domain.
        let count = unsafe { self.entries.read_exclusive(most, hand_over) }?;
        inside.engine.retry_completions();
        Ok(count)
    }

    #[inline(always)]
    fn take_first(&self, inside: &mut State) -> Option<Completion> {
        // SAFETY: every read happens inside the domain.
        unsafe { self.entries.pop_exclusive() }.inspect(|_| inside.engine.retry_completions())
    }
}

impl<T: Threading> Waitable for CompletionQueue<T> {
    fn object(&self) -> Object {
        self.open.object
    }

    #[inline]
    fn sources(&self) -> Sources<'_> {
        Sources::One(&self.domain.shared)
    }

    fn signals(&self) -> &SignalCache {
        &self.domain.shared.signals
    }

    fn watched(&self) -> Option<Watched> {
        Some(self.entries.clone())
    }
}

impl<T: Threading> Member<T> for CompletionQueue<T> {}

impl<T: Threading> sealed::Sealed for CompletionQueue<T> {
    fn joining(&self) -> Joining<'_> {
        Joining { member: self.entries.clone(), feed: Feed::Domain(self.domain.shared.clone()), sets: &self.open.sets }
    }
}

impl<T: Threading> Drop for Open<T> {
    fn drop(&mut self) {
        let removed = self.domain.shared.enter().engine.remove_queue(self.id);
        // The sink is dropped out here, because its router may hold anything.
        debug_assert!(removed.is_ok());
    }
}

impl<T: Threading> fmt::Debug for CompletionQueue<T> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}", self.open.object)
    }
}

impl fmt::Debug for Signaler {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Signaler").finish_non_exhaustive()
    }
}
