//! A connection in its greeting, which agrees on the layers. One that was accepted may turn out to be a join.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use ringfab_core::link::{Inbound, Link, MAX_UPGRADE, Transport};
use ringfab_core::{Fault, log};
use zerocopy::IntoBytes;

use super::agreement::Terms;
use super::encrypt::{self, Initiator, Keys};
use super::joins::{self, Arrival, Joiner, Mailbox, Meeting, Rail, Secret};
use super::link::read_fetched;
use super::{Domain, Inner, Layers, Watched, stack};
use crate::os::{Watcher, fault};
use crate::tcp::TcpLink;

/// What a link knows from its port.
#[derive(Clone, Copy)]
pub(crate) struct Origin {
    pub(crate) name: SocketAddr,
    /// Where the port listens, which may be a wildcard. A connected endpoint's does not.
    pub(crate) bound: Option<SocketAddr>,
    /// Derived from the job key.
    pub(crate) key: Option<Secret>,
    /// On the dialling side: from where, and to where.
    pub(crate) dialled: Option<(Option<SocketAddr>, SocketAddr)>,
}

/// What this side has said, or is about to say.
struct Said {
    terms: Terms,
    rails: Vec<Rail>,
    /// Open from now on, since the peer may join before this side has finished its greeting.
    mailbox: Mailbox,
}

enum Exchange {
    None,
    Offered(Initiator),
    Answered(Keys),
}

pub(super) struct Opening {
    /// `None` once it has been passed on.
    tcp: Option<TcpLink>,
    watcher: Option<Watcher>,
    domain: Arc<Domain>,
    origin: Origin,
    layers: Layers,
    streams: u8,
    /// Until an accepted connection's first bytes have told what it is.
    arrival: Option<Arrival>,
    /// The start of a hello, which was read to tell it from a join.
    unread: &'static [u8],
    said: Option<Said>,
    /// The dialler's offer, on the accepting side.
    heard: Option<Terms>,
    exchange: Exchange,
}

impl Opening {
    pub(super) fn new(tcp: TcpLink, domain: Arc<Domain>, origin: Origin) -> Result<Self, Fault> {
        let mut opening = Self {
            tcp: Some(tcp),
            watcher: None,
            layers: domain.layers,
            streams: domain.streams,
            domain,
            origin,
            arrival: origin.dialled.is_none().then(Arrival::new),
            unread: &[],
            said: None,
            heard: None,
            exchange: Exchange::None,
        };
        if origin.dialled.is_some() {
            opening.prepare_offer()?;
        }
        Ok(opening)
    }

    /// The listener's choices stand, but a domain that encrypts takes no link that does not.
    pub(super) fn move_to(&mut self, domain: &Arc<Domain>) {
        if domain.layers.has(Layers::ENCRYPT) {
            self.layers = self.layers.with(Layers::ENCRYPT, true);
        }
        self.domain = Arc::clone(domain);
    }

    /// The connection's end here, and at the peer.
    fn ends(&self) -> Result<[SocketAddr; 2], Fault> {
        let tcp = self.tcp.as_ref().ok_or(Fault::Closed)?;
        Ok([tcp.local_addr().map_err(|error| fault("name a socket", error))?, tcp.peer_addr()])
    }

    fn key_to_encrypt(&self) -> Result<Secret, Fault> {
        self.origin.key.ok_or_else(|| {
            log::warn!("cannot encrypt a link of {}: it has no job key", self.origin.name);
            Fault::Unencrypted
        })
    }

    fn own_rails(&self, layers: Layers, is_connected: bool) -> Vec<Rail> {
        let bound = self.origin.bound.filter(|_| !is_connected);
        if layers.has(Layers::STRIPE) { self.domain.rails(bound) } else { Vec::new() }
    }

