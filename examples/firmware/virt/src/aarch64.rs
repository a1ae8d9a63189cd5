//! The AArch64 machine: start-up with the MMU on, PSCI, the virtual timer and the GICv2.
#![allow(unsafe_code)]

use core::arch::{asm, global_asm};

use crate::register::Register;

pub const PCI_CONFIG: usize = 0x3f00_0000;
pub const PCI_MEMORY: u32 = 0x1000_0000;
pub const VIRTIO_START: usize = 0x0a00_0000;
pub const VIRTIO_STRIDE: usize = 0x200;
pub const VIRTIO_SLOTS: usize = 32;

const WAKE_INTERRUPT: usize = 0;
const TIMER_INTERRUPT: usize = 27;
const FIRST_VIRTIO_INTERRUPT: usize = 48;
const NO_INTERRUPT: u32 = 1023;
const PSCI_CPU_ON: usize = 0xc400_0003;
const NANOSECONDS: u128 = 1_000_000_000;

// SAFETY: these are the two halves of the machine's interrupt controller.
const DISTRIBUTOR: Register = unsafe { Register::at(0x0800_0000) };
// SAFETY: as above.
const CPU_INTERFACE: Register = unsafe { Register::at(0x0801_0000) };

// Atomics need cacheable memory, so the MMU maps the first gigabyte as devices and the second as RAM.
// Interrupts stay masked: they end a WFI and run no handler.
global_asm!(
    ".section .rodata.pages, \"a\"
    .balign 4096
    pages:
        .quad 0x0060000000000401, 0x40000705, 0, 0

    .section .text.start, \"ax\"
    .global _start, _start_second
    _start:
        bl 3f
        ldr x0, =__first_stack_top
        mov sp, x0
        ldr x0, =__bss_start
        ldr x1, =__bss_end
    1:  cmp x0, x1
        b.hs 2f
        stp xzr, xzr, [x0], 16
        b 1b
    2:  b {first}
    _start_second:
        bl 3f
        ldr x0, =__second_stack_top
        mov sp, x0
        b {second}
    3:  mov x0, 3 << 20        // floating point
        msr cpacr_el1, x0
        adr x0, 4f
        msr vbar_el1, x0
        mov x0, 0xff00         // attribute 0: device; 1: write-back
        msr mair_el1, x0
        ldr x0, =0x803520      // 32-bit addresses, 4 KiB pages, cached walks, no upper half
        msr tcr_el1, x0
        ldr x0, =pages
        msr ttbr0_el1, x0
        tlbi vmalle1
        dsb sy
        isb
        mrs x0, sctlr_el1
        mov x1, 0x1005         // MMU, data cache, instruction cache
        orr x0, x0, x1
        msr sctlr_el1, x0
        isb
        ret
    .balign 2048
    4:  .skip 0x200
        mrs x0, esr_el1
        mrs x1, elr_el1
        b {trap}",
    first = sym crate::first_core,
    second = sym crate::second_core,
    trap = sym crate::trap,
);

macro_rules! system_register {
    ($name:literal) => {{
        let value: u64;
        // SAFETY: reads a register.
        unsafe { asm!("isb", concat!("mrs {}, ", $name), out(reg) value, options(nomem)) };
        value
    }};
}

fn enable_interrupt(number: usize) {
    DISTRIBUTOR.offset(0x100 + number / 32 * 4).write(1 << (number % 32));
}

pub fn init_core() {
    DISTRIBUTOR.write(1);
    CPU_INTERFACE.offset(4).write(0xff);
    CPU_INTERFACE.write(1);
    enable_interrupt(WAKE_INTERRUPT);
    enable_interrupt(TIMER_INTERRUPT);
}

pub fn core_number() -> usize {
    system_register!("mpidr_el1") as usize & 0xff
}

pub fn start_second_core() {
    // SAFETY: asks the firmware interface to start core 1 at its entry above.
    unsafe { asm!("dsb sy", "ldr x2, =_start_second", "hvc 0", in("x0") PSCI_CPU_ON, in("x1") 1, clobber_abi("C")) };
}

/// Nanoseconds since the machine started.
pub fn now() -> u64 {
    (u128::from(system_register!("cntvct_el0")) * NANOSECONDS / u128::from(system_register!("cntfrq_el0"))) as u64
}

pub fn set_alarm(time: Option<u64>) {
    let ticks = (u128::from(time.unwrap_or(0)) * u128::from(system_register!("cntfrq_el0"))).div_ceil(NANOSECONDS);
    let enabled = u64::from(time.is_some());
    // SAFETY: programs this core's virtual timer, which nothing else uses.
    unsafe { asm!("msr cntv_cval_el0, {}", "msr cntv_ctl_el0, {}", "isb", in(reg) ticks as u64, in(reg) enabled) };
}

/// Ends the sleep of a core, or its next one.
pub fn interrupt_core(core: usize) {
    DISTRIBUTOR.offset(0xf00).write(1 << (16 + core) | WAKE_INTERRUPT as u32);
}

pub fn enable_virtio_interrupt(slot: usize) {
    let number = FIRST_VIRTIO_INTERRUPT + slot;
    // Four interrupts share a word of targets; all of ours go to the first core.
    DISTRIBUTOR.offset(0x800 + number / 4 * 4).write(0x0101_0101);
    enable_interrupt(number);
}

pub fn acknowledge() {
    match CPU_INTERFACE.offset(0xc).read() {
        NO_INTERRUPT => {}
        interrupt => CPU_INTERFACE.offset(0x10).write(interrupt),
    }
}
