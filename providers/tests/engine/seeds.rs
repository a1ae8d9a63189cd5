//! Running a check over many seeds, and naming the one that fails.

use std::io::Write;
use std::ops::Range;
use std::panic::{RefUnwindSafe, catch_unwind};
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::time::Duration;

fn chosen_seeds() -> Option<Range<u64>> {
    let text = std::env::var("RINGFAB_SEEDS").ok()?;
    let number = |text: &str| text.parse::<u64>().expect("RINGFAB_SEEDS is a seed, or a range such as 0..100");
    Some(match text.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(&text)..number(&text) + 1,
    })
}

/// Ends the process if it is not sent the next seed in time.
fn watchdog() -> Sender<u64> {
    let (sender, seeds) = channel();
    std::thread::spawn(move || {
        let mut seed = 0;
        loop {
            match seeds.recv_timeout(Duration::from_secs(120)) {
                Ok(next) => seed = next,
                Err(RecvTimeoutError::Disconnected) => return,
                Err(RecvTimeoutError::Timeout) => {
                    // The test harness would keep what is printed in the usual way.
                    _ = writeln!(std::io::stderr(), "a run hangs; replay it with RINGFAB_SEEDS={seed}");
                    std::process::abort();
                }
            }
        }
    });
    sender
}

/// Checks the seeds that `RINGFAB_SEEDS` names, or else the first `count`.
pub fn for_each_seed(count: u64, check: impl Fn(u64) + RefUnwindSafe) {
    let seeds = chosen_seeds().unwrap_or(0..count);
    let watchdog = watchdog();
    let fails = |seed: &u64| watchdog.send(*seed).is_ok() && catch_unwind(|| check(*seed)).is_err();
    let failed: Vec<u64> =
        seeds.clone().filter(fails).inspect(|seed| eprintln!("seed {seed} failed")).take(5).collect();
    assert!(failed.is_empty(), "seeds {failed:?} failed; replay one with RINGFAB_SEEDS={}", failed[0]);
    println!("seeds {seeds:?} passed");
}
