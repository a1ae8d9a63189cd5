//! The timing loops, the same for ringfab and for the bare socket.

use std::time::{Duration, Instant};

use anyhow::Result;
use hdrhistogram::Histogram;
use serde::Serialize;

use crate::options::Link;

/// A way to exchange messages of one size with the server.
pub trait Exchange {
    /// Makes one checked exchange, and returns its latency, without the time to fill and check.
    fn ping(&mut self) -> Result<Duration>;

    /// Moves `count` messages, and returns once the server has them all.
    fn burst(&mut self, count: usize) -> Result<()>;
}

/// The results for one link and size.
#[derive(Serialize)]
pub struct Row {
    pub transport: Link,
    pub size: usize,
    pub median_us: f64,
    pub p99_us: f64,
    pub messages_per_second: f64,
    pub bytes_per_second: f64,
    pub round_trips: u64,
    pub streamed: u64,
}

/// How many messages of `size` bytes to keep in flight, so that their buffers stay in the cache.
pub fn depth(size: usize) -> usize {
    ((2 << 20) / size.max(1)).clamp(2, 512)
}

/// Spends half of `time` on latency and half on rate, each after a warm-up.
pub fn measure(exchange: &mut impl Exchange, transport: Link, size: usize, time: Duration) -> Result<Row> {
    let (warm_up, timed) = (time / 20, time * 9 / 20);
    let mut nanoseconds = Histogram::<u64>::new_with_max(3_600_000_000_000, 3)?;
    repeat_for(warm_up, || exchange.ping().map(drop))?;
    repeat_for(timed, || exchange.ping().map(|latency| nanoseconds.saturating_record(latency.as_nanos() as u64)))?;

    // Bursts grow until the wait for each one's answer no longer matters, however slow the server.
    let mut count = 2;
    let mut stream_for = |span| -> Result<(u64, Duration)> {
        let mut streamed = 0;
        let elapsed = repeat_for(span, || {
            let start = Instant::now();
            exchange.burst(count)?;
            streamed += count as u64;
            count *= if start.elapsed() < time / 20 && count < 1 << 20 { 2 } else { 1 };
            Ok(())
        })?;
        Ok((streamed, elapsed))
    };
    stream_for(warm_up)?;
    let (streamed, elapsed) = stream_for(timed)?;
    let rate = streamed as f64 / elapsed.as_secs_f64();
    Ok(Row {
        transport,
        size,
        median_us: nanoseconds.value_at_quantile(0.5) as f64 / 1e3,
        p99_us: nanoseconds.value_at_quantile(0.99) as f64 / 1e3,
        messages_per_second: rate,
        bytes_per_second: rate * size as f64,
        round_trips: nanoseconds.len(),
        streamed,
    })
}

/// Runs `step` at least once, and returns for how long it ran.
fn repeat_for(time: Duration, mut step: impl FnMut() -> Result<()>) -> Result<Duration> {
    let start = Instant::now();
    loop {
        step()?;
        let elapsed = start.elapsed();
        if elapsed >= time {
            return Ok(elapsed);
        }
    }
}

/// Paces a busy loop. It gives the CPU away once a wait is long, since the peer may need that CPU.
pub struct Spinner {
    spins_left: u32,
}

impl Spinner {
    pub fn new() -> Self {
        static SPINS: std::sync::LazyLock<u32> = std::sync::LazyLock::new(|| {
            if std::thread::available_parallelism().is_ok_and(|cpus| cpus.get() > 1) { 300 } else { 0 }
        });
        Self { spins_left: *SPINS }
    }

    /// Pauses, and says whether the wait is long enough to be worth a look at the clock.
    pub fn pause(&mut self) -> bool {
        if self.spins_left == 0 {
            std::thread::yield_now();
            return true;
        }
        self.spins_left -= 1;
        false
    }
}
