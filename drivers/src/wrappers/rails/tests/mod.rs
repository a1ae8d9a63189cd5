mod net;

use std::sync::LazyLock;
use std::time::Duration;

use fastrand::Rng;
use net::{Desk, Shared, now, pass};
use ringfab_core::Fault;
use ringfab_core::link::Link;

use super::pace::Pace;
use super::wire::Header;
use super::{News, Striped, hostile};
use crate::os::sys::Traffic;

const TICK: Duration = Duration::from_micros(500);
const MEGABIT: f64 = 125_000.0;
const PERIOD: usize = (1 << 20) + 7;

/// Up to a period of the stream that every test sends.
fn stream(offset: usize, len: usize) -> &'static [u8] {
    static BYTES: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let mut bytes = vec![0; PERIOD];
        Rng::with_seed(1).fill(&mut bytes);
        bytes.repeat(2)
    });
    &BYTES[offset % PERIOD..][..len.min(PERIOD)]
}

/// An owner that sleeps whenever its link lets it, and so hangs if a wake-up is lost.
struct Side {
    link: Striped,
    desk: Desk,
    rng: Rng,
    /// Writes are of any length up to this; 0 for the longest.
    scatter: usize,
    goal: usize,
    sent: usize,
    received: usize,
    fault: Option<Fault>,
    is_asleep: bool,
}

impl Side {
    fn write(&mut self) -> bool {
        let len = if self.scatter == 0 { PERIOD } else { 1 + (self.rng.usize(..self.scatter) >> self.rng.u32(..12)) };
        let bytes = stream(self.sent, len.min(self.goal - self.sent));
        let (head, body) = bytes.split_at(self.rng.usize(..=bytes.len().min(250)));
        let is_whole = self.rng.bool() && self.link.write_whole(head, body);
        let count = if is_whole { bytes.len() } else { self.link.write(head, body) };
        self.sent += count;
        count > 0
    }

    fn read(&mut self) -> Result<bool, Fault> {
        let mut bytes = vec![0; if self.scatter == 0 { 1 << 16 } else { self.rng.usize(1..20_000) }];
        let count = if self.rng.bool() {
            self.link.read(&mut bytes)?
        } else {
            self.link.fetch()?;
            let count = self.link.input().copy_to(&mut bytes);
            self.link.consume(count);
            count
        };
        assert!(bytes[..count] == *stream(self.received, count), "wrong bytes at {}", self.received);
        self.received += count;
        Ok(count > 0)
    }

    fn run(&mut self, is_reported: impl Fn() -> bool) {
        let mut idle_rounds = 0;
        while self.fault.is_none() {
            if is_reported() || !self.desk.news.lock().unwrap().is_empty() {
                self.link.notify();
            } else if self.is_asleep {
                return;
            }
            let has_written = self.write();
            self.link.flush();
            let has_read = self.read().map_err(|fault| self.fault = Some(fault)) == Ok(true);
            self.is_asleep = !has_written && !has_read && self.link.arm(self.sent < self.goal);
            idle_rounds = if has_written || has_read { 0 } else { idle_rounds + 1 };
            assert!(idle_rounds < 20, "it spins");
        }
    }

    fn ring_alarm(&mut self) {
        self.link.notify();
        self.is_asleep = false;
    }

    fn send(&mut self, len: usize) {
        (self.goal, self.is_asleep) = (self.goal + len, false);
    }
}

struct Pair {
    sides: Vec<Side>,
    cables: Vec<Shared>,
}

impl Pair {
    fn new(first: Shared, seed: u64, scatter: usize, is_resumable: bool) -> Self {
        let side = |side| {
            let (desk, rng) = (Desk::default(), Rng::with_seed(seed * 2 + side as u64));
            let link = Striped::new(first.end(side, None, 0), Box::new(desk.clone()), is_resumable).with_clock(now);
            Side { link, desk, rng, scatter, goal: 0, sent: 0, received: 0, fault: None, is_asleep: false }
        };
        Self { sides: vec![side(0), side(1)], cables: vec![first] }
    }

