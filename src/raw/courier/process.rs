//! What happens to the courier and its domains when the process forks or exits.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::sync::{MutexGuard, Once};
use std::thread;
use std::time::Duration;

use ringfab_core::unwinding::contain;

use super::{REGISTRY, ROUND, Registry};
use crate::raw::closing;
use crate::raw::lock::hold;

/// How many milliseconds an exit waits for the registry. A signal handler may call `exit` over its holder.
const EXIT_TRIES: u32 = 250;

type Locks = (Option<MutexGuard<'static, ()>>, MutexGuard<'static, Registry>);

thread_local! {
    static IS_COURIER: Cell<bool> = const { Cell::new(false) };
    /// Held across a fork. With no destructor, it is there while the thread ends too.
    static HELD: Cell<Option<ManuallyDrop<Locks>>> = const { Cell::new(None) };
}

pub(super) fn mark_courier() {
    IS_COURIER.set(true);
}

pub(super) fn watch_forks_and_exit() {
    static ONCE: Once = Once::new();
    // SAFETY: the handlers do not unwind, and the C library forgets them if this code is unloaded.
    ONCE.call_once(|| unsafe {
        // Either fails only for lack of memory.
        libc::pthread_atfork(Some(before_fork), Some(after_fork_in_parent), Some(after_fork_in_child));
        libc::atexit(at_exit);
    });
}

extern "C" fn before_fork() {
    // A hook or a waker may fork in the middle of the courier's own round.
    let round = (!IS_COURIER.get()).then(|| hold(&ROUND));
    HELD.set(Some(ManuallyDrop::new((round, hold(&REGISTRY)))));
}

extern "C" fn after_fork_in_parent() {
    drop(HELD.take().map(ManuallyDrop::into_inner));
}

/// The child has no thread and no domains. It frees nothing, since not every allocator allows that here.
extern "C" fn after_fork_in_child() {
    if let Some((_round, mut registry)) = HELD.take().map(ManuallyDrop::into_inner) {
        let fresh = Registry { forks: registry.forks + 1, ..Registry::EMPTY };
        std::mem::forget(std::mem::replace(&mut *registry, fresh));
    }
}

extern "C" fn at_exit() {
    contain(|| {
        super::vigil::end_for_exit();
        let try_to_list = |_| {
            let domains = REGISTRY.try_lock().ok().map(|registry| registry.domains());
            domains.or_else(|| {
                thread::sleep(Duration::from_millis(1));
                None
            })
        };
        super::closes::before_exit();
        closing::before_exit(&(0..EXIT_TRIES).find_map(try_to_list).unwrap_or_default());
    });
}
