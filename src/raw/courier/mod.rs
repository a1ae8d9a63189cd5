//! The one thread of a process that sends what its domains owe: gathered bursts, injects that had to wait, and
//! what endpoints have left that were dropped on an executor. It also keeps a [vigil] over links that resume.
//!
//! A domain notes in its [`Account`] since when it has owed something. The thread ticks while any does, and for a
//! little longer, and enters only a domain whose debt is overdue. Locks are taken in the order [`ROUND`], a
//! domain's, [`REGISTRY`].

mod closes;
mod process;
mod vigil;

use std::mem::take;
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;
use std::{io, thread};

use ringfab_core::{Signal, log};
use ringfab_std::FdSignal;
use ringfab_std::sys::{Interest, PollFd, monotonic, poll};

use self::closes::Close;
pub(super) use self::closes::{close, is_at_hand, let_close};
use self::vigil::Vigil;
use super::lock::hold;
use super::progress_thread::with_signals_blocked;
use super::shared::{Shared, State};

/// With [`OVERDUE`] and the kernel's timer slack, it stays under a millisecond.
const TICK: Duration = Duration::from_micros(500);
/// A younger debt is left to the owner.
const OVERDUE: Duration = Duration::from_micros(200);
/// The thread sleeps after this many ticks with no new debt.
const QUIET_TICKS: u32 = 8;

static REGISTRY: Mutex<Registry> = Mutex::new(Registry::EMPTY);
/// Held while the thread is inside any domain, so that a fork copies none half changed.
static ROUND: Mutex<()> = Mutex::new(());

/// The domains that have endpoints, and the state of the thread.
struct Registry {
    accounts: Vec<Arc<Account>>,
    /// The closes that the thread has yet to take over, and the ports of all that have not ended.
    closes: Vec<Close>,
    unclosed: Vec<u16>,
    /// Moves whenever a close makes a step.
    steps: u64,
    /// Wakes the thread, once there is one.
    signal: Option<FdSignal>,
    was_called: bool,
    is_asleep: bool,
    has_warned: bool,
    /// How many forks lie between the first process and this one.
    forks: u64,
}

/// What the thread knows of a domain without entering it.
pub(super) struct Account {
    domain: Weak<Shared>,
    /// Its links resume.
    resumes: bool,
    /// In nanoseconds, or 0 for no debt. Relaxed: it is stored inside the domain, and [`REGISTRY`] shows a new debt
    /// to the thread.
    owes_since: AtomicU64,
    /// One more than the `forks` of the registry that lists it, or 0. Relaxed: it is used under [`REGISTRY`].
    listed_in: AtomicU64,
}

impl Registry {
    const EMPTY: Self = Self {
        accounts: Vec::new(),
        closes: Vec::new(),
        unclosed: Vec::new(),
        steps: 0,
        signal: None,
        was_called: false,
        is_asleep: false,
        has_warned: false,
        forks: 0,
    };

    fn list(&mut self, account: &Arc<Account>) {
        if account.listed_in.load(Relaxed) != self.forks + 1 {
            account.listed_in.store(self.forks + 1, Relaxed);
            self.accounts.push(account.clone());
        }
    }

    /// The thread ticks when this returns.
    fn call(&mut self) -> io::Result<()> {
        self.was_called = true;
        match &self.signal {
            Some(signal) if take(&mut self.is_asleep) => signal.raise(),
            Some(_) => {}
            None => {
                let signal = FdSignal::new()?;
                let courier = Courier {
                    signal: signal.clone(),
                    accounts: Vec::new(),
                    stalled: Vec::new(),
                    closes: Vec::new(),
                    vigil: Vigil::default(),
                };
                with_signals_blocked(|| thread::Builder::new().name("ringfab-courier".into()).spawn(|| courier.run()))?;
                self.signal = Some(signal);
            }
        }
        Ok(())
    }

    fn domains(&self) -> Vec<Arc<Shared>> {
        self.accounts.iter().filter_map(|account| account.domain.upgrade()).collect()
    }
}

/// This process's domains that have endpoints.
pub(super) fn domains() -> Vec<Arc<Shared>> {
    hold(&REGISTRY).domains()
}

impl Account {
    pub(super) fn new(domain: Weak<Shared>, resumes: bool) -> Arc<Self> {
        process::watch_forks_and_exit();
        Arc::new(Self { domain, resumes, owes_since: AtomicU64::new(0), listed_in: AtomicU64::new(0) })
    }

    /// The domain has an endpoint.
    pub(super) fn open(self: &Arc<Self>) {
        let mut registry = hold(&REGISTRY);
        registry.list(self);
        if self.resumes
            && let Err(error) = registry.call()
        {
            drop(registry);
            log::warn!("cannot start the courier thread ({error}): a link needs progress to resume");
        }
    }

