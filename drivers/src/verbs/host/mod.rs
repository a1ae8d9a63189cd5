//! The `verbs` link of a Linux host. Its inner link is TCP, and its completion channel is in the wait descriptor.

mod credits;
mod failures;
mod hub;
mod memory;
mod own;
mod pair;
mod path;
mod pools;
mod probe;
mod proof;
mod stream;
mod supply;
mod terms;
mod unforked;
mod ways;
mod windows;

use std::fmt::Display;
use std::io;
use std::net::IpAddr;
use std::sync::Arc;

use ringfab_core::Fault;
use ringfab_core::link::{Direct, Inbound, Link, MAX_UPGRADE, Transport};
use ringfab_std::sys::monotonic;
use zerocopy::IntoBytes;

use self::failures::Way;
pub(super) use self::pair::Connection;
use self::pair::HostPair;
pub(super) use self::path::Path;
pub(super) use self::pools::Pools;
use self::proof::Proof;
use self::unforked::Unforked;
pub(super) use self::ways::Ways;
use super::Domain;
use super::domain::Adapter;
use super::link::upgrade::Stage;
use super::link::wire::{QueuePairInfo, VERBS_ONLY};
use super::link::{Setup, Upgrading};
use super::select::{Ends, Peer};
use crate::os::{Watcher, fault};
use crate::tcp::TcpLink;

struct Host {
    watcher: Option<Watcher>,
    domain: Arc<Domain>,
    /// Its offer or its answer, once that has come.
    peer: Option<QueuePairInfo>,
}

impl Host {
    fn peer_has(&self, flag: u8) -> bool {
        self.peer.is_some_and(|peer| peer.has(flag))
    }

    fn peer_may_fall_back(&self) -> bool {
        !self.peer_has(VERBS_ONLY)
    }

    /// Fails at once if the adapter has lately not reached `host`.
    fn open_on(
        &self,
        adapter: &Arc<Adapter>,
        offer: Option<&QueuePairInfo>,
        host: Option<IpAddr>,
    ) -> io::Result<Connection> {
        let way = host.map(|host| Way { port: adapter.port().gid, host });
        if way.is_some_and(|way| self.domain.ways.failures().is_hopeless(way, monotonic())) {
            return Err(io::Error::new(io::ErrorKind::HostUnreachable, "its packets have lately not got through"));
        }
        let mut connection =
            super::regions::with_room_for_link(|| Connection::new(Arc::clone(adapter), Arc::clone(&self.domain)))?;
        // A peer would take it for a breach of the protocol, and not fall back.
        if QueuePairInfo::parse(connection.queue_pair_info().as_bytes()).is_err() {
            return Err(io::Error::other("the queue pair's number is out of range"));
        }
        offer.into_iter().for_each(|offer| terms::choose_key(&mut connection, offer));
        Ok(connection)
    }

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
        let avoided = tcp.remote_ip().filter(|_| may_fall_back && self.peer_may_fall_back());
        let make = |adapter| self.open_on(&adapter, offer, avoided);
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

pub(crate) struct VerbsLink {
    link: Unforked,
    proof: Proof,
}

impl VerbsLink {
    /// `may_fall_back` says whether the link may stay TCP if a side cannot use verbs.
    pub(crate) fn new(tcp: TcpLink, domain: Arc<Domain>, may_fall_back: bool) -> Self {
        let host = Host { watcher: None, domain, peer: None };
        Self { link: Unforked::new(Upgrading::wrap(tcp, host, may_fall_back)), proof: Proof::Settled }
    }

    /// Makes the link use the regions of the network that now has it.
    pub(crate) fn join(&mut self, domain: &Arc<Domain>) {
        self.link.setup.domain = Arc::clone(domain);
        if let Stage::Offered(connection) | Stage::Answered(connection) | Stage::Verbs(connection) =
            &mut self.link.stage
        {
            connection.owner.memory.domain = Arc::clone(domain);
        }
    }

