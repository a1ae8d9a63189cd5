//! The mlx5 paths as firmware would instantiate them, for `scripts/verbs/barriers` to read as assembly.
#![no_std]
#![allow(dead_code, unused_imports)]

#[path = "../../drivers/src/verbs"]
mod verbs {
    pub mod copy;
    pub mod mlx5;
    pub mod port;
    pub mod queue;

    pub use port::Access;
}

use verbs::mlx5::{Completions, Work};
use verbs::queue::{Completion, CompletionFormat, MmioDoorbell, Segment, WorkFormat};

#[unsafe(no_mangle)]
unsafe fn ring(work: &mut Work<MmioDoorbell>, end: u32) {
    _ = unsafe { work.ring(end) };
}

#[unsafe(no_mangle)]
unsafe fn receive(work: &mut Work<MmioDoorbell>, position: u32, buffer: Segment) {
    _ = unsafe { work.write_receive(position, buffer) };
}

#[unsafe(no_mangle)]
fn take(ring: &mut Completions<MmioDoorbell>) -> Option<Completion> {
    ring.take()
}

#[unsafe(no_mangle)]
fn arm(ring: &mut Completions<MmioDoorbell>) {
    _ = ring.request_event();
}
