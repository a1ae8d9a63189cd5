//! A Linux host and a firmware endpoint on one window, stepped by one thread.

use std::fs::File;
use std::mem::MaybeUninit;
use std::net::SocketAddr;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use memmap2::MmapRaw;
use ringfab::device::{self, Access, Addr, DmaChannel, DmaNetwork, Fault, Features, Finished, Request, Window};
use ringfab::{Buffer, Completion, CompletionQueue, DmaMemory, Domain, Region, Remote, Transport, WindowSettings};

use super::board::{BUS, Engine, LINE, Pcie, Recorded};

const WINDOW: usize = 1 << 20;
const HOST_MEMORY: usize = 2 << 20;
pub const NAME: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(std::net::Ipv4Addr::LOCALHOST), 1);

pub struct Rma;

impl Features for Rma {
    const RMA: bool = true;
}

pub type Device = device::Endpoint<DmaNetwork<'static, Pcie, Engine, 1>, 2, 160, 128, Rma, 16>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    HostSends,
    HostWrites,
    DeviceReads,
    DeviceSends,
    DeviceWrites,
    HostReads,
}

impl Kind {
    pub const ALL: [Self; 6] =
        [Self::HostSends, Self::HostWrites, Self::DeviceReads, Self::DeviceSends, Self::DeviceWrites, Self::HostReads];

    pub fn is_to_host(self) -> bool {
        matches!(self, Self::DeviceSends | Self::DeviceWrites | Self::HostReads)
    }
}

pub fn pattern(len: usize, seed: u64) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

/// A buffer `skew` bytes into a cache line, with the bytes on each side of it.
pub fn carve(len: usize, skew: usize) -> [&'static mut [u8]; 3] {
    let arena = vec![0; len + 4 * LINE].leak();
    let (before, rest) = arena.split_at_mut(arena.as_ptr().align_offset(LINE) + LINE + skew);
    let (buffer, after) = rest.split_at_mut(len);
    [before, buffer, after]
}

pub struct Host {
    pub endpoint: ringfab::Endpoint,
    pub queue: CompletionQueue,
    pub device: Addr,
}

/// One operation, with what each side has to show for it.
pub struct Job {
    kind: Kind,
    pub number: u64,
    pub bytes: Vec<u8>,
    pub region: Option<Region>,
    pub neighbours: [&'static mut [u8]; 2],
    pub on_host: Option<Completion>,
    pub on_device: Option<Finished>,
}

impl Job {
    pub fn host_waits(&self) -> bool {
        self.region.is_none() && self.on_host.is_none()
    }

    pub fn device_waits(&self) -> bool {
        !matches!(self.kind, Kind::HostWrites | Kind::HostReads) && self.on_device.is_none()
    }

