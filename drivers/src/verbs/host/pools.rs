//! Gives each new link of a network its queue pair and its buffers.

use std::io;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use ringfab_core::log;
use ringfab_std::sys::monotonic;

use super::hub::SharedHub;
use super::own::Own;
use super::supply::HostRings;
use crate::os::lock;
use crate::verbs::device::{Device, SharedDepths, Transition, explain};

/// So many links are polled even while idle, and get large rings if they cannot share.
const FEW: usize = 4;

/// A device pins its rings too. The first hub seats about 55 links, and each later one about 470.
const FIRST_HUB: SharedDepths = SharedDepths { sends: 31, receives: 1023, completions: 2047 };
const LATER_HUB: SharedDepths = SharedDepths { sends: 15, receives: 2047, completions: 8191 };

/// Covers the dials that repeat those for which a hub had no room.
const AFTER_OVERFLOW: Duration = Duration::from_secs(10);

/// Counts a link among the [`FEW`] while it lives.
pub(super) type Favour = Option<Arc<()>>;

#[derive(Default)]
pub(in crate::verbs) struct Pools {
    /// A hub ends with its last link.
    hubs: Mutex<Vec<Weak<SharedHub>>>,
    favoured: Arc<()>,
    /// Until then new links get rings of their own.
    unshared_until: Mutex<Duration>,
}

impl Pools {
    /// A queue pair that has taken its `first` step, and has its receives posted.
    pub(super) fn open(&self, device: &Arc<dyn Device>, first: &Transition) -> io::Result<(HostRings, Favour)> {
        let favour = (Arc::strong_count(&self.favoured) <= FEW).then(|| Arc::clone(&self.favoured));
        let connecting = |error| explain("connecting a queue pair", error);
        if let Some(mut rings) = self.share(device)? {
            rings.queues.control.modify(first).map_err(connecting)?;
            return Ok((rings, favour));
        }
        let mut own = Own::new(device, favour.is_some())?;
        let mut queues = Arc::clone(device).create_queues().map_err(|error| explain("creating a queue pair", error))?;
        queues.control.modify(first).map_err(connecting)?;
        own.start(&mut *queues.rings)?;
        Ok((HostRings { queues, supply: Box::new(own) }, favour))
    }

    /// A dial takes its seat before it knows the peer's version, and too many peers have turned out to need 32 buffers.
    pub(super) fn note_overflow(&self) {
        *lock(&self.unshared_until) = monotonic() + AFTER_OVERFLOW;
    }

    /// `None` if the device cannot share, or the link should not.
    fn share(&self, device: &Arc<dyn Device>) -> io::Result<Option<HostRings>> {
        if monotonic() < *lock(&self.unshared_until) {
            return Ok(None);
        }
        let join = |hub: &Arc<SharedHub>| {
            hub.join().map(|seat| seat.map(|(queues, member)| HostRings { queues, supply: Box::new(member) }))
        };
        let (mut hubs, mut wanted) = (lock(&self.hubs), FIRST_HUB);
        hubs.retain(|hub| hub.strong_count() > 0);
        for hub in hubs.iter().filter_map(Weak::upgrade).filter(|hub| Arc::ptr_eq(&hub.device, device)) {
            if let Some(rings) = join(&hub)? {
                return Ok(Some(rings));
            }
            wanted = LATER_HUB;
        }
        let Some(depths) = device.depths().for_sharing(wanted) else { return Ok(None) };
        let queues = match Arc::clone(device).create_shared(depths) {
            Ok(queues) => queues,
            Err(error) if error.kind() == io::ErrorKind::OutOfMemory => {
                return Err(explain("creating a shared receive queue", error));
            }
            Err(error) => {
                log::debug!("verbs: a link gets rings of its own: creating a shared receive queue: {error}");
                return Ok(None);
            }
        };
        let hub = SharedHub::new(device, queues, depths)?;
        hubs.push(Arc::downgrade(&hub));
        join(&hub)
    }
}
