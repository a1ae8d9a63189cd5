//! One engine with its network, and the rule that keeps its sleepers from missing a wake-up.
//!
//! A sleeper arms the engine and leaves its signal with it. Whichever call then undoes the arming, by
//! taking input or by holding output back, raises every such signal on its way out. Threads that block take turns, so
//! of those it raises only the one whose turn it is. A call that leaves something unsent
//! tells the [courier](super::courier) in the same way.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::hint::cold_path;
use std::net::SocketAddr;
use std::ops::{Deref, DerefMut};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::task::Waker;
use std::time::Instant;

use ringfab_drivers::HostNetwork;
use ringfab_providers::hooks::{Activity, Object, ObjectKind};
use ringfab_providers::{CounterId, EndpointId, Engine};
use ringfab_std::wait::{Rota, SignalCache, Source};
use ringfab_std::{FdSignal, WeakSignal};

use super::Error;
use super::backlog::Backlog;
use super::courier::Account;
use super::expiry::Expiry;
use super::hooked::{Hooks, new_object};
use super::lock::{BiasedLock, Guard};
use super::platform::Host;
use super::room::{RoomWatch, Way};
use super::settings::Resolved;
use super::vector::Mirror;

/// A reader that has found nothing this many times in a row lets other threads have the CPU...
const IDLE_POLLS_BEFORE_YIELD: u32 = 512;
/// ...and again after each this many.
const IDLE_POLLS_BETWEEN_YIELDS: u32 = 128;
/// The most rounds of progress that a close or the courier makes before it looks up.
const ROUNDS_PER_DRIVE: usize = 32;

pub(crate) struct State {
    pub(super) engine: Engine<Host>,
    /// Posts must go past hooks or named address vectors.
    pub(super) needs_slow_path: bool,
    pub(super) mirrors: Vec<Mirror>,
    pub(super) closed_counters: VecDeque<CounterId>,
    sleepers: Vec<WeakSignal>,
    rota: Rota,
    pub(super) room: RoomWatch,
    expiry: Expiry,
    /// There may be sleepers, deadlines, or a watch for room: one test on every way out.
    is_watched: bool,
    idle_polls: u32,
    pub(super) backlog: Backlog,
    endpoints: usize,
    account: Arc<Account>,
}

pub(super) struct Shared {
    state: BiasedLock<State>,
    /// Relaxed: a call that the user has ordered after a change sees it.
    has_endpoints: AtomicBool,
    /// A thread or a task drives it. Relaxed: it is set before any other handle exists.
    is_driven: AtomicBool,
    /// One of its futures has been polled. Relaxed: it publishes nothing.
    pub(super) has_async_use: AtomicBool,
    pub(super) hooks: Option<Arc<Hooks>>,
    pub(super) settings: Resolved,
    pub(super) signals: SignalCache,
    pub(super) object: Object,
    /// Set in the engine that a listener has to itself.
    pub(super) listening_at: OnceLock<SocketAddr>,
    network_fd: OwnedFd,
}

impl Shared {
    pub(super) fn new(settings: Resolved, hooks: Option<Hooks>) -> Result<Arc<Self>, Error> {
        Self::with_lock(settings, hooks, BiasedLock::new)
    }

    /// # Safety
    /// Until `start_locking` has returned, no two threads may `enter` at once.
    pub(super) unsafe fn unlocked(settings: Resolved, hooks: Option<Hooks>) -> Result<Arc<Self>, Error> {
        // SAFETY: the caller makes the same promise.
        Self::with_lock(settings, hooks, |state| unsafe { BiasedLock::for_turns(state) })
    }

    fn with_lock(
        settings: Resolved,
        hooks: Option<Hooks>,
        lock: impl FnOnce(State) -> BiasedLock<State>,
    ) -> Result<Arc<Self>, Error> {
        let network = HostNetwork::new(settings.network.clone())?;
        let network_fd = network.as_fd().try_clone_to_owned()?;
        let engine = Engine::new(network, settings.limits);
        Ok(Arc::new_cyclic(|shared| Self {
            state: lock(State {
                engine,
                needs_slow_path: hooks.is_some(),
                mirrors: Vec::new(),
                closed_counters: VecDeque::new(),
                sleepers: Vec::new(),
                rota: Rota::default(),
                room: RoomWatch::default(),
                expiry: Expiry::default(),
                is_watched: false,
                idle_polls: 0,
                backlog: Backlog::default(),
                endpoints: 0,
                account: Account::new(shared.clone(), settings.network.resumes()),
            }),
            has_endpoints: AtomicBool::new(false),
            is_driven: AtomicBool::new(false),
            has_async_use: AtomicBool::new(false),
            hooks: hooks.map(Arc::new),
            settings,
            signals: SignalCache::default(),
            object: new_object(ObjectKind::Domain),
            listening_at: OnceLock::new(),
            network_fd,
        }))
    }

