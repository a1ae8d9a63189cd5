//! The engine under test, and what must hold of it whatever its peers do.
#![allow(unsafe_code)]

use std::net::SocketAddr;

use ringfab_core::{Addr, CompletionFlags};
use ringfab_providers::{
    Access, CELL, CounterId, EndpointConfig, EndpointId, EndpointKind, EventKind, Fixed, Flags, JobKey, Limits,
    Operation, RegionConfig, RegionId, RequestId, Segment, Storage, Usage,
};

use crate::sim::{Counter, Node, SimPlatform, World, name, settle};

const LIMITS: Limits = Fixed::<12, 96, 64, 4, 8>::LIMITS;
/// What each peer can have beyond the budget.
const FLOOR: usize = 8 * 320 + 16 * 260;
const GUARD: usize = 16;
const FILL: u8 = 0x5a;

/// Memory between two guards.
pub struct Guarded(Vec<u8>);

impl Guarded {
    pub fn new(len: usize) -> Self {
        Self(vec![FILL; len + 2 * GUARD])
    }

    pub fn segment(&mut self) -> Segment {
        Segment { start: self.0.as_mut_ptr().wrapping_add(GUARD), len: self.0.len() - 2 * GUARD }
    }

    fn check(&self, may_change: bool) {
        let (before, after) = if may_change { (GUARD, self.0.len() - GUARD) } else { (0, 0) };
        assert!(self.0[..before].iter().chain(&self.0[after..]).all(|byte| *byte == FILL), "a stray write");
    }
}

/// An accepted operation. Its context is its place in the list.
pub struct Posted {
    pub memory: Guarded,
    pub flags: Flags,
    pub is_request: bool,
    pub may_change: bool,
    pub has_ended: bool,
}

pub struct Subject<P: SimPlatform> {
    // The engine goes before the memory that it was lent.
    pub node: Node<P>,
    pub number: usize,
    pub config: EndpointConfig,
    pub endpoints: Vec<EndpointId>,
    pub counter: CounterId,
    pub regions: Vec<RegionId>,
    pub requests: Vec<RequestId>,
    /// Reply addresses that entries have named.
    pub senders: Vec<Addr>,
    pub events: Vec<EventKind>,
    pub posted: Vec<Posted>,
    /// Under key 0 for any access, and under key 1 for reads.
    region_memory: [Guarded; 2],
}

impl<P: SimPlatform> Subject<P> {
    pub fn new(world: &World, number: usize, job_key: Option<JobKey>) -> Self {
        let (mut kept, mut counter) = (None, None);
        let mut node = Node::<P>::with(world, number, LIMITS, 4, |engine, config| {
            counter = engine.add_counter(Counter::default()).ok();
            (config.job_key, config.lanes, config.bindings.counters) = (job_key, 2, [counter; 6]);
            kept = Some(*config);
        });
        let (config, counter) = (kept.unwrap(), counter.unwrap());
        let lane = node.engine.lane(node.endpoint, 1).unwrap();
        node.engine.rebind(lane, &config.bindings).unwrap();
        node.insert(number ^ 1);
        let mut region_memory = [Guarded::new(300), Guarded::new(300)];
        let regions = [(0, Access::all()), (1, Access::READ)].map(|(key, access)| {
            let (Segment { start, len }, mut config) = (region_memory[key].segment(), RegionConfig::default());
            (config.key, config.access) = (Some(key as u64), access);
            // SAFETY: the memory outlives the engine.
            unsafe { node.engine.register(start, len, &config) }.unwrap().0
        });
        let (endpoints, regions, senders) = (vec![node.endpoint], regions.into(), vec![Addr::ANY]);
        let (requests, events, posted) = Default::default();
        Self { node, number, config, endpoints, counter, regions, requests, senders, events, posted, region_memory }
    }

    /// Opens a further endpoint under one of this node's other names, if that is free and there is room.
    pub fn open(&mut self, world: &World, kind: EndpointKind, place: usize) -> Option<SocketAddr> {
        let (name, mut config) = (name(self.number + 2 * place), self.config);
        (config.kind, config.lanes) = (kind, 1);
        let is_free = self.endpoints.iter().all(|endpoint| {
            self.node.engine.port_mut(*endpoint).is_none() || self.node.engine.name(*endpoint) != Some(name)
        });
        let port = (place > 0 && is_free).then(|| world.listen(name));
        self.endpoints.push(self.node.engine.open_endpoint(&config, port).ok()?);
        Some(name)
    }

