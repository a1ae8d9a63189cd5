//! The settings of one run, drawn from its seed.

use ringfab_providers::{CELL, Fixed, Limits};

use crate::sim::{Random, Weather};

/// What can happen to links and endpoints.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Climate {
    /// Nothing: no operation may fail for its link, and no message may be lost.
    Steady,
    /// Endpoints drain, close and come back. What they sent may not be lost.
    Orderly,
    /// Resets, kills, aborts and a lack of memory.
    Stormy,
}

pub struct Scenario {
    pub random: Random,
    pub climate: Climate,
    pub weather: Weather,
    pub is_firmware: bool,
    pub nodes: usize,
    pub steps: usize,
    pub longest: usize,
    pub has_job_key: bool,
    /// Sends are cancelled and time out, which lets later messages pass.
    pub has_withdrawals: bool,
    /// The owners only ever poll.
    pub is_spinning: bool,
    /// Owners compute or are stopped for a while, and one stays away while the others finish.
    pub has_absences: bool,
    /// Most posts are one-sided, and so far apart that they often find their link clear.
    pub is_mostly_one_sided: bool,
    /// Writes come in bursts, each of which a device can take.
    pub has_write_runs: bool,
}

impl Scenario {
    pub fn new(seed: u64) -> Self {
        let mut random = Random::new(seed);
        // Long enough for data to travel in several frames.
        let is_huge = random.one_in(100);
        Self {
            climate: random.pick(&[
                Climate::Steady,
                Climate::Steady,
                Climate::Orderly,
                Climate::Stormy,
                Climate::Stormy,
            ]),
            weather: Weather {
                is_rough: !random.one_in(8),
                capacity: if is_huge { 1 << 19 } else { random.pick(&[40, 300, 4096, 1 << 16]) },
                held_back: random.pick(&[0, 64, 2048]),
                cheap_percent: random.pick(&[0, 50, 100]),
                direct_from: random.pick(&[None, None, Some(1), Some(500)]),
                is_recorded: false,
                has_mapper: false,
            },
            is_firmware: random.one_in(4),
            nodes: random.pick(&[2, 2, 3, 4, 6]),
            steps: if is_huge { 100 } else { random.pick(&[30, 200, 600, 1200]) },
            longest: if is_huge { 1_200_000 } else { random.pick(&[40, 700, 3000]) },
            has_job_key: random.one_in(8),
            has_withdrawals: random.one_in(2),
            is_spinning: random.one_in(6),
            has_absences: false,
            is_mostly_one_sided: false,
            has_write_runs: false,
            random,
        }
    }

    pub fn limits(&mut self) -> Limits {
        let (random, mut limits) = (&mut self.random, Limits::HOST);
        if self.is_firmware {
            return Fixed::<12, 96, 64, 4, 8>::LIMITS;
        }
        if random.one_in(5) {
            return limits;
        }
        limits.operations = random.pick(&[4, 8, 32, 1000]);
        limits.handshakes = random.pick(&[2, 4, 256]);
        limits.announcements = random.pick(&[1, 2, 5, 64]);
        limits.unexpected_bytes = random.pick(&[0, 8, 64, 4096]) * CELL;
        limits.peer_window = random.pick(&[1, 4, 64]) * CELL;
        limits.eager_bytes = random.pick(&[0, 100, 1000, 1 << 17]);
        limits.copy_bytes = random.pick(&[3, 16, 1024]) * CELL;
        limits.atomic_bytes = random.pick(&[1, 1024]) * CELL;
        limits
    }

    pub fn len(&mut self) -> usize {
        match self.random.below(8) {
            0 => 0,
            1..4 => self.random.below(40),
            4 => CELL - 1 + self.random.below(3),
            _ => self.random.below(self.longest + 1),
        }
    }
}
