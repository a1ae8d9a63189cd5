//! The application's memory, as one link's transfers use it.
#![allow(unsafe_code)]

use std::collections::HashMap;
use std::sync::Arc;

use ringfab_core::log;

use super::windows::{self, Windows};
use crate::verbs::device::{Device, Registration};
use crate::verbs::domain::Domain;
use crate::verbs::link::Lease;
use crate::verbs::regions::with_room_for_transfer;
use crate::verbs::{Access, Remote, Segment};

pub(super) struct Memory {
    /// What the peer may read or write, by remote key, and for how many operations.
    registrations: HashMap<u32, (Arc<Registration>, usize)>,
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
    unsafe fn register(&mut self, start: *mut u8, len: usize, access: Access) -> Option<Arc<Registration>> {
        // SAFETY: passed on to the caller.
        let result = with_room_for_transfer(|| unsafe { Registration::if_room(&self.device, start, len, access) });
        if let Err(error) = &result
            && !std::mem::replace(&mut self.has_warned, true)
        {
            log::warn!("verbs: {len} bytes are copied, not moved by the device: {error}");
        }
        result.ok().map(Arc::new)
    }

    /// # Safety
    /// The memory must stay valid while the lease lives.
    pub(super) unsafe fn lease(
        &mut self,
        start: *mut u8,
        len: usize,
        access: Access,
    ) -> Option<Lease<Arc<Registration>>> {
        let region = self.domain.regions.covering(&self.device, start, len, access);
        // SAFETY: the caller keeps the memory valid while the registration lives.
        let registration = region.or_else(|| unsafe { self.register(start, len, access) })?;
        let Segment { address, key, .. } = registration.segment(start.expose_provenance() as u64, 0);
        Some(Lease { address, key, _hold: registration })
    }

    /// Within a region, the key is a window's, or the whole region's on a device that has no windows. Otherwise it is
    /// that of a registration of just these bytes.
    ///
    /// # Safety
    /// The memory must stay valid until it is concealed or this is dropped.
    pub(super) unsafe fn expose(
        &mut self,
        windows: &mut Windows,
        start: *mut u8,
        len: usize,
        access: Access,
    ) -> Option<Remote> {
        let address = start.addr() as u64;
        let region = |need| self.domain.regions.covering(&self.device, start, len, need);
        let has_windows = self.device.has_windows();
        if has_windows
            && len <= windows::LONGEST
            && let Some(region) = region(if access == Access::RemoteWrite { Access::BindWrite } else { Access::Bind })
            // SAFETY: the region holds the memory, which the caller keeps valid.
            && let Some(key) = unsafe { windows.open(&self.device, region, (start, len), access) }
        {
            return Some(Remote { address, key });
        }
        let whole = if has_windows { None } else { region(access) };
        // SAFETY: the caller keeps the memory valid until the registration is dropped.
        let registration = whole.or_else(|| unsafe { self.register(start, len, access) })?;
        let key = registration.remote_key();
        self.registrations.entry(key).or_insert((registration, 0)).1 += 1;
        Some(Remote { address, key })
    }

    pub(super) fn conceal(&mut self, key: u32) {
        match self.registrations.get_mut(&key) {
            Some((_, users @ 2..)) => *users -= 1,
            _ => drop(self.registrations.remove(&key)),
        }
    }
}
