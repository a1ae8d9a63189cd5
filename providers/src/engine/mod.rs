//! The engine: a few types that each own their state, under the [`Engine`] that has them work together.
//!
//! Each module imports only those in the groups above its own. `docs/architecture.md` has the map.

// Records, and the counts of debts and of work.
mod debts;
mod meter;
mod op;
mod tally;

// Memory.
mod budget;
#[cfg(not(target_os = "none"))]
mod spool;

// The owners of state.
mod matching;
mod peer;
mod region;
mod report;
mod timers;
mod triggers;

// Who the peers are, and which of their links are polled.
mod directory;
mod schedule;

// A link's life: set-up, the way out, the way in.
mod connect;
mod rx;
mod tx;

mod coordinator;

#[cfg(test)]
mod fixtures;

pub use coordinator::{Engine, Request, Usage};
pub use debts::{Outstanding, Promised};
pub use meter::Budget;

type LinkOf<P> = <<P as crate::Platform>::Network as ringfab_core::link::Network>::Link;

/// Whether it has the brief frames, and the fast paths of one-sided operations. Firmware has no room for their code.
const fn speaks_briefly<P: crate::Platform>() -> bool {
    cfg!(not(target_os = "none")) && <P::Storage as crate::Storage>::GROWS && P::RMA && P::ATOMICS
}

/// Whether several direct writes may be in flight on a link. Firmware has no room for the code.
const fn has_write_runs<P: crate::Platform>() -> bool {
    <P::Storage as crate::Storage>::GROWS && P::RMA && P::DIRECT
}
