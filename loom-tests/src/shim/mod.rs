//! The shim's models, and what they stand on: the real signal, over descriptors that loom can schedule.
#![allow(unsafe_code)]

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

/// Which descriptors are readable.
#[derive(Default)]
struct Kernel(Mutex<Vec<bool>>, Condvar);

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
    let mut readable = kernel.0.lock().unwrap();
    while !fds.iter().any(|fd| readable[*fd]) {
        readable = kernel.1.wait(readable).unwrap();
    }
    fds.iter().map(|fd| readable[*fd]).collect()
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
        let kernel = kernel();
        let mut readable = kernel.0.lock().unwrap();
        readable.push(false);
        Ok(Self(readable.len() - 1))
    }

    pub fn set(&self) {
        let kernel = kernel();
        kernel.0.lock().unwrap()[self.0] = true;
        kernel.1.notify_all();
    }

    fn sleep(&self) {
        sleep(&[self.0]);
    }

    /// Says whether it was readable.
    pub fn clear(&self) -> bool {
        std::mem::take(&mut kernel().0.lock().unwrap()[self.0])
    }
}

impl AsFd for EventFd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        borrow(self.0)
    }
}

pub struct Interest;

impl Interest {
    pub const READ: Self = Self;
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

std::thread_local!(static IN_EPOLL: RefCell<Vec<usize>> = const { RefCell::new(Vec::new()) });

/// A model has one, whose members are fixed before anybody sleeps on it.
pub struct Epoll;

impl Epoll {
    pub fn new() -> io::Result<Self> {
        IN_EPOLL.take();
        Ok(Self)
    }

    pub fn add(&self, fd: impl AsFd, _: u64, _: Interest) -> io::Result<()> {
        IN_EPOLL.with_borrow_mut(|members| members.push(number(fd)));
        Ok(())
    }

    pub fn remove(&self, _: impl AsFd) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn sleep() {
        sleep(&IN_EPOLL.with_borrow(Vec::clone));
    }
}

impl AsFd for Epoll {
    fn as_fd(&self) -> BorrowedFd<'_> {
        borrow(0)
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
