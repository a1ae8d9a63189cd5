//! Allocated regions, which local peers map. An owner here makes progress only when told to, so it is as good as stopped.

use std::io::{BufRead, BufReader, Read};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use ringfab::{
    Access, Addr, AtomicOp, Buffer, Completion, CompletionFlags, DomainBuilder, Endpoint, Fault, Region, Remote,
    Transport, raw,
};

use crate::room::{builder, driven};
use crate::support::{self, PATIENCE, Station, child, is_child, link, on_each_transport, watched};

const BOTH: Access = Access::READ.union(Access::WRITE);

struct Pair {
    owner: Endpoint,
    peer: Endpoint,
    to_owner: Addr,
}

fn idle(builder: DomainBuilder) -> Endpoint {
    builder.open().unwrap().endpoint().open().unwrap()
}

fn word(value: u64) -> Buffer {
    Buffer::from_values(&[value])
}

fn outcome(completion: Completion) -> Result<u64, Fault> {
    completion.fault().map_or_else(|| Ok(completion.into_buffer().values().next().unwrap_or(0)), Err)
}

impl Pair {
    fn new(transport: Transport) -> Self {
        Self::of(idle(builder(transport)), idle(builder(transport)))
    }

    /// A link has moved to its memory after a few exchanges.
    fn of(owner: Endpoint, peer: Endpoint) -> Self {
        let pair = Self { to_owner: peer.insert(owner.name()).unwrap(), owner, peer };
        (0..4).for_each(|_| assert_eq!(pair.read(Remote::new(0, 0)), (Err(Fault::BadKey), false)));
        pair
    }

    fn mapped(&self, len: usize, access: Access) -> Region {
        let region = self.owner.domain().allocate(len).unwrap().access(access).register().unwrap();
        assert_eq!(self.read(region.remote()), (Ok(0), false));
        region
    }

    /// The end of the operation that was just posted, and whether that came without the owner.
    fn end(&self) -> (Result<u64, Fault>, bool) {
        let mut is_direct = true;
        loop {
            self.peer.domain().progress();
            match self.peer.transmit_queue().read(Duration::ZERO) {
                Ok(completion) => return (outcome(completion), is_direct),
                Err(_) => is_direct = false,
            }
            self.owner.domain().progress();
        }
    }

    fn read(&self, at: Remote) -> (Result<u64, Fault>, bool) {
        self.peer.read(self.to_owner, at, word(99)).try_post(0).unwrap();
        self.end()
    }

    fn write(&self, at: Remote, value: u64) -> (Result<u64, Fault>, bool) {
        self.peer.write(self.to_owner, at, word(value)).try_post(0).unwrap();
        self.end()
    }

    fn add(&self, at: Remote, amount: u64) -> (Result<u64, Fault>, bool) {
        self.peer.fetch_atomic::<u64>(self.to_owner, at, AtomicOp::Sum, word(amount)).try_post(0).unwrap();
        self.end()
    }
}

/// How often this process maps a file of memory that is this many times 64 KiB long.
fn mappings_of(units: usize) -> usize {
    let size = |line: &str| {
        let (start, end) = line.split(' ').next()?.split_once('-')?;
        Some(usize::from_str_radix(end, 16).ok()? - usize::from_str_radix(start, 16).ok()?)
    };
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    maps.lines().filter(|line| line.contains("memfd:ringfab") && size(line) == Some(units << 16)).count()
}

#[test]
fn the_same_calls_work_on_each_transport_and_need_no_owner_once_mapped() {
    on_each_transport(|transport| {
        let [owner, peer] = [(); 2].map(|()| idle(builder(transport).job_key("secret")));
        let (pair, is_local) = (Pair::of(owner, peer), transport == Transport::Shm);
        let region =
            pair.owner.domain().allocate(1 << 20).unwrap().access(BOTH).virtual_addresses().register().unwrap();
        let (Pair { peer, to_owner, .. }, at) = (&pair, region.remote());
        assert_eq!(pair.write(at, 40), (Ok(40), false));
        assert_eq!([pair.add(at, 2), pair.read(at), pair.write(at, 7)], [40, 42, 7].map(|it| (Ok(it), is_local)));
        peer.compare_atomic::<u64>(*to_owner, at, AtomicOp::SwapIfEqual, word(8), word(7)).fence().try_post(0).unwrap();
        assert_eq!(pair.end(), (Ok(7), is_local));
        let halves = Buffer::from_values(&[1.5_f32; 100]);
        peer.atomic::<f32>(*to_owner, at.offset(8), AtomicOp::Sum, halves).try_post(0).unwrap();
        assert_eq!(pair.end().1, is_local);
        let long = Vec::from_iter((0..500_001).map(|at| (at % 251) as u8));
        peer.write(*to_owner, at.offset(1001), long.clone()).try_post(0).unwrap();
        assert_eq!(pair.end().1, is_local);
        let bytes = region.close();
        assert_eq!(bytes.values().next(), Some(8_u64));
        assert_eq!(Vec::from_iter(bytes.values::<f32>().skip(2).take(101)), [&[1.5; 100][..], &[0.0]].concat());
        assert!(bytes[1001..][..long.len()] == long);
        assert_eq!(pair.add(at, 1), (Err(Fault::BadKey), false));
    });
}

