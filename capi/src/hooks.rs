//! What the RTOS or the board supplies to the whole library.

use core::ffi::{c_char, c_void};
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::{Acquire, Release};

use crate::memory::checked;
use crate::status::{Error, status};

/// A deadline that never comes.
pub const RINGFAB_FOREVER: u64 = 0xffff_ffff_ffff_ffff;

/// The clock, and a binary semaphore for each task that blocks. `task` is whatever that task passes to a blocking call.
#[repr(C)]
pub struct Hooks {
    /// Nanoseconds on a clock that never goes back.
    pub now: Option<unsafe extern "C" fn() -> u64>,
    /// Takes the semaphore: returns once `wake` has been called since the last return, or at `deadline`, which is on
    /// that clock or `RINGFAB_FOREVER`. It may return sooner.
    pub sleep: Option<unsafe extern "C" fn(task: *mut c_void, deadline: u64)>,
    /// Gives the semaphore. It runs wherever a queue or a counter is changed, so also in interrupts, and must not block.
    /// It may come just after the task's wait has ended.
    pub wake: Option<unsafe extern "C" fn(task: *mut c_void)>,
    /// Optional: the library has found a bug in itself, in this file, whose name has no final zero. It should not
    /// return. Without it, or after it, the caller spins for ever.
    pub fatal: Option<unsafe extern "C" fn(file: *const c_char, file_len: usize, line: u32)>,
}

static HOOKS: AtomicPtr<Hooks> = AtomicPtr::new(core::ptr::null_mut());

/// Sets the hooks, before any wait or endpoint. The structure must stay as it is for ever.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringfab_init(hooks: *const Hooks) -> i32 {
    status(|| {
        // SAFETY: the crate's contract.
        let Hooks { now: Some(_), sleep: Some(_), wake: Some(_), .. } = (unsafe { checked(hooks)?.as_ref() }) else {
            return Err(Error::Null);
        };
        // Release: whoever finds the pointer finds the hooks.
        HOOKS.store(hooks.cast_mut(), Release);
        Ok(())
    })
}

impl Hooks {
    pub(crate) fn get() -> Result<&'static Self, Error> {
        // SAFETY: `ringfab_init` was given them for ever.
        unsafe { HOOKS.load(Acquire).as_ref() }.ok_or(Error::NoHooks)
    }

    pub(crate) fn now(&self) -> u64 {
        // SAFETY: a hook does what its comment says.
        self.now.map_or(0, |now| unsafe { now() })
    }
}

#[panic_handler]
fn panic(info: &core::panic::PanicInfo<'_>) -> ! {
    if let Ok(Hooks { fatal: Some(fatal), .. }) = Hooks::get() {
        let (file, line) = info.location().map_or(("", 0), |place| (place.file(), place.line()));
        // SAFETY: a hook does what its comment says.
        unsafe { fatal(file.as_ptr().cast(), file.len(), line) };
    }
    loop {
        core::hint::spin_loop();
    }
}
