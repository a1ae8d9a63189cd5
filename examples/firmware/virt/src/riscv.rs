//! The 32-bit RISC-V machine: start-up, the CLINT's timer and software interrupts, and the PLIC.
#![allow(unsafe_code)]

use core::arch::{asm, global_asm};

use crate::register::Register;

pub const PCI_CONFIG: usize = 0x3000_0000;
pub const PCI_MEMORY: u32 = 0x4000_0000;
pub const VIRTIO_START: usize = 0x1000_1000;
pub const VIRTIO_STRIDE: usize = 0x1000;
pub const VIRTIO_SLOTS: usize = 8;

const NANOSECONDS_PER_TICK: u64 = 100;

// SAFETY: these are the machine's CLINT and PLIC.
const CLINT: Register = unsafe { Register::at(0x0200_0000) };
// SAFETY: as above.
const PLIC: Register = unsafe { Register::at(0x0c00_0000) };
const TIME: Register = CLINT.offset(0xbff8);
const CLAIM: Register = PLIC.offset(0x20_0004);

// Interrupts are enabled one by one but never globally: they end a WFI and run no handler.
// The second hart waits for a software interrupt, which comes only after .bss has been cleared.
global_asm!(
    ".section .text.start, \"ax\"
    .global _start
    _start:
        la t0, 5f
        csrw mtvec, t0
        csrwi mie, 8
        csrr t0, mhartid
        bnez t0, 3f
        la sp, __first_stack_top
        la t0, __bss_start
        la t1, __bss_end
    1:  bgeu t0, t1, 2f
        sw zero, (t0)
        addi t0, t0, 4
        j 1b
    2:  tail {first}
    3:  wfi
        csrr t0, mip
        andi t0, t0, 8
        beqz t0, 3b
        fence
        la sp, __second_stack_top
        tail {second}
    .balign 4
    5:  csrr a0, mcause
        csrr a1, mepc
        tail {trap}",
    first = sym crate::first_core,
    second = sym crate::second_core,
    trap = sym crate::trap,
);

pub fn init_core() {
    set_alarm(None);
    // SAFETY: adds the timer and the PLIC to what ends a WFI.
    unsafe { asm!("csrs mie, {}", in(reg) 1 << 7 | 1 << 11) };
}

pub fn core_number() -> usize {
    let hart;
    // SAFETY: reads a register.
    unsafe { asm!("csrr {}, mhartid", out(reg) hart, options(nomem)) };
    hart
}

pub fn start_second_core() {
    interrupt_core(1);
}

/// Nanoseconds since the machine started.
pub fn now() -> u64 {
    loop {
        let (high, low) = (TIME.offset(4).read(), TIME.read());
        if high == TIME.offset(4).read() {
            return (u64::from(high) << 32 | u64::from(low)) * NANOSECONDS_PER_TICK;
        }
    }
}

pub fn set_alarm(time: Option<u64>) {
    let ticks = time.map_or(u64::MAX, |time| time.div_ceil(NANOSECONDS_PER_TICK));
    let compare = CLINT.offset(0x4000 + 8 * core_number());
    compare.offset(4).write((ticks >> 32) as u32);
    compare.write(ticks as u32);
}

/// Ends the sleep of a core, or its next one.
pub fn interrupt_core(core: usize) {
    CLINT.offset(4 * core).write(1);
}

pub fn enable_virtio_interrupt(slot: usize) {
    let (source, enabled) = (1 + slot, PLIC.offset(0x2000));
    PLIC.offset(4 * source).write(1);
    enabled.write(enabled.read() | 1 << source);
}

pub fn acknowledge() {
    CLINT.offset(4 * core_number()).write(0);
    if core_number() == 0 {
        match CLAIM.read() {
            0 => {}
            source => CLAIM.write(source),
        }
    }
}
