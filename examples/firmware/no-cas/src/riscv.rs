//! QEMU's `virt` machine with one hart: start-up, the CLINT's timer, and the mask of interrupts.

use core::arch::{asm, global_asm};

const COMPARE: *mut u32 = 0x0200_4000 as _;
const TIME: *const u32 = 0x0200_bff8 as _;
const NANOSECONDS_PER_COUNT: u64 = 100;
const ENABLE: u32 = 8;
const TIMER: u32 = 7;

global_asm!(
    r#".section .text.start, "ax"
    .global _start
    _start:
        la sp, __stack_top
        la t0, 1f
        csrw mtvec, t0
        tail {start}
    .balign 4
    1:
    .irp register, ra, t0, t1, t2, t3, t4, t5, t6, a0, a1, a2, a3, a4, a5, a6, a7
        addi sp, sp, -4
        sw \register, (sp)
    .endr
        csrr a0, mcause
        call {trap}
    .irp register, a7, a6, a5, a4, a3, a2, a1, a0, t6, t5, t4, t3, t2, t1, t0, ra
        lw \register, (sp)
        addi sp, sp, 4
    .endr
        mret"#,
    start = sym start,
    trap = sym trap,
);

extern "C" fn start() -> ! {
    set_timer();
    // SAFETY: enables the timer's interrupt, which has its handler.
    unsafe { asm!("csrs mie, {}", "csrs mstatus, {}", in(reg) 1 << TIMER, in(reg) ENABLE) };
    crate::main()
}

extern "C" fn trap(cause: u32) {
    assert_eq!(cause, 1 << 31 | TIMER, "an exception, such as an instruction that the processor does not have");
    set_timer();
    crate::tick();
}

/// The low words last for seven minutes, which is far longer than the program.
fn set_timer() {
    // SAFETY: registers of the CLINT, which only this function uses.
    unsafe {
        COMPARE.add(1).write_volatile(0);
        COMPARE.write_volatile(TIME.read_volatile() + (crate::TICK / NANOSECONDS_PER_COUNT) as u32);
    }
}

/// Masks interrupts, and returns the mask as it was.
pub fn mask() -> u32 {
    let old: u32;
    // SAFETY: it changes only the mask.
    unsafe { asm!("csrrc {}, mstatus, {}", out(reg) old, in(reg) ENABLE, options(nostack)) };
    old & ENABLE
}

/// # Safety
/// `old` must come from the latest [`mask`] that has not been undone.
pub unsafe fn unmask(old: u32) {
    // SAFETY: the caller's promise.
    unsafe { asm!("csrs mstatus, {}", in(reg) old, options(nostack)) };
}
