//! What happens to a panic at the places that must not unwind.
//!
//! The engine reports an operation before it forgets the buffer, and a handle's owner frees memory
//! once its drop is over. Cutting either short would leave the engine with memory that is gone.
//! Where panics do not unwind, as in firmware, these are plain calls.

/// Runs the user's code: a logger, a hook, a waker or a destructor. A panic, which has been printed, ends here as
/// `None`. Without the `std` feature it cannot be caught, and aborts.
#[inline(always)]
pub fn contain<R>(call: impl FnOnce() -> R) -> Option<R> {
    core::cfg_select! {
        all(feature = "std", panic = "unwind") => {
            extern crate std;
            use std::panic::{AssertUnwindSafe, catch_unwind};

            /// The payload is the user's too, and so is that of a panic in its destructor.
            #[cold]
            fn discard(payload: std::boxed::Box<dyn core::any::Any + Send>) {
                _ = catch_unwind(AssertUnwindSafe(|| drop(payload))).map_err(core::mem::forget);
            }
            catch_unwind(AssertUnwindSafe(call)).map_err(discard).ok()
        }
        _ => { Some(finish_or_abort(call)) }
    }
}

/// Runs what cannot be given up half done. A panic aborts the process; without one this costs nothing.
#[inline(always)]
pub fn finish_or_abort<R>(work: impl FnOnce() -> R) -> R {
    struct Abort;
    impl Drop for Abort {
        fn drop(&mut self) {
            // A panic in a destructor that unwinding runs is the one way to abort without `std`.
            #[cfg(panic = "unwind")]
            panic!("a call that cannot be given up half done has panicked");
        }
    }
    let on_unwind = Abort;
    let result = work();
    core::mem::forget(on_unwind);
    result
}
