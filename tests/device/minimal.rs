//! The minimal profile against a real host, over a window in a file. One thread runs both.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::mem::MaybeUninit;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use memmap2::MmapMut;
use ringfab::device::{
    self, Addr, CompletionFlags, Counted, Counter, Fault, Features, Finished, Minimal, PostError, Request, SetupError,
    Window, WindowNetwork,
};
use ringfab::{Buffer, Completion, CompletionQueue, Domain, Endpoint, Level, Remote, Transport, WindowSettings};

use super::{Board, Dialler, Network, WindowLink, bytes, leak};

/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(60);
const NAME: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 1);
const LENGTHS: [usize; 8] = [0, 1, 255, 256, 257, 4096, 70_000, 200_000];

type Device<F = Minimal> = device::Endpoint<WindowNetwork<'static, Board, 1>, 1, 9, 2, F>;

struct Host {
    endpoint: Endpoint,
    queue: CompletionQueue,
    device: Addr,
}

struct Rig<F: Features + 'static = Minimal> {
    host: Option<Host>,
    device: &'static mut Device<F>,
    path: PathBuf,
    on_host: Vec<Completion>,
    on_device: Vec<Finished>,
}

impl Rig {
    fn new() -> Self {
        Self::open()
    }
}

impl<F: Features> Rig<F> {
    fn open() -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let name = format!("minimal-{}-{}", std::process::id(), NEXT.fetch_add(1, Relaxed));
        let path = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(name);
        fs::write(&path, [0; 16 << 10]).unwrap();
        // SAFETY: nothing shortens the file, and only the window touches the mapping, which is never unmapped.
        let window = unsafe {
            let memory = leak(MmapMut::map_mut(&File::options().read(true).write(true).open(&path).unwrap()).unwrap());
            &*leak(Window::new(memory.as_mut_ptr(), memory.len(), Board(None)))
        };
        let network = WindowNetwork::new([window]);
        let port = network.port(NAME);
        let device = Device::open(leak(MaybeUninit::uninit()), network, port).unwrap();
        let mut rig = Self { host: None, device, path, on_host: Vec::new(), on_device: Vec::new() };
        rig.restart_host();
        rig
    }

    /// The old host does not wait for the device, and the device makes no call in between.
    fn restart_host(&mut self) {
        self.host = None;
        let domain = Domain::builder().transports(Transport::Tcp).linger(Duration::ZERO).open().unwrap();
        let queue = domain.completion_queue(64).unwrap();
        let builder = domain.endpoint().queue(&queue).bind((Ipv4Addr::LOCALHOST, 0));
        let endpoint = builder.window(WindowSettings::new(&self.path, NAME)).open().unwrap();
        self.host = Some(Host { device: endpoint.insert(NAME).unwrap(), endpoint, queue });
    }

    fn host(&self) -> (&Endpoint, Addr) {
        self.host.as_ref().map(|host| (&host.endpoint, host.device)).unwrap()
    }

    fn step(&mut self) {
        self.on_host.extend(self.host.as_ref().and_then(|host| host.queue.try_read()));
        self.on_device.extend(self.device.poll());
    }

    /// Runs both sides until so many operations have ended on each, and no more.
    fn finish<const H: usize, const D: usize>(&mut self) -> ([Completion; H], [Finished; D]) {
        let started = Instant::now();
        while self.on_host.len() < H || self.on_device.len() < D {
            assert!(started.elapsed() < PATIENCE, "only {:?} and {:?} ended", self.on_host, self.on_device.len());
            self.step();
        }
        (std::mem::take(&mut self.on_host).try_into().unwrap(), std::mem::take(&mut self.on_device).try_into().unwrap())
    }

    /// Lets what is on its way arrive.
    fn idle(&mut self) {
        (0..200).for_each(|_| self.step());
    }

    fn host_sends(&self, tag: u64, len: usize, level: Level) -> ringfab::Ticket {
        let (host, device) = self.host();
        host.send(device, pattern(len)).tag(tag).level(level).try_post(tag).unwrap()
    }

    fn device_receives(&mut self, from: Addr, tag: u64, len: usize) {
        self.device.receive(Request::new(from).tag(tag).context(tag), bytes(&vec![0; len])).unwrap();
    }

    /// Opens the link, and returns the host's address.
    fn greet(&mut self) -> Addr {
        self.host_sends(99, 3, Level::Inject);
        self.device_receives(Addr::ANY, 99, 3);
        let ([sent], [received]) = self.finish();
        assert_eq!((sent.fault(), payload(&received)), (None, &pattern(3)[..]));
        received.completion.source
    }
}

