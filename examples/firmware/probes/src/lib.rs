//! The least board that the size probes can link with.
#![no_std]

use core::hint::black_box;

use ringfab::device::{Alarm, Bus, Clock, CpuSignal, WakeFlag};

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

/// What a window needs of it.
pub struct Board;

impl Bus for Board {
    fn now(&self) -> u64 {
        SLEEP.now()
    }

    fn random(&self, bytes: &mut [u8]) {
        black_box(bytes);
    }
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    loop {
        core::hint::spin_loop();
    }
}
