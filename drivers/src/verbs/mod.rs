//! RDMA devices: reliable queue pairs, driven through their mapped rings and doorbells.
//!
//! [`QueuePair`] and [`CompletionRing`] need no operating system. They take a format, [`mlx5`] or [`rxe`], which in
//! turn takes addresses and a [`Doorbell`]. The `verbs` link is built on them. On Linux it is a transport of the host's
//! network; firmware implements [`Nic`] and opens its endpoint on a [`VerbsNetwork`].
//!
//! ```
//! use ringfab_drivers::verbs::{MmioDoorbell, Payload, QueuePair, Request, mlx5};
//!
//! // Ordinary memory stands in for the rings and the register that a device's set-up would provide.
//! let (mut send_ring, mut receive_ring) = ([0_u64; 16 * 8], [0_u64; 16 * 2]);
//! let (mut record, mut register) = ([0_u32; 2], 0_u64);
//! let layout = mlx5::WorkLayout {
//!     number: 7,
//!     send_ring: send_ring.as_mut_ptr().cast(),
//!     send_blocks: 16,
//!     max_inline: 64,
//!     receive_ring: receive_ring.as_mut_ptr().cast(),
//!     receive_entries: 16,
//!     receive_stride: 16,
//!     record: &raw mut record,
//! };
//! // SAFETY: the memory outlives the queue pair, and inline payloads borrow nothing.
//! unsafe {
//!     let doorbell = MmioDoorbell::new((&raw mut register).cast(), 0);
//!     let mut pair = QueuePair::new(mlx5::Work::new(layout, doorbell)?);
//!     for word in [b"one", b"two"] {
//!         pair.post(&Request::Send { payload: Payload::Inline(word), immediate: None }, false)?;
//!     }
//!     pair.ring()?;
//! }
//! assert_eq!(u32::from_be(record[1]), 2);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#[macro_use]
mod c_layout;
mod copy;
mod firmware;
mod link;
pub mod mlx5;
mod port;
mod queue;
pub mod rxe;

#[cfg(feature = "std")]
mod device;
#[cfg(feature = "std")]
mod domain;
#[cfg(feature = "std")]
mod health;
#[cfg(feature = "std")]
mod host;
#[cfg(feature = "std")]
mod monitor;
#[cfg(feature = "std")]
mod regions;
#[cfg(feature = "std")]
mod select;
#[cfg(feature = "std")]
mod settings;
#[cfg(all(test, feature = "std"))]
mod tests;

#[cfg(feature = "std")]
pub use settings::{Driver, Partition, Settings};
#[cfg(feature = "std")]
pub(crate) use {domain::Domain, host::VerbsLink, select::missing_port};

pub use firmware::{Keys, MAX_LINK_MEMORY, MIN_LINK_MEMORY, NewPair, Nic, NicLink, VerbsNetwork};
pub use port::{Access, Addressing, Limits, LocalPort, Route};
pub use queue::{
    BadLayout, Completion, CompletionFormat, CompletionRing, Doorbell, MmioDoorbell, Outcome, Payload, PostError,
    QueuePair, Remote, Request, Segment, Status, Ticket, WorkFormat,
};
