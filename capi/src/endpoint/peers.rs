//! Peers' names, and their coming and going.

use core::net::IpAddr;

use ringfab::device::Addr;

use super::Endpoint;
use crate::memory::checked;
use crate::status::{Error, RINGFAB_OK, count, status};

/// A peer's link has opened or ended.
#[repr(C)]
pub struct PeerEvent {
    /// The address that its messages carry. While it is up, it can be sent to.
    pub peer: u64,
    /// The IP address that it gave as its name; an IPv4 one is mapped into IPv6.
    pub address: [u8; 16],
    /// The port of that name.
    pub port: u16,
    /// `RINGFAB_OK` if it is up, and else why it is down. With `RINGFAB_ERROR_CLOSED`, it meant to go.
    pub status: i32,
    /// A number below `RINGFAB_PEERS` that is the peer's alone from its up to its down.
    pub slot: u32,
    /// How many peers came and went unreported before this, because events were left unread.
    pub missed: u32,
}

/// Takes the oldest peer event, and returns 1, or 0 if there is none. The endpoint must have `peer_events`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringfab_endpoint_peer_event(endpoint: *mut Endpoint, event: *mut PeerEvent) -> i32 {
    // SAFETY: the crate's contract.
    count(|| unsafe {
        let place = checked(event)?;
        let Some(event) = Endpoint::call(endpoint, |inner| Ok(inner.next_peer_event()))? else { return Ok(0) };
        place.write(PeerEvent {
            peer: event.peer.to_raw(),
            address: match event.name.ip() {
                IpAddr::V4(ip) => ip.to_ipv6_mapped().octets(),
                IpAddr::V6(ip) => ip.octets(),
            },
            port: event.name.port(),
            status: event.down.map_or(RINGFAB_OK, |fault| Error::from(fault) as i32),
            slot: event.slot as u32,
            missed: event.missed,
        });
        Ok(1)
    })
}

/// Gives the lasting address of the peer whose name is these four bytes and this port, which may be the endpoint
/// itself. To answer a peer, a completion's `source` will do.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringfab_endpoint_insert(
    endpoint: *mut Endpoint,
    address: *const u8,
    port: u16,
    peer: *mut u64,
) -> i32 {
    // SAFETY: the crate's contract.
    status(|| unsafe {
        let (place, name) = (checked(peer)?, (checked(address.cast::<[u8; 4]>())?.read(), port));
        place.write(Endpoint::call(endpoint, |inner| Ok(inner.insert(name.into())?))?.to_raw());
        Ok(())
    })
}

/// Undoes one `ringfab_endpoint_insert`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringfab_endpoint_remove(endpoint: *mut Endpoint, peer: u64) -> i32 {
    // SAFETY: the crate's contract.
    status(|| unsafe { Endpoint::call(endpoint, |inner| Ok(inner.remove(Addr::from_raw(peer))?)) })
}

/// Drops the messages that departed peers sent and no receive has taken, and returns how many.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringfab_endpoint_discard_departed(endpoint: *mut Endpoint) -> i32 {
    // SAFETY: the crate's contract.
    count(|| unsafe { Endpoint::call(endpoint, |inner| Ok(inner.discard_departed())) })
}
