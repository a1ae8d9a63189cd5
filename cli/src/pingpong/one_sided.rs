//! The exchange of remote writes, reads and atomic additions.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use ringfab::pingpong::{fill, is_intact};
use ringfab::{AtomicOp, Buffer, Level, Remote};

use super::PATIENCE;
use super::client::Client;
use super::measure::{Exchange, depth};
use crate::options::Op;

pub struct OneSided<'a> {
    client: &'a mut Client,
    op: Op,
    target: Remote,
    /// The number whose pattern the target holds; for atomics, the additions made so far.
    state: u64,
    idle: Vec<Buffer>,
}

impl<'a> OneSided<'a> {
    pub fn new(client: &'a mut Client, op: Op, size: usize, key: u64) -> Result<Self> {
        let mut first = Buffer::zeroed(size);
        if op != Op::Atomic {
            fill(&mut first, 0);
        }
        let idle = vec![first; depth(size)];
        let mut exchange = Self { client, op, target: Remote::new(key, 0), state: 0, idle };
        exchange.run(Op::Write, 1)?;
        Ok(exchange)
    }

    /// Makes `count` operations, as many at once as there are buffers. The last one's is left on top.
    fn run(&mut self, op: Op, count: usize) -> Result<()> {
        let all = self.idle.len();
        let (mut left, mut last) = (count, None);
        while left > 0 || self.idle.len() + usize::from(last.is_some()) < all {
            if left > 0
                && let Some(buffer) = self.idle.pop()
            {
                left -= 1;
                self.post(op, buffer, left)?;
                continue;
            }
            match self.client.next()? {
                completion if completion.context() == 0 => last = Some(completion.into_buffer()),
                completion => self.idle.push(completion.into_buffer()),
            }
        }
        self.idle.extend(last);
        Ok(())
    }

    fn post(&mut self, op: Op, mut buffer: Buffer, left: usize) -> Result<()> {
        let (endpoint, server, context) = (&self.client.station.endpoint, self.client.server, left as u64);
        match op {
            Op::Read => endpoint.read(server, self.target, buffer).post(context, PATIENCE),
            Op::Atomic => {
                buffer.assign(&1u64.to_ne_bytes());
                self.state += 1;
                endpoint.fetch_atomic::<u64>(server, self.target, AtomicOp::Sum, buffer).post(context, PATIENCE)
            }
            Op::Write | Op::Send => {
                endpoint.write(server, self.target, buffer).level(Level::Delivery).post(context, PATIENCE)
            }
        }?;
        Ok(())
    }

    fn top(&mut self) -> &mut Buffer {
        self.idle.last_mut().expect("no operation is in flight")
    }

    /// Spoils the next buffer, so that a read which stores nothing is noticed.
    fn read_afresh(&mut self) -> Result<Duration> {
        self.top().fill(0);
        self.time_one(Op::Read)
    }

    fn time_one(&mut self, op: Op) -> Result<Duration> {
        let start = Instant::now();
        self.run(op, 1)?;
        Ok(start.elapsed())
    }

    fn check(&mut self) -> Result<()> {
        let (op, state) = (self.op, self.state);
        let is_right = match op {
            Op::Atomic => self.top().values::<u64>().eq([state - 1]),
            _ => is_intact(self.top(), state as u32),
        };
        ensure!(is_right, "the server's memory does not hold what was written");
        Ok(())
    }
}

impl Exchange for OneSided<'_> {
    fn ping(&mut self) -> Result<Duration> {
        let latency = match self.op {
            Op::Read => self.read_afresh()?,
            Op::Atomic => self.time_one(Op::Atomic)?,
            Op::Write | Op::Send => {
                self.state += 1;
                let number = self.state as u32;
                fill(self.top(), number);
                let latency = self.time_one(Op::Write)?;
                self.read_afresh()?;
                latency
            }
        };
        self.check().map(|()| latency)
    }

    fn burst(&mut self, count: usize) -> Result<()> {
        self.run(self.op, count)?;
        if self.op == Op::Write { Ok(()) } else { self.check() }
    }
}
