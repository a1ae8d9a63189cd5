//! The core's objects through their public calls, on one thread and a made-up clock.

mod counter;
mod pool;
mod queue;
mod set;
mod support;
