//! What lies between the engines: connections, listeners, the clock, and the hand that moves bytes.

use std::cell::{RefCell, RefMut};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;

use ringfab_core::Fault;

use super::Random;
use super::device::Device;

/// How links behave.
#[derive(Clone, Copy, Debug)]
pub struct Weather {
    /// Calls move a random part of what they could, and nothing arrives until the world is stepped.
    pub is_rough: bool,
    /// The bytes that can be on their way or unread in one direction.
    pub capacity: usize,
    /// The bytes that a link holds back until it is flushed.
    pub held_back: usize,
    /// The share of connections that are cheap to poll once their handshake is over.
    pub cheap_percent: usize,
    /// Links have a device that moves memory, from this length on.
    pub direct_from: Option<usize>,
    /// Keep every byte that is written, for [`World::recorded`].
    pub is_recorded: bool,
    pub has_mapper: bool,
}

impl Weather {
    /// Every byte arrives as soon as it is written.
    pub const CALM: Self = Self {
        is_rough: false,
        capacity: 1 << 20,
        held_back: 0,
        cheap_percent: 0,
        direct_from: None,
        is_recorded: false,
        has_mapper: false,
    };
}

/// One side of a connection. Ends `2n` and `2n + 1` face each other; a loopback end faces itself.
#[derive(Default)]
pub(super) struct End {
    pub(super) other: usize,
    pub(super) held: VecDeque<u8>,
    /// On its way to this end.
    pub(super) flying: VecDeque<u8>,
    pub(super) arrived: VecDeque<u8>,
    pub(super) dialling: Option<SocketAddr>,
    /// Where a caller's link comes from, if its address was translated.
    pub(super) origin: Option<IpAddr>,
    /// Nothing more arrives, but this end may not know yet.
    pub(super) is_cut: bool,
    pub(super) fault: Option<Fault>,
    pub(super) is_dropped: bool,
    /// The host that watches it, and its number there.
    pub(super) watch: Option<(usize, u32)>,
    /// While it is armed, whether for room too.
    pub(super) armed: Option<bool>,
    pub(super) device: Device,
    pub(super) recorded: Vec<u8>,
}

#[derive(Default)]
pub(super) struct Listener {
    pub(super) backlog: VecDeque<usize>,
    pub(super) datagrams: VecDeque<(SocketAddr, Vec<u8>)>,
    pub(super) watch: Option<(usize, u32)>,
}

pub(super) struct State {
    pub(super) weather: Weather,
    pub(super) random: Random,
    pub(super) now: u64,
    pub(super) ends: Vec<End>,
    /// The ends that have not been dropped.
    pub(super) live: Vec<usize>,
    pub(super) listeners: BTreeMap<SocketAddr, Listener>,
    pub(super) hosts: usize,
    pub(super) wild_transfers: usize,
    pub(super) movements: u64,
    /// The ends that were written to since [`World::forget_writes`].
    pub(super) written: BTreeSet<usize>,
}

/// A handle on the whole simulated network.
#[derive(Clone)]
pub struct World(Rc<RefCell<State>>);

impl World {
    pub fn new(seed: u64, weather: Weather) -> Self {
        Self(Rc::new(RefCell::new(State {
            weather,
            random: Random::new(seed),
            now: 1,
            ends: Vec::new(),
            live: Vec::new(),
            listeners: BTreeMap::new(),
            hosts: 0,
            wild_transfers: 0,
            movements: 0,
            written: BTreeSet::new(),
        })))
    }

