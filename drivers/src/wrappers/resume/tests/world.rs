//! What lies between the two sides. It wakes a side only as the link contract demands, so a lost wake-up is a stall.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use fastrand::Rng;
use ringfab_core::Fault;
use ringfab_core::link::{Inbound, Link, Token, Transport};
use ringfab_std::sys::{Event, monotonic};

use crate::os::{Poller, Watcher, lock};
use crate::queue::prefix;
use crate::wrappers::resume::{Redial, Redialled, Resumable, Store, Terms};
use crate::wrappers::{Inner, Watched};

pub(super) const TIMEOUT: Duration = Duration::from_secs(30);

/// What comes of a side's dials.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Route {
    Open,
    Unreachable,
    /// The other host takes the connection, and the other side does not answer.
    Unanswered,
}

/// Ends `2n` and `2n + 1` face each other, and belong to sides 0 and 1.
#[derive(Default)]
struct End {
    /// On its way to this end.
    flying: VecDeque<u8>,
    arrived: VecDeque<u8>,
    /// So many more bytes arrive before the connection is cut.
    fuse: Option<usize>,
    is_cut: bool,
    has_failed: bool,
    is_dropped: bool,
    /// While it is armed, whether for room too.
    armed: Option<bool>,
}

pub(super) struct State {
    pub(super) random: Rng,
    pub(super) routes: [Route; 2],
    /// The bytes that can be on their way or unread in one direction.
    pub(super) capacity: usize,
    /// Each new connection is cut within so many bytes, while there are any cuts left.
    pub(super) fuse: usize,
    pub(super) cuts_left: usize,
    /// Writes that a connection has taken.
    pub(super) writes: usize,
    pub(super) dials: usize,
    pub(super) is_rough: bool,
    pub(super) is_relayed: bool,
    now: Duration,
    ends: Vec<End>,
    is_dialling: [bool; 2],
    is_gone: [bool; 2],
    /// The ends that a side has yet to be given, and the failures that it has yet to be told of.
    news: [VecDeque<Result<usize, Redialled>>; 2],
}

#[derive(Clone)]
pub(super) struct World(Arc<Mutex<State>>);

impl State {
    fn portion(&mut self, most: usize) -> usize {
        match if self.is_rough && most > 1 { self.random.u8(..8) } else { 7 } {
            0 => self.random.usize(1..=most.min(12)),
            1 | 2 => self.random.usize(1..=most),
            _ => most,
        }
    }

    fn connect(&mut self) -> usize {
        let (first, mut ends) = (self.ends.len(), [End::default(), End::default()]);
        if self.cuts_left > 0 {
            self.cuts_left -= 1;
            // A third of the cuts hit the resumption itself.
            let most = if self.random.u8(..3) == 0 { 24 } else { self.fuse };
            ends[self.random.usize(..2)].fuse = Some(self.random.usize(..most));
        }
        self.ends.extend(ends);
        first
    }

    fn cut(&mut self, end: usize) {
        (self.ends[end].is_cut, self.ends[end ^ 1].is_cut) = (true, true);
    }

    fn room(&self, end: usize) -> usize {
        let other = &self.ends[end ^ 1];
        if self.ends[end].has_failed {
            0
        } else {
            self.capacity.saturating_sub(other.flying.len() + other.arrived.len())
        }
    }

    fn has_work(&self, end: usize, wants_room: bool) -> bool {
        !self.ends[end].arrived.is_empty() || self.ends[end].has_failed || (wants_room && self.room(end) > 0)
    }

    fn deliver(&mut self, end: usize) -> bool {
        let (count, is_alone) = (self.portion(self.ends[end].flying.len()), self.ends[end ^ 1].is_dropped);
        let own = &mut self.ends[end];
        if own.is_cut || (is_alone && count == 0) {
            own.has_failed = true;
            return true;
        }
        let part = own.fuse.map_or(count, |fuse| fuse.min(count));
        own.arrived.extend(own.flying.drain(..part));
        own.fuse = own.fuse.map(|fuse| fuse - part);
        if part < count {
            self.cut(end);
        }
        count > 0
    }

    fn end_dial(&mut self, side: usize) -> bool {
        if !self.is_dialling[side] || self.routes[side] == Route::Unanswered {
            return false;
        }
        self.is_dialling[side] = false;
        match self.routes[side] {
            Route::Open if self.is_gone[1 - side] => self.news[side].push_back(Err(Redialled::Gone)),
            Route::Open => {
                let first = self.connect();
                (0..2).for_each(|side| self.news[side].push_back(Ok(first + side)));
            }
            _ => self.news[side].push_back(Err(Redialled::Unreachable)),
        }
        true
    }
}

