//! What a window needs from the platform.
#![allow(unsafe_code)]

/// The platform's side of a [`Window`](super::Window). The defaults suit an uncached or coherent window with no
/// doorbell.
pub trait Bus {
    /// Nanoseconds on a clock that never goes back.
    fn now(&self) -> u64;

    /// Fills `bytes` with values that differ after every restart. They must also be unguessable if job keys or
    /// generated region keys are used.
    fn random(&self, bytes: &mut [u8]);

    /// Orders all earlier accesses to the window, and cache maintenance, before all later ones, as the other side of
    /// the bus sees them.
    fn barrier(&self) {
        core::cfg_select! {
            any(target_arch = "x86_64", target_arch = "aarch64", target_arch = "riscv32", target_arch = "riscv64") => {
                // SAFETY: a barrier changes no state. It may touch memory as far as the compiler knows, so no access
                // moves across it.
                unsafe {
                    #[cfg(target_arch = "x86_64")]
                    core::arch::asm!("mfence", options(nostack, preserves_flags));
                    #[cfg(target_arch = "aarch64")]
                    core::arch::asm!("dmb osh", options(nostack, preserves_flags));
                    #[cfg(any(target_arch = "riscv32", target_arch = "riscv64"))]
                    core::arch::asm!("fence iorw, iorw", options(nostack, preserves_flags));
                }
            }
            all(target_os = "none", target_arch = "arm") => {
                // SAFETY: as above. On Cortex-R and Cortex-A, an atomic fence would not reach beyond the cores.
                unsafe { core::arch::asm!("dmb sy", options(nostack, preserves_flags)) }
            }
            _ => { core::sync::atomic::fence(core::sync::atomic::Ordering::SeqCst); }
        }
    }

    /// Writes back the cache lines that cover bytes which were just stored. The peer writes to no such line, if lines
    /// are at most 256 bytes long.
    fn clean(&self, _start: *const u8, _len: usize) {}

    /// Discards the cache lines that cover bytes which are about to be loaded, and returns once that is done. This
    /// side has cleaned whatever it stored in such a line.
    fn invalidate(&self, _start: *const u8, _len: usize) {}

    /// Interrupts the peer. A peer that has no interrupt must poll.
    fn ring_doorbell(&self) {}
}

impl<B: Bus + ?Sized> Bus for &B {
    fn now(&self) -> u64 {
        (**self).now()
    }

    fn random(&self, bytes: &mut [u8]) {
        (**self).random(bytes);
    }

    fn barrier(&self) {
        (**self).barrier();
    }

    fn clean(&self, start: *const u8, len: usize) {
        (**self).clean(start, len);
    }

    fn invalidate(&self, start: *const u8, len: usize) {
        (**self).invalidate(start, len);
    }

    fn ring_doorbell(&self) {
        (**self).ring_doorbell();
    }
}