    fn with_rates(megabits: &[f64], is_resumable: bool) -> Self {
        let cable = |rate: &f64| Shared::new(rate * MEGABIT, 2 << 20);
        let mut pair = Self::new(cable(&megabits[0]), 0, 0, is_resumable);
        megabits[1..].iter().for_each(|rate| pair.join(cable(rate)));
        pair.until(|pair| pair.sides.iter().all(|side| side.link.sent_by_rail().len() == megabits.len()));
        pair
    }

    fn join(&mut self, cable: Shared) {
        for (index, side) in self.sides.iter().enumerate() {
            side.desk.tell(News::Joined(cable.end(index, None, self.cables.len())));
        }
        self.cables.push(cable);
    }

    fn run(&mut self, side: usize) {
        self.sides[side].run(|| self.cables.iter().any(|cable| cable.is_reported(side)));
    }

    fn step(&mut self) {
        (0..self.sides.len()).for_each(|side| self.run(side));
        pass(TICK, &self.cables);
    }

    /// Says how long it took.
    fn until(&mut self, mut is_done: impl FnMut(&mut Self) -> bool) -> Duration {
        let start = now();
        while !is_done(self) {
            assert!(now() - start < Duration::from_secs(30), "it hangs");
            self.step();
        }
        now() - start
    }

    /// Says how many megabits a second it reached.
    fn transfer(&mut self, len: usize) -> f64 {
        self.sides[0].send(len);
        len as f64 / MEGABIT / self.until(|pair| pair.sides[1].received == pair.sides[0].goal).as_secs_f64()
    }

    fn until_failure(&mut self, side: usize) -> Duration {
        self.until(|pair| {
            if now().subsec_micros().is_multiple_of(50_000) {
                pair.sides.iter_mut().for_each(Side::ring_alarm);
            }
            pair.sides[side].fault.is_some()
        })
    }

    fn sent(&self) -> Vec<u64> {
        self.sides[0].link.sent_by_rail().into_values().collect()
    }
}

/// Both sides send over connections of any speed, which join at any time.
fn turmoil(seed: u64) -> (Pair, Rng) {
    let mut rng = Rng::with_seed(seed);
    let cable = |rng: &mut Rng| Shared::new(rng.u32(5..400) as f64 * MEGABIT, 300 << rng.u32(..10));
    let mut pair = Pair::new(cable(&mut rng), seed, 300_000, false);
    pair.sides.iter_mut().for_each(|side| side.send(rng.usize(..400_000)));
    for _ in 0..rng.usize(..5) {
        (0..rng.usize(..6)).for_each(|_| pair.step());
        pair.join(cable(&mut rng));
    }
    (0..rng.usize(..40)).for_each(|_| pair.step());
    (pair, rng)
}

#[test]
fn bytes_keep_their_order_both_ways_with_no_lost_wake_up_and_no_spin() {
    for seed in 0..60 {
        let (mut pair, _) = turmoil(seed);
        pair.until(|pair| (0..2).all(|side| pair.sides[side].received == pair.sides[1 - side].goal));
        (0..4).for_each(|_| pair.step());
        for side in &mut pair.sides {
            assert_eq!((side.fault, side.link.is_drained(), side.link.undelivered()), (None, true, Some(0)), "{seed}");
        }
    }
}

#[test]
fn a_reset_of_a_connection_in_use_fails_both_sides_after_all_that_counted_as_delivered() {
    for seed in 0..60 {
        let (mut pair, mut rng) = turmoil(seed);
        let in_use = Vec::from_iter(pair.sides[0].link.sent_by_rail().into_keys());
        let index: usize = in_use[rng.usize(..in_use.len())].parse().unwrap();
        pair.cables[index].with(|cable| cable.is_reset = true);
        pair.until(|pair| pair.sides.iter().all(|side| side.fault == Some(Fault::Reset)));
        for side in 0..2 {
            let delivered = pair.sides[side].sent - pair.sides[side].link.undelivered().unwrap();
            assert!(pair.sides[1 - side].received >= delivered, "{seed}");
        }
    }
}

