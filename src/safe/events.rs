//! Event queues, and the listeners that report to them.

use std::net::SocketAddr;
use std::os::fd::BorrowedFd;

use super::Domain;
use super::driver::Driver;
use crate::{Deadline, Event, SetupError, ThreadSafe, Threading, WaitError, raw};

/// Where connections, and peers that come and go, are reported.
///
/// It is a handle that is cheap to clone, and belongs to no domain. Its reads and waits drive every
/// listener that reports to it, and the domain of every endpoint that does. While it is full, those
/// hold their events back.
#[derive(Clone, Debug)]
pub struct EventQueue<T: Threading = ThreadSafe> {
    pub(super) raw: raw::EventQueue<T>,
}

impl<T: Threading> EventQueue<T> {
    /// Opens an event queue with room for at least `capacity` events.
    ///
    /// # Errors
    /// If there is no memory for that many.
    pub fn new(capacity: usize) -> Result<Self, SetupError> {
        Ok(Self { raw: raw::EventQueue::new(capacity)? })
    }

    /// The next event, if there is one.
    pub fn try_read(&self) -> Option<Event> {
        self.raw.read()
    }

    /// A copy of the next event, which stays in the queue.
    pub fn peek(&self) -> Option<Event> {
        self.raw.peek()
    }

    /// Sleeps until there is an event, and takes it.
    ///
    /// # Errors
    /// At the deadline.
    pub fn read(&self, deadline: impl Into<Deadline>) -> Result<Event, WaitError> {
        self.raw.wait_read(deadline)
    }

    /// Takes the next event when there is one. Dropping the future loses none.
    pub async fn read_async(&self) -> Event {
        self.raw.read_async().await
    }

    /// Adds an event of the user's own.
    ///
    /// # Errors
    /// [`SetupError::NoResources`] if the queue is full.
    pub fn write(&self, event: Event) -> Result<(), SetupError> {
        self.raw.write(event)
    }

    /// A file descriptor for the user's own poll or epoll loop; see [`try_wait`](Self::try_wait).
    ///
    /// # Errors
    /// If there are no file descriptors left.
    pub fn fd(&self) -> Result<BorrowedFd<'_>, SetupError> {
        self.raw.fd()
    }

    /// Whether it is safe to sleep on [`fd`](Self::fd). After `false`, read and ask again.
    pub fn try_wait(&self) -> bool {
        self.raw.try_wait()
    }
}

/// Takes connection requests, and reports each on an event queue. Connections outlive it.
///
/// ```
/// use std::time::Duration;
/// use ringfab::{Domain, EventKind, EventQueue};
///
/// let (domain, events, patience) = (Domain::open()?, EventQueue::new(16)?, Duration::from_secs(30));
/// let listener = domain.listen(([127, 0, 0, 1], 0), &events, 0)?;
/// let client = domain.endpoint().bind(([127, 0, 0, 1], 0)).events(&events).connect(listener.name(), b"it is me")?;
///
/// let event = events.read(patience)?;
/// let EventKind::ConnectionRequest(request) = event.kind else { panic!() };
/// assert_eq!(event.data, b"it is me");
/// let server = domain.endpoint().accept(&request, b"welcome")?;
/// assert_eq!(events.read(patience)?.data, b"welcome");
/// # Ok::<(), ringfab::Error>(())
/// ```
#[derive(Debug)]
pub struct Listener<T: Threading = ThreadSafe> {
    raw: raw::Listener<T>,
    _driver: Option<(Driver, raw::Domain)>,
}

impl<T: Threading> Domain<T> {
    /// Listens at `address`, with this domain's settings and kind of progress. Port 0 takes any free
    /// one. `context` comes back in its events.
    ///
    /// # Errors
    /// If the address is in use or not this host's, or there are no file descriptors left.
    pub fn listen(
        &self,
        address: impl Into<SocketAddr>,
        events: &EventQueue<T>,
        context: u64,
    ) -> Result<Listener<T>, SetupError> {
        let raw = self.raw.listener(Some(address.into()), context)?;
        raw.listen(&events.raw)?;
        Ok(Listener { _driver: self.driver.start_like(|progress| raw.as_domain(progress))?, raw })
    }
}

impl<T: Threading> Listener<T> {
    /// The address to which callers connect.
    pub fn name(&self) -> SocketAddr {
        self.raw.name()
    }
}
