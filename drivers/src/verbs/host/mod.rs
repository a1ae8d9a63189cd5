//! The `verbs` link of a Linux host. Its inner link is TCP, and its completion channel is in the wait descriptor.

mod credits;
mod hub;
mod memory;
mod own;
mod pair;
mod pools;
mod stream;
mod supply;
mod unforked;
mod windows;

use std::fmt::Display;
use std::io;
use std::sync::Arc;

use ringfab_core::Fault;
use ringfab_core::link::Link;

pub(super) use self::pair::Connection;
use self::pair::HostPair;
pub(super) use self::pools::Pools;
use self::unforked::Unforked;
use super::Domain;
use super::link::upgrade::Stage;
use super::link::wire::QueuePairInfo;
use super::link::{Setup, Upgrading};
use super::select::{Ends, Peer};
use crate::forward::forward_link;
use crate::os::{Watcher, fault};
use crate::tcp::TcpLink;

struct Host {
    watcher: Option<Watcher>,
    domain: Arc<Domain>,
}

impl Host {
    fn watch_channel(&mut self, pair: &mut HostPair) -> io::Result<()> {
        if let Some(watcher) = &self.watcher {
            pair.watch(watcher)?;
            self.domain.watch(&pair.events.health)?;
            pair.events.report_to(watcher);
        }
        Ok(())
    }
}

impl Setup for Host {
    type Inner = TcpLink;
    type Owner = HostPair;

    const IS_POLLED: bool = false;

    fn open(
        &self,
        tcp: &TcpLink,
        offer: Option<&QueuePairInfo>,
        may_fall_back: bool,
        report: impl Fn(Fault, &dyn Display) -> Fault,
    ) -> Result<Connection, Fault> {
        let local = tcp.local_addr().map_err(|error| fault("name a socket", error))?.ip();
        let peer = match offer.map(QueuePairInfo::port) {
            Some((addressing, gid)) => Peer::Offering(addressing, gid.into()),
            None => tcp.remote_ip().map_or(Peer::Unknown, Peer::At),
        };
        let make = |adapter| {
            super::regions::with_room_for_link(|| Connection::new(Arc::clone(&adapter), Arc::clone(&self.domain)))
        };
        let made = self.domain.on_best_adapter(&Ends { local, peer, may_fall_back }, make);
        made.map_err(|(fault, why)| report(fault, &why))
    }

    fn fault_of(error: &io::Error) -> Fault {
        if error.kind() == io::ErrorKind::Unsupported { Fault::Unsupported } else { Fault::Unreachable }
    }

    fn note_upgrade(&mut self, pair: &mut HostPair) -> Result<(), Fault> {
        self.watch_channel(pair).map_err(|error| fault("watch a completion channel", error))
    }
}

pub(crate) struct VerbsLink(Unforked);

impl VerbsLink {
    /// `may_fall_back` says whether the link may stay TCP if a side cannot use verbs.
    pub(crate) fn new(tcp: TcpLink, domain: Arc<Domain>, may_fall_back: bool) -> Self {
        Self(Unforked::new(Upgrading::wrap(tcp, Host { watcher: None, domain }, may_fall_back)))
    }

    /// Makes the link use the regions of the network that now has it.
    pub(crate) fn join(&mut self, domain: &Arc<Domain>) {
        self.0.setup.domain = Arc::clone(domain);
        if let Stage::Offered(connection) | Stage::Answered(connection) | Stage::Verbs(connection) = &mut self.0.stage {
            connection.owner.memory.domain = Arc::clone(domain);
        }
    }

    pub(crate) fn watch(&mut self, watcher: &Watcher) -> io::Result<()> {
        let Upgrading { setup, stage, inner, .. } = &mut *self.0;
        inner.watch(watcher)?;
        setup.watcher = Some(watcher.clone());
        if let Stage::Verbs(connection) = stage { setup.watch_channel(&mut connection.owner) } else { Ok(()) }
    }

    pub(crate) fn unwatch(&mut self) {
        self.0.inner.unwatch();
        self.0.setup.watcher = None;
        if let Stage::Verbs(connection) = &mut self.0.stage {
            connection.owner.unwatch();
        }
    }
}

impl Link for VerbsLink {
    fn is_costly(&self) -> bool {
        self.0.is_costly() || matches!(&self.0.stage, Stage::Verbs(connection) if connection.owner.is_one_of_many())
    }

    forward_link!(Self);
}
