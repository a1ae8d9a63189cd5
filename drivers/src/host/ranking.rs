//! The addresses of this host, in the order in which another host is likely to reach them.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use super::address::{common_bits, is_link_local, source_towards};
use crate::os::SetupError;
use crate::os::netlink::{self, Address, Device};

/// Reserved addresses that no network has, so only a default route leads there. Nothing is sent to them.
const ELSEWHERE: [IpAddr; 2] =
    [IpAddr::V4(Ipv4Addr::new(192, 0, 0, 8)), IpAddr::V6(Ipv6Addr::new(0x3fff, 0xfff, 0xffff, 0, 0, 0, 0, 1))];

/// What QEMU and VirtualBox give every guest on their NAT network.
const BEHIND_NAT: IpAddr = IpAddr::V4(Ipv4Addr::new(10, 0, 2, 15));

/// How the interfaces of container and virtual-machine networks start, where their kind does not give them away.
const GUEST_NETWORKS: [&str; 9] =
    ["docker", "virbr", "flannel", "cali", "vxlan.calico", "tunl", "cilium_", "vmnet", "vboxnet"];

/// An address of an interface that is up.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LocalAddress {
    /// The interface's name.
    pub interface: String,
    /// The address.
    pub ip: IpAddr,
    /// The length of its subnet's prefix, in bits.
    pub prefix: u8,
    /// Why it has its place among the host's addresses, in words for a person.
    pub reason: &'static str,
}

/// Best first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Standing {
    DefaultRoute,
    BesideDefaultRoute,
    /// With the place of its interface among those that have one.
    Gateway(usize),
    Network,
    Passing,
    BehindNat,
    LinkLocal,
    HostOnly,
    Guests,
    Loopback,
}

impl Standing {
    fn reason(self) -> &'static str {
        match self {
            Self::DefaultRoute => "the default route uses it",
            Self::BesideDefaultRoute => "the default route uses its interface",
            Self::Gateway(_) => "a route to a gateway uses its interface",
            Self::Network => "it is on a network, with no default route",
            Self::Passing => "it is temporary or deprecated",
            Self::BehindNat => "it is a virtual machine's way out, by which no peer can come in",
            Self::HostOnly => "its interface does not leave this host",
            Self::Guests => "its network is for containers or virtual machines",
            Self::LinkLocal => "it is link-local",
            Self::Loopback => "it is loopback",
        }
    }
}

/// Every address that a peer could be given, best first. There is at least one.
pub(super) fn all() -> Result<Vec<LocalAddress>, SetupError> {
    on_devices(|device| device.is_working)
}

/// The same, with the addresses of interfaces that are down or have no carrier.
pub(super) fn configured() -> Result<Vec<LocalAddress>, SetupError> {
    on_devices(|_| true)
}

fn on_devices(counts: fn(&Device) -> bool) -> Result<Vec<LocalAddress>, SetupError> {
    let all = ranked(counts).map_err(|error| SetupError::system("list the network interfaces", error))?;
    let why = "no network interface is up and has an address, not even loopback";
    if all.is_empty() { Err(SetupError::new(io::ErrorKind::AddrNotAvailable, why)) } else { Ok(all) }
}

fn ranked(counts: fn(&Device) -> bool) -> io::Result<Vec<LocalAddress>> {
    let devices = netlink::devices()?;
    let usable = |address: Address| {
        let device = devices.iter().find(|device| device.index == address.device && counts(device))?;
        // It means nothing without a scope, which another host numbers differently.
        let needs_scope = matches!(address.ip, IpAddr::V6(ip) if ip.is_unicast_link_local());
        (!needs_scope && !address.ip.is_multicast()).then_some((address, device))
    };
    let all: Vec<_> = netlink::addresses()?.into_iter().filter_map(usable).collect();
    let defaults: Vec<_> = ELSEWHERE.into_iter().filter_map(|far| default_source(&all, far)).collect();
    // The routes only refine the order, so a sandbox that hides them is no failure.
    let gateways = netlink::devices_with_gateways().unwrap_or_default();

    let standing = |address: &Address, device: &Device| match address.ip {
        ip if ip.is_loopback() => Standing::Loopback,
        ip if is_link_local(ip) && (address.has_host_scope || device.is_loopback) => Standing::HostOnly,
        ip if is_link_local(ip) => Standing::LinkLocal,
        ip if ip == BEHIND_NAT && address.prefix == 24 => Standing::BehindNat,
        ip if defaults.iter().any(|default| default.ip == ip) => Standing::DefaultRoute,
        _ if address.has_host_scope || device.is_loopback => Standing::HostOnly,
        _ if address.is_passing => Standing::Passing,
        _ if defaults.iter().any(|default| default.device == device.index) => Standing::BesideDefaultRoute,
        _ if GUEST_NETWORKS.iter().any(|start| device.name.starts_with(start)) => Standing::Guests,
        _ if let Some(place) = gateways.iter().position(|&index| index == device.index) => Standing::Gateway(place),
        _ if is_inner_bridge(device, &devices) => Standing::Guests,
        _ if device.kind == "dummy" => Standing::HostOnly,
        _ => Standing::Network,
    };
    let mut all: Vec<_> = all.iter().map(|(address, device)| (standing(address, device), address, device)).collect();
    all.sort_by_key(|&(standing, address, _)| (standing, address.ip.is_ipv6()));
    let describe = |(standing, address, device): (Standing, &Address, &&Device)| LocalAddress {
        interface: address.label.as_ref().unwrap_or(&device.name).clone(),
        ip: address.ip,
        prefix: address.prefix,
        reason: standing.reason(),
    };
    Ok(all.into_iter().map(describe).collect())
}

/// The address from which packets to `far` leave. A name must last, so one that will stay stands in for one that
/// will not.
fn default_source<'a>(all: &'a [(Address, &Device)], far: IpAddr) -> Option<&'a Address> {
    let may_leave = |ip: IpAddr| !ip.is_loopback() && !is_link_local(ip);
    let ip = source_towards(SocketAddr::new(far, 9)).ok().filter(|&ip| may_leave(ip))?;
    let all = || all.iter().map(|(address, _)| address);
    let source = all().find(|address| address.ip == ip)?;
    let lasting = all().filter(|it| !it.is_passing && it.device == source.device && may_leave(it.ip));
    let nearest = lasting.filter(|it| it.ip.is_ipv4() == ip.is_ipv4()).max_by_key(|it| common_bits(it.ip, ip));
    nearest.or(Some(source))
}

/// A bridge with no port that leads out of the host.
fn is_inner_bridge(device: &Device, all: &[Device]) -> bool {
    let mut ports = all.iter().filter(|port| port.master == Some(device.index));
    device.kind == "bridge" && ports.all(|port| ["veth", "tun", "dummy"].contains(&port.kind.as_str()))
}