    fn prepare_offer(&mut self) -> Result<(), Fault> {
        let (is_connected, [source, _]) = (self.origin.bound.is_none(), self.ends()?);
        let local = source.ip();
        let home = match is_connected {
            false => Some(self.origin.name),
            true if !self.layers.has(Layers::RESUME) => None,
            true => self.domain.listen_on(if local.is_loopback() { local } else { self.origin.name.ip() }),
        };
        let (rails, mailbox) = (self.own_rails(self.layers, is_connected), Mailbox::open());
        let mut terms = Terms::new(self.layers, self.streams, rails.len(), home, mailbox.name())
            .for_connected_endpoint(is_connected)
            .with_source_port(source.port());
        if self.layers.has(Layers::ENCRYPT) {
            let (initiator, exchange) = Initiator::start(self.key_to_encrypt()?.bytes(), terms.binding())?;
            (self.exchange, terms.exchange) = (Exchange::Offered(initiator), exchange);
        }
        self.said = Some(Said { terms, rails, mailbox });
        Ok(())
    }

    fn prepare_answer(&mut self, offer: Terms) -> Result<Terms, Fault> {
        let rails = self.own_rails(if offer.rails > 0 { self.layers } else { Layers::NONE }, offer.is_connected());
        let (layers, streams) = offer.meet(self.layers, self.streams, rails.len())?;
        let [local, source] = self.ends()?;
        let home = match offer.is_connected() {
            false => Some(self.origin.name),
            true if layers.need_joins() => self.domain.listen_on(local.ip()),
            true => None,
        };
        let mailbox = Mailbox::open();
        let mut terms = Terms::new(layers, streams, rails.len(), home, mailbox.name()).with_source_port(source.port());
        if layers.has(Layers::ENCRYPT) {
            let (keys, exchange) = encrypt::respond(self.key_to_encrypt()?.bytes(), offer.binding(), &offer.exchange)?;
            (self.exchange, terms.exchange) = (Exchange::Answered(keys), exchange);
        }
        (self.heard, self.said) = (Some(offer), Some(Said { terms, rails, mailbox }));
        Ok(terms)
    }

    /// Whether this side has answered an offer, and with resuming.
    pub(super) fn has_agreed_to_resume(&self) -> bool {
        self.heard.is_some() && self.said.as_ref().is_some_and(|said| said.terms.layers.has(Layers::RESUME))
    }

    /// Builds the layers that `answer` names on the connection.
    pub(super) fn finish(&mut self, answer: &[u8]) -> Result<Inner, Fault> {
        let answer = Terms::parse(answer)?;
        let layers = answer.map_or(Layers::NONE, |answer| answer.layers);
        if !self.layers.has(layers) || answer.is_some_and(|answer| answer.streams > self.streams) {
            return Err(Fault::Protocol);
        }
        let missing = self.layers.without(layers);
        if missing.has(Layers::ENCRYPT) {
            return Err(Fault::Unencrypted);
        }
        let [local, remote] = self.ends()?.map(|end| end.ip());
        if missing != Layers::NONE {
            log::warn!("the link to {remote} goes without {missing}, which the peer does not have on");
        }
        let keys = match (std::mem::replace(&mut self.exchange, Exchange::None), answer) {
            (Exchange::Offered(initiator), Some(answer)) => Some(initiator.finish(&answer.exchange)?),
            (Exchange::Answered(keys), _) => Some(keys),
            _ => None,
        };
        let mut tcp = self.tcp.take().ok_or(Fault::Closed)?;
        tcp.unwatch();
        let first = joins::Connection { tcp, keys };
        let mut link = match self.said.take().zip(answer).filter(|_| layers.need_joins()) {
            None => stack::alone(first, &self.domain)?,
            Some((said, answer)) => {
                let (offer, theirs) = self.heard.map_or((said.terms, answer), |offer| (offer, offer));
                let meeting = Meeting {
                    layers,
                    streams: answer.streams.into(),
                    secret: Secret::of_link(self.origin.key, offer.as_bytes(), answer.as_bytes()),
                    peers_name: theirs.name,
                    peers_home: theirs.home.get(),
                    own_rails: if theirs.rails > 0 { said.rails } else { Vec::new() },
                    is_connected: offer.is_connected(),
                    is_relayed: offer.shows_relay(&answer),
                    dialled: self.origin.dialled,
                    local,
                    remote,
                };
                stack::joinable(first, Joiner::new(meeting, said.mailbox, Arc::clone(&self.domain)), &self.domain)?
            }
        };
        if let Some(watcher) = &self.watcher {
            link.watch(watcher).map_err(|error| fault("watch a link", error))?;
        }
        Ok(link)
    }

