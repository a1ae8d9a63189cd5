//! The two ways for a thread to sleep: on a futex, or on an eventfd beside other descriptors.

mod state;

use std::cell::Cell;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::AtomicU32;
use std::sync::{Arc, Weak};
use std::task::{Wake, Waker};
use std::time::Instant;

use ringfab_core::{Clock, Signal};
use state::{FdState, State};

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

/// A [`Signal`] on a futex. Raising it is a system call only while its thread is asleep.
#[derive(Debug, Default)]
pub struct FutexSignal(Arc<State>);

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

impl Wake for State {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if self.raise() {
            futex::wake_all(self.futex().0);
        }
    }
}

impl Signal for FutexSignal {
    fn waker(&self) -> Waker {
        Arc::clone(&self.0).into()
    }

    fn clear(&self) {
        self.0.reset_awake();
    }

    fn sleep(&self, deadline: Option<Instant>) {
        if self.0.fall_asleep() {
            let (word, asleep) = self.0.futex();
            futex::wait(word, asleep, deadline);
        }
    }
}

/// A [`Signal`] on an eventfd, which is readable while the signal is raised. Only the first raise is a system call.
///
/// A clone is the same signal, for another thread to raise, and compares equal.
#[derive(Clone, Debug)]
pub struct FdSignal(Arc<FdState>);

impl FdSignal {
    /// A signal that is not raised.
    pub fn new() -> io::Result<Self> {
        Ok(Self(Arc::new(FdState::new()?)))
    }

    /// Calls `user` with a signal that this thread keeps until it exits, which saves opening one for each wait.
    pub fn with_local<R>(user: impl FnOnce(&Self) -> R) -> io::Result<R> {
        thread_local!(static LOCAL: Cell<Option<FdSignal>> = const { Cell::new(None) });
        lend(&LOCAL, Self::new, user)
    }

    /// Makes the descriptor readable.
    #[inline]
    pub fn raise(&self) {
        self.0.raise();
    }

    /// A way to raise it that does not keep its descriptor open.
    pub fn downgrade(&self) -> WeakSignal {
        WeakSignal(Arc::downgrade(&self.0))
    }

    pub(crate) fn is_raised(&self) -> bool {
        self.0.is_raised()
    }

    /// [`clear`](Signal::clear) for an owner that calls [`fall_asleep`](Self::fall_asleep) before it sleeps. Until
    /// then, neither this nor a raise is a system call.
    #[inline]
    pub(crate) fn reset_awake(&self) {
        self.0.reset_awake();
    }

    /// Whether the owner may sleep on the descriptor.
    #[inline]
    pub(crate) fn fall_asleep(&self) -> bool {
        self.0.fall_asleep()
    }
}

/// What a [`Source`](crate::wait::Source) keeps of an [`FdSignal`], whose owner may close first.
#[derive(Clone, Debug)]
pub struct WeakSignal(Weak<FdState>);

impl WeakSignal {
    /// The signal, unless it is closed.
    pub fn upgrade(&self) -> Option<FdSignal> {
        self.0.upgrade().map(FdSignal)
    }
}

impl PartialEq for FdSignal {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for FdSignal {}

impl Wake for FdState {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.raise();
    }
}

impl Signal for FdSignal {
    fn waker(&self) -> Waker {
        Arc::clone(&self.0).into()
    }

    fn clear(&self) {
        self.0.reset_asleep();
    }

    fn sleep(&self, deadline: Option<Instant>) {
        // It fails only for lack of kernel memory. Returning early is allowed, and the caller comes back.
        let _ = sys::wait_readable(self, deadline);
    }
}

impl AsFd for FdSignal {
    #[inline]
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.fd().as_fd()
    }
}
