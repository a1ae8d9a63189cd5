//! The endpoint of `endpoint-size`, with its links moved to an mlx5 device. The device's set-up is not counted.
#![no_std]
#![no_main]
#![allow(unsafe_code)]

use core::hint::black_box as unknown;

use probes::Board;
use ringfab::device::{Endpoint, Fault, VerbsNetwork, WindowNetwork};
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
    static ENDPOINT: StaticCell<Device> = StaticCell::new();

    let network = probes::window();
    let port = network.port(probes::name());
    let Ok(endpoint) = Device::open(ENDPOINT.uninit(), VerbsNetwork::new(network, &Card), port) else { panic!() };
    probes::use_all!(endpoint)
}
