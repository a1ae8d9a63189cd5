//! A host's queue pair, with the memory that is registered for it.
#![allow(unsafe_code)]

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::sync::Arc;

use ringfab_core::Fault;

use super::credits;
use super::memory::Memory;
use super::path::Path;
use super::pools::Favour;
use super::probe::Scratch;
use super::stream::HostStream;
use super::supply::HostRings;
use super::windows::Windows;
use crate::os::Watcher;
use crate::verbs::device::{Registration, Transition, explain};
use crate::verbs::domain::{Adapter, Domain};
use crate::verbs::health::Subscription;
use crate::verbs::link::{self, Lease, Owner};
use crate::verbs::{Access, Limits, LocalPort, Remote, Route};

pub(in crate::verbs) type Connection = link::Connection<HostPair>;

pub(in crate::verbs) struct HostPair {
    /// First, since a queue pair cannot be destroyed while a window is bound to it.
    windows: Windows,
    /// Next, so that the queue pair is destroyed before any memory that it may use is let go.
    pub(in crate::verbs) rings: HostRings,
    favour: Favour,
    is_elastic: bool,
    pub(super) memory: Memory,
    pub(super) events: Subscription,
    pub(super) adapter: Arc<Adapter>,
    pub(super) path: Path,
    /// What probes use. It stays, since a repeat of one may come late.
    pub(super) scratch: Option<Arc<Scratch>>,
}

impl Connection {
    /// A queue pair with its receives posted, and no peer yet.
    pub(in crate::verbs) fn new(adapter: Arc<Adapter>, domain: Arc<Domain>) -> io::Result<Self> {
        let path = domain.path(&adapter)?;
        let sequence = path.first_sequence(RandomState::new().hash_one(()) as u32);
        let (rings, favour) = domain.pools.open(&adapter.device, &Transition::initialise(adapter.source.port))?;
        let stream = HostStream::new(rings.supply.window());
        let pair = HostPair {
            events: adapter.health.subscribe(rings.queues.control.event_name()),
            rings,
            favour,
            windows: Windows::default(),
            is_elastic: false,
            memory: Memory::new(&adapter.device, domain),
            adapter,
            path,
            scratch: None,
        };
        Ok(Self::with_stream(pair, stream, sequence))
    }
}

impl HostPair {
    /// Has the link reported for its completions, once it is armed.
    pub(in crate::verbs) fn watch(&mut self, watcher: &Watcher) -> io::Result<()> {
        self.rings.supply.watch(watcher, self.rings.queues.control.channel())
    }

    pub(in crate::verbs) fn unwatch(&mut self) {
        self.rings.supply.unwatch();
    }

    /// Whether it is one of so many links that it should be left alone while it is idle.
    pub(super) fn is_one_of_many(&self) -> bool {
        self.favour.is_none()
    }

    pub(super) fn has_bound_all(&self) -> bool {
        self.windows.are_bound(&*self.rings.queues.rings)
    }

    fn modify(&mut self, transition: &Transition) -> io::Result<()> {
        self.rings.queues.control.modify(transition).map_err(|error| explain("connecting a queue pair", error))
    }
}

impl Drop for HostPair {
    /// A bind may still wait in the ring, and must not run once its window's and its region's keys may be another's.
    fn drop(&mut self) {
        if self.windows.is_any_open() {
            _ = self.modify(&Transition::fail());
        }
    }
}

impl Owner for HostPair {
    type Rings = HostRings;
    type Stream = HostStream;
    type Hold = Arc<Registration>;
    type Error = io::Error;

    fn rings(&mut self) -> &mut Self::Rings {
        &mut self.rings
    }

    fn number(&self) -> u32 {
        self.rings.queues.control.number()
    }

    fn port(&self) -> LocalPort {
        LocalPort { requires_grh: self.path.requires_grh, ..self.adapter.port() }
    }

    fn agree(&mut self, stream: &mut HostStream, peer_features: u8, is_dialler: bool) -> io::Result<()> {
        self.is_elastic = credits::is_elastic(peer_features);
        stream.agree(&mut self.rings, peer_features, is_dialler).inspect_err(|error| {
            if error.kind() == io::ErrorKind::QuotaExceeded {
                self.memory.domain.pools.note_overflow();
            }
        })
    }

    fn connect(&mut self, route: Route, limits: Limits, sequence: u32) -> io::Result<()> {
        self.modify(&Transition::start_receiving(route, limits).along(&self.path))?;
        self.modify(&Transition::start_sending(sequence, limits).waiting_for_receives(self.is_elastic))
    }

    fn take_event(&mut self) -> bool {
        self.rings.supply.notify(&mut self.rings.queues);
        false
    }

    fn reported_fault(&mut self) -> Option<Fault> {
        if self.events.health.is_lost() {
            // A transfer may have registered a region since the network let go of the device.
            self.memory.domain.regions.forget(&self.adapter.device);
        }
        self.events.fault()
    }

    unsafe fn lease(&mut self, start: *mut u8, len: usize, access: Access) -> Option<Lease<Self::Hold>> {
        // SAFETY: the terms are the same.
        unsafe { self.memory.lease(start, len, access) }
    }

    unsafe fn expose(&mut self, start: *mut u8, len: usize, access: Access) -> Option<Remote> {
        // SAFETY: the terms are the same.
        unsafe { self.memory.expose(&mut self.windows, start, len, access) }
    }

    fn conceal(&mut self, key: u32) {
        self.windows.remove(&*self.rings.queues.rings, key);
        self.memory.conceal(key);
    }

    fn post_windows(&mut self) -> Result<bool, crate::verbs::PostError> {
        self.windows.post(&mut *self.rings.queues.rings)
    }

    fn shut(&mut self, key: u32) -> bool {
        self.windows.shut(&*self.rings.queues.rings, key)
    }

    fn is_still(&self, key: u32) -> bool {
        self.windows.is_still(&*self.rings.queues.rings, key)
    }
}
