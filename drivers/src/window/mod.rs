//! A link between a host and a device through a memory window, such as a PCIe BAR.
//!
//! The layout is the same on 32 and 64 bits, and only aligned 32-bit loads and stores cross the bus. Either side may
//! start first or reset. Firmware uses a [`WindowNetwork`]; a Linux host attaches the window to a port of its
//! `HostNetwork`, and any other host uses [`WindowLink::dial`]. Cores that share RAM use a [`CoreNetwork`].
//!
//! ```
//! use ringfab_core::link::{Link, Network};
//! use ringfab_drivers::window::{Bus, Window, WindowLink, WindowNetwork};
//!
//! struct Board;
//! impl Bus for Board {
//!     fn now(&self) -> u64 { 0 }
//!     fn random(&self, bytes: &mut [u8]) { bytes.fill(7) }
//! }
//!
//! let mut memory = [0u32; 1024];
//! let start = memory.as_mut_ptr().cast();
//! // SAFETY: the memory is aligned, and is left alone while the windows live.
//! let (on_device, on_host) = unsafe { (Window::new(start, 4096, Board), Window::new(start, 4096, Board)) };
//!
//! let mut network = WindowNetwork::new([&on_device]);
//! let mut port = network.port("192.0.2.1:1".parse()?);
//! let mut host = WindowLink::dial(&on_host, 1_000_000_000);
//! let mut device = network.accept(&mut port).expect("the host has made its offer");
//!
//! assert!(host.write_whole(b"hel", b"lo") && host.flush());
//! device.fetch()?;
//! assert_eq!(device.input().first(), Some(*b"hello"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod bus;
#[cfg(feature = "std")]
mod claim;
mod cores;
mod dma;
#[cfg(feature = "std")]
mod extent;
#[cfg(feature = "std")]
pub(crate) mod file;
mod heartbeat;
#[cfg(feature = "std")]
mod interrupt;
mod layout;
mod link;
mod memory;
mod network;
mod session;
mod stream;

pub use bus::Bus;
pub use cores::{CoreNetwork, MIN_SHARED_RAM, Sibling};
pub use dma::{Dma, DmaChannel, DmaDirection, DmaLimits, DmaLink, DmaNetwork, DmaTransfer, TransferState};
#[cfg(feature = "std")]
pub use dma::{DmaBlock, DmaMapper, DmaMapping, DmaMemory};
pub use layout::{MAX_WINDOW, MIN_WINDOW};
pub use link::WindowLink;
pub use memory::Window;
pub use network::{DeviceLink, WindowNetwork, WindowPort};
