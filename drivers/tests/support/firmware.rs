//! Firmware endpoints on a virtual clock. A core runs only when it is woken, so a lost wake-up leaves work undone.
#![allow(unsafe_code, dead_code)]

use std::cell::{Cell, RefCell};
use std::mem::MaybeUninit;
use std::net::SocketAddr;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Mutex;
use std::task::Waker;

use ringfab::device::*;

pub const SECOND: u64 = 1_000_000_000;
const KEY: u64 = 1;
/// A round's write goes to the start of the peer's region, and its read takes the rest.
const HALF_REGION: usize = 3000;

pub fn name(core: usize) -> SocketAddr {
    ([192, 0, 2, 1], 1 + core as u16).into()
}

/// Memory for an endpoint. A reset gives nothing back, so it stays reachable until the process ends.
pub fn lend(bytes: Vec<u8>) -> &'static mut [u8] {
    static LENT: Mutex<Vec<usize>> = Mutex::new(Vec::new());
    let bytes = bytes.leak();
    LENT.lock().unwrap().push(bytes.as_ptr().addr());
    bytes
}

/// Bytes with a period of 251, which no buffer size shares.
pub fn content(seed: usize, len: usize) -> Vec<u8> {
    let mut bytes = (0..251).map(|at| (at + seed * 7 + len) as u8).collect::<Vec<_>>().repeat(len.div_ceil(251));
    bytes.truncate(len);
    bytes
}

pub struct World {
    pub now: Cell<u64>,
    pub random: RefCell<fastrand::Rng>,
    pub bells: [Cell<bool>; 4],
    /// After so many more barriers, the core that runs is reset.
    pub reset_in: Cell<Option<u32>>,
    /// What two cores share, for each of four pairs. It holds anything at first.
    ram: Vec<Cell<u32>>,
}

const RAM: usize = 4096;

impl World {
    pub fn new(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let ram = (0..RAM).map(|_| Cell::new(random.u32(..))).collect();
        Self { now: Cell::new(0), random: random.into(), bells: Default::default(), reset_in: Cell::new(None), ram }
    }

    pub fn below(&self, bound: usize) -> usize {
        self.random.borrow_mut().usize(..bound)
    }

    fn ram(&self, pair: usize) -> *mut u8 {
        self.ram[pair * RAM / 4..][..RAM / 4].as_ptr().cast_mut().cast()
    }

    pub fn sibling(&self, pair: usize, peer: usize) -> Sibling<Board<'_>> {
        // SAFETY: the memory is in cells, and the result borrows it.
        unsafe { Sibling::new(name(peer), self.ram(pair), RAM, Board(self, peer)) }
    }

    pub fn window(&self, pair: usize, peer: usize) -> Window<Board<'_>> {
        // SAFETY: as for a sibling.
        unsafe { Window::new(self.ram(pair), RAM, Board(self, peer)) }
    }

    /// Runs woken cores in a random order, and lets time pass, until all sleep beyond `limit` from now.
    /// `devices` runs in between. Stops early at a reset, and names its core.
    pub fn run(&self, cores: &mut [&mut dyn Run], limit: u64, mut devices: impl FnMut()) -> Option<usize> {
        let end = self.now.get() + limit;
        for _ in 0..1_000_000 {
            devices();
            let awake: Vec<_> = (0..cores.len()).filter(|&at| cores[at].due() <= self.now.get()).collect();
            if awake.is_empty() {
                match cores.iter().map(|core| core.due()).min().filter(|&due| due <= end) {
                    Some(due) => self.now.set(due),
                    None => return None,
                }
            } else if let Err(core) = cores[awake[self.below(awake.len())]].step() {
                return Some(core);
            }
        }
        panic!("the cores never sleep");
    }
}

/// A bus whose doorbell wakes the core with this number.
#[derive(Clone, Copy)]
pub struct Board<'w>(&'w World, usize);

struct Reset;

impl Bus for Board<'_> {
    fn now(&self) -> u64 {
        self.0.now.get()
    }

    fn random(&self, bytes: &mut [u8]) {
        self.0.random.borrow_mut().fill(bytes);
    }

    fn barrier(&self) {
        match self.0.reset_in.take() {
            Some(0) => resume_unwind(Box::new(Reset)),
            left => self.0.reset_in.set(left.map(|left| left - 1)),
        }
    }

    fn ring_doorbell(&self) {
        self.0.bells[self.1].set(true);
    }
}

/// Leaves the wait where it would sleep, so that the endpoint gets no further look.
struct Halt<'w>(&'w World, usize);

struct Asleep(Option<u64>);

impl Clock for Halt<'_> {
    type Instant = u64;

    fn now(&self) -> u64 {
        self.0.now.get()
    }
}

impl Signal for Halt<'_> {
    fn waker(&self) -> Waker {
        Waker::noop().clone()
    }

    fn clear(&self) {
        self.0.bells[self.1].set(false);
    }

    fn sleep(&self, deadline: Option<u64>) {
        resume_unwind(Box::new(Asleep(deadline)));
    }
}

pub struct Rma;

impl Features for Rma {
    const RMA: bool = true;
}

pub trait Run {
    /// When it next wakes.
    fn due(&self) -> u64;

    /// Runs until an operation ends or it sleeps. The error is its number, if it was reset.
    fn step(&mut self) -> Result<(), usize>;
}

