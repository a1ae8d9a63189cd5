//! Signals for a board: halting the processor, or counting delays.

mod raised;

use core::cell::{Cell, RefCell};
use core::sync::atomic::{AtomicBool, fence};
use core::task::Waker;

use embedded_hal::delay::DelayNs;
use raised::Raised;
use ringfab_core::{Clock, Raise, Signal};

use super::cpu;

/// The flag behind a [`CpuSignal`]. Each sleeper needs its own, in a `static`.
#[derive(Debug)]
pub struct WakeFlag {
    raised: Raised,
    interrupt: fn(),
}

impl WakeFlag {
    /// A flag that is raised from the sleeper's own core, or whose sleeper does not use WFI.
    pub const fn new() -> Self {
        Self::with_interrupt(|| {})
    }

    /// A flag that other cores raise. `interrupt` makes an interrupt pending on the sleeper's core, and must not wait.
    pub const fn with_interrupt(interrupt: fn()) -> Self {
        Self { raised: Raised(AtomicBool::new(false)), interrupt }
    }
}

impl Default for WakeFlag {
    fn default() -> Self {
        Self::new()
    }
}

impl Raise for WakeFlag {
    fn raise(&self) {
        self.raised.set();
        // The event and the interrupt must not overtake the flag.
        cpu::device_barrier();
        cpu::send_event();
        (self.interrupt)();
    }
}

/// A board's clock, in nanoseconds, with a timer that can end a halt.
pub trait Alarm: Clock<Instant = u64> {
    /// Makes an interrupt pending on this core at `time`, or at once if that has passed. It replaces the last request,
    /// and may come early.
    fn set(&self, time: Option<u64>);

    /// Called after each halt, to clear the pending interrupts that have no handler.
    fn acknowledge(&self) {}
}

/// A [`Signal`] that halts the processor, and loses no wake-up.
///
/// It needs Cortex-M, Cortex-R or Cortex-A in a privileged mode, AArch64 at EL1 or above, or RISC-V in machine mode.
/// Under an operating system, or on another processor, it spins.
///
/// ```
/// use ringfab::device::{Alarm, Clock, Counter, CpuSignal, WaitError, WakeFlag};
///
/// struct Timer;
/// # static NOW: std::sync::atomic::AtomicU64 = std::sync::atomic::AtomicU64::new(0);
/// # fn read_timer() -> u64 { NOW.fetch_add(100, std::sync::atomic::Ordering::Relaxed) }
/// # fn write_compare(_: u64) {}
///
/// impl Clock for Timer {
///     type Instant = u64;
///     fn now(&self) -> u64 { read_timer() }
/// }
///
/// impl Alarm for Timer {
///     fn set(&self, time: Option<u64>) { write_compare(time.unwrap_or(u64::MAX)) }
/// }
///
/// static WAKE: WakeFlag = WakeFlag::new();
/// static SLEEP: CpuSignal<Timer> = CpuSignal::wfi(&WAKE, Timer);
/// static DONE: Counter = Counter::new();
///
/// assert_eq!(DONE.wait(1, &SLEEP, Some(SLEEP.now() + 1000)), Err(WaitError::TimedOut));
/// ```
#[derive(Debug)]
pub struct CpuSignal<A> {
    flag: &'static WakeFlag,
    alarm: A,
    uses_events: bool,
}

impl<A: Alarm> CpuSignal<A> {
    /// Sleeps by WFI. Any pending interrupt ends the sleep, with or without a handler. For another core to end it,
    /// make the flag [`with_interrupt`](WakeFlag::with_interrupt).
    pub const fn wfi(flag: &'static WakeFlag, alarm: A) -> Self {
        Self { flag, alarm, uses_events: false }
    }

    /// Sleeps by Arm's WFE, which other cores end with no interrupt. The alarm's interrupt must have a handler.
    /// On RISC-V it spins.
    pub const fn wfe(flag: &'static WakeFlag, alarm: A) -> Self {
        Self { flag, alarm, uses_events: true }
    }
}

impl<A: Alarm> Clock for CpuSignal<A> {
    type Instant = u64;

    fn now(&self) -> u64 {
        self.alarm.now()
    }
}

impl<A: Alarm> Signal for CpuSignal<A> {
    fn waker(&self) -> Waker {
        self.flag.to_waker()
    }

    fn clear(&self) {
        self.flag.raised.clear();
    }

    fn sleep(&self, deadline: Option<u64>) {
        if !self.uses_events {
            // The alarm is set with interrupts masked, so its handler cannot use it up before the halt.
            cpu::wait_for_interrupt_unless(|| {
                self.alarm.set(deadline);
                self.flag.raised.get()
            });
        } else {
            self.alarm.set(deadline);
            if !self.flag.raised.get() {
                // A raise or a handler since the look has set the event register, and this returns at once.
                cpu::wait_for_event();
            }
        }
        self.alarm.acknowledge();
        // An interrupt that comes after the caller's next look for work must not be the one just cleared.
        cpu::device_barrier();
    }
}

/// A [`Signal`] for a board that has a delay but no timer to read.
///
/// Its clock is the sum of its own delays, in nanoseconds, so a deadline can be late but never early.
#[derive(Debug)]
pub struct DelaySignal<D> {
    delay: RefCell<D>,
    step: u32,
    slept: Cell<u64>,
}

impl<D: DelayNs> DelaySignal<D> {
    /// A signal whose waits look for work every `step` nanoseconds.
    pub const fn new(delay: D, step: u32) -> Self {
        Self { delay: RefCell::new(delay), step: if step == 0 { 1 } else { step }, slept: Cell::new(0) }
    }
}

impl<D> Clock for DelaySignal<D> {
    type Instant = u64;

    fn now(&self) -> u64 {
        self.slept.get()
    }
}

impl<D: DelayNs> Signal for DelaySignal<D> {
    fn waker(&self) -> Waker {
        Waker::noop().clone()
    }

    fn clear(&self) {}

    fn sleep(&self, deadline: Option<u64>) {
        let left = deadline.map_or(u64::MAX, |deadline| deadline.saturating_sub(self.now()));
        let step = left.min(self.step.into());
        if let Ok(mut delay) = self.delay.try_borrow_mut() {
            delay.delay_ns(step as u32);
            self.slept.set(self.now() + step);
        }
    }
}
