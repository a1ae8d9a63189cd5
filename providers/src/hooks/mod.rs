//! Hooks: stackable wrappers that watch a domain's calls, and may disturb them.
//!
//! A hook sits between the user's calls and the objects, so it never changes a context. Whoever
//! owns an engine asks its [`Hook`] before each post and each read, and tells it what happened.

mod activity;
mod faults;
mod histogram;
mod stats;
mod trace;

use core::ops::DerefMut;

pub use activity::{Activity, Admission, Object, ObjectKind, Operation, Post};
pub use faults::{Faults, FaultsSyntaxError};
pub use histogram::Histogram;
pub use stats::{OperationStats, RailStats, Stats};
pub use trace::Trace;

/// What a hook wants done with a post.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// Hand it to the next hook, and at last to the endpoint.
    Pass,
    /// Refuse it as back-pressure.
    Busy,
    /// Accept it, do nothing, and end it with [`Fault::Injected`](ringfab_core::Fault::Injected).
    Fail,
}

/// A wrapper around a domain's endpoints, queues, counters, poll sets and waits.
///
/// Its methods run inside the domain's calls, one at a time, and must not call back into the domain.
/// A pair or a slice of hooks is a hook: the first to object decides, and all observe.
///
/// ```
/// use ringfab_providers::hooks::{Activity, Hook};
///
/// /// Counts the operations that ended badly.
/// struct Failures(u32);
///
/// impl Hook for Failures {
///     fn observe(&mut self, _now: u64, activity: &Activity<'_>) {
///         if let Activity::Completed { completion, .. } = activity {
///             self.0 += u32::from(completion.fault.is_some());
///         }
///     }
/// }
/// ```
pub trait Hook {
    /// Judges an operation before the endpoint sees it.
    fn admit(&mut self, _post: &Post) -> Verdict {
        Verdict::Pass
    }

    /// Whether a read of `queue`, which has entries, should find none. The entries stay in line,
    /// and nobody goes to sleep on them.
    fn withhold(&mut self, _queue: Object) -> bool {
        false
    }

    /// Learns what happened, at `now` nanoseconds on a clock that never goes back.
    fn observe(&mut self, _now: u64, _activity: &Activity<'_>) {}
}

impl Hook for () {}

impl<Outer: Hook, Inner: Hook> Hook for (Outer, Inner) {
    fn admit(&mut self, post: &Post) -> Verdict {
        match self.0.admit(post) {
            Verdict::Pass => self.1.admit(post),
            objection => objection,
        }
    }

    fn withhold(&mut self, queue: Object) -> bool {
        self.0.withhold(queue) || self.1.withhold(queue)
    }

    fn observe(&mut self, now: u64, activity: &Activity<'_>) {
        self.0.observe(now, activity);
        self.1.observe(now, activity);
    }
}

impl<Pointer: DerefMut<Target: Hook>> Hook for [Pointer] {
    fn admit(&mut self, post: &Post) -> Verdict {
        self.iter_mut().map(|hook| hook.admit(post)).find(|verdict| *verdict != Verdict::Pass).unwrap_or(Verdict::Pass)
    }

    fn withhold(&mut self, queue: Object) -> bool {
        self.iter_mut().any(|hook| hook.withhold(queue))
    }

    fn observe(&mut self, now: u64, activity: &Activity<'_>) {
        self.iter_mut().for_each(|hook| hook.observe(now, activity));
    }
}
