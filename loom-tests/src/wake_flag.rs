//! The flag on which a board's processor halts.

#[path = "../../src/device/signal/raised.rs"]
mod raised;

use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use loom::sync::atomic::{AtomicBool, fence};
use raised::Raised;

use crate::support::{check, leak, spawn};

fn flag() -> &'static Raised {
    leak(Raised(AtomicBool::new(false)))
}

#[test]
fn a_raise_shows_its_work() {
    check(3, || {
        let (flag, work) = (flag(), leak(AtomicBool::new(false)));
        spawn(|| {
            work.store(true, Relaxed);
            flag.set();
        });
        spawn(|| assert!(!flag.get() || work.load(Relaxed)));
    });
}

#[test]
fn a_clear_erases_no_raise_whose_work_goes_unseen() {
    check(3, || {
        let (flag, work) = (flag(), leak(AtomicBool::new(false)));
        // As every producer does, it passes a fence between its work and the raise.
        let producer = spawn(|| {
            work.store(true, Relaxed);
            fence(SeqCst);
            flag.set();
        });
        flag.clear();
        let has_work = work.load(Relaxed);
        producer.join().unwrap();
        // Loom lets a load choose between two stores that nothing orders, but not an exchange.
        assert!(has_work || flag.0.swap(false, Relaxed));
    });
}
