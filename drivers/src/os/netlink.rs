//! The kernel's tables of interfaces, addresses and routes, for the caller's network namespace.

use std::io;
use std::net::IpAddr;

use rustix::io::retry_on_intr;
use rustix::net::{self, AddressFamily, Protocol, RecvFlags, SendFlags, SocketFlags, SocketType};

/// The length of `struct nlmsghdr`.
const HEADER: usize = 16;
/// A router may have millions, and reading them all would take seconds.
const MOST_ROUTES: usize = 4096;
/// How often a table that changes while it is read is read again.
const READINGS: usize = 8;

/// A network interface.
#[derive(Clone, Debug, Default)]
pub(crate) struct Device {
    pub(crate) index: u32,
    pub(crate) name: String,
    /// The driver of a virtual one, such as `bridge` or `veth`; empty for hardware.
    pub(crate) kind: String,
    /// The bridge or bond that it is a port of.
    pub(crate) master: Option<u32>,
    pub(crate) is_loopback: bool,
    /// It is up and has a carrier.
    pub(crate) is_working: bool,
}

/// An address to which a socket can be bound.
#[derive(Clone, Debug)]
pub(crate) struct Address {
    pub(crate) device: u32,
    /// An IPv4 address may have a name of its own, such as `eth0:1`.
    pub(crate) label: Option<String>,
    pub(crate) ip: IpAddr,
    pub(crate) prefix: u8,
    /// It is temporary or deprecated, so it may go while a job runs.
    pub(crate) is_passing: bool,
    pub(crate) has_host_scope: bool,
}

pub(crate) fn devices() -> io::Result<Vec<Device>> {
    // The fixed part is `struct ifinfomsg`.
    dump::<16, _>(libc::RTM_GETLINK, usize::MAX, |fixed, rest| {
        let flags = number(&fixed[8..])? as libc::c_int;
        Some(Device {
            index: number(&fixed[4..])?,
            name: text(attribute(rest, libc::IFLA_IFNAME)?),
            kind: attribute(rest, libc::IFLA_LINKINFO)
                .and_then(|info| attribute(info, libc::IFLA_INFO_KIND))
                .map_or_else(String::new, text),
            master: attribute(rest, libc::IFLA_MASTER).and_then(number),
            is_loopback: flags & libc::IFF_LOOPBACK != 0,
            // `IFF_RUNNING` follows the carrier up to a second late.
            is_working: flags & (libc::IFF_UP | libc::IFF_LOWER_UP | libc::IFF_DORMANT)
                == libc::IFF_UP | libc::IFF_LOWER_UP,
        })
    })
}

pub(crate) fn addresses() -> io::Result<Vec<Address>> {
    // The fixed part is `struct ifaddrmsg`.
    dump::<8, _>(libc::RTM_GETADDR, usize::MAX, |fixed, rest| {
        let &[family, prefix, flags, scope, ..] = fixed;
        let has = |flag| u32::from(flags) & flag != 0;
        // On a point-to-point link the second is the peer's.
        let bytes = attribute(rest, libc::IFA_LOCAL).or_else(|| attribute(rest, libc::IFA_ADDRESS))?;
        let ip = match family.into() {
            libc::AF_INET => IpAddr::from(*bytes.first_chunk::<4>()?),
            libc::AF_INET6 => IpAddr::from(*bytes.first_chunk::<16>()?),
            _ => return None,
        };
        if has(libc::IFA_F_DADFAILED) || (has(libc::IFA_F_TENTATIVE) && !has(libc::IFA_F_OPTIMISTIC)) {
            return None;
        }
        Some(Address {
            device: number(&fixed[4..])?,
            label: attribute(rest, libc::IFA_LABEL).map(text),
            ip,
            prefix,
            // For IPv4 the same bit only marks a subnet's second address.
            is_passing: has(libc::IFA_F_DEPRECATED) || (ip.is_ipv6() && has(libc::IFA_F_TEMPORARY)),
            has_host_scope: scope == libc::RT_SCOPE_HOST,
        })
    })
}

/// The interfaces through which a route leads to a gateway: widest route first, then lowest metric.
pub(crate) fn devices_with_gateways() -> io::Result<Vec<u32>> {
    const RTA_VIA: u16 = 18;
    // The fixed part is `struct rtmsg`.
    let mut routes = dump::<12, _>(libc::RTM_GETROUTE, MOST_ROUTES, |&[_, prefix, ..], rest| {
        attribute(rest, libc::RTA_GATEWAY).or_else(|| attribute(rest, RTA_VIA))?;
        let metric = attribute(rest, libc::RTA_PRIORITY).and_then(number).unwrap_or(0);
        Some((prefix, metric, number(attribute(rest, libc::RTA_OIF)?)?))
    })?;
    routes.sort_unstable();
    Ok(routes.into_iter().map(|(.., device)| device).collect())
}

