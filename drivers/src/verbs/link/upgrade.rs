//! The stages by which a link moves to a queue pair. It starts as an inner link, whose handshake carries the queue
//! pairs' details. From then on the bytes go through the device, and the inner link stays only to show the peer's death.

use core::fmt::Display;
use core::net::IpAddr;

use ringfab_core::link::{Direct, Inbound, Link, MAX_UPGRADE, Transport};
use ringfab_core::{Fault, log};
use zerocopy::IntoBytes;

use super::connection::{Connection, Owner, Unconnected};
use super::wire::QueuePairInfo;

/// Where a link gets its queue pair.
pub(in crate::verbs) trait Setup {
    type Inner: Link;
    type Owner: Owner;

    /// Nobody calls [`Link::notify`], so the link itself looks for events and at the inner link.
    const IS_POLLED: bool;

    /// A queue pair with its receives posted, on a port that suits the peer's `offer`. `report` logs why there is none.
    fn open(
        &self,
        inner: &Self::Inner,
        offer: Option<&QueuePairInfo>,
        may_fall_back: bool,
        report: impl Fn(Fault, &dyn Display) -> Fault,
    ) -> Result<Connection<Self::Owner>, Fault>;

    /// What a failure to connect means to the link.
    fn fault_of(_error: &<Self::Owner as Owner>::Error) -> Fault {
        Fault::Unreachable
    }

    /// Whether the inner link may carry some of the bytes, which the link's wrapper then reads.
    fn shares_inner(&self) -> bool {
        false
    }

    /// The queue pair carries the bytes from now on.
    fn note_upgrade(&mut self, _owner: &mut Self::Owner) -> Result<(), Fault> {
        Ok(())
    }
}

pub(in crate::verbs) enum Stage<O: Owner> {
    /// The handshake has not come to the queue pair, or has decided against one.
    Inner,
    /// Why the dialler had no queue pair to offer.
    Unoffered(Fault),
    /// The inner link has answered an offer of its own kind.
    Passed,
    Offered(Connection<O>),
    Answered(Connection<O>),
    Verbs(Connection<O>),
}

pub(in crate::verbs) struct Upgrading<S: Setup> {
    pub(in crate::verbs) setup: S,
    /// Dropped before the inner link, so a peer that sees the hang-up has heard the last of our device.
    pub(in crate::verbs) stage: Stage<S::Owner>,
    pub(in crate::verbs) inner: S::Inner,
    pub(in crate::verbs) may_fall_back: bool,
}

/// Calls a method on whatever carries the bytes now.
macro_rules! carrier {
    ($link:ident => $method:ident($($argument:expr),*)) => {
        match &mut $link.stage {
            Stage::Verbs(connection) => connection.$method($($argument),*),
            _ => $link.inner.$method($($argument),*),
        }
    };
}

impl<S: Setup> Upgrading<S> {
    /// `may_fall_back` says whether the link may stay on `inner` if a side cannot use verbs.
    pub(in crate::verbs) fn wrap(inner: S::Inner, setup: S, may_fall_back: bool) -> Self {
        Self { setup, stage: Stage::Inner, inner, may_fall_back }
    }

    fn open(&self, offer: Option<&QueuePairInfo>) -> Result<Connection<S::Owner>, Fault> {
        self.setup.open(&self.inner, offer, self.may_fall_back, |fault, why| self.report(fault, why))
    }

    fn parse(&self, info: &[u8]) -> Result<QueuePairInfo, Fault> {
        QueuePairInfo::parse(info).map_err(|fault| match fault {
            Fault::Unsupported => self.report(fault, "the peer does not use verbs"),
            _ => self.report(fault, fault),
        })
    }

    fn connect(
        &self,
        mut connection: Connection<S::Owner>,
        peer: &QueuePairInfo,
        is_dialler: bool,
    ) -> Result<Connection<S::Owner>, Fault> {
        match connection.connect(peer, is_dialler) {
            Ok(()) => Ok(connection),
            Err(Unconnected::OtherFabric) => {
                Err(self.report(Fault::Unsupported, "the peer's port is addressed in another way"))
            }
            Err(Unconnected::Device(error)) => Err(self.report(S::fault_of(&error), error)),
        }
    }

    /// Logs why there is no queue pair. That one side simply has no verbs is no news, unless it ends the link.
    pub(in crate::verbs) fn report(&self, fault: Fault, why: impl Display) -> Fault {
        let is_routine = self.may_fall_back && fault == Fault::Unsupported;
        let level = if is_routine { log::Level::Info } else { log::Level::Warn };
        match self.inner.remote_ip() {
            Some(peer) => log::log!(level, "no verbs link to {peer}: {why}"),
            None => log::log!(level, "no verbs link: {why}"),
        }
        fault
    }

    /// Logs why a queue pair that both sides wanted is given up.
    #[cfg(feature = "std")]
    pub(in crate::verbs) fn warn(&self, why: impl Display) {
        self.report(Fault::Unreachable, why);
    }

