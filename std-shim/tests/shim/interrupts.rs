//! A signal handler preempts its thread at any instruction, as an interrupt does.
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use ringfab_core::{Counter, StaticPollSet, StaticQueue, WaitError};
use ringfab_std::sys::{self, Epoll};
use ringfab_std::{FdSignal, FutexSignal, WaitSet, counter};

use crate::{Event, after_ms, with_watchdog};

/// Runs `work` while a timer sends `number` to this thread, without `SA_RESTART`.
fn interrupted(number: libc::c_int, handler: extern "C" fn(libc::c_int), period: Duration, work: impl FnOnce()) {
    let period = libc::timespec { tv_sec: 0, tv_nsec: period.as_nanos() as _ };
    let mut timer = std::ptr::null_mut();
    // SAFETY: all zeros is valid for both structs, and the handlers make only calls that are safe in one.
    unsafe {
        let (mut action, mut event): (libc::sigaction, libc::sigevent) = std::mem::zeroed();
        action.sa_sigaction = handler as usize;
        (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_THREAD_ID, number);
        event.sigev_notify_thread_id = libc::gettid();
        assert_eq!(libc::sigaction(number, &action, std::ptr::null_mut()), 0);
        assert_eq!(libc::timer_create(libc::CLOCK_MONOTONIC, &mut event, &mut timer), 0);
        let times = libc::itimerspec { it_value: period, it_interval: period };
        assert_eq!(libc::timer_settime(timer, 0, &times, std::ptr::null_mut()), 0);
    }
    work();
    // SAFETY: the timer was made above.
    assert_eq!(unsafe { libc::timer_delete(timer) }, 0);
}

#[test]
fn a_handler_can_push_add_poll_and_read_inside_any_of_those_calls() {
    static QUEUE: StaticQueue<Event, 8> = StaticQueue::new();
    static PUSHED: Counter = Counter::new();
    static READ: Counter = Counter::new();
    static SET: StaticPollSet<1> = StaticPollSet::new();
    static HANDLED_THIS_ROUND: AtomicBool = AtomicBool::new(false);

    fn round(value: u64) {
        QUEUE.push(Ok(value)).unwrap();
        PUSHED.add(value);
        // There is an entry for us, whatever the other context was doing.
        assert_eq!(SET.poll(&mut [0]), 1);
        READ.add(QUEUE.pop().unwrap().unwrap());
        SET.poll(&mut [0]);
    }
    extern "C" fn handler(_: libc::c_int) {
        // One at a time: a burst of them could come round to the slot that the preempted call holds.
        if !HANDLED_THIS_ROUND.swap(true, Relaxed) {
            round(1 << 40);
        }
    }

    with_watchdog(|| {
        SET.add(&QUEUE, 0).unwrap();
        interrupted(libc::SIGUSR1, handler, Duration::from_micros(100), || {
            while PUSHED.value() >> 40 < 5_000 {
                round(1);
                HANDLED_THIS_ROUND.store(false, Relaxed);
            }
        });
        assert_eq!((READ.value(), QUEUE.len()), (PUSHED.value(), 0));
    });
}

#[test]
fn handlers_neither_end_a_wait_nor_move_its_deadline() {
    static HANDLED: AtomicU64 = AtomicU64::new(0);
    extern "C" fn handler(_: libc::c_int) {
        HANDLED.fetch_add(1, Relaxed);
    }

    with_watchdog(|| {
        let (counter, set, epoll) = (counter(), WaitSet::new().unwrap(), Epoll::new().unwrap());
        let time_outs: [&dyn Fn(Option<Instant>) -> bool; 4] = [
            &|deadline| counter.wait(1, &FutexSignal::new(), deadline) == Err(WaitError::TimedOut),
            &|deadline| counter.wait(1, &FdSignal::new().unwrap(), deadline) == Err(WaitError::TimedOut),
            &|deadline| !set.wait(deadline).unwrap(),
            &|deadline| epoll.wait(&mut [sys::Event::EMPTY], deadline).unwrap().is_empty(),
        ];
        // A wait that started afresh after each handler would never end.
        interrupted(libc::SIGUSR2, handler, Duration::from_millis(1), || {
            for times_out in time_outs {
                let deadline = after_ms(100);
                assert!(times_out(deadline) && Some(Instant::now()) >= deadline);
            }
            thread::scope(|scope| {
                scope.spawn(|| (thread::sleep(Duration::from_millis(50)), counter.add(1)));
                assert_eq!(counter.wait(1, &FutexSignal::new(), None), Ok(1));
            });
        });
        assert!(HANDLED.load(Relaxed) > 0);
    });
}
