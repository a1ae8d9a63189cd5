//! Regions, remote reads and writes, and atomics.
#![allow(unsafe_code)]

use ringfab_core::link::Network;
use ringfab_providers::{
    Access, Atomic, AtomicOp, Datatype, Operation, PostError, RegionConfig, RemoteRange, Segment, SetupError, Work,
};

use super::{Endpoint, Features, Loan, Refused, Region, Remote, Request};

impl Remote {
    fn range(self, len: usize) -> [RemoteRange; 1] {
        [RemoteRange { address: self.address, len, key: self.key }]
    }
}

impl<N: Network, const PEERS: usize, const OPERATIONS: usize, const CELLS: usize, F: Features, const OBJECTS: usize>
    Endpoint<N, PEERS, OPERATIONS, CELLS, F, OBJECTS>
{
    /// Opens `memory` to peers, who address it by offset, under `key` or else a random one. Returns the key.
    /// It needs [`Features::RMA`] or [`Features::ATOMICS`].
    ///
    /// # Errors
    /// If the key is in use, or `OBJECTS` regions are open.
    pub fn register(
        &mut self,
        memory: &'static mut [u8],
        access: Access,
        key: Option<u64>,
    ) -> Result<u64, Refused<SetupError>> {
        const { assert!(F::RMA || F::ATOMICS, "a region needs Features::RMA or Features::ATOMICS") };
        let Some(vacant) = self.regions.iter_mut().find(|region| region.is_none()) else {
            return Err(Refused { error: SetupError::NoResources, buffer: memory });
        };
        let mut config = RegionConfig::default();
        (config.access, config.key) = (access, key);
        let memory = Loan::new(memory);
        let Segment { start, len } = memory.segment();
        // SAFETY: the memory is on loan until `deregister`.
        match unsafe { self.engine.register(start, len, &config) } {
            Ok((id, key)) => Ok(vacant.insert(Region { key, id, memory }).key),
            // SAFETY: the engine keeps nothing of what it refuses.
            Err(error) => Err(Refused { error, buffer: unsafe { memory.end() } }),
        }
    }

    /// The memory of a region. Peers' operations are served only inside the endpoint's calls, so it holds still.
    /// If a DMA engine is moving a piece of it, this waits for that piece.
    /// Over verbs it is `None` if a link has failed during a transfer in it, until the next poll.
    pub fn region(&mut self, key: u64) -> Option<&mut [u8]> {
        let region = self.regions.iter_mut().flatten().find(|region| region.key == key)?;
        // SAFETY: the result borrows the endpoint, and with it the engine, and no transfer starts outside its calls.
        self.engine.hold_still(region.memory.segment()).then(|| unsafe { region.memory.bytes() })
    }

    /// Closes a region, and gives its memory back. Peers' operations on it then fail, but this first waits for those
    /// that a DMA engine has taken on.
    pub fn deregister(&mut self, key: u64) -> Option<&'static mut [u8]> {
        let at = self.regions.iter().position(|region| region.as_ref().is_some_and(|region| region.key == key))?;
        let id = self.regions[at].as_ref()?.id;
        while let Err(error) = self.engine.deregister(id) {
            // A transfer ends, or runs out of time, whatever the peer does.
            (N::MOVES_MEMORY && error == SetupError::InUse).then(|| self.work())?;
        }
        let region = self.regions[at].take()?;
        // SAFETY: the engine does not touch a closed region.
        Some(unsafe { region.memory.end() })
    }

    /// Writes the first `len` bytes of `buffer` to a peer's memory. It needs [`Features::RMA`].
    ///
    /// # Errors
    /// As for [`send`](Self::send).
    pub fn write(
        &mut self,
        request: Request,
        buffer: &'static mut [u8],
        len: usize,
        to: Remote,
    ) -> Result<(), Refused> {
        const { assert!(F::RMA, "a write needs Features::RMA") };
        // SAFETY: `lend` keeps the buffer until the operation has been reported.
        self.lend(request, buffer, len, |this, operation, bytes| unsafe {
            this.start(request, operation, Work::Write(&[bytes], &to.range(len)))
        })
    }

    /// Reads `len` bytes of a peer's memory into `buffer`. It needs [`Features::RMA`].
    ///
    /// # Errors
    /// As for [`send`](Self::send).
    pub fn read(&mut self, request: Request, buffer: &'static mut [u8], len: usize, at: Remote) -> Result<(), Refused> {
        const { assert!(F::RMA, "a read needs Features::RMA") };
        // SAFETY: as in `write`.
        self.lend(request, buffer, len, |this, operation, bytes| unsafe {
            this.start(request, operation, Work::Read(&[bytes], &at.range(len)))
        })
    }

    /// Applies an operation to `count` elements of a peer's memory. It needs [`Features::ATOMICS`].
    ///
    /// `buffer` holds the operands and then, for an operation that compares, the values to compare. The old values
    /// replace the operands, so the region must allow reading too.
    ///
    /// # Errors
    /// As for [`send`](Self::send), and [`PostError::Unsupported`] if the operation does not suit the type.
    pub fn atomic(
        &mut self,
        request: Request,
        (op, datatype): (AtomicOp, Datatype),
        buffer: &'static mut [u8],
        count: usize,
        at: Remote,
    ) -> Result<(), Refused> {
        const { assert!(F::ATOMICS, "an atomic operation needs Features::ATOMICS") };
        let len = count.saturating_mul(datatype.size());
        let used = len.saturating_mul(if op.compares() { 2 } else { 1 });
        self.lend(request, buffer, used, |this, operation, bytes| {
            let operands = &[Segment { start: bytes.start, len }];
            let compare = &[Segment { start: bytes.start.wrapping_add(len), len: used - len }];
            let atomic = Atomic { op, datatype, ranges: &at.range(len), operands, compare, results: Some(operands) };
            // SAFETY: as in `write`.
            unsafe { this.start(request, operation, Work::Atomic(atomic)) }
        })
    }

    /// # Safety
    /// The memory of `work` must be on loan.
    unsafe fn start(&mut self, request: Request, operation: &Operation, work: Work<'_>) -> Result<(), PostError> {
        // SAFETY: the caller's promise.
        unsafe {
            match request.trigger {
                None => self.engine.post(self.id, operation, work),
                Some(trigger) => self.defer(operation, work, trigger),
            }
        }
    }
}
