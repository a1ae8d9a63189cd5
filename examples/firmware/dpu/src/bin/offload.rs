//! Sums the blocks that the host writes into it. The host is the `offload` example of the `ringfab` crate.
#![no_std]
#![no_main]

use ringfab::device::WindowNetwork;

fn main() {
    let window = dpu::window();
    let network = WindowNetwork::new([&window]);
    let port = network.port(dpu::NAME.into());
    dpu::offload::serve(network, port, dpu::Wake::Poll)
}

virt::entry!(main);
