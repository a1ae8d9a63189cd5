//! Loom models of the core and the shim, as they ship. `scripts/test loom` runs them; without `--cfg loom` this crate is empty.
#![cfg(all(loom, test))]

mod bias;
mod counter;
mod gate;
mod pool;
mod ring;
mod set;
mod shared_ring;
mod shim;
mod sleep;
mod support;
mod trigger;
#[path = "../../std-shim/src/wait/mod.rs"]
#[expect(dead_code, unused_imports, reason = "the models use only the loops")]
mod wait;
mod wake_flag;
mod wide;
mod window;

// What `wait` takes from the root of its crate.
use shim::{self as sys, FdSignal};

fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap()
}
