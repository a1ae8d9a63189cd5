//! Two engines over one resumable link.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::net::SocketAddr;
use std::ops::{Deref, DerefMut};
use std::rc::Rc;

use ringfab_core::link::{Network, Port, Token};
use ringfab_core::{Addr, Completion, Fault};
use ringfab_providers::{
    Access, Atomic, AtomicOp, CompletionSink, CounterSink, Datatype, EndpointConfig, EndpointId, EndpointKind, Engine,
    Limits, Operation, Platform, QueueBinding, Receiver, RegionConfig, RemoteRange, Segment, Storage, Store, Work,
};

use super::for_each_seed;
use super::streams::TICK;
use super::world::{Host, World};
use crate::wrappers::resume::Resumable;

const ROUNDS: usize = 12;
const LONGEST: usize = 150_000;

fn name(side: usize) -> SocketAddr {
    ([127, 0, 0, 1], 1000 + side as u16).into()
}

/// It has one link, which side 0 dials and side 1 accepts.
struct OneLink {
    link: Option<Resumable>,
    host: Host,
    side: usize,
    ready: Vec<Token>,
}

struct Named(SocketAddr);

impl Port for Named {
    fn name(&self) -> SocketAddr {
        self.0
    }
}

impl Network for OneLink {
    type Link = Resumable;
    type Port = Named;

    const REPORTS_READY: bool = true;

    fn dial(&mut self, _: &mut Named, _: SocketAddr, _: u32) -> Result<Resumable, Fault> {
        self.link.take().ok_or(Fault::Refused)
    }

    fn loopback(&mut self) -> Result<Resumable, Fault> {
        Err(Fault::Unsupported)
    }

    fn accept(&mut self, _: &mut Named) -> Option<Resumable> {
        self.link.take()
    }

    fn collect(&mut self) {
        self.ready.extend(self.host.take_report().then_some(Token::Link(0)));
        self.ready.extend((self.side == 1 && self.link.is_some()).then_some(Token::Port(0)));
    }

    fn next_ready(&mut self) -> Option<Token> {
        self.ready.pop()
    }

    fn renew_grant(&mut self, grant: impl FnOnce(usize) -> usize) {
        self.host.store.renew(grant);
    }

    fn now(&mut self) -> u64 {
        self.host.world.now().as_nanos() as u64
    }

    fn random(&mut self, bytes: &mut [u8]) {
        self.host.world.state().random.fill(bytes);
    }
}

struct Sim;
struct Table<T>(Vec<T>);
#[derive(Clone, Default)]
struct Queue(Rc<RefCell<Vec<Completion>>>);
enum NoCounter {}

impl Platform for Sim {
    type Network = OneLink;
    type Storage = Self;
    type Queue = Queue;
    type Counter = NoCounter;
    type Events = ();
}

impl Storage for Sim {
    const GROWS: bool = true;
    type Operations<T> = Table<T>;
    type Cells<T> = Table<T>;
    type Peers<T> = Table<T>;
    type Endpoints<T> = Table<T>;
    type Objects<T> = Table<T>;
}

// SAFETY: a vector keeps its items in order.
unsafe impl<T> Store<T> for Table<T> {
    const EMPTY: Self = Self(Vec::new());

    fn try_push(&mut self, item: T) -> bool {
        self.0.push(item);
        true
    }
}

impl<T> Deref for Table<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<T> DerefMut for Table<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.0
    }
}

impl CompletionSink for Queue {
    fn push(&mut self, completion: &Completion) -> bool {
        self.0.borrow_mut().push(*completion);
        true
    }
}

impl CounterSink for NoCounter {
    fn value(&self) -> u64 {
        match *self {}
    }

    fn errors(&self) -> u64 {
        match *self {}
    }

    fn add(&mut self, _: u64) {}

    fn add_errors(&mut self, _: u64) {}

    fn set(&mut self, _: u64) {}
}

/// In each round it sends a message, writes the same bytes over the last round's, and adds one to a byte of the peer's.
struct Node {
    engine: Box<Engine<Sim>>,
    endpoint: EndpointId,
    peer: Addr,
    queue: Queue,
    messages: Vec<Vec<u8>>,
    received: Vec<Vec<u8>>,
    /// The byte that is added to, then the place of the writes.
    region: Vec<u8>,
    fetched: Vec<u8>,
}

