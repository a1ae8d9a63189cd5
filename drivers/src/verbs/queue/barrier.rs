//! Ordering between the CPU and a device.
//!
//! Rust's atomic fences order only what other CPUs see: on Arm they stop at the inner-shareable domain, on RISC-V
//! they leave out I/O, and on x86 they need not drain a write-combining buffer.
#![allow(unsafe_code)]

macro_rules! barriers {
    ($($(#[$doc:meta])* $name:ident: $x86_64:literal, $aarch64:literal, $riscv:literal;)*) => {$(
        $(#[$doc])*
        #[inline(always)]
        pub(crate) fn $name() {
            // Without `nomem`, each `asm!` also stops the compiler from moving accesses across it.
            core::cfg_select! {
                // SAFETY: a barrier changes no register and no memory.
                target_arch = "x86_64" => { unsafe { core::arch::asm!($x86_64, options(nostack, preserves_flags)) } }
                // SAFETY: as above.
                target_arch = "aarch64" => { unsafe { core::arch::asm!($aarch64, options(nostack, preserves_flags)) } }
                any(target_arch = "riscv32", target_arch = "riscv64") => {
                    // SAFETY: as above.
                    unsafe { core::arch::asm!($riscv, options(nostack, preserves_flags)) }
                }
                all(target_os = "none", target_arch = "arm") => {
                    // SAFETY: as above. It is the strongest, and the only kind that every profile has.
                    unsafe { core::arch::asm!("dsb sy", options(nostack, preserves_flags)) }
                }
                _ => { core::sync::atomic::fence(core::sync::atomic::Ordering::SeqCst) }
            }
        }
    )*};
}

barriers! {
    /// Ring entries become visible before the doorbell record that announces them.
    before_record: "", "dmb oshst", "fence ow, ow";
    /// Earlier stores reach memory or the device before later ones, also through a write-combining mapping.
    around_register: "sfence", "dsb st", "fence ow, ow";
    /// The fields of a completion are read after its owner bit.
    after_owner: "lfence", "dmb oshld", "fence ir, ir";
    /// A completion has been read before the record that lets the device overwrite it.
    before_release: "", "dmb oshld", "fence ir, ow";
}
