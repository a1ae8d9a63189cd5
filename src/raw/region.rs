//! Memory that peers may read and write.
#![allow(unsafe_code)]

use std::ptr::NonNull;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ringfab_core::unwinding::finish_or_abort;
use ringfab_drivers::SharedMemory;
use ringfab_providers::{RegionId, SetupError};

use super::lock::hold;
use super::{Access, Counter, Domain, Error, RegionConfig, ThreadSafe, Threading, mapped};

/// Registered memory. Once its last handle is dropped, nothing reads or writes it for a peer.
#[derive(Clone)]
pub struct Region<T: Threading = ThreadSafe>(Arc<Open<T>>);

struct Open<T: Threading> {
    domain: Domain<T>,
    id: RegionId,
    key: u64,
    /// The start and length that the devices know it by; `None` for all of memory.
    extent: Option<(usize, usize)>,
    counters: Mutex<Vec<Counter<T>>>,
    /// The memory, if the domain allocated it.
    shared: Option<Arc<SharedMemory>>,
}

impl<T: Threading> Domain<T> {
    /// Opens `len` bytes from `start` to the peers of the domain's endpoints, and to its devices.
    ///
    /// # Safety
    /// The memory must stay valid, and writable if peers may write it, until the region is closed.
    /// Progress on any thread may access it, and so may a device, so no reference to it may exist.
    ///
    /// # Errors
    /// [`Error::KeyInUse`], or if there is no memory left.
    pub unsafe fn register(&self, start: *mut u8, len: usize, config: &RegionConfig) -> Result<Region<T>, Error> {
        // SAFETY: the caller's promise.
        unsafe { self.open_region((start, len), config, None) }
    }

    /// Allocates `len` zeroed bytes, aligned to a page, and opens them as [`register`](Self::register) does. They last
    /// as long as the region, at its [`start`](Region::start).
    ///
    /// A peer that has a shared-memory link maps the region at its first access. From then on it reads, writes and
    /// does atomics with its own instructions, at any time and with no progress here. Whatever a mapping could not
    /// keep the meaning of goes by frames; see [`Domain::allocate`](crate::Domain::allocate) of the safe API.
    ///
    /// # Errors
    /// [`Error::KeyInUse`], or if there is no descriptor or memory left.
    pub fn allocate(&self, len: usize, config: &RegionConfig) -> Result<Region<T>, Error> {
        self.register_shared(Arc::new(SharedMemory::new(len)?), config)
    }

    pub(crate) fn register_shared(&self, memory: Arc<SharedMemory>, config: &RegionConfig) -> Result<Region<T>, Error> {
        // SAFETY: the region keeps the memory, and hands out no reference to it.
        unsafe { self.open_region((memory.start().as_ptr(), memory.size()), config, Some(memory)) }
    }

    /// # Safety
    /// As for [`register`](Self::register).
    unsafe fn open_region(
        &self,
        (start, len): (*mut u8, usize),
        config: &RegionConfig,
        shared: Option<Arc<SharedMemory>>,
    ) -> Result<Region<T>, Error> {
        if len > isize::MAX as usize || start.addr().checked_add(len).is_none() || (start.is_null() && len > 0) {
            return Err(Error::Invalid("the region does not lie in the address space"));
        }
        let mut inside = self.shared.enter();
        // SAFETY: the caller keeps the memory valid until `Open::drop` has deregistered it.
        let (id, key) = unsafe { inside.engine.register(start, len, config) }?;
        // SAFETY: as above.
        unsafe { inside.engine.network_mut().register_region(start, len) };
        // A mapping cannot be kept from being read.
        let readable = shared.as_ref().filter(|_| config.access.contains(Access::READ));
        if let Some(token) = readable.and_then(|memory| memory.open(config.access.contains(Access::WRITE))) {
            inside.engine.share_region(id, token);
        }
        Ok(self.region_of(id, key, Some((start.expose_provenance(), len)), shared))
    }