impl<F: Features> Drop for Rig<F> {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.path);
    }
}

fn pattern(len: usize) -> Vec<u8> {
    (0..len).map(|at| ((at + len) % 251) as u8).collect()
}

fn payload(finished: &Finished) -> &[u8] {
    assert_eq!(finished.completion.fault, None);
    &finished.buffer[..finished.completion.len]
}

#[test]
fn messages_of_every_length_go_both_ways_whichever_side_posts_first() {
    let mut rig = Rig::new();
    let host = rig.greet();
    for (len, is_early) in LENGTHS.into_iter().flat_map(|len| [(len, false), (len, true)]) {
        rig.host_sends(1, len, Level::Delivery);
        if is_early {
            rig.idle();
        }
        rig.device_receives(host, 1, len + 5);
        let ([sent], [received]) = rig.finish();
        assert!(sent.fault().is_none() && payload(&received) == pattern(len), "{len} bytes to the device");

        rig.device.send(Request::new(host).tag(2).data(7).until_delivered(), received.buffer, len).unwrap();
        if is_early {
            rig.idle();
        }
        rig.host().0.receive(Buffer::zeroed(len)).tag(2).try_post(2).unwrap();
        let ([echo], [sent]) = rig.finish();
        assert_eq!((echo.fault(), echo.data(), sent.completion.fault), (None, Some(7), None));
        assert!(echo.bytes() == pattern(len), "{len} bytes to the host");
    }
}

#[test]
fn eight_receives_are_matched_by_tag_and_a_ninth_is_refused() {
    let mut rig = Rig::new();
    (0..8).for_each(|tag| rig.device_receives(Addr::ANY, tag, 300));
    assert_eq!(rig.device.receive(Request::new(Addr::ANY), bytes(b"")).unwrap_err().error, PostError::Busy);
    (0..8).rev().for_each(|tag| _ = rig.host_sends(tag, 50 * tag as usize, Level::Inject));
    let (sent, received) = rig.finish::<8, 8>();
    assert!(sent.iter().all(|sent| sent.fault().is_none()));
    for Finished { completion, buffer, .. } in received {
        let len = 50 * completion.context as usize;
        assert_eq!(
            (completion.fault, completion.overflow),
            ((len > 300).then_some(Fault::Truncated), len.saturating_sub(300) as u64)
        );
        assert_eq!(buffer[..completion.len], pattern(len)[..len.min(300)]);
    }
}

#[test]
fn a_flood_waits_at_the_host_and_keeps_its_order() {
    let mut rig = Rig::new();
    let lengths = || (0..40).map(|number| number * 13);
    lengths().for_each(|len| _ = rig.host_sends(1, len, Level::Inject));
    for len in lengths() {
        rig.idle();
        rig.device_receives(Addr::ANY, 1, 600);
        let started = Instant::now();
        while rig.on_device.is_empty() && started.elapsed() < PATIENCE {
            rig.step();
        }
        assert_eq!(payload(&rig.on_device.remove(0)), pattern(len));
    }
    assert!(rig.finish::<40, 0>().0.iter().all(|sent| sent.fault().is_none()));
}

struct Reordering;

impl Features for Reordering {
    const MINIMAL: bool = true;
    const EARLY_MESSAGES: Option<usize> = Some(6);
}

#[test]
fn with_room_for_early_messages_they_can_be_received_backwards() {
    let mut rig = Rig::<Reordering>::open();
    let len = |tag| [8, 5000][tag as usize % 2];
    for _ in 0..2 {
        (0..6).for_each(|tag| _ = rig.host_sends(tag, len(tag), Level::Match));
        for tag in (0..6).rev() {
            rig.device_receives(Addr::ANY, tag, 5000);
            assert_eq!(payload(&rig.finish::<1, 1>().1[0]), pattern(len(tag)));
        }
    }
    (0..3).for_each(|tag| rig.device_receives(Addr::ANY, tag, 1));
    assert_eq!(rig.device.receive(Request::new(Addr::ANY), bytes(b"")).unwrap_err().error, PostError::Busy);
}