/// Whether the kernel's RDMA core says that `fork` gives a child copies of pinned pages.
pub(crate) fn copies_pinned_pages() -> io::Result<bool> {
    // `RDMA_NLDEV_CMD_SYS_GET` of `RDMA_NL_NLDEV`, and `RDMA_NLDEV_SYS_ATTR_COPY_ON_FORK`.
    const SYS_GET: u16 = 5 << 10 | 6;
    const COPY_ON_FORK: u16 = 93;
    let mut copies = false;
    let take = |body: &[u8]| copies = attribute(body, COPY_ON_FORK) == Some(&[1]);
    ask(Some(net::netlink::RDMA), &request(SYS_GET, libc::NLM_F_ACK, 0), 1, take)?;
    Ok(copies)
}

/// A header, and `fixed` zeros.
fn request(kind: u16, flags: libc::c_int, fixed: usize) -> Vec<u8> {
    let mut request = vec![0; HEADER + fixed];
    request[..4].copy_from_slice(&((HEADER + fixed) as u32).to_ne_bytes());
    request[4..6].copy_from_slice(&kind.to_ne_bytes());
    request[6..8].copy_from_slice(&((libc::NLM_F_REQUEST | flags) as u16).to_ne_bytes());
    request
}

/// Reads about `most` entries of a table. Each has `FIXED` bytes and then attributes.
fn dump<const FIXED: usize, T>(
    table: u16,
    most: usize,
    parse: impl Fn(&[u8; FIXED], &[u8]) -> Option<T>,
) -> io::Result<Vec<T>> {
    let parse = |body: &[u8]| body.split_first_chunk().and_then(|(fixed, rest)| parse(fixed, rest));
    let request = request(table, libc::NLM_F_DUMP, FIXED);
    let mut found = Vec::new();
    for _ in 0..READINGS {
        found.clear();
        if ask(None, &request, most, |body| found.extend(parse(body)))? {
            break;
        }
    }
    Ok(found)
}

/// Says whether the table stayed the same meanwhile.
fn ask(protocol: Option<Protocol>, request: &[u8], most: usize, mut take: impl FnMut(&[u8])) -> io::Result<bool> {
    let socket = net::socket_with(AddressFamily::NETLINK, SocketType::RAW, SocketFlags::CLOEXEC, protocol)?;
    retry_on_intr(|| net::send(&socket, request, SendFlags::empty()))?;
    let (mut buffer, mut count, mut is_steady) = (vec![0; 64 << 10], 0, true);
    while count < most {
        let (len, _) = retry_on_intr(|| net::recv(&socket, &mut buffer[..], RecvFlags::empty()))?;
        let mut rest = &buffer[..len];
        loop {
            let message = number(rest).and_then(|len| rest.get(..len as usize));
            let (header, body) =
                message.and_then(<[u8]>::split_first_chunk::<HEADER>).ok_or(io::ErrorKind::InvalidData)?;
            let [kind, flags] = [4, 6].map(|at| libc::c_int::from(u16::from_ne_bytes([header[at], header[at + 1]])));
            is_steady &= flags & libc::NLM_F_DUMP_INTR == 0;
            if [libc::NLMSG_DONE, libc::NLMSG_ERROR].contains(&kind) {
                return match number(body).map_or(0, u32::cast_signed) {
                    0.. => Ok(is_steady),
                    error => Err(io::Error::from_raw_os_error(error.saturating_neg())),
                };
            }
            take(body);
            count += 1;
            match rest.get((HEADER + body.len()).next_multiple_of(4)..) {
                None | Some([]) => break,
                Some(more) => rest = more,
            }
        }
    }
    Ok(is_steady)
}

fn attribute(mut list: &[u8], wanted: u16) -> Option<&[u8]> {
    loop {
        let &[a, b, c, d] = list.first_chunk()?;
        let len = usize::from(u16::from_ne_bytes([a, b]));
        let value = list.get(4..len)?;
        if u16::from_ne_bytes([c, d]) & libc::NLA_TYPE_MASK as u16 == wanted {
            return Some(value);
        }
        list = list.get(len.next_multiple_of(4)..)?;
    }
}

fn number(bytes: &[u8]) -> Option<u32> {
    bytes.first_chunk().copied().map(u32::from_ne_bytes)
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).trim_end_matches('\0').into()
}
