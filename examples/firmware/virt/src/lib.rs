//! Board support for QEMU's `virt` machines, 32-bit RISC-V and AArch64. To port an example, replace this crate.
#![no_std]
#![allow(unsafe_code)]

mod dma;
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "riscv32", path = "riscv.rs")]
mod machine;
mod nic;
mod pci;
mod register;
mod virtio;

use ringfab::device::{Alarm, Clock, CpuSignal, Signal, WakeFlag, device_barrier};
use spin::Once;

pub use dma::DmaEngine;
pub use machine::{interrupt_core, now};
pub use nic::Nic;
pub use pci::shared_memory;
pub use semihosting::println;
pub use virtio::random;

/// The clock, and the timer of whichever core asks.
pub struct Timer;

impl Clock for Timer {
    type Instant = u64;

    fn now(&self) -> u64 {
        machine::now()
    }
}

impl Alarm for Timer {
    fn set(&self, time: Option<u64>) {
        machine::set_alarm(time);
    }

    fn acknowledge(&self) {
        machine::acknowledge();
    }
}

/// What the calling core sleeps on.
pub fn signal() -> CpuSignal<Timer> {
    static WAKE: [WakeFlag; 2] = [
        WakeFlag::with_interrupt(|| machine::interrupt_core(0)),
        WakeFlag::with_interrupt(|| machine::interrupt_core(1)),
    ];
    CpuSignal::wfi(&WAKE[machine::core_number()], Timer)
}

/// Names the function that the first core runs. When it returns, QEMU exits.
#[macro_export]
macro_rules! entry {
    ($main:path) => {
        #[allow(unsafe_code)]
        #[unsafe(no_mangle)]
        fn virt_main() {
            $main()
        }
    };
}

static SECOND_TASK: Once<fn()> = Once::new();

/// Runs `task` on the second core, which can be started once.
pub fn start_second_core(task: fn()) {
    SECOND_TASK.call_once(|| task);
    device_barrier();
    machine::start_second_core();
}

extern "C" fn first_core() -> ! {
    unsafe extern "Rust" {
        /// Defined by `entry!`.
        safe fn virt_main();
    }
    machine::init_core();
    virt_main();
    semihosting::process::exit(0)
}

extern "C" fn second_core() -> ! {
    machine::init_core();
    SECOND_TASK.wait()();
    let signal = signal();
    loop {
        signal.clear();
        signal.sleep(None);
    }
}

extern "C" fn trap(cause: usize, address: usize) -> ! {
    panic!("exception {cause:#x} at {address:#x}")
}

#[panic_handler]
fn panic(info: &core::panic::PanicInfo<'_>) -> ! {
    println!("{info}");
    semihosting::process::exit(101)
}
