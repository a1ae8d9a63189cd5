//! Links only if push, read, add and poll cannot panic: the panic handler calls a function that does not exist.
#![no_std]
#![no_main]
#![allow(unsafe_code)]

use core::hint::black_box as unknown;

use ringfab::device::{Completion, CompletionQueue, ContextEntry, Counter, PollSet, Queue, StaticPollSet};

static QUEUE: CompletionQueue<16> = CompletionQueue::new();
static COUNTER: Counter = Counter::new();
static SET: StaticPollSet<4> = StaticPollSet::new();

/// The compiler knows nothing of the objects' state or capacity, nor of the arguments.
fn exercise(queue: &'static Queue<Completion>, counter: &'static Counter, set: &'static PollSet) {
    let _ = unknown(queue.push(unknown(Completion::new(0, Default::default()))));
    let _ = unknown(queue.read(unknown(1), |entry| _ = unknown(entry)));
    let _ = unknown(queue.read_into::<ContextEntry>(unknown(&mut [])));
    unknown((queue.read_error(), queue.pop()));
    unknown((counter.add(unknown(1)), counter.add_errors(unknown(1)), counter.set(unknown(1))));
    unknown((counter.value(), counter.errors()));
    unknown(set.poll(unknown(&mut [])));
}

#[unsafe(no_mangle)]
extern "C" fn _start() -> ! {
    // Joining brings in the code that a poll reaches through a member's table.
    let _ = unknown((SET.add(&QUEUE, 1), SET.add_at(&COUNTER, 2, unknown(3))));
    loop {
        exercise(unknown(&QUEUE), unknown(&COUNTER), unknown(&SET));
        // The stage sets this once, to see that the check can fail.
        #[cfg(feature = "one-panic")]
        unknown([0_u8; 2][unknown(0)]);
    }
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    unsafe extern "C" {
        safe fn a_panic_is_reachable() -> !;
    }
    a_panic_is_reachable()
}