#[test]
fn rights_and_ranges_hold() {
    watched(|| {
        let pair = Pair::new(Transport::Shm);
        let (open, read_only) = (pair.mapped(12, BOTH), pair.mapped(8, Access::READ));
        read_only.write(0, &[5]).unwrap();
        assert_eq!(pair.read(read_only.remote()), (Ok(5), true));
        let denied = (Err(Fault::AccessDenied), false);
        assert_eq!([pair.write(read_only.remote(), 1), pair.add(read_only.remote(), 1)], [denied; 2]);
        pair.peer.fetch_atomic::<u64>(pair.to_owner, read_only.remote(), AtomicOp::Read, word(0)).try_post(0).unwrap();
        assert_eq!(pair.end(), (Ok(5), true));
        for offset in [5, 8, 4096, u64::MAX] {
            assert_eq!(pair.write(open.remote().offset(offset), 1), (Err(Fault::BadRange), false));
        }
        assert_eq!(pair.write(open.remote().offset(4), 1), (Ok(1), true));
        let write_only = pair.owner.domain().allocate(8).unwrap().access(Access::WRITE).register().unwrap();
        assert_eq!([(); 2].map(|()| pair.write(write_only.remote(), 1)), [(Ok(1), false); 2]);
        assert_eq!(pair.read(write_only.remote()), denied);
        assert!(pair.owner.domain().allocate(usize::MAX).is_err());
        assert!(pair.owner.domain().allocate(0).unwrap().access(BOTH).register().unwrap().close().is_empty());
    });
}

#[test]
fn an_access_passes_no_message_and_no_framed_operation() {
    watched(|| {
        let pair = Pair::new(Transport::Shm);
        let (Pair { owner, peer, to_owner }, region) = (&pair, pair.mapped(32, BOTH));
        let at = region.remote();
        owner.receive(region.span(0..8).unwrap()).try_post(0).unwrap();
        peer.inject(*to_owner, &5_u64.to_ne_bytes()).try_post().unwrap();
        assert_eq!([pair.read(at), pair.read(at)], [(Ok(5), false), (Ok(5), true)]);

        // A message that the owner has taken in holds nothing back, and nor does an acknowledgement that it has not.
        peer.inject(*to_owner, b"unexpected").try_post().unwrap();
        owner.domain().progress();
        let send = owner.send(owner.insert(peer.name()).unwrap(), "acknowledged");
        send.level(ringfab::Level::Delivery).try_post(0).unwrap();
        peer.receive(Buffer::zeroed(16)).wait(PATIENCE).unwrap();
        assert_eq!(pair.read(at), (Ok(5), true));

        peer.inject_write(*to_owner, at, &6_u64.to_ne_bytes()).data(77).try_post().unwrap();
        assert_eq!([pair.add(at, 1), pair.read(at)], [(Ok(6), false), (Ok(7), true)]);
        assert_eq!([(); 2].map(|()| owner.receive_queue().read(PATIENCE).unwrap().data()), [None, Some(77)]);

        // No instruction covers these.
        assert_eq!(pair.add(at.offset(9), 1), (Ok(0), false));
        peer.fetch_atomic::<u128>(*to_owner, at, AtomicOp::Sum, Buffer::from_values(&[1_u128])).try_post(0).unwrap();
        assert_eq!(
            [pair.end(), pair.read(at), pair.read(at.offset(8))],
            [(Ok(7), false), (Ok(8), true), (Ok(256), true)]
        );
    });
}

