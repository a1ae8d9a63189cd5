//! An endpoint on a window, with room for 2 peers and 32 posted operations. All of it is static.
#![no_std]
#![no_main]
#![allow(unsafe_code)]

use probes::Board;
use ringfab::device::{Endpoint, WindowNetwork};
use static_cell::StaticCell;

/// Eight of the 40 operations are set aside for the peers.
type Device = Endpoint<WindowNetwork<'static, Board, 1>, 2, 40, 4>;

#[unsafe(no_mangle)]
extern "C" fn _start() -> ! {
    static ENDPOINT: StaticCell<Device> = StaticCell::new();

    let network = probes::window();
    let port = network.port(probes::name());
    let Ok(endpoint) = Device::open(ENDPOINT.uninit(), network, port) else { panic!() };
    probes::use_all!(endpoint)
}
