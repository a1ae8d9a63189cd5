//! A memory barrier in other threads, by which one side of a protocol spares the other its fences.

use std::io;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, fence};
use std::time::Duration;

use ringfab_core::log;

/// Far longer than a processor keeps a store to itself.
const SETTLING_TIME: Duration = Duration::from_millis(1);

/// The threads that a barrier reaches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Barrier {
    /// Those of this process.
    Process,
    /// Those of every process that has registered for it.
    Host,
}

impl Barrier {
    /// Lets such barriers reach this process, and says whether the kernel allows that.
    ///
    /// Only a process's first call is slow. The answer is not kept, because a fork or a new sandbox may change it.
    pub fn register(self) -> bool {
        membarrier(match self {
            Self::Process => libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED,
            Self::Host => libc::MEMBARRIER_CMD_REGISTER_GLOBAL_EXPEDITED,
        })
        .is_ok()
    }

    /// Has each of the threads that is running pass a full fence.
    pub fn run(self) {
        static HAS_WARNED: AtomicBool = AtomicBool::new(false);
        if let Err(error) = membarrier(match self {
            Self::Process => libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED,
            Self::Host => libc::MEMBARRIER_CMD_GLOBAL_EXPEDITED,
        }) {
            // A sandbox has closed since the registration. The others' last stores need a moment.
            fence(SeqCst);
            std::thread::sleep(SETTLING_TIME);
            // Relaxed: it orders nothing.
            if !HAS_WARNED.swap(true, Relaxed) {
                log::warn!("`membarrier` is refused ({error}): each barrier takes 1 ms instead");
            }
        }
    }
}

fn membarrier(command: libc::c_int) -> io::Result<libc::c_int> {
    // SAFETY: the call takes no memory.
    super::check(unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) } as libc::c_int)
}
