//! The 64-bit value of 32-bit targets: no update is lost and no read is torn.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use loom::sync::atomic::{AtomicBool, fence};
use ringfab_core::SplitU64;

use crate::support::{check, leak, spawn};

/// Each add changes both halves.
const STEP: u64 = 1 << 32 | 1;

#[test]
fn racing_adds_all_count() {
    check(3, || {
        let wide = leak(SplitU64::new());
        let other = spawn(|| wide.add(STEP) + wide.add(STEP));
        assert_eq!(wide.add(STEP) + other.join().unwrap(), (1 + 2 + 3) * STEP);
        assert_eq!(wide.get(), 3 * STEP);
    });
}

#[test]
fn a_read_is_whole_while_its_copy_is_reused() {
    check(3, || {
        let wide = leak(SplitU64::new());
        let reader = spawn(|| assert_eq!(wide.get() % STEP, 0));
        wide.add(STEP);
        wide.swap(5 * STEP);
        reader.join().unwrap();
    });
}

/// As a counter uses it: an add then looks for sleepers, and a sleeper arms and then looks at the value.
#[test]
fn an_add_and_a_sleeper_that_arms_never_miss_each_other() {
    check(3, || {
        let (wide, is_armed) = (leak(SplitU64::new()), leak(AtomicBool::new(false)));
        let adder = spawn(|| {
            wide.add(1);
            is_armed.load(Relaxed)
        });
        is_armed.store(true, Relaxed);
        fence(SeqCst);
        assert!((wide.get() == 1) | adder.join().unwrap());
    });
}
