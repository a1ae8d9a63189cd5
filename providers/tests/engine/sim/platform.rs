//! Storage and sinks for simulated engines. A test keeps a clone of each sink to look into it.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::marker::PhantomData;
use std::net::SocketAddr;
use std::ops::{Deref, DerefMut};
use std::rc::Rc;

use ringfab_core::{Addr, Completion};
use ringfab_providers::{CompletionSink, CounterSink, Event, EventKind, EventSink, Fixed, Platform, Storage, Store};

use super::SimNetwork;

pub struct Sim<S, const REPORTS_READY: bool, const METERED: bool = false>(PhantomData<S>);
/// Tables that grow, and a network that reports what is ready.
pub type Host = Sim<Heap, true>;
/// Fixed tables, and a network that has to be polled.
pub type Firmware<S = Fixed<12, 96, 64, 4, 8>> = Sim<S, false>;
/// Fixed tables, and a budget for each call.
pub type Metered<const REPORTS_READY: bool> = Sim<Fixed<12, 96, 64, 4, 8>, REPORTS_READY, true>;

impl<S: Storage, const REPORTS_READY: bool, const METERED: bool> Platform for Sim<S, REPORTS_READY, METERED> {
    type Network = SimNetwork<REPORTS_READY>;
    type Storage = S;
    type Queue = Queue;
    type Counter = Counter;
    type Events = Events;

    const METERED: bool = METERED;
}

/// What code that serves every [`Sim`] needs to know of it.
pub trait SimPlatform:
    Platform<
        Network: ringfab_core::link::Network<Port = super::SimPort, Link = super::SimLink>,
        Queue = Queue,
        Counter = Counter,
        Events = Events,
    >
{
    fn network(world: &super::World) -> Self::Network;
    fn is_signalled(network: &Self::Network) -> bool;
    fn alarm(network: &Self::Network) -> Option<u64>;
}

impl<S: Storage, const REPORTS_READY: bool, const METERED: bool> SimPlatform for Sim<S, REPORTS_READY, METERED> {
    fn network(world: &super::World) -> Self::Network {
        SimNetwork::new(world)
    }

    fn is_signalled(network: &Self::Network) -> bool {
        network.is_signalled()
    }

    fn alarm(network: &Self::Network) -> Option<u64> {
        network.alarm()
    }
}

thread_local! {
    static IS_OUT_OF_MEMORY: Cell<bool> = const { Cell::new(false) };
}

/// Whether the tables of this thread's [`Host`] engines fail to grow.
pub fn refuse_memory(is_refused: bool) {
    IS_OUT_OF_MEMORY.set(is_refused);
}

pub struct Heap;
pub struct Table<T>(Vec<T>);

impl Storage for Heap {
    const GROWS: bool = true;
    type Operations<T> = Table<T>;
    type Cells<T> = Table<T>;
    type Peers<T> = Table<T>;
    type Endpoints<T> = Table<T>;
    type Objects<T> = Table<T>;
}

#[allow(unsafe_code)]
// SAFETY: a vector keeps its items in order.
unsafe impl<T> Store<T> for Table<T> {
    const EMPTY: Self = Self(Vec::new());

    fn try_push(&mut self, item: T) -> bool {
        (!IS_OUT_OF_MEMORY.get()).then(|| self.0.push(item)).is_some()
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

/// A bounded queue.
#[derive(Clone)]
pub struct Bounded<T> {
    entries: Rc<RefCell<VecDeque<T>>>,
    capacity: usize,
}

pub type Queue = Bounded<Completion>;
pub type Events = Bounded<Told>;

/// An [`Event`] that owns its data.
#[derive(Clone, Debug, PartialEq)]
pub struct Told {
    pub context: u64,
    pub kind: EventKind,
    pub name: SocketAddr,
    pub peer: Addr,
    pub data: Vec<u8>,
}

impl<T> Bounded<T> {
    pub fn new(capacity: usize) -> Self {
        Self { entries: Rc::default(), capacity }
    }

    pub fn pop(&self) -> Option<T> {
        self.entries.borrow_mut().pop_front()
    }

    pub fn take_all(&self) -> Vec<T> {
        self.entries.take().into()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.borrow().is_empty()
    }

    fn offer(&self, entry: T) -> bool {
        let mut entries = self.entries.borrow_mut();
        (entries.len() < self.capacity).then(|| entries.push_back(entry)).is_some()
    }
}

impl CompletionSink for Queue {
    fn push(&mut self, completion: &Completion) -> bool {
        self.offer(*completion)
    }
}

impl EventSink for Events {
    fn push(&mut self, event: &Event<'_>) -> bool {
        let Event { context, kind, name, peer, data, .. } = *event;
        self.offer(Told { context, kind, name, peer, data: data.to_vec() })
    }
}

/// Successes and failures.
#[derive(Clone, Default)]
pub struct Counter(Rc<[Cell<u64>; 2]>);

impl CounterSink for Counter {
    fn value(&self) -> u64 {
        self.0[0].get()
    }

    fn errors(&self) -> u64 {
        self.0[1].get()
    }

    fn add(&mut self, amount: u64) {
        self.set(self.value().wrapping_add(amount));
    }

    fn add_errors(&mut self, amount: u64) {
        self.0[1].set(self.errors().wrapping_add(amount));
    }

    fn set(&mut self, value: u64) {
        self.0[0].set(value);
    }
}
