//! The lock-free core of ringfab. It needs no heap and no operating system.
#![no_std]

mod completion;
mod fault;
pub mod link;

pub use completion::{Addr, Completion, CompletionFlags};
pub use fault::Fault;
