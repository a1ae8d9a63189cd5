//! Memory that the application will use often. It is registered at its first transfer, and stays so until it is closed
//! or its locked memory is needed for something else.
#![allow(unsafe_code)]

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use ringfab_core::log;

use super::device::{Access, Device, Registration};
use crate::os::{ProcessBound, lock};

/// How long a refused region is left alone, and how long an unused one is safe from other transfers.
pub(super) const PAUSE: Duration = Duration::from_secs(1);

type Tables = Vec<ProcessBound<Weak<Mutex<Table>>>>;

/// The tables that have registered something. The limit on locked memory is one for the whole process.
#[cfg(not(test))]
fn with_tables<R>(task: impl FnOnce(&mut Tables) -> R) -> R {
    static TABLES: Mutex<Tables> = Mutex::new(Vec::new());
    task(&mut lock(&TABLES))
}

/// Each test's device has a limit of its own.
#[cfg(test)]
fn with_tables<R>(task: impl FnOnce(&mut Tables) -> R) -> R {
    thread_local!(static TABLES: std::cell::RefCell<Tables> = Default::default());
    TABLES.with_borrow_mut(task)
}

/// Ordered so that the regions which may hold a buffer are neighbours, however many others there are.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Extent {
    /// How many bits the length has.
    magnitude: u32,
    start: usize,
    len: usize,
}

impl Extent {
    fn new(start: usize, len: usize) -> Self {
        Self { magnitude: usize::BITS - len.leading_zeros(), start, len }
    }
}

#[derive(Default)]
struct Region {
    /// How often it was added.
    count: usize,
    refused_at: Option<Instant>,
}

struct Registered {
    access: Access,
    registration: Arc<Registration>,
    used_at: Instant,
}

/// Whether a registration will do. A key that goes to a peer must give no right beyond the one that is needed.
fn serves(access: Access, need: Access) -> bool {
    let has_all = access as u32 & need as u32 == need as u32;
    has_all && (need.of_peer() == 0 || need.of_peer() == access.of_peer())
}

#[derive(Default)]
struct Table {
    regions: BTreeMap<Extent, Region>,
    registered: HashMap<Extent, Vec<Registered>>,
    is_listed: bool,
}

/// The regions that hold the whole buffer, roughly from the shortest.
fn holding(regions: &BTreeMap<Extent, Region>, buffer: Extent) -> impl Iterator<Item = (&Extent, &Region)> {
    let longest = regions.last_key_value().map_or(0, |(extent, _)| extent.magnitude);
    (buffer.magnitude.max(1)..=longest)
        .flat_map(move |magnitude| {
            let slack = (usize::MAX >> (usize::BITS - magnitude)) - buffer.len;
            let first = Extent { magnitude, start: buffer.start.saturating_sub(slack), len: 0 };
            regions.range(first..=Extent { magnitude, start: buffer.start, len: usize::MAX }).rev()
        })
        .filter(move |(region, _)| buffer.start - region.start + buffer.len <= region.len)
}

impl Table {
    fn find(&mut self, device: &Arc<dyn Device>, buffer: Extent, need: Access) -> Option<Arc<Registration>> {
        holding(&self.regions, buffer).find_map(|(extent, _)| {
            let mut known = self.registered.get_mut(extent)?.iter_mut();
            let found = known.find(|it| it.registration.is_on(device) && serves(it.access, need))?;
            found.used_at = Instant::now();
            Some(Arc::clone(&found.registration))
        })
    }

    fn register(&mut self, device: &Arc<dyn Device>, extent: Extent, need: Access) -> io::Result<Arc<Registration>> {
        // One registration serves every later use if it can, but read-only memory allows no writes.
        let tries: &[Access] = match (need, device.has_windows()) {
            (Access::LocalRead | Access::Bind, true) => &[Access::BindWrite, Access::Bind],
            (Access::LocalWrite, true) => &[Access::BindWrite],
            (Access::LocalRead, false) => &[Access::LocalWrite, Access::LocalRead],
            _ => &[need],
        };
        let start = std::ptr::with_exposed_provenance_mut(extent.start);
        // SAFETY: the memory is mapped while it is listed, and a transfer that keeps the registration keeps its buffer.
        let attempt =
            |access| unsafe { Registration::if_room(device, start, extent.len, access) }.map(|it| (access, it));
        let (access, registration) = match (attempt(tries[0]), tries.get(1)) {
            (Err(error), Some(&narrower)) if !lacks_memory(&error) => attempt(narrower)?,
            (first, _) => first?,
        };
        let (known, registration) = (self.registered.entry(extent).or_default(), Arc::new(registration));
        known.retain(|it| !(it.registration.is_on(device) && serves(access, it.access)));
        known.push(Registered { access, registration: Arc::clone(&registration), used_at: Instant::now() });
        Ok(registration)
    }

