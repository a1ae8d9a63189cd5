//! Host names in place of addresses.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};

use super::{Domain, Endpoint, EventQueue, Listener};
use crate::{Addr, EndpointKind, SetupError, Threading};

/// One or more addresses, each once, in the resolver's order.
#[derive(Debug)]
pub(super) struct Addresses(Vec<SocketAddr>);

impl Addresses {
    pub(super) fn of(host: impl ToSocketAddrs) -> Result<Self, SetupError> {
        let mut all = Vec::new();
        for address in host.to_socket_addrs()? {
            if !all.contains(&address) {
                all.push(address);
            }
        }
        let none = || io::Error::new(io::ErrorKind::InvalidInput, "the host name has no address").into();
        if all.is_empty() { Err(none()) } else { Ok(Self(all)) }
    }

    /// What `open` makes of the first address that suits it, or else its error for the first.
    ///
    /// An address that is in use ends the search, since callers would reach its holder.
    pub(super) fn first_to<R>(
        &self,
        mut open: impl FnMut(SocketAddr) -> Result<R, SetupError>,
    ) -> Result<R, SetupError> {
        let is_final = |outcome: &Result<R, SetupError>| {
            outcome.as_ref().err().is_none_or(|error| error.kind() == io::ErrorKind::AddrInUse)
        };
        let first = open(self.0[0]);
        if is_final(&first) {
            first
        } else {
            self.0[1..].iter().map(|next| open(*next)).find(is_final).unwrap_or(first)
        }
    }

    /// Has `endpoint` dial each in turn, those of its own family first. Returns the one that names the peer.
    pub(super) fn teach<T: Threading>(mut self, endpoint: &Endpoint<T>) -> SocketAddr {
        self.0.sort_by_key(|address| address.is_ipv4() != endpoint.name().is_ipv4());
        if endpoint.0.raw.kind() != EndpointKind::Datagram {
            endpoint.0.raw.dial_in_turn(&self.0);
        }
        self.0[0]
    }
}

impl<T: Threading> Endpoint<T> {
    /// [`insert`](Self::insert) for a host name, such as `"localhost:7000"`.
    ///
    /// The name is resolved now, which can block; a task can pass a slice of addresses that it has resolved itself. The
    /// peer is listed under the first address of this endpoint's family. Whenever this endpoint needs a link, it tries
    /// each address in turn. Datagrams go to the listed one.
    ///
    /// # Errors
    /// If the name cannot be resolved, and as for `insert`.
    pub fn insert_host(&self, host: impl ToSocketAddrs) -> Result<Addr, SetupError> {
        self.insert(Addresses::of(host)?.teach(self))
    }
}

impl<T: Threading> Domain<T> {
    /// [`listen`](Self::listen) at the first of a name's addresses that is this host's. Resolving it can block.
    ///
    /// # Errors
    /// If the name cannot be resolved, and as for `listen`.
    pub fn listen_host(
        &self,
        host: impl ToSocketAddrs,
        events: &EventQueue<T>,
        context: u64,
    ) -> Result<Listener<T>, SetupError> {
        Addresses::of(host)?.first_to(|address| self.listen(address, events, context))
    }
}
