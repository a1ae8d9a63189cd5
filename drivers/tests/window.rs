//! The window link over plain memory, on a virtual clock.
#![allow(unsafe_code)]

mod hostile;

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::ops::Range;

use fastrand::Rng;
use ringfab_core::Fault;
use ringfab_core::link::{Link, Network};
use ringfab_drivers::window::{Bus, DeviceLink, Window, WindowLink, WindowNetwork};

const LEN: usize = 1024;
const TIMEOUT: u64 = 800;

type Words = [Cell<u32>; LEN / 4];

/// What both sides reach.
struct World {
    memory: Words,
    time: Cell<u64>,
}

/// One side, behind a write-back cache that nothing keeps coherent. So a missing clean or invalidate loses data.
struct Board<'a> {
    world: &'a World,
    cache: Box<Words>,
    rings: Cell<u32>,
    /// Runs once, when a ring is next about to be read.
    meddle: RefCell<Option<Box<dyn FnOnce() + 'a>>>,
}

impl Board<'_> {
    /// The words of the 64-byte lines that cover the bytes.
    fn lines(&self, start: *const u8, len: usize) -> Range<usize> {
        let offset = start.addr() - self.cache.as_ptr().addr();
        offset / 64 * 16..(offset + len).div_ceil(64) * 16
    }
}

impl Bus for Board<'_> {
    fn now(&self) -> u64 {
        self.world.time.get()
    }

    /// As poor as can be.
    fn random(&self, bytes: &mut [u8]) {
        bytes.fill(0);
    }

    fn clean(&self, start: *const u8, len: usize) {
        self.lines(start, len).for_each(|at| self.world.memory[at].set(self.cache[at].get()));
    }

    fn invalidate(&self, start: *const u8, len: usize) {
        if self.lines(start, len).start >= 128 {
            self.meddle.take().into_iter().for_each(|meddle| meddle());
        }
        self.lines(start, len).for_each(|at| self.cache[at].set(self.world.memory[at].get()));
    }

    fn ring_doorbell(&self) {
        self.rings.set(self.rings.get() + 1);
    }
}

type Side = &'static Window<Board<'static>>;
type HostLink = WindowLink<Board<'static>, Side>;
type Device = WindowNetwork<'static, Board<'static>, 1>;

/// Leaks `value`, but keeps it reachable and so out of a leak checker's report.
fn keep<T>(value: T) -> &'static T {
    static KEPT: std::sync::Mutex<Vec<usize>> = std::sync::Mutex::new(Vec::new());
    let kept = Box::leak(Box::new(value));
    KEPT.lock().unwrap().push(std::ptr::from_ref(kept).addr());
    kept
}

impl World {
    fn new() -> &'static Self {
        keep(Self { memory: [const { Cell::new(0) }; LEN / 4], time: Cell::new(0) })
    }

    /// A side that has just been switched on.
    fn side(&'static self) -> Side {
        let cache = Box::new(self.memory.clone());
        let board = Board { world: self, cache, rings: Cell::new(0), meddle: RefCell::new(None) };
        // SAFETY: the cache is aligned, may change behind a reference, and lives as long as the window.
        keep(unsafe { Window::new(board.cache.as_ptr().cast_mut().cast(), LEN, board) })
    }

    fn words(&self, at: usize, count: usize) -> Vec<u32> {
        self.memory[at / 4..][..count].iter().map(|word| u32::from_le(word.get())).collect()
    }

    fn set(&self, at: usize, word: u32) {
        self.memory[at / 4].set(word.to_le());
    }
}

fn accept(device: &mut Device) -> Option<DeviceLink<'static, Board<'static>>> {
    device.accept(&mut device.port("127.0.0.1:1".parse().unwrap()))
}

struct Rig {
    world: &'static World,
    host: Side,
    device: Side,
    network: Device,
    near: HostLink,
    far: DeviceLink<'static, Board<'static>>,
}