    pub fn faults(&self) -> [Option<Fault>; 2] {
        [self.on_host.as_ref().and_then(Completion::fault), self.on_device.as_ref().and_then(|it| it.completion.fault)]
    }
}

pub struct Rig {
    pub file: File,
    pub window: &'static Window<Pcie>,
    pub memory: DmaMemory,
    pub engine: Engine,
    pub host: Option<Host>,
    pub device: &'static mut Device,
    pub to_host: Addr,
    pub jobs: Vec<Job>,
    pub has_mapper: bool,
    pub can_revoke: bool,
    pub is_registered: bool,
    pub peer_timeout: Duration,
    last_number: u64,
}

fn file_of(len: usize) -> File {
    let file = File::from(rustix::fs::memfd_create("dma", rustix::fs::MemfdFlags::CLOEXEC).unwrap());
    file.set_len(len as u64).unwrap();
    file
}

fn boot(window: &'static Window<Pcie>, engine: &Engine) -> &'static mut Device {
    let network = DmaNetwork::new([(window, &*Box::leak(Box::new(DmaChannel::new(engine.clone()))))]);
    let port = network.port(NAME);
    Device::open(Box::leak(Box::new(MaybeUninit::uninit())), network, port).unwrap()
}

impl Rig {
    pub fn new() -> Self {
        Self::with(|_| {})
    }

    /// `change` comes before either side starts.
    pub fn with(change: impl FnOnce(&mut Self)) -> Self {
        let (file, memory) = (file_of(WINDOW), file_of(HOST_MEMORY));
        let engine = Engine::new(MmapRaw::map_raw(&memory).unwrap());
        let start = Box::leak(Box::new(MmapRaw::map_raw(&file).unwrap())).as_mut_ptr();
        // SAFETY: both files are new. The first stays mapped, and the engine finds the second at that address.
        let (window, memory) = unsafe { (Window::new(start, WINDOW, Pcie), DmaMemory::new(memory, HOST_MEMORY, BUS)) };
        let window = &*Box::leak(Box::new(window));
        let mut rig = Self {
            file,
            window,
            memory: memory.unwrap(),
            device: boot(window, &engine),
            engine,
            host: None,
            to_host: Addr::ANY,
            jobs: Vec::new(),
            has_mapper: true,
            can_revoke: true,
            is_registered: true,
            peer_timeout: Duration::from_secs(3600),
            last_number: 0,
        };
        change(&mut rig);
        rig.reset_device();
        rig.start_host();
        rig.greet();
        rig
    }

    /// The old firmware gets no say, and its engine runs on until the new one stops it.
    pub fn reset_device(&mut self) {
        self.device = boot(self.window, &self.engine);
    }

    pub fn start_host(&mut self) {
        let domain = Domain::builder().transports(Transport::Tcp).linger(Duration::ZERO);
        let domain = domain.peer_timeout(self.peer_timeout).open().unwrap();
        let mut window = WindowSettings::from_fd(self.file.try_clone().unwrap().into(), 0, WINDOW as u64, NAME);
        if self.has_mapper {
            let (memory, engine) = (self.memory.clone(), self.engine.clone());
            window = window.with_dma(Recorded { memory, engine, can_revoke: self.can_revoke });
        }
        let queue = domain.completion_queue(64).unwrap();
        let endpoint = domain.endpoint().queue(&queue).bind(([127, 0, 0, 1], 0)).window(window).open().unwrap();
        self.host = Some(Host { device: endpoint.insert(NAME).unwrap(), endpoint, queue });
    }

    pub fn host(&self) -> &Host {
        self.host.as_ref().unwrap()
    }

    /// Has the host make a link, and the device learn its address.
    pub fn greet(&mut self) {
        self.jobs.clear();
        self.device.receive(Request::new(Addr::ANY).tag(0), &mut []).unwrap();
        let mut is_sending = false;
        for _ in 0..PATIENCE {
            let Host { endpoint, queue, device } = self.host();
            if !std::mem::replace(&mut is_sending, true) {
                endpoint.send(*device, Buffer::new()).tag(0).level(ringfab::Level::Delivery).try_post(0).unwrap();
            }
            let sent = queue.try_read().filter(|done| done.context() == 0);
            if let Some(done) = self.device.poll().filter(|done| done.completion.context == 0) {
                self.to_host = done.completion.source;
            }
            match sent.map(|sent| sent.fault()) {
                Some(None) => return,
                Some(Some(_)) => is_sending = false,
                None => {}
            }
        }
        panic!("no link came up");
    }

    pub fn post(&mut self, kind: Kind, len: usize, skew: usize) {
        self.last_number += 1;
        let (number, bytes) = (self.last_number, pattern(len, self.last_number));
        let mut on_host: Buffer =
            if self.is_registered { self.memory.allocate(len).unwrap().into() } else { Buffer::zeroed(len) };
        let [before, on_device, after] = carve(len, skew);
        if kind.is_to_host() {
            on_device.copy_from_slice(&bytes)
        } else {
            on_host.copy_from_slice(&bytes)
        }
        let Host { endpoint, device, .. } = self.host.as_ref().unwrap();
        let (request, mut region) = (Request::new(self.to_host).tag(number).context(number), None);
        let remote = device::Remote { key: number, address: 0 };
        match kind {
            Kind::HostSends => {
                endpoint.send(*device, on_host).tag(number).try_post(number).unwrap();
                self.device.receive(request, on_device).unwrap();
            }
            Kind::DeviceSends => {
                endpoint.receive(on_host).from(*device).tag(number).try_post(number).unwrap();
                self.device.send(request, on_device, len).unwrap();
            }
            Kind::HostWrites | Kind::HostReads => {
                self.device.register(on_device, Access::all(), Some(number)).unwrap();
                match kind {
                    Kind::HostWrites => endpoint.write(*device, Remote::new(number, 0), on_host).try_post(number),
                    _ => endpoint.read(*device, Remote::new(number, 0), on_host).try_post(number),
                }
                .unwrap();
            }
            Kind::DeviceWrites | Kind::DeviceReads => {
                region = endpoint.domain().region(on_host).access(Access::all()).key(number).register().ok();
                match kind {
                    Kind::DeviceWrites => self.device.write(request, on_device, len, remote).unwrap(),
                    _ => self.device.read(request, on_device, len, remote).unwrap(),
                }
            }
        }
        let neighbours = [before, after];
        self.jobs.push(Job { kind, number, bytes, region, neighbours, on_host: None, on_device: None });
    }

    pub fn poll_host(&mut self) {
        let Some(done) = self.host.as_ref().and_then(|host| host.queue.try_read()) else { return };
        if let Some(job) = self.jobs.iter_mut().find(|job| job.number == done.context()) {
            assert!(job.on_host.replace(done).is_none());
        }
    }

    pub fn poll_device(&mut self) {
        let Some(done) = self.device.poll() else { return };
        if let Some(job) = self.jobs.iter_mut().find(|job| job.number == done.completion.context) {
            assert!(job.on_device.replace(done).is_none());
        }
    }

    pub fn until(&mut self, mut is_over: impl FnMut(&mut Self) -> bool) {
        for _ in 0..PATIENCE {
            if is_over(self) {
                return;
            }
            self.poll_host();
            self.poll_device();
        }
        panic!("it never happened");
    }

    pub fn settle(&mut self) {
        self.until(|rig| !rig.jobs.iter().any(|job| job.host_waits() || job.device_waits()));
    }

    /// Posts an operation, and leaves the engine stalled in the middle of it.
    pub fn stall_in(&mut self, kind: Kind) {
        self.engine.get().pace = (0, 0);
        self.post(kind, 20_000, 0);
        self.until(|rig| rig.engine.get().is_running());
        self.engine.get().run(1000);
    }

    /// Whether the bytes of a job that has ended are where they belong.
    pub fn has_arrived(&mut self, mut job: Job) -> bool {
        let on_host = job.region.take().map(Region::close).or(job.on_host.map(Completion::into_buffer));
        let on_device = job.on_device.map(|done| done.buffer).or_else(|| self.device.deregister(job.number));
        if job.kind.is_to_host() { on_host.unwrap()[..] == job.bytes } else { *on_device.unwrap() == job.bytes }
    }

    /// Sees all jobs through, and checks them.
    pub fn finish(&mut self) {
        self.settle();
        for job in std::mem::take(&mut self.jobs) {
            let what = (job.kind, job.bytes.len());
            assert_eq!(job.faults(), [None; 2], "{what:?}");
            assert!(self.has_arrived(job), "{what:?}");
        }
        self.until(|rig| rig.engine.get().mapped.is_empty());
        assert_eq!(self.engine.get().strays, 0);
    }

    pub fn peek(&self, at: u64) -> u32 {
        let mut word = [0; 4];
        self.file.read_exact_at(&mut word, at).unwrap();
        u32::from_le_bytes(word)
    }

    pub fn poke(&self, at: u64, bytes: &[u8]) {
        self.file.write_all_at(bytes, at).unwrap();
    }

    /// The bytes that both sides have written to their rings.
    pub fn window_bytes(&self) -> usize {
        (self.peek(24) + self.peek(256 + 24)) as usize
    }
}

/// A host that has turned a link cold looks at it by a timer, so no count of rounds is sure to be enough.
const PATIENCE: u32 = 20_000_000;
