//! Loom models of the core and the shim, as they ship. `scripts/test loom` runs them; without `--cfg loom` this crate is empty.
#![cfg(all(loom, test))]

mod bias;
mod counter;
mod pool;
mod ring;
mod set;
mod shared_ring;
mod signal;
mod sleep;
mod support;
mod trigger;
mod wide;
mod window;
