//! Which address a port takes.

use std::io;
use std::net::{IpAddr, SocketAddr};

use super::settings::IFACE;
use super::{LocalAddress, NetworkSettings, ranking};
use crate::os::SetupError;
pub(super) use crate::os::socket::{common_bits, is_local, source_towards, wildcard};

impl NetworkSettings {
    /// The usable addresses that these settings allow, best first.
    ///
    /// A list of interfaces gives the order. Otherwise the address that the default route uses comes first, and those
    /// that no other host is likely to reach come last; among equals, IPv4 is ahead of IPv6. IPv6 link-local
    /// addresses are left out, since they mean nothing on another host.
    ///
    /// # Errors
    /// If there is none; the error lists what the host has.
    pub fn addresses(&self) -> Result<Vec<LocalAddress>, SetupError> {
        let all = ranking::all()?;
        let Some(interface) = &self.interface else { return Ok(all) };
        interface.pick_from(&all).map_err(|error| if self.is_interface_from_env { error.within(IFACE) } else { error })
    }

    /// The name of a port that is bound to `bound`. A wildcard is no use to a peer, so the best address stands in.
    pub(super) fn name_for(&self, mut bound: SocketAddr) -> Result<SocketAddr, SetupError> {
        if bound.ip().is_unspecified() {
            let best = self.addresses()?.into_iter().find(|address| address.ip.is_ipv4() == bound.is_ipv4());
            let error = || SetupError::new(io::ErrorKind::AddrNotAvailable, format!("no interface can name {bound}"));
            bound.set_ip(best.ok_or_else(error)?.ip);
        }
        Ok(bound)
    }
}

pub(super) fn is_link_local(ip: IpAddr) -> bool {
    match ip {
        IpAddr::V4(ip) => ip.is_link_local(),
        IpAddr::V6(ip) => ip.is_unicast_link_local(),
    }
}

/// Spells an IPv4 address that is mapped into IPv6 as itself.
pub(super) fn canonical(mut address: SocketAddr) -> SocketAddr {
    address.set_ip(address.ip().to_canonical());
    address
}

/// Whether a socket of this network namespace holds the TCP port at `address`.
pub(super) fn is_taken(address: SocketAddr) -> bool {
    crate::tcp::bind_to_listen(address).is_err_and(|error| error.kind() == io::ErrorKind::AddrInUse)
}
