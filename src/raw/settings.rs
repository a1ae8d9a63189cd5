//! The environment variables.

use std::env;
use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;
use std::sync::Mutex;
use std::time::Duration;

use ringfab_core::log;
use ringfab_drivers::typed;

use super::hooked::{Hooks, StandardError};
use super::{Error, JobKey, Limits, NetworkSettings, hold};

const PREFIX: &str = "FI_RINGFAB_";

/// An environment variable that ringfab reads. A choice made in code overrides it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Setting {
    /// Its name, which starts with `FI_RINGFAB_`.
    pub name: &'static str,
    /// What it does, and its default.
    pub help: &'static str,
}

const KEY: Setting = Setting {
    name: "FI_RINGFAB_KEY",
    help: "A secret that peers must prove they hold before any message is accepted (default: none)",
};
pub(super) const HOOKS: Setting = Setting {
    name: "FI_RINGFAB_HOOKS",
    help: "A comma list of trace, stats and faults[:seed=N][:busy=SHARE][:delay=SHARE][:errors=SHARE] (default: none)",
};
const UNEXPECTED_BYTES: Setting = Setting {
    name: "FI_RINGFAB_UNEXPECTED_BYTES",
    help: "A domain's budget for messages that arrive before their receive, with their records; K, M or G may follow (default: 64M)",
};
const EAGER_BYTES: Setting = Setting {
    name: "FI_RINGFAB_EAGER_BYTES",
    help: "The longest message that is sent without waiting for its receive (default: 128K)",
};
const MAX_OPERATIONS: Setting = Setting {
    name: "FI_RINGFAB_MAX_OPERATIONS",
    help: "The most pending operations in a domain, past which posts are refused as busy (default: 1M)",
};
const MAX_PEERS: Setting =
    Setting { name: "FI_RINGFAB_MAX_PEERS", help: "The most peers of a domain's endpoints together (default: 64K)" };
const SPIN_US: Setting = Setting {
    name: "FI_RINGFAB_SPIN_US",
    help: "Microseconds that a blocking wait polls before it sleeps (default: 40)",
};
const LINGER_MS: Setting = Setting {
    name: "FI_RINGFAB_LINGER_MS",
    help: "The most milliseconds that a close or an exit waits for a peer that takes nothing (default: 60000)",
};
/// Read by the libfabric provider alone.
const ALIAS: Setting = Setting {
    name: "FI_RINGFAB_ALIAS",
    help: "Set to tcp, the libfabric provider takes that name, for programs with a fixed list of providers (default: none)",
};

/// Every environment variable that ringfab reads.
pub fn settings() -> impl Iterator<Item = Setting> {
    let network = NetworkSettings::VARIABLES.iter().map(|&(name, help)| Setting { name, help });
    network.chain([KEY, HOOKS, UNEXPECTED_BYTES, EAGER_BYTES, MAX_OPERATIONS, MAX_PEERS, SPIN_US, LINGER_MS, ALIAS])
}

/// Checks every variable, for a caller that cannot hand an error's text to its user.
///
/// A bad value, an unknown variable, and an interface or directory that this host lacks are each reported once in a
/// process: in the log if that takes warnings, and otherwise on standard error.
///
/// # Errors
/// If a value is bad, so that no domain would open.
pub fn check_settings() -> Result<(), Error> {
    let checked = Resolved::from_env().and_then(|settings| Hooks::around(Vec::new()).map(|_| settings));
    let settings = checked.inspect_err(|error| warn_once(error.to_string()))?;
    // Not an error yet: an endpoint that is given its address, or sends datagrams, does without them.
    if let Err(error) = settings.network.check_host() {
        warn_once(error.to_string());
    }
    Ok(())
}

fn warn_of_unknown_variables() {
    for (name, _) in env::vars_os() {
        let name = name.to_string_lossy();
        let upper = name.to_ascii_uppercase();
        let Some(short) = upper.strip_prefix(PREFIX).filter(|_| settings().all(|known| known.name != name)) else {
            continue;
        };
        let advice = match nearest(short) {
            Some(nearest) => format!("did you mean {nearest}?"),
            None => "`ringfab info` lists the settings".into(),
        };
        warn_once(format!("{name} is not a setting, and is ignored; {advice}"));
    }
}

