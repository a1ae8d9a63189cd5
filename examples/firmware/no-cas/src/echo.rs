//! A minimal endpoint, and one that stands in for its host, on the two sides of some RAM.

use core::net::{Ipv4Addr, SocketAddr};
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use ringfab::device::{Addr, Bus, Clock, CompletionFlags, CoreNetwork, Endpoint, Finished, Minimal, Request, Sibling};
use static_cell::{ConstStaticCell, StaticCell};

const SHARED: usize = 2048;
const LONGEST: usize = 1500;
const HOST: SocketAddr = SocketAddr::new(core::net::IpAddr::V4(Ipv4Addr::new(192, 0, 2, 1)), 1);
const DEVICE: SocketAddr = SocketAddr::new(HOST.ip(), 2);

#[derive(Clone, Copy)]
struct Ram;

impl Bus for Ram {
    fn now(&self) -> u64 {
        crate::Timer.now()
    }

    /// Both sides start together, so these need not differ from one run to the next.
    fn random(&self, bytes: &mut [u8]) {
        static STATE: AtomicU32 = AtomicU32::new(1);
        for byte in bytes {
            STATE.store(STATE.load(Relaxed).wrapping_mul(1_664_525).wrapping_add(1_013_904_223), Relaxed);
            *byte = (STATE.load(Relaxed) >> 24) as u8;
        }
    }
}

type Network = CoreNetwork<'static, Ram, 1>;
type Device = Endpoint<Network, 1, 9, 2, Minimal>;
type Host = Endpoint<Network, 1, 5, 4>;

fn open() -> (&'static mut Host, &'static mut Device) {
    static MEMORY: ConstStaticCell<[u32; SHARED / 4]> = ConstStaticCell::new([0; _]);
    static SIBLINGS: StaticCell<[Sibling<Ram>; 2]> = StaticCell::new();
    static PLACES: (StaticCell<Host>, StaticCell<Device>) = (StaticCell::new(), StaticCell::new());

    let start = MEMORY.take().as_mut_ptr().cast();
    // SAFETY: the memory is static and aligned, and only the two sides know of it.
    let [device, host] = SIBLINGS.init([DEVICE, HOST].map(|name| unsafe { Sibling::new(name, start, SHARED, Ram) }));
    let (of_host, of_device) = (Network::new(HOST, [device]), Network::new(DEVICE, [host]));
    let ports = (of_host.port(), of_device.port());
    let host = Host::open(PLACES.0.uninit(), of_host, ports.0).unwrap();
    (host, Device::open(PLACES.1.uninit(), of_device, ports.1).unwrap())
}

fn echo(device: &mut Device) {
    let Some(Finished { completion, buffer, .. }) = device.poll() else { return };
    assert_eq!(completion.fault, None);
    if completion.flags.contains(CompletionFlags::RECEIVE) {
        device.send(Request::new(completion.source).tag(completion.tag), buffer, completion.len).unwrap();
    } else {
        device.receive(Request::new(Addr::ANY).ignore(!0), buffer).unwrap();
    }
}

/// Has messages echoed, both shorter than a cell and longer than the window, and says how many.
pub fn run() -> usize {
    static BUFFERS: ConstStaticCell<[[u8; LONGEST]; 2]> = ConstStaticCell::new([[0; _]; _]);
    let ((host, device), [theirs, ours]) = (open(), BUFFERS.take());
    let (to_device, mut buffer) = (Request::new(host.insert(DEVICE).unwrap()), &mut ours[..]);
    device.receive(Request::new(Addr::ANY).ignore(!0), theirs).unwrap();

    let mut finish = |host: &mut Host| loop {
        echo(device);
        if let Some(finished) = host.poll() {
            assert_eq!(finished.completion.fault, None);
            break finished;
        }
    };
    let mut intact = 0;
    for len in (0..=LONGEST).step_by(15) {
        let pattern = || (0..len).map(|at| (at * 7 + len) as u8);
        buffer.iter_mut().zip(pattern()).for_each(|(place, byte)| *place = byte);
        host.send(to_device.tag(len as u64), buffer, len).unwrap();
        buffer = finish(host).buffer;
        buffer.fill(0);
        host.receive(to_device.tag(len as u64), buffer).unwrap();
        let reply = finish(host);
        buffer = reply.buffer;
        intact += usize::from(buffer[..reply.completion.len].iter().copied().eq(pattern()));
    }
    intact
}
