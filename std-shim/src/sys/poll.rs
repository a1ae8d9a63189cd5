//! Waiting for a few descriptors.

use std::io;
use std::marker::PhantomData;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::time::Instant;

bitflags::bitflags! {
    /// What to watch a descriptor for. Errors and full hang-ups are always reported.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Interest: u32 {
        /// A read would not block.
        const READ = libc::EPOLLIN as u32;
        /// A write would not block.
        const WRITE = libc::EPOLLOUT as u32;
        /// The peer has stopped sending.
        const PEER_CLOSED = libc::EPOLLRDHUP as u32;
        /// Report each change once, and not the state. Only for [`Epoll`](super::Epoll).
        const EDGE = libc::EPOLLET as u32;
        /// Report once, until modified. Only for [`Epoll`](super::Epoll).
        const ONE_SHOT = libc::EPOLLONESHOT as u32;
    }
}

/// A descriptor for [`poll`] to watch.
#[repr(transparent)]
pub struct PollFd<'fd>(libc::pollfd, PhantomData<BorrowedFd<'fd>>);

impl<'fd> PollFd<'fd> {
    /// Watches `fd` for `interest`.
    pub fn new(fd: BorrowedFd<'fd>, interest: Interest) -> Self {
        // The low bits of poll and of epoll are the same.
        Self(libc::pollfd { fd: fd.as_raw_fd(), events: interest.bits() as libc::c_short, revents: 0 }, PhantomData)
    }

    /// Whether the last [`poll`] found it ready, failed or hung up.
    pub fn is_ready(&self) -> bool {
        self.0.revents != 0
    }
}

/// Waits until one of `fds` is ready and says how many are: zero once the deadline has passed.
pub fn poll(fds: &mut [PollFd<'_>], deadline: Option<Instant>) -> io::Result<usize> {
    loop {
        let left = super::time_left(deadline).map(super::timespec);
        let left = left.as_ref().map_or(std::ptr::null(), std::ptr::from_ref);
        // SAFETY: `PollFd` is a transparent `pollfd`, and the time-out is null or readable.
        let result = unsafe { libc::ppoll(fds.as_mut_ptr().cast(), fds.len() as _, left, std::ptr::null()) };
        match super::check(result) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            result => return result.map(|ready| ready as usize),
        }
    }
}

/// Waits until `fd` is readable, and returns `false` if the deadline passed first.
pub fn wait_readable(fd: impl AsFd, deadline: Option<Instant>) -> io::Result<bool> {
    Ok(poll(&mut [PollFd::new(fd.as_fd(), Interest::READ)], deadline)? > 0)
}
