//! An endpoint's place on a host's network.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::os::fd::OwnedFd;

use ringfab_core::link::{Inbound, Port, Transport};
use ringfab_core::{Fault, log};

use super::peers::Peers;
use super::source::Source;
use super::wrapping::ENCRYPT;
use super::{NetworkSettings, Transports, address};
use crate::os::socket::{Listener, local_address};
use crate::os::{Alarm, SetupError, Watcher};
use crate::udp::UdpPort;
use crate::window::file::WindowFile;
use crate::wrappers::{Origin, Secret};
use crate::{local, shm, tcp};

/// How many ports of the kernel's choice are tried, should others have taken the names that derive from them.
const ANY_PORT_TRIES: usize = 16;

/// What a port is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PortKind {
    /// It accepts links, and dials them.
    Listener,
    /// It only dials, but has a name of its own.
    Dialler,
    /// It sends and receives UDP datagrams.
    Datagram,
}

/// An endpoint's sockets. Its name is unique among ports of its kind until it is dropped.
#[derive(Debug)]
pub struct HostPort {
    name: SocketAddr,
    pub(super) source: Source,
    pub(super) transports: Transports,
    pub(super) tcp: Option<Listener>,
    pub(super) shm: shm::Place,
    pub(super) local: Option<local::Listener>,
    pub(super) windows: Vec<WindowFile>,
    pub(super) retry: Option<Alarm>,
    pub(super) peers: Peers,
    /// Where it listens, if it is of that kind.
    bound: Option<SocketAddr>,
    key: Option<Secret>,
    needs_key: bool,
    udp: Option<UdpPort>,
    /// Holds the TCP port, and so the name, if nothing listens on it.
    _claim: Option<OwnedFd>,
}

impl HostPort {
    pub(super) fn open(
        settings: &NetworkSettings,
        kind: PortKind,
        address: Option<SocketAddr>,
        transports: Transports,
    ) -> Result<Self, SetupError> {
        if kind != PortKind::Datagram && transports.iter().all(|transport| transport == Transport::Udp) {
            return Err(SetupError::invalid(format!("no reliable transport is among `{transports}`")));
        }
        settings.wrapping.check_port(kind, transports)?;
        let mut address = match address {
            Some(address) => address::canonical(address),
            None => SocketAddr::new(settings.addresses()?[0].ip, 0),
        };
        let name = settings.name_for(address)?;
        let range = settings.ports.clone().filter(|_| address.port() == 0 && kind != PortKind::Dialler);
        let ports: Vec<u16> = match (&range, address.port()) {
            (Some(range), _) => range.clone().collect(),
            (None, 0) => vec![0; ANY_PORT_TRIES],
            (None, port) => vec![port],
        };
        let may_move = address.port() == 0;
        if kind != PortKind::Datagram {
            settings.check_shm_dir(transports)?;
        }
        let mut error = io::Error::from(ErrorKind::AddrInUse);
        for port in ports {
            address.set_port(port);
            match Self::bind(kind, address, name, transports, settings, may_move) {
                Ok(port) => return Ok(port),
                Err(failure) => error = failure,
            }
            if error.kind() != ErrorKind::AddrInUse {
                break;
            }
        }
        Err(match range {
            Some(range) => {
                let (ip, first, last) = (address.ip(), range.start(), range.end());
                SetupError::system(format_args!("listen on {ip} at a port in {first}-{last}"), error)
            }
            None => SetupError::system(format_args!("listen on {address}"), error),
        })
    }

