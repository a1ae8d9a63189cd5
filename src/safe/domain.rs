//! The domain, and how one is set up.

use std::fmt;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use super::driver::{Driver, Progress};
use super::table::{Scope, SharedTable, Ticket};
use super::{Buffer, Counter};
use crate::hooks::{Hook, Stats};
use crate::raw::{self, CounterUpdate, JobKey};
use crate::{
    Interface, Limits, NetworkSettings, PostError, SetupError, SingleOwner, ThreadSafe, Threading, Traffic, Transport,
    Transports, Usage,
};

/// The owner of endpoints, queues, counters, address vectors and regions, and the unit of progress.
///
/// It is a handle that is cheap to clone. Whatever is opened from it keeps it open.
///
/// ```
/// use ringfab::{Domain, Progress, Transport};
///
/// let usual = Domain::open()?;
/// let chosen = Domain::builder().transports(Transport::Tcp).progress(Progress::Thread).open()?;
/// let lock_free = Domain::builder().open_single_owner()?;
/// # Ok::<(), ringfab::Error>(())
/// ```
#[derive(Clone)]
pub struct Domain<T: Threading = ThreadSafe> {
    pub(super) raw: raw::Domain<T>,
    pub(super) table: Arc<SharedTable>,
    pub(super) scope: Scope,
    pub(super) driver: Arc<Driver>,
}

impl Domain {
    /// Opens a thread-safe domain with the settings of the environment.
    ///
    /// # Errors
    /// If a setting is bad, or there are no file descriptors left.
    pub fn open() -> Result<Self, SetupError> {
        Self::builder().open()
    }

    /// Starts to choose a domain's settings.
    pub fn builder() -> DomainBuilder {
        DomainBuilder::default()
    }
}

impl<T: Threading> Domain<T> {
    fn new(raw: raw::Domain<T>, driver: Driver) -> Self {
        Self { raw, table: Arc::default(), scope: Scope::reserve(1).start, driver: Arc::new(driver) }
    }

    /// Moves what can be moved without waiting. Every read and wait does this by itself.
    #[inline]
    pub fn progress(&self) {
        self.raw.progress();
    }

    /// The buffer of an operation that ended with nobody to tell: one that was
    /// [quiet](crate::operation::Operation::quiet), whose future was dropped, or whose endpoint was closed.
    ///
    /// They come oldest first. Past 4,096 buffers or 64 MiB, the oldest are freed.
    pub fn reclaim(&self) -> Option<Buffer> {
        self.lock().table().reclaim()
    }

    /// Adds `amount` to `target` once `trigger` reaches `threshold`.
    ///
    /// # Errors
    /// If too much is pending, or a counter belongs to another domain.
    pub fn add_after(
        &self,
        target: &Counter<T>,
        amount: u64,
        trigger: &Counter<T>,
        threshold: u64,
    ) -> Result<Ticket, PostError> {
        self.update_after(target, CounterUpdate::Add(amount), trigger, threshold)
    }

    /// Sets `target` to `value` once `trigger` reaches `threshold`.
    ///
    /// # Errors
    /// As for [`add_after`](Self::add_after).
    pub fn set_after(
        &self,
        target: &Counter<T>,
        value: u64,
        trigger: &Counter<T>,
        threshold: u64,
    ) -> Result<Ticket, PostError> {
        self.update_after(target, CounterUpdate::Set(value), trigger, threshold)
    }

    fn update_after(
        &self,
        target: &Counter<T>,
        update: CounterUpdate,
        trigger: &Counter<T>,
        threshold: u64,
    ) -> Result<Ticket, PostError> {
        // It needs no slot, only an id that no other operation will have.
        let id = self.lock().table().unused_id();
        self.raw.defer_update(&target.raw, update, id, &raw::Trigger::new(&trigger.raw, threshold))?;
        Ok(Ticket { id, scope: self.scope })
    }

    /// Withdraws a counter update that has not happened yet; `false` if there is none.
    pub fn cancel(&self, update: Ticket) -> bool {
        update.scope == self.scope && self.raw.cancel_deferred(update.id, true)
    }

    /// Cancels all that waits for `trigger`, or for any counter, and says how much. Operations end
    /// with [`Fault::Canceled`](crate::Fault::Canceled).
    pub fn flush(&self, trigger: Option<&Counter<T>>) -> usize {
        self.raw.flush_deferred(trigger.map(|counter| &counter.raw), true)
    }

    /// The bounds on what it holds.
    pub fn limits(&self) -> &Limits {
        self.raw.limits()
    }

    /// How much of its pools is in use.
    pub fn usage(&self) -> Usage {
        self.raw.usage()
    }

    /// What `transport` has carried.
    pub fn traffic(&self, transport: Transport) -> Traffic {
        self.raw.traffic(transport)
    }

    /// The figures of the `stats` hook, if the domain has one.
    pub fn stats(&self) -> Option<Stats> {
        self.raw.stats()
    }