#[test]
fn all_that_a_peer_left_with_its_kernel_is_read_before_its_hang_up() {
    for seed in 0..60 {
        let (mut pair, _) = turmoil(seed);
        pair.until(|pair| pair.sides[1].sent == pair.sides[1].goal && pair.sides[1].link.flush());
        let sent = pair.sides.remove(1).sent;
        pair.until(|pair| pair.sides[0].fault.is_some());
        assert_eq!((pair.sides[0].received, pair.sides[0].fault), (sent, Some(Fault::Reset)), "{seed}");
    }
}

#[test]
fn a_transfer_reaches_the_sum_of_its_rails_to_its_very_end() {
    for rates in [[200.0; 4], [400.0, 200.0, 100.0, 50.0], [10.0, 400.0, 400.0, 100.0]] {
        let (mut pair, sum) = (Pair::with_rates(&rates, false), rates.iter().sum::<f64>());
        pair.transfer(8 << 20);
        for len in [8 << 20, 1 << 20] {
            let reached = pair.transfer(len);
            assert!(reached > 0.85 * sum, "{reached} of {rates:?} with {len} bytes");
        }
    }
}

#[test]
fn a_rail_that_was_too_slow_to_use_gets_its_share_once_it_is_fast() {
    let mut pair = Pair::with_rates(&[40.0, 0.2], false);
    pair.transfer(1 << 20);
    pair.cables[1].with(|cable| cable.rate = 40.0 * MEGABIT);
    assert!((0..200).any(|_| pair.transfer(256 << 10) > 65.0));
}

#[test]
fn a_late_acknowledgement_of_a_few_bytes_is_no_measurement() {
    let (mut pace, mut traffic) = (Pace::default(), Traffic::default());
    for (len, stays, millis) in [(0, false, 40), (100_000, false, 10), (32, true, 40)] {
        pace.note_segment(Header { number: 0, len, stays });
        traffic.acknowledged += len as u64;
        traffic.busy += Duration::from_millis(millis);
        pace.observe(traffic, 0);
    }
    assert_eq!(pace.measured().map(f64::round), Some(1e7));
}

#[test]
fn short_messages_take_one_fast_connection_and_only_that_is_polled() {
    let mut pair = Pair::with_rates(&[20.0, 400.0, 50.0], false);
    pair.transfer(4 << 20);
    pair.transfer(8);
    pair.transfer(8);
    let receives = |pair: &Pair| [0, 2].map(|index| pair.cables[index].with(|cable| cable.ways[0].receives));
    let (sent, polls) = (pair.sent(), receives(&pair));
    for _ in 0..500 {
        pair.sides[0].send(8);
        assert!(pair.sides[0].write());
        assert_eq!((pair.sides[0].link.undelivered(), pair.sides[1].read()), (Some(8), Ok(false)));
        pass(TICK, &pair.cables);
        while pair.sides[1].received < pair.sides[0].sent {
            assert_eq!(pair.sides[1].read(), Ok(true));
        }
    }
    assert_eq!((pair.sent(), receives(&pair)), (vec![sent[0], sent[1] + 500 * 16, sent[2]], polls));
}

#[test]
fn a_silent_rail_fails_a_resumable_link_soon_on_both_sides() {
    for (silent, len) in [(0, 8), (0, 1 << 20), (2, 1 << 20)] {
        let mut pair = Pair::with_rates(&[100.0; 3], true);
        pair.cables[silent].with(|cable| cable.rate = 0.0);
        pair.sides[0].send(len);
        let first = pair.until_failure(0);
        assert!(first < Duration::from_millis(1300) && pair.sides[0].fault == Some(Fault::Unreachable), "{first:?}");
        assert!(first + pair.until_failure(1) < Duration::from_secs(2));
    }
}

#[test]
fn neither_a_full_window_nor_silence_without_resuming_fails_the_link() {
    for is_resumable in [true, false] {
        let mut pair = Pair::with_rates(&[400.0; 2], is_resumable);
        pair.cables[1].with(|cable| cable.rate *= f64::from(u8::from(is_resumable)));
        pair.sides[0].send(12 << 20);
        for _ in 0..100 {
            pair.sides[0].ring_alarm();
            pair.run(0);
            pass(Duration::from_millis(50), &pair.cables);
        }
        assert!(pair.sides[0].sent < pair.sides[0].goal && !pair.sides[0].link.is_drained());
        pair.cables[1].with(|cable| cable.rate = 400.0 * MEGABIT);
        pair.transfer(0);
    }
}

