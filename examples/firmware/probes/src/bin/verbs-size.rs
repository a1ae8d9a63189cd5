//! The endpoint of `endpoint-size`, with its links moved to an mlx5 device. The device's set-up is not counted.
#![no_std]
#![no_main]
#![allow(unsafe_code)]

use core::hint::black_box as unknown;
use core::net::{Ipv4Addr, SocketAddr};

use probes::{Board, SLEEP};
use ringfab::device::{Addr, Endpoint, Fault, Request, VerbsNetwork, Window, WindowNetwork};
use ringfab::verbs::{Limits, LocalPort, MmioDoorbell, NewPair, Nic, Route, mlx5};
use static_cell::StaticCell;

struct Card;

// SAFETY: this image is never run.
unsafe impl Nic for Card {
    type Work = mlx5::Work<MmioDoorbell>;
    type Completions = mlx5::Completions<MmioDoorbell>;

    fn port(&self) -> Option<LocalPort> {
        unknown(None)
    }

    fn create(&self) -> Result<NewPair<Self::Work, Self::Completions>, Fault> {
        unknown(Err(Fault::NoResources))
    }

    fn connect(&self, number: u32, route: Route, limits: Limits, sequence: u32) -> Result<(), Fault> {
        unknown((number, route, limits, sequence));
        unknown(Ok(()))
    }

    fn take_event(&self, number: u32) -> bool {
        unknown(number) == 0
    }

    fn destroy(&self, number: u32) {
        unknown(number);
    }
}

type Device = Endpoint<VerbsNetwork<'static, WindowNetwork<'static, Board, 1>, Card>, 2, 40, 4>;

#[unsafe(no_mangle)]
extern "C" fn _start() -> ! {
    static WINDOW: StaticCell<Window<Board>> = StaticCell::new();
    static ENDPOINT: StaticCell<Device> = StaticCell::new();

    // SAFETY: this image is never run.
    let window = WINDOW.init(unsafe { Window::new(unknown(core::ptr::null_mut()), unknown(0), Board) });
    let inner = WindowNetwork::new([window]);
    let port = inner.port(unknown(SocketAddr::new(Ipv4Addr::UNSPECIFIED.into(), 0)));
    let Ok(endpoint) = Device::open(ENDPOINT.uninit(), VerbsNetwork::new(inner, &Card), port) else { panic!() };
    loop {
        let request = unknown(Request::new(Addr::ANY));
        let _ = unknown(endpoint.receive(request, unknown(&mut [])));
        let _ = unknown(endpoint.send(request, unknown(&mut []), unknown(0)));
        let _ = unknown(endpoint.inject(request, unknown(&[])));
        unknown(endpoint.cancel(unknown(0)));
        unknown(endpoint.wait(&SLEEP, unknown(None)));
    }
}
