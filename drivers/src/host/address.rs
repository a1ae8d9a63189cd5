//! The addresses of this host, and the choice among them.

use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::str::FromStr;
use std::{fmt, io};

use super::NetworkSettings;
use crate::os::SetupError;
use crate::os::sys::{self, LocalAddress};

/// Picks addresses of this host. As text it is an interface's name (`eth0`), a subnet (`10.1.0.0/16`, `fd00::/8`)
/// or one address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Interface(Choice);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Choice {
    Name(String),
    Subnet(IpAddr, u8),
}

impl Interface {
    fn picks(&self, address: &LocalAddress) -> bool {
        match &self.0 {
            Choice::Name(name) => *name == address.interface,
            Choice::Subnet(net, prefix) => {
                net.is_ipv4() == address.ip.is_ipv4()
                    && (left_aligned(*net) ^ left_aligned(address.ip)).leading_zeros() >= u32::from(*prefix)
            }
        }
    }
}

fn left_aligned(ip: IpAddr) -> u128 {
    match ip {
        IpAddr::V4(ip) => u128::from(ip.to_bits()) << 96,
        IpAddr::V6(ip) => ip.to_bits(),
    }
}

impl FromStr for Interface {
    type Err = SetupError;

    fn from_str(text: &str) -> Result<Self, SetupError> {
        let bits = |ip: IpAddr| if ip.is_ipv4() { 32 } else { 128 };
        let choice = match text.split_once('/') {
            None if text.is_empty() => None,
            None => Some(text.parse().map_or_else(|_| Choice::Name(text.into()), |ip| Choice::Subnet(ip, bits(ip)))),
            Some((ip, prefix)) => match (ip.parse(), prefix.parse()) {
                (Ok(ip), Ok(prefix)) if prefix <= bits(ip) => Some(Choice::Subnet(ip, prefix)),
                _ => None,
            },
        };
        let error =
            || SetupError::invalid(format!("`{text}` is neither an interface nor a subnet such as 10.1.0.0/16"));
        choice.map(Self).ok_or_else(error)
    }
}

impl fmt::Display for Interface {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Choice::Name(name) => out.write_str(name),
            Choice::Subnet(ip, prefix) => write!(out, "{ip}/{prefix}"),
        }
    }
}

impl NetworkSettings {
    /// The addresses that these settings allow, best first: loopback last, and IPv4 ahead of IPv6. IPv6 link-local
    /// addresses are left out, since they mean nothing on another host.
    ///
    /// # Errors
    /// If there is none; the error lists what the host has.
    pub fn addresses(&self) -> Result<Vec<LocalAddress>, SetupError> {
        let all = sys::addresses().map_err(|error| SetupError::system("list the network interfaces", error))?;
        choose(all, self.interface.as_ref())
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

fn choose(mut all: Vec<LocalAddress>, interface: Option<&Interface>) -> Result<Vec<LocalAddress>, SetupError> {
    all.retain(|address| !matches!(address.ip, IpAddr::V6(ip) if ip.is_unicast_link_local()));
    all.sort_by_key(|address| (address.ip.is_loopback(), address.ip.is_ipv6()));
    let (chosen, others): (Vec<_>, Vec<_>) =
        all.into_iter().partition(|address| interface.is_none_or(|interface| interface.picks(address)));
    let message = match interface {
        _ if !chosen.is_empty() => return Ok(chosen),
        Some(interface) if !others.is_empty() => {
            let others: Vec<_> = others.iter().map(|it| format!("{} {}/{}", it.interface, it.ip, it.prefix)).collect();
            format!("no interface that is up matches `{interface}`; this host has {}", others.join(", "))
        }
        _ => "no network interface is up and has an address, not even loopback".into(),
    };
    Err(SetupError::new(io::ErrorKind::AddrNotAvailable, message))
}

/// Spells an IPv4 address that is mapped into IPv6 as itself.
pub(super) fn canonical(mut address: SocketAddr) -> SocketAddr {
    address.set_ip(address.ip().to_canonical());
    address
}

/// The wildcard of the family of `address`.
pub(super) fn wildcard(address: SocketAddr, port: u16) -> SocketAddr {
    SocketAddr::new(if address.is_ipv4() { [0u8; 4].into() } else { [0u8; 16].into() }, port)
}

/// Whether packets to `address` stay in this network namespace. It asks the routing table, and sends nothing.
pub(super) fn is_local(address: SocketAddr) -> bool {
    let source = || {
        let socket = UdpSocket::bind(wildcard(address, 0))?;
        socket.connect(address).and_then(|()| socket.local_addr())
    };
    address.ip().is_loopback()
        || address.ip().is_unspecified()
        || source().is_ok_and(|source| source.ip() == address.ip())
}

/// Whether a socket of this network namespace holds the TCP port at `address`.
pub(super) fn is_taken(address: SocketAddr) -> bool {
    crate::tcp::bind_to_listen(address).is_err_and(|error| error.kind() == io::ErrorKind::AddrInUse)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(interface: Option<&str>) -> Result<Vec<String>, SetupError> {
        let host = [
            ("lo", "::1"),
            ("lo", "127.0.0.1"),
            ("a", "fe80::1"),
            ("a", "fd00::1"),
            ("a", "10.1.2.3"),
            ("b", "10.2.0.1"),
        ];
        let all = host.map(|(name, ip)| LocalAddress { interface: name.into(), ip: ip.parse().unwrap(), prefix: 8 });
        let interface = interface.map(|text| text.parse().unwrap());
        Ok(choose(all.into(), interface.as_ref())?.iter().map(|address| address.ip.to_string()).collect())
    }

    #[test]
    fn loopback_comes_last_and_ipv4_first() {
        assert_eq!(chosen(None).unwrap(), ["10.1.2.3", "10.2.0.1", "fd00::1", "127.0.0.1", "::1"]);
    }

    #[test]
    fn a_name_or_a_subnet_narrows_the_choice() {
        assert_eq!(chosen(Some("a")).unwrap(), ["10.1.2.3", "fd00::1"]);
        assert_eq!(chosen(Some("10.2.0.0/15")).unwrap(), ["10.2.0.1"]);
        assert_eq!(chosen(Some("10.1.2.3")).unwrap(), ["10.1.2.3"]);
        assert_eq!(chosen(Some("::/0")).unwrap(), ["fd00::1", "::1"]);
    }

    #[test]
    fn no_match_lists_what_there_is() {
        let error = chosen(Some("ib0")).unwrap_err().to_string();
        assert!(error.contains("`ib0`") && error.contains("b 10.2.0.1/8"), "{error}");
    }
}
