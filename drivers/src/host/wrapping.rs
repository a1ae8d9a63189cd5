//! The settings that wrap TCP links: resuming, rails and encryption.

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::sync::Arc;

use ringfab_core::link::Transport;

use super::{Interface, LocalAddress, NetworkSettings, PortKind, Transports, ranking};
use crate::os::{SetupError, Watcher};
use crate::tcp::Spares;
use crate::wrappers::{self, Layers, Listeners, MAX_RAILS, MAX_STREAMS, Rail};

pub(super) const RESUME: &str = "FI_RINGFAB_RESUME";
pub(super) const RAILS: &str = "FI_RINGFAB_RAILS";
pub(super) const STREAMS: &str = "FI_RINGFAB_STREAMS";
pub(super) const ENCRYPT: &str = "FI_RINGFAB_ENCRYPT";

#[derive(Clone, Debug)]
pub(super) struct Wrapping {
    resumes: bool,
    rails: Option<Interface>,
    streams: u8,
    encrypts: bool,
}

impl Wrapping {
    pub(super) const NONE: Self = Self { resumes: false, rails: None, streams: 1, encrypts: false };

    fn layers(&self) -> Layers {
        Layers::NONE
            .with(Layers::RESUME, self.resumes)
            .with(Layers::STRIPE, self.rails.is_some() || self.streams > 1)
            .with(Layers::ENCRYPT, self.encrypts)
    }

    /// The first of the variables that is on.
    fn cause(&self) -> Option<&'static str> {
        let all = [
            (self.encrypts, ENCRYPT),
            (self.resumes, RESUME),
            (self.rails.is_some(), RAILS),
            (self.streams > 1, STREAMS),
        ];
        all.into_iter().find_map(|(is_on, name)| is_on.then_some(name))
    }

    pub(super) fn why_no_verbs(&self) -> Option<String> {
        self.cause().map(|name| format!("links stay on TCP while {name} is set"))
    }

    pub(super) fn check(&self) -> Result<(), SetupError> {
        let given = self.streams;
        let refusal = || SetupError::invalid(format!("a rail takes 1 to {MAX_STREAMS} streams, not {given}"));
        (1..=MAX_STREAMS).contains(&given).then_some(()).ok_or_else(refusal)
    }

    /// Whether a port of this kind can keep to these settings.
    pub(super) fn check_port(&self, kind: PortKind, transports: Transports) -> Result<(), SetupError> {
        let unsupported = |message: String| Err(SetupError::new(ErrorKind::Unsupported, message));
        match self.why_no_verbs() {
            _ if kind == PortKind::Datagram && self.encrypts => {
                unsupported(format!("datagrams cannot be encrypted, and {ENCRYPT} is on"))
            }
            _ if kind == PortKind::Datagram || !transports.use_tcp() => Ok(()),
            Some(why) if !transports.contains(Transport::Tcp) => {
                unsupported(format!("cannot use verbs: {why}; add tcp to the transports `{transports}`"))
            }
            _ => self.rail_addresses().map(drop),
        }
    }

    /// One address for each subnet of each interface, in the family that the interface has first. One that is down
    /// counts, so that links use it when it returns.
    pub(super) fn rail_addresses(&self) -> Result<Vec<LocalAddress>, SetupError> {
        let Some(choice) = &self.rails else { return Ok(Vec::new()) };
        let mut rails: Vec<LocalAddress> = Vec::new();
        for address in choice.pick_from(&ranking::configured()?).map_err(|error| error.within(RAILS))? {
            let rail = rail_at(&address);
            let is_covered = |known: &LocalAddress| {
                let known = rail_at(known);
                let is_other_family = known.address.is_ipv4() != rail.address.is_ipv4();
                known.device == rail.device && (is_other_family || known.shares_subnet_with(rail.address))
            };
            if rails.len() < MAX_RAILS && !rails.iter().any(is_covered) {
                rails.push(address);
            }
        }
        Ok(rails)
    }
}

