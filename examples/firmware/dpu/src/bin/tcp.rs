//! Serves `ringfab pingpong ADDRESS` through a network card.
#![no_std]
#![no_main]

use ringfab::device::{TcpConfig, TcpStack};
use smoltcp::iface::{Config, Interface, SocketSet, SocketStorage};
use smoltcp::socket::tcp::{Socket, SocketBuffer};
use smoltcp::time::Instant;
use smoltcp::wire::IpCidr;
use static_cell::ConstStaticCell;

const SOCKETS: usize = 4;

fn main() {
    static BUFFERS: ConstStaticCell<[[[u8; 32 << 10]; 2]; SOCKETS]> = ConstStaticCell::new([[[0; _]; _]; _]);

    let mut nic = virt::Nic::take().expect("QEMU needs a virtio-net-device");
    let mut config = Config::new(nic.address().into());
    let mut seed = [0; 8];
    virt::random(&mut seed);
    config.random_seed = u64::from_le_bytes(seed);
    let mut interface = Interface::new(config, &mut nic, Instant::ZERO);
    interface.update_ip_addrs(|addresses| addresses.push(IpCidr::new((*dpu::NAME.ip()).into(), 24)).unwrap());

    let mut storage = [SocketStorage::EMPTY; SOCKETS];
    let mut set = SocketSet::new(&mut storage[..]);
    let handles = BUFFERS.take().each_mut().map(|[input, output]| {
        set.add(Socket::new(SocketBuffer::new(&mut input[..]), SocketBuffer::new(&mut output[..])))
    });

    let config = TcpConfig::new(dpu::NAME, virt::now, virt::random);
    let stack = TcpStack::new(config, interface, nic, set, handles).unwrap();
    dpu::pingpong::serve(&stack, stack.port(), dpu::Wake::Interrupt)
}

virt::entry!(main);
