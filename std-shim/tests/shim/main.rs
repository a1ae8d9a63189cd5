//! The core on real threads, descriptors and signal handlers.

mod descriptors;
mod interrupts;
mod sets;
mod threads;

use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use ringfab_std::sys;

type Event = Result<u64, ()>;

/// Runs a test whose waits have no deadline, so that a lost wake-up fails it and is not covered for.
fn with_watchdog(test: impl FnOnce() + Send + 'static) {
    let (done, finished) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        test();
        done.send(())
    });
    finished.recv_timeout(Duration::from_secs(180)).expect("the test failed or hung");
}

fn after_ms(milliseconds: u64) -> Option<Instant> {
    Some(Instant::now() + Duration::from_millis(milliseconds))
}

fn is_readable(fd: impl AsFd) -> bool {
    sys::wait_readable(fd, after_ms(0)).unwrap()
}
