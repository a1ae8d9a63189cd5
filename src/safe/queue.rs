//! Completion queues.
#![allow(unsafe_code)]

use std::mem::ManuallyDrop;
use std::os::fd::BorrowedFd;
use std::time::Instant;

use super::{Completion, Domain};
use crate::{Deadline, SetupError, ThreadSafe, Threading, WaitError, raw};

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
}

impl<T: Threading> Domain<T> {
    /// Opens a completion queue with room for at least `capacity` entries.
    ///
    /// # Errors
    /// If there is no memory for that many.
    pub fn completion_queue(&self, capacity: usize) -> Result<CompletionQueue<T>, SetupError> {
        Ok(CompletionQueue { raw: self.raw.intercepted_queue(capacity, self.table.clone())?, domain: self.clone() })
    }
}

impl<T: Threading> CompletionQueue<T> {
    /// The next completion, if there is one.
    #[inline]
    pub fn try_read(&self) -> Option<Completion> {
        // SAFETY: the read is inside the table's domain.
        let resolve = |record| unsafe { self.domain.table.resolve(record) };
        // What a panic would drop cannot stay in registers.
        self.raw.read_mapped(|record| ManuallyDrop::new(resolve(record))).map(ManuallyDrop::into_inner)
    }

    /// Appends up to `most` completions to `batch`, and says how many. It is cheaper than single reads.
    #[inline]
    pub fn try_read_batch(&self, batch: &mut Vec<Completion>, most: usize) -> usize {
        // SAFETY: the read is inside the table's domain.
        match self.raw.read_with(most, |_, record| batch.push(unsafe { self.domain.table.resolve(*record) })) {
            Ok(count) => count,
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
