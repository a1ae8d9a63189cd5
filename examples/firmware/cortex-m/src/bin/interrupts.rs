//! A timer interrupt completes work while the main loop sleeps on a poll set.
#![no_std]
#![no_main]

use core::sync::atomic::Ordering;

use mps2::board::{HALTS, Timer};
use mps2::workload::{self, Consumer, PUSHED, SET};
use ringfab::device::{Clock, CpuSignal, DelaySignal, Signal, WaitError, WakeFlag};
use semihosting::println;

static WAKE: WakeFlag = WakeFlag::new();
static SLEEP: CpuSignal<Timer> = CpuSignal::wfi(&WAKE, Timer);

/// With nothing else running, only the deadline can end this wait.
fn time_out(name: &str, signal: &impl Signal<Instant = u64>) {
    let started = Timer.now();
    assert_eq!(PUSHED.wait(1, signal, Some(signal.now() + 10_000_000)), Err(WaitError::TimedOut));
    println!("deadline of 10 ms by {name}: {} ms", (Timer.now() - started) / 1_000_000);
}

#[cortex_m_rt::entry]
fn main() -> ! {
    Timer::start();
    time_out("WFI", &SLEEP);
    time_out("WFE", &CpuSignal::wfe(&WAKE, Timer));
    time_out("delay", &DelaySignal::new(Timer, 1_000_000));

    HALTS.store(0, Ordering::Relaxed);
    workload::start();
    let mut consumer = Consumer::default();
    while !consumer.is_done() {
        let mut ready = [0; 2];
        let count = SET.wait(&mut ready, &SLEEP, None).unwrap();
        consumer.handle(&ready[..count]);
    }
    consumer.report();
    println!("halts: {}", HALTS.load(Ordering::Relaxed));
    semihosting::process::exit(0)
}
