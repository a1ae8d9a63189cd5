use std::pin::pin;
use std::task::Poll;

use ringfab_core::{
    Clock, Counter, PollSet, Registration, StaticPollSet, StaticQueue, StaticWaitSet, WaitError, WaitSet, WatchError,
};

use crate::support::{Script, Wakes, leak};

type Events = StaticQueue<Result<(), ()>, 4>;

fn poll(set: &PollSet, room: usize) -> Vec<u64> {
    let mut contexts = vec![0; room];
    let count = set.poll(&mut contexts);
    contexts.truncate(count);
    contexts
}

#[test]
fn a_queue_is_reported_while_it_holds_something_and_a_counter_once_per_change() {
    let (set, queue, counter) = (leak(StaticPollSet::<2>::new()), leak(Events::new()), leak(Counter::new()));
    queue.push(Err(())).unwrap();
    set.add(queue, 1).unwrap();
    set.add(counter, 2).unwrap();
    assert_eq!(poll(set, 4), [1]);
    let changes: [fn(&Counter, u64) -> bool; 4] =
        [Counter::add, Counter::add_errors, Counter::set, Counter::set_errors];
    for change in changes {
        change(counter, 1);
        change(counter, 5);
        assert!(set.is_ready() && poll(set, 0).is_empty());
        assert_eq!([poll(set, 4), poll(set, 4)], [vec![1, 2], vec![1]]);
    }
    queue.pop();
    assert!(!set.is_ready() && poll(set, 4).is_empty());
}

#[test]
fn a_threshold_holds_back_all_but_errors() {
    let (set, queue, counter) = (leak(StaticPollSet::<2>::new()), leak(Events::new()), leak(Counter::new()));
    set.add_at(queue, 1, 2).unwrap();
    set.add_at(counter, 2, 2).unwrap();
    for expected in [vec![], vec![1, 2]] {
        queue.push(Ok(())).unwrap();
        counter.add(1);
        assert_eq!(poll(set, 4), expected);
    }
    set.set_threshold(queue, 4).unwrap();
    set.set_threshold(counter, 9).unwrap();
    counter.add(1);
    assert_eq!(poll(set, 4), []);
    queue.push(Err(())).unwrap();
    counter.add_errors(1);
    assert_eq!(poll(set, 4), [1, 2]);
    set.set_threshold(counter, 3).unwrap();
    assert_eq!(poll(set, 4), [1, 2]);
}

#[test]
fn busy_members_take_turns() {
    let set = leak(StaticPollSet::<200>::new());
    for context in 0..200 {
        let queue = leak(Events::new());
        set.add(queue, context).unwrap();
        (context % 2 == 1).then(|| queue.push(Ok(())).unwrap());
    }
    let seen = (0..100).flat_map(|_| poll(set, 3));
    assert!(seen.eq((1..200).step_by(2).cycle().take(300)));
}

#[test]
fn a_member_can_be_in_several_sets_and_refusals_say_why() {
    let (sets, counter) = (leak([const { StaticPollSet::<1>::new() }; 5]), leak(Counter::new()));
    (0..4).for_each(|index| sets[index].add(counter, index as u64).unwrap());
    assert_eq!(sets[0].add(counter, 0), Err(WatchError::AlreadyMember));
    assert_eq!(sets[0].add(leak(Counter::new()), 0), Err(WatchError::SetFull));
    assert_eq!(sets[4].add(counter, 4), Err(WatchError::TooManyWatchers));
    assert_eq!(sets[4].remove(counter), Err(WatchError::NotMember));
    counter.add(1);
    sets[0].remove(counter).unwrap();
    sets[0].add(leak(Counter::new()), 9).unwrap();
    sets[4].add(counter, 4).unwrap();
    assert_eq!(sets.iter().flat_map(|set| poll(set, 1)).collect::<Vec<_>>(), [1, 2, 3, 4]);
}

#[test]
fn a_poll_set_can_be_slept_on_and_awaited() {
    let (set, counter, wakes) = (leak(StaticPollSet::<1>::new()), leak(Counter::new()), Wakes::new());
    set.add_at(counter, 7, 5).unwrap();
    let (signal, mut contexts) = (Script::new(|_| _ = counter.add(1)), [0]);
    assert_eq!(set.wait(&mut contexts, &signal, Some(2)), Err(WaitError::TimedOut));
    assert_eq!((set.wait(&mut contexts, &signal, None), contexts, signal.now()), (Ok(1), [7], 5));
    let mut wait = pin!(set.wait_async(&mut contexts));
    assert!(wakes.poll(wait.as_mut()).is_pending());
    counter.add(1);
    assert_eq!((wakes.count(), wakes.poll(wait)), (1, Poll::Ready(1)));
}

#[test]
fn try_wait_refuses_until_the_work_is_done() {
    let set: &'static WaitSet = leak(StaticWaitSet::<2>::new());
    let (queue, counter, wakes) = (leak(Events::new()), leak(Counter::new()), Wakes::new());
    set.add(queue).unwrap();
    set.add(counter).unwrap();
    let registration = Registration::new(set, &wakes.clone().into()).unwrap();
    assert!(registration.try_wait());
    queue.push(Ok(())).unwrap();
    counter.add(1);
    assert_eq!(wakes.count(), 1);
    assert!(!registration.try_wait() && !registration.try_wait());
    assert!(wakes.poll(pin!(set.wait_async())).is_ready());
    queue.pop();
    assert!(registration.try_wait());
    assert_eq!(set.wait(&Script::new(|_| _ = counter.add(1)), None), Ok(()));
    set.remove(counter).unwrap();
    assert_eq!(set.wait(&Script::new(|_| _ = counter.add(1)), Some(9)), Err(WaitError::TimedOut));
}
