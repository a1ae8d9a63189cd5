//! Moves long messages and RMA by DMA. The host is the `dma` example of the `ringfab` crate.
//!
//! | The host | The device |
//! |---|---|
//! | sends an `INVERT` | sends the message back with every bit flipped |
//! | writes or reads the region with key `REGION` | does nothing; its endpoint serves that |
//! | sends a `MIRROR` whose data is a key | reads `LEN` bytes of that region, writes them flipped behind those, and answers |
//! | sends a `STALL` whose data is a count | answers, and has its engine stall after that many bytes, to try a reset |
#![no_std]
#![no_main]

use core::mem::MaybeUninit;

use ringfab::device::{Access, Addr, DmaChannel, DmaNetwork, Endpoint, Features, Finished, Remote, Request};
use static_cell::{ConstStaticCell, StaticCell};
use virt::{DmaEngine, println};

const INVERT: u64 = 1;
const MIRROR: u64 = 2;
const STALL: u64 = 3;
const REGION: u64 = 1;
const LEN: usize = 256 << 10;

// What the one buffer is being used for.
const RECEIVING: u64 = 1;
const READING: u64 = 2;
const WRITING: u64 = 3;
const SENDING: u64 = 4;

struct Rma;

impl Features for Rma {
    const RMA: bool = true;
}

fn invert(bytes: &mut [u8]) {
    bytes.iter_mut().for_each(|byte| *byte = !*byte);
}

fn main() {
    static CHANNEL: StaticCell<DmaChannel<DmaEngine>> = StaticCell::new();
    static MEMORY: ConstStaticCell<[[u8; LEN]; 2]> = ConstStaticCell::new([[0; _]; _]);

    let window = dpu::window();
    let engine = DmaEngine::start().expect("QEMU needs a second ivshmem-plain device");
    let network = DmaNetwork::new([(&window, &*CHANNEL.init(DmaChannel::new(engine)))]);
    let (port, mut place) = (network.port(dpu::NAME.into()), MaybeUninit::uninit());
    let endpoint: &mut Endpoint<_, 2, 40, 8, Rma> = Endpoint::open(&mut place, network, port).unwrap();

    let [region, buffer] = MEMORY.take();
    endpoint.register(region, Access::READ | Access::WRITE, Some(REGION)).unwrap();
    let next = Request::new(Addr::ANY).tag(0).ignore(u64::MAX).context(RECEIVING);
    endpoint.receive(next, buffer).unwrap();
    println!("ready");

    let (mut host, mut key) = (Request::new(Addr::ANY), 0);
    loop {
        let Finished { completion, buffer, .. } = dpu::Wake::Poll.next(endpoint);
        if completion.context == RECEIVING {
            (host, key) = (Request::new(completion.source), completion.data);
        }
        let posted = match (completion.context, completion.tag) {
            _ if completion.fault.is_some() => endpoint.receive(next, buffer),
            (RECEIVING, INVERT) => {
                invert(&mut buffer[..completion.len]);
                endpoint.send(host.tag(INVERT).context(SENDING), buffer, completion.len)
            }
            (RECEIVING, MIRROR) => endpoint.read(host.context(READING), buffer, LEN, Remote { key, address: 0 }),
            (READING, _) => {
                invert(buffer);
                endpoint.write(host.context(WRITING), buffer, LEN, Remote { key, address: LEN as u64 })
            }
            (WRITING, _) => endpoint.send(host.tag(MIRROR).context(SENDING), buffer, 0),
            (RECEIVING, STALL) => {
                DmaEngine::stall_after(completion.data as usize);
                endpoint.send(host.tag(STALL).context(SENDING), buffer, 0)
            }
            _ => endpoint.receive(next, buffer),
        };
        // The host has gone.
        if let Err(refused) = posted {
            endpoint.receive(next, refused.buffer).unwrap();
        }
    }
}

virt::entry!(main);
