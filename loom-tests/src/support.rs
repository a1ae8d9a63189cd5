//! What every model needs.

use std::sync::Arc;
use std::task::{Wake, Waker};

use loom::sync::{Condvar, Mutex};
pub use loom::thread::spawn;
use ringfab_core::{Clock, QueueEntry, Signal};

/// Runs `model` under every schedule with up to `preemptions` preemptions, or `LOOM_MAX_PREEMPTIONS` if that is set.
pub fn check(preemptions: usize, model: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(preemptions);
    builder.max_branches = 5_000;
    builder.check(model);
}

/// Loom's atomics cannot be in a `static`, so this stands in for one.
pub fn leak<T>(value: T) -> &'static T {
    Box::leak(Box::new(value))
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Item(pub u8);

impl Item {
    pub const ERROR: Self = Self(u8::MAX);
}

impl QueueEntry for Item {
    fn is_error(&self) -> bool {
        *self == Self::ERROR
    }
}

/// A signal that never wakes by itself, so that loom reports a lost wake-up as a deadlock.
#[derive(Debug, Default)]
pub struct Sleeper(Arc<Flag>);

#[derive(Debug, Default)]
struct Flag(Mutex<bool>, Condvar);

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        *self.0.lock().unwrap() = true;
        self.1.notify_one();
    }
}

impl Sleeper {
    pub fn is_raised(&self) -> bool {
        *self.0.0.lock().unwrap()
    }
}

impl Clock for Sleeper {
    type Instant = ();

    fn now(&self) {}
}

impl Signal for Sleeper {
    fn waker(&self) -> Waker {
        self.0.clone().into()
    }

    fn clear(&self) {
        *self.0.0.lock().unwrap() = false;
    }

    fn sleep(&self, _: Option<()>) {
        let mut raised = self.0.0.lock().unwrap();
        while !*raised {
            raised = self.0.1.wait(raised).unwrap();
        }
    }
}

/// Runs a future, sleeping between polls. Each poll gets a new waker, as when a task moves between executors.
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    let mut future = std::pin::pin!(future);
    loop {
        let sleeper = Sleeper::default();
        match future.as_mut().poll(&mut std::task::Context::from_waker(&sleeper.waker())) {
            std::task::Poll::Ready(result) => return result,
            std::task::Poll::Pending => sleeper.sleep(None),
        }
    }
}
