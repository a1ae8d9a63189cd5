//! Two networks of firmware under one endpoint.

use core::net::SocketAddr;

use ringfab_core::Fault;
use ringfab_core::link::{Link, Network};

use crate::forward::forward_link;

/// Two networks as one: the second dials whom the first calls unreachable, and supplies the port, the time and random
/// numbers. Both must keep time by the same clock. [`CoreNetwork::beside`](crate::window::CoreNetwork::beside) makes one.
pub struct Beside<A: Network, B> {
    first_port: A::Port,
    first: A,
    second: B,
}

impl<A: Network, B: Network> Beside<A, B> {
    pub(crate) fn new(first_port: A::Port, first: A, second: B) -> Self {
        const { assert!(!A::REPORTS_READY && !B::REPORTS_READY, "both networks must be ones that are polled") };
        Self { first_port, first, second }
    }

    /// The two networks.
    pub fn parts(&self) -> (&A, &B) {
        (&self.first, &self.second)
    }
}

impl<A: Network, B: Network> Network for Beside<A, B> {
    type Link = EitherLink<A::Link, B::Link>;
    type Port = B::Port;

    const REPORTS_READY: bool = false;
    const MOVES_MEMORY: bool = A::MOVES_MEMORY || B::MOVES_MEMORY;

    fn dial(&mut self, from: &mut B::Port, to: SocketAddr, attempt: u32) -> Result<Self::Link, Fault> {
        match self.first.dial(&mut self.first_port, to, attempt) {
            Err(Fault::Unreachable) => self.second.dial(from, to, attempt).map(EitherLink::Second),
            dialled => dialled.map(EitherLink::First),
        }
    }

    fn loopback(&mut self) -> Result<Self::Link, Fault> {
        self.first.loopback().map(EitherLink::First)
    }

    fn accept(&mut self, port: &mut B::Port) -> Option<Self::Link> {
        let first = self.first.accept(&mut self.first_port).map(EitherLink::First);
        first.or_else(|| self.second.accept(port).map(EitherLink::Second))
    }

    fn watch_port(&mut self, port: &mut B::Port, number: u32) -> Result<(), Fault> {
        self.first.watch_port(&mut self.first_port, number)?;
        self.second.watch_port(port, number)
    }

    fn watch_link(&mut self, link: &mut Self::Link, number: u32) -> Result<(), Fault> {
        match link {
            EitherLink::First(link) => self.first.watch_link(link, number),
            EitherLink::Second(link) => self.second.watch_link(link, number),
        }
    }

    fn collect(&mut self) {
        self.first.collect();
        self.second.collect();
    }

    fn now(&mut self) -> u64 {
        self.second.now()
    }

    fn wake_at(&mut self, time: Option<u64>) {
        self.second.wake_at(time);
    }

    fn random(&mut self, bytes: &mut [u8]) {
        self.second.random(bytes);
    }
}

/// A link of one of two kinds, in a network that is polled.
#[derive(Debug)]
pub enum EitherLink<A, B> {
    /// One of the first kind.
    First(A),
    /// One of the second.
    Second(B),
}

impl<A: Link, B: Link> Link for EitherLink<A, B> {
    /// Nothing would report a link that was left out of a round.
    fn is_costly(&self) -> bool {
        false
    }

    forward_link!(Self::First, Self::Second);
}
