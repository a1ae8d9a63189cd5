//! Finds virtio devices, gives them memory for their queues, and draws entropy from one.
#![allow(unsafe_code)]

use core::ptr::NonNull;
use core::sync::atomic::{AtomicUsize, Ordering};

use spin::{LazyLock, Mutex};
use virtio_drivers::device::rng::VirtIORng;
use virtio_drivers::transport::DeviceType;
use virtio_drivers::transport::mmio::MmioTransport;
use virtio_drivers::{BufferDirection, Hal, PAGE_SIZE, PhysAddr};

use crate::machine::{VIRTIO_SLOTS, VIRTIO_START, VIRTIO_STRIDE};
use crate::register::Register;

const QUEUE_PAGES: usize = 8;

#[repr(align(4096))]
struct Pages([[u8; PAGE_SIZE]; QUEUE_PAGES]);

static mut PAGES: Pages = Pages([[0; PAGE_SIZE]; QUEUE_PAGES]);
// Relaxed will do for both: they hand out what is not yet used, and publish nothing.
static PAGES_TAKEN: AtomicUsize = AtomicUsize::new(0);
static SLOTS_TAKEN: AtomicUsize = AtomicUsize::new(0);

/// Devices see memory at the CPU's addresses, and coherently.
pub struct Identity;

// SAFETY: each zeroed, aligned page is handed out once, and addresses are not translated.
unsafe impl Hal for Identity {
    fn dma_alloc(pages: usize, _: BufferDirection) -> (PhysAddr, NonNull<u8>) {
        let first = PAGES_TAKEN.fetch_add(pages, Ordering::Relaxed);
        assert!(first + pages <= QUEUE_PAGES, "raise QUEUE_PAGES");
        // SAFETY: the page lies inside the static.
        let start = unsafe { NonNull::new_unchecked((&raw mut PAGES.0[first]).cast::<u8>()) };
        (start.as_ptr() as PhysAddr, start)
    }

    unsafe fn dma_dealloc(_: PhysAddr, _: NonNull<u8>, _: usize) -> i32 {
        0
    }

    unsafe fn mmio_phys_to_virt(address: PhysAddr, _: usize) -> NonNull<u8> {
        NonNull::new(address as *mut u8).expect("no device is at address 0")
    }

    unsafe fn share(buffer: NonNull<[u8]>, _: BufferDirection) -> PhysAddr {
        buffer.as_ptr().cast::<u8>() as PhysAddr
    }

    unsafe fn unshare(_: PhysAddr, _: NonNull<[u8]>, _: BufferDirection) {}
}

/// Takes a device of this kind that nobody has yet, and names its slot.
pub fn take(kind: DeviceType) -> Option<(usize, MmioTransport<'static>)> {
    let address = |slot| VIRTIO_START + slot * VIRTIO_STRIDE;
    // SAFETY: each slot has a device ID here. Opening a transport to ask would reset the device afterwards.
    let is_kind = |slot| unsafe { Register::at(address(slot)) }.offset(8).read() == kind as u32;
    let claim = |slot: usize| SLOTS_TAKEN.fetch_or(1 << slot, Ordering::Relaxed) & 1 << slot == 0;
    let slot = (0..VIRTIO_SLOTS).find(|&slot| is_kind(slot) && claim(slot))?;
    // SAFETY: the slot is a virtio device's registers, and is now ours alone.
    let transport = unsafe { MmioTransport::new(NonNull::new(address(slot) as *mut _)?, VIRTIO_STRIDE) };
    Some((slot, transport.ok()?))
}

/// Fills `bytes` from the machine's entropy source.
///
/// # Panics
/// If QEMU was not given `-device virtio-rng-device`.
pub fn random(mut bytes: &mut [u8]) {
    static SOURCE: LazyLock<Mutex<VirtIORng<Identity, MmioTransport<'static>>>> = LazyLock::new(|| {
        let (_, transport) = take(DeviceType::EntropySource).expect("QEMU needs -device virtio-rng-device");
        Mutex::new(VirtIORng::new(transport).expect("the entropy source starts"))
    });
    while !bytes.is_empty() {
        let filled = SOURCE.lock().request_entropy(bytes).expect("the entropy source answers");
        bytes = &mut bytes[filled..];
    }
}
