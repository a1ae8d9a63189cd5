//! What the verbs links of one network share: open devices, and the regions registered with them.

use std::collections::HashMap;
use std::net::IpAddr;
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};
use std::{fmt, io};

use ringfab_core::log;

use super::device::library::Library;
use super::device::uverbs::Uverbs;
use super::device::{Device, Limits};
use super::host::Connection;
use super::regions::Regions;
use super::select::{self, SYSFS, Source};
use super::{Driver, LocalPort, Settings};
use crate::os::lock;

/// Ports come and go and their addresses change, but a burst of new links should not each read sysfs.
const CHOICE_LASTS: Duration = Duration::from_secs(1);

/// An open device, and the port and GID to use on it.
pub(super) struct Adapter {
    pub(super) device: Arc<dyn Device>,
    pub(super) source: Source,
    pub(super) limits: Limits,
}

impl Adapter {
    pub(super) fn port(&self) -> LocalPort {
        let Source { port: number, addressing, lid, gid, gid_index, .. } = self.source;
        LocalPort { number, addressing, lid, gid: gid.octets(), gid_index, limits: self.limits }
    }
}

fn open_device(name: &str, driver: Driver) -> io::Result<Arc<dyn Device>> {
    let (device, driver): (Arc<dyn Device>, _) = match (driver, select::rxe_file(SYSFS.as_ref(), name)) {
        (Driver::Auto | Driver::Rxe, Some(file)) => (Arc::new(Uverbs::open(&file)?), Driver::Rxe),
        (Driver::Rxe, None) => return Err(io::Error::other("it is not a Soft-RoCE device")),
        (Driver::Mlx5, _) => (Arc::new(Library::open(name, true)?), driver),
        (Driver::Auto | Driver::Library, _) => (Arc::new(Library::open(name, false)?), Driver::Library),
    };
    log::info!("verbs: opened {name} with the {driver} driver");
    Ok(device)
}

struct Choice {
    ip: IpAddr,
    may_fall_back: bool,
    expires: Instant,
    adapter: Result<Arc<Adapter>, String>,
}

#[derive(Default)]
struct Opened {
    devices: HashMap<String, Arc<dyn Device>>,
    choices: Vec<Choice>,
}

impl Opened {
    fn adapter(&mut self, source: Source, driver: Driver) -> io::Result<Adapter> {
        // A device that has been reset no longer answers through its old handle.
        let known = self.devices.remove(&source.device);
        let device = match known.filter(|device| device.limits(source.port).is_ok()) {
            Some(device) => device,
            None => open_device(&source.device, driver)?,
        };
        self.devices.insert(source.device.clone(), Arc::clone(&device));
        Ok(Adapter { limits: device.limits(source.port)?, device, source })
    }
}

/// Opens nothing until a link needs it.
pub(crate) struct Domain {
    settings: Settings,
    has_devices: OnceLock<bool>,
    opened: Mutex<Opened>,
    pub(crate) regions: Regions,
}

impl Domain {
    pub(crate) fn new(settings: Settings) -> Self {
        Self { settings, has_devices: OnceLock::new(), opened: Mutex::default(), regions: Regions::default() }
    }

    /// Whether the host had an RDMA device when this was first asked.
    pub(crate) fn has_devices(&self) -> bool {
        *self.has_devices.get_or_init(|| !select::devices(Path::new(SYSFS)).is_empty())
    }

    /// The adapter for a link whose socket has the address `ip`, or why there is none.
    pub(super) fn adapter(&self, ip: IpAddr, may_fall_back: bool) -> Result<Arc<Adapter>, String> {
        let (mut opened, now) = (lock(&self.opened), Instant::now());
        opened.choices.retain(|choice| now < choice.expires);
        let known = opened.choices.iter().find(|choice| (choice.ip, choice.may_fall_back) == (ip, may_fall_back));
        if let Some(choice) = known {
            return choice.adapter.clone();
        }
        let adapter = select::choose(Path::new(SYSFS), &self.settings, ip, may_fall_back).and_then(|source| {
            let Source { device: name, port, gid_index, gid, .. } = source.clone();
            log::debug!("verbs: links from {ip} use {name} port {port}, GID {gid_index} ({gid})");
            let adapter = opened.adapter(source, self.settings.driver);
            adapter.map(Arc::new).map_err(|error| format!("cannot open {name}: {error}"))
        });
        opened.choices.push(Choice { ip, may_fall_back, expires: now + CHOICE_LASTS, adapter: adapter.clone() });
        adapter
    }

    /// Makes and frees all that one link needs. Nothing is sent.
    pub(crate) fn probe(self: &Arc<Self>, ip: IpAddr, may_fall_back: bool) -> Result<(), String> {
        let adapter = self.adapter(ip, may_fall_back)?;
        Connection::new(adapter, Arc::clone(self)).map(drop).map_err(|error| error.to_string())
    }

    /// Makes links from `ip` use `adapter`, whatever sysfs lists.
    #[cfg(test)]
    pub(super) fn install(&self, ip: IpAddr, adapter: &Arc<Adapter>) {
        self.has_devices.set(true).expect("no link was made yet");
        let expires = Instant::now() + Duration::from_hours(24);
        let choice = |may_fall_back| Choice { ip, may_fall_back, expires, adapter: Ok(adapter.clone()) };
        lock(&self.opened).choices.extend([false, true].map(choice));
    }
}

impl fmt::Debug for Domain {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Domain").field("settings", &self.settings).finish_non_exhaustive()
    }
}
