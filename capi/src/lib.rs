//! `ringfab::device` for C. `include/ringfab.h` is generated from this crate, so the comments on its exports are C's.
//!
//! # Safety
//! Every export has the same contract, which the header's preamble states: a pointer is null, misaligned, or valid for
//! what its type and length say, and memory that is given to an object or an operation is left to it.
#![no_std]

mod completion;
mod counter;
#[cfg(not(target_has_atomic = "ptr"))]
mod critical;
mod endpoint;
mod hooks;
mod memory;
mod poll_set;
mod queue;
mod sizes;
mod status;
mod turn;
mod waiting;
