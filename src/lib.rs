//! The OpenFabrics (libfabric) model of communication, native in Rust: post an operation on an
//! endpoint, and learn of its end from a completion queue, a counter, a poll set, a file descriptor or
//! a future. The same engine and wire protocol run on a Linux host and, with no heap, in firmware.
#![cfg_attr(feature = "std", doc = include_str!("safe/tour.md"))]
#![cfg_attr(not(feature = "std"), no_std)]

pub mod device;
#[doc(hidden)]
pub mod pingpong;
#[cfg(feature = "std")]
pub mod raw;
#[cfg(feature = "std")]
mod safe;

pub use ringfab_core::link::Transport;
pub use ringfab_core::{Addr, CompletionFlags, Fault};
pub use ringfab_drivers::verbs;
pub use ringfab_providers::{Access, AtomicOp, Limits, PostError, Traffic, Usage, hooks};

#[cfg(feature = "std")]
pub use raw::{
    AddressVector, Capabilities, ConnectionRequest, Deadline, EndpointKind, Error as SetupError, Event, EventKind,
    Hints, Info, Interface, LocalAddress, MAX_CONNECTION_DATA, MAX_DATAGRAM, MAX_SEGMENTS, Member, NetworkSettings,
    NoMatch, Setting, Sharing, SingleOwner, ThreadSafe, Threading, TransportReport, Transports, WaitError, WaitSet,
    WindowSettings, discover, settings,
};
#[cfg(feature = "std")]
pub use ringfab_drivers::window::{DmaBlock, DmaMapper, DmaMapping, DmaMemory};
#[cfg(feature = "std")]
pub use safe::*;
