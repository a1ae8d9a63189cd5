//! A minimal endpoint on a window, with room for one peer and 8 posted operations. All of it is static.
#![no_std]
#![no_main]
#![allow(unsafe_code)]

use probes::Board;
use ringfab::device::{Endpoint, Minimal, WindowNetwork};
use static_cell::StaticCell;

/// One of the 9 operations is set aside for the peer.
type Device = Endpoint<WindowNetwork<'static, Board, 1>, 1, 9, 2, Minimal>;

#[unsafe(no_mangle)]
extern "C" fn _start() -> ! {
    static ENDPOINT: StaticCell<Device> = StaticCell::new();

    let network = probes::window();
    let port = network.port(probes::name());
    let Ok(endpoint) = Device::open(ENDPOINT.uninit(), network, port) else { panic!() };
    probes::use_all!(endpoint)
}
