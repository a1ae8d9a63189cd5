//! What the verbs links of one network share: open devices, and the regions registered with them.

use std::collections::HashMap;
use std::net::IpAddr;
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};
use std::{fmt, io};

use ringfab_core::{Fault, log};

use super::device::library::Library;
use super::device::uverbs::Uverbs;
use super::device::{Device, Limits, try_windows};
use super::health::Health;
use super::host::{self, Connection, Pools, Ways};
use super::monitor::Monitor;
use super::regions::Regions;
use super::select::{self, Candidate, Ends, Namespace, Peer, SYSFS, Source, Survey};
use super::{Driver, LocalPort, Settings};
use crate::os::{ProcessBound, Watcher, lock};

/// Devices and ports come and go, but a burst of new links should not each read sysfs.
const SURVEY_LASTS: Duration = Duration::from_secs(1);

/// An open device, and the port and GID to use on it.
pub(super) struct Adapter {
    pub(super) device: Arc<dyn Device>,
    pub(super) health: Arc<Health>,
    pub(super) source: Source,
    pub(super) limits: Limits,
}

impl Adapter {
    pub(super) fn new(health: &Arc<Health>, source: Source) -> io::Result<Self> {
        let device = Arc::clone(&health.device);
        Ok(Self { limits: device.limits(source.port)?, device, health: Arc::clone(health), source })
    }

    pub(super) fn port(&self) -> LocalPort {
        let Source { port: number, addressing, lid, gid, gid_index, .. } = self.source;
        LocalPort { number, addressing, lid, gid: gid.octets(), gid_index, limits: self.limits, requires_grh: false }
    }
}

fn open_device(name: &str, driver: Driver) -> io::Result<Arc<Health>> {
    let folder = select::uverbs_folder(SYSFS.as_ref(), name);
    let folder = folder.ok_or_else(|| io::Error::other("it has no uverbs file; is the module ib_uverbs loaded?"))?;
    // A container's sysfs lists devices that it was not given, and libibverbs would not say what is wrong.
    let node = Path::new("/dev/infiniband").join(folder.file_name().unwrap_or_default());
    let file = std::fs::File::options().read(true).write(true).open(&node);
    let file = file.map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", node.display())))?;
    let (device, driver): (Arc<dyn Device>, _) = match (driver, select::is_rxe(SYSFS.as_ref(), name)) {
        (Driver::Auto | Driver::Rxe, true) => (Arc::new(Uverbs::open(file)?), Driver::Rxe),
        (Driver::Rxe, false) => return Err(io::Error::other("it is not a Soft-RoCE device")),
        (Driver::Mlx5, _) => (Arc::new(Library::open(name, true)?), driver),
        (Driver::Auto | Driver::Library, _) => (Arc::new(Library::open(name, false)?), Driver::Library),
    };
    log::info!("verbs: opened {name} with the {driver} driver");
    let events = Arc::clone(&device).events();
    Ok(Health::new(name, device, events, Some(folder)))
}

/// What was last learnt of the host's devices.
struct Known {
    expires: Instant,
    has_devices: bool,
    survey: Option<Arc<Survey>>,
    /// Each source that was tried, with its adapter or why it has none.
    adapters: Vec<(Source, Result<Arc<Adapter>, String>)>,
}

#[derive(Default)]
struct Opened {
    devices: HashMap<String, Arc<Health>>,
    known: Option<Known>,
    /// None where no link will be waited for.
    monitor: Option<Monitor>,
}

impl Opened {
    fn known(&mut self) -> &mut Known {
        let now = Instant::now();
        self.known.take_if(|known| known.expires <= now);
        self.known.get_or_insert_with(|| Known {
            expires: now + SURVEY_LASTS,
            has_devices: !select::devices(SYSFS.as_ref()).is_empty(),
            survey: None,
            adapters: Vec::new(),
        })
    }

    fn survey(&mut self, take: impl FnOnce() -> Survey) -> Arc<Survey> {
        let known = self.known();
        Arc::clone(known.survey.get_or_insert_with(|| {
            let survey = take();
            // Counted from its end: a slow one would be stale at once, and every link would wait for another.
            known.expires = known.expires.max(Instant::now() + SURVEY_LASTS);
            Arc::new(survey)
        }))
    }

