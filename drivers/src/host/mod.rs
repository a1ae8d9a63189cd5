//! The network of a Linux host: its settings, its ports, and the choice of a transport for each peer.

mod address;
mod interface;
mod link;
mod named_window;
mod network;
mod peers;
mod port;
mod ranking;
mod report;
mod settings;
mod source;
pub mod typed;
mod wrapping;

pub use interface::Interface;
pub use link::HostLink;
pub use network::HostNetwork;
pub use port::{HostPort, PortKind};
pub use ranking::LocalAddress;
pub use report::TransportReport;
pub use settings::{NetworkSettings, Transports};
