//! ringfab with no heap and no operating system.

mod cpu;
mod signal;

pub use cpu::device_barrier;
pub use ringfab_core::{
    Addr, Clock, Completion, CompletionFlags, CompletionQueue, ContextEntry, Counter, DataEntry, Fault, Full,
    MessageEntry, PollSet, Queue, QueueEntry, Raise, ReadError, Registration, Ring, Signal, StaticPollSet, StaticQueue,
    StaticRing, StaticWaitSet, TaggedEntry, Threshold, Trigger, TriggerError, WaitError, WaitSet, WatchError,
};
pub use signal::{Alarm, CpuSignal, DelaySignal, WakeFlag};
