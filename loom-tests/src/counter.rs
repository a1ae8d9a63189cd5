//! Several waiters against adds and errors.

use std::task::Waker;

use loom::cell::Cell;
use ringfab_core::{Counter, Registration, Signal, WaitError, Waitable, WatchBlock};

use crate::support::{Sleeper, check, leak, spawn};

#[test]
fn each_waiter_returns_at_its_own_threshold() {
    check(2, || {
        let counter = leak(Counter::new());
        let _ = [1, 2].map(|threshold| {
            spawn(move || assert!(counter.wait(threshold, &Sleeper::default(), None).unwrap() >= threshold))
        });
        counter.add(1);
        counter.add(1);
    });
}

#[test]
fn an_error_releases_every_waiter() {
    check(2, || {
        let counter = leak(Counter::new());
        let _ = [5, 6].map(|threshold| {
            spawn(move || {
                let check = || counter.check(threshold, 0);
                let result = counter.watchers().block_until(threshold, &Sleeper::default(), None, check);
                assert_eq!(result, Some(Err(WaitError::Failed)));
            })
        });
        counter.add_errors(1);
    });
}

#[test]
fn a_threshold_met_before_an_error_wins() {
    check(3, || {
        let counter = leak(Counter::new());
        spawn(|| (counter.add(1), counter.add_errors(1)));
        assert!(matches!(counter.check(1, 0), None | Some(Ok(1))));
    });
}

#[test]
fn arming_survives_the_rise_of_the_lowest_threshold() {
    check(3, || {
        let (counter, sleeper) = (leak(Counter::new()), Sleeper::default());
        let [low, high] = [Waker::noop(), &sleeper.waker()].map(|waker| Registration::new(counter, waker).unwrap());
        low.arm(1);
        let adder = spawn(|| counter.add(1));
        high.arm(3);
        assert!(adder.join().unwrap());
        assert!(!counter.add(1) && !sleeper.is_raised(), "an add below the threshold woke the waiter");
        assert!(counter.add(1) && sleeper.is_raised());
    });
}

#[test]
fn waiters_that_grow_the_list_together_are_all_woken() {
    check(2, || {
        let counter = leak(Counter::new().with_spares(leak([WatchBlock::new(), WatchBlock::new()])));
        (0..2).for_each(|_| std::mem::forget(Registration::new(counter, Waker::noop())));
        let join = move || {
            let sleeper = Sleeper::default();
            let registration = Registration::new(counter, &sleeper.waker()).unwrap();
            registration.arm(1);
            (sleeper, registration)
        };
        let other = spawn(join);
        let both = [join(), other.join().unwrap()];
        counter.add(1);
        assert!(both.iter().all(|(sleeper, _)| sleeper.is_raised()));
    });
}

#[test]
fn a_count_publishes_the_work_that_it_counts() {
    check(3, || {
        let (counter, result) = (leak(Counter::new()), leak(Cell::new(0)));
        spawn(|| (result.set(7), counter.add(1)));
        counter.wait(1, &Sleeper::default(), None).unwrap();
        assert_eq!(result.get(), 7);
    });
}

#[test]
fn a_set_wakes_a_waiter() {
    check(3, || {
        let counter = leak(Counter::new());
        spawn(|| counter.set(5));
        assert_eq!(counter.wait(5, &Sleeper::default(), None), Ok(5));
    });
}