    /// Runs `visit` on the outermost hook of type `H`, if there is one. It must not call into the domain.
    pub fn with_hook<H: Hook + 'static, R>(&self, visit: impl FnOnce(&mut H) -> R) -> Option<R> {
        self.raw.with_hook(visit)
    }
}

impl<T: Threading> fmt::Debug for Domain<T> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.raw.fmt(out)
    }
}

/// Chooses a domain's settings. What is not chosen comes from the [environment](crate::settings).
#[derive(Debug, Default)]
#[must_use]
pub struct DomainBuilder {
    raw: raw::DomainBuilder,
    progress: Progress,
}

impl DomainBuilder {
    fn choose(self, choose: impl FnOnce(raw::DomainBuilder) -> raw::DomainBuilder) -> Self {
        Self { raw: choose(self.raw), ..self }
    }

    /// The transports that reliable endpoints may use.
    pub fn transports(self, transports: impl Into<Transports>) -> Self {
        self.choose(|raw| raw.transports(transports))
    }

    /// Where endpoints that are given no address listen.
    pub fn interface(self, interface: Interface) -> Self {
        self.choose(|raw| raw.interface(interface))
    }

    /// The ports from which endpoints that are given none choose.
    pub fn ports(self, ports: RangeInclusive<u16>) -> Self {
        self.choose(|raw| raw.ports(ports))
    }

    /// A directory in which to meet peers that share it but no network namespace, such as other containers.
    pub fn shm_dir(self, directory: impl Into<std::path::PathBuf>) -> Self {
        self.choose(|raw| raw.shm_dir(directory))
    }

    /// How long a peer's host may be silent before the peer counts as dead.
    pub fn peer_timeout(self, timeout: Duration) -> Self {
        self.choose(|raw| raw.peer_timeout(timeout))
    }

    /// Whether a TCP link whose connection breaks dials again, and goes on where it stopped.
    pub fn resume(self, resumes: bool) -> Self {
        self.choose(|raw| raw.resume(resumes))
    }

    /// The interfaces or subnets over which each TCP link spreads.
    pub fn rails(self, rails: Interface) -> Self {
        self.choose(|raw| raw.rails(rails))
    }

    /// A TCP link's connections on each rail, or with no rails on the usual route: from 1 to 16.
    pub fn streams(self, streams: u8) -> Self {
        self.choose(|raw| raw.streams(streams))
    }

    /// Whether TCP links are encrypted. It needs a [job key](Self::job_key), and peers that encrypt too.
    pub fn encrypt(self, encrypts: bool) -> Self {
        self.choose(|raw| raw.encrypt(encrypts))
    }

    /// Changes any setting of the network, such as the verbs device.
    pub fn network(self, change: impl Fn(NetworkSettings) -> NetworkSettings + Send + 'static) -> Self {
        self.choose(|raw| raw.network(change))
    }

    /// Changes any of the limits.
    pub fn limits(self, change: impl Fn(&mut Limits) + Send + 'static) -> Self {
        self.choose(|raw| raw.limits(change))
    }

    /// The secret that peers must prove they hold.
    pub fn job_key(self, secret: impl AsRef<[u8]>) -> Self {
        self.choose(|raw| raw.job_key(JobKey::new(secret.as_ref())))
    }

    /// How long a blocking wait polls before it sleeps.
    pub fn spin(self, spin: Duration) -> Self {
        self.choose(|raw| raw.spin(spin))
    }

    /// The longest that a close or an exit waits for a peer that takes nothing of what was sent to it.
    pub fn linger(self, linger: Duration) -> Self {
        self.choose(|raw| raw.linger(linger))
    }

    /// Who moves the data.
    pub fn progress(self, progress: Progress) -> Self {
        Self { progress, ..self }
    }

    /// Adds a hook, inside those added earlier and those that the environment names.
    pub fn hook(self, hook: impl Hook + Send + 'static) -> Self {
        self.choose(|raw| raw.hook(hook))
    }

    /// Opens a domain that any thread may use.
    ///
    /// # Errors
    /// If a setting is bad, or there are no file descriptors left.
    pub fn open(self) -> Result<Domain, SetupError> {
        let raw = self.raw.progress(self.progress.in_raw_layer()).open()?;
        let driver = Driver::start(self.progress, &raw)?;
        Ok(Domain::new(raw, driver))
    }

    /// Opens a domain that takes no lock. It, and all that is opened from it, stays on this thread.
    ///
    /// # Errors
    /// As for [`open`](Self::open), and unless progress is manual.
    pub fn open_single_owner(self) -> Result<Domain<SingleOwner>, SetupError> {
        if self.progress != Progress::Manual {
            return Err(SetupError::Invalid("automatic progress needs a thread-safe domain"));
        }
        Ok(Domain::new(self.raw.open_single_owner()?, Driver::Manual))
    }
}
