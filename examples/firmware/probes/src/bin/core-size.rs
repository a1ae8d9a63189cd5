//! One queue, counter and poll set, with every everyday call and a sleep on each.
#![no_std]
#![no_main]
#![allow(unsafe_code)]

use core::hint::black_box as unknown;

use probes::SLEEP;
use ringfab::device::{Completion, CompletionQueue, Counter, StaticPollSet};

static QUEUE: CompletionQueue<16> = CompletionQueue::new();
static COUNTER: Counter = Counter::new();
static SET: StaticPollSet<2> = StaticPollSet::new();

#[unsafe(no_mangle)]
extern "C" fn _start() -> ! {
    let _ = unknown((SET.add(&QUEUE, 1), SET.add(&COUNTER, 2)));
    loop {
        let _ = unknown(QUEUE.push(unknown(Completion::new(0, Default::default()))));
        let _ = unknown(QUEUE.read(unknown(1), |entry| _ = unknown(entry)));
        unknown(QUEUE.read_error());
        unknown((COUNTER.add(unknown(1)), COUNTER.add_errors(unknown(1)), COUNTER.value()));
        unknown(SET.poll(unknown(&mut [0; 2])));
        let _ = unknown(QUEUE.wait(unknown(1), &SLEEP, unknown(None)));
        let _ = unknown(COUNTER.wait(unknown(1), &SLEEP, unknown(None)));
        let _ = unknown(SET.wait(unknown(&mut [0; 2]), &SLEEP, unknown(None)));
    }
}