    /// Whether this process opened an endpoint of the domain, or has taken it over.
    pub(super) fn is_listed(&self) -> bool {
        let registry = hold(&REGISTRY);
        self.listed_in.load(Relaxed) == registry.forks + 1
    }

    /// The domain has no endpoint left.
    pub(super) fn close(self: &Arc<Self>) {
        let mut registry = hold(&REGISTRY);
        registry.accounts.retain(|account| !Arc::ptr_eq(account, self));
        self.listed_in.store(0, Relaxed);
        // A thread that sleeps on the domain's descriptor must let go of it.
        if self.owes_since.swap(0, Relaxed) != 0 || self.resumes {
            registry.signal.iter().for_each(FdSignal::raise);
        }
    }

    /// Notes whether the domain owes anything. `false` if it does, and there is no thread to see to it.
    pub(super) fn note(self: &Arc<Self>, owes: bool) -> bool {
        if !owes {
            self.owes_since.store(0, Relaxed);
        } else if self.owes_since.load(Relaxed) == 0 {
            self.owes_since.store(monotonic().as_nanos() as u64, Relaxed);
            let mut registry = hold(&REGISTRY);
            // A forked child that sends on a domain of its parent's has taken it over.
            registry.list(self);
            if let Err(error) = registry.call() {
                self.owes_since.store(0, Relaxed);
                if !std::mem::replace(&mut registry.has_warned, true) {
                    drop(registry);
                    log::warn!("cannot start the courier thread ({error}): injects that have to wait need progress");
                }
                return false;
            }
        }
        true
    }
}

struct Courier {
    signal: FdSignal,
    /// A copy of the registry's.
    accounts: Vec<Arc<Account>>,
    /// The domains that wait for a peer. They are armed, and raise `signal` when they no longer are.
    stalled: Vec<Arc<Shared>>,
    closes: Vec<Close>,
    vigil: Vigil,
}

/// What is left after a visit.
enum Debt {
    Paid,
    Stalled,
    Moving,
}

impl Courier {
    fn run(mut self) {
        process::mark_courier();
        let mut quiet_ticks = 0;
        loop {
            thread::sleep(TICK);
            if quiet_ticks == QUIET_TICKS {
                self.signal.clear();
            }
            let mut registry = hold(&REGISTRY);
            let was_called = take(&mut registry.was_called);
            let may_sleep = !was_called && quiet_ticks == QUIET_TICKS;
            quiet_ticks = if was_called { 0 } else { QUIET_TICKS.min(quiet_ticks + 1) };
            registry.is_asleep = may_sleep;
            self.accounts.clone_from(&registry.accounts);
            self.closes.append(&mut registry.closes);
            drop(registry);
            closes::step_all(&mut self.closes);
            if self.make_round() && may_sleep && self.closes.is_empty() {
                self.sleep();
            }
            self.stalled.clear();
            self.vigil.let_go();
        }
    }

    /// Says whether nothing needs another tick.
    fn make_round(&mut self) -> bool {
        let (_round, now, mut is_settled) = (hold(&ROUND), monotonic(), true);
        self.vigil.keep(&self.accounts);
        for account in self.accounts.drain(..) {
            let since = Duration::from_nanos(account.owes_since.load(Relaxed));
            if since.is_zero() {
                continue;
            }
            if now < since + OVERDUE {
                is_settled = false;
            } else if let Some(domain) = account.domain.upgrade() {
                match domain.visit(|state| pay(state, &self.signal)) {
                    Some(Debt::Paid) => {}
                    Some(Debt::Stalled) => self.stalled.push(domain),
                    Some(Debt::Moving) | None => is_settled = false,
                }
            }
        }
        is_settled
    }

    fn sleep(&self) {
        let (quiet, time) = (self.vigil.quiet_domains(), self.vigil.next_look());
        if self.stalled.is_empty() && quiet.is_empty() && time.is_none() {
            return self.signal.sleep(None);
        }
        let fds = self.stalled.iter().chain(quiet).map(|domain| domain.as_fd()).chain([self.signal.as_fd()]);
        // It fails only for lack of memory, and the next tick tries again.
        _ = poll(&mut fds.map(|fd| PollFd::new(fd, Interest::READ)).collect::<Vec<_>>(), time);
    }
}

fn pay(state: &mut State, signal: &FdSignal) -> Debt {
    state.engine.flush();
    if !state.report_debts() {
        return Debt::Paid;
    }
    state.drive();
    let is_armed = state.arm(signal);
    match state.report_debts() {
        false => Debt::Paid,
        true if is_armed => Debt::Stalled,
        true => Debt::Moving,
    }
}