impl World {
    pub(super) fn new(seed: u64) -> Self {
        Self(Arc::new(Mutex::new(State {
            random: Rng::with_seed(seed),
            routes: [Route::Open; 2],
            capacity: 1 << 20,
            fuse: 1,
            cuts_left: 0,
            writes: 0,
            dials: 0,
            is_rough: false,
            is_relayed: false,
            // So far ahead that no real alarm rings.
            now: monotonic() + Duration::from_secs(1 << 20),
            ends: Vec::new(),
            is_dialling: [false; 2],
            is_gone: [false; 2],
            news: Default::default(),
        })))
    }

    /// One in which calls move random parts, connections are cut at random bytes, and one side may be unable to dial.
    pub(super) fn rough(seed: u64, bytes: usize) -> Self {
        let world = Self::new(seed);
        let mut state = world.state();
        let random = &mut state.random;
        let (cuts, closed) = (random.usize(1..40), [Route::Open, Route::Unreachable][random.usize(..2)]);
        let (side, capacity) = (random.usize(..2), [50, 3000, 100_000, 1 << 20][random.usize(..4)].max(bytes / 300));
        (state.routes[side], state.capacity, state.is_rough) = (closed, capacity, true);
        (state.cuts_left, state.fuse) = (cuts, 1 + 2 * bytes / cuts);
        state.is_relayed = seed % 5 == 4;
        drop(state);
        world
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.0)
    }

    pub(super) fn below(&self, end: usize) -> usize {
        self.state().random.usize(..end)
    }

    pub(super) fn now(&self) -> Duration {
        self.state().now
    }

    pub(super) fn advance(&self, time: Duration) {
        self.state().now += time;
    }

    /// The two sides, each of which may keep `allowed` bytes.
    pub(super) fn sides(&self, allowed: usize) -> [(Resumable, Host); 2] {
        let first = self.state().connect();
        [0, 1].map(|side| {
            let (store, poller) = (Arc::<Store>::default(), Poller::new().unwrap());
            store.renew(|_| allowed);
            let is_relayed = self.state().is_relayed;
            let terms = Terms { is_relayed, timeout: TIMEOUT, peer: ([127, 0, 0, 1], 1).into() };
            let mut link =
                Resumable::new(self.pipe(first + side), Box::new(Dialler(self.clone(), side)), terms, &store);
            link.watch(&poller.watcher(Token::Link(0))).unwrap();
            (link, Host { world: self.clone(), side, store, poller, events: vec![Event::EMPTY; 4] })
        })
    }

    fn pipe(&self, end: usize) -> Inner {
        Box::new(Pipe { world: self.clone(), end, fetched: VecDeque::new() })
    }

    /// Cuts every connection. What was on its way is lost, and each side learns of it in its own time.
    pub(super) fn reset(&self) {
        self.state().ends.iter_mut().for_each(|end| end.is_cut = true);
    }

    /// Moves one thing along, and says whether there was any.
    pub(super) fn step(&self) -> bool {
        let state = &mut *self.state();
        let count = state.ends.len() + 2;
        let first = state.random.usize(..count);
        (first..count).chain(0..first).any(|at| match at.checked_sub(2) {
            Some(end) => !state.ends[end].has_failed && !state.ends[end].is_dropped && state.deliver(end),
            None => state.end_dial(at),
        })
    }
}

/// What a side's network would do for it.
pub(super) struct Host {
    pub(super) world: World,
    side: usize,
    pub(super) store: Arc<Store>,
    poller: Arc<Poller>,
    events: Vec<Event>,
}

impl Host {
    /// Whether the link's token is reported, but for alarms.
    pub(super) fn take_report(&mut self) -> bool {
        let (mut posts, state) = (Vec::new(), &mut *self.world.state());
        self.poller.collect(&mut self.events, &mut posts);
        let mut is_reported = !posts.is_empty() || !state.news[self.side].is_empty();
        for end in (self.side..state.ends.len()).step_by(2) {
            if state.ends[end].armed.is_some_and(|wants_room| state.has_work(end, wants_room)) {
                (state.ends[end].armed, is_reported) = (None, true);
            }
        }
        is_reported
    }

