//! The sleep protocol for an object whose work also comes through descriptors, such as a queue that a network feeds.
//!
//! Clear a signal, arm the object and each [`Source`], check for work again, and sleep. A [`Sleeper`] does that for a
//! thread that blocks, and a [`Selector`] for an event loop. [`WaitFd`](crate::WaitFd), [`WaitSet`](crate::WaitSet)
//! and every object of a ringfab domain are built on these two.

mod rota;
mod selector;
mod sleeper;

use std::io;
use std::ops::Deref;
use std::os::fd::AsFd;
use std::sync::Arc;

use ringfab_core::{Registration, Signal, Waitable};
pub use rota::Rota;
pub use selector::Selector;
pub use sleeper::{Outcome, SignalCache, Sleeper};

use crate::FdSignal;
use crate::sys::Interest;

/// A descriptor that must be armed before each sleep.
pub trait Source: AsFd {
    /// What to watch the descriptor for.
    fn interest(&self) -> Interest {
        Interest::READ
    }

    /// After `true`, the descriptor or else `signal` fires when there is work. `false` says that there is work now
    /// which the descriptor does not show. It runs with no lock held.
    fn arm(&self, signal: &FdSignal) -> bool;

    /// Calls `user` under the source's lock, if it has a [`Rota`]. The second argument is [`arm`](Self::arm) with no
    /// signal: the source [tells](Rota::disarm) the rota instead. Such a source is watched for reading.
    fn with_rota<R>(&self, _user: impl FnOnce(&mut Rota, &mut dyn FnMut() -> bool) -> R) -> Option<R>
    where
        Self: Sized,
    {
        None
    }
}

/// The sources of one object.
pub trait SourceList {
    /// Their type.
    type Source: Source;

    /// The sources as they are now. Whoever changes them then wakes all of the object's watchers.
    fn sources(&self) -> impl Deref<Target = [Arc<Self::Source>]>;
}

/// An object that tells of its own changes.
pub type Watched = Arc<dyn Waitable + Send + Sync>;

/// What a wait is for: an object, and its sources.
pub trait Target: SourceList {
    /// The object, unless the wait is for the sources alone.
    fn watched(&self) -> Option<Watched>;
}

/// A signal, and its place among a target's watchers.
struct Subscription {
    registration: Option<Registration<Watched>>,
    signal: FdSignal,
}

impl Subscription {
    fn new(target: &impl Target, signal: FdSignal) -> io::Result<Self> {
        let register = |watched| Registration::new(watched, &signal.waker()).map_err(io::Error::other);
        Ok(Self { registration: target.watched().map(register).transpose()?, signal })
    }

    /// List the sources after this: a later change of the list then raises the signal.
    #[inline]
    fn arm_object(&self, threshold: u64) {
        self.registration.iter().for_each(|registration| registration.arm(threshold));
    }
}
