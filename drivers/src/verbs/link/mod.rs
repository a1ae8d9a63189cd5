//! The `verbs` link. It starts as a TCP link, whose handshake carries the queue pairs' details. From then on the bytes
//! go through the device, and the socket stays only to show the peer's death.

mod connection;
mod failure;
pub(super) mod stream;
pub(super) mod transfers;
pub(super) mod wire;

use std::io;
use std::net::IpAddr;
use std::sync::Arc;

use ringfab_core::link::{Direct, Inbound, Link, MAX_UPGRADE, Transport};
use ringfab_core::{Fault, log};
use ringfab_std::sys::Interest;
use zerocopy::IntoBytes;

pub(super) use self::connection::Connection;
use self::failure::Failure;
use self::wire::QueuePairInfo;
use super::Domain;
use crate::os::{Watch, Watcher, fault};
use crate::tcp::TcpLink;

enum Stage {
    /// The handshake has not come to the queue pair, or has decided against one.
    Tcp,
    /// Why the dialler had no queue pair to offer.
    Unoffered(Fault),
    Offered(Connection),
    Answered(Connection),
    Verbs(Connection),
}

pub(crate) struct VerbsLink {
    channel_watch: Option<Watch>,
    /// Dropped before the socket, so a peer that sees the hang-up has heard the last of our device.
    stage: Stage,
    tcp: TcpLink,
    watcher: Option<Watcher>,
    domain: Arc<Domain>,
    may_fall_back: bool,
}

/// Calls a method on whatever carries the bytes now.
macro_rules! carrier {
    ($link:ident => $method:ident($($argument:expr),*)) => {
        match &mut $link.stage {
            Stage::Verbs(connection) => connection.$method($($argument),*),
            _ => $link.tcp.$method($($argument),*),
        }
    };
}

impl VerbsLink {
    /// `may_fall_back` says whether the link may stay TCP if a side cannot use verbs.
    pub(crate) fn new(tcp: TcpLink, domain: Arc<Domain>, may_fall_back: bool) -> Self {
        Self { channel_watch: None, stage: Stage::Tcp, tcp, watcher: None, domain, may_fall_back }
    }

    /// Makes the link use the regions of the network that now has it.
    pub(crate) fn join(&mut self, domain: &Arc<Domain>) {
        self.domain = Arc::clone(domain);
        if let Stage::Offered(connection) | Stage::Answered(connection) | Stage::Verbs(connection) = &mut self.stage {
            connection.domain = Arc::clone(domain);
        }
    }

    pub(crate) fn watch(&mut self, watcher: &Watcher) -> io::Result<()> {
        self.tcp.watch(watcher)?;
        self.watcher = Some(watcher.clone());
        self.watch_channel()
    }

    fn watch_channel(&mut self) -> io::Result<()> {
        if let (Stage::Verbs(connection), Some(watcher)) = (&self.stage, &self.watcher) {
            self.channel_watch = Some(watcher.add(connection.channel(), Interest::READ)?);
        }
        Ok(())
    }

    pub(crate) fn unwatch(&mut self) {
        self.tcp.unwatch();
        (self.channel_watch, self.watcher) = (None, None);
    }

    fn open(&self) -> Result<Connection, Fault> {
        let ip = self.tcp.local_addr().map_err(|error| fault("name a socket", error))?.ip();
        let adapter =
            self.domain.adapter(ip, self.may_fall_back).map_err(|why| self.report(Fault::Unsupported, why))?;
        Connection::new(adapter, Arc::clone(&self.domain)).map_err(|error| self.report(Fault::NoResources, error))
    }

    fn parse(&self, info: &[u8]) -> Result<QueuePairInfo, Fault> {
        QueuePairInfo::parse(info).map_err(|fault| match fault {
            Fault::Unsupported => self.report(fault, "the peer does not use verbs"),
            _ => self.report(fault, fault),
        })
    }

    fn connect(&self, mut connection: Connection, peer: &QueuePairInfo, is_dialler: bool) -> Result<Connection, Fault> {
        match connection.connect(peer, is_dialler) {
            Ok(()) => Ok(connection),
            Err(error) if error.kind() == io::ErrorKind::Unsupported => Err(self.report(Fault::Unsupported, error)),
            Err(error) => Err(self.report(Fault::Unreachable, error)),
        }
    }

    /// Logs why there is no queue pair. That one side simply has no verbs is no news, unless it ends the link.
    fn report(&self, fault: Fault, why: impl std::fmt::Display) -> Fault {
        let is_routine = self.may_fall_back && fault == Fault::Unsupported;
        let peer = self.tcp.remote_ip().map_or_else(String::new, |ip| ip.to_string());
        log::log!(if is_routine { log::Level::Info } else { log::Level::Warn }, "no verbs link to {peer}: {why}");
        fault
    }

