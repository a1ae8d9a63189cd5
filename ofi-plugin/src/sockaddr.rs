//! Socket addresses in their C form.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6, ToSocketAddrs};

use libc::{AF_INET, AF_INET6, sockaddr_in, sockaddr_in6};

use crate::abi::*;
use crate::boundary::{Array, INVALID, Result, require};

const V4_LEN: usize = size_of::<sockaddr_in>();
const V6_LEN: usize = size_of::<sockaddr_in6>();

pub fn encode(address: SocketAddr) -> Vec<u8> {
    let port = address.port().to_be_bytes();
    match address {
        SocketAddr::V4(v4) => [&(AF_INET as u16).to_ne_bytes()[..], &port, &v4.ip().octets(), &[0; 8]].concat(),
        SocketAddr::V6(v6) => {
            let (flow, scope) = (v6.flowinfo().to_ne_bytes(), v6.scope_id().to_ne_bytes());
            [&(AF_INET6 as u16).to_ne_bytes()[..], &port, &flow, &v6.ip().octets(), &scope].concat()
        }
    }
}

fn len_of_family(head: &[u8]) -> Option<usize> {
    match c_int::from(u16::from_ne_bytes(*head.first_chunk()?)) {
        AF_INET => Some(V4_LEN),
        AF_INET6 => Some(V6_LEN),
        _ => None,
    }
}

pub fn decode(bytes: &[u8]) -> Option<SocketAddr> {
    let bytes = bytes.get(..len_of_family(bytes)?)?;
    let word = |at: usize| bytes[at..].first_chunk::<4>().copied();
    let port = u16::from_be_bytes([bytes[2], bytes[3]]);
    if bytes.len() == V4_LEN {
        return Some((Ipv4Addr::from(word(4)?), port).into());
    }
    let ip = Ipv6Addr::from(*bytes[8..].first_chunk::<16>()?);
    Some(SocketAddrV6::new(ip, port, u32::from_ne_bytes(word(4)?), u32::from_ne_bytes(word(24)?)).into())
}

/// Reads an address that comes without a length, and says how long it was.
///
/// # Safety
/// `at` is null, or holds a family followed by an address of that family.
pub unsafe fn read(at: &Array<u8>) -> Result<(SocketAddr, usize)> {
    // SAFETY: as the caller promises.
    let bytes = unsafe { at.read(len_of_family(at.read(2)?).ok_or(INVALID)?) }?;
    Ok((decode(bytes).ok_or(INVALID)?, bytes.len()))
}

/// Writes as much of `address` as fits, sets `len` to its whole length, and fails if that is more.
///
/// # Safety
/// `to` is null, or has room for `len` bytes.
pub unsafe fn write(address: SocketAddr, to: &Array<u8>, len: Option<&mut usize>) -> Result<()> {
    let (bytes, len) = (encode(address), len.ok_or(INVALID)?);
    let room = std::mem::replace(len, bytes.len());
    // SAFETY: as the caller promises.
    require(unsafe { to.fill(room, &bytes) }? == bytes.len(), FI_ETOOSMALL)
}

pub fn format_of(address: SocketAddr) -> u32 {
    if address.is_ipv4() { FI_SOCKADDR_IN } else { FI_SOCKADDR_IN6 }
}

/// The length of each address in an array of this format.
pub fn len_of_format(format: u32) -> usize {
    if format == FI_SOCKADDR_IN6 { V6_LEN } else { V4_LEN }
}

pub fn to_text(address: SocketAddr) -> String {
    format!("fi_sockaddr_in{}://{address}", if address.is_ipv4() { "" } else { "6" })
}

/// The port that a number or a service's name stands for.
pub fn port_of(service: &str) -> Option<u16> {
    service.parse().ok().or_else(|| {
        let name = std::ffi::CString::new(service).ok()?;
        let mut found = std::ptr::null_mut();
        // SAFETY: the list is read only after a success, and then freed. Without a node it holds internet
        // addresses, which all keep their port in one place.
        unsafe {
            (libc::getaddrinfo(std::ptr::null(), name.as_ptr(), std::ptr::null(), &mut found) == 0).then(|| {
                let port = u16::from_be((*(*found).ai_addr.cast::<sockaddr_in>()).sin_port);
                libc::freeaddrinfo(found);
                port
            })
        }
    })
}

/// Looks `node` up, in the family that `format` names; where it names none, IPv4 comes first.
pub fn resolve(node: &str, port: u16, format: u32, numeric: bool) -> Option<SocketAddr> {
    let mut found: Vec<SocketAddr> = match node.split_once("://") {
        Some((_, address)) => vec![address.parse().ok()?],
        None if numeric => vec![SocketAddr::new(node.parse().ok()?, port)],
        None => (node, port).to_socket_addrs().ok()?.collect(),
    };
    found.retain(|&address| fits(address, format));
    found.into_iter().min_by_key(SocketAddr::is_ipv6)
}

pub fn fits(address: SocketAddr, format: u32) -> bool {
    [FI_FORMAT_UNSPEC, FI_SOCKADDR, FI_SOCKADDR_IP, format_of(address)].contains(&format)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_survive_both_forms_and_short_bytes_are_refused() {
        for text in ["192.0.2.7:4711", "[fe80::1%3]:80"] {
            let address: SocketAddr = text.parse().unwrap();
            let bytes = encode(address);
            assert_eq!(bytes.len(), len_of_format(format_of(address)));
            assert_eq!(decode(&bytes), Some(address));
            assert_eq!(resolve(&to_text(address), 0, FI_SOCKADDR, true), Some(address));
            assert!((0..bytes.len()).all(|len| decode(&bytes[..len]).is_none()));
        }
    }
}
