//! The `verbs` link of a Linux host. Its inner link is TCP, and its completion channel is in the wait descriptor.

mod credits;
mod detour;
mod failures;
mod hub;
mod memory;
mod own;
mod pair;
mod path;
mod pools;
mod probe;
mod proof;
mod steering;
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

use self::detour::Next;
use self::failures::Way;
pub(super) use self::pair::Connection;
use self::pair::HostPair;
pub(super) use self::path::Path;
pub(super) use self::pools::Pools;
use self::proof::Proof;
use self::steering::Steering;
use self::unforked::Unforked;
pub(super) use self::ways::Ways;
use super::Domain;
use super::domain::Adapter;
use super::link::upgrade::Stage;
use super::link::wire::{PROOF, QueuePairInfo, VERBS_ONLY};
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

    /// Whether the peer sends and reads records on the socket.
    fn has_detour(&self) -> bool {
        self.peer_has(PROOF)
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
        match error.kind() {
            io::ErrorKind::Unsupported => Fault::Unsupported,
            io::ErrorKind::QuotaExceeded => Fault::Reset,
            _ => Fault::Unreachable,
        }
    }

    fn shares_inner(&self) -> bool {
        self.has_detour()
    }

    fn note_upgrade(&mut self, pair: &mut HostPair) -> Result<(), Fault> {
        self.watch_channel(pair).map_err(|error| fault("watch a completion channel", error))
    }
}

pub(crate) struct VerbsLink {
    link: Unforked,
    proof: Proof,
    steering: Steering,
}

impl VerbsLink {
    /// `may_fall_back` says whether the link may stay TCP if a side cannot use verbs.
    pub(crate) fn new(tcp: TcpLink, domain: Arc<Domain>, may_fall_back: bool) -> Self {
        let host = Host { watcher: None, domain, peer: None };
        let link = Unforked::new(Upgrading::wrap(tcp, host, may_fall_back));
        Self { link, proof: Proof::Settled, steering: Steering::default() }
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
        self.steering.note_new_watcher();
        self.set_alarm();
        Ok(())
    }

    pub(crate) fn unwatch(&mut self) {
        self.link.inner.unwatch();
        self.link.setup.watcher = None;
        if let Stage::Verbs(connection) = &mut self.link.stage {
            connection.owner.unwatch();
        }
        self.steering.note_new_watcher();
        self.set_alarm();
    }
}

/// While the verdict is pending, the link passes for a verbs link that has no input.
impl Link for VerbsLink {
    fn transport(&self) -> Transport {
        if self.is_pending() { Transport::Verbs } else { self.link.transport() }
    }

    fn is_costly(&self) -> bool {
        let is_one_of_many = matches!(&self.link.stage, Stage::Verbs(connection) if connection.owner.is_one_of_many());
        !self.is_pending() && (self.link.is_costly() || is_one_of_many)
    }

    fn write_whole(&mut self, head: &[u8], body: &[u8]) -> bool {
        if self.is_usable() {
            return self.may_write() && self.link.write_whole(head, body);
        }
        head.len() + body.len() <= detour::LONGEST && self.write_early(head, body) > 0
    }

    fn write(&mut self, head: &[u8], body: &[u8]) -> usize {
        if !self.is_usable() {
            return self.write_early(head, body);
        }
        if self.may_write() { self.link.write(head, body) } else { 0 }
    }

    fn has_hung_up(&mut self) -> bool {
        self.link.has_hung_up()
    }

    fn flush(&mut self) -> bool {
        !self.steering.is_sending() && self.link.flush() || self.steer(false)
    }

    fn flush_or_gather(&mut self, after_post: bool) -> bool {
        let is_bare_tcp = !self.steering.is_sending() && !matches!(self.link.stage, Stage::Verbs(_));
        if is_bare_tcp { self.link.flush_or_gather(after_post) } else { self.flush() }
    }

    fn fetch(&mut self) -> Result<(), Fault> {
        if self.is_pending() && !self.advance()? {
            return Ok(());
        }
        let result = match self.is_receiving() {
            true => self.fetch_both(),
            false => {
                self.link.fetch().or_else(|fault| if self.may_have_records() { self.fetch_both() } else { Err(fault) })
            }
        };
        if self.steering.is_sending() {
            self.steer(false);
        }
        if let Proof::Impossible { silent_since } = self.proof
            && (silent_since.is_some() || result.is_err())
        {
            let outcome = result.map(|()| !self.link.input().is_empty());
            self.note_unproved(outcome);
        }
        result
    }

    fn input(&mut self) -> Inbound<'_> {
        if self.is_pending() {
            return Inbound::EMPTY;
        }
        match self.is_receiving().then(|| self.next_record()) {
            Some(Next::Bytes(count)) => self.link.inner.input().split(count).0,
            Some(Next::Nothing | Next::Early) if !self.may_have_records() => Inbound::EMPTY,
            _ => self.link.input(),
        }
    }

    fn consume(&mut self, count: usize) {
        match self.is_receiving().then(|| self.next_record()) {
            _ if count == 0 => {}
            Some(Next::Bytes(most)) => self.consume_record(count.min(most)),
            _ => self.link.consume(count),
        }
    }

    fn read(&mut self, into: &mut [u8]) -> Result<usize, Fault> {
        if self.is_pending() && !self.advance()? {
            return Ok(0);
        }
        if self.may_have_records() || self.is_receiving() {
            self.fetch()?;
            let mut len = 0;
            while let count @ 1.. = self.input().copy_to(&mut into[len..]) {
                self.consume(count);
                len += count;
            }
            return Ok(len);
        }
        let result = self.link.read(into);
        if matches!(self.proof, Proof::Impossible { .. }) {
            self.note_unproved(result.map(|len| len > 0));
        }
        result
    }

    fn arm(&mut self, wants_room: bool) -> bool {
        if self.is_pending() {
            return self.arm_for_verdict(wants_room);
        }
        let is_plain = !(self.may_have_records() || self.steering.is_sending() || self.is_receiving());
        if is_plain { self.link.arm(wants_room) } else { self.arm_both(wants_room) }
    }

    fn notify(&mut self) {
        self.link.notify();
        if self.steering.is_sending() {
            self.steer(false);
        }
    }

    fn is_drained(&mut self) -> bool {
        if self.is_pending() {
            return self.is_detour_drained();
        }
        let is_flushed = !self.steering.is_sending() && self.link.flush() || self.steer(true);
        let is_drained = self.link.is_drained();
        // That may have posted the send that ends a run.
        is_drained & is_flushed & self.flush() & self.is_detour_drained()
    }

    fn undelivered(&mut self) -> Option<usize> {
        if self.is_pending() {
            return Some(self.undelivered_on_detour());
        }
        let held = self.link.undelivered();
        if !self.may_have_records() {
            return held;
        }
        self.flush();
        Some(held? + self.undelivered_on_detour())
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
