//! DMA between a firmware endpoint and a Linux host.

mod board;
mod rig;

use std::cell::Cell;
use std::os::unix::fs::FileExt;
use std::task::Waker;
use std::time::Duration;

use board::{BUS, Engine, NOW};
use rig::{Host, Kind, Rig};
use ringfab::device::{self, Addr, Clock, Fault, Request, Signal, WindowNetwork};

#[test]
fn long_operations_leave_the_window_alone() {
    for kind in Kind::ALL {
        let mut rig = Rig::new();
        for (len, skew) in [(4096, 0), (20_001, 1), (30_000, 63)] {
            let before = (rig.engine.get().moved, rig.window_bytes());
            rig.post(kind, len, skew);
            rig.finish();
            assert_eq!(rig.engine.get().moved - before.0, len, "{kind:?}");
            assert!(rig.window_bytes() - before.1 < 400, "{kind:?}");
        }
    }
}

#[test]
fn many_operations_share_the_engine() {
    for kinds in [&Kind::ALL[..], &[Kind::HostSends], &[Kind::DeviceSends], &[Kind::DeviceReads]] {
        let mut rig = Rig::new();
        rig.engine.get().pace = (700, 0);
        // More than the orders that the window holds.
        (0..18).for_each(|at| rig.post(kinds[at % kinds.len()], 5000, at));
        rig.finish();
        assert_eq!(rig.engine.get().moved, 18 * 5000);
    }
}

#[test]
fn bytes_that_dma_cannot_move_take_the_window() {
    type Change = fn(&mut Rig);
    let cases: [(Change, usize, usize); 6] = [
        (|rig| rig.has_mapper = false, 20_000, 0),
        (|rig| rig.is_registered = false, 20_000, 0),
        (|rig| rig.engine.get().limits.alignment = 8, 20_001, 0),
        (|rig| rig.engine.get().limits.alignment = 8, 20_000, 4),
        (|rig| rig.engine.get().limits.highest_address = BUS + 100, 20_000, 0),
        (|_| {}, 4095, 0),
    ];
    for (change, len, skew) in cases {
        let mut rig = Rig::with(change);
        Kind::ALL.into_iter().for_each(|kind| rig.post(kind, len, skew));
        rig.finish();
        assert_eq!(rig.engine.get().moved, 0);
    }
}

#[test]
fn an_engine_with_an_alignment_moves_what_has_it() {
    let mut rig = Rig::with(|rig| rig.engine.get().limits.alignment = 8);
    Kind::ALL.into_iter().for_each(|kind| rig.post(kind, 20_008, 24));
    rig.finish();
    assert_eq!(rig.engine.get().moved, 6 * 20_008);
}

#[test]
fn a_device_with_no_engine_serves_a_host_that_offers_memory() {
    let rig = Rig::new();
    let network = WindowNetwork::new([rig.window]);
    let (port, mut place) = (network.port(rig::NAME), std::mem::MaybeUninit::uninit());
    let plain: &mut device::Endpoint<_, 2, 40, 4> = device::Endpoint::open(&mut place, network, port).unwrap();
    plain.receive(Request::new(Addr::ANY), vec![0; 20_000].leak()).unwrap();
    let (Host { endpoint, queue, device }, bytes) = (rig.host(), rig::pattern(20_000, 1));
    let mut block = rig.memory.allocate(20_000).unwrap();
    block.copy_from_slice(&bytes);
    endpoint.send(*device, block).try_post(1).unwrap();
    let done = std::iter::repeat_with(|| {
        // The first try may meet the end of the last link.
        if let Some(sent) = queue.try_read().filter(|sent| sent.fault().is_some()) {
            endpoint.send(*device, sent.into_buffer()).try_post(1).unwrap();
        }
        plain.poll()
    });
    assert!(*done.take(20_000_000).flatten().next().unwrap().buffer == bytes);
    assert!(rig.window_bytes() > 20_000);
}