    fn adapter(&mut self, candidate: &Candidate, driver: Driver) -> Result<Arc<Adapter>, String> {
        let source = &candidate.source;
        if let Some((_, adapter)) = self.known().adapters.iter().find(|(tried, _)| tried == source) {
            return adapter.clone();
        }
        let adapter = self.device(source, driver).and_then(|health| Adapter::new(&health, source.clone()));
        let adapter = adapter.map(Arc::new).map_err(|error| format!("cannot open {}: {error}", source.device));
        match &adapter {
            Ok(adapter) => {
                try_windows(&adapter.device, &source.device, adapter.port(), std::thread::yield_now);
                log::debug!("verbs: links may use {candidate}");
            }
            Err(why) => log::debug!("verbs: {why}"),
        }
        self.known().adapters.push((source.clone(), adapter.clone()));
        adapter
    }

    fn device(&mut self, source: &Source, driver: Driver) -> io::Result<Arc<Health>> {
        if let Some(health) = self.devices.get(&source.device) {
            health.check_presence();
            if !health.is_lost() {
                return Ok(Arc::clone(health));
            }
        }
        let health = open_device(&source.device, driver)?;
        self.watch(&health)?;
        self.devices.insert(source.device.clone(), Arc::clone(&health));
        Ok(health)
    }

    fn watch(&mut self, health: &Arc<Health>) -> io::Result<()> {
        self.monitor.as_mut().map_or(Ok(()), |monitor| monitor.add(health))
    }
}

/// Opens nothing until a link needs it.
pub(crate) struct Domain {
    settings: Settings,
    opened: Mutex<ProcessBound<Opened>>,
    /// A link has had a queue pair. Relaxed: only a forked child reads it.
    is_used: AtomicBool,
    pub(crate) regions: ProcessBound<Regions>,
    pub(super) pools: Pools,
    pub(super) ways: Ways,
}

impl Domain {
    /// `network` is reported when [`take_events`](Self::take_events) is due.
    pub(crate) fn new(settings: Settings, network: Option<Watcher>) -> Self {
        let opened = Opened { monitor: network.map(Monitor::new), ..Opened::default() };
        let (is_used, regions, pools, ways) = Default::default();
        Self { settings, opened: Mutex::new(ProcessBound::new(opened)), is_used, regions, pools, ways }
    }

    /// Whether this is a forked child, and the parent has had verbs links here.
    pub(crate) fn is_parents(&self) -> bool {
        self.regions.is_inherited() && self.is_used.load(Relaxed)
    }

