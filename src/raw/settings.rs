//! The environment variables.

use std::env;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use super::{Error, JobKey, Limits, NetworkSettings};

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

/// Every environment variable that ringfab reads.
pub fn settings() -> impl Iterator<Item = Setting> {
    let network = NetworkSettings::VARIABLES.iter().map(|&(name, help)| Setting { name, help });
    network.chain([KEY, HOOKS, UNEXPECTED_BYTES, EAGER_BYTES, MAX_OPERATIONS, MAX_PEERS, SPIN_US, LINGER_MS])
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
        let mut limits = Limits::HOST;
        limits.unexpected_bytes = UNEXPECTED_BYTES.number(0)?.unwrap_or(limits.unexpected_bytes);
        limits.eager_bytes = EAGER_BYTES.number(0)?.unwrap_or(limits.eager_bytes);
        limits.operations = MAX_OPERATIONS.number(1)?.unwrap_or(limits.operations);
        limits.peers = MAX_PEERS.number(1)?.unwrap_or(limits.peers);
        let job_key = match env::var_os(KEY.name) {
            // Most likely a shell variable that was not set; running with no key would let anyone in.
            Some(secret) if secret.is_empty() => return Err(KEY.refuse("it is set but empty".into())),
            secret => secret.map(|secret| JobKey::new(secret.as_bytes())),
        };
        Ok(Self {
            network: NetworkSettings::from_env()?,
            limits,
            job_key,
            spin: Duration::from_micros(SPIN_US.number(0)?.unwrap_or(40)),
            linger: Duration::from_millis(LINGER_MS.number(0)?.unwrap_or(60_000)),
        })
    }
}

impl Setting {
    pub(super) fn text(self) -> String {
        env::var_os(self.name).unwrap_or_default().to_string_lossy().into_owned()
    }

    pub(super) fn refuse(self, reason: String) -> Error {
        Error::Setting { name: self.name, reason }
    }

    fn number<N: TryFrom<u64>>(self, least: u64) -> Result<Option<N>, Error> {
        let text = self.text();
        if text.is_empty() {
            return Ok(None);
        }
        let number = parse_size(&text).ok_or_else(|| self.refuse(format!("{text:?} is not a whole number")))?;
        let fitting = N::try_from(number).ok().filter(|_| number >= least);
        fitting.map(Some).ok_or_else(|| self.refuse(format!("{text} is out of range")))
    }
}

fn parse_size(text: &str) -> Option<u64> {
    let units = [(['k', 'K'], 1 << 10), (['m', 'M'], 1 << 20), (['g', 'G'], 1 << 30)];
    let suffixed = units.into_iter().find_map(|(letter, unit)| Some((text.strip_suffix(letter)?, unit)));
    let (digits, unit) = suffixed.unwrap_or((text, 1));
    digits.parse::<u64>().ok()?.checked_mul(unit)
}
