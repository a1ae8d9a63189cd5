//! Marking against polling, sleeping and removal: a ready member is never missed.

use std::ops::ControlFlow;

use ringfab_core::{Counter, ReadyMap, Registration, Signal, StaticPollSet, StaticQueue, StaticWaitSet};

use crate::support::{Item, Sleeper, check, leak, spawn};

type Queue = StaticQueue<Item, 2>;

fn poll(set: &StaticPollSet<2>) -> Vec<u64> {
    let mut contexts = [0; 2];
    let count = set.poll(&mut contexts);
    contexts[..count].to_vec()
}

#[test]
fn a_push_outlives_the_clearing_of_a_stale_mark() {
    check(3, || {
        let (set, queue) = (leak(StaticPollSet::new()), leak(Queue::new()));
        set.add(queue, 1).unwrap();
        queue.push(Item(1)).unwrap();
        queue.pop();
        let producer = spawn(|| queue.push(Item(2)).unwrap());
        poll(set);
        producer.join().unwrap();
        assert_eq!(poll(set), [1]);
    });
}

#[test]
fn an_add_outlives_the_clearing_of_the_summary() {
    check(3, || {
        let (set, counter) = (leak(StaticPollSet::new()), leak(Counter::new()));
        set.add(counter, 1).unwrap();
        counter.add(1);
        assert_eq!(poll(set), [1]);
        let adder = spawn(|| counter.add(1));
        let early = poll(set);
        adder.join().unwrap();
        assert_eq!([early, poll(set)].concat(), [1]);
    });
}

#[test]
fn an_add_that_finds_its_mark_set_is_seen_or_reported_again() {
    check(3, || {
        let (set, counter) = (leak(StaticPollSet::new()), leak(Counter::new()));
        set.add(counter, 1).unwrap();
        counter.add(1);
        let adder = spawn(|| counter.add(1));
        assert_eq!(poll(set), [1]);
        let seen = counter.value();
        adder.join().unwrap();
        assert!(seen == 2 || poll(set) == [1]);
    });
}

#[test]
fn a_finished_add_is_never_hidden_by_an_unfinished_one() {
    check(3, || {
        let (set, counter) = (leak(StaticPollSet::new()), leak(Counter::new()));
        set.add(counter, 1).unwrap();
        spawn(|| counter.add(1));
        counter.add(1);
        assert_eq!(poll(set), [1]);
    });
}

#[test]
fn a_member_wakes_the_sets_sleeper() {
    check(3, || {
        let (set, queue) = (leak(StaticPollSet::<2>::new()), leak(Queue::new()));
        set.add(queue, 1).unwrap();
        spawn(|| queue.push(Item(1)).unwrap());
        assert_eq!(set.wait(&mut [0], &Sleeper::default(), None), Ok(1));
    });
}

#[test]
fn try_wait_refuses_or_the_signal_fires() {
    check(3, || {
        let (set, counter, sleeper) = (leak(StaticWaitSet::<1>::new()), leak(Counter::new()), Sleeper::default());
        set.add(counter).unwrap();
        let registration = Registration::new(set as &StaticWaitSet<1>, &sleeper.waker()).unwrap();
        let adder = spawn(|| counter.add(1));
        let may_sleep = registration.try_wait();
        adder.join().unwrap();
        assert!(!may_sleep || sleeper.is_raised());
    });
}

#[test]
fn joining_races_a_push() {
    check(3, || {
        let (set, queue) = (leak(StaticPollSet::new()), leak(Queue::new()));
        let producer = spawn(|| queue.push(Item(1)).unwrap());
        set.add(queue, 1).unwrap();
        producer.join().unwrap();
        assert_eq!(poll(set), [1]);
    });
}

#[test]
fn a_member_moves_to_another_set_while_it_is_marking() {
    check(3, || {
        let ([old, new], queue) = ([0; 2].map(|_| leak(StaticPollSet::new())), leak(Queue::new()));
        old.add(queue, 1).unwrap();
        let producer = spawn(|| queue.push(Item(1)).unwrap());
        old.remove(queue).unwrap();
        new.add(queue, 2).unwrap();
        producer.join().unwrap();
        assert_eq!((poll(old), poll(new)), (vec![], vec![2]));
    });
}

#[test]
fn a_slot_changes_hands_under_a_poll() {
    check(3, || {
        let (set, [old, new]) = (leak(StaticPollSet::new()), [0; 2].map(|_| leak(Counter::new())));
        let _ = [old, new].map(|counter| counter.add(1));
        set.add(old, 1).unwrap();
        let poller = spawn(|| poll(set));
        set.remove(old).unwrap();
        set.add(new, 2).unwrap();
        let (early, late) = (poller.join().unwrap(), poll(set));
        assert!(early.contains(&2) || late == [2], "{early:?} {late:?}");
        assert!(!late.contains(&1));
    });
}

#[test]
fn a_mark_in_another_word_outlives_the_clearing_of_its_group() {
    const BITS: usize = usize::BITS as usize;
    check(3, || {
        // With more words than the summary has bits, two words share each.
        let map = leak(ReadyMap::<{ BITS + 1 }>::new());
        let [gone, idle, busy] = [(); 3].map(|()| leak(Counter::new()));
        let marks = || {
            let mut count = 0;
            map.scan(|_| {
                count += 1;
                ControlFlow::Continue(())
            });
            count
        };
        // This leaves the group's bit set, with no mark under it.
        let first = map.link(0, gone, 0).unwrap();
        gone.add(1);
        map.unlink(first, gone);
        let _members = [map.link(0, idle, 1).unwrap(), map.link(BITS, busy, 1).unwrap()];
        let adder = spawn(|| busy.add(1));
        marks();
        adder.join().unwrap();
        assert_eq!(marks(), 1);
    });
}