    pub(super) fn state(&self) -> RefMut<'_, State> {
        self.0.borrow_mut()
    }

    pub fn set_weather(&self, weather: Weather) {
        self.state().weather = weather;
    }

    pub fn now(&self) -> u64 {
        self.state().now
    }

    pub fn advance(&self, nanoseconds: u64) {
        self.state().now += nanoseconds;
    }

    /// Moves something along on one end, and says whether anything was on its way.
    pub fn step(&self) -> bool {
        let state = &mut *self.state();
        let (count, first) = (state.live.len(), state.random.below(state.live.len()));
        (0..count).any(|at| state.deliver(state.live[(first + at) % count]))
    }

    /// Lets everything arrive, and says whether anything did.
    pub fn deliver_all(&self) -> bool {
        let mut has_moved = false;
        while self.step() {
            has_moved = true;
        }
        has_moved
    }

    /// How many connections have been started. They are numbered from 0, loopback ones included.
    pub fn connections(&self) -> usize {
        self.state().ends.len() / 2
    }

    /// Cuts a connection. What was on its way is lost, and each side learns of it in its own time.
    pub fn reset(&self, connection: usize) {
        for end in &mut self.state().ends[2 * connection..][..2] {
            end.is_cut = true;
        }
    }

    /// Cuts a connection that is in use, if there is one.
    pub fn reset_any(&self) {
        let state = &mut *self.state();
        if let Some(end) = state.live.get(state.random.below(state.live.len())) {
            (state.ends[*end].is_cut, state.ends[end ^ 1].is_cut) = (true, true);
        }
    }

    /// Changes a byte that is on its way or unread, if there is one.
    pub fn corrupt(&self, place: usize, change: u8) {
        let state = &mut *self.state();
        let mut queues = state.ends.iter_mut().flat_map(|end| [&mut end.arrived, &mut end.flying]);
        if let Some(queue) = queues.find(|queue| !queue.is_empty()) {
            let place = place % queue.len();
            queue[place] ^= change;
        }
    }

    /// What the dialling and the accepting side of a connection have written.
    pub fn recorded(&self, connection: usize) -> [Vec<u8>; 2] {
        [0, 1].map(|side| self.state().ends[2 * connection + side].recorded.clone())
    }

    /// Transfers that named memory which a live peer had not exposed.
    pub fn wild_transfers(&self) -> usize {
        self.state().wild_transfers
    }

    /// How often bytes have been put on their way or taken in.
    pub fn movements(&self) -> u64 {
        self.state().movements
    }

    pub fn forget_writes(&self) {
        self.state().written.clear();
    }

    /// Whether a link that was written to since then holds bytes back although it has room for them.
    pub fn holds_writes_back(&self) -> bool {
        let state = self.state();
        state.written.iter().any(|end| !state.ends[*end].held.is_empty() && state.room(*end) > 0)
    }
}

impl State {
    /// Returns the first end of a new connection.
    pub(super) fn connect(&mut self, to: Option<SocketAddr>) -> usize {
        let first = self.ends.len();
        self.ends.push(End { other: first + usize::from(to.is_some()), dialling: to, ..End::default() });
        self.ends.push(End { other: first, ..End::default() });
        self.live.push(first);
        self.hurry(first);
        first
    }

    /// In calm weather, nothing waits for a step.
    pub(super) fn hurry(&mut self, end: usize) {
        while !self.weather.is_rough && !self.ends[end].is_dropped && self.deliver(end) {}
    }

    /// All of `most`, or in rough weather often less, but at least one.
    pub(super) fn portion(&mut self, most: usize) -> usize {
        match if self.weather.is_rough && most > 1 { self.random.below(8) } else { 7 } {
            0 => 1 + self.random.below(most.min(24)),
            1 | 2 => 1 + self.random.below(most),
            _ => most,
        }
    }

    pub(super) fn room(&self, end: usize) -> usize {
        let (own, other) = (&self.ends[end], &self.ends[self.ends[end].other]);
        if own.dialling.is_some() || own.fault.is_some() || own.device.is_full() {
            return 0;
        }
        self.weather.capacity.saturating_sub(other.flying.len() + other.arrived.len())
    }

    pub(super) fn has_work(&self, end: usize, wants_room: bool) -> bool {
        let own = &self.ends[end];
        !own.arrived.is_empty()
            || own.fault.is_some()
            || own.device.has_finished()
            || (wants_room && self.room(end) > 0)
    }

    pub(super) fn close(&mut self, end: usize) {
        let own = &mut self.ends[end];
        // As in TCP, closing with unread input resets the connection.
        let (other, is_reset) = (own.other, !own.arrived.is_empty());
        *own = End { other, is_dropped: true, recorded: std::mem::take(&mut own.recorded), ..End::default() };
        self.live.retain(|live| *live != end);
        self.ends[other].is_cut |= is_reset;
        self.hurry(other);
    }

    fn deliver(&mut self, end: usize) -> bool {
        let (own, other) = (&self.ends[end], self.ends[end].other);
        if own.fault.is_some() {
            return false;
        }
        if let Some(to) = self.ends[end].dialling.take() {
            match self.listeners.get_mut(&to) {
                Some(listener) => {
                    listener.backlog.push_back(other);
                    self.live.push(other);
                }
                None => self.ends[end].fault = Some(Fault::Refused),
            }
            return true;
        }
        let own = &self.ends[end];
        if own.is_cut || (own.flying.is_empty() && self.ends[other].is_dropped) {
            self.ends[end].fault = Some(Fault::Reset);
            return true;
        }
        if own.device.has_started() && (own.flying.is_empty() || self.random.one_in(2)) {
            self.run_transfer(end);
            return true;
        }
        let count = self.portion(self.ends[end].flying.len());
        let own = &mut self.ends[end];
        move_bytes(&mut own.flying, &mut own.arrived, count);
        count > 0
    }
}

pub(super) fn move_bytes(from: &mut VecDeque<u8>, to: &mut VecDeque<u8>, count: usize) {
    let (first, second) = from.as_slices();
    to.extend(&first[..count.min(first.len())]);
    to.extend(&second[..count.saturating_sub(first.len())]);
    from.drain(..count);
}
