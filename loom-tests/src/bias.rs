//! The domain's biased lock. Two threads inside at once show as a race on the cell.
//!
//! Loom has no `membarrier`. It turns the owner's light fence into a full one, which is what both are here.

#[path = "../../src/raw/lock/bias.rs"]
mod protocol;

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use loom::cell::Cell;
use loom::sync::atomic::{AtomicBool, AtomicUsize, fence};
use loom::sync::{Mutex, MutexGuard};
use loom::thread;
use protocol::Bias;

use crate::support::check;

fn light_fence() {
    fence(SeqCst);
}

fn heavy_fence() {
    fence(SeqCst);
}

const FIRST_STREAK: u32 = 1;

fn this_thread() -> usize {
    loom::thread_local!(static BLOCK: Box<u64> = Box::new(0));
    BLOCK.with(|block| std::ptr::from_ref(&**block).addr())
}

struct Guarded {
    bias: Bias,
    count: Cell<u32>,
}

impl Guarded {
    fn add(&self) -> u32 {
        self.count.replace(self.count.get() + 1)
    }

    /// Returns the count before.
    fn add_as_caller(&self) -> u32 {
        let held = if self.bias.enter() { None } else { self.bias.lock(thread::yield_now) };
        let before = self.add();
        if held.is_none() {
            self.bias.leave();
        }
        before
    }

    /// Says how many it added: it gives up when the way is barred a second time.
    fn add_as_visitor(&self) -> u32 {
        let mut may_pause = true;
        self.bias.visit(|| std::mem::take(&mut may_pause)).map(|_visit| self.add()).is_some().into()
    }
}

fn race(visits: u32, between_calls: fn(&Bias)) {
    check(3, move || {
        let guarded = Arc::new(Guarded { bias: Bias::new(true, true), count: Cell::new(0) });
        let theirs = guarded.clone();
        let visitor = thread::spawn(move || (0..visits).map(|_| theirs.add_as_visitor()).sum::<u32>());
        guarded.add_as_caller();
        between_calls(&guarded.bias);
        guarded.add_as_caller();
        let added = visitor.join().unwrap();
        assert_eq!(guarded.add_as_caller(), 2 + added);
    });
}

#[test]
fn an_owner_and_a_visitor_are_never_inside_together() {
    race(2, |_| {});
}

#[test]
fn callers_can_stop_taking_turns_under_a_visitor() {
    race(1, Bias::stop_taking_turns);
}

#[test]
fn a_thread_earns_the_bias_loses_it_to_another_and_earns_it_again() {
    check(3, || {
        let guarded = Arc::new(Guarded { bias: Bias::new(true, false), count: Cell::new(0) });
        let theirs = guarded.clone();
        let other = thread::spawn(move || theirs.add_as_caller() < theirs.add_as_caller());
        (0..4).for_each(|_| _ = guarded.add_as_caller());
        assert!(other.join().unwrap());
        assert_eq!(guarded.add_as_caller(), 6);
    });
}
