//! Loom models of the core, as it ships. `scripts/test loom` runs them; without `--cfg loom` this crate is empty.
#![cfg(all(loom, test))]

mod bell;
mod counter;
mod pool;
mod ring;
mod set;
mod shared_ring;
mod sleep;
mod support;
mod trigger;
mod wide;
