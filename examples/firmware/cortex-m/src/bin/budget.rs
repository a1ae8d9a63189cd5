//! Counts the instructions of polls with a budget, derives the constants of their bound, and checks other budgets against it.
//!
//! The host is a second endpoint on the other side of a window in RAM. Only the device's calls are counted.
#![no_std]
#![no_main]
#![allow(unsafe_code)]

use core::mem::MaybeUninit;
use core::net::{Ipv4Addr, SocketAddr};
use core::sync::atomic::{AtomicU8, Ordering};

use cortex_m::singleton;
use mps2::board::Timer;
use ringfab::device::link::Network;
use ringfab::device::{
    Access, Addr, AtomicOp, Budget, Bus, Clock, Counted, Counter, Datatype, Endpoint, Fault, Features, Remote, Request,
    Window, WindowNetwork,
};
use ringfab_drivers::window::{WindowLink, WindowPort};
use semihosting::println;

/// QEMU runs with `-icount shift=5`.
const NANOSECONDS_PER_INSTRUCTION: u64 = 32;
const WINDOW_WORDS: usize = 8192;
const LONGEST: usize = 4096;
const CELLS: usize = 16;
/// The most elements of a peer's atomic operation: a quarter of the cells, in bytes.
const ELEMENTS: usize = 64 * CELLS;
/// The constants in docs/firmware-events.md.
const BASE: u64 = 1000;
const FRAME: u64 = 20_000;
const BYTE: u64 = 20;
const TRIGGER: u64 = 7500;
const LINK: u64 = 60_000;
const ELEMENT: u64 = 400;
const STANDING: Budget = Budget::new(2, 256, 1);
const ALL: Budget = Budget::new(u32::MAX, u32::MAX, u32::MAX);
const REGION: Remote = Remote { key: 1, address: 1 };
const HOST: SocketAddr = SocketAddr::new(core::net::IpAddr::V4(Ipv4Addr::new(192, 0, 2, 1)), 1);
const DEVICE: SocketAddr = SocketAddr::new(HOST.ip(), 2);

static DONE: Counter = Counter::new();
static GO: Counter = Counter::new();

struct Board;

impl Bus for Board {
    fn now(&self) -> u64 {
        Timer.now()
    }

    fn random(&self, bytes: &mut [u8]) {
        static NEXT: AtomicU8 = AtomicU8::new(1);
        bytes.fill(NEXT.fetch_add(1, Ordering::Relaxed));
    }
}

/// The host's side of the window.
struct Dialler<'a>(&'a Window<Board>);

impl<'a> Network for Dialler<'a> {
    type Link = WindowLink<Board, &'a Window<Board>>;
    type Port = WindowPort;

    const REPORTS_READY: bool = false;

    fn dial(&mut self, _: &mut WindowPort, _: SocketAddr, _: u32) -> Result<Self::Link, Fault> {
        Ok(WindowLink::dial(self.0, u64::MAX))
    }

    fn loopback(&mut self) -> Result<Self::Link, Fault> {
        Err(Fault::Unsupported)
    }

    fn accept(&mut self, _: &mut WindowPort) -> Option<Self::Link> {
        None
    }

    fn now(&mut self) -> u64 {
        Board.now()
    }

    fn random(&mut self, bytes: &mut [u8]) {
        Board.random(bytes);
    }
}

struct Bounded;

impl Features for Bounded {
    const RMA: bool = true;
    const ATOMICS: bool = true;
    const TRIGGERS: bool = true;
    const PEER_EVENTS: bool = true;
    const BUDGET: Option<Budget> = Some(STANDING);
}

struct Unbounded;

impl Features for Unbounded {
    const RMA: bool = true;
    const ATOMICS: bool = true;
}

type Host<'a> = Endpoint<Dialler<'a>, 1, 80, 24, Unbounded>;
type Device<'a> = Endpoint<WindowNetwork<'a, Board, 1>, 2, 40, CELLS, Bounded, 2>;

