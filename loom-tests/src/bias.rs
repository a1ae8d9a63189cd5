//! The domain's biased lock. Two threads inside at once show as a race on the cell.
//!
//! Loom has no `membarrier`. It turns the owner's light fence into a full one, which is what both are here.

#[path = "../../src/raw/lock/bias.rs"]
mod protocol;

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use loom::cell::Cell;
use loom::sync::atomic::{AtomicBool, AtomicU8, fence};
use loom::sync::{Mutex, MutexGuard};
use loom::thread;
use protocol::Bias;

use crate::support::check;

fn light_fence() {
    fence(SeqCst);
}

fn heavy_fence() -> bool {
    fence(SeqCst);
    true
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
    fn add_as_owner(&self) -> u32 {
        let held = (!self.bias.enter()).then(|| self.bias.lock());
        let before = self.add();
        assert_eq!(self.bias.leave(), held.is_none());
        before
    }

    /// Says how many it added: it gives up when the way is barred a second time.
    fn add_as_visitor(&self) -> u32 {
        let mut may_pause = true;
        self.bias.visit(|| std::mem::take(&mut may_pause)).map(|_visit| self.add()).is_some().into()
    }
}

fn race(visits: u32, between_calls: fn(&Bias)) {
    check(4, move || {
        let guarded = Arc::new(Guarded { bias: Bias::new(true), count: Cell::new(0) });
        let theirs = guarded.clone();
        let visitor = thread::spawn(move || (0..visits).map(|_| theirs.add_as_visitor()).sum::<u32>());
        guarded.add_as_owner();
        between_calls(&guarded.bias);
        guarded.add_as_owner();
        let added = visitor.join().unwrap();
        assert_eq!(guarded.add_as_owner(), 2 + added);
    });
}

#[test]
fn an_owner_and_a_visitor_are_never_inside_together() {
    race(2, |_| {});
}

#[test]
fn the_bias_can_be_revoked_under_a_visitor() {
    race(1, Bias::revoke);
}
