//! ringfab on a Cortex-M0, or on RISC-V with no A extension. A timer interrupt and the main loop push to one queue and
//! add to one counter. Then a minimal endpoint echoes the messages of another, over a window in RAM.
#![no_std]
#![no_main]
#![allow(unsafe_code)]

#[cfg_attr(target_arch = "arm", path = "arm.rs")]
#[cfg_attr(target_arch = "riscv32", path = "riscv.rs")]
mod board;
mod echo;

use core::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use ringfab::device::{
    Alarm, Clock, Completion, CompletionFlags, CompletionQueue, Counter, CpuSignal, StaticPollSet, WakeFlag,
};
use semihosting::println;

/// Nanoseconds between two interrupts.
const TICK: u64 = 60_000;
const PER_PRODUCER: u32 = 20_000;
/// The counter passes 2^32 halfway.
const START: u64 = (1 << 32) - PER_PRODUCER as u64;

static QUEUE: CompletionQueue<16> = CompletionQueue::new();
static PUSHED: Counter = Counter::new();
static SET: StaticPollSet<2> = StaticPollSet::new();
static WAKE: WakeFlag = WakeFlag::new();

// Each has one writer, on the one core, so loads and stores will do.
static TICKS: AtomicU32 = AtomicU32::new(0);
static NEXT: [AtomicU32; 2] = [const { AtomicU32::new(0) }; 2];
static HAS_STARTED: AtomicBool = AtomicBool::new(false);
static MAIN_IS_PUSHING: AtomicBool = AtomicBool::new(false);
static INTERRUPTED_PUSHES: AtomicU32 = AtomicU32::new(0);

/// The critical section that stands in for compare-and-swap. Most boards get one from their support crate.
struct OneCore;
critical_section::set_impl!(OneCore);

// SAFETY: there is one core, and with interrupts masked nothing else runs on it.
unsafe impl critical_section::Impl for OneCore {
    unsafe fn acquire() -> u32 {
        board::mask()
    }

    unsafe fn release(old: u32) {
        // SAFETY: sections nest, and `old` is from this one's `acquire`.
        unsafe { board::unmask(old) }
    }
}

/// The ticks are the clock, and each ends a halt.
struct Timer;

impl Clock for Timer {
    type Instant = u64;

    fn now(&self) -> u64 {
        u64::from(TICKS.load(Relaxed)) * TICK
    }
}

impl Alarm for Timer {
    fn set(&self, _time: Option<u64>) {}
}

fn produce(producer: u32, most: u32) {
    let next = &NEXT[producer as usize];
    for number in next.load(Relaxed)..PER_PRODUCER.min(next.load(Relaxed) + most) {
        if QUEUE.push(Completion::new((number << 1 | producer).into(), CompletionFlags::SEND)).is_err() {
            break;
        }
        PUSHED.add(1);
        next.store(number + 1, Relaxed);
    }
}

fn tick() {
    let ticks = TICKS.load(Relaxed) + 1;
    TICKS.store(ticks, Relaxed);
    if HAS_STARTED.load(Relaxed) {
        INTERRUPTED_PUSHES.store(INTERRUPTED_PUSHES.load(Relaxed) + u32::from(MAIN_IS_PUSHING.load(Relaxed)), Relaxed);
        // Bursts of changing length move the next interrupt about in the main loop's code.
        produce(0, ticks.wrapping_mul(0x9e37_79b9) >> 30);
    }
}

fn share_a_queue() {
    let (sleep, mut read) = (CpuSignal::wfi(&WAKE, Timer), [0; 2]);
    PUSHED.set(START);
    SET.add(&QUEUE, 1).unwrap();
    HAS_STARTED.store(true, Relaxed);
    while read != [PER_PRODUCER; 2] {
        SET.wait(&mut [0], &sleep, None).unwrap();
        let outcome = QUEUE.read(16, |entry| {
            let next = &mut read[entry.context as usize & 1];
            assert_eq!(entry.context >> 1, (*next).into(), "lost, doubled or out of order");
            *next += 1;
        });
        outcome.expect("the set reported an empty queue");
        MAIN_IS_PUSHING.store(true, Relaxed);
        produce(1, read[0] - NEXT[1].load(Relaxed));
        MAIN_IS_PUSHING.store(false, Relaxed);
    }
    println!("completions in order: {} + {}", read[0], read[1]);
    println!("counter: {}", PUSHED.value());
    println!("interrupted pushes: {}", INTERRUPTED_PUSHES.load(Relaxed));
}

fn main() -> ! {
    share_a_queue();
    println!("echoes intact: {}", echo::run());
    semihosting::process::exit(0)
}
