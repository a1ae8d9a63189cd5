//! Memory that peers may read and write.
#![allow(unsafe_code)]

use std::sync::{Arc, Mutex};

use ringfab_core::unwinding::finish_or_abort;
use ringfab_providers::{RegionId, SetupError};

use super::lock::hold;
use super::{Access, Counter, Domain, Error, RegionConfig, ThreadSafe, Threading};

/// Registered memory. Once its last handle is dropped, nothing reads or writes it for a peer.
#[derive(Clone)]
pub struct Region<T: Threading = ThreadSafe>(Arc<Open<T>>);

struct Open<T: Threading> {
    domain: Domain<T>,
    id: RegionId,
    key: u64,
    /// An address and not a pointer: it only names the registration.
    start: usize,
    len: usize,
    counters: Mutex<Vec<Counter<T>>>,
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
        if len > isize::MAX as usize || start.addr().checked_add(len).is_none() || (start.is_null() && len > 0) {
            return Err(Error::Invalid("the region does not lie in the address space"));
        }
        let mut inside = self.shared.enter();
        // SAFETY: the caller keeps the memory valid until `Open::drop` has deregistered it.
        let (id, key) = unsafe { inside.engine.register(start, len, config) }?;
        // SAFETY: as above.
        unsafe { inside.engine.network_mut().register_region(start, len) };
        let start = start.expose_provenance();
        Ok(Region(Arc::new(Open { domain: self.clone(), id, key, start, len, counters: Mutex::default() })))
    }
}

impl<T: Threading> Region<T> {
    /// The key that peers must present.
    pub fn key(&self) -> u64 {
        self.0.key
    }

    /// Has `counter` count the peers' accesses of these kinds.
    ///
    /// # Errors
    /// If the counter belongs to another domain.
    pub fn bind_counter(&self, access: Access, counter: &Counter<T>) -> Result<(), Error> {
        let Open { domain, id, counters, .. } = &*self.0;
        let counter_id = counter.id_in(domain)?;
        domain.shared.enter().engine.bind_region(*id, access, counter_id)?;
        hold(counters).push(counter.clone());
        Ok(())
    }
}

/// It leaves out the key, which is a secret.
impl<T: Threading> std::fmt::Debug for Region<T> {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_struct("Region").field("domain", &self.0.domain).field("len", &self.0.len).finish_non_exhaustive()
    }
}

impl<T: Threading> Drop for Open<T> {
    fn drop(&mut self) {
        finish_or_abort(|| self.deregister());
    }
}

impl<T: Threading> Open<T> {
    fn deregister(&self) {
        let shared = &self.domain.shared;
        // A device finishes or fails a transfer by itself, whatever the peer's program does.
        while shared.enter().engine.deregister(self.id) == Err(SetupError::InUse) {
            shared.progress();
            std::thread::yield_now();
        }
        let start = std::ptr::with_exposed_provenance_mut(self.start);
        shared.enter().engine.network_mut().deregister_region(start, self.len);
    }
}