    /// A join leaves for its own link, and this one ends with a fault that nobody hears of.
    fn sort(&mut self) -> Result<(), Fault> {
        let (Some(arrival), Some(tcp)) = (&mut self.arrival, &mut self.tcp) else { return Ok(()) };
        match arrival.read(tcp)? {
            None => Ok(()),
            Some(joins::Arrived::Other(start)) => {
                (self.arrival, self.unread) = (None, start);
                Ok(())
            }
            Some(joins::Arrived::Join(knock)) => {
                self.tcp.take().into_iter().for_each(|tcp| joins::deliver(tcp, &knock));
                Err(Fault::Closed)
            }
        }
    }
}

impl Watched for Opening {
    fn watch(&mut self, watcher: &Watcher) -> io::Result<()> {
        self.watcher = Some(watcher.clone());
        self.tcp.iter_mut().try_for_each(|tcp| tcp.watch(watcher))
    }

    fn unwatch(&mut self) {
        self.watcher = None;
        self.tcp.iter_mut().for_each(TcpLink::unwatch);
    }
}

impl Link for Opening {
    fn transport(&self) -> Transport {
        Transport::Tcp
    }

    fn is_costly(&self) -> bool {
        true
    }

    fn write_whole(&mut self, head: &[u8], body: &[u8]) -> bool {
        self.tcp.as_mut().is_some_and(|tcp| tcp.write_whole(head, body))
    }

    fn write(&mut self, head: &[u8], body: &[u8]) -> usize {
        self.tcp.as_mut().map_or(0, |tcp| tcp.write(head, body))
    }

    fn has_hung_up(&mut self) -> bool {
        self.tcp.as_mut().is_none_or(TcpLink::has_hung_up)
    }

    fn flush(&mut self) -> bool {
        self.tcp.as_mut().is_none_or(TcpLink::flush)
    }

    fn fetch(&mut self) -> Result<(), Fault> {
        self.sort()?;
        let tcp = self.tcp.as_mut().ok_or(Fault::Closed)?;
        if self.arrival.is_none() && self.unread.is_empty() { tcp.fetch() } else { Ok(()) }
    }

    fn input(&mut self) -> Inbound<'_> {
        match &mut self.tcp {
            Some(tcp) if self.arrival.is_none() && self.unread.is_empty() => tcp.input(),
            _ => Inbound::new(self.unread),
        }
    }

    fn consume(&mut self, count: usize) {
        match &mut self.tcp {
            Some(tcp) if self.unread.is_empty() => tcp.consume(count),
            _ => self.unread = self.unread.get(count..).unwrap_or_default(),
        }
    }

    fn read(&mut self, into: &mut [u8]) -> Result<usize, Fault> {
        read_fetched(self, into)
    }

    fn arm(&mut self, wants_room: bool) -> bool {
        self.tcp.as_mut().is_some_and(|tcp| tcp.arm(wants_room)) && self.unread.is_empty()
    }

    fn notify(&mut self) {
        self.tcp.iter_mut().for_each(TcpLink::notify);
    }

    /// It may be a join.
    fn is_urgent(&mut self) -> bool {
        self.arrival.is_some()
    }

    fn os_error(&self) -> Option<i32> {
        self.tcp.as_ref()?.os_error()
    }

    fn remote_ip(&self) -> Option<IpAddr> {
        self.tcp.as_ref()?.remote_ip()
    }

    fn offer_upgrade(&mut self, offer: &mut [u8; MAX_UPGRADE]) -> usize {
        self.said.as_ref().map_or(0, |said| said.terms.write(offer))
    }

    fn answer_upgrade(&mut self, offer: &[u8], answer: &mut [u8; MAX_UPGRADE]) -> Result<usize, Fault> {
        match Terms::parse(offer)? {
            Some(offer) => Ok(self.prepare_answer(offer)?.write(answer)),
            None if self.layers.has(Layers::ENCRYPT) => Err(Fault::Unencrypted),
            None => Ok(0),
        }
    }
}
