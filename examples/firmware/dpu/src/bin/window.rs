//! Serves `ringfab pingpong --window FILE` through memory that is shared with the host.
#![no_std]
#![no_main]

use ringfab::device::WindowNetwork;

fn main() {
    let window = dpu::window();
    let network = WindowNetwork::new([&window]);
    let port = network.port(dpu::NAME.into());
    dpu::pingpong::serve(network, port, dpu::Wake::Poll)
}

virt::entry!(main);
