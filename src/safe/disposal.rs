//! Drops the owners that a domain lets go of inside its lock, where the program's code must not run.

use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use ringfab_core::unwinding::contain;

use super::Buffer;
use crate::raw::{hold, with_signals_blocked};

/// How long the thread stays with nothing to do.
const IDLE: Duration = Duration::from_secs(1);

struct Bin {
    buffers: Vec<Buffer>,
    /// The process in which a thread empties it. A forked child starts its own.
    emptied_in: Option<u32>,
}

static BIN: Mutex<Bin> = Mutex::new(Bin { buffers: Vec::new(), emptied_in: None });
static FILLED: Condvar = Condvar::new();

/// Drops a buffer: at once if it has only bytes of its own, and else on another thread.
pub(super) fn dispose(buffer: Buffer) {
    if !buffer.has_owner() {
        return;
    }
    let (mut bin, process) = (hold(&BIN), Some(std::process::id()));
    bin.buffers.push(buffer);
    if bin.emptied_in == process {
        FILLED.notify_one();
    } else {
        // If there is no thread to be had, the next call tries again.
        let thread = with_signals_blocked(|| std::thread::Builder::new().name("ringfab-drop".into()).spawn(empty));
        bin.emptied_in = thread.ok().and(process);
    }
}

fn empty() {
    let mut batch = Vec::new();
    loop {
        let waited = FILLED.wait_timeout_while(hold(&BIN), IDLE, |bin| bin.buffers.is_empty());
        let (mut bin, _) = waited.unwrap_or_else(PoisonError::into_inner);
        if bin.buffers.is_empty() {
            bin.emptied_in = None;
            return;
        }
        std::mem::swap(&mut batch, &mut bin.buffers);
        drop(bin);
        for buffer in batch.drain(..) {
            contain(|| drop(buffer));
        }
    }
}
