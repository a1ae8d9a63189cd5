//! Two resumable links over connections in memory, on a virtual clock. Everything follows from a seed.

mod ends;
mod engines;
mod streams;
mod world;

/// Checks the seeds that `RINGFAB_SEEDS` names, or else the first `count`.
fn for_each_seed(count: u64, check: impl Fn(u64) + std::panic::RefUnwindSafe) {
    let number = |text: &str| text.parse::<u64>().expect("RINGFAB_SEEDS is a seed, or a range such as 0..100");
    let seeds = std::env::var("RINGFAB_SEEDS").map_or(0..count, |text| match text.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(&text)..number(&text) + 1,
    });
    for seed in seeds {
        assert!(std::panic::catch_unwind(|| check(seed)).is_ok(), "replay it with RINGFAB_SEEDS={seed}");
    }
}