    /// `None` in a forked child, for the devices and their events are its parent's.
    fn opened(&self) -> Option<MutexGuard<'_, ProcessBound<Opened>>> {
        (!self.regions.is_inherited()).then(|| lock(&self.opened))
    }

    pub(crate) fn has_devices(&self) -> bool {
        self.opened().is_some_and(|mut opened| opened.known().has_devices)
    }

    /// Reads the devices' events, wakes the links that they concern, and forgets what they outdate.
    pub(crate) fn take_events(&self) {
        let Some(mut opened) = self.opened() else { return };
        let lost = opened.monitor.as_mut().map_or_else(Vec::new, Monitor::take_events);
        let mut is_outdated = false;
        opened.devices.retain(|_, health| {
            let is_lost = health.is_lost();
            is_outdated |= health.take_change() || is_lost;
            !is_lost
        });
        if is_outdated {
            opened.known = None;
        }
        drop(opened);
        for health in lost {
            self.regions.forget(&health.device);
        }
    }

    /// Takes the events of a device that another network may have opened.
    pub(super) fn watch(&self, health: &Arc<Health>) -> io::Result<()> {
        self.is_used.store(true, Relaxed);
        self.opened().map_or(Ok(()), |mut opened| opened.watch(health))
    }

    /// What `make` makes of the best adapter on which it succeeds, and a line on each port: the chosen one first.
    ///
    /// # Errors
    /// [`Fault::NoResources`] if a device opened but `make` failed, and else [`Fault::Unsupported`]; with the reasons.
    fn try_in_turn<T>(
        &self,
        ends: &Ends,
        mut make: impl FnMut(Arc<Adapter>) -> io::Result<T>,
    ) -> Result<(T, impl FnOnce() -> Vec<String>), (Fault, String)> {
        self.take_events();
        let inherited = || (Fault::Unsupported, "a forked child must open a domain of its own".to_string());
        let take = || Survey::take(SYSFS.as_ref(), &self.settings, Namespace::current().as_ref());
        let survey = self.opened().ok_or_else(inherited)?.survey(take);
        let ranked = survey.ranked(&self.settings, ends);
        let (mut fault, mut failures) = (Fault::Unsupported, Vec::new());
        for (place, candidate) in ranked.iter().enumerate() {
            let adapter = lock(&self.opened).adapter(candidate, self.settings.driver);
            match adapter.map(&mut make) {
                Ok(Ok(made)) => {
                    let survey = Arc::clone(&survey);
                    return Ok((made, move || survey.explain_choice(&self.settings, ends, place, failures)));
                }
                Ok(Err(error)) => {
                    // A port that is only being avoided has had its warning.
                    if error.kind() != io::ErrorKind::HostUnreachable {
                        fault = Fault::NoResources;
                    }
                    failures.push(format!("{} port {}: {error}", candidate.source.device, candidate.source.port));
                }
                Err(why) => failures.push(why),
            }
        }
        failures.extend(survey.left_out(&ranked, ends));
        Err((fault, failures.join("; ")))
    }

    /// What `make` makes of the best adapter on which it succeeds. The errors are those of
    /// [`try_in_turn`](Self::try_in_turn).
    pub(super) fn on_best_adapter<T>(
        &self,
        ends: &Ends,
        make: impl FnMut(Arc<Adapter>) -> io::Result<T>,
    ) -> Result<T, (Fault, String)> {
        self.try_in_turn(ends, make).map(|(made, _)| made)
    }

    pub(super) fn path(&self, adapter: &Arc<Adapter>) -> io::Result<host::Path> {
        self.ways.path(adapter, &self.settings)
    }

    /// Makes and frees all that one link from `ip` needs, and says what it chose and passed over. Nothing is sent.
    pub(crate) fn probe(self: &Arc<Self>, ip: IpAddr, may_fall_back: bool) -> Result<Vec<String>, String> {
        let ends = Ends { local: ip, peer: Peer::Unknown, may_fall_back };
        let tried = self.try_in_turn(&ends, |adapter| Connection::new(adapter, Arc::clone(self)).map(drop));
        tried.map(|((), explain)| explain()).map_err(|(_, why)| why)
    }

    #[cfg(test)]
    pub(super) fn adapter(&self, ip: IpAddr, may_fall_back: bool) -> Result<Arc<Adapter>, (Fault, String)> {
        self.on_best_adapter(&Ends { local: ip, peer: Peer::Unknown, may_fall_back }, Ok)
    }

    /// Offers `adapter` to links, as if it had the address `ip`, in place of what sysfs lists.
    #[cfg(test)]
    pub(super) fn install(&self, ip: IpAddr, adapter: &Arc<Adapter>) {
        let mut opened = lock(&self.opened);
        opened.watch(&adapter.health).unwrap();
        opened.devices.insert(adapter.source.device.clone(), Arc::clone(&adapter.health));
        let known = opened.known();
        (known.expires, known.has_devices) = (Instant::now() + Duration::from_hours(24), true);
        let mut source = adapter.source.clone();
        source.gid = select::gid_of(ip);
        known.adapters.push((source.clone(), Ok(Arc::clone(adapter))));
        let survey = Arc::get_mut(known.survey.get_or_insert_default()).unwrap();
        survey.candidates.push(Candidate { source, rate: 0, prefix: 64 });
    }
}

impl fmt::Debug for Domain {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Domain").field("settings", &self.settings).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_survey_lasts_as_long_as_a_quick_one() {
        let (mut opened, mut ended) = (Opened::default(), Instant::now());
        opened.survey(|| {
            std::thread::sleep(Duration::from_millis(2));
            ended = Instant::now();
            Survey::default()
        });
        assert!(opened.known.unwrap().expires >= ended + SURVEY_LASTS);
    }
}
