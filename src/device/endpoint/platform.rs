//! What an endpoint is built from.

use core::marker::PhantomData;

use ringfab_core::link::Network;
use ringfab_core::{Completion, Counter};
use ringfab_drivers::Beside;
use ringfab_drivers::verbs::{Nic, VerbsNetwork};
use ringfab_drivers::window::{Bus, CoreNetwork, Dma, DmaNetwork, WindowNetwork};
use ringfab_providers::{Budget, CompletionSink, CounterSink, Platform, Storage};

use super::peers::PeerLog;

/// What an [`Endpoint`](super::Endpoint) does beyond messages and tags. The linker drops the rest, and a peer that
/// asks for it gets [`Fault::Unsupported`](ringfab_core::Fault::Unsupported).
pub trait Features {
    /// Regions, and remote reads and writes in both roles.
    const RMA: bool = false;
    /// Regions, and atomic operations in both roles.
    const ATOMICS: bool = false;
    /// Operations that start at a counter's threshold.
    const TRIGGERS: bool = false;
    /// A job key that peers must prove.
    const JOB_KEY: bool = false;
    /// [Events](super::Endpoint::watch_peers) for peers that come and go.
    const PEER_EVENTS: bool = false;
    /// The most work that a post, a poll or one round of a wait may do; no part of it may be 0.
    /// [`poll_within`](super::Endpoint::poll_within) needs it, and takes a budget of its own.
    const BUDGET: Option<Budget> = None;
    /// How many of `OPERATIONS` are set aside for each peer's requests, and for its messages that come before their
    /// receive; the rest can be posted. By default the peers share a fifth.
    ///
    /// While that many messages wait for a receive, nothing more comes from their sender. So to receive a message
    /// ahead of `n` that were sent before it, set aside `n + 1`.
    const EARLY_MESSAGES: Option<usize> = None;
    /// Leaves out what [`Minimal`] does. `PEERS` must be 1, and `RMA`, `ATOMICS` and `TRIGGERS` off.
    const MINIMAL: bool = false;
}

/// Messages and tags alone.
#[derive(Debug)]
pub struct Messages;

impl Features for Messages {}

/// Messages and tags for one host at a time, in the least code and memory. `PEERS` must be 1.
///
/// The endpoint only answers: the host dials, and its address is the `source` of a completion. So there is no
/// [`insert`](super::Endpoint::insert), and no message to itself. Nor are there counters. Each message takes the
/// general path, which costs more instructions than that of [`Messages`].
#[derive(Debug)]
pub struct Minimal;

impl Features for Minimal {
    const MINIMAL: bool = true;
}

/// A network that firmware can sleep beside.
pub trait DeviceNetwork: Network {
    /// When, on the network's clock, there is work that no interrupt will announce.
    fn wake_time(&self) -> Option<u64>;
}

impl<B: Bus, const N: usize> DeviceNetwork for WindowNetwork<'_, B, N> {
    fn wake_time(&self) -> Option<u64> {
        WindowNetwork::wake_time(self)
    }
}

impl<B: Bus, const N: usize> DeviceNetwork for CoreNetwork<'_, B, N> {
    fn wake_time(&self) -> Option<u64> {
        CoreNetwork::wake_time(self)
    }
}

impl<A: DeviceNetwork, B: DeviceNetwork> DeviceNetwork for Beside<A, B> {
    fn wake_time(&self) -> Option<u64> {
        let (first, second) = self.parts();
        first.wake_time().into_iter().chain(second.wake_time()).min()
    }
}

impl<N: DeviceNetwork, D: Nic> DeviceNetwork for VerbsNetwork<'_, N, D> {
    fn wake_time(&self) -> Option<u64> {
        self.inner().wake_time()
    }
}

impl<B: Bus, D: Dma, const N: usize, const BUFFERS: usize> DeviceNetwork for DmaNetwork<'_, B, D, N, BUFFERS> {
    fn wake_time(&self) -> Option<u64> {
        DmaNetwork::wake_time(self)
    }
}

#[cfg(feature = "smoltcp")]
impl<D: smoltcp::phy::Device, const N: usize> DeviceNetwork for &ringfab_drivers::smoltcp::TcpStack<'_, D, N> {
    fn wake_time(&self) -> Option<u64> {
        ringfab_drivers::smoltcp::TcpStack::wake_time(self)
    }
}

pub(super) struct Firmware<N, S, F>(PhantomData<(N, S, F)>);

impl<N: Network, S: Storage, F: Features> Platform for Firmware<N, S, F> {
    type Network = N;
    type Storage = S;
    type Queue = Tray;
    type Counter = StaticCounter;
    type Events = PeerLog<F>;

    const RMA: bool = F::RMA;
    const ATOMICS: bool = F::ATOMICS;
    const AUTH: bool = F::JOB_KEY;
    const DEFERRED: bool = F::TRIGGERS;
    const METERED: bool = F::BUDGET.is_some();
    const EVENTS: bool = F::PEER_EVENTS;
    const DATAGRAMS: bool = false;
    const CONNECTIONS: bool = false;
    const DIRECT: bool = N::MOVES_MEMORY;
}

/// Holds the next completion. Those behind it wait in their operations' slots, so a queue would only cost memory.
pub(super) struct Tray(pub Option<Completion>);

impl CompletionSink for Tray {
    fn push(&mut self, completion: &Completion) -> bool {
        let has_room = self.0.is_none();
        self.0.get_or_insert(*completion);
        has_room
    }
}

pub(super) struct StaticCounter(pub &'static Counter);

impl CounterSink for StaticCounter {
    fn value(&self) -> u64 {
        self.0.value()
    }

    fn errors(&self) -> u64 {
        self.0.errors()
    }

    fn add(&mut self, amount: u64) {
        self.0.add(amount);
    }

    fn add_errors(&mut self, amount: u64) {
        self.0.add_errors(amount);
    }

    fn set(&mut self, value: u64) {
        self.0.set(value);
    }
}
