//! The shim's signals, which wake a host's sleepers. A lost wake-up shows as a deadlock.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use loom::sync::atomic::AtomicU32;
use loom::sync::{Condvar, Mutex};

use super::boot;
use super::state::{FdState, State};

/// The kernel's side of a futex: it compares and goes to sleep as one step.
#[derive(Default)]
struct Futex(Mutex<()>, Condvar);

impl Futex {
    fn wait(&self, (word, expected): (&AtomicU32, u32)) {
        let held = self.0.lock().unwrap();
        if word.load(Relaxed) == expected {
            drop(self.1.wait(held).unwrap());
        }
    }

    fn wake(&self) {
        let _held = self.0.lock().unwrap();
        self.1.notify_all();
    }
}

/// Two producers each publish work and raise the signal, while `wait` must see all of it.
fn against_two_raises<S: Send + Sync + 'static>(make: fn() -> S, raise: fn(&S), wait: fn(&S, &dyn Fn() -> bool)) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound.get_or_insert(3);
    model.check(move || {
        boot();
        let (signal, work) = (Arc::new(make()), Arc::new(AtomicU32::new(0)));
        let producers = [(); 2].map(|()| {
            let (signal, work) = (signal.clone(), work.clone());
            loom::thread::spawn(move || {
                work.fetch_add(1, Relaxed);
                raise(&signal);
            })
        });
        wait(&signal, &|| work.load(Relaxed) == 2);
        producers.into_iter().for_each(|producer| producer.join().unwrap());
    });
}

fn new_fd_state() -> FdState {
    FdState::new().unwrap()
}

#[test]
fn a_blocked_thread_misses_no_raise() {
    against_two_raises(new_fd_state, FdState::raise, |signal, is_done| {
        signal.reset_awake();
        while !is_done() {
            if signal.fall_asleep() {
                signal.fd().sleep();
            }
            signal.reset_awake();
        }
    });
}

#[test]
fn an_exported_fd_misses_no_raise() {
    against_two_raises(new_fd_state, FdState::raise, |signal, is_done| {
        signal.reset_asleep();
        while !is_done() {
            if !signal.is_raised() {
                signal.fd().sleep();
            }
            signal.reset_asleep();
        }
    });
}

#[test]
fn a_thread_on_a_futex_misses_no_raise() {
    let raise = |(state, futex): &(State, Futex)| {
        if state.raise() {
            futex.wake();
        }
    };
    against_two_raises(Default::default, raise, |(state, futex), is_done| {
        state.reset_awake();
        while !is_done() {
            if state.fall_asleep() {
                futex.wait(state.futex());
            }
            state.reset_awake();
        }
    });
}