#[test]
fn data_in_the_same_cache_line_as_a_buffer_survives() {
    for kind in Kind::ALL {
        let mut rig = Rig::new();
        rig.engine.get().pace = (9, 0);
        rig.post(kind, 17_001, 5);
        let mut count = 0_u8;
        rig.until(|rig| {
            let [before, after] = &mut rig.jobs[0].neighbours;
            for neighbour in [before.last_mut().unwrap(), &mut after[0]] {
                assert_eq!(std::mem::replace(neighbour, count.wrapping_add(1)), count);
            }
            count = count.wrapping_add(1);
            !rig.jobs[0].host_waits() && !rig.jobs[0].device_waits()
        });
        rig.finish();
    }
}

#[test]
fn memory_that_the_firmware_borrows_holds_still() {
    for kind in Kind::ALL {
        let mut rig = Rig::new();
        rig.stall_in(kind);
        rig.engine.get().pace = (1, 0);
        let number = rig.jobs[0].number;
        assert!(rig.device.region(number).is_some() || rig.device.pending_buffer(number).is_some());
        assert!(!rig.engine.get().is_running());
        rig.engine.get().pace = (usize::MAX, 0);
        rig.finish();
    }
}

#[test]
fn a_region_closes_only_after_its_transfer() {
    let mut rig = Rig::new();
    rig.stall_in(Kind::HostWrites);
    rig.engine.get().pace = (100, 0);
    assert!(*rig.device.deregister(rig.jobs[0].number).unwrap() == rig.jobs[0].bytes);

    // The host gives up a device that has stopped, and the engine then runs on.
    let mut rig = Rig::with(|rig| rig.peer_timeout = Duration::from_secs(2));
    rig.stall_in(Kind::DeviceWrites);
    let memory = rig.jobs[0].region.take().unwrap().close();
    let before = memory.to_vec();
    rig.engine.get().run(usize::MAX);
    assert!(memory[..] == before && rig.engine.get().strays == 0);
}

#[test]
fn an_engine_that_fails_or_hangs_fails_the_link_and_serves_the_next() {
    for (kind, hangs) in Kind::ALL.into_iter().flat_map(|kind| [(kind, false), (kind, true)]) {
        let mut rig = Rig::new();
        rig.stall_in(kind);
        if hangs {
            rig.engine.get().pace = (0, 100_000_000)
        } else {
            rig.engine.get().has_failed = true
        }
        rig.settle();
        let (job, [on_host, on_device]) = (&rig.jobs[0], rig.jobs[0].faults());
        assert_eq!(on_host, job.on_host.as_ref().map(|_| Fault::Reset));
        assert_eq!(on_device, job.on_device.as_ref().map(|_| Fault::Io));
        recover(&mut rig, kind);
    }
}

#[test]
fn a_busy_host_cannot_hide_an_engine_that_has_failed() {
    let mut rig = Rig::new();
    let key = rig.device.register(vec![0; 8].leak(), device::Access::all(), None).unwrap();
    rig.stall_in(Kind::DeviceWrites);
    rig.engine.get().has_failed = true;
    // The device finds something in the window whenever it looks.
    for _ in 0..500 {
        let Host { endpoint, device, .. } = rig.host();
        endpoint.write(*device, ringfab::Remote::new(key, 0), vec![0; 8]).try_post(0).unwrap();
        rig.poll_host();
        rig.poll_device();
        if !rig.jobs[0].device_waits() {
            break;
        }
    }
    assert_eq!(rig.jobs[0].faults(), [None, Some(Fault::Io)]);
}

/// A new link comes up, and uses DMA.
fn recover(rig: &mut Rig, kind: Kind) {
    rig.engine.get().pace = (usize::MAX, 0);
    rig.greet();
    let before = rig.engine.get().moved;
    rig.post(kind, 4096, 0);
    rig.finish();
    assert_eq!(rig.engine.get().moved - before, 4096);
}

/// Only the engine's interrupt ends its sleep.
struct Interrupt<'a>(&'a Engine, Cell<u32>);

