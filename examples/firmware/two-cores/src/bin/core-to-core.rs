//! An endpoint on each of two cores, with nothing between them but some RAM and an interrupt each way.
//!
//! Both send first. The second core then echoes messages and lends a region, and is reset halfway. No wait has a
//! deadline, so a lost doorbell would hang the run.
#![no_std]
#![no_main]

use core::net::{Ipv4Addr, SocketAddr};
use core::sync::atomic::AtomicU32;

use ringfab::device::{
    Access, Addr, Bus, CoreNetwork, Endpoint, Features, Finished, Remote, Request, Sibling, device_barrier,
};
use static_cell::{ConstStaticCell, StaticCell};
use virt::println;

const MESSAGES: usize = 200;
const LONGEST: usize = 6000;
const REGION: Remote = Remote { key: 1, address: 0 };
/// The tags of messages.
const HELLO: u64 = 1;
const ECHO: u64 = 2;
const RESET: u64 = 3;

static SHARED: [AtomicU32; 2048] = [const { AtomicU32::new(0) }; _];

/// The way to the core with this number.
#[derive(Clone, Copy)]
struct To(usize);

impl Bus for To {
    fn now(&self) -> u64 {
        virt::now()
    }

    fn random(&self, bytes: &mut [u8]) {
        virt::random(bytes);
    }

    fn ring_doorbell(&self) {
        device_barrier();
        virt::interrupt_core(self.0);
    }
}

struct Rma;

impl Features for Rma {
    const RMA: bool = true;
}

type Core<'a> = Endpoint<CoreNetwork<'a, To, 1>, 2, 10, 4, Rma>;

fn name(core: usize) -> SocketAddr {
    (Ipv4Addr::new(192, 0, 2, 1), 1 + core as u16).into()
}

#[allow(unsafe_code)]
fn sibling(core: usize) -> Sibling<To> {
    // SAFETY: the memory is aligned and atomic, and only the two siblings use it.
    unsafe { Sibling::new(name(core), SHARED.as_ptr().cast_mut().cast(), size_of_val(&SHARED), To(core)) }
}

/// The one pending operation, which must succeed.
fn finish(endpoint: &mut Core<'_>) -> Finished {
    let finished = endpoint.wait(&virt::signal(), None).unwrap();
    assert_eq!(finished.completion.fault, None);
    finished
}

fn second_core() {
    static PLACE: StaticCell<Core<'static>> = StaticCell::new();
    static FIRST: StaticCell<Sibling<To>> = StaticCell::new();
    static MEMORY: ConstStaticCell<[[u8; LONGEST]; 2]> = ConstStaticCell::new([[0; _]; _]);
    let (place, first) = (PLACE.uninit(), &*FIRST.init(sibling(0)));
    let [mut buffer, mut region] = MEMORY.take().each_mut().map(|bytes| &mut bytes[..]);

    // Each turn starts as after a reset: the old endpoint is overwritten, and has said no farewell.
    loop {
        let network = CoreNetwork::new(name(1), [first]);
        let port = network.port();
        let endpoint = Core::open(place, network, port).unwrap();
        endpoint.register(region, Access::READ | Access::WRITE, Some(REGION.key)).unwrap();
        let peer = Request::new(endpoint.insert(name(0)).unwrap());
        endpoint.inject(peer.tag(HELLO), &[]).unwrap();
        loop {
            endpoint.receive(Request::new(Addr::ANY).tag(0).ignore(!0), buffer).unwrap();
            let received = finish(endpoint);
            buffer = received.buffer;
            match received.completion.tag {
                ECHO => endpoint.send(peer.tag(ECHO), buffer, received.completion.len).unwrap(),
                RESET => break,
                _ => continue,
            }
            buffer = finish(endpoint).buffer;
        }
        region = endpoint.deregister(REGION.key).unwrap();
    }
}

fn main() {
    static PLACE: StaticCell<Core<'static>> = StaticCell::new();
    static SECOND: StaticCell<Sibling<To>> = StaticCell::new();
    static BUFFER: ConstStaticCell<[u8; LONGEST]> = ConstStaticCell::new([0; _]);
    virt::start_second_core(second_core);
    let network = CoreNetwork::new(name(0), [&*SECOND.init(sibling(1))]);
    let port = network.port();
    let endpoint = Core::open(PLACE.uninit(), network, port).unwrap();
    let peer = Request::new(endpoint.insert(name(1)).unwrap());
    endpoint.inject(peer.tag(HELLO), &[]).unwrap();

    let (mut buffer, mut echoed, mut read_back) = (&mut BUFFER.take()[..], 0, 0);
    for life in 0..2 {
        if life > 0 {
            endpoint.inject(peer.tag(RESET), &[]).unwrap();
        }
        endpoint.receive(Request::new(Addr::ANY).tag(HELLO), buffer).unwrap();
        buffer = finish(endpoint).buffer;
        for number in 1..=MESSAGES {
            let (len, is_message) = (number * LONGEST / MESSAGES, number % 4 != 0);
            let content = || (0..len).map(|at| (at % 251 + number + life) as u8);
            buffer.iter_mut().zip(content()).for_each(|(place, byte)| *place = byte);
            match is_message {
                true => endpoint.send(peer.tag(ECHO), buffer, len).unwrap(),
                false => endpoint.write(peer.until_delivered(), buffer, len, REGION).unwrap(),
            }
            buffer = finish(endpoint).buffer;
            buffer.fill(0);
            match is_message {
                true => endpoint.receive(Request::new(Addr::ANY).tag(ECHO), buffer).unwrap(),
                false => endpoint.read(peer, buffer, len, REGION).unwrap(),
            }
            buffer = finish(endpoint).buffer;
            assert!(buffer[..len].iter().copied().eq(content()), "the bytes came back changed");
            *if is_message { &mut echoed } else { &mut read_back } += 1;
        }
    }
    println!("messages echoed across a reset: {echoed}");
    println!("writes read back: {read_back}");
}

virt::entry!(main);
