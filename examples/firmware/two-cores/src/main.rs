//! Two cores push to one queue and add to one counter. The first also consumes, and sleeps on thresholds.
//!
//! No wait has a deadline until the last, so a lost wake-up would hang the run.
#![no_std]
#![no_main]

use ringfab::device::{
    Clock, Completion, CompletionFlags, CompletionQueue, ContextEntry, Counter, StaticRing, Threshold, Trigger,
    WaitError,
};
use virt::println;

const ROUNDS: u64 = 200;
/// What each core pushes in a round.
const BURST: u64 = 250;
const PER_ROUND: u64 = 2 * BURST;
/// The counter passes 2^32 halfway.
const START: u64 = (1 << 32) - ROUNDS * BURST;

static QUEUE: CompletionQueue<512> = CompletionQueue::new();
static PUSHED: Counter = Counter::new();
static ROUNDS_OPEN: Counter = Counter::new();

/// They run on whichever core's add meets their threshold.
static TRIGGERS: [Trigger; 4] = [const { Trigger::new(note_firing) }; _];
static FIRED: StaticRing<u64, 4> = StaticRing::new();
static FIRINGS: Counter = Counter::new();

fn note_firing(threshold: u64) {
    assert!(PUSHED.value() >= threshold, "a trigger fired early");
    FIRED.push(threshold).expect("a trigger fired twice");
    FIRINGS.add(1);
}

fn produce(core: u64, round: u64) {
    for number in round * BURST..(round + 1) * BURST {
        QUEUE.push(Completion::new(number << 1 | core, CompletionFlags::SEND)).expect("a round fits in the queue");
        PUSHED.add(1);
    }
}

fn second_core() {
    for round in 0..ROUNDS {
        ROUNDS_OPEN.wait(round + 1, &virt::signal(), None).unwrap();
        produce(1, round);
    }
}

fn main() {
    let signal = virt::signal();
    PUSHED.set(START);
    virt::start_second_core(second_core);

    let mut next = [0; 2];
    for round in 0..ROUNDS {
        let base = START + round * PER_ROUND;
        let thresholds = [1, 2, 3, 4].map(|quarter| base + quarter * PER_ROUND / 4);
        for (trigger, threshold) in TRIGGERS.iter().zip(thresholds).rev() {
            PUSHED.submit(trigger, Threshold::Successes(threshold), threshold).unwrap();
        }

        ROUNDS_OPEN.add(1);
        // In every other round, wait for the second core to be under way, so that the two contend.
        PUSHED.wait(base + round % 2, &signal, None).unwrap();
        produce(0, round);

        let mut batch = [ContextEntry::default(); 50];
        for _ in 0..PER_ROUND / 50 {
            assert_eq!(QUEUE.read_blocking(&mut batch, 50, &signal, None), Ok(50));
            for ContextEntry { context } in batch {
                let next = &mut next[context as usize & 1];
                assert_eq!(context >> 1, *next, "lost, doubled or out of order");
                *next += 1;
            }
        }

        assert_eq!(PUSHED.wait(base + PER_ROUND, &signal, None), Ok(base + PER_ROUND));
        FIRINGS.wait(4 * (round + 1), &signal, None).unwrap();
        assert_eq!(thresholds.map(|_| FIRED.pop()), thresholds.map(Some), "triggers fire in threshold order");
    }

    let deadline = signal.now() + 5_000_000;
    assert_eq!(PUSHED.wait(u64::MAX, &signal, Some(deadline)), Err(WaitError::TimedOut));
    assert!(signal.now() >= deadline && QUEUE.is_empty());
    println!("completions in order: {} + {}", next[0], next[1]);
    println!("triggers in order: {}", FIRINGS.value());
    println!("counter: {}", PUSHED.value());
}

virt::entry!(main);
