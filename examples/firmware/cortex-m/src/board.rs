//! Arm's MPS2 board with the AN386 image: one timer is the clock, and the other the alarm.
#![allow(unsafe_code)]

use core::cell::Cell;
use core::sync::atomic::{AtomicU32, Ordering};

use cortex_m::interrupt::{self, Mutex};
use cortex_m::peripheral::NVIC;
use cortex_m_rt::exception;
use embedded_hal::delay::DelayNs;
use ringfab::device::{Alarm, Clock};

const NANOSECONDS_PER_TICK: u64 = 40;
const CLOCK: usize = 0x4000_0000;
const ALARM: usize = 0x4000_1000;
const ALARM_INTERRUPT: i16 = 9;

const CONTROL: usize = 0;
const VALUE: usize = 4;
const RELOAD: usize = 8;
const CLEAR_INTERRUPT: usize = 12;
const RUN: u32 = 1;
const INTERRUPT: u32 = 8;

/// How often the processor has halted.
pub static HALTS: AtomicU32 = AtomicU32::new(0);

fn write(timer: usize, register: usize, value: u32) {
    // SAFETY: a register of a timer, which only this module uses.
    unsafe { ((timer + register) as *mut u32).write_volatile(value) }
}

/// The board's clock and alarm.
pub struct Timer;

impl Timer {
    /// Starts the clock.
    pub fn start() {
        write(CLOCK, RELOAD, u32::MAX);
        write(CLOCK, CONTROL, RUN);
        // SAFETY: the handler below shares nothing but the alarm's own registers.
        unsafe { (*NVIC::PTR).iser[0].write(1 << ALARM_INTERRUPT) };
    }
}

impl Clock for Timer {
    type Instant = u64;

    /// The timer has 32 bits, so this must be called at least every 171 seconds. The alarm sees to that in a sleep.
    fn now(&self) -> u64 {
        static TICKS: Mutex<Cell<u64>> = Mutex::new(Cell::new(0));
        interrupt::free(|section| {
            let ticks = TICKS.borrow(section);
            // SAFETY: as in `write`.
            let low = !unsafe { ((CLOCK + VALUE) as *const u32).read_volatile() };
            ticks.update(|ticks| ticks + u64::from(low.wrapping_sub(ticks as u32)));
            ticks.get() * NANOSECONDS_PER_TICK
        })
    }
}

impl Alarm for Timer {
    fn set(&self, time: Option<u64>) {
        let left = time.unwrap_or(u64::MAX).saturating_sub(self.now());
        write(ALARM, VALUE, left.div_ceil(NANOSECONDS_PER_TICK).clamp(1, 1 << 31) as u32);
        write(ALARM, CONTROL, RUN | INTERRUPT);
    }

    fn acknowledge(&self) {
        HALTS.fetch_add(1, Ordering::Relaxed);
    }
}

impl DelayNs for Timer {
    fn delay_ns(&mut self, nanoseconds: u32) {
        let end = self.now() + u64::from(nanoseconds) + NANOSECONDS_PER_TICK;
        while self.now() < end {}
    }
}

#[exception]
unsafe fn DefaultHandler(number: i16) {
    assert_eq!(number, ALARM_INTERRUPT, "an interrupt has no handler");
    write(ALARM, CONTROL, 0);
    write(ALARM, CLEAR_INTERRUPT, 1);
}
