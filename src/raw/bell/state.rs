//! A bell's protocol. It takes its atomic and its fd from its parent, so that loom can supply others.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::{AtomicU8, EventFd};

/// The owner is awake, so a ring needs no system call.
const AWAKE: u8 = 0;
/// The owner may be asleep on the fd.
const ASLEEP: u8 = 1;
/// It has been rung since it was last reset.
const RUNG: u8 = 2;

#[derive(Debug)]
pub(crate) struct Bell {
    pub(super) fd: EventFd,
    /// Changed only by acquire-release exchanges: whoever erases a ring sees what it announced.
    state: AtomicU8,
}

impl Bell {
    pub(crate) fn new() -> io::Result<Arc<Self>> {
        Ok(Arc::new(Self { fd: EventFd::new()?, state: AtomicU8::new(AWAKE) }))
    }

    pub(crate) fn ring(&self) {
        if self.state.swap(RUNG, Ordering::AcqRel) == ASLEEP {
            self.fd.set();
        }
    }

    pub(crate) fn is_rung(&self) -> bool {
        self.state.load(Ordering::Acquire) == RUNG
    }

    /// Forgets earlier rings. The owner must look for work afterwards.
    pub(crate) fn reset_awake(&self) {
        self.state.swap(AWAKE, Ordering::AcqRel);
    }

    /// Forgets earlier rings, and has the next one fire the fd. The owner must look for work afterwards.
    pub(crate) fn reset_asleep(&self) {
        self.fd.clear();
        self.state.swap(ASLEEP, Ordering::AcqRel);
    }

    /// Has the next ring fire the fd; `false` if one came since `reset_awake`.
    pub(crate) fn fall_asleep(&self) -> bool {
        // Cleared here and not on waking, where it would add to the latency.
        self.fd.clear();
        self.state.compare_exchange(AWAKE, ASLEEP, Ordering::AcqRel, Ordering::Acquire).is_ok()
    }
}