#[test]
fn counters_count_every_access() {
    watched(|| {
        let [owning, asking] = [(); 2].map(|()| builder(Transport::Shm).open().unwrap());
        let [served, in_region, asked] = [&owning, &owning, &asking].map(|domain| domain.counter().unwrap());
        let owner = owning.endpoint().counter(&served, CompletionFlags::REMOTE_WRITE).open().unwrap();
        let pair = Pair::of(owner, asking.endpoint().open().unwrap());
        let region = pair.mapped(8, BOTH);
        assert_eq!(([1, 2].map(|it| pair.write(region.remote(), it).1), served.value()), ([false; 2], 2));

        let peer = asking.endpoint().counter(&asked, CompletionFlags::WRITE).open().unwrap();
        let pair = Pair::of(owning.endpoint().open().unwrap(), peer);
        let counted = owning.allocate(8).unwrap().access(BOTH).counter(&in_region).register().unwrap();
        assert_eq!(([1, 2].map(|it| pair.write(counted.remote(), it).1), in_region.value()), ([false; 2], 2));
        assert_eq!(([1, 2].map(|it| pair.write(region.remote(), it).1), asked.value()), ([false, true], 4));
    });
}

#[test]
fn a_counter_that_is_bound_later_takes_the_mapping_back() {
    watched(|| {
        let [owner, peer] = [(); 2].map(|()| Station::open(support::builder(Transport::Shm)));
        let (to_owner, mut config) = (link(&peer, &owner), raw::RegionConfig::default());
        config.access = BOTH;
        let is_direct = |region: &raw::Region| {
            let (ranges, from) =
                ([raw::RemoteRange { address: 0, len: 1, key: region.key() }], [raw::Segment::of(&[9])]);
            // SAFETY: the byte is static.
            peer.retry(|| unsafe {
                peer.endpoint.post(&raw::Operation::new(to_owner, 0), raw::Work::Write(&from, &ranges))
            });
            let mut turns = std::iter::repeat_with(|| peer.queue.read().ok_or_else(|| owner.domain.progress()));
            turns.position(|end| end.is_ok()) == Some(0)
        };
        let [first, second] = [(); 2].map(|()| owner.domain.allocate(1, &config).unwrap());
        while !(is_direct(&first) && is_direct(&second)) {}
        // SAFETY: the region has this byte, and no access is under way.
        assert_eq!(unsafe { first.start().unwrap().read() }, 9);
        let counter = owner.domain.counter().unwrap();
        first.bind_counter(Access::WRITE, &counter).unwrap();
        assert_eq!(([&first, &first, &second].map(is_direct), counter.value()), ([false, false, true], 2));
        let mut bindings = raw::Bindings::to_queue(&owner.queue);
        bindings.count(raw::Counted::RemoteWrite, &counter);
        owner.endpoint.rebind(bindings).unwrap();
        assert_eq!(([&second, &second].map(is_direct), counter.value()), ([false; 2], 4));
    });
}

#[test]
fn a_guard_holds_a_mapped_peer_off() {
    watched(|| {
        let pair = Pair::new(Transport::Shm);
        let mut region = pair.mapped(8, BOTH);
        let (at, mut guard) = (region.remote(), region.lock::<u64>(PATIENCE).unwrap());
        pair.peer.fetch_atomic::<u64>(pair.to_owner, at, AtomicOp::Sum, word(1)).try_post(0).unwrap();
        pair.owner.domain().progress();
        assert_eq!(std::mem::replace(&mut guard[0], 10), 0);
        drop(guard);
        assert_eq!((pair.end().0, pair.read(at)), (Ok(10), (Ok(11), true)));
    });
}

#[test]
fn mappings_go_with_their_region_and_with_their_link() {
    watched(|| {
        let pair = Pair::new(Transport::Shm);
        let (first, _second) = (pair.mapped(37 << 16, BOTH), pair.mapped(41 << 16, BOTH));
        assert_eq!([37, 41].map(mappings_of), [2, 2]);
        let at = first.remote();
        drop(first);
        while mappings_of(37) > 0 {
            pair.peer.domain().progress();
        }
        let again = pair.owner.domain().allocate(8).unwrap().access(BOTH).key(at.key).register().unwrap();
        assert_eq!([pair.add(at, 3), pair.add(at, 1)], [(Ok(0), false), (Ok(3), true)]);
        assert_eq!(again.close().values().next(), Some(4_u64));
        drop(pair.owner);
        while mappings_of(41) > 1 {
            pair.peer.domain().progress();
        }
    });
}