    /// Ends the registrations that no transfer has used for so long, and says whether there were any.
    fn release(&mut self, idle: Duration) -> bool {
        let mut has_any = false;
        self.registered.retain(|_, known| {
            let is_idle =
                |it: &mut Registered| Arc::strong_count(&it.registration) == 1 && it.used_at.elapsed() >= idle;
            has_any |= known.extract_if(.., is_idle).count() > 0;
            !known.is_empty()
        });
        has_any
    }
}

fn lacks_memory(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::OutOfMemory
}

/// No table may be locked by the caller.
fn with_room<T>(idle: Duration, mut attempt: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    let release = || {
        // A forked child leaves its parent's registrations alone.
        let tables: Vec<_> =
            with_tables(|all| all.iter().filter(|it| !it.is_inherited()).filter_map(|it| it.upgrade()).collect());
        tables.iter().fold(false, |has_any, table| lock(table).release(idle) | has_any)
    };
    match attempt() {
        Err(error) if lacks_memory(&error) && release() => attempt(),
        outcome => outcome,
    }
}

/// If locked memory is lacking, takes it from every region that no transfer is using, and tries again.
pub(super) fn with_room_for_link<T>(attempt: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    with_room(Duration::ZERO, attempt)
}

/// The same, but it spares the regions that were used lately, since a transfer can go as frames.
pub(super) fn with_room_for_transfer<T>(attempt: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    with_room(PAUSE, attempt)
}

#[derive(Default)]
pub(crate) struct Regions(Arc<Mutex<Table>>);

impl Regions {
    /// # Safety
    /// The memory must stay mapped until it is removed, or no transfer will start any more.
    pub(crate) unsafe fn add(&self, start: *mut u8, len: usize) {
        lock(&self.0).regions.entry(Extent::new(start.expose_provenance(), len)).or_default().count += 1;
    }

    /// A transfer that is under way keeps its registration until it ends.
    pub(crate) fn remove(&self, start: *mut u8, len: usize) {
        let (mut table, extent) = (lock(&self.0), Extent::new(start.addr(), len));
        match table.regions.get_mut(&extent) {
            Some(region) if region.count > 1 => region.count -= 1,
            _ => drop((table.regions.remove(&extent), table.registered.remove(&extent))),
        }
    }

    /// Lets go of a device that is lost.
    pub(super) fn forget(&self, device: &Arc<dyn Device>) {
        lock(&self.0).registered.values_mut().for_each(|known| known.retain(|it| !it.registration.is_on(device)));
    }

    /// A registration on `device`, which allows what is needed, of a region that holds the whole buffer.
    pub(super) fn covering(
        &self,
        device: &Arc<dyn Device>,
        start: *mut u8,
        len: usize,
        need: Access,
    ) -> Option<Arc<Registration>> {
        let (mut table, buffer) = (lock(&self.0), Extent::new(start.addr(), len));
        if let Some(registration) = table.find(device, buffer, need) {
            return Some(registration);
        }
        let is_due = |region: &Region| region.refused_at.is_none_or(|time| time.elapsed() >= PAUSE);
        let (&extent, _) = holding(&table.regions, buffer).find(|(_, region)| is_due(region))?;
        let is_listed = std::mem::replace(&mut table.is_listed, true);
        drop(table);
        if !is_listed {
            with_tables(|tables| {
                tables.retain(|table| table.strong_count() > 0);
                tables.push(ProcessBound::new(Arc::downgrade(&self.0)));
            });
        }
        let outcome = with_room_for_transfer(|| {
            let mut table = lock(&self.0);
            table.regions.contains_key(&extent).then(|| table.register(device, extent, need)).transpose()
        });
        outcome.unwrap_or_else(|error| {
            if lock(&self.0).regions.get_mut(&extent)?.refused_at.replace(Instant::now()).is_none() {
                log::info!("verbs: a region of {} bytes is registered for each transfer for now: {error}", extent.len);
            }
            None
        })
    }
}