    /// The bytes that the link has of the store.
    pub(super) fn charge(&self, allowed: usize) -> usize {
        let mut charge = 0;
        self.store.renew(|taken| {
            charge = taken;
            allowed
        });
        charge
    }
}

struct Dialler(World, usize);

impl Redial for Dialler {
    fn watch(&mut self, _: &Watcher) -> io::Result<()> {
        Ok(())
    }

    fn unwatch(&mut self) {}

    fn dial(&mut self, _: bool) {
        let state = &mut *self.0.state();
        (state.is_dialling[self.1], state.dials) = (true, state.dials + 1);
    }

    fn cancel(&mut self) {
        self.0.state().is_dialling[self.1] = false;
    }

    fn is_waiting_for_peer(&self) -> bool {
        self.0.state().routes[self.1] == Route::Unanswered
    }

    fn next(&mut self) -> Option<Redialled> {
        let news = self.0.state().news[self.1].pop_front()?;
        Some(news.map_or_else(|failure| failure, |end| Redialled::Joined(self.0.pipe(end))))
    }

    fn now(&self) -> Duration {
        self.0.now()
    }
}

impl Drop for Dialler {
    fn drop(&mut self) {
        let state = &mut *self.0.state();
        (state.is_gone[self.1], state.is_dialling[self.1]) = (true, false);
        std::mem::take(&mut state.news[self.1]).into_iter().flatten().for_each(|end| state.ends[end].is_dropped = true);
    }
}

struct Pipe {
    world: World,
    end: usize,
    fetched: VecDeque<u8>,
}

impl Watched for Pipe {
    fn watch(&mut self, _: &Watcher) -> io::Result<()> {
        Ok(())
    }

    fn unwatch(&mut self) {}
}

impl Link for Pipe {
    fn transport(&self) -> Transport {
        Transport::Tcp
    }

    fn is_costly(&self) -> bool {
        true
    }

    fn write_whole(&mut self, head: &[u8], body: &[u8]) -> bool {
        let (len, mut state) = (head.len() + body.len(), self.world.state());
        let is_taken = len <= state.room(self.end) && state.portion(len) == len;
        if is_taken {
            state.writes += 1;
            state.ends[self.end ^ 1].flying.extend([head, body].concat());
        }
        is_taken
    }

    fn write(&mut self, head: &[u8], body: &[u8]) -> usize {
        let state = &mut *self.world.state();
        let count = state.portion(state.room(self.end).min(head.len() + body.len()));
        let (head, body) = prefix(head, body, count);
        state.writes += usize::from(count > 0);
        state.ends[self.end ^ 1].flying.extend([head, body].concat());
        count
    }

    fn has_hung_up(&mut self) -> bool {
        self.world.state().ends[self.end].has_failed
    }

    fn flush(&mut self) -> bool {
        true
    }

    fn fetch(&mut self) -> Result<(), Fault> {
        let state = &mut *self.world.state();
        if self.fetched.is_empty() {
            let mut bytes = vec![0; state.portion(state.ends[self.end].arrived.len())];
            state.ends[self.end].arrived.read_exact(&mut bytes).unwrap();
            self.fetched = bytes.into();
        }
        if self.fetched.is_empty() && state.ends[self.end].has_failed { Err(Fault::Reset) } else { Ok(()) }
    }

    fn input(&mut self) -> Inbound<'_> {
        Inbound::new(self.fetched.as_slices().0)
    }

    fn consume(&mut self, count: usize) {
        self.fetched.drain(..count);
        self.world.state().ends[self.end].armed = None;
    }

    fn read(&mut self, into: &mut [u8]) -> Result<usize, Fault> {
        self.fetch()?;
        let count = self.input().copy_to(into);
        if count > 0 {
            self.consume(count);
        }
        Ok(count)
    }

    fn arm(&mut self, wants_room: bool) -> bool {
        let state = &mut *self.world.state();
        let is_idle = self.fetched.is_empty() && !state.has_work(self.end, wants_room);
        state.ends[self.end].armed = is_idle.then_some(wants_room);
        is_idle
    }

    fn undelivered(&mut self) -> Option<usize> {
        Some(self.world.state().ends[self.end ^ 1].flying.len())
    }
}

impl Drop for Pipe {
    fn drop(&mut self) {
        let own = &mut self.world.state().ends[self.end];
        (own.is_dropped, own.armed) = (true, None);
    }
}
