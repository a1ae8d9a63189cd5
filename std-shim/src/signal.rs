//! The two ways for a thread to sleep: on a futex, or on an eventfd beside other descriptors.

use std::cell::Cell;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::task::{Wake, Waker};
use std::time::Instant;

use ringfab_core::{Clock, Signal};

use crate::sys::{self, EventFd, futex};

/// The clock of [`Instant`], which the signals here share.
#[derive(Clone, Copy, Debug, Default)]
pub struct MonotonicClock;

macro_rules! impl_clock {
    ($($type:ty),*) => {$(
        impl Clock for $type {
            type Instant = Instant;

            fn now(&self) -> Instant {
                Instant::now()
            }
        }
    )*};
}
impl_clock!(MonotonicClock, FutexSignal, FdSignal);

/// Lends out the thread's own signal. A nested call, or one during the thread's exit, makes another.
fn lend<S, R, E>(
    home: &'static std::thread::LocalKey<Cell<Option<S>>>,
    make: impl FnOnce() -> Result<S, E>,
    user: impl FnOnce(&S) -> R,
) -> Result<R, E> {
    let signal = home.try_with(Cell::take).ok().flatten().map_or_else(make, Ok)?;
    let result = user(&signal);
    let _ = home.try_with(|home| home.set(Some(signal)));
    Ok(result)
}

const QUIET: u32 = 0;
const RAISED: u32 = 1;
const ASLEEP: u32 = 2;

/// A [`Signal`] on a futex. Raising it is a system call only while its thread is asleep.
#[derive(Debug, Default)]
pub struct FutexSignal(Arc<FutexWord>);

#[derive(Debug, Default)]
struct FutexWord(AtomicU32);

impl FutexSignal {
    /// A signal that is not raised.
    pub fn new() -> Self {
        Self::default()
    }

    /// Calls `user` with a signal that this thread keeps, which saves making one for each wait.
    pub fn with_local<R>(user: impl FnOnce(&Self) -> R) -> R {
        thread_local!(static LOCAL: Cell<Option<FutexSignal>> = const { Cell::new(None) });
        let Ok(result) = lend(&LOCAL, || Ok::<_, std::convert::Infallible>(Self::new()), user);
        result
    }
}

impl Wake for FutexWord {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        // AcqRel here and in `clear`: a raise that is wiped out comes before the re-check that follows.
        if self.0.swap(RAISED, AcqRel) == ASLEEP {
            futex::wake_all(&self.0);
        }
    }
}

impl Signal for FutexSignal {
    fn waker(&self) -> Waker {
        Arc::clone(&self.0).into()
    }

    fn clear(&self) {
        self.0.0.swap(QUIET, AcqRel);
    }

    fn sleep(&self, deadline: Option<Instant>) {
        let word = &self.0.0;
        if word.compare_exchange(QUIET, ASLEEP, Acquire, Acquire) != Err(RAISED) {
            futex::wait(word, ASLEEP, deadline);
        }
    }
}

/// A [`Signal`] on an eventfd, which is readable while the signal is raised.
#[derive(Debug)]
pub struct FdSignal(Arc<CountedFd>);

#[derive(Debug)]
struct CountedFd {
    fd: EventFd,
    /// Writes that have begun and have not been read back. While it is zero, `clear` needs no system call.
    unread: AtomicU64,
}

impl FdSignal {
    /// A signal that is not raised.
    pub fn new() -> io::Result<Self> {
        Ok(Self(Arc::new(CountedFd { fd: EventFd::new()?, unread: AtomicU64::new(0) })))
    }

    /// Calls `user` with a signal that this thread keeps until it exits, which saves opening one for each wait.
    pub fn with_local<R>(user: impl FnOnce(&Self) -> R) -> io::Result<R> {
        thread_local!(static LOCAL: Cell<Option<FdSignal>> = const { Cell::new(None) });
        lend(&LOCAL, Self::new, user)
    }

    /// Makes the descriptor readable.
    pub fn raise(&self) {
        self.0.wake_by_ref();
    }
}

impl Wake for CountedFd {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.unread.fetch_add(1, AcqRel);
        self.fd.set();
    }
}

impl Signal for FdSignal {
    fn waker(&self) -> Waker {
        Arc::clone(&self.0).into()
    }

    fn clear(&self) {
        if self.0.unread.load(Relaxed) != 0 {
            // Acquire: what was raised for is visible to the re-check that follows.
            self.0.unread.fetch_sub(self.0.fd.take(), AcqRel);
        }
    }

    fn sleep(&self, deadline: Option<Instant>) {
        // It fails only for lack of kernel memory. Returning early is allowed, and the caller comes back.
        let _ = sys::wait_readable(self, deadline);
    }
}

impl AsFd for FdSignal {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.fd.as_fd()
    }
}
