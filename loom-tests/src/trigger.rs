//! Triggers against adds: each fires once, and in order.

use std::cell::RefCell;

use ringfab_core::{Counter, Threshold, Trigger};

use crate::support::{check, leak, spawn};

// Loom runs all the threads of a model on one real thread.
std::thread_local!(static FIRED: RefCell<Vec<u64>> = const { RefCell::new(Vec::new()) });

fn trigger() -> &'static Trigger {
    leak(Trigger::new(|context| FIRED.with_borrow_mut(|fired| fired.push(context))))
}

#[test]
fn a_submission_that_races_the_add_fires_once() {
    check(3, || {
        let counter = leak(Counter::new());
        let adder = spawn(|| counter.add(1));
        counter.submit(trigger(), Threshold::Successes(1), 1).unwrap();
        adder.join().unwrap();
        assert_eq!(FIRED.take(), [1]);
    });
}

#[test]
fn racing_adds_fire_in_threshold_order() {
    check(3, || {
        let counter = leak(Counter::new());
        for (threshold, context) in [(2, 2), (1, 1), (2, 3)] {
            counter.submit(trigger(), Threshold::Successes(threshold), context).unwrap();
        }
        let adder = spawn(|| counter.add(1));
        counter.add(1);
        adder.join().unwrap();
        assert_eq!(FIRED.take(), [1, 2, 3]);
    });
}

#[test]
fn a_trigger_left_for_the_runner_keeps_its_place() {
    check(3, || {
        let counter = leak(Counter::new());
        counter.submit(trigger(), Threshold::Successes(2), 2).unwrap();
        let runner = spawn(|| counter.submit(trigger(), Threshold::Successes(9), 9).unwrap());
        counter.submit(trigger(), Threshold::Successes(1), 1).unwrap();
        counter.add(2);
        runner.join().unwrap();
        assert_eq!(FIRED.take(), [1, 2]);
    });
}

#[test]
fn a_success_and_an_error_together_meet_a_threshold_of_outcomes() {
    check(3, || {
        let counter = leak(Counter::new());
        counter.submit(trigger(), Threshold::Outcomes(2), 1).unwrap();
        let failing = spawn(|| counter.add_errors(1));
        counter.add(1);
        failing.join().unwrap();
        assert_eq!(FIRED.take(), [1]);
    });
}

#[test]
fn a_trigger_is_canceled_or_fires_but_not_both() {
    check(3, || {
        let (counter, trigger) = (leak(Counter::new()), trigger());
        counter.submit(trigger, Threshold::Successes(1), 1).unwrap();
        let adder = spawn(|| counter.add(1));
        let canceled = counter.cancel(trigger);
        adder.join().unwrap();
        assert_eq!(FIRED.take().len(), usize::from(!canceled));
        assert!(trigger.is_idle());
    });
}

#[test]
fn a_cancel_that_overtakes_the_submission_frees_the_trigger() {
    check(3, || {
        let (counter, late) = (leak(Counter::new()), trigger());
        counter.submit(trigger(), Threshold::Successes(1), 1).unwrap();
        let canceler = spawn(|| counter.cancel(late));
        counter.submit(late, Threshold::Successes(2), 2).unwrap();
        assert_eq!(canceler.join().unwrap(), late.is_idle());
    });
}

#[test]
fn a_trigger_may_go_to_a_second_counter_while_it_fires() {
    check(3, || {
        let (first, second, trigger) = (leak(Counter::new()), leak(Counter::new()), trigger());
        first.submit(trigger, Threshold::Successes(1), 1).unwrap();
        let adder = spawn(|| first.add(1));
        let is_accepted = second.submit(trigger, Threshold::Successes(0), 2).is_ok();
        adder.join().unwrap();
        assert_eq!(FIRED.take().iter().sum::<u64>(), if is_accepted { 3 } else { 1 });
    });
}