fn rig() -> Rig {
    let world = World::new();
    let (host, device) = (world.side(), world.side());
    let mut network = WindowNetwork::new([device]);
    let (mut near, far) = (WindowLink::dial(host, TIMEOUT), accept(&mut network).unwrap());
    near.fetch().unwrap();
    Rig { world, host, device, network, near, far }
}

fn say(link: &mut dyn Link, bytes: &[u8]) {
    assert!(link.write_whole(&[], bytes) && link.flush());
}

fn hear(link: &mut dyn Link) -> Result<Vec<u8>, Fault> {
    let mut bytes = [0; LEN];
    link.read(&mut bytes).map(|count| bytes[..count].to_vec())
}

fn assert_talk(near: &mut dyn Link, far: &mut dyn Link) {
    say(near, b"down");
    say(far, b"up");
    assert_eq!((hear(far), hear(near)), (Ok(b"down".to_vec()), Ok(b"up".to_vec())));
}

#[test]
fn the_bytes_are_those_of_version_1() {
    let Rig { world, mut near, mut far, .. } = rig();
    say(&mut near, b"hello");
    say(&mut far, b"abc");
    hear(&mut far).unwrap();
    world.time.set(100);
    assert!(!near.arm(true) && far.arm(false));
    drop(far);
    // Mark, version, ring length, session, partner, closed, written, read, arming, ping, pong.
    assert_eq!(world.words(0, 12), [0x4e57_4652, 1, 256, 1, 1, 1, 3, 5, 2, 0, 1, 0]);
    assert_eq!(world.words(256, 12), [0x4e57_4652, 1, 256, 1, 1, 0, 5, 0, 3, 1, 0, 0]);
    assert_eq!(world.words(512, 1), [0x0063_6261]);
    assert_eq!(world.words(768, 1), [0x6c6c_6568]);
    assert_eq!(world.words(772, 1)[0] & 0xff, 0x6f);
}

#[test]
fn a_link_needs_little_memory() {
    assert!(size_of::<DeviceLink<'static, Board<'static>>>() <= 400);
}

#[test]
fn a_seeded_mix_of_calls_matches_a_queue_and_loses_no_wake_up() {
    for seed in 0..60 {
        let Rig { host, device, mut near, mut far, .. } = rig();
        let (writer, reader, ringer): (&mut dyn Link, &mut dyn Link, _) =
            if seed % 2 == 0 { (&mut near, &mut far, host) } else { (&mut far, &mut near, device) };
        let (mut random, mut queue) = (Rng::with_seed(seed), VecDeque::<u8>::new());
        for _ in 0..500 {
            let limit = [6, 40, 300][random.usize(..3)];
            let mut bytes = vec![0; random.usize(1..limit)];
            random.fill(&mut bytes);
            let (head, body) = bytes.split_at(random.usize(..=bytes.len()));
            if random.bool() {
                let (is_asleep, rings) = (reader.arm(false), ringer.bus().rings.get());
                assert_eq!(is_asleep, queue.is_empty(), "seed {seed}");
                let whole = random.bool() && writer.write_whole(head, body);
                queue.extend(&bytes[..if whole { bytes.len() } else { writer.write(head, body) }]);
                assert!(writer.flush() && (!is_asleep || ringer.bus().rings.get() == rings + 1), "seed {seed}");
                continue;
            }
            let count = if random.bool() {
                reader.read(&mut bytes).unwrap()
            } else {
                reader.fetch().unwrap();
                let count = reader.input().copy_to(&mut bytes);
                reader.consume(count);
                count
            };
            assert_eq!(count == 0, queue.is_empty(), "seed {seed}");
            assert!(queue.drain(..count).eq(bytes[..count].iter().copied()), "seed {seed}");
        }
    }
}

#[test]
fn a_full_writer_is_rung_for_room_and_drains_once_it_is_read() {
    let Rig { device, mut near, mut far, .. } = rig();
    assert_eq!(near.write(&[], &[7; LEN]), 252);
    assert!(near.arm(true) && !near.is_drained());
    let rings = device.bus().rings.get();
    assert!(hear(&mut far) == Ok(vec![7; 252]) && far.flush());
    assert!(device.bus().rings.get() == rings + 1 && !near.arm(true) && near.is_drained());
}

