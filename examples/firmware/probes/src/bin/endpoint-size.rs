//! An endpoint on a window, with room for 2 peers and 32 posted operations. All of it is static.
#![no_std]
#![no_main]
#![allow(unsafe_code)]

use core::hint::black_box as unknown;
use core::net::{Ipv4Addr, SocketAddr};

use probes::{Board, SLEEP};
use ringfab::device::{Addr, Endpoint, Request, Window, WindowNetwork};
use static_cell::StaticCell;

/// Eight of the 40 operations are set aside for the peers.
type Device = Endpoint<WindowNetwork<'static, Board, 1>, 2, 40, 4>;

#[unsafe(no_mangle)]
extern "C" fn _start() -> ! {
    static WINDOW: StaticCell<Window<Board>> = StaticCell::new();
    static ENDPOINT: StaticCell<Device> = StaticCell::new();

    // SAFETY: this image is never run.
    let window = WINDOW.init(unsafe { Window::new(unknown(core::ptr::null_mut()), unknown(0), Board) });
    let network = WindowNetwork::new([window]);
    let port = network.port(unknown(SocketAddr::new(Ipv4Addr::UNSPECIFIED.into(), 0)));
    let Ok(endpoint) = Device::open(ENDPOINT.uninit(), network, port) else { panic!() };
    loop {
        let request = unknown(Request::new(Addr::ANY));
        let _ = unknown(endpoint.receive(request, unknown(&mut [])));
        let _ = unknown(endpoint.send(request, unknown(&mut []), unknown(0)));
        let _ = unknown(endpoint.inject(request, unknown(&[])));
        unknown(endpoint.cancel(unknown(0)));
        unknown(endpoint.wait(&SLEEP, unknown(None)));
    }
}
