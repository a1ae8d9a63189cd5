//! Completion queues.

use std::os::fd::BorrowedFd;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use super::table::{Overflow, REFILL};
use super::{Completion, Domain};
use crate::{CompletionFlags, Deadline, SetupError, ThreadSafe, Threading, WaitError, raw};

/// Where posted operations are reported, in the order of their ends. A failure keeps its place in line.
///
/// It is a handle that is cheap to clone. Nothing is lost when it is full: entries wait for room,
/// and once too many do, posts are refused as busy.
///
/// ```
/// use std::time::Duration;
/// use ringfab::{Buffer, Domain};
///
/// let domain = Domain::open()?;
/// let queue = domain.completion_queue(64)?;
/// let endpoint = domain.endpoint().bind(([127, 0, 0, 1], 0)).queue(&queue).open()?;
/// endpoint.receive(Buffer::zeroed(16)).try_post(7)?;
/// endpoint.inject(endpoint.insert(endpoint.name())?, b"hello").try_post()?;
///
/// let completion = queue.read(Duration::from_secs(30))?;
/// assert_eq!((completion.context(), completion.bytes()), (7, &b"hello"[..]));
/// # Ok::<(), ringfab::Error>(())
/// ```
#[derive(Clone)]
pub struct CompletionQueue<T: Threading = ThreadSafe> {
    pub(super) raw: raw::CompletionQueue<T>,
    pub(super) domain: Domain<T>,
    backlog: Arc<Backlog>,
}

#[derive(Default)]
struct Backlog {
    /// Written under the domain's lock. Relaxed: it is set only while the ring has entries, and a
    /// reader takes that lock to read one.
    exists: AtomicBool,
    entries: Mutex<Overflow>,
}

impl Backlog {
    /// Moves what it can into the ring, and keeps `new` behind the rest.
    #[cold]
    fn add(&self, new: Option<&raw::Completion>, push: &mut dyn FnMut(&raw::Completion) -> bool) {
        let mut entries = self.entries.lock().unwrap_or_else(PoisonError::into_inner);
        new.into_iter().for_each(|new| entries.add(new));
        entries.refill(push);
        self.exists.store(entries.len() > 0, Relaxed);
    }

    #[cold]
    fn len(&self) -> usize {
        self.entries.lock().unwrap_or_else(PoisonError::into_inner).len()
    }
}

impl<T: Threading> Domain<T> {
    /// Opens a completion queue with room for at least `capacity` entries.
    ///
    /// # Errors
    /// If there is no memory for that many.
    pub fn completion_queue(&self, capacity: usize) -> Result<CompletionQueue<T>, SetupError> {
        let backlog = Arc::new(Backlog::default());
        let (table, waiting, most) = (self.table.clone(), backlog.clone(), self.limits().operations as usize);
        let router: raw::Router = Arc::new(move |record, push| {
            let is_behind = waiting.exists.load(Relaxed);
            if record.context == REFILL {
                waiting.add(None, push);
            } else if is_behind && record.context == 0 && waiting.len() >= most {
                // Posts are bounded by the table. What peers cause is left to the engine's back-pressure.
                return false;
            } else {
                table.enter().route(record, |record| {
                    if is_behind || !push(record) {
                        waiting.add(Some(record), push);
                    }
                });
            }
            true
        });
        Ok(CompletionQueue { raw: self.raw.routed_queue(capacity, router)?, domain: self.clone(), backlog })
    }
}

impl<T: Threading> CompletionQueue<T> {
    /// The next completion, if there is one.
    #[inline]
    pub fn try_read(&self) -> Option<Completion> {
        let record = self.raw.read()?;
        self.refill();
        Some(self.domain.table.enter().resolve(record))
    }

    /// Appends up to `most` completions to `batch`, and says how many. It is cheaper than single reads.
    #[inline]
    pub fn try_read_batch(&self, batch: &mut Vec<Completion>, most: usize) -> usize {
        match self.raw.read_with(most, |_, record| batch.push(self.domain.table.enter().resolve(*record))) {
            Ok(count) => {
                self.refill();
                count
            }
            Err(raw::ReadError::ErrorPending) if most > 0 => {
                self.try_read().map(|next| batch.push(next)).iter().count()
            }
            Err(_) => 0,
        }
    }

    /// Sleeps until there is a completion, and takes it.
    ///
    /// # Errors
    /// At the deadline, or after a [`signal`](Self::signal).
    pub fn read(&self, deadline: impl Into<Deadline>) -> Result<Completion, WaitError> {
        if let Some(completion) = self.try_read() {
            return Ok(completion);
        }
        let deadline = fixed(deadline.into());
        loop {
            self.raw.wait(1, deadline)?;
            if let Some(completion) = self.try_read() {
                return Ok(completion);
            }
        }
    }

    /// Takes the next completion when there is one. Dropping the future loses none.
    pub async fn read_async(&self) -> Completion {
        loop {
            self.raw.wait_async().await;
            if let Some(completion) = self.try_read() {
                return completion;
            }
        }
    }

    /// Sleeps until `count` completions, or as many as fit, are waiting, or a failure is.
    ///
    /// # Errors
    /// At the deadline, or after a [`signal`](Self::signal).
    pub fn wait(&self, count: usize, deadline: impl Into<Deadline>) -> Result<(), WaitError> {
        self.raw.wait(count, deadline)
    }

    /// Ends the blocking waits on it with [`WaitError::Signaled`], or else the next one.
    pub fn signal(&self) {
        self.raw.signal();
    }

    /// A file descriptor for the user's own poll or epoll loop; see [`try_wait`](Self::try_wait).
    ///
    /// # Errors
    /// If there are no file descriptors left.
    pub fn fd(&self) -> Result<BorrowedFd<'_>, SetupError> {
        self.raw.fd()
    }

    /// Whether it is safe to sleep on [`fd`](Self::fd). After `true` the descriptor is quiet until
    /// there is work, and then always turns readable. After `false`, read and ask again.
    pub fn try_wait(&self) -> bool {
        self.raw.try_wait()
    }

    #[inline]
    fn refill(&self) {
        if self.backlog.exists.load(Relaxed) {
            self.raw.route(&raw::Completion::new(REFILL, CompletionFlags::empty()));
        }
    }
}

/// A deadline that holds over several waits.
pub(super) fn fixed(deadline: Deadline) -> Deadline {
    match deadline {
        Deadline::After(span) => Instant::now().checked_add(span).map_or(Deadline::Never, Deadline::At),
        other => other,
    }
}

impl<T: Threading> std::fmt::Debug for CompletionQueue<T> {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.raw.fmt(out)
    }
}
