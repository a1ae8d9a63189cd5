//! How fast a connection delivers, and so how long new bytes would wait on it. Rates are in bytes a second.

use std::mem::take;
use std::time::Duration;

use super::wire::Header;
use crate::os::sys::Traffic;

/// The busy time that makes a measurement. The kernel counts it in ticks of 1 to 10 ms.
const SAMPLE: Duration = Duration::from_millis(8);
/// Measurements lose half their weight in this many seconds of transfers.
const HALF_LIFE: f64 = 0.25;
/// After this many short segments, the busy time tells of round trips and not of the rate.
const MANY_SHORT: u32 = 64;
/// The rate of every connection until one has been measured.
pub(super) const FIRST_GUESS: f64 = 100e6;
/// Too much on a slow connection holds up all the others, and too little costs only its own small share. So one with
/// a tenth of the best rate is trusted with 0.7 of its own.
const CAUTION: f64 = 0.15;

const MIN_SEGMENT: usize = 4 << 10;
const MAX_SEGMENT: usize = 256 << 10;
/// A connection that has not been measured may be very slow, so it is trusted with little.
const TRIAL_SEGMENT: usize = 16 << 10;
const TRIAL_UNSENT: usize = 32 << 10;

#[inline]
fn is_short(header: Header) -> bool {
    header.stays || header.len < MIN_SEGMENT
}

#[derive(Default)]
pub(super) struct Pace {
    last: Traffic,
    /// What has been seen towards the next measurement.
    sample: Traffic,
    short_segments: u32,
    /// The weighted sums of the measurements.
    bytes: f64,
    seconds: f64,
    /// The rate to plan with.
    rate: f64,
    queued: usize,
}

impl Pace {
    pub(super) fn new(traffic: Traffic) -> Self {
        Self { last: traffic, rate: FIRST_GUESS, ..Self::default() }
    }

    #[inline]
    pub(super) fn note_segment(&mut self, header: Header) {
        self.queued = self.queued.saturating_add(header.len);
        self.short_segments = self.short_segments.saturating_add(is_short(header).into());
    }

    /// Whether what it has done since it was last observed is a measurement, which this segment would spoil.
    #[inline]
    pub(super) fn is_spoilt_by(&self, header: Header) -> bool {
        self.short_segments == 0 && self.queued >= MIN_SEGMENT && is_short(header)
    }

    /// Takes in the kernel's counts, and says how long the connection has worked since the last time.
    pub(super) fn observe(&mut self, traffic: Traffic, queued: usize) -> Duration {
        let last = std::mem::replace(&mut self.last, traffic);
        let had_work = std::mem::replace(&mut self.queued, queued) >= MIN_SEGMENT;
        // The peer's kernel takes its time to acknowledge a short segment that comes last.
        let most_short = if queued >= MIN_SEGMENT { MANY_SHORT } else { 0 };
        if take(&mut self.short_segments) > most_short || !had_work {
            return Duration::ZERO;
        }
        let (busy, held_back) =
            (traffic.busy.saturating_sub(last.busy), traffic.held_back.saturating_sub(last.held_back));
        self.sample.acknowledged += traffic.acknowledged.saturating_sub(last.acknowledged);
        self.sample.busy += busy;
        self.sample.held_back += held_back;
        if self.sample.busy >= SAMPLE {
            let sample = take(&mut self.sample);
            // Otherwise it shows the pace of the peer's program, or of the rail that the peer waited for.
            if sample.held_back <= sample.busy / 2 {
                self.bytes += sample.acknowledged as f64;
                self.seconds += (sample.busy - sample.held_back).as_secs_f64();
            }
        }
        busy.saturating_sub(held_back)
    }

    /// The link has transferred for this long.
    pub(super) fn age(&mut self, time: Duration) {
        let weight = (-time.as_secs_f64().min(4.0 * HALF_LIFE) / HALF_LIFE).exp2();
        (self.bytes, self.seconds) = (self.bytes * weight, self.seconds * weight);
    }

    pub(super) fn measured(&self) -> Option<f64> {
        (self.seconds > 1e-9).then(|| (self.bytes / self.seconds).max(1e3))
    }

    /// Sets the rate to plan with. It rises towards the `best` of the link as measurements fade, so that a
    /// connection that was once slow is tried again.
    pub(super) fn plan(&mut self, best: f64) {
        let doubt = (SAMPLE.as_secs_f64() / 2.0 / self.seconds).max(1.0);
        let rate = self.measured().map_or(best, |rate| (rate * doubt).min(best));
        self.rate = rate * (rate / best).powf(CAUTION);
    }

    pub(super) fn rate(&self) -> f64 {
        self.rate
    }

    pub(super) fn queued(&self) -> usize {
        self.queued
    }

    /// The seconds until `len` more bytes would have arrived.
    pub(super) fn arrival(&self, len: usize) -> f64 {
        (self.queued as f64 / self.rate).max(self.last.round_trip.as_secs_f64() / 2.0) + len as f64 / self.rate
    }

    /// The seconds that a message of middling size takes when nothing is queued.
    pub(super) fn latency(&self) -> f64 {
        self.last.round_trip.as_secs_f64() / 2.0 + 16384.0 / self.measured().unwrap_or(self.rate)
    }

    fn bytes_in(&self, seconds: f64, least: usize, most: usize) -> Option<usize> {
        self.measured().map(|rate| ((rate * seconds) as usize).clamp(least, most))
    }

    /// The shortest segment that is worth its system calls.
    pub(super) fn least_segment(&self) -> usize {
        self.bytes_in(20e-6, MIN_SEGMENT, MAX_SEGMENT / 4).unwrap_or(MIN_SEGMENT)
    }

    /// The segment that would arrive in `seconds`. It is kept short, since later ones wait for it at the receiver.
    pub(super) fn segment_within(&self, seconds: f64) -> usize {
        let most = self.bytes_in(2e-3, 2 * MIN_SEGMENT, MAX_SEGMENT).unwrap_or(TRIAL_SEGMENT);
        ((seconds * self.rate) as usize).saturating_sub(self.queued).clamp(self.least_segment(), most)
    }

    /// How much the kernel may hold unsent. What it holds can no longer be given to a faster connection.
    pub(super) fn unsent_limit(&self) -> usize {
        self.bytes_in(8e-3, TRIAL_UNSENT, 1 << 30).unwrap_or(TRIAL_UNSENT).next_power_of_two()
    }
}
