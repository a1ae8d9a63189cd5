//! Which transports work on this host.

use std::net::SocketAddr;
use std::sync::Arc;

use ringfab_core::link::Transport;

use super::{HostPort, NetworkSettings, PortKind};
use crate::os::SetupError;
use crate::{shm, verbs};

/// Whether one transport can be used.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TransportReport {
    /// The transport.
    pub transport: Transport,
    /// Why it cannot be used, if so.
    pub unavailable: Option<String>,
    /// Lines for people. For verbs, they say which port is chosen and why each other is passed over. For TCP,
    /// they say what wraps its links.
    pub details: Vec<String>,
}

impl NetworkSettings {
    /// Tries what each transport needs, under these settings. Nothing is sent.
    pub fn report(&self) -> Vec<TransportReport> {
        let report = |&transport| match self.probe(transport) {
            Ok(details) => TransportReport { transport, unavailable: None, details },
            Err(why) => TransportReport { transport, unavailable: Some(why), details: Vec::new() },
        };
        Transport::ALL.iter().map(report).collect()
    }

    fn probe(&self, transport: Transport) -> Result<Vec<String>, String> {
        let is_chosen = self.transports().contains(transport);
        match transport {
            Transport::Udp => self.probe_port(PortKind::Datagram, transport),
            Transport::Window => return Err("it needs a window file or BAR, which is given to an endpoint".into()),
            _ if !is_chosen => return Err(format!("it is not among the chosen transports ({})", self.transports())),
            Transport::Verbs => return self.probe_verbs(),
            Transport::Tcp => {
                let details = self.probe_port(PortKind::Dialler, transport).and_then(|()| self.describe_wrappers());
                return details.map_err(|error| error.to_string());
            }
            Transport::Shm => shm::probe().and_then(|()| self.probe_port(PortKind::Listener, transport)),
            _ => self.probe_port(PortKind::Dialler, transport),
        }
        .map(|()| Vec::new())
        .map_err(|error| error.to_string())
    }

    pub(super) fn probe_verbs(&self) -> Result<Vec<String>, String> {
        self.wrapping.why_no_verbs().map_or(Ok(()), Err)?;
        let ip = self.addresses().map_err(|error| error.to_string())?[0].ip;
        Arc::new(verbs::Domain::new(self.verbs().clone(), None)).probe(ip, self.transports().contains(Transport::Tcp))
    }

    fn probe_port(&self, kind: PortKind, transport: Transport) -> Result<(), SetupError> {
        let address = SocketAddr::new(self.addresses()?[0].ip, 0);
        HostPort::open(self, kind, Some(address), transport.into()).map(drop)
    }
}