    /// Ends the queue pair's traffic if the inner link shows a hang-up or stray bytes.
    fn ask_inner(&mut self) {
        if let Stage::Verbs(connection) = &mut self.stage {
            match self.inner.fetch() {
                Ok(()) if self.setup.shares_inner() || self.inner.input().is_empty() => {}
                Ok(()) => connection.hang_up(Fault::Protocol),
                Err(fault) => connection.hang_up(fault),
            }
        }
    }

    pub(in crate::verbs) fn fall_back<T: Default>(&self, fault: Fault) -> Result<T, Fault> {
        if self.may_fall_back && fault != Fault::Protocol { Ok(T::default()) } else { Err(fault) }
    }
}

fn put(info: &QueuePairInfo, bytes: &mut [u8; MAX_UPGRADE]) -> usize {
    bytes[..size_of::<QueuePairInfo>()].copy_from_slice(info.as_bytes());
    size_of::<QueuePairInfo>()
}

impl<S: Setup> Link for Upgrading<S> {
    fn transport(&self) -> Transport {
        if matches!(self.stage, Stage::Verbs(_)) { Transport::Verbs } else { self.inner.transport() }
    }

    fn is_costly(&self) -> bool {
        !matches!(self.stage, Stage::Verbs(_)) && self.inner.is_costly()
    }

    fn write_whole(&mut self, head: &[u8], body: &[u8]) -> bool {
        !self.has_hung_up() && carrier!(self => write_whole(head, body))
    }

    fn write(&mut self, head: &[u8], body: &[u8]) -> usize {
        if self.has_hung_up() { 0 } else { carrier!(self => write(head, body)) }
    }

    fn has_hung_up(&mut self) -> bool {
        let has_hung_up = self.inner.has_hung_up();
        if has_hung_up {
            self.ask_inner();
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
        if S::IS_POLLED {
            self.ask_inner();
        }
        carrier!(self => fetch())
    }

    fn input(&mut self) -> Inbound<'_> {
        carrier!(self => input())
    }

    fn consume(&mut self, count: usize) {
        carrier!(self => consume(count));
    }

    fn read(&mut self, into: &mut [u8]) -> Result<usize, Fault> {
        if S::IS_POLLED {
            self.ask_inner();
        }
        carrier!(self => read(into))
    }

    fn arm(&mut self, wants_room: bool) -> bool {
        if S::IS_POLLED && matches!(self.stage, Stage::Verbs(_)) {
            self.notify();
            if !self.inner.arm(false) {
                return false;
            }
        }
        carrier!(self => arm(wants_room))
    }

    fn is_drained(&mut self) -> bool {
        if S::IS_POLLED {
            self.ask_inner();
        }
        carrier!(self => is_drained())
    }

    fn undelivered(&mut self) -> Option<usize> {
        carrier!(self => undelivered())
    }

    fn notify(&mut self) {
        self.inner.notify();
        if let Stage::Verbs(connection) = &mut self.stage {
            connection.notify();
        }
        self.ask_inner();
    }

    fn os_error(&self) -> Option<i32> {
        self.inner.os_error()
    }

    fn remote_ip(&self) -> Option<IpAddr> {
        self.inner.remote_ip()
    }

    fn offer_upgrade(&mut self, offer: &mut [u8; MAX_UPGRADE]) -> usize {
        if matches!(self.stage, Stage::Inner) {
            self.stage = self.open(None).map_or_else(Stage::Unoffered, Stage::Offered);
        }
        if let Stage::Offered(connection) = &self.stage { put(&connection.queue_pair_info(), offer) } else { 0 }
    }

    fn answer_upgrade(&mut self, offer: &[u8], answer: &mut [u8; MAX_UPGRADE]) -> Result<usize, Fault> {
        match self.parse(offer).and_then(|peer| self.connect(self.open(Some(&peer))?, &peer, false)) {
            Ok(connection) => {
                let len = put(&connection.queue_pair_info(), answer);
                self.stage = Stage::Answered(connection);
                Ok(len)
            }
            Err(fault) => {
                self.fall_back::<()>(fault)?;
                let len = self.inner.answer_upgrade(offer, answer)?;
                if len > 0 {
                    self.stage = Stage::Passed;
                }
                Ok(len)
            }
        }
    }

    fn finish_upgrade(&mut self, answer: &[u8]) -> Result<(), Fault> {
        let connection = match core::mem::replace(&mut self.stage, Stage::Inner) {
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
            Stage::Passed => return self.inner.finish_upgrade(answer),
            _ if !answer.is_empty() => return Err(Fault::Protocol),
            Stage::Unoffered(fault) => return self.fall_back(fault),
            Stage::Inner => return self.fall_back(Fault::Unsupported),
        };
        self.stage = Stage::Verbs(connection);
        // Stops watching for room on the socket, and sees whether the peer is still there.
        self.notify();
        if let Stage::Verbs(connection) = &mut self.stage {
            self.setup.note_upgrade(&mut connection.owner)
        } else {
            Ok(())
        }
    }

    fn direct(&mut self) -> Option<&mut dyn Direct> {
        if let Stage::Verbs(connection) = &mut self.stage { Some(connection) } else { self.inner.direct() }
    }
}