impl Clock for Interrupt<'_> {
    type Instant = u64;

    fn now(&self) -> u64 {
        NOW.get()
    }
}

impl Signal for Interrupt<'_> {
    fn waker(&self) -> Waker {
        Waker::noop().clone()
    }

    fn clear(&self) {}

    fn sleep(&self, deadline: Option<u64>) {
        if deadline.is_none_or(|deadline| deadline > NOW.get() + 1) {
            self.0.get().run(usize::MAX);
            assert!(self.0.get().is_interrupting, "nothing would end this sleep");
        }
        self.1.update(|sleeps| sleeps + 1);
        assert!(self.1.get() < 50, "the device spins");
    }
}

#[test]
fn a_device_sleeps_until_its_engine_interrupts() {
    let mut rig = Rig::new();
    rig.stall_in(Kind::DeviceSends);
    // The second waits for the engine.
    rig.post(Kind::DeviceSends, 20_000, 0);
    rig.until(|rig| rig.engine.get().mapped.len() == 2);
    let interrupt = Interrupt(&rig.engine, Cell::new(0));
    for job in &mut rig.jobs {
        job.on_device = rig.device.wait(&interrupt, None);
    }
    assert!(interrupt.1.get() >= 14);
    rig.finish();
}

#[test]
fn a_deadline_takes_memory_from_a_stopped_device() {
    let mut rig = Rig::new();
    rig.engine.get().pace = (0, 0);
    let [_, region, _] = rig::carve(20_000, 0);
    region.fill(9);
    rig.device.register(region, device::Access::READ, Some(99)).unwrap();
    let Host { endpoint, device, .. } = rig.host.as_ref().unwrap();
    let block = rig.memory.allocate(20_000).unwrap();
    endpoint.read(*device, ringfab::Remote::new(99, 0), block).deadline(Duration::from_millis(50)).try_post(1).unwrap();
    // The host makes no call meanwhile, so its deadline cannot come first.
    while !rig.engine.get().is_running() {
        rig.device.poll();
    }
    let done = rig.host().queue.read(Duration::from_secs(60)).unwrap();
    assert_eq!(done.fault(), Some(Fault::TimedOut));
    let memory = done.into_buffer();
    rig.engine.get().run(usize::MAX);
    assert!(rig.engine.get().moved > 0 && memory.iter().all(|byte| *byte == 0));

    // The pages stay out of use until the device is back.
    drop(memory);
    assert!(rig.memory.allocate(2 << 20).is_err());
    recover(&mut rig, Kind::HostReads);
    rig.until(|rig| rig.memory.allocate(2 << 20).is_ok());
}

#[test]
fn a_host_that_cannot_revoke_keeps_its_memory_until_the_device_is_back() {
    for kind in [Kind::HostSends, Kind::DeviceSends] {
        let mut rig = Rig::with(|rig| rig.can_revoke = false);
        rig.stall_in(kind);
        // What a device that has left the bus reads as.
        rig.poke(0, &[0xff; 256]);
        while rig.peek(256 + 20) == 0 {
            rig.poll_host();
        }
        (0..1000).for_each(|_| rig.poll_host());
        assert!(rig.jobs[0].host_waits() && rig.engine.get().mapped.len() == 1);
        rig.reset_device();
        rig.until(|rig| !rig.jobs[0].host_waits());
        assert_eq!(rig.jobs[0].faults()[0], Some(Fault::Reset));
        recover(&mut rig, kind);
    }
}

/// Leaves the window and the engine as a host that was killed would.
fn kill_host(rig: &mut Rig) {
    let mut window = vec![0; 1 << 20];
    rig.file.read_exact_at(&mut window, 0).unwrap();
    close_host(rig);
    rig.poke(0, &window);
}

fn close_host(rig: &mut Rig) {
    rig.host = None;
    rig.jobs.iter_mut().for_each(|job| job.region = None);
    assert!(rig.engine.get().mapped.is_empty());
    rig.jobs.clear();
    rig.start_host();
}

