//! Arming against signalling: no waiter sleeps through its work.

use loom::sync::Mutex;
use ringfab_core::{Registration, Signal, StaticQueue, WaitError};

use crate::support::{Item, Sleeper, block_on, check, leak, spawn};

type Queue = StaticQueue<Item, 4>;

#[test]
fn a_push_wakes_a_blocked_reader_each_time() {
    check(3, || {
        let queue = leak(Queue::new());
        spawn(|| (1..=2).for_each(|value| queue.push(Item(value)).unwrap()));
        let (mut buffer, sleeper) = ([Item(0)], Sleeper::default());
        for value in 1..=2 {
            assert_eq!(queue.read_blocking(&mut buffer, 1, &sleeper, None), Ok(1));
            assert_eq!(buffer, [Item(value)]);
        }
    });
}

#[test]
fn two_producers_meet_a_threshold() {
    check(2, || {
        let queue = leak(Queue::new());
        let _ = [1, 2].map(|value| spawn(move || queue.push(Item(value)).unwrap()));
        assert_eq!(queue.read_blocking(&mut [Item(0); 2], 2, &Sleeper::default(), None), Ok(2));
    });
}

#[test]
fn an_error_cuts_a_threshold_short() {
    check(3, || {
        let queue = leak(Queue::new());
        spawn(|| queue.push(Item::ERROR).unwrap());
        assert_eq!(queue.read_blocking(&mut [Item(0); 3], 3, &Sleeper::default(), None), Err(WaitError::Failed));
    });
}

#[test]
fn a_signal_ends_one_wait_whenever_it_comes() {
    check(3, || {
        let queue = leak(Queue::new());
        spawn(|| queue.signal());
        assert_eq!(queue.wait(1, &Sleeper::default(), None), Err(WaitError::Signaled));
        assert!(!queue.take_signal(queue.signal_count()));
    });
}

#[test]
fn a_future_is_woken_through_its_latest_waker() {
    check(3, || {
        let queue = leak(Queue::new());
        spawn(|| {
            queue.signal();
            queue.push(Item(1)).unwrap();
        });
        assert_eq!(block_on(queue.pop_async()), Item(1));
    });
}

#[test]
fn a_reader_that_a_peek_turned_away_is_woken() {
    check(3, || {
        let queue = leak(Queue::new());
        queue.push(Item(1)).unwrap();
        spawn(|| queue.peek(|_| ()));
        assert_eq!(block_on(queue.pop_async()), Item(1));
    });
}

#[test]
#[allow(unsafe_code)]
fn a_lock_stands_in_for_the_fence_of_an_exclusive_push() {
    check(3, || {
        let (queue, lock, sleeper) = (leak(Queue::new()), leak(Mutex::new(())), Sleeper::default());
        let producer = spawn(|| {
            let _held = lock.lock().unwrap();
            // SAFETY: this is the only push.
            unsafe { queue.push_exclusive(Item(1)) }.unwrap();
        });
        let registration = Registration::new(queue, &sleeper.waker()).unwrap();
        registration.arm(1);
        drop(lock.lock().unwrap());
        // SAFETY: this is the only read.
        let found = unsafe { queue.read_exclusive(1, drop) }.is_ok();
        producer.join().unwrap();
        assert!(found || sleeper.is_raised());
    });
}

#[test]
fn a_waiter_may_leave_while_it_is_being_woken() {
    check(3, || {
        let (queue, first, second) = (leak(Queue::new()), Sleeper::default(), Sleeper::default());
        let registration = Registration::new(queue, &first.waker()).unwrap();
        registration.arm(1);
        spawn(|| queue.push(Item(1)).unwrap());
        drop(registration);
        assert_eq!(queue.wait(1, &second, None), Ok(()));
    });
}

#[test]
fn a_signal_shows_what_was_written_before_it() {
    check(3, || {
        let (queue, reason) = (leak(Queue::new()), leak(loom::cell::Cell::new(0)));
        spawn(|| {
            reason.set(7);
            queue.signal();
        });
        assert_eq!(queue.wait(1, &Sleeper::default(), None), Err(WaitError::Signaled));
        assert_eq!(reason.get(), 7);
    });
}
