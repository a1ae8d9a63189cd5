//! The shim's models, and what they stand on: the real signal, over descriptors that loom can schedule.
#![allow(unsafe_code)]

mod rota;
mod signal;
mod sleep_loops;
#[path = "../../../std-shim/src/signal/state.rs"]
mod state;

use std::cell::RefCell;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::Instant;

use loom::sync::atomic::AtomicU32;
use loom::sync::{Condvar, Mutex};
use ringfab_core::{Clock, Signal};
use state::FdState;

#[derive(Default)]
struct Descriptor {
    is_set: bool,
    /// What an epoll instance watches for reading.
    members: Vec<usize>,
}

fn is_readable(all: &[Descriptor], fd: usize) -> bool {
    all[fd].is_set || all[fd].members.iter().any(|member| is_readable(all, *member))
}

#[derive(Default)]
struct Kernel(Mutex<Vec<Descriptor>>, Condvar);

// Loom runs all the threads of a model on one real thread.
std::thread_local!(static KERNEL: RefCell<Option<Rc<Kernel>>> = const { RefCell::new(None) });

/// To be called at the start of each run of a model.
pub fn boot() {
    KERNEL.set(Some(Rc::default()));
}

fn kernel() -> Rc<Kernel> {
    KERNEL.with_borrow(|kernel| kernel.clone().unwrap())
}

/// Sleeps until one of `fds` is readable, and says which are.
fn sleep(fds: &[usize]) -> Vec<bool> {
    let kernel = kernel();
    let mut all = kernel.0.lock().unwrap();
    while !fds.iter().any(|fd| is_readable(&all, *fd)) {
        all = kernel.1.wait(all).unwrap();
    }
    fds.iter().map(|fd| is_readable(&all, *fd)).collect()
}

fn open() -> usize {
    let kernel = kernel();
    let mut all = kernel.0.lock().unwrap();
    all.push(Descriptor::default());
    all.len() - 1
}

fn change(fd: usize, how: impl FnOnce(&mut Descriptor)) {
    let kernel = kernel();
    how(&mut kernel.0.lock().unwrap()[fd]);
    kernel.1.notify_all();
}

fn number(fd: impl AsFd) -> usize {
    fd.as_fd().as_raw_fd() as usize
}

fn borrow(number: usize) -> BorrowedFd<'static> {
    // SAFETY: the number never reaches the real kernel.
    unsafe { BorrowedFd::borrow_raw(number as i32) }
}

#[derive(Debug)]
pub struct EventFd(usize);

impl EventFd {
    pub fn new() -> io::Result<Self> {
        Ok(Self(open()))
    }

    pub fn set(&self) {
        change(self.0, |fd| fd.is_set = true);
    }

    fn sleep(&self) {
        sleep(&[self.0]);
    }

    /// Says whether it was readable.
    pub fn clear(&self) -> bool {
        std::mem::take(&mut kernel().0.lock().unwrap()[self.0].is_set)
    }
}

impl AsFd for EventFd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        borrow(self.0)
    }
}

pub struct Interest(bool);

impl Interest {
    pub const READ: Self = Self(true);

    pub fn empty() -> Self {
        Self(false)
    }
}

pub struct PollFd<'a>(BorrowedFd<'a>, bool);

impl<'a> PollFd<'a> {
    pub fn new(fd: BorrowedFd<'a>, _: Interest) -> Self {
        Self(fd, false)
    }

    pub fn is_ready(&self) -> bool {
        self.1
    }
}

/// It never times out, so that loom reports a lost wake-up as a deadlock.
pub fn poll(fds: &mut [PollFd<'_>], _: Option<Instant>) -> io::Result<usize> {
    let ready = sleep(&Vec::from_iter(fds.iter().map(|fd| number(fd.0))));
    fds.iter_mut().zip(ready).for_each(|(fd, is_ready)| fd.1 = is_ready);
    Ok(fds.iter().filter(|fd| fd.1).count())
}

#[derive(Debug)]
pub struct Epoll(usize);

impl Epoll {
    pub fn new() -> io::Result<Self> {
        Ok(Self(open()))
    }

    pub fn add(&self, fd: impl AsFd, token: u64, interest: Interest) -> io::Result<()> {
        self.modify(fd, token, interest)
    }

    pub fn modify(&self, fd: impl AsFd, _: u64, interest: Interest) -> io::Result<()> {
        let member = number(fd);
        change(self.0, |epoll| {
            epoll.members.retain(|known| *known != member);
            epoll.members.extend(interest.0.then_some(member));
        });
        Ok(())
    }

    pub fn remove(&self, fd: impl AsFd) -> io::Result<()> {
        self.modify(fd, 0, Interest::empty())
    }
}

impl AsFd for Epoll {
    fn as_fd(&self) -> BorrowedFd<'_> {
        borrow(self.0)
    }
}

/// Like the shim's, it only passes each call on to its state.
#[derive(Clone, Debug)]
pub struct FdSignal(Arc<FdState>);

impl FdSignal {
    pub fn new() -> io::Result<Self> {
        Ok(Self(Arc::new(FdState::new()?)))
    }

    pub fn raise(&self) {
        self.0.raise();
    }

    pub fn is_raised(&self) -> bool {
        self.0.is_raised()
    }

    pub fn reset_awake(&self) {
        self.0.reset_awake();
    }

    pub fn fall_asleep(&self) -> bool {
        self.0.fall_asleep()
    }
}

impl PartialEq for FdSignal {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Wake for FdState {
    fn wake(self: Arc<Self>) {
        self.raise();
    }
}

impl Clock for FdSignal {
    type Instant = ();

    fn now(&self) {}
}

impl Signal for FdSignal {
    fn waker(&self) -> Waker {
        self.0.clone().into()
    }

    fn clear(&self) {
        self.0.reset_asleep();
    }

    fn sleep(&self, _: Option<()>) {
        self.0.fd().sleep();
    }
}

impl AsFd for FdSignal {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.fd().as_fd()
    }
}
