//! Long transfers by the device's DMA engine, beside the window.
//!
//! The endpoint engine treats both sides alike: one exposes memory and the other starts a transfer. Only the device
//! can drive, so the host starts one by leaving an *order* in its block, which names the buffer that the device exposed.
//!
//! The device stops its engine before it changes its session, its partner or its closed word. That is the host's proof
//! that its memory is free.

mod channel;
mod engine;
mod format;
#[cfg(feature = "std")]
mod loans;
#[cfg(feature = "std")]
mod mapper;
#[cfg(feature = "std")]
mod memory;
mod mover;
mod network;

pub use channel::DmaChannel;
pub use engine::{Dma, DmaDirection, DmaLimits, DmaTransfer, TransferState};
#[cfg(feature = "std")]
pub(super) use loans::Loans;
#[cfg(feature = "std")]
pub use mapper::{DmaMapper, DmaMapping};
#[cfg(feature = "std")]
pub use memory::{DmaBlock, DmaMemory};
pub use network::{DmaLink, DmaNetwork};