    pub(crate) fn watch(&mut self, watcher: &Watcher) -> io::Result<()> {
        let Upgrading { setup, stage, inner, .. } = &mut *self.link;
        inner.watch(watcher)?;
        setup.watcher = Some(watcher.clone());
        if let Stage::Verbs(connection) = stage {
            setup.watch_channel(&mut connection.owner)?;
        }
        self.set_alarm();
        Ok(())
    }

    pub(crate) fn unwatch(&mut self) {
        self.link.inner.unwatch();
        self.link.setup.watcher = None;
        if let Stage::Verbs(connection) = &mut self.link.stage {
            connection.owner.unwatch();
        }
        self.set_alarm();
    }
}

/// While the verdict is pending, the link passes for a verbs link that has no room and no input.
impl Link for VerbsLink {
    fn transport(&self) -> Transport {
        if self.is_pending() { Transport::Verbs } else { self.link.transport() }
    }

    fn is_costly(&self) -> bool {
        let is_one_of_many = matches!(&self.link.stage, Stage::Verbs(connection) if connection.owner.is_one_of_many());
        !self.is_pending() && (self.link.is_costly() || is_one_of_many)
    }

    fn write_whole(&mut self, head: &[u8], body: &[u8]) -> bool {
        self.is_usable() && self.link.write_whole(head, body)
    }

    fn write(&mut self, head: &[u8], body: &[u8]) -> usize {
        if self.is_usable() { self.link.write(head, body) } else { 0 }
    }

    fn has_hung_up(&mut self) -> bool {
        self.link.has_hung_up()
    }

    fn flush(&mut self) -> bool {
        self.link.flush()
    }

    fn flush_or_gather(&mut self, after_post: bool) -> bool {
        self.link.flush_or_gather(after_post)
    }

    fn fetch(&mut self) -> Result<(), Fault> {
        if self.is_pending() && !self.advance()? {
            return Ok(());
        }
        let result = self.link.fetch();
        if let Proof::Impossible { silent_since } = self.proof
            && (silent_since.is_some() || result.is_err())
        {
            let outcome = result.map(|()| !self.link.input().is_empty());
            self.note_unproved(outcome);
        }
        result
    }

    fn input(&mut self) -> Inbound<'_> {
        if self.is_pending() { Inbound::EMPTY } else { self.link.input() }
    }

    fn consume(&mut self, count: usize) {
        self.link.consume(count);
    }

    fn read(&mut self, into: &mut [u8]) -> Result<usize, Fault> {
        if self.is_pending() && !self.advance()? {
            return Ok(0);
        }
        let result = self.link.read(into);
        if matches!(self.proof, Proof::Impossible { .. }) {
            self.note_unproved(result.map(|len| len > 0));
        }
        result
    }

    fn arm(&mut self, wants_room: bool) -> bool {
        if self.is_pending() { self.arm_for_verdict() } else { self.link.arm(wants_room) }
    }

    fn notify(&mut self) {
        self.link.notify();
    }

    fn is_drained(&mut self) -> bool {
        self.is_pending() || self.link.is_drained()
    }

    fn undelivered(&mut self) -> Option<usize> {
        if self.is_pending() { Some(0) } else { self.link.undelivered() }
    }

    fn os_error(&self) -> Option<i32> {
        self.link.os_error()
    }

    fn remote_ip(&self) -> Option<IpAddr> {
        self.link.remote_ip()
    }

    fn offer_upgrade(&mut self, offer: &mut [u8; MAX_UPGRADE]) -> usize {
        self.offer(offer)
    }

    fn answer_upgrade(&mut self, offer: &[u8], answer: &mut [u8; MAX_UPGRADE]) -> Result<usize, Fault> {
        self.answer(offer, answer)
    }

    fn finish_upgrade(&mut self, answer: &[u8]) -> Result<(), Fault> {
        self.finish(answer)
    }

    fn is_upgrading(&self) -> bool {
        matches!(self.proof, Proof::Probing { .. })
    }

    fn direct(&mut self) -> Option<&mut dyn Direct> {
        // A peer that does not know its longest message would cut a transfer into pieces of no bytes.
        let is_fit = !self.is_pending() && self.link.setup.peer.is_some_and(|peer| peer.knows_max_message());
        if is_fit { self.link.direct() } else { None }
    }
}
