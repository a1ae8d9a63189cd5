//! How a domain is set up.
#![allow(unsafe_code)]

use std::fmt;
use std::ops::RangeInclusive;
use std::time::Duration;

use ringfab_providers::hooks::Hook;

use super::hooked::{Hooks, Stacked};
use super::settings::{Resolved, warn_once};
use super::shared::Shared;
use super::{Domain, Error, Interface, JobKey, Limits, NetworkSettings, SingleOwner, Transports};

/// Who moves a domain's data.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Progress {
    /// The user's own reads and waits.
    #[default]
    Manual,
    /// Those, and a thread that sleeps while there is nothing to do.
    Automatic,
}

type Choice = Box<dyn Fn(Resolved) -> Resolved + Send>;

/// Chooses a domain's settings. What is not chosen comes from the [environment](super::settings).
#[derive(Default)]
#[must_use]
pub struct DomainBuilder {
    choices: Vec<Choice>,
    hooks: Vec<Box<dyn Stacked>>,
    progress: Progress,
}

impl DomainBuilder {
    /// Nothing chosen.
    pub fn new() -> Self {
        Self::default()
    }

    /// The transports that reliable endpoints may use.
    pub fn transports(self, transports: impl Into<Transports>) -> Self {
        let transports = transports.into();
        self.network(move |network| network.with_transports(transports))
    }

    /// Where endpoints that are given no address listen.
    pub fn interface(self, interface: Interface) -> Self {
        self.network(move |network| network.with_interface(interface.clone()))
    }

    /// The ports from which endpoints that are given none choose.
    pub fn ports(self, ports: RangeInclusive<u16>) -> Self {
        self.network(move |network| network.with_ports(ports.clone()))
    }

    /// A directory in which to meet peers that share it but no network namespace, such as other containers.
    pub fn shm_dir(self, directory: impl Into<std::path::PathBuf>) -> Self {
        let directory = directory.into();
        self.network(move |network| network.with_shm_dir(directory.clone()))
    }

    /// How long a peer's host may be silent before the peer counts as dead.
    pub fn peer_timeout(self, timeout: Duration) -> Self {
        self.network(move |network| network.with_peer_timeout(timeout))
    }

    /// Whether a TCP link whose connection breaks dials again, and goes on where it stopped.
    pub fn resume(self, resumes: bool) -> Self {
        self.network(move |network| network.with_resume(resumes))
    }

    /// The interfaces or subnets over which each TCP link spreads.
    pub fn rails(self, rails: Interface) -> Self {
        self.network(move |network| network.with_rails(rails.clone()))
    }

    /// A TCP link's connections on each rail, or with no rails on the usual route: from 1 to 16.
    pub fn streams(self, streams: u8) -> Self {
        self.network(move |network| network.with_streams(streams))
    }

    /// Whether TCP links are encrypted. It needs a [job key](Self::job_key), and peers that encrypt too.
    pub fn encrypt(self, encrypts: bool) -> Self {
        self.network(move |network| network.with_encryption(encrypts))
    }

    /// Changes any setting of the network.
    pub fn network(self, change: impl Fn(NetworkSettings) -> NetworkSettings + Send + 'static) -> Self {
        self.choose(move |settings| Resolved { network: change(settings.network), ..settings })
    }

    /// Changes any of the limits.
    pub fn limits(self, change: impl Fn(&mut Limits) + Send + 'static) -> Self {
        self.choose(move |mut settings| {
            change(&mut settings.limits);
            settings
        })
    }

    /// The secret that peers must prove they hold.
    pub fn job_key(self, key: JobKey) -> Self {
        self.choose(move |settings| Resolved { job_key: Some(key), ..settings })
    }

    /// How long a blocking wait polls before it sleeps.
    pub fn spin(self, spin: Duration) -> Self {
        self.choose(move |settings| Resolved { spin, ..settings })
    }

    /// The longest that a close or an exit waits for a peer that takes nothing of what was sent to it.
    pub fn linger(self, linger: Duration) -> Self {
        self.choose(move |settings| Resolved { linger, ..settings })
    }

    /// Who moves the data.
    pub fn progress(self, progress: Progress) -> Self {
        Self { progress, ..self }
    }

    /// Adds a hook, inside those added earlier and those that the environment names.
    pub fn hook(mut self, hook: impl Hook + Send + 'static) -> Self {
        self.hooks.push(Box::new(hook));
        self
    }

    /// Opens a domain that any thread may use.
    ///
    /// # Errors
    /// If a setting is bad, or there are no file descriptors left.
    pub fn open(self) -> Result<Domain, Error> {
        Domain::new(Shared::new(self.resolve()?, Hooks::around(self.hooks)?)?, self.progress)
    }

    /// Opens a domain that stays on this thread, and takes no lock.
    ///
    /// # Errors
    /// As for [`open`](Self::open), and if automatic progress was chosen.
    pub fn open_single_owner(self) -> Result<Domain<SingleOwner>, Error> {
        if self.progress == Progress::Automatic {
            return Err(Error::Invalid("automatic progress needs a thread-safe domain"));
        }
        // SAFETY: every handle that can enter the domain is `SingleOwner`, so it cannot leave this thread.
        Domain::new(unsafe { Shared::unlocked(self.resolve()?, Hooks::around(self.hooks)?) }?, self.progress)
    }

    /// Opens a domain that takes no lock, for a caller that serialises its calls by other means.
    ///
    /// It takes its lock after all if it has automatic progress, and from when it is tied to an
    /// event queue or a wait set: those belong to no domain, so the caller's promise does not cover them.
    ///
    /// # Safety
    /// No two threads may use or drop the domain, or objects opened from it, at once. Only
    /// [`CompletionQueue::signal`](super::CompletionQueue::signal) is exempt.
    ///
    /// # Errors
    /// As for [`open`](Self::open).
    pub unsafe fn open_unlocked(self) -> Result<Domain, Error> {
        // SAFETY: the caller makes the same promise, and a progress thread starts the locking first.
        Domain::new(unsafe { Shared::unlocked(self.resolve()?, Hooks::around(self.hooks)?) }?, self.progress)
    }

    pub(super) fn resolve(&self) -> Result<Resolved, Error> {
        let settings = self.choices.iter().fold(Resolved::from_env()?, |settings, choice| choice(settings));
        let Limits { operations, peers, handshakes, announcements, .. } = settings.limits;
        if [operations, peers, handshakes, announcements].contains(&0) {
            return Err(Error::Invalid("the limits on operations, peers, handshakes and announcements cannot be 0"));
        }
        settings.network.missing_verbs_port().into_iter().for_each(warn_once);
        Ok(settings)
    }

    fn choose(mut self, choice: impl Fn(Resolved) -> Resolved + Send + 'static) -> Self {
        self.choices.push(Box::new(choice));
        self
    }
}

impl fmt::Debug for DomainBuilder {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("DomainBuilder").field("progress", &self.progress).finish_non_exhaustive()
    }
}
