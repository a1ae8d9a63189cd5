use std::cell::{Cell, RefCell};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll, Wake, Waker};

use proptest::test_runner::{Config, RngSeed};
use ringfab_core::{Clock, Signal};

pub fn leak<T>(value: T) -> &'static T {
    Box::leak(Box::new(value))
}

pub fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// Counts how often it is woken.
#[derive(Default)]
pub struct Wakes(AtomicUsize);

impl Wake for Wakes {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, Relaxed);
    }
}

impl Wakes {
    pub fn new() -> Arc<Self> {
        Arc::default()
    }

    pub fn count(&self) -> usize {
        self.0.load(Relaxed)
    }

    pub fn poll<F: Future>(self: &Arc<Self>, future: Pin<&mut F>) -> Poll<F::Output> {
        future.poll(&mut Context::from_waker(&self.clone().into()))
    }
}

/// A signal whose sleep lets time pass, tick by tick, and runs an "interrupt" at each.
pub struct Script<F> {
    now: Cell<u32>,
    raised: Arc<Wakes>,
    interrupt: RefCell<F>,
    pub sleeps: Cell<u32>,
}

impl<F: FnMut(u32)> Script<F> {
    pub fn new(interrupt: F) -> Self {
        Self { now: Cell::new(0), raised: Wakes::new(), interrupt: RefCell::new(interrupt), sleeps: Cell::new(0) }
    }
}

impl<F> Clock for Script<F> {
    type Instant = u32;

    fn now(&self) -> u32 {
        self.now.get()
    }
}

impl<F: FnMut(u32)> Signal for Script<F> {
    fn waker(&self) -> Waker {
        self.raised.clone().into()
    }

    fn clear(&self) {
        self.raised.0.store(0, Relaxed);
    }

    fn sleep(&self, deadline: Option<u32>) {
        self.sleeps.set(self.sleeps.get() + 1);
        loop {
            self.now.set(self.now() + 1);
            assert!(self.now() < 10_000, "nobody woke the sleeper");
            self.interrupt.borrow_mut()(self.now());
            if self.raised.count() > 0 || deadline.is_some_and(|deadline| self.now() >= deadline) {
                return;
            }
        }
    }
}
