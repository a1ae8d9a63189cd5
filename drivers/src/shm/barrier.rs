//! A memory barrier in other processes, by which a side that is about to sleep spares its peers their fences.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use ringfab_core::log;
use rustix::thread::{MembarrierCommand, membarrier};

/// Far longer than a processor keeps a store to itself.
const SETTLING_TIME: Duration = Duration::from_millis(1);

/// Lets other processes' barriers reach this one, and says whether the kernel allows that.
///
/// Only a process's first call is slow. The answer is not kept, because a fork or a new sandbox may change it.
pub(super) fn register() -> bool {
    membarrier(MembarrierCommand::RegisterGlobalExpedited).is_ok()
}

/// Has every running thread of every registered process pass a full fence.
pub(crate) fn run() {
    static HAS_WARNED: AtomicBool = AtomicBool::new(false);
    if let Err(error) = membarrier(MembarrierCommand::GlobalExpedited) {
        // A sandbox has closed since the link was made. The peers fence from now on; their last stores need a moment.
        std::sync::atomic::fence(SeqCst);
        std::thread::sleep(SETTLING_TIME);
        // Relaxed: it orders nothing.
        if !HAS_WARNED.swap(true, Relaxed) {
            log::warn!("`membarrier` is refused ({error}): a busy shared-memory link takes 1 ms to go to sleep");
        }
    }
}