    #[inline]
    pub(super) fn enter(&self) -> Inside<'_> {
        Inside(self.state.enter())
    }

    /// Runs `work` inside, from any thread, whoever owns the domain. `None` if another stays inside too long.
    pub(super) fn visit<R>(&self, work: impl FnOnce(&mut State) -> R) -> Option<R> {
        self.state.visit(|state| {
            let result = work(state);
            state.leave();
            result
        })
    }

    pub(super) fn start_locking(&self) {
        self.state.start_locking();
    }

    #[inline]
    pub(super) fn is_driven(&self) -> bool {
        self.is_driven.load(Relaxed)
    }

    pub(super) fn set_driven(&self, is_driven: bool) {
        self.is_driven.store(is_driven, Relaxed);
    }

    #[inline]
    pub(super) fn note_async_use(&self) {
        if !self.has_async_use.load(Relaxed) {
            self.has_async_use.store(true, Relaxed);
        }
    }

    #[inline]
    pub(super) fn observe(&self, activity: &Activity<'_>) {
        if let Some(hooks) = &self.hooks {
            hooks.observe(activity);
        }
    }

    /// Moves what can be moved, and says whether anything could.
    #[inline]
    pub(super) fn progress(&self) -> bool {
        self.has_endpoints.load(Relaxed) && self.enter().progress()
    }

    /// Progress for a reader that may be in a busy loop. `look` says whether the reader got anything;
    /// the result, whether anything moved.
    #[inline]
    pub(super) fn poll<R>(&self, look: impl FnOnce() -> (R, bool)) -> (R, bool) {
        if !self.has_endpoints.load(Relaxed) {
            return (look().0, false);
        }
        let mut inside = self.enter();
        let moved = inside.progress();
        let (result, found) = look();
        inside.leave_poll(moved || found);
        (result, moved)
    }

    pub(super) fn count_endpoint(&self, inside: &mut State) {
        inside.endpoints += 1;
        inside.account.open();
        self.has_endpoints.store(true, Relaxed);
    }

    pub(super) fn close_endpoint(&self, endpoint: EndpointId) {
        let mut inside = self.enter();
        let closed = inside.engine.close_endpoint(endpoint);
        debug_assert_eq!(closed, Ok(()));
        inside.endpoints -= 1;
        self.has_endpoints.store(inside.endpoints > 0, Relaxed);
        if inside.endpoints == 0 {
            inside.account.close();
        }
    }
}

impl Source for Shared {
    /// This drives progress, so the caller must look at its object afterwards. It also passes through
    /// the domain's lock, which a queue's pushes have in place of a fence.
    fn arm(&self, signal: &FdSignal) -> bool {
        self.enter().arm(signal)
    }

    fn with_rota<R>(&self, user: impl FnOnce(&mut Rota, &mut dyn FnMut() -> bool) -> R) -> Option<R> {
        let State { engine, mirrors, rota, is_watched, .. } = &mut *self.enter();
        // The way out corrects it.
        *is_watched = true;
        Some(user(rota, &mut || {
            catch_up(mirrors, engine);
            engine.arm()
        }))
    }
}

impl AsFd for Shared {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.network_fd.as_fd()
    }
}

impl std::fmt::Debug for Shared {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{}", self.object)
    }
}

fn catch_up(mirrors: &mut [Mirror], engine: &mut Engine<Host>) {
    for mirror in mirrors {
        // The vector's own calls report the error.
        _ = mirror.catch_up(engine);
    }
}

impl State {
    #[inline(never)]
    pub(super) fn progress(&mut self) -> bool {
        self.progress_inline()
    }

    /// For the one caller that is worth a copy of it: the read of a queue.
    #[inline(always)]
    pub(super) fn progress_inline(&mut self) -> bool {
        if !self.mirrors.is_empty() {
            cold_path();
            self.catch_up();
        }
        self.engine.progress()
    }

    /// Takes over what other processes did to named address vectors.
    #[inline(never)]
    pub(super) fn catch_up(&mut self) {
        catch_up(&mut self.mirrors, &mut self.engine);
    }

    /// Progress for a caller that comes seldom: it asks the system, and goes on for a while if anything moves.
    pub(super) fn drive(&mut self) -> bool {
        self.engine.network_mut().expect_work();
        (0..ROUNDS_PER_DRIVE).take_while(|_| self.progress()).count() > 0
    }