#[test]
fn an_inject_is_copied_and_may_be_as_long_as_half_the_cells() {
    let mut rig = Rig::new();
    let to_host = Request::new(rig.greet());
    assert_eq!(rig.device.inject(to_host, &pattern(257)), Err(PostError::TooLong));
    for len in [256, 0, 1] {
        rig.device.inject(to_host, &pattern(len)).unwrap();
        rig.host().0.receive(Buffer::zeroed(256)).try_post(0).unwrap();
        assert_eq!(rig.finish::<1, 0>().0[0].bytes(), pattern(len));
    }
}

#[test]
fn either_side_can_take_back_what_was_not_matched() {
    let mut rig = Rig::new();
    let host = rig.greet();
    let ticket = rig.host_sends(1, 5000, Level::Match);
    rig.idle();
    assert!(rig.host().0.cancel(ticket));
    assert_eq!(rig.finish::<1, 0>().0[0].fault(), Some(Fault::Canceled));

    // The withdrawn message is gone, so the receive gets the next.
    rig.device_receives(host, 1, 5000);
    rig.host_sends(1, 9, Level::Inject);
    assert_eq!(payload(&rig.finish::<1, 1>().1[0]), pattern(9));

    rig.device.send(Request::new(host).tag(2).context(2), bytes(&pattern(200_000)), 200_000).unwrap();
    rig.device_receives(host, 3, 1);
    rig.idle();
    assert!(rig.device.cancel(2) && rig.device.cancel(3) && !rig.device.cancel(4));
    assert_eq!(rig.finish::<0, 2>().1.map(|it| it.completion.fault), [Some(Fault::Canceled); 2]);
    rig.device.inject(Request::new(host).tag(2), b"next").unwrap();
    rig.idle();
    rig.host().0.receive(Buffer::zeroed(200_000)).tag(2).try_post(2).unwrap();
    assert_eq!(rig.finish::<1, 0>().0[0].bytes(), b"next");
}

#[test]
fn a_host_that_restarts_is_a_new_peer() {
    let mut rig = Rig::new();
    let mut hosts = Vec::new();
    for round in 0..6 {
        let host = rig.greet();
        assert!(!hosts.contains(&host));
        hosts.push(host);
        rig.device_receives(host, 5, 1);
        rig.device.send(Request::new(host).context(6), bytes(&pattern(200_000)), 200_000).unwrap();
        // One that is whole stays receivable, and a rendezvous goes with its sender.
        let is_whole = round % 2 == 0;
        rig.host_sends(1, if is_whole { 10 } else { 5000 }, Level::Inject);
        rig.idle();

        rig.on_host.clear();
        rig.restart_host();

        rig.host_sends(2, 4, Level::Inject);
        rig.device_receives(Addr::ANY, 2, 4);
        let (_, mut ended) = rig.finish::<1, 3>();
        ended.sort_by_key(|it| it.completion.context);
        assert_eq!(payload(&ended[0]), pattern(4));
        assert!(ended[1..].iter().all(|it| it.completion.fault.is_some()));
        assert_eq!(rig.device.inject(Request::new(host), b""), Err(PostError::UnknownAddress));
        if is_whole {
            rig.device_receives(host, 1, 10);
            assert_eq!(payload(&rig.finish::<0, 1>().1[0]), pattern(10));
        }
        assert_eq!(rig.device.discard_departed(), 0);
    }
}

#[test]
fn what_the_profile_lacks_is_refused_and_the_link_goes_on() {
    static COUNTER: Counter = Counter::new();
    let mut rig = Rig::new();
    let host = rig.greet();
    let (endpoint, device) = rig.host();
    endpoint.write(device, Remote::new(1, 0), pattern(8)).try_post(1).unwrap();
    endpoint.read(device, Remote::new(1, 0), Buffer::zeroed(8)).try_post(2).unwrap();
    assert_eq!(rig.finish::<2, 0>().0.map(|it| it.fault()), [Some(Fault::Unsupported); 2]);

    assert_eq!(rig.device.insert(NAME), Err(SetupError::Unsupported));
    assert_eq!(rig.device.count(Counted::Send, &COUNTER), Err(SetupError::Unsupported));
    assert_eq!(rig.device.inject(Request::new(Addr::from_raw(0)), b""), Err(PostError::UnknownAddress));
    assert_eq!(rig.greet(), host);
}

