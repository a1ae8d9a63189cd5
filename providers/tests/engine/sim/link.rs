//! One end of a simulated connection.

use std::io::Read;
use std::net::IpAddr;

use ringfab_core::Fault;
use ringfab_core::link::{Direct, Inbound, Link, MAX_UPGRADE, Mapper, Reach, Transport};

use super::World;
use super::world::move_bytes;

pub struct SimLink {
    pub(super) world: World,
    pub(super) end: usize,
    is_costly: bool,
    /// Input that has been fetched, and how much of it has been consumed.
    fetched: Vec<u8>,
    consumed: usize,
}

impl SimLink {
    pub(super) fn new(world: &World, end: usize, is_costly: bool) -> Self {
        Self { world: world.clone(), end, is_costly, fetched: Vec::new(), consumed: 0 }
    }

    /// For a test that plays the peer: takes all input that has arrived.
    pub fn take_input(&mut self) -> Result<Vec<u8>, Fault> {
        let (mut all, mut piece) = (Vec::new(), [0; 4096]);
        loop {
            match self.read(&mut piece) {
                Err(fault) if all.is_empty() => return Err(fault),
                Ok(0) | Err(_) => return Ok(all),
                Ok(count) => all.extend(&piece[..count]),
            }
        }
    }

    fn at_hand(&self) -> &[u8] {
        &self.fetched[self.consumed..]
    }

    fn refill(&mut self) {
        if self.at_hand().is_empty() {
            let state = &mut *self.world.state();
            self.fetched.resize(state.portion(state.ends[self.end].arrived.len()), 0);
            self.consumed = 0;
            state.movements += u64::from(!self.fetched.is_empty());
            state.ends[self.end].arrived.read_exact(&mut self.fetched).unwrap();
        }
    }

    fn writable(&self) -> usize {
        let state = self.world.state();
        let own = &state.ends[self.end];
        let is_shut = own.dialling.is_some() || own.fault.is_some();
        if is_shut { 0 } else { (state.room(self.end) + state.weather.held_back).saturating_sub(own.held.len()) }
    }

    fn take(&mut self, head: &[u8], body: &[u8]) {
        let mut state = self.world.state();
        let weather = state.weather;
        state.written.insert(self.end);
        let own = &mut state.ends[self.end];
        own.held.extend(head);
        own.held.extend(body);
        if weather.is_recorded {
            own.recorded.extend(head.iter().chain(body));
        }
        let is_over = own.held.len() > weather.held_back;
        drop(state);
        if is_over {
            self.flush();
        }
    }
}

impl Link for SimLink {
    fn transport(&self) -> Transport {
        if self.is_costly { Transport::Tcp } else { Transport::Shm }
    }

    fn remote_ip(&self) -> Option<IpAddr> {
        self.world.state().ends[self.end].origin
    }

    fn is_costly(&self) -> bool {
        self.is_costly
    }

    fn write_whole(&mut self, head: &[u8], body: &[u8]) -> bool {
        let len = head.len() + body.len();
        let is_taken = len <= self.writable() && self.world.state().portion(len) == len;
        if is_taken {
            self.take(head, body);
        }
        is_taken
    }

    fn write(&mut self, head: &[u8], body: &[u8]) -> usize {
        let most = self.writable().min(head.len() + body.len());
        let count = self.world.state().portion(most);
        self.take(&head[..count.min(head.len())], &body[..count.saturating_sub(head.len())]);
        count
    }

    fn flush(&mut self) -> bool {
        let state = &mut *self.world.state();
        let (count, other) = (state.room(self.end).min(state.ends[self.end].held.len()), state.ends[self.end].other);
        if count > 0 {
            let mut held = std::mem::take(&mut state.ends[self.end].held);
            move_bytes(&mut held, &mut state.ends[other].flying, count);
            state.ends[self.end].held = held;
            state.movements += 1;
            state.hurry(other);
        }
        state.ends[self.end].held.is_empty()
    }

    fn fetch(&mut self) -> Result<(), Fault> {
        self.refill();
        self.world.state().ends[self.end].fault.filter(|_| self.at_hand().is_empty()).map_or(Ok(()), Err)
    }

    fn input(&mut self) -> Inbound<'_> {
        if !self.is_costly {
            self.refill();
        }
        Inbound::new(self.at_hand())
    }

    fn consume(&mut self, count: usize) {
        assert!(count <= self.at_hand().len(), "more was consumed than was at hand");
        self.consumed += count;
        self.world.state().ends[self.end].armed = None;
    }

    fn read(&mut self, into: &mut [u8]) -> Result<usize, Fault> {
        self.fetch()?;
        let count = Inbound::new(self.at_hand()).copy_to(into);
        if count > 0 {
            self.consume(count);
        }
        Ok(count)
    }

    fn arm(&mut self, wants_room: bool) -> bool {
        let state = &mut *self.world.state();
        let wants_room = wants_room || !state.ends[self.end].held.is_empty();
        let is_idle = self.at_hand().is_empty() && !state.has_work(self.end, wants_room);
        state.ends[self.end].armed = is_idle.then_some(wants_room);
        is_idle
    }

    fn is_drained(&mut self) -> bool {
        let is_flushed = self.flush();
        let state = self.world.state();
        is_flushed && state.ends[state.ends[self.end].other].flying.is_empty()
    }

    fn offer_upgrade(&mut self, _offer: &mut [u8; MAX_UPGRADE]) -> usize {
        let state = &mut *self.world.state();
        usize::from(state.random.below(100) < state.weather.cheap_percent)
    }

    fn answer_upgrade(&mut self, offer: &[u8], _answer: &mut [u8; MAX_UPGRADE]) -> Result<usize, Fault> {
        Ok(offer.len())
    }

    fn finish_upgrade(&mut self, answer: &[u8]) -> Result<(), Fault> {
        self.is_costly = answer.is_empty();
        Ok(())
    }

    fn direct(&mut self) -> Option<&mut dyn Direct> {
        let has_device = self.world.state().weather.direct_from.is_some();
        has_device.then_some(self)
    }

    fn mapper(&mut self) -> Option<&mut dyn Mapper> {
        let has_mapper = self.world.state().weather.has_mapper;
        has_mapper.then_some(self)
    }
}

/// It accepts every offer and maps nothing, which is enough to show what the engine then writes.
impl Mapper for SimLink {
    fn offer(&mut self, _token: std::num::NonZeroU64, _key: u64, _base: u64) -> bool {
        true
    }
    fn withdraw(&mut self) {}
    fn take_offers(&mut self) {}
    fn unread(&mut self) -> usize {
        usize::MAX
    }
    fn enter(&mut self, _range: [u64; 3], _writes: bool) -> Option<Reach<'_>> {
        None
    }
    fn leave(&mut self) -> bool {
        false
    }
}

impl Drop for SimLink {
    fn drop(&mut self) {
        self.world.state().close(self.end);
    }
}
