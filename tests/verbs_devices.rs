//! Endpoints whose Soft-RoCE device goes, returns or flaps, and whose process forks. These tests make and delete
//! devices, so they run only in the guest of `scripts/test verbs`, one at a time.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, thread};

use ringfab::{Access, Addr, Buffer, Domain, Endpoint, Level, Progress, Transport};

const PATIENCE: Duration = Duration::from_secs(60);
const LONG: usize = 256 << 10;
const ADD_DEVICE: &str = "rdma link add spare type rxe netdev spare";

fn run(script: &str) {
    assert!(Command::new("sh").args(["-ec", script]).status().unwrap().success(), "{script}");
}

fn until(what: &str, mut is_done: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_done() {
        assert!(start.elapsed() < PATIENCE, "waited in vain until {what}");
        thread::sleep(Duration::from_millis(10));
    }
}

/// The device `spare`, on an interface of that name.
struct Spare;

impl Spare {
    fn new() -> Self {
        assert!(std::env::var_os("RINGFAB_TEST_GUEST").is_some(), "this test belongs to `scripts/test verbs`");
        run(&format!("ip link add spare up type dummy; ip addr add 203.0.113.1/24 dev spare; {ADD_DEVICE}"));
        Self
    }

    fn endpoint(&self, progress: Progress) -> Endpoint {
        let domain = Domain::builder().transports([Transport::Tcp, Transport::Verbs]).progress(progress);
        domain.open().unwrap().endpoint().bind(([203, 0, 113, 1], 0)).open().unwrap()
    }
}

impl Drop for Spare {
    fn drop(&mut self) {
        if !thread::panicking() {
            run("timeout 60 rdma link delete spare; ip link del spare");
        }
    }
}

/// Sends a message, and says what carried it.
fn carrier(from: &Endpoint, peer: Addr, to: &Endpoint) -> Transport {
    thread::scope(|scope| {
        scope.spawn(|| assert_eq!(to.receive(Buffer::zeroed(8)).tag(7).wait(PATIENCE).unwrap().bytes(), b"hello"));
        from.send(peer, "hello").tag(7).level(Level::Delivery).wait(PATIENCE).unwrap();
    });
    from.peer_transport(peer).unwrap()
}

fn link(from: &Endpoint, to: &Endpoint) -> Addr {
    let peer = from.insert(to.name()).unwrap();
    assert_eq!(carrier(from, peer, to), Transport::Verbs);
    peer
}

fn until_verbs_reaches(spare: &Spare, old: &Endpoint) {
    until("a new link uses the device", || {
        let late = spare.endpoint(Progress::Thread);
        carrier(&late, late.insert(old.name()).unwrap(), old) == Transport::Verbs
    });
}

/// Every fourth is long enough for the device to read it.
fn message(number: u64) -> Vec<u8> {
    number.to_le_bytes().repeat(if number % 4 == 3 { LONG / 8 } else { 100 })
}

fn number_of(message: &[u8]) -> u64 {
    u64::from_le_bytes(*message.first_chunk().unwrap())
}

/// Numbered messages from one endpoint to another, a few at a time.
struct Stream<'a> {
    ends: [&'a Endpoint; 2],
    peer: Addr,
    posted: u64,
    /// Whether each send that has ended succeeded.
    outcomes: BTreeMap<u64, bool>,
    arrived: Vec<u64>,
}

impl Drop for Stream<'_> {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("{} posted, ended: {:?}, arrived: {:?}", self.posted, self.outcomes, self.arrived);
        }
    }
}

impl<'a> Stream<'a> {
    const WINDOW: u64 = 8;

    fn new(from: &'a Endpoint, peer: Addr, to: &'a Endpoint) -> Self {
        for _ in 0..Self::WINDOW {
            to.receive(Buffer::zeroed(LONG)).post(0, PATIENCE).unwrap();
        }
        Self { ends: [from, to], peer, posted: 0, outcomes: BTreeMap::new(), arrived: Vec::new() }
    }

    fn take_completions(&mut self) {
        let [from, to] = self.ends;
        while let Some(end) = from.transmit_queue().try_read() {
            assert!(end.context() < self.posted);
            assert!(self.outcomes.insert(end.context(), end.fault().is_none()).is_none(), "a send ended twice");
        }
        while let Some(end) = to.receive_queue().try_read() {
            let has_failed = end.fault().is_some();
            if !has_failed {
                let number = number_of(end.bytes());
                assert!(end.bytes() == message(number) && !self.arrived.contains(&number), "message {number}");
                self.arrived.push(number);
            }
            let mut buffer = end.into_buffer();
            buffer.resize(LONG);
            to.receive(buffer).post(0, PATIENCE).unwrap();
        }
    }

    fn run_until(&mut self, what: &str, mut is_done: impl FnMut(&Self) -> bool) {
        until(what, || {
            self.take_completions();
            while self.posted < self.outcomes.len() as u64 + Self::WINDOW {
                let send = self.ends[0].send(self.peer, message(self.posted)).level(Level::Delivery);
                send.post(self.posted, PATIENCE).unwrap();
                self.posted += 1;
            }
            is_done(self)
        });
    }

    fn run_a_while(&mut self) {
        let goal = self.arrived.len() + Self::WINDOW as usize;
        self.run_until("more messages arrive", |stream| stream.arrived.len() >= goal);
    }

