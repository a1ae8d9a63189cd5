//! What the two Cortex-M4 examples share: the board, and the work that its timer interrupt does.
#![no_std]

pub mod board;
pub mod workload;
