//! What happens to a panic at the places that must not unwind.
//!
//! The engine reports an operation before it forgets the buffer, and a handle's owner frees memory
//! once its drop is over. Cutting either short would leave the engine with memory that is gone.

use std::panic::{AssertUnwindSafe, catch_unwind};

/// Runs a hook, a router or a waker for the engine. A panic, which has been printed, ends here as `None`.
#[inline(always)]
pub(super) fn contain<R>(call: impl FnOnce() -> R) -> Option<R> {
    catch_unwind(AssertUnwindSafe(call)).map_err(|payload| finish_or_abort(|| drop(payload))).ok()
}

/// Runs what cannot be given up half done. A panic aborts the process; without one this costs nothing.
#[inline(always)]
pub(crate) fn finish_or_abort<R>(work: impl FnOnce() -> R) -> R {
    struct Abort;
    impl Drop for Abort {
        fn drop(&mut self) {
            std::process::abort();
        }
    }
    let on_unwind = Abort;
    let result = work();
    std::mem::forget(on_unwind);
    result
}
