//! The gate between a mapped region's owner and one peer.

#[path = "../../drivers/src/shm/region/gate.rs"]
mod real;

use std::sync::atomic::Ordering::Relaxed;

use loom::cell::Cell;
use loom::sync::atomic::AtomicU32;
use real::Gate;

use crate::support::{check, leak, spawn};

/// Loom fails a model in which two accesses to the cell race.
#[test]
fn a_hold_that_finds_the_gate_empty_has_the_memory_to_itself() {
    check(3, || {
        let (gate, memory) = (Gate(leak(AtomicU32::new(0))), leak(Cell::new(0)));
        let add = move || {
            gate.enter() && {
                memory.set(memory.get() + 1);
                gate.leave()
            }
        };
        let peer = spawn(move || u32::from(add()) + u32::from(add()));
        gate.hold();
        let is_alone = gate.is_empty();
        if is_alone {
            memory.set(memory.get() + 10);
        }
        gate.release();
        assert_eq!(peer.join().unwrap() + 10 * u32::from(is_alone), memory.get());
    });
}

#[test]
fn a_close_sees_every_access_that_succeeds_and_after_a_wait_no_other() {
    check(3, || {
        let (gate, memory) = (Gate(leak(AtomicU32::new(0))), leak(AtomicU32::new(0)));
        let add = move || {
            gate.enter() && {
                memory.fetch_add(1, Relaxed);
                gate.leave()
            }
        };
        let peer = spawn(move || u32::from(add()) + u32::from(add()));
        gate.close();
        let was_empty = gate.is_empty();
        gate.abandon();
        let copy = memory.load(Relaxed);
        let successes = peer.join().unwrap();
        assert!(copy == successes || (!was_empty && copy == successes + 1));
        assert!(gate.is_closed() && !gate.enter());
    });
}
