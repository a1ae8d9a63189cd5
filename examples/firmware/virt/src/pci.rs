//! Finds the memory that QEMU's `ivshmem-plain` device shares with the host.
#![allow(unsafe_code)]

use core::ptr::NonNull;

use crate::machine::{PCI_CONFIG, PCI_MEMORY};
use crate::register::Register;

const IVSHMEM: u32 = 0x1110_1af4;
const COMMAND: usize = 4;
const MEMORY_ENABLED: u32 = 2;
const REGISTER_BAR: usize = 0x10;
const MEMORY_BAR: usize = 0x18;

/// Maps the shared memory, if the machine has the device.
pub fn shared_memory() -> Option<NonNull<[u8]>> {
    map(0, PCI_MEMORY)
}

/// Maps the memory of a second such device, which stands for the host's own.
pub fn host_memory() -> Option<NonNull<[u8]>> {
    map(1, PCI_MEMORY + (64 << 20))
}

fn map(number: usize, start: u32) -> Option<NonNull<[u8]>> {
    // SAFETY: this is the machine's PCI configuration space, and the BARs are put where there is no RAM.
    let bus = unsafe { Register::at(PCI_CONFIG) };
    let device = (0..32).map(|slot| bus.offset(slot << 15)).filter(|device| device.read() == IVSHMEM).nth(number)?;
    let bar = device.offset(MEMORY_BAR);
    bar.write(u32::MAX);
    let len = (bar.read() & !0xf).wrapping_neg();
    bar.write(start);
    bar.offset(4).write(0);
    device.offset(REGISTER_BAR).write(start + len);
    device.offset(COMMAND).write(MEMORY_ENABLED);
    Some(NonNull::slice_from_raw_parts(NonNull::new(start as *mut u8)?, len as usize))
}