    /// Ends the queue pair's traffic if the socket shows anything but silence.
    fn ask_socket(&mut self) {
        if let Stage::Verbs(connection) = &mut self.stage {
            match self.tcp.fetch() {
                Ok(()) if self.tcp.input().is_empty() => {}
                Ok(()) => connection.hang_up(Fault::Protocol),
                Err(fault) => connection.hang_up(fault),
            }
        }
    }

    fn fall_back<T: Default>(&self, fault: Fault) -> Result<T, Fault> {
        if self.may_fall_back && fault != Fault::Protocol { Ok(T::default()) } else { Err(fault) }
    }
}

fn put(info: &QueuePairInfo, bytes: &mut [u8; MAX_UPGRADE]) -> usize {
    bytes[..size_of::<QueuePairInfo>()].copy_from_slice(info.as_bytes());
    size_of::<QueuePairInfo>()
}

impl Link for VerbsLink {
    fn transport(&self) -> Transport {
        if matches!(self.stage, Stage::Verbs(_)) { Transport::Verbs } else { Transport::Tcp }
    }

    fn is_costly(&self) -> bool {
        !matches!(self.stage, Stage::Verbs(_))
    }

    fn write_whole(&mut self, head: &[u8], body: &[u8]) -> bool {
        !self.has_hung_up() && carrier!(self => write_whole(head, body))
    }

    fn write(&mut self, head: &[u8], body: &[u8]) -> usize {
        if self.has_hung_up() { 0 } else { carrier!(self => write(head, body)) }
    }

    fn has_hung_up(&mut self) -> bool {
        let has_hung_up = self.tcp.has_hung_up();
        if has_hung_up {
            self.ask_socket();
        }
        has_hung_up
    }

    fn flush(&mut self) -> bool {
        carrier!(self => flush())
    }

    fn flush_or_gather(&mut self, after_post: bool) -> bool {
        carrier!(self => flush_or_gather(after_post))
    }

    fn fetch(&mut self) -> Result<(), Fault> {
        carrier!(self => fetch())
    }

    fn input(&mut self) -> Inbound<'_> {
        carrier!(self => input())
    }

    fn consume(&mut self, count: usize) {
        carrier!(self => consume(count));
    }

    fn read(&mut self, into: &mut [u8]) -> Result<usize, Fault> {
        carrier!(self => read(into))
    }

    fn arm(&mut self, wants_room: bool) -> bool {
        carrier!(self => arm(wants_room))
    }

    fn is_drained(&mut self) -> bool {
        carrier!(self => is_drained())
    }

    fn undelivered(&mut self) -> Option<usize> {
        carrier!(self => undelivered())
    }

    fn notify(&mut self) {
        self.tcp.notify();
        if let Stage::Verbs(connection) = &mut self.stage {
            connection.notify();
        }
        self.ask_socket();
    }

    fn os_error(&self) -> Option<i32> {
        self.tcp.os_error()
    }

    fn remote_ip(&self) -> Option<IpAddr> {
        self.tcp.remote_ip()
    }

    fn offer_upgrade(&mut self, offer: &mut [u8; MAX_UPGRADE]) -> usize {
        if matches!(self.stage, Stage::Tcp) {
            self.stage = self.open().map_or_else(Stage::Unoffered, Stage::Offered);
        }
        if let Stage::Offered(connection) = &self.stage { put(&connection.queue_pair_info(), offer) } else { 0 }
    }

    fn answer_upgrade(&mut self, offer: &[u8], answer: &mut [u8; MAX_UPGRADE]) -> Result<usize, Fault> {
        match self.parse(offer).and_then(|peer| self.connect(self.open()?, &peer, false)) {
            Ok(connection) => {
                let len = put(&connection.queue_pair_info(), answer);
                self.stage = Stage::Answered(connection);
                Ok(len)
            }
            Err(fault) => self.fall_back(fault),
        }
    }

    fn finish_upgrade(&mut self, answer: &[u8]) -> Result<(), Fault> {
        let connection = match std::mem::replace(&mut self.stage, Stage::Tcp) {
            Stage::Answered(connection) => connection,
            Stage::Offered(connection) => match self.parse(answer) {
                Ok(peer) => self.connect(connection, &peer, true)?,
                Err(fault) if answer.is_empty() => return self.fall_back(fault),
                Err(_) => return Err(Fault::Protocol),
            },
            Stage::Verbs(connection) => {
                self.stage = Stage::Verbs(connection);
                return Err(Fault::Protocol);
            }
            _ if !answer.is_empty() => return Err(Fault::Protocol),
            Stage::Unoffered(fault) => return self.fall_back(fault),
            Stage::Tcp => return self.fall_back(Fault::Unsupported),
        };
        self.stage = Stage::Verbs(connection);
        // Stops watching for room on the socket, and sees whether the peer is still there.
        self.notify();
        self.watch_channel().map_err(|error| fault("watch a completion channel", error))
    }

    fn direct(&mut self) -> Option<&mut dyn Direct> {
        if let Stage::Verbs(connection) = &mut self.stage { Some(connection) } else { None }
    }
}
