//! What the device does, on any network.
#![no_std]

pub mod offload;
pub mod pingpong;

use core::net::{Ipv4Addr, SocketAddrV4};

use ringfab::device::{Bus, Clock, DeviceNetwork, Endpoint, Features, Finished, Window};

/// The device's address. Over a window it is only a name.
pub const NAME: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(10, 0, 2, 15), 7000);

/// The bus to the host. QEMU's is coherent and has no doorbell, so the default barrier is all that it needs.
pub struct Pcie;

impl Bus for Pcie {
    fn now(&self) -> u64 {
        virt::now()
    }

    fn random(&self, bytes: &mut [u8]) {
        virt::random(bytes);
    }
}

/// The memory that is shared with the host. Call it once.
#[allow(unsafe_code)]
pub fn window() -> Window<Pcie> {
    let memory = virt::shared_memory().expect("QEMU needs an ivshmem-plain device");
    // SAFETY: the memory is the device's BAR, which nothing else in this program uses.
    unsafe { Window::new(memory.as_ptr().cast(), memory.len(), Pcie) }
}

/// How the device learns that the host has sent something.
#[derive(Clone, Copy)]
pub enum Wake {
    /// An interrupt ends its sleep.
    Interrupt,
    /// It has to look.
    Poll,
}

impl Wake {
    /// The next operation to end.
    pub fn next<N: DeviceNetwork, const P: usize, const O: usize, const C: usize, F: Features>(
        self,
        endpoint: &mut Endpoint<N, P, O, C, F>,
    ) -> Finished {
        let signal = virt::signal();
        // Look often while the host is busy, and every millisecond when it is not.
        let mut pause = 1_000;
        loop {
            let deadline = matches!(self, Self::Poll).then(|| signal.now() + pause);
            if let Some(finished) = endpoint.wait(&signal, deadline) {
                return finished;
            }
            pause = (pause + pause / 8).min(1_000_000);
        }
    }
}