    /// A port that `may_move` to another number does so if a container beside ours has its name.
    fn bind(
        kind: PortKind,
        address: SocketAddr,
        name: SocketAddr,
        transports: Transports,
        settings: &NetworkSettings,
        may_move: bool,
    ) -> io::Result<Self> {
        let mut port = Self {
            name,
            source: Source::new(address, settings),
            transports,
            tcp: None,
            shm: shm::Place::new(settings.shm_dir.clone()),
            local: None,
            windows: Vec::new(),
            retry: None,
            peers: Peers::default(),
            bound: None,
            key: None,
            needs_key: settings.encrypts(),
            udp: None,
            _claim: None,
        };
        if kind == PortKind::Datagram {
            let (udp, bound) = UdpPort::bind(address)?;
            port.name.set_port(bound.port());
            port.udp = Some(udp);
            return Ok(port);
        }
        let listens = kind == PortKind::Listener;
        let listens_on_tcp = listens && transports.use_tcp();
        let socket = if listens_on_tcp { tcp::bind_to_listen(address) } else { tcp::bind_to_claim(address) }?;
        let bound = local_address(&socket)?;
        port.name.set_port(bound.port());
        port.bound = listens.then_some(bound);
        // The nearer transports come first: a peer that finds the TCP listener would not look for them again.
        if listens && transports.contains(Transport::Local) {
            port.local = Some(local::Listener::bind(bound)?);
        }
        if listens && transports.contains(Transport::Shm) {
            match port.shm.listen(bound) {
                Ok(()) => port.shm.listen_in_directory(port.name, may_move)?,
                Err(error) if listens_on_tcp && error.raw_os_error() == Some(libc::EACCES) => {
                    log::warn!("{bound} takes no shared-memory links: {error}");
                }
                Err(error) => return Err(error),
            }
        }
        if listens_on_tcp {
            port.tcp = Some(Listener::new(socket)?);
        } else {
            port._claim = Some(socket);
        }
        Ok(port)
    }

    /// Gives it the secret that is derived from its endpoint's job key, if that has one. Its links encrypt under
    /// it, and prove with it who they are when they resume.
    ///
    /// # Errors
    /// If there is none, and links are to be encrypted.
    pub fn set_link_secret(&mut self, secret: Option<[u8; 32]>) -> Result<(), SetupError> {
        if self.needs_key && secret.is_none() {
            let advice = "set FI_RINGFAB_KEY, or give one in code";
            return Err(SetupError::invalid(format!("{ENCRYPT} is on, but there is no job key; {advice}")));
        }
        self.key = secret.map(Secret::new);
        Ok(())
    }

    /// For a link that it accepts, or has `dialled`.
    pub(super) fn origin(&self, dialled: Option<SocketAddr>) -> Origin {
        let dialled = dialled.map(|to| (self.source.towards(to), to));
        Origin { name: self.name, bound: self.bound, key: self.key, dialled }
    }

    /// Has it dial these addresses in turn for the peer whose name is the first.
    pub fn dial_in_turn(&mut self, addresses: &[SocketAddr]) {
        self.peers.add_host(&addresses.iter().copied().map(address::canonical).collect::<Vec<_>>());
    }

    /// The `errno` with which a recent link to this peer ended in `fault`.
    pub fn os_error(&self, name: SocketAddr, fault: Fault) -> Option<i32> {
        self.peers.os_error(name, fault)
    }

    /// Takes no more callers, and frees its name for another port. It can still dial.
    pub fn stop_listening(&mut self) {
        self.shm.stop_listening();
        (self.local, self.tcp, self._claim) = (None, None, None);
    }

    pub(super) fn watch(&mut self, watcher: &Watcher) -> io::Result<()> {
        self.retry = Some(watcher.alarm());
        self.local.iter().for_each(|listener| listener.watch(watcher));
        self.tcp.iter_mut().chain(self.shm.listeners()).try_for_each(|listener| listener.watch(watcher))?;
        self.udp.iter_mut().try_for_each(|udp| udp.watch(watcher))
    }
}

impl Port for HostPort {
    fn name(&self) -> SocketAddr {
        self.name
    }

    fn address_of(&self, name: SocketAddr) -> SocketAddr {
        self.peers.address_of(name)
    }

    fn name_of(&self, address: SocketAddr) -> SocketAddr {
        self.peers.name_of(address)
    }

    fn try_next_address(&mut self, name: SocketAddr, fault: Fault) -> Result<(), Fault> {
        self.peers.try_next(name, fault)
    }

    fn note_reached(&mut self, name: SocketAddr) {
        self.peers.note_reached(name);
    }

    fn note_os_error(&mut self, name: SocketAddr, fault: Fault, code: i32) {
        self.peers.note_failure(name, fault, code);
    }

    fn send_datagram(&mut self, to: SocketAddr, parts: &[&[u8]]) -> Result<bool, Fault> {
        self.udp.as_mut().ok_or(Fault::Unsupported)?.send(address::canonical(to), parts)
    }

    fn receive_datagram(&mut self) -> Option<(SocketAddr, Inbound<'_>)> {
        self.udp.as_mut()?.receive()
    }
}
