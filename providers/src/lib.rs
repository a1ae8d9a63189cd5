//! The endpoint engine of ringfab: wire format, matching, flow control, RMA, atomics and connections.
//!
//! An [`Engine`] does no I/O and needs no heap. It moves frames over the links of a
//! [`Network`](ringfab_core::link::Network), so every transport has every feature. Programs use it
//! through the `ringfab` crate.
#![no_std]

mod atomic;
mod auth;
mod buffer;
mod config;
mod engine;
mod error;
mod event;
pub mod hooks;
mod limits;
mod platform;
mod request;
mod table;
mod wire;

pub use atomic::{AtomicOp, Datatype};
pub use auth::JobKey;
pub use config::{
    Access, Bindings, Counted, CounterId, EndpointConfig, EndpointId, EndpointKind, EventsId, QueueBinding, QueueId,
    Receiver, RegionConfig, RegionId, RequestId, SharedReceiveId, Traffic, VectorId,
};
pub use engine::{Budget, Engine, Outstanding, Promised, Request, Usage};
pub use error::{PostError, SetupError};
pub use event::{Event, EventKind};
pub use limits::{CELL, Limits, MAX_ATOMIC_BYTES, MAX_CONNECTION_DATA, MAX_DATAGRAM, MAX_SEGMENTS};
pub use platform::{CompletionSink, CounterSink, EventSink, Fixed, Platform, Storage, Store};
pub use request::{Atomic, CounterUpdate, Flags, Operation, Peek, RemoteRange, Segment, SizeOnArrival, Trigger, Work};
pub use wire::PROTOCOL_VERSION;
