//! The processor's own instructions for sleeping and for ordering accesses to a device.
#![allow(unsafe_code)]

/// Runs the instructions given for this processor. Under an operating system, or on another, it runs `$otherwise`.
macro_rules! instructions {
    (arm: $arm:literal, aarch64: $aarch64:literal, riscv: $riscv:literal, otherwise: $otherwise:expr) => {
        core::cfg_select! {
            // SAFETY: the callers' instructions only wait, signal or order; they change no register and no memory.
            all(target_os = "none", target_arch = "arm") => unsafe { core::arch::asm!($arm, options(nostack)) },
            // SAFETY: as above.
            all(target_os = "none", target_arch = "aarch64") => unsafe { core::arch::asm!($aarch64, options(nostack)) },
            // SAFETY: as above.
            all(target_os = "none", any(target_arch = "riscv32", target_arch = "riscv64")) => unsafe {
                core::arch::asm!($riscv, options(nostack))
            },
            _ => $otherwise,
        }
    };
}

/// Orders every earlier access to memory or to a device before every later one, as seen from outside the processor.
///
/// An atomic fence is not enough for that: it orders memory only among the cores.
#[inline]
pub fn device_barrier() {
    instructions! {
        arm: "dsb sy",
        aarch64: "dsb sy",
        riscv: "fence iorw, iorw",
        otherwise: core::sync::atomic::fence(core::sync::atomic::Ordering::SeqCst)
    }
}

#[inline]
pub(super) fn send_event() {
    instructions!(arm: "sev", aarch64: "sev", riscv: "", otherwise: {})
}

/// RISC-V has no such instruction, so there it returns at once.
#[inline]
pub(super) fn wait_for_event() {
    instructions!(arm: "wfe", aarch64: "wfe", riscv: "", otherwise: core::hint::spin_loop())
}

/// Halts until an interrupt is pending, unless `is_raised`. No handler can run between the look and the halt.
#[inline]
pub(super) fn wait_for_interrupt_unless(is_raised: impl FnOnce() -> bool) {
    let halt = || {
        if !is_raised() {
            instructions!(arm: "dsb\nwfi", aarch64: "dsb sy\nwfi", riscv: "wfi", otherwise: core::hint::spin_loop());
        }
    };
    core::cfg_select! {
        // SAFETY: masks interrupts, and then puts the mask back as it was.
        all(target_os = "none", cortex_m) => unsafe {
            let mask: u32;
            core::arch::asm!("mrs {}, primask", "cpsid i", out(reg) mask, options(nostack));
            halt();
            core::arch::asm!("msr primask, {}", "isb", in(reg) mask, options(nostack));
        },
        // SAFETY: as above. Cortex-R and Cortex-A keep the masks of IRQ and FIQ in the status register.
        all(target_os = "none", target_arch = "arm") => unsafe {
            let status: u32;
            core::arch::asm!("mrs {}, cpsr", "cpsid if", out(reg) status, options(nostack));
            halt();
            core::arch::asm!("msr cpsr_c, {}", "isb", in(reg) status, options(nostack));
        },
        // SAFETY: as above.
        all(target_os = "none", target_arch = "aarch64") => unsafe {
            let mask: u64;
            core::arch::asm!("mrs {}, daif", "msr daifset, 3", out(reg) mask, options(nostack));
            halt();
            core::arch::asm!("msr daif, {}", "isb", in(reg) mask, options(nostack));
        },
        // SAFETY: as above.
        all(target_os = "none", any(target_arch = "riscv32", target_arch = "riscv64")) => unsafe {
            let status: usize;
            core::arch::asm!("csrrci {}, mstatus, 8", out(reg) status, options(nostack));
            halt();
            core::arch::asm!("csrs mstatus, {}", in(reg) status & 8, options(nostack));
        },
        _ => halt(),
    }
}
