//! A network's listeners for joins alone: on its rails, and for its connected endpoints, which have no other.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use ringfab_core::link::Link;
use ringfab_core::log;
use ringfab_std::sys::monotonic;
use rustix::net::sockopt::set_socket_reuseport;

use super::mailbox::deliver;
use super::wire::MAX_RAILS;
use super::{Arrival, Arrived, Rail};
use crate::os::Watcher;
use crate::os::socket::{Listener, Reserve, local_address};
use crate::tcp::{self, Spares, TcpLink};

/// Connections that have yet to say what they want. One more takes the place of the oldest.
const MAX_UNSORTED: usize = 64;
/// A listener that has more is reported again.
const ACCEPTS_PER_TURN: usize = 16;
/// How long a list of the host's rails is taken for complete, and a port for unavailable.
const LIST_LASTS: Duration = Duration::from_secs(1);

pub(crate) struct Listeners {
    watcher: Watcher,
    ports: Option<RangeInclusive<u16>>,
    list_rails: Box<dyn Fn() -> Vec<Rail> + Send>,
    /// A rail that is down keeps its place, so that new links use it when it returns.
    rails: Vec<Rail>,
    listed: Option<Duration>,
    open: Vec<(SocketAddr, Listener)>,
    /// Where none could be opened, and when.
    failed: Vec<(IpAddr, Duration)>,
    reserve: Option<Reserve>,
    unsorted: VecDeque<(TcpLink, Arrival)>,
}

impl Listeners {
    /// It opens nothing until a link asks.
    pub(crate) fn new(
        watcher: Watcher,
        ports: Option<RangeInclusive<u16>>,
        list_rails: impl Fn() -> Vec<Rail> + Send + 'static,
    ) -> Self {
        let (rails, open, failed, unsorted) = Default::default();
        let list_rails = Box::new(list_rails);
        Self { watcher, ports, list_rails, rails, listed: None, open, failed, reserve: None, unsorted }
    }

    pub(in crate::wrappers) fn rails(&mut self, bound: Option<SocketAddr>) -> Vec<Rail> {
        if self.listed.is_none_or(|time| monotonic() > time + LIST_LASTS) {
            self.listed = Some(monotonic());
            let mut found = (self.list_rails)();
            found.retain(|rail| self.rails.iter().all(|known| known.address != rail.address));
            self.rails.extend(found);
            self.rails.truncate(MAX_RAILS);
        }
        let rails = self.rails.clone();
        let with_port = |rail: Rail| {
            let ip = rail.address.ip();
            let covers = |own: &SocketAddr| own.ip().is_unspecified() && own.is_ipv4() == ip.is_ipv4();
            let address = bound
                .filter(|own| own.ip() == ip)
                .or_else(|| self.listen_on(ip, rail.device.as_deref()))
                .or_else(|| bound.filter(covers).map(|own| SocketAddr::new(ip, own.port())))?;
            Some(Rail { address, ..rail })
        };
        rails.into_iter().filter_map(with_port).collect()
    }

    pub(in crate::wrappers) fn listen_on(&mut self, ip: IpAddr, device: Option<&str>) -> Option<SocketAddr> {
        if let Some((address, _)) = self.open.iter().find(|(address, _)| address.ip() == ip) {
            return Some(*address);
        }
        self.failed.retain(|(_, time)| monotonic() < *time + LIST_LASTS);
        if self.failed.iter().any(|(failed, _)| *failed == ip) {
            return None;
        }
        // From the top, since endpoints take theirs from the bottom.
        let ports = self.ports.clone().unwrap_or(0..=0).rev();
        let mut outcomes = ports.map(|port| self.open_at(SocketAddr::new(ip, port), device));
        let outcome = outcomes.find(|outcome| !matches!(outcome, Err(error) if error.kind() == ErrorKind::AddrInUse));
        match outcome.unwrap_or_else(|| Err(io::Error::other("every port in FI_RINGFAB_PORTS is in use"))) {
            Ok(address) => return Some(address),
            Err(error) => log::warn!("cannot listen for rails and resumptions on {ip}: {error}"),
        }
        self.failed.push((ip, monotonic()));
        None
    }

    /// A rail has two sockets. What comes in by its interface goes to the one that is tied to that, and so is answered
    /// there whatever the routes say. The other takes the rest, which would otherwise be refused as by a dead peer.
    fn open_at(&mut self, address: SocketAddr, device: Option<&str>) -> io::Result<SocketAddr> {
        let mut sockets = vec![tcp::bind_to_claim(address)?];
        let address = local_address(&sockets[0])?;
        if let Some(device) = device {
            set_socket_reuseport(&sockets[0], true)?;
            let tied = tcp::bind_beside(address, device);
            sockets.extend(tied.inspect_err(|error| log::info!("the routes choose the way from {address}: {error}")));
        }
        let listeners = sockets.into_iter().map(Listener::new).collect::<io::Result<Vec<_>>>()?;
        for mut listener in listeners {
            set_socket_reuseport(&listener, false)?;
            listener.watch(&self.watcher)?;
            self.open.push((address, listener));
        }
        Ok(address)
    }

    pub(in crate::wrappers) fn serve(&mut self, timeout: Duration, spares: &Arc<Spares>) {
        for _ in 0..self.unsorted.len() {
            self.unsorted.pop_front().into_iter().for_each(|(tcp, arrival)| self.sort(tcp, arrival));
        }
        for at in 0..self.open.len() {
            for _ in 0..ACCEPTS_PER_TURN {
                let reserve = self.reserve.get_or_insert_with(Reserve::new);
                let Some(socket) = self.open[at].1.accept(reserve, None) else { break };
                if let Ok(mut tcp) = TcpLink::accepted(socket, timeout, spares)
                    && tcp.watch(&self.watcher).is_ok()
                {
                    self.sort(tcp, Arrival::new());
                }
            }
        }
    }

    fn sort(&mut self, mut tcp: TcpLink, mut arrival: Arrival) {
        match arrival.read(&mut tcp) {
            Ok(Some(Arrived::Join(knock))) => deliver(tcp, &knock),
            Ok(None) => {
                if self.unsorted.len() == MAX_UNSORTED {
                    self.unsorted.pop_front();
                }
                self.unsorted.push_back((tcp, arrival));
            }
            Ok(Some(Arrived::Other(_))) => {
                tcp.remote_ip().inspect(|ip| log::info!("{ip} has dialled a port that is only for joins"));
            }
            Err(_) => {}
        }
    }
}