#[test]
fn the_host_may_start_first_whatever_the_window_holds() {
    for seed in 0..20 {
        let (world, mut random) = (World::new(), Rng::with_seed(seed));
        world.memory.iter().for_each(|word| word.set(random.u32(..) >> random.u32(..32)));
        let mut near = WindowLink::dial(world.side(), TIMEOUT);
        assert!(near.fetch().is_ok() && near.arm(true) && near.write(b"early", &[]) == 0);
        let mut network = WindowNetwork::new([world.side()]);
        assert!(accept(&mut network).is_none() && near.fetch().is_ok());
        assert_talk(&mut near, &mut accept(&mut network).unwrap());
        assert!(accept(&mut network).is_none());
    }
}

#[test]
fn a_device_that_resets_ends_the_link_and_takes_the_next() {
    for clears_window in [false, true] {
        let Rig { world, host, mut near, mut far, .. } = rig();
        say(&mut near, b"for the old device");
        say(&mut far, b"from the old device");
        std::mem::forget(far);
        world.memory.iter().filter(|_| clears_window).for_each(|word| word.set(0));
        let mut network = WindowNetwork::new([world.side()]);
        assert!(accept(&mut network).is_none(), "the old link is not taken up halfway");
        assert_eq!(near.fetch(), Err(Fault::Reset));
        let mut next = WindowLink::dial(host, TIMEOUT);
        drop(near);
        assert_talk(&mut next, &mut accept(&mut network).unwrap());
    }
}

#[test]
fn a_running_device_mends_a_window_that_was_overwritten() {
    for garbage in [0, 0xdead_beef] {
        let Rig { world, host, mut network, mut near, mut far, .. } = rig();
        world.memory.iter().for_each(|word| word.set(garbage));
        assert_eq!(near.fetch(), Err(Fault::Reset));
        let mut near = WindowLink::dial(host, TIMEOUT);
        assert!(accept(&mut network).is_none());
        assert_eq!((near.fetch(), far.fetch()), (Ok(()), Err(Fault::Reset)));
        assert_talk(&mut near, &mut accept(&mut network).unwrap());
    }
}

#[test]
fn a_host_that_resets_ends_the_link_and_is_accepted_again() {
    let Rig { world, mut network, mut near, mut far, .. } = rig();
    say(&mut near, b"from the old host");
    std::mem::forget(near);
    let mut near = WindowLink::dial(world.side(), TIMEOUT);
    assert_eq!(hear(&mut far), Err(Fault::Reset));
    let mut next = accept(&mut network).unwrap();
    assert_eq!(far.write(b"stale", &[]), 0);
    drop(far);
    assert_talk(&mut near, &mut next);
}

#[test]
fn bytes_that_were_read_across_a_reset_are_not_handed_over() {
    let Rig { world, host, mut near, mut far, .. } = rig();
    say(&mut far, b"sound");
    host.bus().meddle.replace(Some(Box::new(|| {
        WindowNetwork::new([world.side()]);
        world.set(512, u32::MAX);
    })));
    assert_eq!(hear(&mut near), Err(Fault::Reset));
}

#[test]
fn the_last_bytes_come_before_the_close() {
    let Rig { mut network, host, mut near, mut far, .. } = rig();
    assert!(far.write_whole(b"good", b"bye"));
    drop(far);
    assert!(accept(&mut network).is_none());
    assert_eq!((hear(&mut near), hear(&mut near)), (Ok(b"goodbye".to_vec()), Err(Fault::Reset)));
    let near = WindowLink::dial(host, TIMEOUT);
    let mut far = accept(&mut network).unwrap();
    drop(near);
    assert!(!far.arm(false) && far.fetch() == Err(Fault::Reset));
}

