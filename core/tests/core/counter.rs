use std::cell::RefCell;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::task::{Poll, Waker};

use proptest::prelude::*;
use ringfab_core::{
    Clock, Counter, Raise, Registration, Threshold, Trigger, TriggerError, WaitError, WatchBlock, WatchError,
};

use crate::support::{Script, Wakes, leak, seeded};

#[test]
fn a_wait_that_stays_short_runs_its_full_length_in_one_sleep() {
    let counter = Counter::new();
    counter.add_errors(1);
    let signal = Script::new(|_| assert!(!counter.add(1)));
    assert_eq!(counter.wait(1_000, &signal, Some(500)), Err(WaitError::TimedOut));
    assert_eq!((signal.now(), signal.sleeps.get(), counter.errors()), (500, 1, 1));
}

#[test]
fn any_change_of_the_errors_ends_a_wait_and_a_set_can_meet_it() {
    let counter = Counter::new();
    let signal = Script::new(|now| match now {
        1 => assert!(!counter.add_errors(0) && !counter.set_errors(0)),
        2 => assert!(counter.add_errors(3)),
        3 => assert!(counter.set_errors(0)),
        4 => assert!(!counter.set(u64::MAX - 1)),
        _ => assert!(counter.set(u64::MAX)),
    });
    let ends = [0; 3].map(|_| (counter.wait(u64::MAX, &signal, None), signal.now()));
    assert_eq!(ends, [(Err(WaitError::Failed), 2), (Err(WaitError::Failed), 3), (Ok(u64::MAX), 5)]);
}

#[test]
fn a_hundred_waiters_are_each_woken_once_at_their_threshold() {
    let spares = leak([const { WatchBlock::new() }; 24]);
    // The second counter needs the blocks that the first gave back.
    for _ in 0..2 {
        let (counter, wakes) = (Counter::new().with_spares(spares), Wakes::new());
        let mut waits: Vec<_> = (1..=100).rev().map(|threshold| Box::pin(counter.wait_async(threshold))).collect();
        assert!(waits.iter_mut().all(|wait| wakes.poll(wait.as_mut()).is_pending()));
        assert_eq!(Registration::new(&counter, Waker::noop()).err(), Some(WatchError::TooManyWatchers));
        for value in 1..=100 {
            counter.add(1);
            assert_eq!(wakes.count() as u64, value);
            assert_eq!(wakes.poll(waits.pop().unwrap().as_mut()), Poll::Ready(Ok(value)));
        }
        assert_eq!(Arc::strong_count(&wakes), 1);
    }
}

#[test]
fn waiters_with_no_place_still_finish() {
    let (counter, wakes) = (Counter::new(), Wakes::new());
    let _others: Vec<_> = std::iter::from_fn(|| Registration::new(&counter, Waker::noop()).ok()).collect();
    assert!(wakes.poll(pin!(counter.wait_async(1))).is_pending());
    assert_eq!(wakes.count(), 1);
    assert_eq!(counter.wait(3, &Script::new(|_| _ = counter.add(1)), None), Ok(3));
}

#[test]
fn a_forgotten_future_keeps_only_its_place() {
    let (counter, wakes) = (Counter::new(), Wakes::new());
    let mut future = counter.wait_async(1);
    assert!(wakes.poll(Pin::new(&mut future)).is_pending());
    std::mem::forget(future);
    let moved = Box::new(counter);
    assert!(moved.add(1));
    drop(moved);
    assert_eq!((wakes.count(), Arc::strong_count(&wakes)), (1, 1));
}

#[test]
fn a_static_can_be_woken_until_it_is_disarmed() {
    struct Line(AtomicU32);
    impl Raise for Line {
        fn raise(&self) {
            self.0.fetch_add(1, Relaxed);
        }
    }
    static LINE: Line = Line(AtomicU32::new(0));
    let counter = Counter::new();
    let registration = Registration::new(&counter, &LINE.to_waker()).unwrap();
    registration.arm(0);
    assert!(counter.add(1) && !counter.add(1));
    registration.arm(0);
    registration.disarm();
    assert_eq!((counter.add(1), LINE.0.load(Relaxed)), (false, 1));
}

thread_local!(static FIRED: RefCell<Vec<u64>> = const { RefCell::new(Vec::new()) });

fn record(context: u64) {
    FIRED.with_borrow_mut(|fired| fired.push(context));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn triggers_behave_as_a_sorted_list(calls in prop::collection::vec((0..8u8, 0..12u64, 0..8usize), 0..100)) {
        let (counter, triggers) = (Counter::new(), leak([const { Trigger::new(record) }; 8]));
        let mut model: Vec<(u64, bool, usize)> = Vec::new();
        for (call, amount, which) in calls {
            let pending = model.iter().position(|entry| entry.2 == which);
            match call {
                0..4 => {
                    let (count, with_errors) = ((counter.value() + amount).saturating_sub(1), call == 0);
                    let threshold = if with_errors { Threshold::Outcomes(count) } else { Threshold::Successes(count) };
                    let submitted = counter.submit(&triggers[which], threshold, which as u64);
                    prop_assert_eq!(submitted.err(), pending.map(|_| TriggerError::InUse));
                    model.extend(submitted.map(|()| (count, with_errors, which)));
                    model.sort_by_key(|entry| entry.0);
                }
                4 => _ = counter.add(amount),
                5 => _ = counter.add_errors(amount / 4),
                6 => _ = counter.set(amount),
                _ => prop_assert_eq!(counter.cancel(&triggers[which]), pending.map(|at| model.remove(at)).is_some()),
            }
            let due = model.extract_if(.., |entry| counter.value() + u64::from(entry.1) * counter.errors() >= entry.0);
            prop_assert_eq!(FIRED.take(), due.map(|entry| entry.2 as u64).collect::<Vec<_>>());
        }
        drop(counter);
        prop_assert!(triggers.iter().all(Trigger::is_idle));
    }
}

#[test]
fn an_action_may_add_and_submit_itself_without_recursion() {
    static COUNTER: Counter = Counter::new();
    static CHAIN: Trigger = Trigger::new(|step| {
        if step < 100_000 {
            COUNTER.submit(&CHAIN, Threshold::Successes(step + 1), step + 1).unwrap();
            COUNTER.add(1);
        }
    });
    COUNTER.submit(&CHAIN, Threshold::Successes(1), 1).unwrap();
    COUNTER.add(1);
    assert_eq!((COUNTER.value(), CHAIN.is_idle()), (100_000, true));
}
