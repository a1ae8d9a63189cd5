//! The bell that a host's sleeper is woken by. A lost wake-up shows as a deadlock.

#[path = "../../src/raw/bell/state.rs"]
mod state;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use loom::sync::atomic::AtomicU8;
use ringfab_core::Signal;
use state::Bell;

use crate::support::Sleeper;

#[derive(Debug, Default)]
struct EventFd(Sleeper);

impl EventFd {
    fn new() -> std::io::Result<Self> {
        Ok(Self::default())
    }

    fn set(&self) {
        self.0.waker().wake();
    }

    fn clear(&self) {
        self.0.clear();
    }

    fn sleep(&self) {
        self.0.sleep(None);
    }
}

/// Two producers each publish work and ring, while `wait` must see all of it.
fn against_two_rings(wait: fn(&Bell, &dyn Fn() -> bool)) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound.get_or_insert(3);
    model.check(move || {
        let (bell, work) = (Bell::new().unwrap(), Arc::new(AtomicU8::new(0)));
        let producers = [(); 2].map(|()| {
            let (bell, work) = (bell.clone(), work.clone());
            loom::thread::spawn(move || {
                work.fetch_add(1, Relaxed);
                bell.ring();
            })
        });
        wait(&bell, &|| work.load(Relaxed) == 2);
        producers.into_iter().for_each(|producer| producer.join().unwrap());
    });
}

#[test]
fn a_blocked_thread_misses_no_ring() {
    against_two_rings(|bell, is_done| {
        bell.reset_awake();
        while !is_done() {
            if bell.fall_asleep() {
                bell.fd.sleep();
            }
            bell.reset_awake();
        }
    });
}

#[test]
fn an_exported_fd_misses_no_ring() {
    against_two_rings(|bell, is_done| {
        bell.reset_asleep();
        while !is_done() {
            if !bell.is_rung() {
                bell.fd.sleep();
            }
            bell.reset_asleep();
        }
    });
}
