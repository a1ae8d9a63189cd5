//! The client's conversation with a server, and its exchange of messages.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use ringfab::pingpong::{Kind, Offer, Tag, fill, is_intact};
use ringfab::{Addr, Buffer, Completion, EventKind};

use super::PATIENCE;
use super::hello::Hello;
use super::measure::{Exchange, depth};
use super::station::{BATCH, Station};

/// The context of the receive for the server's answer. A send's context is an index in a burst.
const ANSWER: u64 = u64::MAX;

pub struct Client {
    pub station: Station,
    pub server: Addr,
    /// Completions that were read and not yet handed out. Their order does not matter here.
    batch: Vec<Completion>,
}

impl Client {
    pub fn new(station: Station, server: SocketAddr) -> Result<Self> {
        Ok(Self { server: station.endpoint.insert(server)?, station, batch: Vec::with_capacity(BATCH) })
    }

    /// Proposes a measurement, and learns what the server can do.
    pub fn greet(&mut self, hello: Hello) -> Result<Offer> {
        self.expect(Tag::new(Kind::Welcome, 0), Buffer::zeroed(256))?;
        self.send(Tag::new(Kind::Hello, 0), hello.encode(), 0)?;
        let (_, welcome) = self.sent_and_answer()?;
        Offer::decode(&welcome).context("the peer is not a pingpong server")
    }

    pub fn leave(&mut self) -> Result<()> {
        self.send(Tag::new(Kind::Bye, 0), Buffer::new(), 0)?;
        self.next().map(drop)
    }

    /// The next completion. A failure, the server's death and a long silence are errors.
    pub fn next(&mut self) -> Result<Completion> {
        let mut quiet_since = None;
        loop {
            if let Some(completion) = self.batch.pop() {
                return Ok(completion.into_result()?);
            }
            self.station.read(&mut self.batch, Duration::from_millis(200))?;
            if self.batch.is_empty() {
                while let Some(event) = self.station.events.try_read() {
                    if let EventKind::PeerDown(fault) = event.kind {
                        bail!(fault);
                    }
                }
                let quiet = quiet_since.get_or_insert_with(Instant::now).elapsed();
                ensure!(quiet < PATIENCE, "no answer in {} s", PATIENCE.as_secs());
            }
        }
    }

    fn expect(&self, answer: Tag, buffer: Buffer) -> Result<()> {
        self.station.endpoint.receive(buffer).tag(answer.encode()).post(ANSWER, PATIENCE)?;
        Ok(())
    }

    fn send(&self, tag: Tag, payload: Buffer, context: u64) -> Result<()> {
        self.station.endpoint.send(self.server, payload).tag(tag.encode()).post(context, PATIENCE)?;
        Ok(())
    }

    /// Waits for one send and one receive, and returns their buffers.
    fn sent_and_answer(&mut self) -> Result<(Buffer, Buffer)> {
        let (first, second) = (self.next()?, self.next()?);
        let (sent, answer) = if first.context() == ANSWER { (second, first) } else { (first, second) };
        Ok((sent.into_buffer(), answer.into_buffer()))
    }
}

/// Tagged messages of one size.
pub struct Messages<'a> {
    client: &'a mut Client,
    sequence: u32,
    ping: Buffer,
    answer: Buffer,
    /// Idle buffers for bursts, each with the number whose pattern it holds.
    idle: Vec<(u32, Buffer)>,
}

impl<'a> Messages<'a> {
    pub fn new(client: &'a mut Client, size: usize) -> Self {
        let filled = |number| {
            let mut buffer = Buffer::zeroed(size);
            fill(&mut buffer, number);
            (number, buffer)
        };
        let idle = (0..depth(size) as u32).map(filled).collect();
        Self { client, sequence: 0, ping: Buffer::zeroed(size), answer: Buffer::zeroed(size.max(8)), idle }
    }

    /// Takes one completion of a burst, and says whether it was the server's answer.
    fn collect(&mut self) -> Result<bool> {
        let completion = self.client.next()?;
        let context = completion.context();
        if context != ANSWER {
            self.idle.push((context as u32, completion.into_buffer()));
            return Ok(false);
        }
        self.answer = completion.into_buffer();
        ensure!(self.answer.is_empty(), "the server received a damaged message");
        Ok(true)
    }
}

impl Exchange for Messages<'_> {
    fn ping(&mut self) -> Result<Duration> {
        self.sequence = self.sequence.wrapping_add(1);
        fill(&mut self.ping, self.sequence);
        self.client.expect(Tag::new(Kind::Pong, self.sequence), std::mem::take(&mut self.answer))?;
        let start = Instant::now();
        self.client.send(Tag::new(Kind::Ping, self.sequence), std::mem::take(&mut self.ping), 0)?;
        (self.ping, self.answer) = self.client.sent_and_answer()?;
        let round_trip = start.elapsed();
        let is_echo = self.answer.len() == self.ping.len() && is_intact(&self.answer, self.sequence);
        ensure!(is_echo, "a message came back damaged");
        Ok(round_trip / 2)
    }

    fn burst(&mut self, count: usize) -> Result<()> {
        let (all, mut left) = (self.idle.len(), count);
        while left > 0 {
            let Some((number, buffer)) = self.idle.pop() else {
                // Taking back all that was read keeps the next run of sends long.
                self.collect()?;
                while !self.client.batch.is_empty() {
                    self.collect()?;
                }
                continue;
            };
            left -= 1;
            if left == 0 {
                self.client.expect(Tag::new(Kind::Ack, number), std::mem::take(&mut self.answer))?;
            }
            let kind = if left == 0 { Kind::StreamEnd } else { Kind::Stream };
            self.client.send(Tag::new(kind, number), buffer, number.into())?;
        }
        let mut answered = false;
        while !answered || self.idle.len() < all {
            answered |= self.collect()?;
        }
        Ok(())
    }
}