    /// Waits for the end of each send and the arrival of each that succeeded, and says how many failed.
    fn finish(mut self) -> usize {
        until("each send has ended", || {
            self.take_completions();
            self.outcomes.len() as u64 == self.posted
                && self.outcomes.iter().all(|(number, has_succeeded)| !has_succeeded || self.arrived.contains(number))
        });
        self.outcomes.values().filter(|has_succeeded| !**has_succeeded).count()
    }
}

#[test]
fn a_deleted_device_ends_each_operation_once_and_tcp_takes_over_until_it_returns() {
    let spare = Spare::new();
    let [a, b, sleeper] = [(); 3].map(|()| spare.endpoint(Progress::Thread));
    let (to_b, from_sleeper) = (link(&a, &b), link(&sleeper, &b));
    // A region's registration must not keep the device.
    let region = b.domain().region(Buffer::zeroed(LONG)).access(Access::WRITE).register().unwrap();
    a.write(to_b, region.remote(), Buffer::zeroed(LONG)).wait(PATIENCE).unwrap();
    // Nothing matches this, and nothing else happens on its link.
    sleeper.send(from_sleeper, Buffer::zeroed(LONG)).tag(1).post(1, PATIENCE).unwrap();

    let mut stream = Stream::new(&a, to_b, &b);
    stream.run_a_while();
    // This returns only when every process has closed the device.
    let mut deletion = Command::new("rdma").args(["link", "delete", "spare"]).spawn().unwrap();
    stream.run_until("the device is let go", |_| deletion.try_wait().unwrap().is_some());
    assert!(deletion.wait().unwrap().success());
    stream.run_a_while();
    assert!(stream.finish() <= 2 * Stream::WINDOW as usize);
    assert!(sleeper.transmit_queue().read(PATIENCE).unwrap().fault().is_some());
    assert_eq!([carrier(&a, to_b, &b), carrier(&sleeper, from_sleeper, &b)], [Transport::Tcp; 2]);
    assert!([&a, &sleeper].iter().all(|side| side.transmit_queue().try_read().is_none()));

    run(ADD_DEVICE);
    until_verbs_reaches(&spare, &a);
}

#[test]
fn a_device_that_appears_later_is_used_by_new_links() {
    let spare = Spare::new();
    run("mount -t tmpfs none /sys/class/infiniband");
    let [a, b] = [(); 2].map(|()| spare.endpoint(Progress::Thread));
    let before = carrier(&a, a.insert(b.name()).unwrap(), &b);
    run("umount /sys/class/infiniband");
    assert_eq!(before, Transport::Tcp);
    until_verbs_reaches(&spare, &a);
}

#[test]
fn a_brief_flap_loses_and_ends_nothing() {
    let spare = Spare::new();
    let [a, b] = [(); 2].map(|()| spare.endpoint(Progress::Thread));
    let to_b = link(&a, &b);
    let mut stream = Stream::new(&a, to_b, &b);
    let state = || fs::read_to_string("/sys/class/infiniband/spare/ports/1/state").unwrap();
    stream.run_a_while();
    for (change, expected) in [("off", "DOWN"), ("on", "ACTIVE")] {
        run(&format!("ip link set spare carrier {change}"));
        stream.run_until("the port has changed", |_| state().contains(expected));
    }
    stream.run_a_while();
    assert_eq!(stream.finish(), 0);
    assert_eq!(carrier(&a, to_b, &b), Transport::Verbs);
}

#[test]
fn a_forked_child_that_drops_its_endpoints_or_exits_disturbs_nothing() {
    let spare = Spare::new();
    let [a, b] = [(); 2].map(|()| spare.endpoint(Progress::Manual));
    let to_b = link(&a, &b);
    let region = b.domain().region(Buffer::zeroed(LONG)).access(Access::READ | Access::WRITE).register().unwrap();
    let (remote, mut all) = (region.remote(), Some((a, b, region)));
    for drops in [true, false] {
        let (a, b, _) = all.as_ref().unwrap();
        let complete = |side: &Endpoint| {
            let mut end = None;
            until("an operation ends", || {
                [a, b].iter().for_each(|side| side.domain().progress());
                end = side.transmit_queue().try_read();
                end.is_some()
            });
            end.unwrap().into_result().unwrap()
        };
        a.write(to_b, remote, message(3)).post(0, PATIENCE).unwrap();
        complete(a);
        // At the fork, one buffer is registered and one message waits in the device's ring.
        for number in [7, 8] {
            a.send(to_b, message(number)).level(Level::Delivery).post(number, PATIENCE).unwrap();
        }

        // SAFETY: the only other threads are the harness's, which waits, and the courier.
        let (child, mut status) = (unsafe { libc::fork() }, -1);
        if child == 0 {
            drop(all.take_if(|_| drops));
            std::process::exit(0);
        }
        // SAFETY: `status` is writable, and the command is a C string.
        unsafe {
            assert_eq!(
                (libc::waitpid(child, &raw mut status, 0), status, libc::system(c"true".as_ptr())),
                (child, 0, 0)
            )
        };

        for number in [7, 8] {
            b.receive(Buffer::zeroed(LONG)).post(number, PATIENCE).unwrap();
        }
        (0..2).for_each(|_| drop(complete(a)));
        for _ in 0..2 {
            let end = b.receive_queue().read(PATIENCE).unwrap();
            assert!(end.bytes() == message(end.context()));
        }
        a.read(to_b, remote, Buffer::zeroed(LONG)).post(0, PATIENCE).unwrap();
        assert!(complete(a).bytes() == message(3));
        // Both sides sleep here, so the wait descriptors are whole.
        let start = Instant::now();
        assert!(carrier(a, to_b, b) == Transport::Verbs && start.elapsed() < PATIENCE / 2);
    }
}
