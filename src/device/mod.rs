//! ringfab with no heap and no operating system. It is all there is with `default-features = false`.
//!
//! | For | Use |
//! |---|---|
//! | finishing work in an interrupt or on another core | [`CompletionQueue`], [`Counter`], [`StaticPollSet`] in statics |
//! | sleeping on those | [`CpuSignal`] over the board's [`Alarm`], [`DelaySignal`], or any `async` executor |
//! | talking to a host | an [`Endpoint`] on a [`WindowNetwork`] or, with the `smoltcp` feature, a `TcpStack` |
//! | sleeping on endpoints, queues, counters and a timer at once | [`wait_any`], or [`Endpoint::arm`] in an RTOS's own wait |
//! | talking to another core | an [`Endpoint`] on a [`CoreNetwork`] |
//! | moving links to an RDMA device | a [`VerbsNetwork`] around any of those networks |
//! | moving long messages and RMA with no copy | a [`DmaNetwork`] over the board's [`Dma`] engine |
//! | barriers, caches and interrupt lines | [`Bus`], [`Doorbell`], [`InterruptLine`] |

mod cpu;
mod endpoint;
mod line;
#[cfg(doctest)]
mod misuse;
mod signal;

pub use cpu::device_barrier;
pub use endpoint::{
    Armed, DeviceNetwork, Endpoint, Features, Finished, Messages, Minimal, PeerEvent, Polled, Ready, Refused, Remote,
    Request, Sleeper, wait_any,
};
pub use line::{Doorbell, InterruptLine};
pub use ringfab_core::{
    Addr, Clock, Completion, CompletionFlags, CompletionQueue, ContextEntry, Counter, DataEntry, Fault, Full,
    MessageEntry, PollSet, Pool, Pooled, Queue, QueueEntry, Raise, ReadError, Registration, Ring, Signal, Spares,
    StaticPollSet, StaticPool, StaticQueue, StaticRing, StaticWaitSet, TaggedEntry, Threshold, Trigger, TriggerError,
    WaitError, WaitSet, Waitable, WatchBlock, WatchError, link,
};
pub use ringfab_drivers::Beside;
#[cfg(feature = "smoltcp")]
pub use ringfab_drivers::smoltcp::{TcpConfig, TcpStack};
pub use ringfab_drivers::verbs::VerbsNetwork;
pub use ringfab_drivers::window::{Bus, CoreNetwork, MIN_WINDOW, Sibling, Window, WindowNetwork};
pub use ringfab_drivers::window::{Dma, DmaChannel, DmaDirection, DmaLimits, DmaNetwork, DmaTransfer, TransferState};
pub use ringfab_providers::{Access, AtomicOp, Budget, Counted, Datatype, PostError, SetupError};
pub use signal::{Alarm, CpuSignal, DelaySignal, WakeFlag};
