//! A stand-in for a DMA engine: the second core moves the bytes, and interrupts the first when it has done.
#![allow(unsafe_code)]

use core::ptr::NonNull;

use ringfab::device::{Dma, DmaDirection, DmaLimits, DmaTransfer, Signal, TransferState};
use spin::Mutex;

use crate::{machine, pci, println};

/// The bus address of the host's memory. It lies above 4 GiB, as a real one may.
const BUS_START: u64 = 0x1_0000_0000;
/// What the engine moves between two looks at its registers.
const BURST: usize = 512;

struct Registers {
    from: usize,
    to: usize,
    left: usize,
    /// It stops, as if the bus had, once it has moved this many more bytes.
    allowance: Option<usize>,
}

static REGISTERS: Mutex<Registers> = Mutex::new(Registers { from: 0, to: 0, left: 0, allowance: None });

/// The engine. It reaches the device's RAM, and the second `ivshmem-plain` device as the host's memory.
pub struct DmaEngine {
    host: NonNull<[u8]>,
    has_failed: bool,
}

impl DmaEngine {
    /// Starts it on the second core, if the machine has the host's memory. Call it once.
    pub fn start() -> Option<Self> {
        let host = pci::host_memory()?;
        crate::start_second_core(run);
        Some(Self { host, has_failed: false })
    }

    /// Has the engine stall after this many more bytes, and print "stalled", until it is stopped.
    pub fn stall_after(bytes: usize) {
        REGISTERS.lock().allowance = Some(bytes);
    }
}

// SAFETY: the second core copies only while it holds the registers, and only what they name.
unsafe impl Dma for DmaEngine {
    fn limits(&self) -> DmaLimits {
        let mut limits = DmaLimits::DEFAULT;
        // An emulated core may get no time for long.
        (limits.longest, limits.timeout) = (32 << 10, 120_000_000_000);
        limits
    }

    unsafe fn start(&mut self, DmaTransfer { direction, local, host, len, .. }: DmaTransfer) {
        let offset = host.checked_sub(BUS_START).and_then(|offset| usize::try_from(offset).ok());
        let offset = offset.filter(|offset| offset.saturating_add(len) <= self.host.len());
        self.has_failed = offset.is_none();
        if let Some(offset) = offset {
            let (local, host) = (local as usize, self.host.as_ptr() as *mut u8 as usize + offset);
            let registers = &mut *REGISTERS.lock();
            (registers.from, registers.to) =
                if direction == DmaDirection::ToHost { (local, host) } else { (host, local) };
            registers.left = len;
        }
        machine::interrupt_core(if self.has_failed { 0 } else { 1 });
    }

    fn poll(&mut self) -> TransferState {
        match REGISTERS.try_lock() {
            _ if self.has_failed => TransferState::Failed,
            Some(registers) if registers.left == 0 => TransferState::Done,
            _ => TransferState::Running,
        }
    }

    fn stop(&mut self) {
        let registers = &mut *REGISTERS.lock();
        (registers.left, registers.allowance) = (0, None);
    }
}

fn run() {
    let signal = crate::signal();
    loop {
        signal.clear();
        while burst() {}
        // Only now, since the first core takes registers that are locked for those of a running engine.
        machine::interrupt_core(0);
        signal.sleep(None);
    }
}

/// Says whether there was anything to move.
fn burst() -> bool {
    let it = &mut *REGISTERS.lock();
    let len = it.left.min(BURST).min(it.allowance.unwrap_or(usize::MAX));
    for at in 0..len {
        // SAFETY: `start`'s caller has lent the one range, and the other lies in the host's memory. That is mapped as a
        // device, which takes no unaligned access.
        unsafe { ((it.to + at) as *mut u8).write_volatile(((it.from + at) as *const u8).read_volatile()) };
    }
    (it.from, it.to, it.left) = (it.from + len, it.to + len, it.left - len);
    it.allowance = it.allowance.map(|allowance| allowance - len);
    if len > 0 && it.allowance == Some(0) {
        println!("stalled");
    }
    len > 0
}