/// One side's operations in [`random_traffic_ends_once_and_arrives_in_order`].
#[derive(Default)]
struct Ledger {
    pending: BTreeSet<u64>,
    /// For each tag, the number of the last message that came.
    last: [u64; 2],
    received: usize,
}

impl Ledger {
    fn act<N: Network, const P: usize, const O: usize, const C: usize, F: Features>(
        &mut self,
        endpoint: &mut device::Endpoint<N, P, O, C, F>,
        (peer, number): (Option<Addr>, u64),
        random: &mut fastrand::Rng,
    ) -> Option<Addr> {
        let request = |peer, tag| Request::new(peer).tag(tag).data(number).context(number);
        let (tag, len) = (random.u64(0..2), [0, 40, 256, 900][random.usize(0..4)]);
        let is_posted = match (random.u8(0..12), peer) {
            (0, Some(peer)) => endpoint.send(request(peer, tag), bytes(&pattern(len)), len).is_ok(),
            (1, _) => endpoint.receive(request(Addr::ANY, tag), bytes(&[0; 900])).is_ok(),
            (2, _) if !self.pending.is_empty() => {
                endpoint.cancel(*self.pending.iter().nth(random.usize(0..self.pending.len())).unwrap());
                false
            }
            _ => return endpoint.poll().and_then(|finished| self.check(&finished)),
        };
        self.pending.extend(is_posted.then_some(number));
        None
    }

    /// Returns the sender of a message.
    fn check(&mut self, finished: &Finished) -> Option<Addr> {
        let entry = finished.completion;
        assert!(self.pending.remove(&entry.context), "{entry:?} ended twice");
        if entry.fault.is_some() || !entry.flags.contains(CompletionFlags::RECEIVE) {
            return None;
        }
        assert_eq!(payload(finished), pattern(entry.len));
        // A short message may finish ahead of a rendezvous that was matched before it.
        if entry.len == 900 {
            assert!(
                std::mem::replace(&mut self.last[entry.tag as usize], entry.data) < entry.data,
                "{entry:?} is late"
            );
        }
        self.received += 1;
        Some(entry.source)
    }
}

/// This host has fixed tables, so it speaks the first release's protocol with none of the later features.
#[test]
fn random_traffic_ends_once_and_arrives_in_order() {
    let mut received = 0;
    for seed in 0..20 {
        let start = vec![0u32; 512].leak().as_mut_ptr().cast();
        // SAFETY: the memory is leaked, and only these windows know of it.
        let window = || &*leak(unsafe { Window::new(start, 2048, Board(None)) });
        let network = WindowNetwork::new([window()]);
        let host_ports = std::iter::repeat_with(|| network.port("192.0.2.1:1".parse().unwrap()));
        let (host_ports, port) = (host_ports.take(4).collect::<Vec<_>>(), network.port(NAME));
        let device = Device::<Minimal>::open(leak(MaybeUninit::uninit()), network, port).unwrap();
        let (mut random, mut ours, mut numbers) = (fastrand::Rng::with_seed(seed), Ledger::default(), 1..);
        let mut to_host = None;
        // Each host dies with no goodbye, in the middle of whatever it is doing.
        for port in host_ports {
            let host = super::Host::open(leak(MaybeUninit::uninit()), Dialler(window()), port).unwrap();
            let (to_device, mut theirs) = (host.insert(NAME).ok(), Ledger::default());
            for number in numbers.by_ref().take(random.usize(1..1500)) {
                if random.bool() {
                    theirs.act(host, (to_device, number), &mut random);
                } else {
                    to_host = ours.act(device, (to_host, number), &mut random).or(to_host);
                }
            }
            received += theirs.received.min(ours.received);
        }
        // With the link gone, all that is left can be cancelled.
        drop(WindowLink::dial(window(), 1));
        for _ in 0..100 {
            ours.pending.first().into_iter().for_each(|context| _ = device.cancel(*context));
            device.poll().inspect(|finished| _ = ours.check(finished));
        }
        assert!(ours.pending.is_empty(), "seed {seed}: {:?} never ended", ours.pending);
    }
    assert!(received > 100, "only {received} messages got through");
}
