//! What every transport needs of Linux: the poller, sockets, mappings, system calls and their errors.
//!
//! It knows no transport. The transports import it, and `host` imports them.

mod error;
mod lookout;
mod mapping;
pub(crate) mod netlink;
mod poller;
mod process;
mod removals;
pub(crate) mod socket;
pub(crate) mod sys;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use error::SetupError;
pub(crate) use error::{fault, take_last_code};
pub(crate) use lookout::Lookout;
pub(crate) use mapping::Mapping;
pub(crate) use poller::{Alarm, Poller, Watch, Watcher};
pub(crate) use process::{Process, ProcessBound};
pub(crate) use removals::Removals;

/// Locks data that no panic can leave half changed.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