#[test]
fn either_side_may_reset_at_any_step() {
    let resets: [fn(&mut Rig); 5] = [
        Rig::reset_device,
        |rig| {
            rig.poke(0, &[0; 512]);
            (0..100).for_each(|_| rig.poll_host());
            rig.engine.get().run(500);
            rig.reset_device();
        },
        |rig| rig.poke(0, &rig::pattern(512, 3)),
        close_host,
        kill_host,
    ];
    let mut interrupted = 0;
    for seed in 0..180 {
        let (mut rig, mut random) = (Rig::new(), fastrand::Rng::with_seed(seed));
        let (kind, reset) = (Kind::ALL[seed as usize % 6], seed as usize / 6 % 5);
        rig.engine.get().pace = (0, 0);
        rig.post(kind, 5000, random.usize(..64));
        for _ in 0..random.u32(..4) + seed as u32 / 30 * 9 {
            match random.u8(..3) {
                0 => rig.poll_host(),
                1 => rig.poll_device(),
                _ => rig.engine.get().run(random.usize(500..3000)),
            }
        }
        interrupted += u32::from(rig.engine.get().is_running());
        resets[reset](&mut rig);
        rig.engine.get().pace = (50, 0);
        rig.engine.get().run(500);
        rig.until(|rig| rig.jobs.iter().all(|job| !job.host_waits()));
        if let Some(job) = rig.jobs.pop().filter(|job| kind.is_to_host() && job.faults()[0].is_none()) {
            assert!(job.on_host.is_none_or(|done| done.bytes() == job.bytes), "seed {seed}");
        }
        recover(&mut rig, kind);
    }
    assert!(interrupted > 15, "{interrupted}");
}

#[test]
fn a_bad_order_moves_nothing() {
    let changes: [(u64, &[u8]); 7] = [
        (320, &[99]),
        (324, &[1]),
        (328, &(BUS - 1).to_le_bytes()),
        (328, &(BUS + (2 << 20) - 19_999).to_le_bytes()),
        (336, &20_001_u64.to_le_bytes()),
        (336, &[0; 8]),
        (256 + 44, &[9]),
    ];
    for (at, bytes) in changes {
        let mut rig = Rig::new();
        rig.post(Kind::HostSends, 20_000, 0);
        while rig.peek(256 + 44) == 0 {
            rig.poll_device();
            rig.poll_host();
        }
        rig.poke(at, bytes);
        rig.settle();
        assert_eq!((rig.jobs[0].faults()[1], rig.engine.get().moved), (Some(Fault::Protocol), 0), "{at}");
    }
}

#[test]
fn a_range_that_the_host_has_not_registered_moves_nothing() {
    let key = 20_000 << 1 | 1;
    for exposure in [[BUS - 1, key], [BUS + (2 << 20) - 19_999, key], [u64::MAX, key], [BUS, key - 1], [BUS, key - 2]] {
        let mut rig = Rig::new();
        rig.post(Kind::HostReads, 20_000, 0);
        while rig.engine.get().mapped.is_empty() {
            rig.poll_device();
            rig.poll_host();
        }
        let mut ring = vec![0; 1024];
        let start = 512 + u64::from(rig.peek(8));
        rig.file.read_exact_at(&mut ring, start).unwrap();
        let at = ring.windows(16).position(|it| it == [BUS, key].map(u64::to_le_bytes).concat()).unwrap();
        rig.poke(start + at as u64, &exposure.map(u64::to_le_bytes).concat());
        rig.settle();
        assert_eq!((rig.jobs[0].faults()[0], rig.engine.get().moved), (Some(Fault::Reset), 0));
    }
}

#[test]
fn a_device_that_claims_orders_it_never_had_loses_its_link() {
    let mut rig = Rig::new();
    rig.stall_in(Kind::HostSends);
    rig.poke(44, &[2]);
    rig.settle();
    assert_eq!(rig.jobs[0].faults()[0], Some(Fault::Protocol));
    recover(&mut rig, Kind::HostSends);
}