/// Dropping it is a reset: the endpoint gets no chance to say anything.
pub struct Core<'w, N: DeviceNetwork, const PEERS: usize = 4> {
    world: &'w World,
    number: usize,
    place: Box<MaybeUninit<Endpoint<N, PEERS, 60, 16, Rma>>>,
    due: u64,
    /// The longest message.
    longest: usize,
    /// What is pending of our sends, writes and reads, by context: the peer of each.
    pub pending: Vec<(u64, usize)>,
    posted: u64,
    pub received: usize,
    pub faults: Vec<Fault>,
}

impl<'w, N: DeviceNetwork, const PEERS: usize> Core<'w, N, PEERS> {
    /// Starts with a region and some receives, and sends nothing.
    pub fn boot(world: &'w World, number: usize, port: N::Port, network: N, longest: usize) -> Self {
        let mut place = Box::new_uninit();
        let endpoint = Endpoint::open(&mut place, network, port).unwrap();
        let region = [vec![0; HALF_REGION], content(number, HALF_REGION)].concat();
        endpoint.register(lend(region), Access::READ | Access::WRITE, Some(KEY)).unwrap();
        (0..2).for_each(|_| endpoint.receive(Request::new(Addr::ANY), lend(vec![0; longest])).unwrap());
        Self { world, number, place, due: 0, longest, pending: Vec::new(), posted: 0, received: 0, faults: Vec::new() }
    }

    pub fn endpoint(&mut self) -> &mut Endpoint<N, PEERS, 60, 16, Rma> {
        // SAFETY: `boot` has opened it.
        unsafe { self.place.assume_init_mut() }
    }

    /// Ends the endpoint in good order.
    pub fn close(mut self) {
        // SAFETY: `boot` has opened it, and nothing uses it after this.
        unsafe { self.place.assume_init_drop() }
    }

    /// Posts three messages, a write and a read. No reset falls within this.
    pub fn post_round(&mut self, peer: usize) {
        let (reset_in, number, longest) = (self.world.reset_in.take(), self.number, self.longest);
        let to = Request::new(self.endpoint().insert(name(peer)).unwrap());
        let [a, b, c, write, read] = [(); 5].map(|()| {
            self.posted += 1;
            self.pending.push((self.posted, peer));
            to.context(self.posted)
        });
        let endpoint = self.endpoint();
        for (request, len) in [(a, 9), (b, longest), (c, 200)] {
            endpoint.send(request, lend(content(0, len)), len).unwrap();
        }
        let at = |address| Remote { key: KEY, address };
        endpoint.write(write.until_delivered(), lend(content(10 + number, HALF_REGION)), HALF_REGION, at(0)).unwrap();
        endpoint.read(read, lend(vec![0; HALF_REGION]), HALF_REGION, at(HALF_REGION as u64)).unwrap();
        self.world.reset_in.set(reset_in);
        self.due = 0;
    }

    /// Checks that all went well since the last check, and that a round has come from each of `senders`.
    #[track_caller]
    pub fn check(&mut self, senders: &[usize]) {
        assert_eq!((&self.pending[..], &self.faults[..]), (&[][..], &[][..]), "core {}", self.number);
        assert_eq!(std::mem::take(&mut self.received), 3 * senders.len(), "core {}", self.number);
        let written = &mut self.endpoint().region(KEY).unwrap()[..HALF_REGION];
        assert!(senders.len() != 1 || *written == content(10 + senders[0], HALF_REGION));
        written.fill(0);
    }

    /// Checks that every operation has ended, well or not, and takes the faults.
    #[track_caller]
    pub fn take_faults(&mut self) -> Vec<Fault> {
        assert_eq!(self.pending, [], "core {}", self.number);
        self.received = 0;
        std::mem::take(&mut self.faults)
    }

    fn note(&mut self, Finished { completion, buffer, .. }: Finished) {
        self.faults.extend(completion.fault);
        if completion.context == 0 {
            if completion.fault.is_none() {
                assert!([9, self.longest, 200].contains(&completion.len));
                assert!(buffer[..completion.len] == content(0, completion.len));
                self.received += 1;
            }
            buffer.fill(0);
            return self.endpoint().receive(Request::new(Addr::ANY), buffer).unwrap();
        }
        let index = self.pending.iter().position(|&(context, _)| context == completion.context);
        let (_, peer) = self.pending.remove(index.expect("an operation ends once"));
        let is_read = completion.context % 5 == 0 && completion.fault.is_none();
        assert!(!is_read || *buffer == content(peer, HALF_REGION));
    }
}

impl<N: DeviceNetwork, const PEERS: usize> Run for Core<'_, N, PEERS> {
    fn due(&self) -> u64 {
        if self.world.bells[self.number].get() { 0 } else { self.due }
    }

    fn step(&mut self) -> Result<(), usize> {
        let halt = Halt(self.world, self.number);
        self.due = 0;
        match catch_unwind(AssertUnwindSafe(|| self.endpoint().wait(&halt, None).map(|done| self.note(done)))) {
            Ok(_) => {}
            Err(cause) if cause.is::<Reset>() => return Err(self.number),
            Err(cause) => match cause.downcast::<Asleep>() {
                Ok(asleep) => self.due = asleep.0.unwrap_or(u64::MAX),
                Err(panic) => resume_unwind(panic),
            },
        }
        Ok(())
    }
}
