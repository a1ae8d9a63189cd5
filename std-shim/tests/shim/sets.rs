use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use ringfab_core::{Counter, WaitError, WatchError};
use ringfab_std::{FutexSignal, PollSet, counter, queue};

use crate::{Event, after_ms, with_watchdog};

fn poll(set: &PollSet, room: usize) -> Vec<u64> {
    let mut contexts = Vec::new();
    assert_eq!(set.poll_with(room, |context| contexts.push(context)), contexts.len());
    contexts
}

#[test]
fn a_full_set_reports_just_the_ready_and_in_turn() {
    let set = PollSet::new();
    let counters: Vec<Arc<Counter>> = (0..PollSet::CAPACITY).map(|_| Arc::new(counter())).collect();
    (0..).zip(&counters).for_each(|(context, counter)| set.add(counter.clone(), context).unwrap());
    assert_eq!(set.add(Arc::new(counter()), 0), Err(WatchError::SetFull));
    let busy = [0, 63, 64, 1_023, 1_024, 40_000, 65_535];
    for expected in busy.into_iter().cycle().take(21) {
        busy.into_iter().for_each(|index| _ = counters[index as usize].add(1));
        assert_eq!(poll(&set, 1), [expected]);
    }
    assert_eq!([poll(&set, 100), poll(&set, 100)], [&busy[..6], &[]]);
    set.remove(&*counters[64]).unwrap();
    counters[64].add(1);
    set.add(Arc::new(counter()), 0).unwrap();
    assert_eq!((poll(&set, 100), set.len()), (vec![], PollSet::CAPACITY));
}

#[test]
fn a_member_is_in_many_sets_which_keep_it_alive() {
    let (queue, sets) = (Arc::new(queue::<Event>(2).unwrap()), [0; 30].map(|_| PollSet::new()));
    (0..).zip(&sets).for_each(|(context, set)| set.add_at(queue.clone(), context, 2).unwrap());
    assert_eq!(sets[0].add(queue.clone(), 0), Err(WatchError::AlreadyMember));
    queue.push(Ok(0)).unwrap();
    sets[5].set_threshold(&*queue, 1).unwrap();
    assert_eq!(sets.iter().flat_map(|set| poll(set, 2)).collect::<Vec<_>>(), [5]);
    queue.push(Ok(0)).unwrap();
    let weak = Arc::downgrade(&queue);
    drop(queue);
    assert!(sets.iter().flat_map(|set| poll(set, 2)).eq(0..30));
    drop(sets);
    assert_eq!(weak.strong_count(), 0);
}

#[test]
fn sets_and_members_come_and_go_while_a_producer_runs() {
    with_watchdog(|| {
        let (busy, stop) = (Arc::new(counter()), AtomicBool::new(false));
        thread::scope(|scope| {
            scope.spawn(|| {
                while !stop.load(Relaxed) {
                    (0..100).for_each(|_| _ = busy.add(1));
                    thread::yield_now();
                }
            });
            for round in 0..300 {
                let (set, mut contexts) = (PollSet::new(), [0]);
                set.add(busy.clone(), round).unwrap();
                (0..2).for_each(|_| assert_eq!((set.wait(&mut contexts, None), contexts), (Ok(1), [round])));
                if round % 2 == 0 {
                    set.remove(&*busy).unwrap();
                    assert_eq!(set.wait(&mut contexts, after_ms(0)), Err(WaitError::TimedOut));
                }
            }
            stop.store(true, Relaxed);
        });
    });
}

#[test]
fn a_nested_wait_gets_a_signal_of_its_own() {
    use ringfab_core::Signal;
    FutexSignal::with_local(|outer| FutexSignal::with_local(|inner| assert!(!outer.waker().will_wake(&inner.waker()))));
}