fn rail_at(address: &LocalAddress) -> Rail {
    // An address with a label, such as `eth0:1`, goes with its interface.
    let device = address.interface.split(':').next().filter(|name| *name != "lo").map(Into::into);
    Rail { address: SocketAddr::new(address.ip, 0), prefix: address.prefix, device }
}

pub(super) fn parse_switch(text: &str) -> Result<bool, SetupError> {
    match text.to_ascii_lowercase().as_str() {
        "on" | "1" | "yes" | "y" | "true" | "enable" | "enabled" => Ok(true),
        "off" | "0" | "no" | "n" | "false" | "disable" | "disabled" => Ok(false),
        _ => Err(SetupError::invalid(format!("`{text}` is neither on nor off"))),
    }
}

/// Beside two switches, this one is often taken for a third.
pub(super) fn parse_rails(text: &str) -> Result<Option<Interface>, SetupError> {
    match parse_switch(text) {
        Ok(false) => Ok(None),
        Err(_) if text.eq_ignore_ascii_case("none") => Ok(None),
        Err(_) if !text.bytes().all(|byte| byte.is_ascii_digit()) => text.parse().map(Some),
        _ => {
            Err(SetupError::invalid(format!("`{text}` names no rails; list interfaces or subnets, such as eth0,eth1")))
        }
    }
}

impl NetworkSettings {
    /// Has a TCP link whose connection breaks dial again, and go on where it stopped. The peer must choose it too.
    #[must_use]
    pub fn with_resume(mut self, resumes: bool) -> Self {
        self.wrapping.resumes = resumes;
        self
    }

    /// Whether TCP links resume.
    pub fn resumes(&self) -> bool {
        self.wrapping.resumes
    }

    /// Spreads each TCP link over these interfaces or subnets, or with `None` over none. The peer must have rails too.
    #[must_use]
    pub fn with_rails(mut self, rails: impl Into<Option<Interface>>) -> Self {
        self.wrapping.rails = rails.into();
        self
    }

    /// Sets a link's connections on each rail, or with no rails on the usual route: from 1 to 16. Of two sides'
    /// numbers, the lower counts.
    #[must_use]
    pub fn with_streams(mut self, streams: u8) -> Self {
        self.wrapping.streams = streams;
        self
    }

    /// Encrypts TCP links under the job key, and refuses peers that do not. Verbs and datagrams are then not used.
    #[must_use]
    pub fn with_encryption(mut self, encrypts: bool) -> Self {
        self.wrapping.encrypts = encrypts;
        self
    }

    /// Whether TCP links are encrypted.
    pub fn encrypts(&self) -> bool {
        self.wrapping.encrypts
    }

    /// Lines for people on what wraps TCP links.
    pub(super) fn describe_wrappers(&self) -> Result<Vec<String>, SetupError> {
        let Wrapping { resumes, streams, encrypts, .. } = self.wrapping;
        let rails = self.wrapping.rail_addresses()?;
        let working = if rails.is_empty() { Vec::new() } else { ranking::all()? };
        let rails = rails.iter().map(|LocalAddress { interface, ip, prefix, .. }| {
            let is_up = working.iter().any(|it| it.ip == *ip && it.interface == *interface);
            format!("rail: {interface} {ip}/{prefix}{}", if is_up { "" } else { ", which is down" })
        });
        let others = [
            (streams > 1).then(|| format!("{streams} streams on each rail")),
            resumes.then(|| "links resume".into()),
            encrypts.then(|| "links are encrypted".into()),
        ];
        Ok(rails.chain(others.into_iter().flatten()).collect())
    }

    pub(super) fn wrappers(&self, watcher: Watcher, spares: Arc<Spares>) -> wrappers::Domain {
        let wrapping = self.wrapping.clone();
        let list_rails = move || wrapping.rail_addresses().unwrap_or_default().iter().map(rail_at).collect();
        let listeners = Listeners::new(watcher, self.ports.clone(), list_rails);
        wrappers::Domain::new(self.wrapping.layers(), self.wrapping.streams, self.peer_timeout(), spares, listeners)
    }
}