/// The setting that `short`, an upper-case name without the prefix, may stand for.
fn nearest(short: &str) -> Option<&'static str> {
    // A family's prefix would make all its members look near.
    let (family, word) = short.strip_prefix("VERBS_").map_or(("", short), |word| ("VERBS_", word));
    let members = || settings().filter_map(|known| Some((known.name[PREFIX.len()..].strip_prefix(family)?, known)));
    let spelt_out = word.replace('_', " ");
    let mut described = members().filter(|(_, known)| known.help.to_ascii_uppercase().contains(&spelt_out));
    if let (4.., Some((_, known)), None) = (word.len(), described.next(), described.next()) {
        return Some(known.name);
    }
    let likeness = members().map(|(name, known)| (strsim::jaro(word, name), known.name));
    if let Some((0.7.., name)) = likeness.max_by(|a, b| a.0.total_cmp(&b.0)) {
        return Some(name);
    }
    let is_shortened = |name: &str| {
        let mut letters = name.chars();
        name.chars().next() == word.chars().next() && word.chars().all(|letter| letters.any(|it| it == letter))
    };
    members().find(|(name, _)| is_shortened(name)).map(|(_, known)| known.name)
}

/// Most programs have no log, and a mistyped setting must not go unseen.
pub(super) fn warn_once(message: String) {
    static SAID: Mutex<Vec<String>> = Mutex::new(Vec::new());
    let mut said = hold(&SAID);
    if said.contains(&message) {
        return;
    }
    said.push(message.clone());
    drop(said);
    if log::takes_warnings() {
        log::warn!("{message}");
    } else {
        _ = writeln!(StandardError::default(), "{message}");
    }
}

/// What a domain runs with.
#[derive(Clone, Debug)]
pub(super) struct Resolved {
    pub(super) network: NetworkSettings,
    pub(super) limits: Limits,
    pub(super) job_key: Option<JobKey>,
    pub(super) spin: Duration,
    pub(super) linger: Duration,
}

impl Resolved {
    pub(super) fn from_env() -> Result<Self, Error> {
        warn_of_unknown_variables();
        let mut limits = Limits::HOST;
        limits.unexpected_bytes = UNEXPECTED_BYTES.number(0)?.unwrap_or(limits.unexpected_bytes);
        limits.eager_bytes = EAGER_BYTES.number(0)?.unwrap_or(limits.eager_bytes);
        limits.operations = MAX_OPERATIONS.number(1)?.unwrap_or(limits.operations);
        limits.peers = MAX_PEERS.number(1)?.unwrap_or(limits.peers);
        let job_key = match env::var_os(KEY.name) {
            // Most likely a shell variable that was not set; running with no key would let anyone in.
            Some(secret) if secret.is_empty() => {
                return Err(KEY.refuse("it is set but empty; give it a secret, or unset it".into()));
            }
            secret => secret.map(|secret| JobKey::new(secret.as_bytes())),
        };
        Ok(Self {
            network: NetworkSettings::from_env()?,
            limits,
            job_key,
            spin: SPIN_US.duration(Duration::from_micros, "microseconds")?.unwrap_or(Duration::from_micros(40)),
            linger: LINGER_MS.duration(Duration::from_millis, "milliseconds")?.unwrap_or(Duration::from_secs(60)),
        })
    }
}

impl Setting {
    pub(super) fn text(self) -> String {
        env::var_os(self.name).unwrap_or_default().to_string_lossy().trim().into()
    }

    pub(super) fn refuse(self, reason: String) -> Error {
        Error::Setting { name: self.name, reason }
    }

    fn number<N: TryFrom<u64>>(self, least: u64) -> Result<Option<N>, Error> {
        let text = self.text();
        if text.is_empty() {
            return Ok(None);
        }
        let malformed = || self.refuse(format!("{text:?} is not a whole number, such as 4096, 64K or 64MB"));
        let number = typed::size(&text).ok_or_else(malformed)?;
        let fitting = N::try_from(number).ok().filter(|_| number >= least);
        let most = u64::MAX >> (64 - 8 * size_of::<N>());
        fitting.map(Some).ok_or_else(|| self.refuse(format!("{text} is out of range; choose from {least} to {most}")))
    }

    fn duration(self, count: fn(u64) -> Duration, unit: &str) -> Result<Option<Duration>, Error> {
        let text = self.text();
        if text.is_empty() {
            return Ok(None);
        }
        let malformed = || self.refuse(format!("{text:?} is not a number of {unit}, or a time such as 50us or 30s"));
        // A count comes first, so `1m` is 2^20 of the variable's unit, as in every number, and a minute is `1min`.
        typed::size(&text).map(count).or_else(|| typed::duration(&text)).map(Some).ok_or_else(malformed)
    }
}
