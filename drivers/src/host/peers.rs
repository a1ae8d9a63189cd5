//! What a port knows of its peers' names: their other addresses, and why their links last failed.

use std::collections::{HashMap, VecDeque};
use std::net::SocketAddr;

use ringfab_core::Fault;

/// Older failures are forgotten.
const FAILURES_KEPT: usize = 256;

#[derive(Debug, Default)]
pub(super) struct Peers {
    hosts: HashMap<SocketAddr, Host>,
    /// The name of each further address.
    names: HashMap<SocketAddr, SocketAddr>,
    /// The latest first, with the `errno`.
    failures: VecDeque<(SocketAddr, Fault, i32)>,
}

#[derive(Debug)]
struct Host {
    /// The one to dial is first.
    addresses: VecDeque<SocketAddr>,
    /// Why the first failed and how many have, since one last worked.
    failed: Option<(Fault, usize)>,
}

impl Peers {
    pub(super) fn add_host(&mut self, addresses: &[SocketAddr]) {
        let [name, others @ ..] = addresses else { return };
        let is_known = |host: &Host| {
            host.addresses.len() == addresses.len() && addresses.iter().all(|it| host.addresses.contains(it))
        };
        if self.hosts.get(name).map_or(!others.is_empty(), |host| !is_known(host)) {
            self.names.retain(|_, known| known != name);
            self.names.extend(others.iter().map(|other| (*other, *name)));
            self.hosts.insert(*name, Host { addresses: addresses.iter().copied().collect(), failed: None });
        }
    }

    pub(super) fn address_of(&self, name: SocketAddr) -> SocketAddr {
        self.hosts.get(&name).map_or(name, |host| host.addresses[0])
    }

    pub(super) fn name_of(&self, address: SocketAddr) -> SocketAddr {
        self.names.get(&address).copied().unwrap_or(address)
    }

    pub(super) fn try_next(&mut self, name: SocketAddr, fault: Fault) -> Result<(), Fault> {
        let host = self.hosts.get_mut(&name).ok_or(fault)?;
        let (first, count) = host.failed.take().unwrap_or((fault, 0));
        host.addresses.rotate_left(1);
        host.failed = (count + 1 < host.addresses.len()).then_some((first, count + 1));
        host.failed.map(drop).ok_or(first)
    }

    pub(super) fn note_reached(&mut self, name: SocketAddr) {
        self.hosts.entry(name).and_modify(|host| host.failed = None);
        self.failures.retain(|(known, ..)| *known != name);
    }

    pub(super) fn note_failure(&mut self, name: SocketAddr, fault: Fault, code: i32) {
        self.failures.retain(|known| (known.0, known.1) != (name, fault));
        self.failures.truncate(FAILURES_KEPT - 1);
        self.failures.push_front((name, fault, code));
    }

    pub(super) fn os_error(&self, name: SocketAddr, fault: Fault) -> Option<i32> {
        self.failures.iter().find(|known| (known.0, known.1) == (name, fault)).map(|known| known.2)
    }
}
