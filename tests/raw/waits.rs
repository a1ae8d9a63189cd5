use std::os::unix::thread::JoinHandleExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Poll;
use std::thread;
use std::time::{Duration, Instant};

use ringfab::raw::hooks::Stats;
use ringfab::raw::{
    Addr, Completion, CompletionFlags, Fault, Flags, Operation, Progress, ReadError, Transport, WaitError, WaitSet,
};

use crate::support::*;

const ROUNDS: u64 = 1_000;

#[test]
fn each_way_of_waiting_survives_round_trips_with_random_delays() {
    on_each_transport(|transport| {
        let (near, far) = (Station::open(sleepy(transport)), Station::open(sleepy(transport)));
        let (to_far, to_near) = (near.address_of(&far), far.address_of(&near));
        let play = |own: &Station, peer, serves: bool| {
            let (poll_set, wait_set) = (own.domain.poll_set().unwrap(), WaitSet::new());
            poll_set.add(&own.queue, 9).unwrap();
            wait_set.add(&own.queue).unwrap();
            let mut seed = u64::from(serves);
            for round in 1..=ROUNDS {
                own.expect(round);
                if !serves {
                    own.nudge(peer);
                }
                match round % 5 {
                    0 => own.queue.wait(1, None).unwrap(),
                    1 => own.received.wait(round, None).unwrap(),
                    2 => assert_eq!(poll_set.wait(&mut [0; 2], None), Ok(1)),
                    3 => wait_set.wait(None).unwrap(),
                    _ => {
                        while own.queue.read_with(0, |_, _| {}).is_err() {
                            assert!(!own.queue.try_wait() || fires(own.queue.fd().unwrap(), PATIENCE));
                        }
                    }
                }
                assert_eq!(own.queue.read().map(|entry| entry.context), Some(round));
                jitter(&mut seed);
                if serves {
                    own.nudge(peer);
                }
            }
        };
        thread::scope(|scope| {
            scope.spawn(|| play(&far, to_near, true));
            play(&near, to_far, false);
        });
    });
}

#[test]
fn threads_that_sleep_on_one_domain_take_none_of_each_others_wake_ups() {
    on_each_transport(|transport| {
        let (near, far) = (sleepy(transport).open().unwrap(), sleepy(transport).open().unwrap());
        thread::scope(|scope| {
            for mut seed in 0..3 {
                let (client, server) = (Station::on(&near), Station::on(&far));
                let peer = client.address_of(&server);
                scope.spawn(move || {
                    for round in 0..ROUNDS / 2 {
                        server.expect(round);
                        let source = server.next().source;
                        server.nudge(source);
                    }
                });
                scope.spawn(move || {
                    for round in 0..ROUNDS / 2 {
                        client.expect(round);
                        client.nudge(peer);
                        jitter(&mut seed);
                        assert_eq!(client.next().context, round);
                    }
                });
            }
        });
    });
}

#[test]
fn a_sleeper_still_wakes_after_another_thread_took_input_and_left() {
    on_each_transport(|transport| {
        let (sender, receiver) = (Station::open(builder(transport)), Station::open(sleepy(transport)));
        let peer = link(&sender, &receiver);
        let mut seed = 1;
        for total in (3..600).step_by(2) {
            (0..2).for_each(|context| receiver.expect(context));
            thread::scope(|scope| {
                scope.spawn(|| receiver.received.wait(total, None).unwrap());
                jitter(&mut seed);
                sender.nudge(peer);
                while receiver.queue.read().is_none() {}
                sender.nudge(peer);
            });
            receiver.next();
        }
    });
}

#[test]
fn a_burst_that_is_posted_beside_a_sleeper_leaves() {
    on_each_transport(|transport| {
        let (sender, receiver) = (Station::open(sleepy(transport)), Station::open(sleepy(transport)));
        let peer = link(&sender, &receiver);
        let stop = sender.domain.counter().unwrap();
        thread::scope(|scope| {
            scope.spawn(|| stop.wait(1, None).unwrap());
            thread::sleep(BRIEFLY);
            let mut operation = Operation::new(peer, 0);
            operation.flags = Flags::MORE;
            for context in 0..10 {
                receiver.expect(context);
                // SAFETY: no memory is lent.
                unsafe { sender.endpoint.send(&operation, &[]) }.unwrap();
            }
            receiver.received.wait(11, None).unwrap();
            stop.add(1);
        });
    });
}

