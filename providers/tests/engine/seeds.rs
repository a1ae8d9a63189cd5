//! Running a check over many seeds, and naming the one that fails.

use std::ops::Range;
use std::panic::{RefUnwindSafe, catch_unwind};

fn chosen_seeds() -> Option<Range<u64>> {
    let text = std::env::var("RINGFAB_SEEDS").ok()?;
    let number = |text: &str| text.parse::<u64>().expect("RINGFAB_SEEDS is a seed, or a range such as 0..100");
    Some(match text.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(&text)..number(&text) + 1,
    })
}

/// Checks the seeds that `RINGFAB_SEEDS` names, or else the first `count`.
pub fn for_each_seed(count: u64, check: impl Fn(u64) + RefUnwindSafe) {
    let seeds = chosen_seeds().unwrap_or(0..count);
    let failed: Vec<u64> = seeds.clone().filter(|seed| catch_unwind(|| check(*seed)).is_err()).take(5).collect();
    assert!(failed.is_empty(), "seeds {failed:?} failed; replay one with RINGFAB_SEEDS={}", failed[0]);
    println!("seeds {seeds:?} passed");
}
