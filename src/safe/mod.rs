//! The safe API of a Linux host. The crate's root presents it.
//!
//! It adds one thing to [`raw`](crate::raw): a [`table`] that owns each operation's buffer for as
//! long as the engine may touch it, and routes each completion to a queue, a future or a waiter.

mod buffer;
mod completion;
mod counter;
mod disposal;
mod domain;
mod driver;
mod element;
mod endpoint;
mod endpoint_builder;
mod error;
mod events;
mod group;
mod hosts;
#[cfg(doctest)]
#[doc = include_str!("../../docs/guide.md")]
mod guide {}
mod in_place;
mod memory;
#[cfg(doctest)]
mod misuse;
#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
mod readme {}
pub mod operation;
mod owner;
mod parting;
mod payload;
mod poll_set;
mod queue;
mod racy;
mod receiver;
mod region;
mod remote;

mod table;

pub use buffer::Buffer;
pub use completion::Completion;
pub use counter::Counter;
pub use domain::{Domain, DomainBuilder};
pub use driver::Progress;
pub use element::Element;
pub use endpoint::{Defaults, Endpoint, Level};
pub use endpoint_builder::EndpointBuilder;
pub use error::{Error, Failed};
pub use events::{EventQueue, Listener};
pub use group::{Group, GroupError};
pub use in_place::{AtomicElement, RegionGuard};
pub use owner::{Owner, Plain};
pub use payload::Payload;
pub use poll_set::PollSet;
pub use queue::CompletionQueue;
pub use receiver::SharedReceiver;
pub use region::{Region, RegionBuilder};
pub use remote::{Remote, Target};
pub use table::Ticket;
