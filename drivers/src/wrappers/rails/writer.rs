//! Cutting the stream into segments, and choosing a connection for each.

use std::time::Duration;

use super::pace::FIRST_GUESS;
use super::rail::{MAX_HEAD, Rail};
use super::wire::Header;
use crate::queue::prefix;

/// A write of this many bytes is spread.
pub(super) const LONG: usize = 32 << 10;
/// The time between two measurements, for each connection that they ask.
const MEASURE_INTERVAL: Duration = Duration::from_micros(100);

pub(super) struct Writer {
    next: u32,
    written: u64,
    /// The connection for short writes.
    home: usize,
    /// The connection that the last segment has promised for the next.
    promised: Option<usize>,
    next_measure: Duration,
}

impl Writer {
    pub(super) fn new() -> Self {
        Self { next: 0, written: 0, home: 0, promised: Some(0), next_measure: Duration::ZERO }
    }

    pub(super) fn written(&self) -> u64 {
        self.written
    }

    /// The connection that the next short write takes.
    #[inline]
    pub(super) fn lane(&self) -> usize {
        self.promised.unwrap_or(self.home)
    }

    #[inline]
    pub(super) fn write_whole(&mut self, rails: &mut [Rail], head: &[u8], body: &[u8]) -> bool {
        let (head, body) = if body.is_empty() { (body, head) } else { (head, body) };
        rails.iter_mut().for_each(|rail| rail.is_full = false);
        let (lane, len) = (self.lane(), head.len() + body.len());
        len == 0
            || (len < LONG && head.len() <= MAX_HEAD && self.send(rails, lane, lane == self.home, head, body, false))
    }

    pub(super) fn write(&mut self, rails: &mut [Rail], head: &[u8], body: &[u8], now: fn() -> Duration) -> usize {
        if head.len() > MAX_HEAD {
            let count = self.write(rails, &[], head, now);
            return if count < head.len() { count } else { count + self.write(rails, &[], body, now) };
        }
        rails.iter_mut().for_each(|rail| rail.is_full = false);
        let (lane, len) = (self.lane(), head.len() + body.len());
        if len < LONG {
            return if len > 0 && self.send(rails, lane, lane == self.home, head, body, true) { len } else { 0 };
        }
        let (mut head, mut body) = (head, body);
        while let left @ 1.. = head.len() + body.len() {
            self.measure_if_due(rails, now());
            let Some((index, most)) = self.choose(rails, left) else { break };
            // A scrap is not worth a segment of its own.
            let (of_head, of_body) = prefix(head, body, if left < most + most / 4 { left } else { most });
            if rails[index].flush() && self.send(rails, index, false, of_head, of_body, true) {
                (head, body) = (&head[of_head.len()..], &body[of_body.len()..]);
                rails[index].is_full = rails[index].has_backlog() || !rails[index].link.flush();
            } else {
                rails[index].is_full = true;
            }
        }
        len - head.len() - body.len()
    }

    #[inline]
    fn send(
        &mut self,
        rails: &mut [Rail],
        index: usize,
        stays: bool,
        head: &[u8],
        body: &[u8],
        may_split: bool,
    ) -> bool {
        let header = Header { number: self.next, len: head.len() + body.len(), stays };
        let is_taken = rails[index].send(header, self.written, head, body, may_split);
        if is_taken {
            (self.next, self.promised) = (self.next.wrapping_add(1), stays.then_some(index));
            self.written += header.len as u64;
        }
        is_taken
    }

    /// The connection on which the next of `left` bytes would arrive first, and how many to give it so that all
    /// connections finish together. `None` if it is better to wait for one that is full.
    fn choose(&self, rails: &[Rail], left: usize) -> Option<(usize, usize)> {
        let queued: f64 = rails.iter().map(|rail| rail.pace.queued() as f64).sum();
        let finish = (queued + left as f64) / rails.iter().map(|rail| rail.pace.rate()).sum::<f64>();
        let arrival = |rail: &Rail| rail.pace.arrival(rail.pace.least_segment().min(left));
        let index = match self.promised {
            Some(index) => Some(index).filter(|index| !rails[*index].is_full)?,
            None => {
                let limit = rails.iter().map(arrival).fold(f64::INFINITY, f64::min).max(finish);
                let open = rails.iter().enumerate().filter(|(_, rail)| !rail.is_full);
                let arrivals = open.map(|(index, rail)| (index, arrival(rail)));
                arrivals.min_by(|a, b| a.1.total_cmp(&b.1)).filter(|(_, time)| *time <= limit)?.0
            }
        };
        Some((index, rails[index].pace.segment_within(finish)))
    }

    fn measure_if_due(&mut self, rails: &mut [Rail], now: Duration) {
        if now >= self.next_measure {
            self.next_measure = now + MEASURE_INTERVAL * rails.len() as u32;
            let worked = rails.iter_mut().map(Rail::measure).max().unwrap_or_default();
            rails.iter_mut().for_each(|rail| rail.pace.age(worked));
            self.plan(rails);
        }
    }

    /// Sets the rates to plan with, and moves short writes to a connection that is clearly faster.
    pub(super) fn plan(&mut self, rails: &mut [Rail]) {
        let best = rails.iter().filter_map(|rail| rail.pace.measured()).reduce(f64::max).unwrap_or(FIRST_GUESS);
        rails.iter_mut().for_each(|rail| rail.pace.plan(best));
        for (index, rail) in rails.iter().enumerate() {
            let home = &rails[self.home].pace;
            let is_known = rail.pace.measured().is_some() || home.measured().is_none();
            if is_known && rail.pace.latency() * 1.25 + 20e-6 < home.latency() {
                self.home = index;
            }
        }
    }
}
