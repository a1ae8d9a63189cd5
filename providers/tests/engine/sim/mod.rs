//! A network in memory, on a virtual clock, that does only what the `Link` contract promises.
//!
//! Everything follows from the seed of the [`World`]. The fuzz targets share this module.
#![allow(dead_code, unused_imports, reason = "each of its users needs a different part")]

mod device;
mod link;
mod network;
mod node;
mod platform;
mod random;
mod world;

pub use link::SimLink;
pub use network::{SimNetwork, SimPort};
pub use node::{Node, name, settle};
pub use platform::{Counter, Events, Firmware, Host, Metered, Queue, Sim, SimPlatform, Told, refuse_memory};
pub use random::Random;
pub use world::{Weather, World};
