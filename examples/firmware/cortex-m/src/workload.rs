//! A million completions from two producers: the SysTick interrupt, and whoever consumes them.

use core::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use cortex_m::peripheral::syst::SystClkSource;
use cortex_m_rt::exception;
use ringfab::device::{Completion, CompletionFlags, CompletionQueue, Counter, StaticPollSet};
use semihosting::println;

const PER_PRODUCER: u32 = 500_000;
/// The counter passes 2^32 halfway.
const START: u64 = (1 << 32) - PER_PRODUCER as u64;
/// The counter's last value.
pub const END: u64 = START + 2 * PER_PRODUCER as u64;

/// Takes both producers' completions.
pub static QUEUE: CompletionQueue<64> = CompletionQueue::new();
/// Counts them.
pub static PUSHED: Counter = Counter::new();
/// Holds the queue and the counter.
pub static SET: StaticPollSet<2> = StaticPollSet::new();
const QUEUE_READY: u64 = 1;
const COUNTER_READY: u64 = 2;

// Statistics, on one core: Relaxed will do.
static MAIN_IS_PUSHING: AtomicBool = AtomicBool::new(false);
static INTERRUPTED_PUSHES: AtomicU32 = AtomicU32::new(0);

/// Pushes up to `most` of a producer's completions. What a full queue hands back is pushed next time.
fn produce(producer: u32, next: &mut u32, most: u32) {
    for number in *next..PER_PRODUCER.min(*next + most) {
        if QUEUE.push(Completion::new((number << 1 | producer).into(), CompletionFlags::SEND)).is_err() {
            break;
        }
        PUSHED.add(1);
        *next += 1;
    }
}

#[exception]
fn SysTick() {
    static mut NEXT: u32 = 0;
    static mut RANDOM: u32 = 1;

    INTERRUPTED_PUSHES.fetch_add(MAIN_IS_PUSHING.load(Relaxed).into(), Relaxed);
    // Bursts of changing length move the next interrupt about in the main loop's code.
    *RANDOM = RANDOM.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
    produce(0, NEXT, *RANDOM >> 28);
}

/// Fills the set and starts the interrupt.
pub fn start() {
    PUSHED.set(START);
    SET.add(&QUEUE, QUEUE_READY).unwrap();
    SET.add(&PUSHED, COUNTER_READY).unwrap();
    let mut systick = cortex_m::Peripherals::take().unwrap().SYST;
    systick.set_clock_source(SystClkSource::Core);
    systick.set_reload(9_000);
    systick.enable_interrupt();
    systick.enable_counter();
}

/// Checks each completion, and answers each of the interrupt's with one of its own.
#[derive(Default)]
pub struct Consumer {
    read: [u32; 2],
    pushed: u32,
    counted: u64,
}

impl Consumer {
    /// Does the work that the poll set reported.
    pub fn handle(&mut self, ready: &[u64]) {
        if ready.contains(&QUEUE_READY) {
            let read = QUEUE.read(16, |entry| {
                let next = &mut self.read[entry.context as usize & 1];
                assert_eq!(entry.context >> 1, (*next).into(), "lost, doubled or out of order");
                *next += 1;
            });
            read.expect("the set reported an empty queue");
            let owed = self.read[0] - self.pushed;
            MAIN_IS_PUSHING.store(true, Relaxed);
            produce(1, &mut self.pushed, owed);
            MAIN_IS_PUSHING.store(false, Relaxed);
        }
        if ready.contains(&COUNTER_READY) {
            let value = PUSHED.value();
            assert!((self.counted..=END).contains(&value), "the counter was torn");
            self.counted = value;
        }
    }

    /// Whether every completion has been read, and the last count reported.
    pub fn is_done(&self) -> bool {
        self.read == [PER_PRODUCER; 2] && self.counted == END
    }

    /// Prints what happened.
    pub fn report(&self) {
        assert!(QUEUE.is_empty());
        println!("completions in order: {} + {}", self.read[0], self.read[1]);
        println!("counter: {}", PUSHED.value());
        println!("interrupted pushes: {}", INTERRUPTED_PUSHES.load(Relaxed));
    }
}
