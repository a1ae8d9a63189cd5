//! A host's queue pair, with the memory that is registered for it.
#![allow(unsafe_code)]

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::sync::Arc;

use ringfab_core::Fault;

use super::memory::Memory;
use super::windows::Windows;
use crate::os::Mapping;
use crate::verbs::device::{Queues, Registration, Rings, Transition, explain};
use crate::verbs::domain::{Adapter, Domain};
use crate::verbs::health::Subscription;
use crate::verbs::link::buffers::SEND_BUFFERS;
use crate::verbs::link::stream::{BUFFER, RECEIVE_BUFFERS};
use crate::verbs::link::{self, Buffers, Lease, Owner};
use crate::verbs::{Access, Limits, LocalPort, Remote, Route};

pub(in crate::verbs) type Connection = link::Connection<HostPair>;

pub(in crate::verbs) struct HostPair {
    /// First, since a queue pair cannot be destroyed while a window is bound to it.
    windows: Windows,
    /// Next, so that the queue pair is destroyed before any memory that it may use is let go.
    pub(in crate::verbs) queues: Queues,
    _buffers: (Registration, Mapping),
    pub(super) memory: Memory,
    pub(super) events: Subscription,
    adapter: Arc<Adapter>,
}

impl Connection {
    /// A queue pair with its receives posted, and no peer yet.
    pub(in crate::verbs) fn new(adapter: Arc<Adapter>, domain: Arc<Domain>) -> io::Result<Self> {
        let len = (RECEIVE_BUFFERS + SEND_BUFFERS) * BUFFER;
        let memory = Mapping::private(len)?;
        let start = memory.start().as_ptr();
        // SAFETY: the memory is dropped after the registration.
        let registration = unsafe { Registration::new(&adapter.device, start, len, Access::LocalWrite) }?;
        // SAFETY: the pair keeps the memory and its registration, and uses them for nothing else.
        let buffers =
            unsafe { Buffers::new(start, registration.segment(start.expose_provenance() as u64, len as u32)) };
        let queues = Arc::clone(&adapter.device).create_queues();
        let queues = queues.map_err(|error| explain("creating a queue pair", error))?;
        let mut pair = HostPair {
            windows: Windows::default(),
            events: adapter.health.subscribe(queues.control.event_name()),
            queues,
            _buffers: (registration, memory),
            memory: Memory::new(&adapter.device, domain),
            adapter,
        };
        pair.modify(&Transition::initialise(pair.adapter.source.port))?;
        let buffers = buffers.expect("the memory has send buffers");
        Self::open(pair, buffers, RandomState::new().hash_one(()) as u32).map_err(io::Error::other)
    }
}

impl HostPair {
    fn modify(&mut self, transition: &Transition) -> io::Result<()> {
        self.queues.control.modify(transition).map_err(|error| explain("connecting a queue pair", error))
    }
}

impl Owner for HostPair {
    type Rings = dyn Rings;
    type Hold = Arc<Registration>;
    type Error = io::Error;

    fn rings(&mut self) -> &mut Self::Rings {
        &mut *self.queues.rings
    }

    fn number(&self) -> u32 {
        self.queues.control.number()
    }

    fn port(&self) -> LocalPort {
        self.adapter.port()
    }

    fn connect(&mut self, route: Route, limits: Limits, sequence: u32) -> io::Result<()> {
        self.modify(&Transition::start_receiving(route, limits))?;
        self.modify(&Transition::start_sending(sequence, limits))
    }

    fn take_event(&mut self) -> bool {
        self.queues.control.take_event()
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
        self.windows.remove(&*self.queues.rings, key);
        self.memory.conceal(key);
    }

    fn post_windows(&mut self) -> Result<bool, crate::verbs::PostError> {
        self.windows.post(&mut *self.queues.rings)
    }

    fn shut(&mut self, key: u32) -> bool {
        self.windows.shut(&*self.queues.rings, key)
    }

    fn is_still(&self, key: u32) -> bool {
        self.windows.is_still(&*self.queues.rings, key)
    }
}
