//! One host's view of the world. A link is reported only while it is armed, and only once.

use std::net::SocketAddr;

use ringfab_core::Fault;
use ringfab_core::link::{Inbound, Network, Port, Token};

use super::world::Listener;
use super::{SimLink, World};

/// A listener or a datagram socket. Using it as one turns away what came for the other.
pub struct SimPort {
    world: World,
    place: SocketAddr,
    /// What it tells its peers, which behind address translation is not where they reach it.
    name: SocketAddr,
    datagram: Vec<u8>,
}

impl World {
    pub fn listen(&self, name: SocketAddr) -> SimPort {
        assert!(self.state().listeners.insert(name, Listener::default()).is_none(), "{name} is in use");
        SimPort { world: self.clone(), place: name, name, datagram: Vec::new() }
    }

    /// A bare link, for a test that plays the peer.
    pub fn dial(&self, to: SocketAddr) -> SimLink {
        let end = self.state().connect(Some(to));
        SimLink::new(self, end, true)
    }
}

impl SimPort {
    pub fn claiming(mut self, name: SocketAddr) -> Self {
        self.name = name;
        self
    }

    /// A bare link, for a test that plays the peer.
    pub fn accept(&mut self) -> Option<SimLink> {
        let mut state = self.world.state();
        let listener = state.listeners.get_mut(&self.place)?;
        listener.datagrams.clear();
        let end = listener.backlog.pop_front()?;
        Some(SimLink::new(&self.world, end, true))
    }
}

impl Port for SimPort {
    fn name(&self) -> SocketAddr {
        self.name
    }

    fn send_datagram(&mut self, to: SocketAddr, parts: &[&[u8]]) -> Result<bool, Fault> {
        if let Some(listener) = self.world.state().listeners.get_mut(&to) {
            listener.datagrams.push_back((self.place, parts.concat()));
        }
        Ok(true)
    }

    fn receive_datagram(&mut self) -> Option<(SocketAddr, Inbound<'_>)> {
        let callers = std::mem::take(&mut self.world.state().listeners.get_mut(&self.place)?.backlog);
        callers.into_iter().for_each(|end| self.world.state().close(end));
        let (from, bytes) = self.world.state().listeners.get_mut(&self.place)?.datagrams.pop_front()?;
        self.datagram = bytes;
        Some((from, Inbound::new(&self.datagram)))
    }
}

impl Drop for SimPort {
    fn drop(&mut self) {
        let state = &mut *self.world.state();
        for end in state.listeners.remove(&self.place).into_iter().flat_map(|listener| listener.backlog) {
            state.close(end);
        }
    }
}

pub struct SimNetwork<const REPORTS_READY: bool> {
    world: World,
    host: usize,
    ready: Vec<Token>,
    alarm: Option<u64>,
    asks: u64,
}

impl<const REPORTS_READY: bool> SimNetwork<REPORTS_READY> {
    pub fn new(world: &World) -> Self {
        world.state().hosts += 1;
        Self { world: world.clone(), host: world.state().hosts, ready: Vec::new(), alarm: None, asks: 0 }
    }

    /// Whether someone who sleeps on this network would be woken now.
    pub fn is_signalled(&self) -> bool {
        self.alarm.is_some_and(|time| time <= self.world.now()) || !self.signalled().is_empty()
    }

    /// When it has been asked to wake its sleeper.
    pub fn alarm(&self) -> Option<u64> {
        self.alarm
    }

    /// Each token that is due, with its end if it names a link.
    fn signalled(&self) -> Vec<(Token, Option<usize>)> {
        let state = self.world.state();
        let own = |watch: Option<(usize, u32)>| watch.filter(|(host, _)| *host == self.host).map(|(_, number)| number);
        let links = state.live.iter().filter_map(|end| {
            let (number, wants_room) = (own(state.ends[*end].watch)?, state.ends[*end].armed?);
            state.has_work(*end, wants_room).then_some((Token::Link(number), Some(*end)))
        });
        let ports = state.listeners.values().filter(|port| !port.backlog.is_empty() || !port.datagrams.is_empty());
        links.chain(ports.filter_map(|port| Some((Token::Port(own(port.watch)?), None)))).collect()
    }
}

impl<const REPORTS_READY: bool> Network for SimNetwork<REPORTS_READY> {
    type Link = SimLink;
    type Port = SimPort;

    const REPORTS_READY: bool = REPORTS_READY;

    fn dial(&mut self, from: &mut SimPort, to: SocketAddr, _attempt: u32) -> Result<SimLink, Fault> {
        let link = self.world.dial(to);
        self.world.state().ends[link.end + 1].origin = (from.name != from.place).then(|| from.place.ip());
        Ok(link)
    }

    fn loopback(&mut self) -> Result<SimLink, Fault> {
        let end = self.world.state().connect(None);
        Ok(SimLink::new(&self.world, end, false))
    }

    fn accept(&mut self, port: &mut SimPort) -> Option<SimLink> {
        port.accept()
    }

    fn watch_port(&mut self, port: &mut SimPort, number: u32) -> Result<(), Fault> {
        self.world.state().listeners.get_mut(&port.place).unwrap().watch = Some((self.host, number));
        Ok(())
    }

    fn watch_link(&mut self, link: &mut SimLink, number: u32) -> Result<(), Fault> {
        self.world.state().ends[link.end].watch = Some((self.host, number));
        Ok(())
    }

    fn unwatch_link(&mut self, link: &mut SimLink) {
        self.world.state().ends[link.end].watch = None;
    }

    fn is_collect_due(&mut self) -> bool {
        self.asks += 1;
        !self.world.state().weather.is_rough || self.asks.is_multiple_of(3)
    }

    fn collect(&mut self) {
        self.alarm = self.alarm.filter(|time| *time > self.world.now());
        self.ready.clear();
        for (token, end) in self.signalled() {
            if let Some(end) = end {
                self.world.state().ends[end].armed = None;
            }
            self.ready.push(token);
        }
    }

    fn next_ready(&mut self) -> Option<Token> {
        self.ready.pop()
    }

    fn now(&mut self) -> u64 {
        self.world.now()
    }

    fn wake_at(&mut self, time: Option<u64>) {
        self.alarm = time;
    }

    fn random(&mut self, bytes: &mut [u8]) {
        self.world.state().random.fill(bytes);
    }
}
