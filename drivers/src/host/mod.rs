//! The network of a Linux host: its settings, its ports, and the choice of a transport for each peer.

mod address;
mod error;
mod link;
mod network;
mod poller;
mod port;
mod report;
mod settings;
pub(crate) mod socket;
pub(crate) mod sys;

pub use address::{Interface, LocalAddress};
pub use error::SetupError;
pub(crate) use error::fault;
pub use link::HostLink;
pub use network::HostNetwork;
pub(crate) use poller::{Alarm, Watch, Watcher, lock};
pub use port::{HostPort, PortKind};
pub use report::TransportReport;
pub use settings::{NetworkSettings, Transports};