/// Looks at `links` eight times a time-out, and gives the time of the first fault.
fn time_to_fault(world: &World, links: &mut [&mut dyn Link]) -> Option<(u64, Fault)> {
    (1..100).map(|step| step * TIMEOUT / 8).find_map(|waited| {
        world.time.set(world.time.get() + TIMEOUT / 8);
        links.iter_mut().find_map(|link| link.fetch().err()).map(|fault| (waited, fault))
    })
}

#[test]
fn the_heartbeat_shows_a_stopped_device_and_spares_a_live_one() {
    let Rig { world, mut near, mut far, .. } = rig();
    assert_eq!(time_to_fault(world, &mut [&mut near, &mut far]), None);
    // The host computes for a long time: neither side may hold that against the other.
    assert_eq!(time_to_fault(world, &mut [&mut far]), None);
    assert_eq!(time_to_fault(world, &mut [&mut near, &mut far]), None);
    assert_eq!(time_to_fault(world, &mut [&mut near]), Some((700, Fault::Unreachable)));

    let world = World::new();
    assert_eq!(
        time_to_fault(world, &mut [&mut WindowLink::dial(world.side(), TIMEOUT)]),
        Some((700, Fault::Unreachable))
    );
}

#[test]
fn a_device_with_a_time_out_gives_up_a_stopped_host() {
    let world = World::new();
    let mut network = WindowNetwork::new([world.side()]).with_peer_timeout(TIMEOUT);
    assert_eq!(network.wake_time(), Some(TIMEOUT / 8));
    let (mut near, mut far) = (WindowLink::dial(world.side(), 1000 * TIMEOUT), accept(&mut network).unwrap());
    assert_eq!(time_to_fault(world, &mut [&mut far, &mut near]), None);
    assert_eq!(time_to_fault(world, &mut [&mut far]), Some((700, Fault::Unreachable)));
}

#[test]
fn each_impossible_word_is_found() {
    for (at, word, fault) in
        [(4, 2, Fault::Version), (8, 0, Fault::Protocol), (8, 100, Fault::Protocol), (8, 512, Fault::Protocol)]
    {
        let world = World::new();
        WindowNetwork::new([world.side()]);
        world.set(at, word);
        assert_eq!(WindowLink::dial(world.side(), TIMEOUT).fetch(), Err(fault));
    }
    // Written past the ring or past its room; read past the ring or past what was written.
    for (at, word) in [(24, 256), (24, 253), (28, u32::MAX), (28, 1)] {
        let Rig { world, mut near, far: _far, .. } = rig();
        world.set(at, word);
        near.write(&[], &[0; LEN]);
        assert_eq!(near.fetch(), Err(Fault::Protocol));
    }
}

#[test]
fn seeded_corruption_never_leads_outside_a_window_or_a_ring() {
    for seed in 0..1000 {
        let mut bytes = [0; 600];
        Rng::with_seed(seed).fill(&mut bytes);
        assert!(std::panic::catch_unwind(|| hostile::shared_memory(&bytes)).is_ok(), "seed {seed}");
    }
}

/// The thread sanitizer reports this if an access to a window is not atomic.
#[test]
fn two_threads_on_one_window_stay_inside_it() {
    struct Plain;
    impl Bus for Plain {
        fn now(&self) -> u64 {
            0
        }

        fn random(&self, bytes: &mut [u8]) {
            bytes.fill(1);
        }
    }

    let mut memory = [[u32::MAX; LEN / 4]; 3];
    // SAFETY: the middle part is aligned, and is not used again until the window has gone.
    let window = unsafe { Window::new(memory[1].as_mut_ptr().cast(), LEN, Plain) };
    std::thread::scope(|scope| {
        scope.spawn(|| (0..1000).for_each(|_| _ = WindowNetwork::new([&window])));
        scope.spawn(|| (0..1000).for_each(|_| _ = WindowLink::dial(&window, TIMEOUT).write(b"head", b"body")));
    });
    assert_eq!(memory.map(|part| part == [u32::MAX; LEN / 4]), [true, false, true]);
}
