//! What stands for compare-and-swap on a processor that has none.
//!
//! These are symbols and not hooks: queues work before `ringfab_init`, and firmware that forgets them does not link.

unsafe extern "C" {
    /// You define this if `ringfab_sizes.h` has `RINGFAB_NEEDS_CRITICAL`. It keeps out every other task, interrupt and core
    /// that calls the library, is a barrier, and returns what `ringfab_critical_exit` needs. Interrupts call it too.
    fn ringfab_critical_enter() -> u32;
    /// You define this with `ringfab_critical_enter`. It is a barrier, and puts back the state from before that call.
    fn ringfab_critical_exit(state: u32);
}

struct Section;

critical_section::set_impl!(Section);

// SAFETY: the functions' comments ask the same of C.
unsafe impl critical_section::Impl for Section {
    unsafe fn acquire() -> u32 {
        // SAFETY: any context may call it.
        unsafe { ringfab_critical_enter() }
    }

    unsafe fn release(state: u32) {
        // SAFETY: the caller pairs this with `acquire`.
        unsafe { ringfab_critical_exit(state) }
    }
}