#[test]
fn idle_waiters_do_not_wake_and_adds_below_their_thresholds_wake_none() {
    on_each_transport(|transport| {
        let station = Station::open(builder(transport).hook(Stats::new()).progress(Progress::Automatic));
        link(&Station::open(builder(transport)), &station);
        let (counter, wake_ups) = (station.domain.counter().unwrap(), || station.domain.stats().unwrap().wake_ups);
        thread::scope(|scope| {
            for threshold in 101..=108 {
                let counter = &counter;
                scope.spawn(move || counter.wait(threshold, None).unwrap());
            }
            // The peer's departure and the threads' start are still being dealt with.
            let mut before = u64::MAX;
            while std::mem::replace(&mut before, wake_ups()) != before {
                thread::sleep(3 * BRIEFLY);
            }
            (0..100).for_each(|_| counter.add(1));
            thread::sleep(3 * BRIEFLY);
            let after = wake_ups();
            (0..8).for_each(|_| counter.add(1));
            assert_eq!(after, before);
        });
    });
}

#[test]
fn a_signal_is_remembered_ends_every_wait_and_is_used_up() {
    watched(|| {
        let queue = builder(Transport::Tcp).open().unwrap().completion_queue(0).unwrap();
        queue.signal();
        assert_eq!(queue.wait(1, None), Err(WaitError::Signaled));
        thread::scope(|scope| {
            let waiters = [(); 3].map(|()| scope.spawn(|| queue.wait_read_with(1, 1, None, |_, _| {})));
            while !waiters.iter().all(|waiter| waiter.is_finished()) {
                thread::sleep(BRIEFLY);
                queue.signaler().signal();
            }
            waiters.into_iter().for_each(|waiter| assert_eq!(waiter.join().unwrap(), Err(WaitError::Signaled)));
        });
        _ = queue.wait(1, Duration::ZERO);
        let start = Instant::now();
        assert_eq!(queue.wait(1, BRIEFLY), Err(WaitError::TimedOut));
        assert!(start.elapsed() >= BRIEFLY);
    });
}

#[test]
fn interruptions_neither_end_a_wait_nor_move_its_deadline() {
    extern "C" fn ignore(_: libc::c_int) {}
    watched(|| {
        // SAFETY: the handler does nothing.
        unsafe { libc::signal(libc::SIGUSR1, ignore as extern "C" fn(_) as libc::sighandler_t) };
        let waiter = thread::spawn(|| {
            let (station, start) = (Station::open(builder(Transport::Tcp)), Instant::now());
            assert_eq!(station.received.wait(1, 3 * BRIEFLY), Err(WaitError::TimedOut));
            assert!(start.elapsed() >= 3 * BRIEFLY);
        });
        // A deadline that moved with each interruption would never come.
        while !waiter.is_finished() {
            // SAFETY: the thread has not been joined.
            unsafe { libc::pthread_kill(waiter.as_pthread_t(), libc::SIGUSR1) };
            thread::sleep(Duration::from_millis(1));
        }
        waiter.join().unwrap();
    });
}

#[test]
fn a_new_failure_ends_a_counter_wait_and_an_old_one_does_not() {
    watched(|| {
        let counter = builder(Transport::Tcp).open().unwrap().counter().unwrap();
        counter.add_errors(1);
        assert_eq!(counter.wait(1, BRIEFLY), Err(WaitError::TimedOut));
        thread::scope(|scope| {
            let waiter = scope.spawn(|| counter.wait(1, None));
            while !waiter.is_finished() {
                counter.add_errors(1);
                thread::sleep(BRIEFLY);
            }
            assert_eq!(waiter.join().unwrap(), Err(WaitError::CounterFailed));
        });
    });
}

