//! Lets one call at a time into an object, and never waits.

#[cfg(target_has_atomic = "ptr")]
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Acquire, Release};

#[cfg(not(target_has_atomic = "ptr"))]
use portable_atomic::AtomicBool;

use crate::status::Error;

pub(crate) struct Turn(AtomicBool);

impl Turn {
    pub(crate) const fn new() -> Self {
        Self(AtomicBool::new(false))
    }

    /// Runs `call`, unless another is running.
    pub(crate) fn take<T>(&self, call: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
        // Acquire and Release: each call sees what the last one did.
        if self.0.swap(true, Acquire) {
            return Err(Error::InUse);
        }
        let result = call();
        self.0.store(false, Release);
        result
    }
}
