//! The lock-free core of ringfab. It needs no heap and no operating system, and every object can be a `static`.
//!
//! | To | Use |
//! |---|---|
//! | pass values between contexts, or lend out memory | [`Ring`], [`Pool`] |
//! | report each finished operation, or each event | [`Queue`], [`CompletionQueue`] |
//! | count them, and act at a threshold | [`Counter`], [`Trigger`] |
//! | learn which of many is ready, or sleep on them all | [`PollSet`], [`WaitSet`] |
//! | sleep on your platform, or in your own loop | [`Signal`], [`Registration`] |
//!
//! An interrupt may preempt any call at any instruction, and itself push, read, add and poll.
#![no_std]

#[cfg(doctest)]
mod compile_fail;
mod completion;
mod counter;
mod error;
mod fault;
pub mod link;
#[doc(hidden)]
pub mod log;
mod pool;
mod queue;
mod ring;
mod set;
mod shared;
mod signal;
mod storage;
mod sync;
#[doc(hidden)]
pub mod unwinding;
mod watch;

pub use completion::{Addr, Completion, CompletionFlags};
#[cfg(loom)]
pub use counter::wide::split::SplitU64;
pub use counter::{Counter, Threshold, Trigger};
pub use error::{Full, ReadError, TriggerError, WaitError, WatchError};
pub use fault::Fault;
pub use pool::{Pool, PoolOwner, PoolSlot, Pooled, StaticPool};
pub use queue::{
    CompletionQueue, ContextEntry, DataEntry, MessageEntry, Queue, QueueEntry, SignalCount, StaticQueue, TaggedEntry,
};
pub use ring::{Consumer, Producer, Ring, SharedProducer, Slot, StaticRing};
pub use set::{Mark, Member, Membership, PollSet, ReadyMap, SetSlot, StaticPollSet, StaticWaitSet, WaitSet};
pub use signal::{Clock, Raise, Signal};
pub use storage::Storage;
pub use watch::{Registration, Spares, Waitable, WatchBlock, WatchList};
