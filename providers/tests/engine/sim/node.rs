//! An engine with one endpoint and its sinks, ready for a test.

use std::net::{Ipv4Addr, SocketAddr};

use ringfab_core::Addr;
use ringfab_providers::{
    Budget, EndpointConfig, EndpointId, EndpointKind, Engine, Limits, QueueBinding, Receiver, VectorId,
};

use super::{Events, Host, Queue, SimPlatform, SimPort, World};

/// The name of the node with this number.
pub fn name(number: usize) -> SocketAddr {
    SocketAddr::new(Ipv4Addr::LOCALHOST.into(), 1000 + number as u16)
}

pub struct Node<P: SimPlatform = Host> {
    pub engine: Box<Engine<P>>,
    pub endpoint: EndpointId,
    pub vector: VectorId,
    /// For both directions.
    pub queue: Queue,
    pub events: Events,
    /// For each round, if the platform is metered.
    pub budget: Budget,
}

impl Node {
    /// A reliable endpoint with a host's limits and queues that never fill.
    pub fn new(world: &World, number: usize) -> Self {
        Self::with(world, number, Limits::HOST, usize::MAX, |_, _| {})
    }
}

impl<P: SimPlatform> Node<P> {
    /// `adjust` sees the configuration of a reliable endpoint, with its queues and vector filled in.
    pub fn with(
        world: &World,
        number: usize,
        limits: Limits,
        queue_capacity: usize,
        adjust: impl FnOnce(&mut Engine<P>, &mut EndpointConfig),
    ) -> Self {
        Self::on(world, world.listen(name(number)), limits, queue_capacity, adjust)
    }

    /// As [`Node::with`], on a port that the caller has opened.
    pub fn on(
        world: &World,
        port: SimPort,
        limits: Limits,
        queue_capacity: usize,
        adjust: impl FnOnce(&mut Engine<P>, &mut EndpointConfig),
    ) -> Self {
        let mut engine = Box::new(Engine::<P>::new(P::network(world), limits));
        let (queue, events) = (Queue::new(queue_capacity), Events::new(queue_capacity));
        let binding = Some(QueueBinding { queue: engine.add_queue(queue.clone()).unwrap(), selective: false });
        let vector = engine.open_vector().unwrap();
        let mut config = EndpointConfig::new(EndpointKind::Reliable);
        (config.bindings.transmit, config.bindings.receive, config.vector) = (binding, binding, Some(vector));
        config.bindings.events = Some(engine.add_events(events.clone()).unwrap());
        adjust(&mut engine, &mut config);
        let endpoint = engine.open_endpoint(&config, Some(port)).unwrap();
        Self { engine, endpoint, vector, queue, events, budget: Budget::new(1, 1, 1) }
    }

    /// Puts the node with this number in the address vector.
    pub fn insert(&mut self, number: usize) -> Addr {
        self.engine.insert_address(self.vector, name(number)).unwrap()
    }

    pub fn receiver(&self) -> Receiver {
        Receiver::Endpoint(self.endpoint)
    }

    /// The engine, with a fresh budget.
    pub fn refilled(&mut self) -> &mut Engine<P> {
        self.engine.allow(self.budget);
        &mut self.engine
    }

    /// Whether it is armed and nothing has woken it.
    pub fn is_asleep(&self) -> bool {
        self.engine.is_armed() && !P::is_signalled(self.engine.network())
    }

    /// Works as an owner that sleeps would: only if woken, and until it may sleep again. Says whether it was awake.
    pub fn run(&mut self) -> bool {
        let was_awake = !self.is_asleep();
        for _ in 0..1_000_000 {
            if self.is_asleep() {
                return was_awake;
            }
            self.refilled().arm();
        }
        panic!("the engine never goes to sleep");
    }
}

/// Runs the nodes until all sleep and nothing is on its way.
pub fn settle<P: SimPlatform>(world: &World, nodes: &mut [&mut Node<P>]) {
    for _ in 0..1_000_000 {
        if !nodes.iter_mut().fold(world.deliver_all(), |has_moved, node| node.run() | has_moved) {
            return;
        }
    }
    panic!("the engines never come to rest");
}
