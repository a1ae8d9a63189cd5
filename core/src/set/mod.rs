//! Sets of queues and counters, which say which of them are ready or sleep until one is.

mod poll;
mod ready;
mod wait;

pub use poll::{PollSet, SetSlot, StaticPollSet};
pub(crate) use ready::MarkTarget;
pub use ready::{Mark, Membership, ReadyMap};
pub use wait::{StaticWaitSet, WaitSet};

use crate::Waitable;

/// What can be in a set: a [`Queue`](crate::Queue), a [`Counter`](crate::Counter), or a wrapper that forwards to one.
///
/// A queue is reported for as long as it is ready. A counter is reported once after any number of changes.
pub trait Member: Waitable + Send + Sync {
    /// Whether it has reached `threshold`. At zero: whether it holds, or has counted, anything.
    fn is_ready(&self, threshold: u64) -> bool;

    /// A counter's value and errors; `None` for a queue.
    fn counts(&self) -> Option<(u64, u64)> {
        None
    }
}
