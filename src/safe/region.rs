//! Memory that peers may read and write.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use ringfab_drivers::SharedMemory;

use super::payload::{Block, Held, Part};
use super::racy::Racy;
use super::{Buffer, Counter, Domain, Failed, Owner, Payload, Remote};
use crate::{Access, SetupError, ThreadSafe, Threading, raw};

const OUTSIDE: SetupError = SetupError::Invalid("the range lies outside the region");
pub(super) const READ_ONLY: SetupError = SetupError::Invalid("the region's memory is read-only");
/// How long the owner waits for a local peer that is in the middle of an access through its mapping.
pub(super) const PATIENCE: Duration = Duration::from_secs(1);

/// A buffer that the peers of a domain's endpoints may read, write and change with atomics.
///
/// Peers act at any time, so its owner reaches its bytes by copying in and out, as [`atomics`](Self::atomics), under a
/// [`lock`](Self::lock), or by letting an operation use a [`span`](Self::span). After it is closed or dropped, no peer reaches it.
///
/// ```
/// use std::time::Duration;
/// use ringfab::{Access, Buffer, Domain};
///
/// let domain = Domain::open()?;
/// let endpoint = domain.endpoint().bind(([127, 0, 0, 1], 0)).open()?;
/// let region = domain.region(Buffer::from("hello, world")).access(Access::WRITE).register()?;
///
/// let myself = endpoint.insert(endpoint.name())?;
/// endpoint.write(myself, region.remote().offset(7), "there").wait(Duration::from_secs(30))?;
/// assert_eq!(&region.close()[..], b"hello, there");
/// # Ok::<(), ringfab::Error>(())
/// ```
#[derive(Debug)]
pub struct Region<T: Threading = ThreadSafe> {
    /// Declared before `block`, so that the registration ends before the memory does.
    pub(super) raw: raw::Region<T>,
    pub(super) block: Arc<Block>,
    pub(super) domain: Domain<T>,
    base: u64,
}

/// Chooses how a buffer is opened to peers.
#[derive(Debug)]
#[must_use]
pub struct RegionBuilder<T: Threading = ThreadSafe> {
    domain: Domain<T>,
    memory: Buffer,
    /// What lies behind `memory`, if the domain allocated it.
    shared: Option<Arc<SharedMemory>>,
    config: raw::RegionConfig,
    has_virtual_addresses: bool,
    counter: Option<Counter<T>>,
}

impl<T: Threading> Domain<T> {
    /// Starts to make a region of `memory`. By default peers may do nothing to it.
    pub fn region(&self, memory: Buffer) -> RegionBuilder<T> {
        let config = raw::RegionConfig::default();
        RegionBuilder {
            domain: self.clone(),
            memory,
            shared: None,
            config,
            has_virtual_addresses: false,
            counter: None,
        }
    }

    /// Starts to make a region of `len` zeroed bytes, aligned to a page, that peers on this host can map.
    ///
    /// Peers use it by the same calls as any region. One that has a shared-memory link maps it at its first access,
    /// which needs progress here. From then on its reads, writes and atomics are its own instructions, end within the
    /// post, and need nothing of this process. All peers' atomics on one element are atomic together.
    ///
    /// An operation still goes by frames, and needs progress here:
    /// - behind one that has not ended, or a message that this side has not taken in;
    /// - if a counter of the region, or the endpoint's of remote reads or writes, has to count it;
    /// - if it carries remote data, is triggered, or has several segments or ranges;
    /// - if it is an atomic on elements of 16 bytes, or on unaligned ones;
    /// - if peers may write the region but not read it, and while it is [locked](Region::lock).
    ///
    /// ```
    /// use std::sync::atomic::{AtomicU64, Ordering};
    /// use ringfab::{Access, Domain};
    ///
    /// let tickets = Domain::open()?.allocate(8)?.access(Access::READ | Access::WRITE).register()?;
    /// assert_eq!(tickets.atomics::<AtomicU64>()?[0].fetch_add(1, Ordering::Relaxed), 0);
    /// # Ok::<(), ringfab::Error>(())
    /// ```
    ///
    /// # Errors
    /// If there is no descriptor or address space for it.
    pub fn allocate(&self, len: usize) -> Result<RegionBuilder<T>, SetupError> {
        let shared = Arc::new(SharedMemory::new(len)?);
        Ok(RegionBuilder { shared: Some(shared.clone()), ..self.region(Buffer::from_owner(Allocated(shared))) })
    }
}

/// Its buffer is the only way to the bytes until a region is made of it, and is never handed out after that.
struct Allocated(Arc<SharedMemory>);

impl Owner for Allocated {
    fn bytes(&self) -> &[u8] {
        // SAFETY: the bytes are mapped and initialised, and no peer has them when a buffer asks.
        unsafe { std::slice::from_raw_parts(self.0.start().as_ptr(), self.0.size()) }
    }

    fn bytes_mut(&mut self) -> Option<&mut [u8]> {
        // SAFETY: as above.
        Some(unsafe { std::slice::from_raw_parts_mut(self.0.start().as_ptr(), self.0.size()) })
    }
}

impl<T: Threading> RegionBuilder<T> {
    /// What peers may do. An atomic operation that changes and fetches needs both rights.
    pub fn access(mut self, access: Access) -> Self {
        self.config.access = access;
        self
    }

