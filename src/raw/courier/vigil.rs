//! Watching over domains whose links resume, so that a broken connection is replaced while their owner computes.
//!
//! The owner is told nothing and pays nothing. The thread sleeps on the domains' descriptors. Once one stirs it looks
//! now and then, until all are quiet again, and tends those that have work waiting.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use ringfab_std::sys::wait_readable;

use super::Account;
use crate::raw::shared::Shared;

/// The time until the first look, and between two while a link needs them.
const SOON: Duration = Duration::from_millis(20);
/// The time between two looks while a domain is only busy, or has input that its owner leaves unread.
const LATER: Duration = Duration::from_millis(100);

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
    /// A domain had more to do at the last look, which its descriptor may not show.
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
        if now < *self.next_look.get_or_insert(now + SOON) {
            return;
        }
        let (was_behind, mut has_stirred) = (std::mem::take(&mut self.is_behind), false);
        for domain in self.domains.iter().filter(|domain| was_behind || has_work(domain)) {
            has_stirred = true;
            self.is_behind |= domain.visit(|state| state.engine.tend()) != Some(false);
        }
        self.next_look = has_stirred.then_some(now + if self.is_behind { SOON } else { LATER });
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
