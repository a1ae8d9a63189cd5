//! The bytes of both directions, with no engine on top.

use std::time::Duration;

use ringfab_core::Fault;
use ringfab_core::link::Link;

use super::for_each_seed;
use super::world::{Host, World};
use crate::wrappers::resume::Resumable;
use crate::wrappers::resume::store::{FLOOR, SMALL};

pub(super) const TICK: Duration = Duration::from_millis(5);
pub(super) const AMPLE: usize = 4 << 20;

/// An owner that sleeps whenever it may.
pub(super) struct Side {
    pub(super) link: Resumable,
    pub(super) host: Host,
    pub(super) to_send: Vec<u8>,
    pub(super) sent: usize,
    pub(super) received: Vec<u8>,
    pub(super) is_reading: bool,
    pub(super) fault: Option<Fault>,
    is_asleep: bool,
}

impl Side {
    pub(super) fn pair(world: &World, allowed: usize) -> [Self; 2] {
        world.sides(allowed).map(|(link, host)| {
            let (to_send, received) = Default::default();
            Self { link, host, to_send, sent: 0, received, is_reading: true, fault: None, is_asleep: false }
        })
    }

    pub(super) fn post(&mut self, len: usize) {
        let start = self.to_send.len();
        self.to_send.resize(start + len, 0);
        self.host.world.state().random.fill(&mut self.to_send[start..]);
        self.is_asleep = false;
    }

    fn write(&mut self) -> bool {
        let (rest, world) = (&self.to_send[self.sent..], &self.host.world);
        let len = 1 + world.below([40, 5000, 400_000][world.below(3)]);
        let (head, body) = rest[..len.min(rest.len())].split_at(world.below(300).min(len).min(rest.len()));
        let count = match world.below(2) {
            _ if rest.is_empty() => 0,
            0 if self.link.write_whole(head, body) => head.len() + body.len(),
            _ => self.link.write(head, body),
        };
        self.sent += count;
        count > 0
    }

    fn read(&mut self) -> Result<bool, Fault> {
        let world = &self.host.world;
        let mut piece = vec![0; if self.is_reading { 1 + world.below([40, 70_000][world.below(2)]) } else { 0 }];
        let count = if self.is_reading && world.below(2) == 0 {
            self.link.read(&mut piece)?
        } else {
            self.link.fetch()?;
            let count = self.link.input().copy_to(&mut piece);
            if count > 0 {
                self.link.consume(count);
            }
            count
        };
        self.received.extend(&piece[..count]);
        Ok(count > 0)
    }

    /// One round, unless it sleeps. Says whether it was awake.
    pub(super) fn turn(&mut self) -> bool {
        if self.host.take_report() {
            self.wake();
        }
        if self.is_asleep || self.fault.is_some() {
            return false;
        }
        match self.read() {
            Err(fault) => self.fault = Some(fault),
            Ok(has_read) if has_read | self.write() => _ = self.link.flush(),
            Ok(_) => self.is_asleep = self.link.arm(self.sent < self.to_send.len()),
        }
        true
    }

    fn wake(&mut self) {
        self.link.notify();
        self.is_asleep = false;
    }
}

/// Runs until all sleep, and nothing is on its way.
pub(super) fn settle(world: &World, sides: &mut [Side]) {
    for _ in 0..1_000_000 {
        if !sides.iter_mut().fold(world.step(), |has_moved, side| side.turn() | has_moved) {
            return;
        }
    }
    panic!("the links never come to rest");
}

/// Lets time pass. Only a link in an outage has an alarm.
fn tick(world: &World, sides: &mut [Side]) {
    world.advance(TICK);
    sides.iter_mut().filter(|side| side.link.is_in_outage()).for_each(Side::wake);
}

pub(super) fn run_for(world: &World, sides: &mut [Side], time: Duration) {
    for _ in 0..time.div_duration_f64(TICK) as usize {
        settle(world, sides);
        tick(world, sides);
    }
    settle(world, sides);
}

fn is_complete([near, far]: &[Side; 2]) -> bool {
    near.received.len() >= far.to_send.len() && far.received.len() >= near.to_send.len()
}

pub(super) fn assert_complete([near, far]: &[Side; 2]) {
    assert_eq!((near.fault, far.fault), (None, None));
    assert_eq!((near.received.len(), far.received.len()), (far.to_send.len(), near.to_send.len()));
    assert!(near.received == far.to_send && far.received == near.to_send);
}

#[test]
fn every_byte_arrives_once_and_in_order_through_breaks_at_any_byte() {
    for_each_seed(90, |seed| {
        let bytes = [300, 20_000, 300_000][seed as usize % 3];
        let world = World::rough(seed, bytes);
        let mut sides = Side::pair(&world, [0, 200_000, AMPLE][world.below(3)]);
        sides.iter_mut().for_each(|side| side.post(world.below(2 * bytes)));
        let mut idle_ticks = 0;
        while !is_complete(&sides) && idle_ticks < 5000 {
            let has_moved = match world.below(40) {
                0..14 => world.step(),
                14..39 => sides[world.below(2)].turn(),
                _ => false,
            };
            if !has_moved && world.below(20) == 0 {
                // Dials cross only if time passes while they are under way.
                if world.below(3) == 0 {
                    _ = world.step() | sides[0].turn() | sides[1].turn();
                }
                tick(&world, &mut sides);
                idle_ticks += usize::from(!(world.step() | sides[0].turn() | sides[1].turn()));
            }
        }
        assert_complete(&sides);
    });
}

#[test]
fn a_ping_pong_takes_no_write_of_its_own() {
    let world = World::new(1);
    let mut sides = Side::pair(&world, AMPLE);
    for round in 0..2000 {
        sides[round % 2].post(1);
        settle(&world, &mut sides);
    }
    assert_complete(&sides);
    assert_eq!(world.state().writes, 2000);
}

#[test]
fn an_idle_link_keeps_next_to_nothing() {
    let world = World::new(1);
    let mut sides = Side::pair(&world, AMPLE);
    for len in [3 << 20, 70_001, 100] {
        sides[0].post(len);
        settle(&world, &mut sides);
        assert!(sides[0].host.charge(AMPLE) <= SMALL && sides[1].host.charge(AMPLE) == 0);
    }
    assert_complete(&sides);
}

#[test]
fn a_stopped_peer_holds_at_most_half_of_what_is_allowed_or_else_the_floor() {
    for (allowed, most) in [(1 << 20, (1 << 19) + 2 * FLOOR), (0, FLOOR)] {
        let world = World::new(1);
        let mut sides = Side::pair(&world, allowed);
        sides[0].post(1 << 20);
        settle(&world, &mut sides[..1]);
        assert!((FLOOR..=most).contains(&sides[0].host.charge(allowed)));
        settle(&world, &mut sides);
        assert_complete(&sides);
    }
}

#[test]
fn input_that_is_left_unread_holds_up_neither_acknowledgements_nor_a_resumption() {
    let world = World::new(1);
    let mut sides = Side::pair(&world, 0);
    sides.iter_mut().for_each(|side| side.post(20 * FLOOR));
    sides[0].is_reading = false;
    for round in 0..2000 {
        if round == 20 {
            world.reset();
        }
        _ = world.step() | sides[0].turn() | sides[1].turn();
    }
    assert!(sides[1].received.len() == 20 * FLOOR && world.state().dials > 0);
    assert!(sides[0].host.charge(0) <= 5 * FLOOR);
    sides[0].is_reading = true;
    settle(&world, &mut sides);
    assert_complete(&sides);
}
