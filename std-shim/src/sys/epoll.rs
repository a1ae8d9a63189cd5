//! Waiting for many descriptors.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::time::Instant;
use std::{fmt, io};

use super::Interest;

/// An epoll instance. It is readable while one of its descriptors is ready, so it can be added to another.
///
/// The kernel refuses a loop, and a chain of more than five instances.
#[derive(Debug)]
pub struct Epoll {
    fd: OwnedFd,
}

/// A descriptor that is ready.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Event(libc::epoll_event);

impl Event {
    /// A value to fill a buffer with.
    pub const EMPTY: Self = Self(libc::epoll_event { events: 0, u64: 0 });

    /// The token that the descriptor was added with.
    pub fn token(self) -> u64 {
        self.0.u64
    }

    /// A read would not block.
    pub fn is_readable(self) -> bool {
        self.has(libc::EPOLLIN)
    }

    /// A write would not block.
    pub fn is_writable(self) -> bool {
        self.has(libc::EPOLLOUT)
    }

    /// The descriptor has failed, or its peer has hung up.
    pub fn is_closed(self) -> bool {
        self.has(libc::EPOLLERR | libc::EPOLLHUP | libc::EPOLLRDHUP)
    }

    fn has(self, bits: libc::c_int) -> bool {
        self.0.events & bits as u32 != 0
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "Event(token {}, bits {:#x})", self.token(), { self.0.events })
    }
}

impl Epoll {
    /// A new, empty instance.
    pub fn new() -> io::Result<Self> {
        // SAFETY: `epoll_create1` takes no pointer and returns a new descriptor.
        let fd = unsafe { super::new_fd(libc::epoll_create1(libc::EPOLL_CLOEXEC)) }?;
        Ok(Self { fd })
    }

    /// Starts to watch `fd`, whose events will carry `token`.
    pub fn add(&self, fd: impl AsFd, token: u64, interest: Interest) -> io::Result<()> {
        self.control(libc::EPOLL_CTL_ADD, fd, token, interest)
    }

    /// Changes the token and interest of a watched `fd`.
    pub fn modify(&self, fd: impl AsFd, token: u64, interest: Interest) -> io::Result<()> {
        self.control(libc::EPOLL_CTL_MOD, fd, token, interest)
    }

    /// Stops watching `fd`. Closing it does the same only if no duplicate is open, in a forked child for instance.
    pub fn remove(&self, fd: impl AsFd) -> io::Result<()> {
        self.control(libc::EPOLL_CTL_DEL, fd, 0, Interest::empty())
    }

    /// What is ready now, in one system call.
    #[inline]
    pub fn ready<'e>(&self, buffer: &'e mut [Event]) -> io::Result<&'e [Event]> {
        let count = self.collect(buffer, 0)?;
        Ok(&buffer[..count])
    }

    /// Waits until something is ready. The result is empty only once the deadline has passed.
    pub fn wait<'e>(&self, buffer: &'e mut [Event], deadline: Option<Instant>) -> io::Result<&'e [Event]> {
        let count = loop {
            // `epoll_wait` counts in milliseconds, so a deadline is left to `ppoll`.
            let count = self.collect(buffer, if deadline.is_some() { 0 } else { -1 })?;
            if count > 0 || (deadline.is_some() && !super::wait_readable(self, deadline)?) {
                break count;
            }
        };
        Ok(&buffer[..count])
    }

    #[inline]
    fn collect(&self, buffer: &mut [Event], timeout_ms: libc::c_int) -> io::Result<usize> {
        let room = buffer.len().min(1 << 16) as libc::c_int;
        // SAFETY: `Event` is a transparent `epoll_event`, and `buffer` holds at least `room` of them.
        let result = unsafe { libc::epoll_wait(self.fd.as_raw_fd(), buffer.as_mut_ptr().cast(), room, timeout_ms) };
        match super::check(result) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => Ok(0),
            result => result.map(|count| count as usize),
        }
    }

    fn control(&self, action: libc::c_int, fd: impl AsFd, token: u64, interest: Interest) -> io::Result<()> {
        let mut event = libc::epoll_event { events: interest.bits(), u64: token };
        // SAFETY: `event` is readable, and both descriptors are open.
        super::check(unsafe { libc::epoll_ctl(self.fd.as_raw_fd(), action, fd.as_fd().as_raw_fd(), &mut event) })?;
        Ok(())
    }
}

super::impl_fd!(Epoll);
