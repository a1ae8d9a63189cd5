//! A DMA engine in software that moves only when it is told to, behind a cache and an IOMMU.

use std::cell::Cell;
use std::collections::HashMap;
use std::ops::Range;
use std::ptr::with_exposed_provenance_mut;
use std::sync::{Arc, Mutex, MutexGuard};

use memmap2::MmapRaw;
use ringfab::device::{Bus, Dma, DmaDirection, DmaLimits, DmaTransfer, TransferState};
use ringfab::{DmaMapper, DmaMapping, DmaMemory};

/// Where the device finds the host's memory.
pub const BUS: u64 = 0x7_0000_0000;
pub const LINE: usize = 64;

thread_local! {
    pub static NOW: Cell<u64> = const { Cell::new(0) };
}

pub struct Pcie;

impl Bus for Pcie {
    fn now(&self) -> u64 {
        NOW.get()
    }

    /// As poor as can be, so that a restart repeats its session where it may.
    fn random(&self, bytes: &mut [u8]) {
        bytes.fill(7);
    }
}

struct Running {
    direction: DmaDirection,
    local: usize,
    host: u64,
    left: usize,
}

pub struct Hardware {
    pub limits: DmaLimits,
    host: MmapRaw,
    /// The device's RAM as the engine sees it. What the processor sees stands for a cache that holds every line.
    ram: HashMap<usize, [u8; LINE]>,
    running: Option<Running>,
    pub has_failed: bool,
    pub is_interrupting: bool,
    /// The bytes that it moves, and the nanoseconds that pass, at each poll.
    pub pace: (usize, u64),
    pub moved: usize,
    pub mapped: Vec<Range<u64>>,
    revoked: Vec<Range<u64>>,
    /// Accesses to host memory that had been given back.
    pub strays: usize,
}

impl Hardware {
    pub fn is_running(&self) -> bool {
        self.running.is_some()
    }

    pub fn run(&mut self, most: usize) {
        for _ in 0..most {
            let Some(it) = self.running.as_mut().filter(|_| !self.has_failed) else { return };
            if !self.mapped.iter().any(|range| range.contains(&it.host)) {
                self.strays += usize::from(!self.revoked.iter().any(|range| range.contains(&it.host)));
            }
            let ram = &mut self.ram.entry(it.local / LINE).or_insert([0xee; LINE])[it.local % LINE];
            assert!(it.host - BUS < self.host.len() as u64);
            // SAFETY: the byte lies in the mapping.
            unsafe {
                let host = self.host.as_mut_ptr().add((it.host - BUS) as usize);
                if it.direction == DmaDirection::ToHost { host.write(*ram) } else { *ram = host.read() }
            }
            (it.local, it.host, it.left, self.moved) = (it.local + 1, it.host + 1, it.left - 1, self.moved + 1);
            self.is_interrupting = self.running.take_if(|it| it.left == 0).is_some();
        }
    }
}

#[derive(Clone)]
pub struct Engine(Arc<Mutex<Hardware>>);

impl Engine {
    pub fn new(host: MmapRaw) -> Self {
        let mut limits = DmaLimits::DEFAULT;
        (limits.longest, limits.cache_line) = (3000, LINE);
        Self(Arc::new(Mutex::new(Hardware {
            limits,
            host,
            ram: HashMap::new(),
            running: None,
            has_failed: false,
            is_interrupting: false,
            pace: (usize::MAX, 0),
            moved: 0,
            mapped: Vec::new(),
            revoked: Vec::new(),
            strays: 0,
        })))
    }

    pub fn get(&self) -> MutexGuard<'_, Hardware> {
        self.0.lock().unwrap()
    }
}

fn lines(start: *const u8, len: usize) -> impl Iterator<Item = (usize, *mut [u8; LINE])> {
    let start = start.expose_provenance();
    (start / LINE..(start + len).div_ceil(LINE)).map(|line| (line, with_exposed_provenance_mut(line * LINE)))
}

// SAFETY: it moves only the bytes of its transfer, while it has one. The tests' buffers lie in whole lines.
unsafe impl Dma for Engine {
    fn limits(&self) -> DmaLimits {
        self.get().limits
    }

    unsafe fn start(&mut self, DmaTransfer { direction, local, host, len, .. }: DmaTransfer) {
        let (mut it, local) = (self.get(), local.expose_provenance());
        assert!(!it.is_running() && (1..=it.limits.longest).contains(&len));
        assert!((local | len | host as usize).is_multiple_of(it.limits.alignment));
        it.running = Some(Running { direction, local, host, left: len });
    }

    fn poll(&mut self) -> TransferState {
        let mut it = self.get();
        let (bytes, nanoseconds) = it.pace;
        it.run(bytes);
        NOW.set(NOW.get() + nanoseconds);
        it.is_interrupting = false;
        match it.is_running() {
            _ if it.has_failed => TransferState::Failed,
            true => TransferState::Running,
            false => TransferState::Done,
        }
    }

    fn stop(&mut self) {
        let mut it = self.get();
        (it.running, it.has_failed) = (None, false);
    }

    fn clean(&mut self, start: *const u8, len: usize) {
        // SAFETY: see above.
        self.get().ram.extend(lines(start, len).map(|(line, cached)| (line, unsafe { cached.read() })));
    }

    fn invalidate(&mut self, start: *const u8, len: usize) {
        let it = self.get();
        // SAFETY: see above.
        lines(start, len).for_each(|(line, cached)| unsafe { cached.write(it.ram[&line]) });
    }
}

/// The host's memory, with a record of what is mapped.
pub struct Recorded {
    pub memory: DmaMemory,
    pub engine: Engine,
    pub can_revoke: bool,
}

impl Recorded {
    fn end(&self, mapping: DmaMapping) -> Range<u64> {
        let (mut it, range) = (self.engine.get(), mapping.address..mapping.address + mapping.len as u64);
        let at = it.mapped.iter().position(|other| *other == range);
        it.strays += usize::from(at.is_none());
        at.map(|at| it.mapped.swap_remove(at)).unwrap_or(range)
    }
}

// SAFETY: the addresses are those of `DmaMemory`.
unsafe impl DmaMapper for Recorded {
    fn ranges(&self) -> Vec<Range<u64>> {
        self.memory.ranges()
    }

    fn map(&self, start: *mut u8, len: usize, direction: DmaDirection) -> Option<u64> {
        self.memory.map(start, len, direction).inspect(|&at| self.engine.get().mapped.push(at..at + len as u64))
    }

    fn unmap(&self, mapping: DmaMapping) {
        let range = self.end(mapping);
        let it = &mut *self.engine.get();
        let is_in_use = it.running.as_ref().is_some_and(|running| range.contains(&running.host));
        it.strays += usize::from(is_in_use && !it.mapped.contains(&range));
    }

    fn revoke(&self, mapping: DmaMapping) -> bool {
        let is_revoked = self.can_revoke && self.memory.revoke(mapping);
        if is_revoked {
            let range = self.end(mapping);
            self.engine.get().revoked.push(range);
        }
        is_revoked
    }

    fn resume(&self) {
        let mut it = self.engine.get();
        it.strays += usize::from(it.is_running());
        it.revoked.clear();
        self.memory.resume();
    }
}
