//! The link that the engine holds: first a bare connection in its greeting, then the layers that were agreed.

use std::io;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, PoisonError};

use ringfab_core::Fault;
use ringfab_core::link::{Link, MAX_UPGRADE, Transport};

use super::opening::{Opening, Origin};
use super::{Domain, Inner, Layers, Watched};
use crate::os::{Watcher, lock};
use crate::tcp::TcpLink;

/// The named methods of `Link`, as calls on `self.inner()`.
macro_rules! pass_on {
    ($($name:ident)+) => { $(pass_on!(@ $name);)+ };
    (@ write_whole) => { pass_on!(@ write_whole(head: &[u8], body: &[u8]) -> bool); };
    (@ write_answer) => { pass_on!(@ write_answer(head: &[u8], body: &[u8]) -> bool); };
    (@ write) => { pass_on!(@ write(head: &[u8], body: &[u8]) -> usize); };
    (@ has_hung_up) => { pass_on!(@ has_hung_up() -> bool); };
    (@ is_urgent) => { pass_on!(@ is_urgent() -> bool); };
    (@ flush) => { pass_on!(@ flush() -> bool); };
    (@ flush_or_gather) => { pass_on!(@ flush_or_gather(after_post: bool) -> bool); };
    (@ fetch) => { pass_on!(@ fetch() -> Result<(), ringfab_core::Fault>); };
    (@ input) => { pass_on!(@ input() -> ringfab_core::link::Inbound<'_>); };
    (@ read) => { pass_on!(@ read(into: &mut [u8]) -> Result<usize, ringfab_core::Fault>); };
    (@ arm) => { pass_on!(@ arm(wants_room: bool) -> bool); };
    (@ notify) => { pass_on!(@ notify() -> ()); };
    (@ is_drained) => { pass_on!(@ is_drained() -> bool); };
    (@ undelivered) => { pass_on!(@ undelivered() -> Option<usize>); };
    (@ $name:ident($($argument:ident: $kind:ty),*) -> $result:ty) => {
        #[inline]
        fn $name(&mut self, $($argument: $kind),*) -> $result {
            self.inner().$name($($argument),*)
        }
    };
}
pub(super) use pass_on;

/// [`Link::read`] for a link that has no way past its own buffer.
pub(super) fn read_fetched(link: &mut impl Link, into: &mut [u8]) -> Result<usize, Fault> {
    link.fetch()?;
    let count = link.input().copy_to(into);
    link.consume(count);
    Ok(count)
}

pub(crate) struct WrappedLink {
    /// The mutex is never contended. It keeps a `HostLink` `Sync` and unwind safe, whatever the layers hold.
    stage: Mutex<Stage>,
    may_have_lost_welcome: bool,
}

enum Stage {
    Opening(Box<Opening>),
    Open(Inner),
}

impl WrappedLink {
    pub(crate) fn new(tcp: TcpLink, domain: &Arc<Domain>, origin: Origin) -> Result<Self, Fault> {
        let opening = Box::new(Opening::new(tcp, Arc::clone(domain), origin)?);
        let may_have_lost_welcome = domain.layers.has(Layers::RESUME);
        Ok(Self { stage: Mutex::new(Stage::Opening(opening)), may_have_lost_welcome })
    }

    /// A link that a listener has accepted moves to the network of its endpoint.
    pub(crate) fn move_to(&mut self, domain: &Arc<Domain>) {
        if let Stage::Opening(opening) = self.stage() {
            opening.move_to(domain);
        }
    }

    pub(crate) fn watch(&mut self, watcher: &Watcher) -> io::Result<()> {
        self.inner().watch(watcher)
    }

    pub(crate) fn unwatch(&mut self) {
        self.inner().unwatch();
    }

    #[inline]
    fn stage(&mut self) -> &mut Stage {
        self.stage.get_mut().unwrap_or_else(PoisonError::into_inner)
    }

    #[inline]
    fn inner(&mut self) -> &mut dyn Watched {
        match self.stage() {
            Stage::Opening(opening) => &mut **opening,
            Stage::Open(link) => &mut **link,
        }
    }

    fn is_opening(&mut self) -> bool {
        matches!(self.stage(), Stage::Opening(_))
    }

    fn ask<R>(&self, ask: impl FnOnce(&dyn Watched) -> R) -> R {
        match &*lock(&self.stage) {
            Stage::Opening(opening) => ask(&**opening),
            Stage::Open(link) => ask(&**link),
        }
    }
}

impl Link for WrappedLink {
    pass_on!(write_whole write_answer write has_hung_up flush flush_or_gather);
    pass_on!(fetch input read arm notify is_drained undelivered is_urgent);

    fn transport(&self) -> Transport {
        Transport::Tcp
    }

    fn is_costly(&self) -> bool {
        true
    }

    /// The peer's first frame gives credit, and so is read this way.
    #[inline]
    fn consume(&mut self, count: usize) {
        self.may_have_lost_welcome = self.may_have_lost_welcome && (count == 0 || self.is_opening());
        self.inner().consume(count);
    }

    fn may_have_lost_welcome(&self) -> bool {
        self.may_have_lost_welcome
    }

    fn os_error(&self) -> Option<i32> {
        self.ask(|link| link.os_error())
    }

    fn remote_ip(&self) -> Option<IpAddr> {
        self.ask(|link| link.remote_ip())
    }

    fn offer_upgrade(&mut self, offer: &mut [u8; MAX_UPGRADE]) -> usize {
        self.inner().offer_upgrade(offer)
    }

    fn answer_upgrade(&mut self, offer: &[u8], answer: &mut [u8; MAX_UPGRADE]) -> Result<usize, Fault> {
        self.inner().answer_upgrade(offer, answer)
    }

    fn finish_upgrade(&mut self, answer: &[u8]) -> Result<(), Fault> {
        if let Stage::Opening(opening) = self.stage() {
            let has_welcomed = opening.has_agreed_to_resume();
            *self.stage() = Stage::Open(opening.finish(answer)?);
            self.may_have_lost_welcome = has_welcomed;
        }
        Ok(())
    }
}