    pub fn connect(&mut self, world: &World, to: SocketAddr) {
        if self.open(world, EndpointKind::Connected, 3).is_some() {
            _ = self.node.engine.connect(self.endpoints[self.endpoints.len() - 1], to, b"data");
        }
    }

    /// Works until it sleeps, and reads its queues.
    pub fn run(&mut self) {
        while self.node.run() | self.read() {}
        let usage = self.node.engine.usage();
        let copies = LIMITS.unexpected_bytes + LIMITS.copy_bytes + LIMITS.atomic_bytes + usage.peers as usize * CELL;
        let floors = if <P::Storage as Storage>::GROWS { LIMITS.peers as usize * FLOOR } else { 0 };
        assert!(usage.copied_bytes <= copies + floors, "{usage:?}");
        if floors > 0 {
            assert!(usage.granted_bytes <= LIMITS.unexpected_bytes + floors, "{usage:?}");
            assert!(usage.announcements as usize * CELL <= usage.granted_bytes + LIMITS.peers as usize * CELL);
        } else {
            assert!(usage.granted_bytes <= LIMITS.unexpected_bytes, "{usage:?}");
            assert!(usage.announcements <= LIMITS.announcements * 2 * LIMITS.peers, "{usage:?}");
        }
    }

    fn read(&mut self) -> bool {
        let (entries, events) = (self.node.queue.take_all(), self.node.events.take_all());
        for event in &events {
            self.events.push(event.kind);
            if let EventKind::ConnectionRequest(request) = event.kind {
                self.requests.push(request);
            }
        }
        for entry in entries.iter().filter(|entry| !entry.flags.contains(CompletionFlags::REMOTE_WRITE)) {
            let posted = &mut self.posted[entry.context as usize];
            assert!(!posted.has_ended, "{entry:?} is for an operation that had ended");
            posted.has_ended =
                !posted.flags.contains(Flags::MULTI_RECEIVE) || entry.flags.contains(CompletionFlags::RELEASED);
            assert!(!posted.may_change || entry.len <= posted.memory.segment().len, "{entry:?} is too long");
            self.senders.extend(entry.source.index().is_none().then_some(entry.source));
        }
        self.node.engine.retry_completions();
        !entries.is_empty() || !events.is_empty()
    }

    /// With its peers gone, none of its requests may still wait.
    pub fn outlive_peers(&mut self, world: &World) {
        for _ in 0..4 {
            world.advance(1 << 30);
            world.deliver_all();
            self.run();
        }
        let is_pending =
            |posted: &Posted| posted.is_request && !posted.has_ended && !posted.flags.contains(Flags::SILENT);
        assert_eq!(self.posted.iter().position(is_pending), None, "a request outlived its peer");
    }

    /// What one link did has not harmed the endpoint.
    pub fn serve_a_newcomer(&mut self, world: &World) {
        let mut newcomer = Node::<P>::with(world, 50, LIMITS, 4, |_, config| config.job_key = self.config.job_key);
        let (mut write, bytes) = (Operation::new(newcomer.insert(self.number), 0), [FILL]);
        write.flags = Flags::DELIVERY_COMPLETE;
        let work = ringfab_providers::Work::Write(
            &[Segment::of(&bytes)],
            &[ringfab_providers::RemoteRange { address: 0, len: 1, key: 0 }],
        );
        // SAFETY: the write ends, or the engine is dropped, before the bytes go.
        unsafe { newcomer.engine.post(newcomer.endpoint, &write, work) }.unwrap();
        settle(world, &mut [&mut newcomer, &mut self.node]);
        assert_eq!(newcomer.queue.pop().map(|entry| entry.fault), Some(None), "a newcomer was not served");
    }

    /// Every pool is full again, and only the memory that was open to writes has changed.
    pub fn close(mut self) {
        for endpoint in std::mem::take(&mut self.endpoints) {
            self.node.engine.close_endpoint(endpoint).unwrap();
        }
        while self.read() {}
        assert_eq!(self.node.engine.usage(), Usage::default());
        self.regions.iter().for_each(|region| self.node.engine.deregister(*region).unwrap());
        self.node.engine.remove_counter(self.counter).unwrap();
        self.node.engine.close_vector(self.node.vector).unwrap();
        self.region_memory[0].check(true);
        self.region_memory[1].check(false);
        self.posted.iter().for_each(|posted| posted.memory.check(posted.may_change));
    }
}
