//! The least board that the size probes can link with, and the calls that they make.
#![no_std]

use core::hint::black_box;
use core::net::{Ipv4Addr, SocketAddr};

use ringfab::device::{Alarm, Bus, Clock, CpuSignal, WakeFlag, Window, WindowNetwork};
use static_cell::StaticCell;

/// A timer that the compiler cannot see through.
pub struct Timer;

impl Clock for Timer {
    type Instant = u64;

    fn now(&self) -> u64 {
        black_box(0)
    }
}

impl Alarm for Timer {
    fn set(&self, time: Option<u64>) {
        black_box(time);
    }
}

static WAKE: WakeFlag = WakeFlag::new();
/// What the probes sleep on.
pub static SLEEP: CpuSignal<Timer> = CpuSignal::wfi(&WAKE, Timer);

/// What a window needs of it.
pub struct Board;

impl Bus for Board {
    fn now(&self) -> u64 {
        SLEEP.now()
    }

    fn random(&self, bytes: &mut [u8]) {
        black_box(bytes);
    }
}

/// A network on one window.
#[inline(always)]
#[allow(unsafe_code)]
pub fn window() -> WindowNetwork<'static, Board, 1> {
    static WINDOW: StaticCell<Window<Board>> = StaticCell::new();
    // SAFETY: no image is ever run.
    let window = WINDOW.init(unsafe { Window::new(black_box(core::ptr::null_mut()), black_box(0), Board) });
    WindowNetwork::new([window])
}

/// An endpoint's name that the compiler cannot see through.
#[inline(always)]
pub fn name() -> SocketAddr {
    black_box(SocketAddr::new(Ipv4Addr::UNSPECIFIED.into(), 0))
}

/// Makes each call for messages on an endpoint of any type, for ever.
#[macro_export]
macro_rules! use_all {
    ($endpoint:ident) => {
        loop {
            use core::hint::black_box as unknown;
            let request = unknown(ringfab::device::Request::new(ringfab::device::Addr::ANY));
            let _ = unknown($endpoint.receive(request, unknown(&mut [])));
            let _ = unknown($endpoint.send(request, unknown(&mut []), unknown(0)));
            let _ = unknown($endpoint.inject(request, unknown(&[])));
            unknown($endpoint.cancel(unknown(0)));
            unknown($endpoint.wait(&$crate::SLEEP, unknown(None)));
        }
    };
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    loop {
        core::hint::spin_loop();
    }
}
