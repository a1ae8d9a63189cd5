//! The ring beside other bounded queues, with 64-byte completions and the same numbers of producers and consumers.

use std::hint::{black_box, spin_loop};
use std::thread;

use crossbeam_queue::ArrayQueue;
use divan::Bencher;
use divan::counter::ItemsCount;
use ringfab_core::{Completion, CompletionFlags, CompletionQueue, StaticRing};

const CAPACITY: usize = 1024;
const BURST: u64 = 64;
const STREAM: u64 = 1 << 18;

fn main() {
    divan::main();
}

fn entry(context: u64) -> Completion {
    Completion::new(context, CompletionFlags::SEND)
}

/// One thread pushes a burst and takes it out again, as a progress loop does.
fn burst(bencher: Bencher, mut push: impl FnMut(Completion) -> bool, mut pop: impl FnMut() -> Option<Completion>) {
    bencher.counter(ItemsCount::new(BURST)).bench_local(|| {
        (0..BURST).for_each(|context| assert!(push(entry(black_box(context)))));
        (0..BURST).for_each(|_| _ = black_box(&pop().unwrap()));
    });
}

/// Every side yields now and then, because there may be more threads than cores.
fn retry<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    loop {
        for _ in 0..16 {
            if let Some(result) = attempt() {
                return result;
            }
            (0..16).for_each(|_| spin_loop());
        }
        thread::yield_now();
    }
}

/// A thread for each producer and each consumer.
fn stream<const P: usize, const C: usize>(
    bencher: Bencher,
    mut producers: [impl FnMut(Completion) -> bool + Send; P],
    mut consumers: [impl FnMut() -> Option<Completion> + Send; C],
) {
    let (pushes, pops) = (STREAM / P as u64, STREAM / C as u64);
    bencher.counter(ItemsCount::new(STREAM)).bench_local(|| {
        thread::scope(|scope| {
            for push in &mut producers {
                scope.spawn(move || (0..pushes).for_each(|context| retry(|| push(entry(context)).then_some(()))));
            }
            let readers = consumers
                .each_mut()
                .map(|pop| scope.spawn(move || (0..pops).map(|_| black_box(&retry(&mut *pop)).context).sum::<u64>()));
            let sum: u64 = readers.into_iter().map(|reader| reader.join().unwrap()).sum();
            assert_eq!(sum, P as u64 * pushes * (pushes - 1) / 2);
        });
    });
}

/// One value at a time goes there and back. A consumer that pauses to help streams pays for it here.
fn round_trips(
    bencher: Bencher,
    push: impl Fn(usize, Completion) -> bool + Sync,
    pop: impl Fn(usize) -> Option<Completion> + Sync,
) {
    const ROUNDS: u64 = 10_000;
    let take = |queue| loop {
        match pop(queue) {
            Some(entry) => break entry,
            None => spin_loop(),
        }
    };
    bencher.counter(ItemsCount::new(ROUNDS)).bench_local(|| {
        thread::scope(|scope| {
            scope.spawn(|| (0..ROUNDS).for_each(|_| assert!(push(1, take(0)))));
            (0..ROUNDS).for_each(|context| assert!(push(0, entry(context)) && take(1).context == context));
        });
    });
}

/// Puts each end in cache lines of its own, as it would be in its thread's stack.
#[repr(align(128))]
struct Apart<T>(T);

impl<T> Apart<T> {
    fn get(&mut self) -> &mut T {
        &mut self.0
    }
}

fn new_ring() -> Box<StaticRing<Completion, CAPACITY>> {
    Box::default()
}

macro_rules! one_to_one {
    ($group:ident, $samples:literal, $run:expr) => {
        #[divan::bench_group(sample_count = $samples)]
        mod $group {
            use super::*;

            #[divan::bench]
            fn ringfab(bencher: Bencher) {
                let mut ring = new_ring();
                let (producer, consumer) = ring.split();
                let (mut producer, mut consumer) = (Apart(producer), Apart(consumer));
                $run(bencher, |entry| producer.get().push(entry).is_ok(), || consumer.get().pop());
            }

            #[divan::bench]
            fn heapless_spsc(bencher: Bencher) {
                let mut queue = Box::new(heapless::spsc::Queue::<Completion, CAPACITY>::new());
                let (producer, consumer) = queue.split();
                let (mut producer, mut consumer) = (Apart(producer), Apart(consumer));
                $run(bencher, |entry| producer.get().enqueue(entry).is_ok(), || consumer.get().dequeue());
            }

            #[divan::bench]
            fn rtrb(bencher: Bencher) {
                let (producer, consumer) = rtrb::RingBuffer::new(CAPACITY);
                let (mut producer, mut consumer) = (Apart(producer), Apart(consumer));
                $run(bencher, |entry| producer.get().push(entry).is_ok(), || consumer.get().pop().ok());
            }
        }
    };
}

one_to_one!(spsc_halves_one_thread, 1000, burst);
one_to_one!(spsc_halves_two_threads, 50, |bencher, push, pop| stream(bencher, [push], [pop]));

macro_rules! many_to_many {
    ($group:ident, $samples:literal, $run:expr) => {
        #[divan::bench_group(sample_count = $samples)]
        mod $group {
            use super::*;

            #[divan::bench]
            fn ringfab(bencher: Bencher) {
                let ring = new_ring();
                $run(bencher, |entry| ring.push(entry).is_ok(), || ring.pop());
            }

            #[divan::bench]
            fn crossbeam_array_queue(bencher: Bencher) {
                let queue = ArrayQueue::new(CAPACITY);
                $run(bencher, |entry| queue.push(entry).is_ok(), || queue.pop());
            }
        }
    };
}

many_to_many!(shared_one_thread, 1000, burst);
many_to_many!(shared_1_to_1, 50, |bencher, push, pop| stream(bencher, [push], [pop]));
many_to_many!(shared_2_to_1, 50, |bencher, push, pop| stream(bencher, [push; 2], [pop]));
many_to_many!(shared_2_to_2, 50, |bencher, push, pop| stream(bencher, [push; 2], [pop; 2]));

#[divan::bench_group(sample_count = 30)]
mod shared_round_trips {
    use super::*;

    #[divan::bench]
    fn ringfab(bencher: Bencher) {
        let rings = [new_ring(), new_ring()];
        round_trips(bencher, |ring, entry| rings[ring].push(entry).is_ok(), |ring| rings[ring].pop());
    }

    #[divan::bench]
    fn crossbeam_array_queue(bencher: Bencher) {
        let queues = [ArrayQueue::new(CAPACITY), ArrayQueue::new(CAPACITY)];
        round_trips(bencher, |queue, entry| queues[queue].push(entry).is_ok(), |queue| queues[queue].pop());
    }
}

/// What it costs to be able to sleep on the ring, which none of the others offers.
#[divan::bench_group(sample_count = 1000)]
mod waitable_queue_one_thread {
    use super::*;

    #[divan::bench]
    fn shared(bencher: Bencher) {
        let queue = Box::<CompletionQueue<CAPACITY>>::default();
        burst(bencher, |entry| queue.push(entry).is_ok(), || queue.pop());
    }

    #[divan::bench]
    #[allow(unsafe_code)]
    fn exclusive(bencher: Bencher) {
        let queue = Box::<CompletionQueue<CAPACITY>>::default();
        // SAFETY: one thread makes every call.
        burst(bencher, |entry| unsafe { queue.push_exclusive(entry) }.is_ok(), || unsafe { queue.pop_exclusive() });
    }
}
