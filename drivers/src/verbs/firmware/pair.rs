//! A queue pair that firmware has made, with the memory that is registered for it.
#![allow(unsafe_code)]

use core::fmt::Display;
use core::marker::PhantomData;
use core::ops::Range;

use ringfab_core::Fault;
use ringfab_core::link::Link;
use zerocopy::IntoBytes;

use super::nic::{Keys, MAX_LINK_MEMORY, NewPair, Nic};
use crate::verbs::link::stream::Stream;
use crate::verbs::link::transfers::{MAX_TRANSFERS, overlap};
use crate::verbs::link::wire::QueuePairInfo;
use crate::verbs::link::{Buffers, Connection, Lease, OwnRings, Owner, Posting, Setup};
use crate::verbs::{Access, Limits, LocalPort, Remote, Route, Segment};

/// With fewer, requests that ask for no completion could keep a transfer out for ever.
const MIN_REQUESTS: u32 = 4;

/// What one link over `L` needs to make its queue pair.
pub(super) struct Firmware<'a, L, D> {
    nic: &'a D,
    random: u32,
    inner: PhantomData<L>,
}

impl<'a, L, D> Firmware<'a, L, D> {
    pub(super) fn new(nic: &'a D, random: u32) -> Self {
        Self { nic, random, inner: PhantomData }
    }
}

impl<'a, L: Link, D: Nic> Setup for Firmware<'a, L, D> {
    type Inner = L;
    type Owner = Pair<'a, D>;

    const IS_POLLED: bool = true;

    fn open(
        &self,
        _: &L,
        _: Option<&QueuePairInfo>,
        _: bool,
        report: impl Fn(Fault, &dyn Display) -> Fault,
    ) -> Result<Connection<Self::Owner>, Fault> {
        let (nic, unfit) = (self.nic, |why: &dyn Display| report(Fault::NoResources, why));
        let port = nic.port().ok_or_else(|| report(Fault::Unsupported, &"the port is down"))?;
        let NewPair { number, work, completions, memory, keys } = nic.create().map_err(|fault| unfit(&fault))?;
        let (rings, created) = (OwnRings::new(work, completions), Created { nic, number });
        let pair = Pair { rings, created, port, exposed: heapless::Vec::new() };
        // A peer would take such values for a breach of the protocol, and not fall back.
        if QueuePairInfo::parse(QueuePairInfo::new(&port, number, 0).as_bytes()).is_err() {
            return Err(unfit(&"the port's limits or the queue pair's number are out of range"));
        }
        if !pair.rings.has_room_for(MIN_REQUESTS) {
            return Err(unfit(&"the send ring is too short"));
        }
        let segment = Segment { address: keys.address, len: memory.len().min(MAX_LINK_MEMORY) as u32, key: keys.local };
        // SAFETY: by the terms of `Nic`, the memory is registered and ours until the pair is dropped.
        let buffers = unsafe { Buffers::new(memory.cast(), segment) };
        let buffers = buffers.ok_or_else(|| unfit(&"the link's memory is less than MIN_LINK_MEMORY"))?;
        Connection::open(pair, buffers, self.random).map_err(|_| unfit(&"the queue pair does not take 32 receives"))
    }
}

struct Created<'a, D: Nic> {
    nic: &'a D,
    number: u32,
}

impl<D: Nic> Drop for Created<'_, D> {
    fn drop(&mut self) {
        self.nic.destroy(self.number);
    }
}

pub(super) struct Registered<'a, D: Nic> {
    nic: &'a D,
    keys: Keys,
}

impl<D: Nic> Drop for Registered<'_, D> {
    fn drop(&mut self) {
        self.nic.deregister(self.keys);
    }
}

/// The fields are dropped in this order: the formats point into the queue pair, which may use the registrations.
pub(super) struct Pair<'a, D: Nic> {
    rings: OwnRings<D::Work, D::Completions>,
    created: Created<'a, D>,
    /// What the peer may read or write.
    exposed: heapless::Vec<(Registered<'a, D>, Range<usize>), MAX_TRANSFERS>,
    port: LocalPort,
}

impl<'a, D: Nic> Owner for Pair<'a, D> {
    type Rings = OwnRings<D::Work, D::Completions>;
    type Stream = Stream;
    type Hold = Registered<'a, D>;
    type Error = Fault;

    fn rings(&mut self) -> &mut Self::Rings {
        &mut self.rings
    }

    fn number(&self) -> u32 {
        self.created.number
    }

    fn port(&self) -> LocalPort {
        self.port
    }

    fn agree(&mut self, stream: &mut Stream, _peer_features: u8, is_dialler: bool) -> Result<(), Fault> {
        if is_dialler {
            stream.start_as_dialler();
        }
        Ok(())
    }

    fn connect(&mut self, route: Route, limits: Limits, sequence: u32) -> Result<(), Fault> {
        self.created.nic.connect(self.number(), route, limits, sequence)
    }

    fn take_event(&mut self) -> bool {
        self.created.nic.take_event(self.number())
    }

    unsafe fn lease(&mut self, start: *mut u8, len: usize, access: Access) -> Option<Lease<Self::Hold>> {
        let nic = self.created.nic;
        // SAFETY: the caller keeps the memory valid until the registration is dropped.
        let keys = unsafe { nic.register(start, len, access) }?;
        Some(Lease { address: keys.address, key: keys.local, _hold: Registered { nic, keys } })
    }

    unsafe fn expose(&mut self, start: *mut u8, len: usize, access: Access) -> Option<Remote> {
        if self.exposed.is_full() {
            return None;
        }
        let nic = self.created.nic;
        // SAFETY: as for a lease.
        let keys = unsafe { nic.register(start, len, access) }?;
        self.exposed.push((Registered { nic, keys }, start.addr()..start.addr() + len)).ok()?;
        Some(Remote { address: keys.address, key: keys.remote })
    }

    fn conceal(&mut self, key: u32) {
        // One only: a device may give several registrations the same key.
        if let Some(index) = self.exposed.iter().position(|(registered, _)| registered.keys.remote == key) {
            self.exposed.swap_remove(index);
        }
    }

    fn may_expose(&self, bytes: &Range<usize>) -> bool {
        self.exposed.iter().any(|(_, exposed)| overlap(exposed, bytes))
    }
}