    /// Whether a forked child must close its copy without a word, and without waiting.
    pub(super) fn is_parents(&self) -> bool {
        self.engine.network().has_parents_device() && !self.account.is_listed()
    }

    /// Tends the links that resume, and says whether any needs more of that.
    pub(super) fn is_resuming(&mut self) -> bool {
        self.engine.network().settings().resumes() && self.engine.tend()
    }

    /// Arms the engine, and has whoever undoes that raise `signal`. `false` if there is more to do first.
    pub(super) fn arm(&mut self, signal: &FdSignal) -> bool {
        self.sleepers.retain(|known| known.upgrade().is_some_and(|known| known != *signal));
        self.catch_up();
        let armed = self.engine.arm();
        if armed {
            self.sleepers.push(signal.downgrade());
            self.is_watched = true;
        }
        armed
    }

    /// Tells the courier, and the caller, whether the engine owes anything.
    pub(super) fn report_debts(&mut self) -> bool {
        let owes = self.engine.owes();
        if !self.account.note(owes) {
            self.engine.flush();
        }
        owes
    }

    /// Cancels an operation that nobody waits for if it still can be, or discards the message that it gave back.
    pub(crate) fn give_up(&mut self, receiver: ringfab_providers::Receiver, context: u64) {
        _ = self.engine.cancel(receiver, context) || self.engine.discard_abandoned(receiver, context);
    }

    /// Ends an operation now, unless it has ended. Either way its memory is free on return.
    pub(crate) fn expire(&mut self, receiver: ringfab_providers::Receiver, context: u64) {
        self.expiry.expire(&mut self.engine, receiver, context);
        self.is_watched = true;
    }

    /// Has an operation [expire](Self::expire) at `deadline`. No other may ever have its context.
    pub(crate) fn expire_at(&mut self, deadline: Instant, receiver: ringfab_providers::Receiver, context: u64) {
        self.expiry.set(&mut self.engine, deadline, receiver, context);
        self.is_watched = true;
    }

    /// Has those who [await room](Self::await_room) woken at `time` at the latest.
    pub(crate) fn wake_by(&mut self, time: Instant) {
        self.engine.wake_within(time.saturating_duration_since(Instant::now()));
    }

    /// Has the next call that may have made room for a post wake `waker`.
    pub(crate) fn await_room(&mut self, waker: Waker) {
        self.room.set(&self.engine, waker);
        self.is_watched = true;
    }

    /// Whether a post on this way is sure to be refused.
    pub(crate) fn is_jammed(&mut self, way: Way) -> bool {
        way.is_jammed(&mut self.engine)
    }

    /// Has the call that ends the jam on this way wake `waker`, and no other.
    pub(crate) fn await_way(&mut self, way: Way, waker: Waker) {
        self.room.set_for(way, waker);
        self.is_watched = true;
    }

    #[inline(always)]
    fn leave(&mut self) {
        if self.is_watched | self.engine.has_news_of_debts() {
            self.tell_others();
        }
    }

    #[cold]
    fn tell_others(&mut self) {
        if self.expiry.is_set() {
            self.expiry.check(&mut self.engine);
        }
        if self.engine.has_news_of_debts() {
            self.report_debts();
        }
        if !self.engine.is_armed() {
            self.sleepers.drain(..).filter_map(|signal| signal.upgrade()).for_each(|signal| signal.raise());
            self.rota.disarm();
        }
        self.room.check(&mut self.engine);
        self.is_watched =
            !self.sleepers.is_empty() || self.rota.is_relied_on() || self.room.is_set() || self.expiry.is_set();
    }
}

/// The right to use the engine.
pub(crate) struct Inside<'a>(Guard<'a, State>);

impl Inside<'_> {
    /// Leaves, and gives way now and then if polls have long been in vain: the peer that this
    /// thread waits for may need its CPU.
    #[inline(always)]
    pub(super) fn leave_poll(mut self, was_useful: bool) {
        self.idle_polls = if was_useful { 0 } else { self.idle_polls + 1 };
        if self.idle_polls == IDLE_POLLS_BEFORE_YIELD {
            self.idle_polls -= IDLE_POLLS_BETWEEN_YIELDS;
            cold_path();
            drop(self);
            std::thread::yield_now();
        }
    }
}

impl Deref for Inside<'_> {
    type Target = State;

    #[inline]
    fn deref(&self) -> &State {
        &self.0
    }
}

impl DerefMut for Inside<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut State {
        &mut self.0
    }
}

impl Drop for Inside<'_> {
    #[inline]
    fn drop(&mut self) {
        self.leave();
    }
}