/// What a buffer holds does not matter. Each starts at an odd address, which is the slowest to copy.
struct Buffers([Option<&'static mut [u8]>; 96]);

impl Buffers {
    fn new() -> Self {
        let mut rows = singleton!(: MaybeUninit<[[u32; LONGEST / 4 + 1]; 96]> = MaybeUninit::zeroed()).map(|rows| {
            // SAFETY: zeros are integers.
            unsafe { rows.assume_init_mut() }.iter_mut()
        });
        // SAFETY: words are bytes too.
        let odd_bytes = |row: &'static mut [u32]| &mut unsafe { row.align_to_mut::<u8>() }.1[1..LONGEST + 2];
        Self(core::array::from_fn(|_| Some(odd_bytes(rows.as_mut()?.next()?))))
    }

    fn take(&mut self) -> &'static mut [u8] {
        self.0.iter_mut().find_map(Option::take).unwrap()
    }

    fn give_back(&mut self, buffer: &'static mut [u8]) {
        *self.0.iter_mut().find(|place| place.is_none()).unwrap() = Some(buffer);
    }
}

fn count<T>(worst: &mut u64, call: impl FnOnce() -> T) -> T {
    let started = Timer.now();
    let result = call();
    *worst = (*worst).max((Timer.now() - started) / NANOSECONDS_PER_INSTRUCTION);
    result
}

struct Bench<'a> {
    host: &'a mut Host<'a>,
    device: &'a mut Device<'a>,
    to_device: Request,
    to_host: Request,
    buffers: Buffers,
    worst_post: u64,
}

impl Bench<'_> {
    /// Polls both until `operations` have ended, and gives the instructions of the device's worst poll.
    fn run(&mut self, budget: Budget, mut operations: usize, fault: Option<Fault>) -> u64 {
        let (mut worst, mut has_more) = (0, true);
        while operations > 0 || has_more {
            let on_host = self.host.poll();
            let polled = count(&mut worst, || self.device.poll_within(budget));
            for finished in [on_host, polled.finished].into_iter().flatten() {
                assert_eq!(finished.completion.fault, fault);
                self.buffers.give_back(finished.buffer);
                operations -= 1;
            }
            has_more = polled.has_more;
        }
        worst
    }

    /// Tags with ignored bits are searched one by one.
    fn receive(&mut self, request: Request, tag: u64) {
        let buffer = self.buffers.take();
        count(&mut self.worst_post, || self.device.receive(request.tag(tag).ignore(1 << 40), buffer)).unwrap();
    }

    /// With all operations posted: messages that match the last receive, and every transfer in both directions.
    fn traffic(&mut self, budget: Budget) -> u64 {
        let mut worst = 0;
        for len in [0, 200, (1100 + 4 * budget.bytes as usize).min(LONGEST)] {
            (0..26).for_each(|tag| self.receive(Request::new(Addr::ANY), tag));
            for tag in (0..26).rev() {
                let len = if tag > 22 { len } else { 0 };
                self.host.send(self.to_device.tag(tag), self.buffers.take(), len).unwrap();
            }
            for _ in 0..2 {
                self.host.receive(Request::new(Addr::ANY), self.buffers.take()).unwrap();
                self.host.read(self.to_device, self.buffers.take(), len, REGION).unwrap();
                self.host.write(self.to_device, self.buffers.take(), len, REGION).unwrap();
                let [sent, read, written] = [(); 3].map(|()| self.buffers.take());
                count(&mut self.worst_post, || self.device.send(self.to_host, sent, len)).unwrap();
                count(&mut self.worst_post, || self.device.read(self.to_host, read, len, REGION)).unwrap();
                count(&mut self.worst_post, || self.device.write(self.to_host, written, len, REGION)).unwrap();
            }
            worst = worst.max(self.run(budget, 2 * 26 + 2 * 6, None));
        }
        worst
    }

    /// Receives that find their messages stored, and sends, all due at once. Gives the worst poll that starts any.
    fn triggers(&mut self, budget: Budget) -> u64 {
        for tag in 0..16 {
            self.host
                .send(self.to_device.tag(tag), self.buffers.take(), if tag == 0 { 64 * CELLS } else { 0 })
                .unwrap();
            self.host.receive(Request::new(Addr::ANY), self.buffers.take()).unwrap();
        }
        (0..4).for_each(|_| _ = self.device.poll_within(ALL));
        for tag in 0..16 {
            self.receive(Request::new(Addr::ANY).after(&GO, GO.value() + 1), tag);
            self.device.send(self.to_host.after(&GO, GO.value() + 1), self.buffers.take(), 0).unwrap();
        }
        GO.add(1);
        let (mut worst, mut operations) = (0, 64);
        for _ in 0..32 {
            if let Some(finished) = count(&mut worst, || self.device.poll_within(budget)).finished {
                self.buffers.give_back(finished.buffer);
                operations -= 1;
            }
        }
        self.run(ALL, operations, None);
        worst
    }

    fn atomic(&mut self, budget: Budget) -> u64 {
        let sum = (AtomicOp::Sum, Datatype::U8);
        self.host.atomic(self.to_device, sum, self.buffers.take(), ELEMENTS, REGION).unwrap();
        self.run(budget, 1, None)
    }

    /// The link is lost with all operations pending on it.
    fn lose_link(&mut self, window: &Window<Board>, budget: Budget) -> u64 {
        for _ in 0..32 {
            self.device.send(self.to_host, self.buffers.take(), LONGEST).unwrap();
        }
        let _new_host = WindowLink::dial(window, u64::MAX);
        let mut worst = 0;
        let failed = (0..99).filter_map(|_| count(&mut worst, || self.device.poll_within(budget)).finished);
        assert_eq!(failed.filter(|it| it.completion.fault == Some(Fault::Reset)).count(), 32);
        worst
    }
}

