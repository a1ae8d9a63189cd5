//! Watching over domains whose links resume, so that a broken connection is replaced while their owner computes.
//!
//! The owner is told nothing and pays nothing. The thread sleeps on the domains' descriptors. Once one stirs it looks every
//! 20 ms, until all are quiet again, and drives those that have work waiting.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use ringfab_std::sys::wait_readable;

use super::Account;
use crate::raw::shared::{Shared, State};

/// Work is left to the owner for this long.
const PERIOD: Duration = Duration::from_millis(20);

/// Receives may have had their buffers on the stack of `main`. Relaxed: it publishes nothing.
static IS_EXITING: AtomicBool = AtomicBool::new(false);

pub(super) fn end_for_exit() {
    IS_EXITING.store(true, Relaxed);
}

#[derive(Default)]
pub(super) struct Vigil {
    domains: Vec<Arc<Shared>>,
    /// There is no such time while the thread may sleep on the descriptors.
    next_look: Option<Instant>,
    /// A domain may have had more to do at the last look, which its descriptor may not show.
    is_behind: bool,
}

impl Vigil {
    /// Called in each round. It holds on to the domains until [`let_go`](Self::let_go).
    pub(super) fn keep(&mut self, accounts: &[Arc<Account>]) {
        let watched = accounts.iter().filter(|account| account.resumes && !IS_EXITING.load(Relaxed));
        self.domains.extend(watched.filter_map(|account| account.domain.upgrade()));
        if self.domains.is_empty() {
            self.next_look = None;
            return;
        }
        let now = Instant::now();
        if now < *self.next_look.get_or_insert(now + PERIOD) {
            return;
        }
        let (was_behind, mut has_stirred) = (std::mem::take(&mut self.is_behind), false);
        for domain in self.domains.iter().filter(|domain| was_behind || has_work(domain)) {
            has_stirred = true;
            self.is_behind |= domain.visit(serve) != Some(true);
        }
        self.next_look = has_stirred.then_some(now + PERIOD);
    }

    /// The domains to sleep on.
    pub(super) fn quiet_domains(&self) -> &[Arc<Shared>] {
        if self.next_look.is_none() { &self.domains } else { &[] }
    }

    pub(super) fn next_look(&self) -> Option<Instant> {
        self.next_look
    }

    pub(super) fn let_go(&mut self) {
        self.domains.clear();
    }
}

fn has_work(domain: &Shared) -> bool {
    wait_readable(domain, Some(Instant::now())).unwrap_or(true)
}

/// Says whether the domain's descriptor will show its next work.
fn serve(state: &mut State) -> bool {
    state.drive();
    state.engine.arm()
}