    /// Opens all of the process's memory, now and to come, to the peers of the domain's endpoints. They name a byte by
    /// its address, whatever the base in `config`. Each access costs a system call, and one that finds its range
    /// unmapped or, from Linux 5.14 on, protected fails with [`Fault::BadRange`](super::Fault::BadRange).
    ///
    /// # Safety
    /// Whoever has the key must name only memory that could be given to [`register`](Self::register) for as long as
    /// that access lasts, or that is not mapped.
    ///
    /// # Errors
    /// As for `register`.
    pub unsafe fn register_all(&self, config: &RegionConfig) -> Result<Region<T>, Error> {
        // SAFETY: the caller makes the same promise. A device is given the range of each transfer by itself.
        let (id, key) = unsafe { self.shared.enter().engine.register_all(mapped::allows, config) }?;
        Ok(self.region_of(id, key, None, None))
    }

    fn region_of(
        &self,
        id: RegionId,
        key: u64,
        extent: Option<(usize, usize)>,
        shared: Option<Arc<SharedMemory>>,
    ) -> Region<T> {
        Region(Arc::new(Open { domain: self.clone(), id, key, extent, counters: Mutex::default(), shared }))
    }
}

impl<T: Threading> Region<T> {
    /// The key that peers must present.
    pub fn key(&self) -> u64 {
        self.0.key
    }

    /// The first byte of a region that the domain has [allocated](Domain::allocate). Peers may use the memory at any
    /// time, so no reference to it may exist, except to atomics.
    pub fn start(&self) -> Option<NonNull<u8>> {
        self.shared().map(SharedMemory::start)
    }

    pub(crate) fn shared(&self) -> Option<&SharedMemory> {
        self.0.shared.as_deref()
    }

    /// Has peers' new requests wait until [`let_in`](Self::let_in), and says whether the earlier ones are over.
    pub(crate) fn hold_off(&self) -> bool {
        self.0.domain.shared.enter().engine.hold_off(self.0.id)
    }

    pub(crate) fn let_in(&self) {
        self.0.domain.shared.enter().engine.let_in(self.0.id);
        self.shared().inspect(|memory| memory.release());
    }

    /// Has `counter` count the peers' accesses of these kinds. An atomic operation that fetches, and is not a
    /// plain read, is of both kinds; a counter of both counts it once.
    ///
    /// # Errors
    /// If the counter belongs to another domain.
    pub fn bind_counter(&self, access: Access, counter: &Counter<T>) -> Result<(), Error> {
        let Open { domain, id, counters, .. } = &*self.0;
        let counter_id = counter.id_in(domain)?;
        domain.shared.enter().engine.bind_region(*id, access, counter_id)?;
        // Only frames can be counted.
        self.shared().inspect(|memory| memory.withdraw());
        hold(counters).push(counter.clone());
        Ok(())
    }
}

/// It leaves out the key, which is a secret.
impl<T: Threading> std::fmt::Debug for Region<T> {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let len = self.0.extent.map_or(usize::MAX, |(_, len)| len);
        out.debug_struct("Region").field("domain", &self.0.domain).field("len", &len).finish_non_exhaustive()
    }
}

impl<T: Threading> Drop for Open<T> {
    fn drop(&mut self) {
        finish_or_abort(|| self.deregister());
    }
}

impl<T: Threading> Open<T> {
    fn deregister(&self) {
        self.shared.as_ref().inspect(|memory| _ = memory.close(Duration::ZERO));
        let shared = &self.domain.shared;
        // A device finishes or fails a transfer by itself, whatever the peer's program does.
        while shared.enter().engine.deregister(self.id) == Err(SetupError::InUse) {
            shared.progress();
            std::thread::yield_now();
        }
        if let Some((start, len)) = self.extent {
            shared.enter().engine.network_mut().deregister_region(std::ptr::with_exposed_provenance_mut(start), len);
        }
    }
}
