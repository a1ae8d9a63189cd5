//! The least board that the size probes can link with.
#![no_std]

use core::hint::black_box;

use ringfab::device::{Alarm, Clock, CpuSignal, WakeFlag};

/// A timer that the compiler cannot see through.
pub struct Timer;

impl Clock for Timer {
    type Instant = u64;

    fn now(&self) -> u64 {
        black_box(0)
    }
}

impl Alarm for Timer {
    fn set(&self, time: Option<u64>) {
        black_box(time);
    }
}

static WAKE: WakeFlag = WakeFlag::new();
/// What the probes sleep on.
pub static SLEEP: CpuSignal<Timer> = CpuSignal::wfi(&WAKE, Timer);

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    loop {
        core::hint::spin_loop();
    }
}