impl Node {
    fn new(side: usize, (link, host): (Resumable, Host)) -> Self {
        let (world, mut limits) = (host.world.clone(), Limits::HOST);
        limits.unexpected_bytes = [1 << 20, 64 << 20][world.below(2)];
        let mut engine = Box::new(Engine::new(OneLink { link: Some(link), host, side, ready: Vec::new() }, limits));
        let (queue, vector) = (Queue::default(), engine.open_vector().unwrap());
        let binding = Some(QueueBinding { queue: engine.add_queue(queue.clone()).unwrap(), selective: false });
        let mut config = EndpointConfig::new(EndpointKind::Reliable);
        (config.bindings.transmit, config.bindings.receive, config.vector) = (binding, binding, Some(vector));
        let endpoint = engine.open_endpoint(&config, Some(Named(name(side)))).unwrap();
        let peer = engine.insert_address(vector, name(1 - side)).unwrap();
        let (mut region, mut config) = (vec![0; 1 + LONGEST], RegionConfig::default());
        (config.access, config.key) = (Access::all(), Some(0));
        // SAFETY: the memory outlives the engine.
        unsafe { engine.register(region.as_mut_ptr(), region.len(), &config) }.unwrap();
        let message = |_| {
            let mut bytes = vec![0; 1 + world.below([16, 16, 3000, 3000, LONGEST][world.below(5)])];
            world.state().random.fill(&mut bytes);
            bytes
        };
        let (messages, received) = ((0..ROUNDS).map(message).collect(), vec![vec![0; LONGEST]; ROUNDS]);
        Self { engine, endpoint, peer, queue, messages, received, region, fetched: vec![0; ROUNDS] }
    }

    fn post(&mut self, round: usize) {
        let operation = |peer, kind: usize| Operation::new(peer, (4 * round + kind) as u64);
        let bytes = [Segment::of(&self.messages[round])];
        let [sum, place] = [(0, 1), (1, bytes[0].len)].map(|(address, len)| [RemoteRange { address, len, key: 0 }]);
        let results = [Segment::of_mut(&mut self.fetched[round..=round])];
        let (op, datatype, operands) = (AtomicOp::Sum, Datatype::U8, &[Segment::of(&[1])]);
        let add = Atomic { op, datatype, ranges: &sum, operands, compare: &[], results: Some(&results) };
        let into = [Segment::of_mut(&mut self.received[round])];
        // SAFETY: the buffers outlive the engine.
        unsafe {
            self.engine.receive(Receiver::Endpoint(self.endpoint), &operation(Addr::ANY, 0), &into).unwrap();
            self.engine.send(self.endpoint, &operation(self.peer, 1), &bytes).unwrap();
            self.engine.post(self.endpoint, &operation(self.peer, 2), Work::Write(&bytes, &place)).unwrap();
            self.engine.post(self.endpoint, &operation(self.peer, 3), Work::Atomic(add)).unwrap();
        }
    }

    /// One round, unless it sleeps. Says whether it was awake.
    fn turn(&mut self) -> bool {
        let network = self.engine.network_mut();
        network.collect();
        let is_awake = !network.ready.is_empty() || !self.engine.is_armed();
        if is_awake {
            self.engine.arm();
        }
        is_awake
    }

    fn is_done(&self) -> bool {
        self.queue.0.borrow().len() >= 4 * ROUNDS
    }

    fn check(&self, peer: &Self) {
        let mut entries = self.queue.0.take();
        entries.sort_by_key(|entry| entry.context);
        let ends: Vec<_> = entries.iter().map(|entry| (entry.context as usize, entry.fault)).collect();
        assert_eq!(ends, (0..4 * ROUNDS).map(|context| (context, None)).collect::<Vec<_>>());
        let mut written = vec![0; LONGEST];
        for (round, message) in peer.messages.iter().enumerate() {
            assert!(self.received[round][..entries[4 * round].len] == *message, "message {round} is wrong");
            written[..message.len()].copy_from_slice(message);
        }
        assert!(self.region[1..] == written, "the writes are wrong");
        assert_eq!((usize::from(self.region[0]), &self.fetched), (ROUNDS, &(0..ROUNDS as u8).collect()));
    }
}

#[test]
fn messages_writes_and_atomics_take_effect_once_and_in_order_through_breaks_at_any_byte() {
    for_each_seed(30, |seed| {
        let world = World::rough(seed, [2000, 400_000][seed as usize % 2]);
        let [near, far] = world.sides(0);
        let (mut nodes, mut posted, mut idle_ticks) = ([Node::new(0, near), Node::new(1, far)], [0, 0], 0);
        for round in 0.. {
            if nodes.iter().all(Node::is_done) || idle_ticks == 2000 {
                break;
            }
            assert!(round < 200_000, "the engines never come to rest");
            // Side 1 has no link to dial with, so it waits to be added to.
            let side = world.below(if nodes[1].region[0] > 0 { 2 } else { 1 });
            if posted[side] < ROUNDS && world.below(10) == 0 {
                nodes[side].post(posted[side]);
                posted[side] += 1;
            }
            let has_moved = if world.below(3) == 0 { world.step() } else { nodes[world.below(2)].turn() };
            if !has_moved && !(world.step() | nodes[0].turn() | nodes[1].turn()) {
                world.advance(TICK);
                nodes.iter_mut().for_each(|node| node.engine.network_mut().ready.push(Token::Link(0)));
                idle_ticks += 1;
            }
        }
        nodes[0].check(&nodes[1]);
        nodes[1].check(&nodes[0]);
    });
}
