//! The endpoints that were dropped where nobody may wait, and whose drain the courier sees through.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use ringfab_core::unwinding::contain;

use super::{REGISTRY, ROUND, TICK};
use crate::raw::closing::Drain;
use crate::raw::lock::hold;
use crate::raw::shared::Shared;

/// An exit stops waiting once no close has made a step for this long: the thread that exits may be inside their domain.
const EXIT_PATIENCE: Duration = Duration::from_secs(2);
/// Longer than a kernel delays an acknowledgement.
const HEIR_PATIENCE: Duration = Duration::from_millis(100);

pub(super) struct Close {
    domain: Arc<Shared>,
    port: u16,
    drain: Drain,
    due: Instant,
    /// Dropping them closes the endpoint.
    _handles: Box<dyn Send>,
}

/// Whether the thread runs, or could be started.
pub(in crate::raw) fn is_at_hand() -> bool {
    hold(&REGISTRY).call().is_ok()
}

/// The thread must be [at hand](is_at_hand).
pub(in crate::raw) fn close(domain: Arc<Shared>, port: u16, drain: Drain, _handles: Box<dyn Send>) {
    let mut registry = hold(&REGISTRY);
    registry.closes.push(Close { domain, port, drain, due: Instant::now(), _handles });
    registry.unclosed.push(port);
    // Only starting the thread can fail.
    _ = registry.call();
}

pub(super) fn step_all(closes: &mut Vec<Close>) {
    if closes.is_empty() {
        return;
    }
    let (_round, now, mut steps) = (hold(&ROUND), Instant::now(), 0);
    let is_over = |Close { domain, drain, due, .. }: &mut Close| {
        let step = (*due <= now).then(|| domain.visit(|state| drain.step(state, domain.settings.linger)));
        let Some(pace) = step.flatten() else { return false };
        steps += 1;
        pace.map(|pace| *due = now + pace.pause(domain)).is_none()
    };
    let end = |close: Close| {
        // A loss is logged.
        _ = close.drain.verdict();
        let port = close.port;
        contain(|| drop(close));
        let ports = &mut hold(&REGISTRY).unclosed;
        if let Some(at) = ports.iter().position(|known| *known == port) {
            ports.swap_remove(at);
        }
    };
    closes.extract_if(.., is_over).for_each(end);
    hold(&REGISTRY).steps += steps;
}

/// Gives the last holder of a port a moment to finish: a peer that hears from its heir drops the old link.
pub(in crate::raw) fn let_close(port: u16) {
    let start = Instant::now();
    while hold(&REGISTRY).unclosed.contains(&port) && start.elapsed() < HEIR_PATIENCE {
        thread::sleep(TICK);
    }
}

/// Returns once all have ended.
pub(super) fn before_exit() {
    let (mut steps, mut since) = (0, Instant::now());
    while since.elapsed() < EXIT_PATIENCE {
        match REGISTRY.try_lock().map(|registry| (registry.unclosed.len(), registry.steps)) {
            Ok((0, _)) => return,
            Ok((_, now)) if now != steps => (steps, since) = (now, Instant::now()),
            _ => {}
        }
        thread::sleep(TICK);
    }
}
