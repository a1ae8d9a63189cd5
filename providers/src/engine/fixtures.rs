//! What the unit tests of the engine's types share.

extern crate std;

use core::net::SocketAddr;
pub(super) use std::vec::Vec;

use ringfab_core::link::{Inbound, Link, Network, Port, Transport};
use ringfab_core::{Addr, Completion, Fault};

use super::op::{Action, Body, OneSided, OpId, Pool, Posting, Request, Role};
use crate::buffer::Buffer;
use crate::{CompletionSink, CounterSink, Fixed, Flags, Platform};

pub(super) type Small = Fixed<4, 32, 8, 4, 4>;

/// Small tables that are accounted for as a host's are.
pub(super) struct Growing;

impl crate::Storage for Growing {
    const GROWS: bool = true;
    type Operations<T> = heapless::Vec<T, 32>;
    type Cells<T> = heapless::Vec<T, 8>;
    type Peers<T> = heapless::Vec<T, 4>;
    type Endpoints<T> = heapless::Vec<T, 4>;
    type Objects<T> = heapless::Vec<T, 4>;
}

/// Tables with no bound.
pub(super) struct Heap;

impl crate::Storage for Heap {
    const GROWS: bool = true;
    type Operations<T> = Unbounded<T>;
    type Cells<T> = Unbounded<T>;
    type Peers<T> = Unbounded<T>;
    type Endpoints<T> = Unbounded<T>;
    type Objects<T> = Unbounded<T>;
}

pub(super) struct Unbounded<T>(Vec<T>);

#[allow(unsafe_code)]
// SAFETY: a vector keeps its items in order.
unsafe impl<T> crate::Store<T> for Unbounded<T> {
    const EMPTY: Self = Self(Vec::new());

    fn try_push(&mut self, item: T) -> bool {
        self.0.push(item);
        true
    }
}

impl<T> core::ops::Deref for Unbounded<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<T> core::ops::DerefMut for Unbounded<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.0
    }
}

/// The same numbers below `end` in each run, in no order.
pub(super) fn scatter(step: u64, end: usize) -> usize {
    crate::table::mix(crate::table::mix(step).into()) as usize % end
}

pub(super) fn pool() -> Pool<Small> {
    Pool::new(32)
}

/// A send, or a one-sided request of this kind.
pub(super) fn request(ops: &mut Pool<Small>, kind: Option<OneSided>, flags: Flags) -> OpId {
    let one_sided =
        |kind| Action::OneSided { kind, form: super::op::Form::Full, ranges: 0, extension: None, operands: None };
    let (posting, body) = (Posting::new(0, None, flags), Body::new(Buffer::EMPTY, 0, None));
    let action = kind.map_or(Action::Send { tag: 0, timeout: 0 }, one_sided);
    let request = Request {
        posting,
        to: Addr::ANY,
        lane: 0,
        data: 0,
        action,
        body,
        is_in_flight: false,
        is_timed: false,
        is_owed: false,
        follows_break: false,
        clearance: super::op::Clearance::Final,
    };
    ops.post(Role::Request(request)).unwrap()
}

pub(super) fn send(ops: &mut Pool<Small>) -> OpId {
    request(ops, None, Flags::empty())
}

pub(super) fn name(port: u16) -> SocketAddr {
    ([10, 0, 0, 1], port).into()
}

/// A link, port and network in one, whose bytes the test moves.
#[derive(Default)]
pub(super) struct Bench {
    pub(super) input: Vec<u8>,
    pub(super) output: Vec<u8>,
    pub(super) flushes: u32,
}

impl Link for Bench {
    fn transport(&self) -> Transport {
        Transport::Local
    }

    fn is_costly(&self) -> bool {
        false
    }

    fn write_whole(&mut self, _: &[u8], _: &[u8]) -> bool {
        false
    }

    fn write(&mut self, head: &[u8], body: &[u8]) -> usize {
        self.output.extend(head.iter().chain(body));
        head.len() + body.len()
    }

    fn flush(&mut self) -> bool {
        self.flushes += 1;
        true
    }

    fn fetch(&mut self) -> Result<(), Fault> {
        Ok(())
    }

    fn input(&mut self) -> Inbound<'_> {
        Inbound::new(&self.input)
    }

    fn consume(&mut self, count: usize) {
        self.input.drain(..count);
    }

    fn read(&mut self, into: &mut [u8]) -> Result<usize, Fault> {
        Ok(self.input().copy_to(into)).inspect(|count| self.consume(*count))
    }

    fn arm(&mut self, _: bool) -> bool {
        self.input.is_empty()
    }
}

impl Port for Bench {
    fn name(&self) -> SocketAddr {
        name(1)
    }
}

impl Network for Bench {
    type Link = Self;
    type Port = Self;
    const REPORTS_READY: bool = true;

    fn dial(&mut self, _: &mut Self, _: SocketAddr, _: u32) -> Result<Self, Fault> {
        Err(Fault::Refused)
    }

    fn loopback(&mut self) -> Result<Self, Fault> {
        Err(Fault::Refused)
    }

    fn accept(&mut self, _: &mut Self) -> Option<Self> {
        None
    }

    fn now(&mut self) -> u64 {
        0
    }

    fn random(&mut self, bytes: &mut [u8]) {
        bytes.fill(7);
    }
}

impl Platform for Bench {
    type Network = Self;
    type Storage = Small;
    type Queue = Option<u64>;
    type Counter = [u64; 2];
    type Events = ();
}

/// Has room for the context of one entry.
impl CompletionSink for Option<u64> {
    fn push(&mut self, completion: &Completion) -> bool {
        self.is_none() && self.replace(completion.context).is_none()
    }
}

impl CounterSink for [u64; 2] {
    fn value(&self) -> u64 {
        self[0]
    }

    fn errors(&self) -> u64 {
        self[1]
    }

    fn add(&mut self, amount: u64) {
        self[0] += amount;
    }

    fn add_errors(&mut self, amount: u64) {
        self[1] += amount;
    }

    fn set(&mut self, value: u64) {
        self[0] = value;
    }
}
