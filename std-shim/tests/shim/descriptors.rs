use std::io::{ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use ringfab_core::Signal;
use ringfab_std::sys::{self, Epoll, EventFd, Interest, TimerFd};
use ringfab_std::{FdSignal, PollSet, WaitFd, WaitSet, counter, queue};

use crate::{Event, after_ms, is_readable, with_watchdog};

#[test]
fn only_try_wait_makes_a_queues_descriptor_quiet() {
    let queue = Arc::new(queue::<Event>(4).unwrap());
    let fd = WaitFd::new(queue.clone()).unwrap();
    for event in [Ok(1), Err(())] {
        assert!(fd.try_wait() && !is_readable(&fd));
        queue.push(event).unwrap();
        assert!(is_readable(&fd));
        queue.pop();
        assert!(is_readable(&fd));
        queue.push(event).unwrap();
        assert!(!fd.try_wait() && !fd.try_wait());
        queue.pop();
    }
    assert!(fd.try_wait());
    queue.signal();
    assert!(is_readable(&fd) && fd.try_wait() && !is_readable(&fd));
    fd.wake();
    assert!(is_readable(&fd));
}

#[test]
fn a_counter_that_moved_refuses_once_and_a_poll_set_until_it_is_polled() {
    let (counter, set) = (Arc::new(counter()), Arc::new(PollSet::new()));
    set.add(counter.clone(), 1).unwrap();
    let (own, sets) = (WaitFd::new(counter.clone()).unwrap(), WaitFd::for_poll_set(set.clone()).unwrap());
    assert!(own.try_wait() && sets.try_wait());
    counter.add_errors(1);
    assert!(is_readable(&own) && is_readable(&sets));
    assert_eq!([own.try_wait(), own.try_wait(), sets.try_wait(), sets.try_wait()], [false, true, false, false]);
    assert_eq!(set.poll(&mut [0]), 1);
    assert!(sets.try_wait() && !is_readable(&own) && !is_readable(&sets));
}

#[test]
fn a_wait_set_shows_foreign_descriptors_through_the_users_epoll() {
    let (set, outer, buffered) = (WaitSet::new().unwrap(), Epoll::new().unwrap(), Arc::new(AtomicBool::new(true)));
    let (mut near, mut far) = UnixStream::pair().unwrap();
    let asked = buffered.clone();
    let key = set.add_fd(&near, Interest::READ, move || !asked.load(Relaxed)).unwrap();
    outer.add(&set, 9, Interest::READ).unwrap();
    assert!(!set.try_wait() && set.wait(after_ms(0)).unwrap());
    buffered.store(false, Relaxed);
    assert!(set.try_wait() && !is_readable(&outer) && !set.wait(after_ms(0)).unwrap());

    far.write_all(b"xy").unwrap();
    let mut events = [sys::Event::EMPTY; 2];
    assert_eq!(outer.ready(&mut events).unwrap().iter().map(|event| event.token()).collect::<Vec<_>>(), [9]);
    near.read_exact(&mut [0]).unwrap();
    assert!(set.try_wait() && is_readable(&outer) && set.wait(after_ms(0)).unwrap());

    set.remove_fd(key).unwrap();
    assert!(set.try_wait() && !is_readable(&outer));
    assert_eq!(set.remove_fd(key).unwrap_err().kind(), ErrorKind::NotFound);
}

#[test]
fn every_thread_in_a_wait_set_wakes_for_a_member_or_a_new_descriptor() {
    with_watchdog(|| {
        let (set, queue, ready) =
            (WaitSet::new().unwrap(), Arc::new(queue::<Event>(1).unwrap()), EventFd::new().unwrap());
        set.add(queue.clone()).unwrap();
        ready.set();
        let causes: [&dyn Fn(); 2] =
            [&|| queue.push(Ok(0)).unwrap(), &|| _ = set.add_fd(&ready, Interest::READ, || true).unwrap()];
        for cause in causes {
            thread::scope(|scope| {
                (0..6).for_each(|_| _ = scope.spawn(|| assert!(set.wait(None).unwrap())));
                thread::sleep(Duration::from_millis(20));
                cause();
            });
            queue.pop();
        }
    });
}

#[test]
fn a_timer_fires_at_its_time_and_is_quiet_once_cleared_or_canceled() {
    with_watchdog(|| {
        let (timer, epoll, start) = (TimerFd::new().unwrap(), Epoll::new().unwrap(), Instant::now());
        epoll.add(&timer, 1, Interest::READ).unwrap();
        timer.set_at(sys::monotonic() + Duration::from_millis(20)).unwrap();
        assert!(epoll.wait(&mut [sys::Event::EMPTY], None).unwrap()[0].is_readable());
        assert!(start.elapsed() >= Duration::from_millis(20) && timer.clear() && !timer.clear());
        timer.set_after(Duration::ZERO).unwrap();
        assert!(sys::wait_readable(&timer, None).unwrap());
        timer.set_every(Duration::from_millis(1)).unwrap();
        (0..2).for_each(|_| assert!(sys::wait_readable(&timer, None).unwrap() && timer.clear()));
        timer.cancel().unwrap();
        assert!(epoll.wait(&mut [sys::Event::EMPTY], after_ms(10)).unwrap().is_empty());
        assert!(sys::coarse_monotonic() <= sys::monotonic());
    });
}

#[test]
fn a_signal_is_readable_from_any_raise_until_it_is_cleared() {
    let signal = FdSignal::new().unwrap();
    for _ in 0..2 {
        assert!(!is_readable(&signal));
        signal.clone().raise();
        signal.waker().wake();
        assert!(is_readable(&signal));
        signal.clear();
    }
}

#[test]
fn a_descriptor_that_epoll_refuses_is_not_kept() {
    let set = WaitSet::new().unwrap();
    assert!(set.add_fd(&set, Interest::READ, || false).is_err());
    assert!(set.try_wait() && !is_readable(&set));
}
