//! The counter beside a mutex and a condition variable, and the cost of a poll set by its size.

use std::hint::black_box;
use std::sync::{Arc, Condvar, Mutex};
use std::thread;

use divan::Bencher;
use divan::counter::ItemsCount;
use ringfab_std::{FutexSignal, PollSet};

fn main() {
    divan::main();
}

trait Count: Default + Sync {
    fn add_one(&self);
    fn wait(&self, threshold: u64);
}

struct Ringfab(ringfab_core::Counter);

impl Default for Ringfab {
    fn default() -> Self {
        Self(ringfab_std::counter())
    }
}

impl Count for Ringfab {
    fn add_one(&self) {
        self.0.add(1);
    }

    fn wait(&self, threshold: u64) {
        FutexSignal::with_local(|signal| self.0.wait(threshold, signal, None)).unwrap();
    }
}

/// It keeps the lowest threshold too, so that it makes no system call that the counter would not.
#[derive(Default)]
struct MutexCondvar(Mutex<(u64, Option<u64>)>, Condvar);

impl Count for MutexCondvar {
    fn add_one(&self) {
        let mut guard = self.0.lock().unwrap();
        let (value, lowest) = &mut *guard;
        *value += 1;
        if lowest.take_if(|lowest| value >= lowest).is_some() {
            drop(guard);
            self.1.notify_all();
        }
    }

    fn wait(&self, threshold: u64) {
        let mut guard = self.0.lock().unwrap();
        while guard.0 < threshold {
            guard.1 = Some(guard.1.map_or(threshold, |lowest| lowest.min(threshold)));
            guard = self.1.wait(guard).unwrap();
        }
    }
}

#[divan::bench(types = [Ringfab, MutexCondvar])]
fn add_with_nobody_waiting<C: Count>(bencher: Bencher) {
    let counter = C::default();
    bencher.bench_local(|| black_box(&counter).add_one());
}

#[divan::bench(types = [Ringfab, MutexCondvar], sample_count = 30)]
fn round_trips<C: Count>(bencher: Bencher) {
    const ROUNDS: u64 = 1_000;
    bencher.counter(ItemsCount::new(ROUNDS)).bench_local(|| {
        let (ping, pong) = (C::default(), C::default());
        thread::scope(|scope| {
            scope.spawn(|| (1..=ROUNDS).for_each(|round| _ = (ping.wait(round), pong.add_one())));
            (1..=ROUNDS).for_each(|round| _ = (ping.add_one(), pong.wait(round)));
        });
    });
}

#[divan::bench(types = [Ringfab, MutexCondvar], sample_count = 30)]
fn adds_past_eight_waiters<C: Count>(bencher: Bencher) {
    const STEP: u64 = 100_000;
    bencher.counter(ItemsCount::new(8 * STEP)).bench_local(|| {
        let counter = &C::default();
        thread::scope(|scope| {
            (1..=8).for_each(|waiter| _ = scope.spawn(move || counter.wait(waiter * STEP)));
            (0..8 * STEP).for_each(|_| counter.add_one());
        });
    });
}

#[divan::bench(args = [1, 1_024, 65_536])]
fn add_then_poll(bencher: Bencher, members: usize) {
    let set = PollSet::new();
    let counters: Vec<_> = (0..members).map(|_| Arc::new(ringfab_std::counter())).collect();
    (0..).zip(&counters).for_each(|(context, counter)| set.add(counter.clone(), context).unwrap());
    let (mut turn, mut ready) = (0, [0; 16]);
    bencher.bench_local(|| {
        turn = (turn + 7) & (members - 1);
        counters[turn].add(1);
        assert_eq!((set.poll(&mut ready), ready[0]), (1, turn as u64));
    });
}
