//! One node, through the lives of its endpoint.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use ringfab_providers::{
    Budget, Counted, CounterId, EndpointConfig, EndpointKind, Engine, EventKind, JobKey, Limits, Receiver, Usage,
};

use super::scenario::Scenario;
use crate::sim::{Counter, Node, SimPlatform, World, name};

/// What the owner of an engine is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    Calling,
    /// It makes no calls. As on a host, a helper drives the engine for as long as that owes something.
    Computing,
    /// Nothing drives the engine.
    Stopped,
}

pub struct Actor<P: SimPlatform> {
    pub node: Node<P>,
    config: EndpointConfig,
    pub limits: Limits,
    pub presence: Presence,
    /// Counts its requests.
    pub requests: Counter,
    /// Starts its deferred work.
    pub trigger: (CounterId, Counter),
    /// Unique among all nodes.
    pub life: usize,
    pub has_lasted: bool,
    pub is_draining: bool,
    /// The contexts of peeks that have claimed a message.
    pub claims: Vec<u64>,
    is_up: BTreeMap<SocketAddr, bool>,
}

impl<P: SimPlatform> Actor<P> {
    pub fn new(world: &World, scenario: &mut Scenario, number: usize, life: usize) -> Self {
        let (requests, trigger) = (Counter::default(), Counter::default());
        let (limits, capacity) = (scenario.limits(), scenario.random.pick(&[1, 2, 8, usize::MAX]));
        let mut kept = EndpointConfig::new(EndpointKind::Reliable);
        let mut node = Node::with(world, number, limits, capacity, |engine: &mut Engine<P>, config| {
            let counter = engine.add_counter(requests.clone()).unwrap();
            for counted in [Counted::Send, Counted::Write, Counted::Read] {
                config.bindings.counters[counted as usize] = Some(counter);
            }
            config.job_key = scenario.has_job_key.then(|| JobKey::new(b"the key of this job"));
            config.keep_receives_on_close = scenario.random.one_in(2);
            config.shared_receive = scenario.random.one_in(6).then(|| engine.open_shared_receive().unwrap());
            config.refuse_waiting_injects = scenario.has_absences && scenario.random.one_in(2);
            config.context = life as u64;
            kept = *config;
        });
        if P::METERED {
            let random = &mut scenario.random;
            node.budget =
                Budget::new(random.pick(&[1, 1, 2, 9]), random.pick(&[1, 7, 300, 1 << 20]), random.pick(&[1, 3]));
        }
        for peer in 0..scenario.nodes {
            node.insert(peer);
        }
        let trigger = (node.engine.add_counter(trigger.clone()).unwrap(), trigger);
        let (claims, is_up) = Default::default();
        Self {
            node,
            config: kept,
            limits,
            presence: Presence::Calling,
            requests,
            trigger,
            life,
            has_lasted: true,
            is_draining: false,
            claims,
            is_up,
        }
    }

    pub fn receiver(&self, is_shared: bool) -> Receiver {
        self.config.shared_receive.filter(|_| is_shared).map_or(self.node.receiver(), Receiver::Shared)
    }

    pub fn shares_receives(&self) -> bool {
        self.config.shared_receive.is_some()
    }

    /// Whether the events that were read say that it has a link to this node.
    pub fn is_linked_to(&self, peer: usize) -> bool {
        self.is_up.get(&name(peer)) == Some(&true)
    }

    /// Whether something that was reported as over still needs the engine.
    pub fn owes(&mut self) -> bool {
        self.node.engine.owes()
    }

    /// What happens while the owner is away. Says whether anything did.
    pub fn be_helped(&mut self) -> bool {
        let is_helped = self.presence == Presence::Computing && self.owes() && !self.node.is_asleep();
        is_helped.then(|| self.node.engine.arm()).is_some()
    }

    /// Ups and downs alternate. Says whether there was an event.
    pub fn read_event(&mut self) -> bool {
        let Some(event) = self.node.events.pop() else { return false };
        assert!(matches!(event.kind, EventKind::PeerUp | EventKind::PeerDown(_)), "{event:?}");
        if event.context == self.life as u64 {
            let is_up = event.kind == EventKind::PeerUp;
            assert_ne!(self.is_up.insert(event.name, is_up).unwrap_or(false), is_up, "{event:?} came twice");
        }
        true
    }

    pub fn close(&mut self) {
        self.node.engine.close_endpoint(self.node.endpoint).unwrap();
        if let Some(shared) = self.config.shared_receive {
            self.node.engine.close_shared_receive(shared).unwrap();
        }
        let usage = self.node.engine.usage();
        let mut only_entries = Usage::default();
        if self.node.engine.is_holding() {
            (only_entries.operations, only_entries.announcements) = (usage.operations, usage.announcements);
            only_entries.granted_bytes = if usage.announcements > 0 { usage.granted_bytes } else { 0 };
        }
        assert_eq!(usage, only_entries, "a closed endpoint holds something");
    }

    /// A new endpoint under the old name, in the same engine.
    pub fn reopen(&mut self, world: &World, number: usize, life: usize) {
        let engine = &mut self.node.engine;
        self.config.shared_receive = self.config.shared_receive.map(|_| engine.open_shared_receive().unwrap());
        self.config.context = life as u64;
        self.node.endpoint = engine.open_endpoint(&self.config, Some(world.listen(name(number)))).unwrap();
        (self.life, self.has_lasted, self.is_draining) = (life, false, false);
        self.claims.clear();
        self.is_up.clear();
    }

    /// Nothing may still be in use once the endpoint and the regions are closed.
    pub fn dismantle(mut self) {
        let (engine, bindings) = (&mut self.node.engine, self.config.bindings);
        engine.remove_queue(bindings.receive.unwrap().queue).unwrap();
        engine.remove_events(bindings.events.unwrap()).unwrap();
        engine.remove_counter(bindings.counters[Counted::Send as usize].unwrap()).unwrap();
        engine.remove_counter(self.trigger.0).unwrap();
        engine.close_vector(self.node.vector).unwrap();
        assert_eq!(engine.usage(), Usage::default());
    }
}
