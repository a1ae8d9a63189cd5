//! Which address a port's connections leave from.

use std::net::{IpAddr, SocketAddr};

use super::address::{common_bits, is_link_local};
use super::{LocalAddress, NetworkSettings};

#[derive(Debug)]
pub(super) struct Source {
    /// What the port is bound to, which may be a wildcard.
    own: SocketAddr,
    /// The host's addresses, best first, if the port has the default one. Nobody has then chosen a network.
    networks: Vec<LocalAddress>,
}

impl Source {
    pub(super) fn new(mut own: SocketAddr, settings: &NetworkSettings) -> Self {
        own.set_port(0);
        let is_open = settings.interface.is_none() && !stays_here(own.ip());
        let mut networks = is_open.then(|| settings.addresses().ok()).flatten().unwrap_or_default();
        networks.retain(|address| address.ip.is_ipv4() == own.is_ipv4());
        if networks.first().is_some_and(|best| best.ip != own.ip()) {
            networks.clear();
        }
        Self { own, networks }
    }

    /// The address to dial `to` from, unless the routes must choose: a wildcard names none, and a loopback or
    /// link-local address, or one of another family, would not reach everything that they do.
    pub(super) fn towards(&self, to: SocketAddr) -> Option<SocketAddr> {
        let (own, far) = (self.own.ip(), to.ip());
        let is_alike = own.is_ipv4() == far.is_ipv4() && is_link_local(own) == is_link_local(far);
        (is_alike && !stays_here(own) && !stays_here(far) && !self.is_on_another_interface(far)).then_some(self.own)
    }

    /// Such a network, a DPU's for one, often has no gateway, and so no way back to the default address.
    fn is_on_another_interface(&self, far: IpAddr) -> bool {
        let network = self.networks.iter().find(|address| common_bits(address.ip, far) >= Some(address.prefix.into()));
        network.is_some_and(|network| network.interface != self.networks[0].interface)
    }
}

fn stays_here(ip: IpAddr) -> bool {
    ip.is_loopback() || ip.is_unspecified()
}
