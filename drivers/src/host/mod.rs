//! The network of a Linux host: its settings, its ports, and the choice of a transport for each peer.

mod address;
mod link;
mod network;
mod port;
mod report;
mod settings;
pub mod typed;

pub use address::Interface;
pub use link::HostLink;
pub use network::HostNetwork;
pub use port::{HostPort, PortKind};
pub use report::TransportReport;
pub use settings::{NetworkSettings, Transports};