#[test]
fn a_missing_rail_is_dialled_again_ever_less_often_and_holds_up_nothing() {
    let (desk, first) = (Desk { places: 2, ..Desk::default() }, Shared::new(1e6, 1000));
    let mut link = Striped::new(first.end(0, Some(0), 0), Box::new(desk.clone()), false).with_clock(now);
    let mut dials = 0;
    for _ in 0..200 {
        link.notify();
        for place in desk.dials.lock().unwrap().drain(..) {
            assert_eq!(place, 1);
            dials += 1;
            // Every other dial connects, and is reset before its hello.
            let cable = Shared::new(1e6, 1000);
            cable.with(|cable| cable.is_reset = true);
            let missed = News::Missed { place, rail: "1".into(), cause: "no route".into() };
            desk.tell(if dials % 2 == 0 { missed } else { News::Joined(cable.end(0, Some(place), 1)) });
        }
        pass(Duration::from_millis(100), &[]);
    }
    assert_eq!((dials, link.write(b"a", b"b"), link.fetch()), (9, 2, Ok(())));
}

#[test]
fn the_bytes_on_the_wire_are_pinned() {
    let mut pair = Pair::new(Shared::new(1e9, 1 << 20), 0, 0, false);
    pair.join(Shared::new(1e9, 1 << 20));
    let link = &mut pair.sides[0].link;
    link.notify();
    assert!(link.write_whole(b"a", b"bc") && link.write(&[], &[7; 0x01_0203]) > 0);
    let start =
        |index: usize, len| pair.cables[index].with(|cable| cable.ways[0].unsent.make_contiguous()[..len].to_vec());
    assert_eq!(start(0, 20), *b"\0\0\0\0\x03\0\0\x01abc\x01\0\0\0\0\x40\0\0\x07");
    assert_eq!(Header { number: 0x0403_0201, len: 0x07_0605, stays: true }.encode(), [1, 2, 3, 4, 5, 6, 7, 1]);
    assert_eq!(start(1, 8), *b"rfrail\x01\0");
}

#[test]
fn a_peer_that_breaks_the_format_ends_the_link() {
    let cases: [[&[u8]; 2]; 6] = [
        [b"\0\0\0\0\0\0\0\0", b""],
        [b"\0\0\0\0\x01\0\0\x02", b""],
        [b"\x01\0\0\0\x01\0\0\0", b""],
        [b"", b"rfrail\x02\0"],
        [b"\0\0\0\0\x01\0\0\0x", b"rfrail\x01\0\0\0\0\0\x01\0\0\0"],
        [b"\0\0\0\0\x01\0\0\0x\x02\0\0\0\x01\0\0\0", b"rfrail\x01\0\x03\0\0\0\x01\0\0\0"],
    ];
    for case in cases {
        let mut pair = Pair::new(Shared::new(1e9, 1000), 0, 0, false);
        pair.join(Shared::new(1e9, 1000));
        pair.cables.iter().zip(case).for_each(|(cable, bytes)| cable.with(|cable| cable.ways[1].arrived.extend(bytes)));
        let link = &mut pair.sides[0].link;
        link.notify();
        assert_eq!((0..4).find_map(|_| link.read(&mut [0]).err()), Some(Fault::Protocol), "{case:?}");
    }
}

#[test]
fn damaged_segments_deliver_only_bodies_in_order() {
    for seed in 0..2000 {
        let (mut rng, mut parts, mut total) = (Rng::with_seed(seed), [const { Vec::new() }; 3], 0);
        for number in 0..8 {
            let (part, len) = (&mut parts[if number == 0 { 0 } else { rng.usize(..3) }], rng.usize(1..20));
            part.extend(Header { number, len, stays: false }.encode().iter().chain(stream(total, len)));
            total += len;
        }
        let mut bytes = [&[rng.u8(..30), parts[0].len() as u8, parts[1].len() as u8][..], &parts.concat()].concat();
        assert_eq!(hostile::segments(&bytes), total);
        let at = rng.usize(..bytes.len());
        bytes[at] ^= 1 << rng.u32(..8);
        hostile::segments(&bytes);
    }
}
