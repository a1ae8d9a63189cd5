//! The server: it answers any number of clients, and sleeps when none is measuring.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use ringfab::pingpong::{Kind, Offer, Tag, is_intact};
use ringfab::{Access, Addr, Buffer, Completion, CompletionFlags, Deadline, EventKind, Region, SingleOwner, Ticket};

use super::PATIENCE;
use super::hello::Hello;
use super::measure::depth;
use super::station::{BATCH, Station};
use crate::options::MAX_SIZE;

/// Past this many clients at once, the one that is due to finish first is forgotten.
const MAX_CLIENTS: usize = 64;
/// Every streamed message up to this length is checked; of longer ones, the last of each burst.
const ALWAYS_CHECKED: usize = 4096;
/// The context of a send whose buffer is not a receive's.
const ONE_OFF: u64 = u64::MAX;

pub struct Server<'a> {
    station: &'a Station,
    clients: HashMap<Addr, Client>,
    /// The posted receives. A context is an index here, with `generation` in its upper half.
    receives: Vec<Option<Ticket>>,
    capacity: usize,
    generation: u32,
}

struct Client {
    size: usize,
    region: Option<Region<SingleOwner>>,
    due_to_finish: Instant,
    sent_damaged: bool,
}

impl<'a> Server<'a> {
    pub fn new(station: &'a Station) -> Result<Self> {
        let mut server = Self { station, clients: HashMap::new(), receives: Vec::new(), capacity: 0, generation: 0 };
        server.provide_receives()?;
        Ok(server)
    }

    /// Serves until something breaks on this side. A client's failure concerns only that client.
    pub fn run(&mut self) -> Result<()> {
        let mut batch = Vec::with_capacity(BATCH);
        loop {
            self.station.read(&mut batch, Duration::from_millis(if self.clients.is_empty() { 0 } else { 50 }))?;
            if batch.is_empty() {
                self.rest()?;
            }
            for completion in batch.drain(..) {
                self.handle(completion)?;
            }
        }
    }

    /// Forgets the clients that died, and sleeps if no other is measuring.
    fn rest(&mut self) -> Result<()> {
        while let Some(event) = self.station.events.try_read() {
            if let EventKind::PeerDown(_) = event.kind {
                self.clients.remove(&event.peer);
            }
        }
        let now = Instant::now();
        self.clients.retain(|_, client| now < client.due_to_finish + PATIENCE);
        if self.clients.values().any(|client| now < client.due_to_finish) {
            return Ok(());
        }
        self.station.sleep(if self.clients.is_empty() { Deadline::Never } else { PATIENCE.into() })
    }

    fn handle(&mut self, completion: Completion) -> Result<()> {
        let context = completion.context();
        let is_message = completion.flags().contains(CompletionFlags::RECEIVE) && completion.fault().is_none();
        let Some(tag) = Tag::decode(completion.tag()).filter(|_| is_message) else {
            return self.post_receive(context, completion.into_buffer());
        };
        let client = completion.source();
        let message = completion.into_buffer();
        match tag.kind {
            Kind::Ping => return self.echo(client, tag, message, context),
            Kind::Stream if message.len() > ALWAYS_CHECKED => {}
            Kind::Stream | Kind::StreamEnd => self.check_streamed(client, tag, &message),
            Kind::Hello => self.welcome(client, tag, &message)?,
            Kind::Bye => drop(self.clients.remove(&client)),
            _ => {}
        }
        self.post_receive(context, message)
    }

    fn echo(&mut self, client: Addr, tag: Tag, message: Buffer, context: u64) -> Result<()> {
        let pong = Tag::new(Kind::Pong, tag.sequence).encode();
        match self.station.endpoint.send(client, message).tag(pong).post(context, PATIENCE) {
            Ok(_) => Ok(()),
            Err(failed) => self.post_receive(context, failed.into_buffer()),
        }
    }

    /// An `Ack` with a payload says that the burst was damaged.
    fn check_streamed(&mut self, source: Addr, tag: Tag, message: &[u8]) {
        if !is_intact(message, tag.sequence)
            && let Some(client) = self.clients.get_mut(&source)
        {
            client.sent_damaged = true;
        }
        if tag.kind == Kind::StreamEnd {
            let damaged = self.clients.get(&source).is_some_and(|client| client.sent_damaged);
            self.answer(source, tag, if damaged { "damaged".into() } else { Buffer::new() });
        }
    }

    fn welcome(&mut self, source: Addr, tag: Tag, payload: &[u8]) -> Result<()> {
        let mut offer = Offer { max_size: MAX_SIZE as u64, region_key: 0, region_len: 0 };
        if let Some(hello) = Hello::decode(payload).filter(|hello| hello.size <= MAX_SIZE) {
            let mut client = Client {
                size: if hello.wants_region { 0 } else { hello.size },
                region: None,
                due_to_finish: Instant::now() + hello.time * 2 + Duration::from_secs(1),
                sent_damaged: false,
            };
            if hello.wants_region {
                let memory = Buffer::zeroed(hello.size.max(8));
                client.region = self.station.domain.region(memory).access(Access::READ | Access::WRITE).register().ok();
            }
            if let Some(region) = &client.region {
                (offer.region_key, offer.region_len) = (region.remote().key, region.len() as u64);
            }
            if self.clients.len() >= MAX_CLIENTS
                && let Some((&first, _)) = self.clients.iter().min_by_key(|(_, client)| client.due_to_finish)
            {
                self.clients.remove(&first);
            }
            self.clients.insert(source, client);
            self.provide_receives()?;
        }
        self.answer(source, tag, offer.encode()[..].into());
        Ok(())
    }

    fn answer(&self, client: Addr, request: Tag, payload: Buffer) {
        if let Some(reply) = request.reply() {
            // A client that cannot be answered has gone, and will not miss the answer.
            let _ = self.station.endpoint.send(client, payload).tag(reply.encode()).post(ONE_OFF, PATIENCE);
        }
    }

    /// Replaces the posted receives, unless they suit the longest message that a client will send.
    fn provide_receives(&mut self) -> Result<()> {
        let capacity = self.clients.values().map(|client| client.size).fold(Hello::LEN, usize::max);
        if capacity == self.capacity {
            return Ok(());
        }
        for ticket in self.receives.drain(..).flatten() {
            self.station.endpoint.cancel(ticket);
        }
        (self.capacity, self.generation) = (capacity, self.generation.wrapping_add(1));
        self.receives.resize(depth(capacity), None);
        (0..depth(capacity) as u64)
            .try_for_each(|index| self.post_receive(u64::from(self.generation) << 32 | index, Buffer::zeroed(capacity)))
    }

    /// Posts the buffer again, unless its generation has been replaced.
    fn post_receive(&mut self, context: u64, buffer: Buffer) -> Result<()> {
        if context >> 32 == u64::from(self.generation)
            && let Some(ticket) = self.receives.get_mut(context as u32 as usize)
        {
            *ticket = Some(self.station.endpoint.receive(buffer).tag(0).ignore(!0).post(context, PATIENCE)?);
        }
        Ok(())
    }
}
