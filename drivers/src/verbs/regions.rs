//! Memory that the application will use often. It is registered at its first transfer, for local access only.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use ringfab_core::log;

use super::device::{Access, Device, Registration};
use crate::os::lock;

/// How many of the regions that start at or below a buffer are tried. More matter only if many overlap.
const CANDIDATES: usize = 8;

#[derive(Default)]
struct Region {
    /// How often it was added.
    count: usize,
    /// One for each device that has used it.
    registrations: Vec<Arc<Registration>>,
    /// It is read-only, or too large to lock.
    was_refused: bool,
}

/// By start and length.
#[derive(Default)]
pub(crate) struct Regions(Mutex<BTreeMap<(usize, usize), Region>>);

impl Regions {
    /// # Safety
    /// The memory must stay mapped until it is removed, or no transfer will start any more.
    pub(crate) unsafe fn add(&self, start: *mut u8, len: usize) {
        lock(&self.0).entry((start.expose_provenance(), len)).or_default().count += 1;
    }

    /// A transfer that is under way keeps its registration until it ends.
    pub(crate) fn remove(&self, start: *mut u8, len: usize) {
        let (mut regions, key) = (lock(&self.0), (start.addr(), len));
        match regions.get_mut(&key) {
            Some(region) if region.count > 1 => region.count -= 1,
            _ => drop(regions.remove(&key)),
        }
    }

    /// Lets go of a device that is lost.
    pub(super) fn forget(&self, device: &Arc<dyn Device>) {
        for region in lock(&self.0).values_mut() {
            region.registrations.retain(|registration| !registration.is_on(device));
        }
    }

    /// The registration on `device` of a region that holds the whole buffer.
    pub(super) fn covering(&self, device: &Arc<dyn Device>, buffer: *mut u8, len: usize) -> Option<Arc<Registration>> {
        let (mut regions, end) = (lock(&self.0), buffer.addr().checked_add(len)?);
        let mut below = regions.range_mut(..=(buffer.addr(), usize::MAX)).rev().take(CANDIDATES);
        let (&(start, len), region) =
            below.find(|((start, len), region)| end - start <= *len && !region.was_refused)?;
        if let Some(registration) = region.registrations.iter().find(|registration| registration.is_on(device)) {
            return Some(Arc::clone(registration));
        }
        // SAFETY: the memory is mapped while it is listed, and no peer can use a local registration.
        match unsafe {
            Registration::new(device, std::ptr::with_exposed_provenance_mut(start), len, Access::LocalWrite)
        } {
            Ok(registration) => Some(Arc::clone(region.registrations.push_mut(Arc::new(registration)))),
            Err(error) => {
                log::info!("verbs: a region of {len} bytes is registered for each transfer instead: {error}");
                region.was_refused = true;
                None
            }
        }
    }
}