#[cortex_m_rt::entry]
fn main() -> ! {
    Timer::start();
    let memory = singleton!(: [u32; WINDOW_WORDS] = [0; WINDOW_WORDS]).unwrap().as_mut_ptr();
    // SAFETY: the memory is static, and only the two windows know of it.
    let [near, far] = [(); 2].map(|()| unsafe { Window::new(memory.cast(), 4 * WINDOW_WORDS, Board) });
    let network = WindowNetwork::new([&near]);
    let (host_port, device_port) = (network.port(HOST), network.port(DEVICE));
    let (mut host, mut device) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    let host = Host::open(&mut host, Dialler(&far), host_port).unwrap();
    let device = Device::open(&mut device, network, device_port).unwrap();
    let mut buffers = Buffers::new();
    host.register(buffers.take(), Access::all(), Some(REGION.key)).unwrap();
    device.register(buffers.take(), Access::all(), Some(REGION.key)).unwrap();
    device.count_region(REGION.key, Access::all(), &DONE).unwrap();
    for kind in
        [Counted::Send, Counted::Receive, Counted::Write, Counted::Read, Counted::RemoteWrite, Counted::RemoteRead]
    {
        device.count(kind, &DONE).unwrap();
    }
    device.watch_peers(singleton!(: [Option<ringfab::device::PeerEvent>; 5] = [None; 5]).unwrap()).unwrap();
    let (to_device, to_host) = (Request::new(host.insert(DEVICE).unwrap()), Request::new(device.insert(HOST).unwrap()));
    let mut bench = Bench { host, device, to_device, to_host, buffers, worst_post: 0 };

    let least = Budget::new(1, 1, 0);
    bench.host.write(to_device, bench.buffers.take(), 0, REGION).unwrap();
    let opening = bench.run(least, 1, None);
    let mut base = 0;
    assert!(!count(&mut base, || bench.device.poll_within(least)).has_more);
    // The worst frame in may not have met the worst frame out, so each is taken to cost all of the worst poll.
    let frame = 2 * (bench.traffic(least) - base);
    let byte = 2 * (bench.traffic(Budget::new(1, LONGEST as u32, 0)) - base).div_ceil(LONGEST as u64);
    let trigger = bench.triggers(Budget::new(0, 0, 1)) - base;
    let element = (bench.atomic(least) - base).div_ceil(ELEMENTS as u64);
    let bound = |it: Budget| {
        BASE + FRAME * u64::from(it.frames) + BYTE * u64::from(it.bytes) + TRIGGER * u64::from(it.triggers)
    };

    for (frames, bytes, triggers) in [(1, 64, 1), (4, 16, 2), (4, 1024, 2), (16, 4096, 8), (64, 256, 32)] {
        let budget = Budget::new(frames, bytes, triggers);
        let worst = bench.traffic(budget).max(bench.triggers(budget));
        println!("{frames} frames, {bytes} bytes, {triggers} triggers: {worst} of {}", bound(budget));
        assert!(worst <= bound(budget) && bench.atomic(budget) <= bound(budget) + ELEMENT * ELEMENTS as u64);
    }
    println!("post: {} of {}", bench.worst_post, bound(STANDING));
    assert!(bench.worst_post <= bound(STANDING));
    let link = bench.lose_link(&far, least).max(opening) - base;
    println!("base {base}, frame {frame}, byte {byte}, trigger {trigger}, link {link}, element {element}");
    assert!(base <= BASE && frame <= FRAME && byte <= BYTE && trigger <= TRIGGER && link <= LINK && element <= ELEMENT);
    semihosting::process::exit(0)
}