    /// The key that peers must present, in place of a random one.
    pub fn key(mut self, key: u64) -> Self {
        self.config.key = Some(key);
        self
    }

    /// Has peers name its bytes by their virtual addresses, in place of offsets from 0.
    pub fn virtual_addresses(self) -> Self {
        Self { has_virtual_addresses: true, ..self }
    }

    /// Has `counter` count peers' writes to it, once their data is in place.
    pub fn counter(self, counter: &Counter<T>) -> Self {
        Self { counter: Some(counter.clone()), ..self }
    }

    /// Opens the region.
    ///
    /// # Errors
    /// If the key is in use, the counter belongs to another domain, the buffer is chained, or peers would get to write
    /// a read-only [owner](crate::Owner).
    pub fn register(self) -> Result<Region<T>, Failed<SetupError>> {
        let Self { domain, memory, shared, mut config, has_virtual_addresses, counter } = self;
        if memory.is_chained() {
            return Err(Failed::new(SetupError::Invalid("a region is one segment"), memory));
        }
        if config.access.contains(Access::WRITE) && !memory.is_writable(1) {
            return Err(Failed::new(READ_ONLY, memory));
        }
        let len = memory.len();
        let block = Block::new(memory, len);
        config.base = if has_virtual_addresses { block.start().addr() as u64 } else { 0 };
        let is_allocated = shared.is_some();
        let registered = match shared {
            Some(shared) => domain.raw.register_shared(shared, &config),
            // SAFETY: the block outlives the registration, and makes no reference to a region's bytes.
            None => unsafe { domain.raw.register(block.start(), len, &config) },
        };
        let registered = registered.and_then(|raw| {
            counter.map_or(Ok(()), |counter| raw.bind_counter(Access::WRITE, &counter.raw)).map(|()| raw)
        });
        match registered {
            Ok(raw) => Ok(Region { raw, block, domain, base: config.base }),
            Err(error) if is_allocated => Err(Failed::new(error, Buffer::new())),
            Err(error) => Err(Failed::new(error, Block::unwrap(block).unwrap_or_default())),
        }
    }
}

impl<T: Threading> Region<T> {
    /// How peers name its first byte. Whoever has this can do what the region's access allows.
    pub fn remote(&self) -> Remote {
        Remote::new(self.raw.key(), self.base)
    }

    /// How many bytes it has.
    pub fn len(&self) -> usize {
        self.block.len()
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Copies out the bytes from `offset` on. Of a peer's write that has not ended, any part may show.
    ///
    /// # Errors
    /// If they do not lie inside.
    pub fn read(&self, offset: usize, into: &mut [u8]) -> Result<(), SetupError> {
        copy_out(&self.domain, &self.block, offset, into)
    }

    /// Copies `bytes` in at `offset`.
    ///
    /// # Errors
    /// If they do not lie inside, or the memory is read-only.
    pub fn write(&self, offset: usize, bytes: &[u8]) -> Result<(), SetupError> {
        self.block.is_writable().then_some(()).ok_or(READ_ONLY)?;
        let start = self.block.locate(offset, bytes.len()).ok_or(OUTSIDE)?;
        // SAFETY: the range lies inside, and this process touches a region only under its domain's lock, or atomically.
        self.domain.raw.locked(|| unsafe { Racy::new(start, bytes.len()) }.store(bytes));
        Ok(())
    }

    /// Part of the region, to stand in for a buffer in an operation of the same domain. A triggered
    /// operation reads it when it starts, so it can pass on what peers have written.
    ///
    /// # Errors
    /// If the range does not lie inside.
    pub fn span(&self, range: Range<usize>) -> Result<Payload, SetupError> {
        if range.start > range.end || range.end > self.len() {
            return Err(OUTSIDE);
        }
        Ok(Payload(Held::Span(self.block.clone()), Some(Part { range, domain: self.domain.scope })))
    }

    /// Ends the peers' access, and returns the buffer; a copy of it, if a span is still alive or the domain
    /// [allocated](Domain::allocate) it. A local peer that is in the middle of an access is given a second to end it.
    /// After that its operation fails, and the copy may show any part of it. Copying touches every page, so drop a large
    /// allocated region whose bytes you do not need.
    pub fn close(self) -> Buffer {
        let Self { raw, block, domain, .. } = self;
        let is_allocated = raw.shared().inspect(|memory| _ = memory.close(PATIENCE)).is_some();
        drop(raw);
        // Only a region makes spans, so a count of one stays so.
        if !is_allocated && Arc::strong_count(&block) == 1 {
            return Block::unwrap(block).unwrap_or_default();
        }
        let mut copy = Buffer::zeroed(block.len());
        copy_out(&domain, &block, 0, &mut copy).map(|()| copy).unwrap_or_default()
    }
}

fn copy_out<T: Threading>(domain: &Domain<T>, block: &Block, offset: usize, into: &mut [u8]) -> Result<(), SetupError> {
    let start = block.locate(offset, into.len()).ok_or(OUTSIDE)?;
    if !block.is_writable() {
        // SAFETY: nothing writes read-only memory.
        into.copy_from_slice(unsafe { block.finished_part(start.addr(), into.len()) });
        return Ok(());
    }
    // SAFETY: the range lies inside, and this process touches a region only under its domain's lock, or atomically.
    domain.raw.locked(|| unsafe { Racy::new(start, into.len()) }.load(into));
    Ok(())
}
