//! Setting a device up on Linux: memory registrations and queue pairs, through the kernel or through libibverbs.
#![allow(unsafe_code)]

mod depths;
mod events;
pub(super) mod fork;
pub(super) mod library;
mod pinned;
mod rings;
mod shared;
mod transition;
mod trial;
pub(super) mod uverbs;
mod window;

use std::io;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

pub(super) use depths::Depths;
pub(super) use events::{Event, Events};
pub(super) use pinned::{Piece, Pinned};
pub(super) use rings::{Rings, rings};
#[cfg(test)]
pub(super) use shared::Elsewhere;
pub(super) use shared::{SharedCompletion, SharedDepths, SharedQueues};
pub(super) use transition::Transition;
pub(super) use trial::try_windows;
pub(super) use window::{Window, WindowMaker};

pub(super) use super::{Access, Limits, Route};

use ringfab_core::log;
use rustix::fs::{OFlags, fcntl_setfl};
use rustix::process::{Resource, getrlimit};

use self::uverbs::abi;
use super::{Segment, Status};
use crate::os::{Process, ProcessBound};

/// The inline sizes to ask for, in turn: a device refuses more than it has, and does not say how much that is.
const INLINE_SIZES: [u32; 3] = [128, 32, 0];

const _: () = assert!(
    Access::LocalWrite as u32 == abi::IBV_ACCESS_LOCAL_WRITE
        && Access::RemoteRead as u32 == abi::IBV_ACCESS_REMOTE_READ
        && Access::RemoteWrite as u32 == abi::IBV_ACCESS_LOCAL_WRITE | abi::IBV_ACCESS_REMOTE_WRITE
);

#[derive(Clone, Copy, Debug)]
pub(super) struct Keys {
    pub(super) local: u32,
    pub(super) remote: u32,
    /// Names the registration to its device.
    pub(super) handle: usize,
}

/// An open device, with one protection domain.
pub(super) trait Device: Send + Sync {
    fn limits(&self, port: u8) -> io::Result<Limits>;

    /// Whether an InfiniBand port needs a global route header on every packet, as a virtual function's may.
    fn requires_grh(&self, _port: u8) -> bool {
        false
    }

    fn events(self: Arc<Self>) -> Option<Arc<dyn Events>> {
        None
    }

    /// `None` unless the device claims memory windows of type 2, and its rings have requests for them.
    fn window_maker(&self) -> Option<&dyn WindowMaker> {
        None
    }

    /// Whether it claims them, and [`try_windows`] has not found otherwise.
    fn has_windows(&self) -> bool {
        self.window_maker().is_some_and(|maker| maker.verdict().get() != Some(&false))
    }

    /// # Safety
    /// The device may use the memory, as `access` allows, until it is deregistered.
    unsafe fn register(&self, start: *mut u8, len: usize, access: Access) -> io::Result<Keys>;

    /// # Safety
    /// `keys` must come from this device's `register`, and be given back only once.
    unsafe fn deregister(&self, keys: Keys);

    /// A reliable queue pair in its reset state, with a completion ring and a completion channel of its own.
    fn create_queues(self: Arc<Self>) -> io::Result<Queues>;

    fn depths(&self) -> Depths;

    /// How many bytes the process may pin, if there is a limit.
    fn lock_limit(&self) -> Option<u64> {
        getrlimit(Resource::Memlock).current
    }

    /// Called only if [`depths`](Self::depths) allow it.
    fn create_shared(self: Arc<Self>, depths: SharedDepths) -> io::Result<Box<dyn SharedQueues>>;
}

/// The owner of a queue pair. Dropping it ends all the queue pair's access to memory.
pub(super) trait Control: Send {
    fn number(&self) -> u32;

    /// What an [`Event`] calls the queue pair.
    fn event_name(&self) -> u64 {
        self.number().into()
    }

    fn modify(&mut self, transition: &Transition) -> io::Result<()>;

    /// The completion channel: readable while it holds an event.
    fn channel(&self) -> BorrowedFd<'_>;

    /// Takes an event from the channel, if there is one.
    fn take_event(&mut self) -> bool;
}

pub(super) struct Queues {
    pub(super) rings: Box<dyn Rings>,
    /// Owns the memory that `rings` points into.
    pub(super) control: Box<dyn Control>,
}

/// Memory that a device may use for as long as this lives.
pub(super) struct Registration {
    device: Arc<dyn Device>,
    keys: Keys,
    process: Process,
    _withheld: Option<ProcessBound<fork::Withheld>>,
}

impl Registration {
    /// For memory that a link cannot do without: idle regions give up their locked memory for it.
    ///
    /// # Safety
    /// The memory must stay valid for whatever is done with the keys.
    pub(super) unsafe fn new(device: &Arc<dyn Device>, start: *mut u8, len: usize, access: Access) -> io::Result<Self> {
        // SAFETY: passed on to the caller.
        super::regions::with_room_for_link(|| unsafe { Self::if_room(device, start, len, access) })
    }

    /// # Safety
    /// As for [`new`](Self::new).
    pub(super) unsafe fn if_room(
        device: &Arc<dyn Device>,
        start: *mut u8,
        len: usize,
        access: Access,
    ) -> io::Result<Self> {
        let _withheld = fork::Protection::of_this_process().withhold(start, len)?.map(ProcessBound::new);
        // SAFETY: passed on to the caller.
        let keys =
            unsafe { device.register(start, len, access) }.map_err(|error| explain("registering memory", error))?;
        Ok(Self { device: Arc::clone(device), keys, process: Process::current(), _withheld })
    }

    pub(super) fn is_on(&self, device: &Arc<dyn Device>) -> bool {
        Arc::ptr_eq(&self.device, device)
    }

    pub(super) fn remote_key(&self) -> u32 {
        self.keys.remote
    }

    pub(super) fn segment(&self, address: u64, len: u32) -> Segment {
        Segment { address, len, key: self.keys.local }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        if self.process.is_current() {
            // SAFETY: the keys are this device's, and this is their only owner.
            unsafe { self.device.deregister(self.keys) }
        } else {
            // Nor may a forked child close the device.
            std::mem::forget(Arc::clone(&self.device));
        }
    }
}

/// Says what failed, and points at the limit on locked memory if that may be why.
pub(super) fn explain(action: &str, error: io::Error) -> io::Error {
    let advice = match (error.raw_os_error(), getrlimit(Resource::Memlock).current) {
        (Some(libc::ENOMEM | libc::EPERM), Some(limit)) => {
            format!("; locked memory is limited to {} KiB: raise `ulimit -l`", limit / 1024)
        }
        _ => String::new(),
    };
    io::Error::new(error.kind(), format!("{action}: {error}{advice}"))
}

fn with_most_inline<T>(mut create: impl FnMut(u32) -> io::Result<T>) -> io::Result<T> {
    let [most, fewer @ ..] = INLINE_SIZES;
    fewer.into_iter().fold(create(most), |created, size| created.or_else(|_| create(size)))
}

fn set_nonblocking(fd: BorrowedFd<'_>) -> io::Result<()> {
    Ok(fcntl_setfl(fd, OFlags::NONBLOCK)?)
}

/// Logs the cause that a [`Status`] has no room for.
#[cold]
fn device_failure(action: &str, error: &io::Error) -> Status {
    log::warn!("verbs: {action}: {error}");
    Status::Device
}

impl Limits {
    fn new(mtu: u32, max_message: u32, reads_started: u32, reads_served: u32) -> Self {
        Self { mtu: mtu as u8, reads: reads_started.min(reads_served).min(16) as u8, max_message }
    }
}
