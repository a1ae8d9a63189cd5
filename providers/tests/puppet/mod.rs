//! An engine whose one peer is the test itself, which writes and reads the link byte for byte.

use std::cell::RefCell;
use std::net::SocketAddr;
use std::rc::Rc;

use ringfab_core::link::{Direct, Direction, Exposure, Inbound, Link, Network, Port, Start, Transfer, Transport};
use ringfab_core::{Addr, Completion, Fault};
use ringfab_providers::*;

pub const OUR_NAME: &str = "10.0.0.1:258";
pub const PEER_NAME: &str = "[fe80::2]:772";
/// Every random byte of the engine.
pub const RANDOM: u8 = 0xab;

#[derive(Default)]
pub struct Wire {
    pub to_engine: Vec<u8>,
    pub from_engine: Vec<u8>,
    pub has_caller: bool,
    pub has_device: bool,
    pub is_dropped: bool,
    pub transfers: Vec<Transfer>,
    pub completions: Vec<Completion>,
}

#[derive(Clone, Default)]
pub struct Shared(pub Rc<RefCell<Wire>>);

pub struct PuppetLink {
    wire: Shared,
    input: Vec<u8>,
}

impl Drop for PuppetLink {
    fn drop(&mut self) {
        self.wire.0.borrow_mut().is_dropped = true;
    }
}

impl Link for PuppetLink {
    fn transport(&self) -> Transport {
        Transport::Local
    }
    fn is_costly(&self) -> bool {
        false
    }
    fn write_whole(&mut self, head: &[u8], body: &[u8]) -> bool {
        self.write(head, body) > 0
    }
    fn write(&mut self, head: &[u8], body: &[u8]) -> usize {
        self.wire.0.borrow_mut().from_engine.extend([head, body].concat());
        head.len() + body.len()
    }
    fn flush(&mut self) -> bool {
        true
    }
    fn fetch(&mut self) -> Result<(), Fault> {
        self.input.append(&mut self.wire.0.borrow_mut().to_engine);
        Ok(())
    }
    fn input(&mut self) -> Inbound<'_> {
        Inbound::new(&self.input)
    }
    fn consume(&mut self, count: usize) {
        self.input.drain(..count);
    }
    fn read(&mut self, into: &mut [u8]) -> Result<usize, Fault> {
        self.fetch()?;
        let count = self.input().copy_to(into);
        self.consume(count);
        Ok(count)
    }
    fn arm(&mut self, _wants_room: bool) -> bool {
        self.input.is_empty()
    }
    fn direct(&mut self) -> Option<&mut dyn Direct> {
        let has_device = self.wire.0.borrow().has_device;
        has_device.then_some(self)
    }
}

impl Direct for PuppetLink {
    fn threshold(&self) -> usize {
        1
    }
    unsafe fn expose(&mut self, _start: *mut u8, _len: usize, _direction: Direction) -> Option<Exposure> {
        Some(Exposure { address: 0xadd2, key: 0x6e1 })
    }
    fn conceal(&mut self, _exposure: Exposure) {}
    unsafe fn start(&mut self, transfer: Transfer) -> Start {
        self.wire.0.borrow_mut().transfers.push(transfer);
        Start::Started
    }
    fn finished(&mut self) -> Option<u32> {
        self.wire.0.borrow_mut().transfers.pop().map(|transfer| transfer.ticket)
    }
}

impl Port for Shared {
    fn name(&self) -> SocketAddr {
        OUR_NAME.parse().unwrap()
    }
    fn send_datagram(&mut self, _to: SocketAddr, parts: &[&[u8]]) -> Result<bool, Fault> {
        self.0.borrow_mut().from_engine.extend(parts.concat());
        Ok(true)
    }
}

impl Network for Shared {
    type Link = PuppetLink;
    type Port = Shared;
    const REPORTS_READY: bool = false;

    fn dial(&mut self, _from: &mut Shared, _to: SocketAddr, _attempt: u32) -> Result<PuppetLink, Fault> {
        Ok(PuppetLink { wire: self.clone(), input: Vec::new() })
    }
    fn loopback(&mut self) -> Result<PuppetLink, Fault> {
        Err(Fault::Unsupported)
    }
    fn accept(&mut self, _port: &mut Shared) -> Option<PuppetLink> {
        let has_caller = std::mem::take(&mut self.0.borrow_mut().has_caller);
        has_caller.then(|| PuppetLink { wire: self.clone(), input: Vec::new() })
    }
    fn now(&mut self) -> u64 {
        0
    }
    fn random(&mut self, bytes: &mut [u8]) {
        bytes.fill(RANDOM);
    }
}

impl CompletionSink for Shared {
    fn push(&mut self, completion: &Completion) -> bool {
        self.0.borrow_mut().completions.push(*completion);
        true
    }
}

pub enum NoCounter {}

impl CounterSink for NoCounter {
    fn value(&self) -> u64 {
        match *self {}
    }
    fn errors(&self) -> u64 {
        match *self {}
    }
    fn add(&mut self, _amount: u64) {}
    fn add_errors(&mut self, _amount: u64) {}
    fn set(&mut self, _value: u64) {}
}

pub struct Stage;
type Tables = Fixed<2, 64, 32>;

impl Platform for Stage {
    type Network = Shared;
    type Storage = Tables;
    type Queue = Shared;
    type Counter = NoCounter;
    type Events = ();
}

pub struct Puppet {
    pub engine: Engine<Stage>,
    pub endpoint: EndpointId,
    pub peer: Addr,
    pub wire: Shared,
}

/// The bytes of a text of hexadecimal digits; anything else only separates them.
pub fn hex(text: &str) -> Vec<u8> {
    let digits: Vec<u8> = text.chars().filter_map(|digit| digit.to_digit(16)).map(|digit| digit as u8).collect();
    assert!(digits.len().is_multiple_of(2), "an odd number of digits in {text}");
    digits.chunks(2).map(|pair| pair[0] << 4 | pair[1]).collect()
}

impl Puppet {
    pub fn new(kind: EndpointKind, job_key: Option<&[u8]>) -> Self {
        let wire = Shared::default();
        let mut engine = Engine::new(wire.clone(), Tables::LIMITS);
        let queue = Some(QueueBinding { queue: engine.add_queue(wire.clone()).unwrap(), selective: false });
        let vector = engine.open_vector().unwrap();
        let peer = engine.insert_address(vector, PEER_NAME.parse().unwrap()).unwrap();
        let mut config = EndpointConfig::new(kind);
        (config.bindings.transmit, config.bindings.receive) = (queue, queue);
        (config.vector, config.job_key) = (Some(vector), job_key.map(JobKey::new));
        let endpoint = engine.open_endpoint(&config, Some(wire.clone())).unwrap();
        Self { engine, endpoint, peer, wire }
    }

    pub fn say(&mut self, bytes: &str) {
        self.wire.0.borrow_mut().to_engine.extend(hex(bytes));
        while self.engine.progress() {}
    }

    /// Asserts on all that the engine has written since the last call.
    #[track_caller]
    pub fn expect(&mut self, bytes: &str) {
        while self.engine.progress() {}
        let written = std::mem::take(&mut self.wire.0.borrow_mut().from_engine);
        assert_eq!(format!("{written:02x?}"), format!("{:02x?}", hex(bytes)));
    }

    /// The contexts and faults of the completions since the last call.
    pub fn outcomes(&mut self) -> Vec<(u64, Option<Fault>)> {
        self.wire.0.borrow_mut().completions.drain(..).map(|entry| (entry.context, entry.fault)).collect()
    }
}
