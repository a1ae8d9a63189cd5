//! What the wrapped links of one network share.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::counts::Counts;
use super::joins::{Listeners, Rail};
use super::resume::Store;
use super::{Layers, encrypt};
use crate::os::lock;
use crate::tcp::Spares;

pub(crate) struct Domain {
    pub(crate) layers: Layers,
    pub(super) streams: u8,
    pub(super) timeout: Duration,
    pub(super) spares: Arc<Spares>,
    pub(super) record_spares: Arc<encrypt::Spares>,
    pub(crate) store: Arc<Store>,
    pub(crate) counts: Counts,
    listeners: Mutex<Listeners>,
}

impl Domain {
    pub(crate) fn new(
        layers: Layers,
        streams: u8,
        timeout: Duration,
        spares: Arc<Spares>,
        listeners: Listeners,
    ) -> Self {
        Self {
            layers,
            streams,
            timeout,
            spares,
            record_spares: Arc::default(),
            store: Arc::default(),
            counts: Counts::default(),
            listeners: Mutex::new(listeners),
        }
    }

    /// Passes on the joins that have come to its own listeners.
    pub(crate) fn take_joins(&self) {
        lock(&self.listeners).serve(self.timeout, &self.spares);
    }

    /// Where joins are taken on `ip`.
    pub(super) fn listen_on(&self, ip: IpAddr) -> Option<SocketAddr> {
        lock(&self.listeners).listen_on(ip, None)
    }

    /// The rails, each with a listener. An endpoint that is `bound` to one of them lends its own.
    pub(super) fn rails(&self, bound: Option<SocketAddr>) -> Vec<Rail> {
        lock(&self.listeners).rails(bound)
    }
}

impl fmt::Debug for Domain {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Domain").field("layers", &self.layers).finish_non_exhaustive()
    }
}