#[test]
fn atomics_of_every_kind_of_peer_are_atomic_together_and_a_close_keeps_those_that_succeeded() {
    watched(|| {
        let owner = driven(builder(Transport::Tcp).transports("shm,tcp".parse::<ringfab::Transports>().unwrap()));
        let region = owner.domain().allocate(8).unwrap().access(BOTH).register().unwrap();
        let (at, name, are_busy) = (region.remote(), owner.name(), [(); 3].map(|()| AtomicBool::new(false)));
        thread::scope(|scope| {
            let peers = [Transport::Shm, Transport::Shm, Transport::Tcp].into_iter().zip(&are_busy);
            let peers = Vec::from_iter(peers.map(|(transport, is_busy)| {
                scope.spawn(move || {
                    let peer = idle(builder(transport));
                    let to_owner = peer.insert(name).unwrap();
                    let add = || peer.fetch_atomic::<u64>(to_owner, at, AtomicOp::Sum, word(1)).wait(PATIENCE).ok();
                    let olds = std::iter::from_fn(add).map(|done| outcome(done).unwrap()).zip(1..);
                    Vec::from_iter(olds.inspect(|(_, count)| is_busy.store(*count > 100, Relaxed)).map(|(old, _)| old))
                })
            }));
            let mut olds = Vec::new();
            while !are_busy.iter().all(|is_busy| is_busy.load(Relaxed)) {
                olds.push(region.atomics::<AtomicU64>().unwrap()[0].fetch_add(1, Relaxed));
                thread::yield_now();
            }
            let total: u64 = region.close().values().next().unwrap();
            olds.extend(peers.into_iter().flat_map(|peer| peer.join().unwrap()));
            olds.sort_unstable();
            assert!(olds.into_iter().eq(0..total));
        });
    });
}

#[test]
fn a_peer_that_spins_on_a_mapping_still_serves_others() {
    watched(|| {
        let pair = Pair::new(Transport::Shm);
        let (Pair { owner, peer, to_owner }, region) = (&pair, pair.mapped(8, BOTH));
        let flag = peer.domain().region(word(0)).access(BOTH).register().unwrap();
        owner.inject_write(owner.insert(peer.name()).unwrap(), flag.remote(), &[1]).try_post().unwrap();
        while flag.atomics::<AtomicU64>().unwrap()[0].load(Relaxed) == 0 {
            peer.inject_atomic(*to_owner, region.remote(), AtomicOp::Sum, &[1_u64]).try_post().unwrap();
        }
    });
}

#[test]
fn a_stopped_owner_serves_and_a_dead_one_does_not() {
    if is_child() {
        let owner = driven(builder(Transport::Shm));
        let _region = owner.domain().allocate(8).unwrap().access(BOTH).key(1).register().unwrap();
        println!("\nat {}", owner.name());
        return drop(std::io::stdin().read(&mut [0]));
    }
    watched(|| {
        use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};
        let mut owner = child("mapped::a_stopped_owner_serves_and_a_dead_one_does_not").spawn().unwrap();
        let mut lines = BufReader::new(owner.stdout.take().unwrap()).lines();
        let name = lines.find_map(|line| line.unwrap().strip_prefix("at ")?.parse().ok()).unwrap();
        let peer = idle(builder(Transport::Shm));
        let to_owner = peer.insert(name).unwrap();
        let add = || peer.fetch_atomic::<u64>(to_owner, Remote::new(1, 0), AtomicOp::Sum, word(1)).wait(PATIENCE);
        (0..8).for_each(|old| assert_eq!(outcome(add().unwrap()), Ok(old)));
        kill_process(Pid::from_child(&owner), Signal::STOP).unwrap();
        waitpid(Some(Pid::from_child(&owner)), WaitOptions::UNTRACED).unwrap();
        let olds = Vec::from_iter((8..1000).map_while(|_| add().ok()).map(outcome));
        owner.kill().and_then(|()| owner.wait()).unwrap();
        assert!(olds.into_iter().eq((8..1000).map(Ok)));
        // A link looks at its socket only so often.
        thread::sleep(Duration::from_millis(1));
        assert!(add().is_err());
    });
}

#[test]
fn the_first_operation_on_a_new_link_is_the_last_that_needs_the_owner() {
    watched(|| {
        let [owner, peer] = [(); 2].map(|()| idle(builder(Transport::Shm)));
        let region = owner.domain().allocate(8).unwrap().access(BOTH).register().unwrap();
        let pair = Pair { to_owner: peer.insert(owner.name()).unwrap(), owner, peer };
        assert_eq!(pair.read(region.remote()), (Ok(0), false));
        assert_eq!(pair.read(region.remote()), (Ok(0), true));
    });
}

#[test]
fn a_framed_inject_that_the_owner_has_served_holds_nothing_up() {
    watched(|| {
        let pair = Pair::new(Transport::Shm);
        let region = pair.mapped(8, BOTH);
        pair.peer.inject_write(pair.to_owner, region.remote(), &[7]).data(1).try_post().unwrap();
        pair.owner.receive_queue().read(PATIENCE).unwrap();
        assert_eq!(pair.read(region.remote()), (Ok(7), true));
    });
}
