//! A Cortex-M0: start-up, the SysTick timer, and the mask of interrupts.

use core::arch::asm;

use cortex_m_rt::{entry, exception};

#[entry]
fn start() -> ! {
    const SYSTICK: *mut u32 = 0xe000_e010_usize as _;
    // SAFETY: the reload and control registers of SysTick, which then interrupts on the processor's 16 MHz clock.
    unsafe {
        SYSTICK.add(1).write_volatile((crate::TICK * 16 / 1000) as u32);
        SYSTICK.write_volatile(7);
    }
    crate::main()
}

#[exception]
fn SysTick() {
    crate::tick();
}

/// Masks interrupts, and returns the mask as it was.
pub fn mask() -> u32 {
    let old;
    // SAFETY: it changes only the mask.
    unsafe { asm!("mrs {}, primask", "cpsid i", out(reg) old, options(nostack)) };
    old
}

/// # Safety
/// `old` must come from the latest [`mask`] that has not been undone.
pub unsafe fn unmask(old: u32) {
    // SAFETY: the caller's promise.
    unsafe { asm!("msr primask, {}", in(reg) old, options(nostack)) };
}
