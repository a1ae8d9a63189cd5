//! A minimal endpoint on a window, with room for one peer and 8 posted operations. All of it is static.
#![no_std]
#![no_main]
#![allow(unsafe_code)]

use core::hint::black_box as unknown;
use core::net::{Ipv4Addr, SocketAddr};

use probes::{Board, SLEEP};
use ringfab::device::{Addr, Endpoint, Minimal, Request, Window, WindowNetwork};
use static_cell::StaticCell;

/// One of the 9 operations is set aside for the peer.
type Device = Endpoint<WindowNetwork<'static, Board, 1>, 1, 9, 2, Minimal>;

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
