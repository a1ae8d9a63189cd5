use std::io::ErrorKind;
use std::sync::Arc;
use std::thread;

use ringfab_core::{Signal, WaitError};
use ringfab_std::{BufferPool, FdSignal, FutexSignal, MAX_CAPACITY, WaitFd, counter, queue, sys};

use crate::{Event, with_watchdog};

#[test]
fn capacities_round_up_and_have_a_limit() {
    assert_eq!([0, 1, 3, 100].map(|size| queue::<Event>(size).unwrap().capacity()), [1, 1, 4, 128]);
    assert_eq!(ringfab_std::ring::<u8>(5).unwrap().capacity(), 8);
    for size in [MAX_CAPACITY + 1, usize::MAX] {
        assert_eq!(queue::<Event>(size).err().map(|error| error.kind()), Some(ErrorKind::InvalidInput));
    }
}

#[test]
fn a_pooled_buffer_has_one_holder_keeps_its_bytes_and_outlives_its_pool() {
    let pool = BufferPool::<4, 2>::new().unwrap();
    let (mut first, second) = (pool.take().unwrap(), pool.take().unwrap());
    assert!(pool.take().is_none());
    thread::spawn(move || first.as_mut().fill(7)).join().unwrap();
    let again = pool.take().unwrap();
    drop(pool);
    assert_eq!([again.as_ref(), second.as_ref()], [[7; 4], [0; 4]]);
}

#[test]
fn many_producers_and_consumers_lose_and_reorder_nothing() {
    const EACH: u64 = 20_000;
    with_watchdog(|| {
        let (queue, room) = (&queue::<Event>(64).unwrap(), &counter());
        let mut all: Vec<u64> = thread::scope(|scope| {
            for producer in 0..3 {
                scope.spawn(move || {
                    for number in producer * EACH..(producer + 1) * EACH {
                        loop {
                            let reads = room.value();
                            if queue.push(Ok(number)).is_ok() {
                                break;
                            }
                            FutexSignal::with_local(|signal| room.wait(reads + 1, signal, None)).unwrap();
                        }
                    }
                });
            }
            let consumers = [0; 2].map(|_| {
                scope.spawn(move || {
                    let (signal, mut buffer, mut seen) = (FutexSignal::new(), [Event::Ok(0); 8], Vec::new());
                    while let missing @ 1.. = 3 * EACH as usize / 2 - seen.len() {
                        let count = queue.read_blocking(&mut buffer[..missing.min(8)], 1, &signal, None).unwrap();
                        seen.extend(buffer[..count].iter().flatten());
                        room.add(1);
                    }
                    assert!((0..3).all(|producer| seen.iter().filter(|&&n: &&u64| n / EACH == producer).is_sorted()));
                    seen
                })
            });
            consumers.into_iter().flat_map(|consumer| consumer.join().unwrap()).collect()
        });
        all.sort_unstable();
        assert!(all.into_iter().eq(0..3 * EACH));
    });
}

fn round_trips<S: Signal>(make: fn() -> S) {
    let (ping, pong) = (counter(), counter());
    thread::scope(|scope| {
        for (ours, theirs, lead) in [(&ping, &pong, 0), (&pong, &ping, 1)] {
            scope.spawn(move || {
                let signal = make();
                for round in 0..3_000 {
                    assert_eq!(theirs.wait(round + lead, &signal, None), Ok(round + lead));
                    ours.add(1);
                }
            });
        }
    });
}

#[test]
fn round_trips_never_stall_on_either_signal() {
    with_watchdog(|| {
        round_trips(FutexSignal::new);
        round_trips(|| FdSignal::new().unwrap());
    });
}

#[test]
fn forty_threads_wait_on_their_own_thresholds() {
    with_watchdog(|| {
        let (counter, returned) = (&counter(), &counter());
        thread::scope(|scope| {
            for threshold in 1..=40 {
                scope.spawn(move || {
                    assert_eq!(counter.wait(threshold, &FutexSignal::new(), None), Ok(threshold));
                    returned.add(1);
                });
            }
            for step in 1..=40 {
                counter.add(1);
                assert_eq!(returned.wait(step, &FutexSignal::new(), None), Ok(step));
            }
        });
    });
}

#[test]
fn a_signal_releases_a_sleeping_reader() {
    with_watchdog(|| {
        let queue = queue::<Event>(1).unwrap();
        thread::scope(|scope| {
            scope.spawn(|| assert_eq!(queue.wait(1, &FutexSignal::new(), None), Err(WaitError::Signaled)));
            thread::sleep(std::time::Duration::from_millis(20));
            queue.signal();
        });
    });
}

#[test]
fn an_event_loop_on_the_descriptor_sees_every_add() {
    with_watchdog(|| {
        let counter = Arc::new(counter());
        let fd = WaitFd::new(counter.clone()).unwrap();
        thread::scope(|scope| {
            (0..3).for_each(|_| _ = scope.spawn(|| (0..50_000).for_each(|_| _ = counter.add(1))));
            while counter.value() < 150_000 {
                if fd.try_wait() {
                    sys::wait_readable(&fd, None).unwrap();
                }
            }
        });
        while !fd.try_wait() {}
        assert!(!crate::is_readable(&fd));
    });
}
