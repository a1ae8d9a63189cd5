//! What the links of a domain know in common about reaching their peers.

use std::io;
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use super::failures::Failures;
use super::path::{self, Path};
use super::probe::Scratch;
use crate::os::lock;
use crate::verbs::Settings;
use crate::verbs::device::Device;
use crate::verbs::domain::Adapter;

#[derive(Default)]
pub(in crate::verbs) struct Ways {
    failures: Mutex<Failures>,
    /// A table of keys is as fresh as the choice of its adapter.
    paths: Mutex<Vec<(Weak<Adapter>, Path)>>,
    scratches: Mutex<Vec<Weak<Scratch>>>,
    #[cfg(test)]
    pub(in crate::verbs) key_table: std::sync::OnceLock<Vec<u16>>,
}

impl Ways {
    pub(super) fn failures(&self) -> MutexGuard<'_, Failures> {
        lock(&self.failures)
    }

    pub(in crate::verbs) fn path(&self, adapter: &Arc<Adapter>, settings: &Settings) -> io::Result<Path> {
        let mut paths = lock(&self.paths);
        if let Some((_, path)) = paths.iter().find(|(known, _)| known.as_ptr() == Arc::as_ptr(adapter)) {
            return Ok(path.clone());
        }
        let table = path::read_table(adapter);
        #[cfg(test)]
        let table = self.key_table.get().cloned().unwrap_or(table);
        let path = Path::new(adapter, &table, settings).map_err(io::Error::other)?;
        paths.retain(|(known, _)| known.strong_count() > 0);
        paths.push((Arc::downgrade(adapter), path.clone()));
        Ok(path)
    }

    pub(super) fn scratch(&self, device: &Arc<dyn Device>) -> io::Result<Arc<Scratch>> {
        let mut scratches = lock(&self.scratches);
        scratches.retain(|scratch| scratch.strong_count() > 0);
        if let Some(scratch) = scratches.iter().filter_map(Weak::upgrade).find(|scratch| scratch.is_on(device)) {
            return Ok(scratch);
        }
        let scratch = Arc::new(Scratch::new(device)?);
        scratches.push(Arc::downgrade(&scratch));
        Ok(scratch)
    }
}
