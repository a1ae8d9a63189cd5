//! The devices whose events one network waits for.

use std::io;
use std::sync::Arc;

use ringfab_core::log;
use ringfab_std::sys::Interest;

use super::health::{Health, Watched};
use crate::os::{Removals, Watch, Watcher};

pub(super) struct Monitor {
    network: Arc<Watcher>,
    devices: Vec<Watched>,
    /// Open while there are devices.
    removals: Option<(Watch, Removals)>,
}

impl Monitor {
    pub(super) fn new(network: Watcher) -> Self {
        Self { network: Arc::new(network), devices: Vec::new(), removals: None }
    }

    /// Watches a device until it is lost. It may be watched already.
    pub(super) fn add(&mut self, health: &Arc<Health>) -> io::Result<()> {
        if self.devices.iter().any(|known| Arc::ptr_eq(&known.health, health)) {
            return Ok(());
        }
        self.devices.push(health.watch(&self.network)?);
        if self.removals.is_none() {
            match Removals::new().and_then(|socket| Ok((self.network.add(&socket, Interest::READ)?, socket))) {
                Ok(removals) => self.removals = Some(removals),
                Err(error) => log::info!("verbs: a device that is removed with no event will go unnoticed: {error}"),
            }
        }
        health.check_presence();
        Ok(())
    }

    /// Reads all that has come, and hands back the devices that are lost.
    pub(super) fn take_events(&mut self) -> Vec<Arc<Health>> {
        let is_any_removed = self.removals.as_ref().is_some_and(|(_, removals)| removals.take());
        for Watched { health, .. } in &self.devices {
            health.take_events();
            if is_any_removed {
                health.check_presence();
            }
        }
        let lost = self.devices.extract_if(.., |watched| watched.health.is_lost());
        let lost = lost.map(|watched| watched.health).collect();
        if self.devices.is_empty() {
            self.removals = None;
        }
        lost
    }
}
