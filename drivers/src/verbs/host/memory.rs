//! The application's memory, as one link's transfers use it.
#![allow(unsafe_code)]

use std::collections::HashMap;
use std::sync::Arc;

use ringfab_core::log;

use crate::verbs::device::{Device, Registration};
use crate::verbs::domain::Domain;
use crate::verbs::link::Lease;
use crate::verbs::{Access, Remote, Segment};

pub(super) struct Memory {
    /// What the peer may read or write, by remote key.
    registrations: HashMap<u32, Registration>,
    device: Arc<dyn Device>,
    pub(super) domain: Arc<Domain>,
    has_warned: bool,
}

impl Memory {
    pub(super) fn new(device: &Arc<dyn Device>, domain: Arc<Domain>) -> Self {
        Self { registrations: HashMap::new(), device: Arc::clone(device), domain, has_warned: false }
    }

    /// # Safety
    /// As for [`Registration::new`].
    unsafe fn register(&mut self, start: *mut u8, len: usize, access: Access) -> Option<Registration> {
        // SAFETY: passed on to the caller.
        let result = unsafe { Registration::new(&self.device, start, len, access) };
        if let Err(error) = &result
            && !std::mem::replace(&mut self.has_warned, true)
        {
            log::warn!("verbs: {len} bytes are copied, not moved by the device: {error}");
        }
        result.ok()
    }

    /// # Safety
    /// The memory must stay valid while the lease lives.
    pub(super) unsafe fn lease(
        &mut self,
        start: *mut u8,
        len: usize,
        access: Access,
    ) -> Option<Lease<Arc<Registration>>> {
        let region = self.domain.regions.covering(&self.device, start, len);
        // SAFETY: the caller keeps the memory valid while the registration lives.
        let registration = region.or_else(|| unsafe { self.register(start, len, access) }.map(Arc::new))?;
        let Segment { address, key, .. } = registration.segment(start.expose_provenance() as u64, 0);
        Some(Lease { address, key, _hold: registration })
    }

    /// # Safety
    /// The memory must stay valid until it is concealed or this is dropped.
    pub(super) unsafe fn expose(&mut self, start: *mut u8, len: usize, access: Access) -> Option<Remote> {
        // SAFETY: the caller keeps the memory valid until the registration is dropped.
        let registration = unsafe { self.register(start, len, access) }?;
        let key = registration.remote_key();
        self.registrations.insert(key, registration);
        Some(Remote { address: start.addr() as u64, key })
    }

    pub(super) fn conceal(&mut self, key: u32) {
        self.registrations.remove(&key);
    }
}
