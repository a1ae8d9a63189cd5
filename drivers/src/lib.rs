//! The links of ringfab: what carries bytes between two endpoints.
//!
//! With no operating system there are the shared-memory [`ring`], the [`window`] link and the [`Loopback`].
//! The `std` feature adds `HostNetwork`, which joins the transports of a Linux host behind one file descriptor.
#![cfg_attr(not(feature = "std"), no_std)]

mod beside;
mod forward;
mod loopback;
mod queue;
pub mod ring;
#[cfg(feature = "smoltcp")]
pub mod smoltcp;
pub mod window;

#[cfg(feature = "std")]
mod host;
#[cfg(feature = "std")]
mod local;
#[cfg(feature = "std")]
mod os;
#[cfg(feature = "std")]
mod shm;
#[cfg(feature = "std")]
mod tcp;
#[cfg(feature = "std")]
mod udp;
#[cfg(feature = "std")]
mod wrappers;

pub use beside::{Beside, EitherLink};
#[cfg(feature = "std")]
#[doc(hidden)]
pub use host::typed;
#[cfg(feature = "std")]
pub use host::{
    HostLink, HostNetwork, HostPort, Interface, LocalAddress, NetworkSettings, PortKind, TransportReport, Transports,
};
pub use loopback::Loopback;
#[cfg(feature = "std")]
pub use os::SetupError;
#[cfg(feature = "std")]
pub use shm::SharedMemory;
#[cfg(feature = "std")]
pub use udp::MAX_DATAGRAM;
#[cfg(feature = "std")]
pub use window::file::WindowSettings;
#[cfg(all(feature = "std", fuzzing))]
pub use wrappers::encrypt::checks::encrypted_records as fuzz_encrypt;
#[cfg(all(feature = "std", fuzzing))]
pub use wrappers::joins::checks::joins as fuzz_joins;
#[cfg(all(feature = "std", fuzzing))]
pub use wrappers::rails::hostile::segments as fuzz_rails;
#[cfg(all(feature = "std", fuzzing))]
pub use wrappers::resume::hostile::resume as fuzz_resume;
pub mod verbs;
