//! What the events of an open device have said, and who is to hear of it.
//!
//! A link can move to another network than the one that opened its device, so several may watch one device. Whichever
//! reads an event wakes all whom it concerns.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Mutex, Weak};
use std::{fs, io};

use ringfab_core::{Fault, log};
use ringfab_std::sys::Interest;

use super::device::{Device, Event, Events};
use crate::os::{Watch, Watcher, lock};

#[derive(Default)]
struct Pair {
    has_failed: Arc<AtomicBool>,
    link: Option<Watcher>,
}

#[derive(Default)]
struct Audience {
    /// By the name that their events carry.
    pairs: HashMap<u64, Pair>,
    networks: Vec<Weak<Watcher>>,
}

pub(super) struct Health {
    pub(super) device: Arc<dyn Device>,
    name: String,
    events: Option<Arc<dyn Events>>,
    /// Its uverbs folder in sysfs, with the inode that tells it from a successor's.
    folder: Option<(PathBuf, u64)>,
    is_lost: AtomicBool,
    has_changed: AtomicBool,
    audience: Mutex<Audience>,
}

fn inode(path: &Path) -> io::Result<u64> {
    fs::metadata(path).map(|metadata| metadata.ino())
}

impl Health {
    pub(super) fn new(
        name: &str,
        device: Arc<dyn Device>,
        events: Option<Arc<dyn Events>>,
        folder: Option<PathBuf>,
    ) -> Arc<Self> {
        let folder = folder.and_then(|folder| inode(&folder).ok().map(|inode| (folder, inode)));
        let (is_lost, has_changed, audience) = Default::default();
        Arc::new(Self { device, name: name.into(), events, folder, is_lost, has_changed, audience })
    }

    /// Nothing that was made on the open device works any more. Opening it again may.
    pub(super) fn is_lost(&self) -> bool {
        self.is_lost.load(Acquire)
    }

    /// Whether a port has changed since the last call.
    pub(super) fn take_change(&self) -> bool {
        self.has_changed.swap(false, Relaxed)
    }

    pub(super) fn take_events(&self) {
        let Some(events) = &self.events else { return };
        // Held throughout, so that an event cannot be laid on a later queue pair of the same name.
        let audience = lock(&self.audience);
        loop {
            match events.next() {
                Ok(Event::Fatal(what)) => self.lose(&audience, what),
                Ok(Event::PairFailed(name)) => {
                    if let Some(pair) = audience.pairs.get(&name) {
                        pair.has_failed.store(true, Release);
                        pair.link.iter().for_each(Watcher::post);
                    }
                }
                Ok(Event::PortChanged) => {
                    log::debug!("verbs: a port of {} has changed", self.name);
                    self.has_changed.store(true, Relaxed);
                }
                Ok(Event::Other) => {}
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return,
                Err(_) => return self.lose(&audience, "was removed"),
            }
        }
    }

    /// Some drivers, such as Soft-RoCE, raise no event when their device is removed. They wait for us to close it.
    pub(super) fn check_presence(&self) {
        let Some((folder, known)) = &self.folder else { return };
        if inode(folder).map_or_else(|error| error.kind() == io::ErrorKind::NotFound, |found| found != *known) {
            self.lose(&lock(&self.audience), "was removed");
        }
    }

    fn lose(&self, audience: &Audience, what: &str) {
        if !self.is_lost.swap(true, Release) {
            log::warn!("verbs: {} {what}; its {} links end", self.name, audience.pairs.len());
            audience.pairs.values().flat_map(|pair| &pair.link).for_each(Watcher::post);
            audience.networks.iter().filter_map(Weak::upgrade).for_each(|network| network.post());
        }
    }

    /// Wakes `network` when there is an event, and when the device is lost.
    pub(super) fn watch(self: &Arc<Self>, network: &Arc<Watcher>) -> io::Result<Watched> {
        let watch = self.events.as_ref().map(|events| network.add(events.descriptor(), Interest::READ)).transpose()?;
        let networks = &mut lock(&self.audience).networks;
        networks.retain(|network| network.strong_count() > 0);
        networks.push(Arc::downgrade(network));
        if self.is_lost() {
            network.post();
        }
        Ok(Watched { _watch: watch, health: Arc::clone(self) })
    }

    #[cfg(test)]
    pub(super) fn names(&self) -> Vec<u64> {
        lock(&self.audience).pairs.keys().copied().collect()
    }

    /// `name` is what the queue pair's events carry.
    pub(super) fn subscribe(self: &Arc<Self>, name: u64) -> Subscription {
        let has_failed = Arc::<AtomicBool>::default();
        lock(&self.audience).pairs.insert(name, Pair { has_failed: Arc::clone(&has_failed), link: None });
        Subscription { health: Arc::clone(self), name, has_failed }
    }
}

/// A device's place in a network's wait descriptor.
pub(super) struct Watched {
    /// First, so that it ends before its descriptor is closed.
    _watch: Option<Watch>,
    pub(super) health: Arc<Health>,
}

/// A queue pair's share of its device's events.
pub(super) struct Subscription {
    pub(super) health: Arc<Health>,
    name: u64,
    has_failed: Arc<AtomicBool>,
}

impl Subscription {
    /// Why the queue pair cannot go on, if an event has said so.
    pub(super) fn fault(&self) -> Option<Fault> {
        if self.health.is_lost() { Some(Fault::Io) } else { self.has_failed.load(Acquire).then_some(Fault::Reset) }
    }

    /// Has `link` reported once there is a [`fault`](Self::fault).
    pub(super) fn report_to(&self, link: &Watcher) {
        if let Some(pair) = lock(&self.health.audience).pairs.get_mut(&self.name) {
            pair.link = Some(link.clone());
        }
        if self.fault().is_some() {
            link.post();
        }
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let pairs = &mut lock(&self.health.audience).pairs;
        // The queue pair may be gone already, and its name with another.
        if pairs.get(&self.name).is_some_and(|pair| Arc::ptr_eq(&pair.has_failed, &self.has_failed)) {
            pairs.remove(&self.name);
        }
    }
}