#[test]
fn a_threshold_holds_a_read_back_until_it_is_met_or_the_time_is_up_or_a_failure_comes() {
    watched(|| {
        let station = Station::open(builder(Transport::Tcp));
        let (queue, done) = (&station.queue, Completion::new(1, CompletionFlags::SEND));
        assert!(queue.write(&done) && queue.write(&done));
        assert_eq!(queue.wait(3, BRIEFLY), Err(WaitError::TimedOut));
        assert_eq!(queue.wait_read_with(8, 3, BRIEFLY, |_, _| {}), Ok(Ok(2)));

        assert!(queue.write(&done));
        station.expect(5);
        assert!(station.endpoint.cancel(5));
        assert_eq!(queue.read_failure(), None);
        assert_eq!(queue.wait_read_with(8, 8, None, |_, _| {}), Ok(Ok(1)));
        assert_eq!(queue.read_with(8, |_, _| {}), Err(ReadError::ErrorPending));
        assert_eq!(queue.read_failure().map(|entry| (entry.context, entry.fault)), Some((5, Some(Fault::Canceled))));
    });
}

#[test]
fn a_queue_of_four_serves_a_thousand_receives() {
    on_each_transport(|transport| {
        let receiver =
            Station::with_queue(builder(transport).open_single_owner().unwrap().completion_queue(4).unwrap());
        let sender = Station::open(builder(transport).progress(Progress::Automatic));
        let peer = link(&sender, &receiver);
        (0..1_000).for_each(|context| receiver.expect(context));
        thread::scope(|scope| {
            scope.spawn(|| (0..1_000).for_each(|_| sender.nudge(peer)));
            while receiver.domain.traffic(transport).received < 1_001 {
                receiver.domain.progress();
            }
        });
        assert_eq!(receiver.queue.capacity(), 4);
        (0..1_000).for_each(|context| assert_eq!(receiver.next().context, context));
    });
}

#[test]
fn automatic_progress_receives_while_nobody_calls() {
    on_each_transport(|transport| {
        let domain = builder(transport).progress(Progress::Automatic).open().unwrap();
        let (arrived, arrivals) = std::sync::mpsc::channel();
        let router = Arc::new(move |entry: &Completion, _: &mut dyn FnMut(&Completion) -> bool| {
            arrived.send(entry.context).is_ok()
        });
        let receiver = Station::with_queue(domain.routed_queue(0, router).unwrap());
        let sender = Station::open(builder(transport).progress(Progress::Automatic));
        let (peer, mut seed) = (sender.address_of(&receiver), 3);
        for context in 0..200 {
            receiver.expect(context);
            sender.nudge(peer);
            assert_eq!(arrivals.recv(), Ok(context));
            jitter(&mut seed);
        }
        assert_eq!(receiver.queue.read(), None);
    });
}

#[test]
fn a_waker_ends_block_on_from_another_thread() {
    watched(|| {
        let (domain, is_done) = (sleepy(Transport::Tcp).open().unwrap(), Arc::new(AtomicBool::new(false)));
        let outcome = domain.block_on(None, |context| {
            if is_done.load(Ordering::Acquire) {
                return Poll::Ready(7);
            }
            let (waker, is_done) = (context.waker().clone(), is_done.clone());
            thread::spawn(move || {
                thread::sleep(BRIEFLY);
                is_done.store(true, Ordering::Release);
                waker.wake();
            });
            Poll::Pending
        });
        assert_eq!(outcome, Ok(7));
    });
}

#[test]
fn a_poll_set_names_what_is_ready_in_any_domain() {
    watched(|| {
        let (home, away) = (Station::open(builder(Transport::Shm)), Station::open(builder(Transport::Shm)));
        let set = home.domain.poll_set().unwrap();
        set.add_threshold(&home.received, 2, 1).unwrap();
        set.add(&away.queue, 2).unwrap();
        assert!(set.add(&away.queue, 3).is_err());
        let named = || {
            let mut ready = [0; 4];
            let count = set.poll(&mut ready);
            ready[..count].to_vec()
        };
        home.received.add(1);
        assert_eq!(named(), []);
        home.received.add(1);
        assert_eq!((named(), named()), (vec![1], vec![]));

        away.expect(0);
        home.nudge(home.address_of(&away));
        assert_eq!(set.wait(&mut [0], None), Ok(1));
        assert_eq!((named(), named()), (vec![2], vec![2]));
        assert_ne!(away.next().source, Addr::ANY);
        assert_eq!(named(), []);
    });
}
