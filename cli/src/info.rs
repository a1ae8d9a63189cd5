//! `ringfab info`: what this host offers and what would be chosen, under the settings of the environment.

use std::fmt::{self, Display};
use std::net::IpAddr;

use anyhow::Result;
use ringfab::{Domain, Hints, NetworkSettings, Transport, TransportReport, discover, settings};
use serde::Serialize;

use crate::options::size_text;

pub fn run(json: bool) -> Result<()> {
    let info = Info::gather()?;
    crate::print(&if json { serde_json::to_string_pretty(&info)? + "\n" } else { info.to_string() })
}

#[derive(Serialize)]
struct Info {
    version: &'static str,
    chosen: Chosen,
    transports: Vec<Availability>,
    addresses: Vec<Address>,
    endpoints: Vec<Endpoint>,
    limits: Limits,
    settings: Vec<Setting>,
}

#[derive(Serialize)]
struct Chosen {
    address: Address,
    same_process: Choice,
    same_host: Choice,
    other_hosts: Choice,
}

/// The transport for one kind of peer, if that peer allows it too.
#[derive(Serialize)]
struct Choice {
    transport: Option<&'static str>,
    reason: String,
}

#[derive(Serialize)]
struct Availability {
    name: &'static str,
    available: bool,
    reason: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    details: Vec<String>,
}

#[derive(Clone, Serialize)]
struct Address {
    interface: String,
    ip: IpAddr,
    prefix: u8,
    reason: String,
}

#[derive(Serialize)]
struct Endpoint {
    kind: String,
    transports: Vec<&'static str>,
    capabilities: Vec<String>,
    max_message: usize,
    max_inject: usize,
    max_segments: usize,
    max_lanes: u8,
    #[serde(skip)]
    text: String,
}

#[derive(Serialize)]
struct Limits {
    operations: u32,
    peers: u32,
    handshakes: u32,
    unexpected_bytes: usize,
    peer_window: usize,
    eager_bytes: usize,
    inject_bytes: usize,
    peer_timeout_seconds: f64,
}

/// Values are left out: one of them is a secret.
#[derive(Serialize)]
struct Setting {
    name: &'static str,
    set: bool,
    help: &'static str,
}

impl Info {
    fn gather() -> Result<Self> {
        let (network, domain) = (NetworkSettings::from_env()?, Domain::open()?);
        let limits = domain.limits();
        let addresses: Vec<_> = network.addresses()?.into_iter().map(Address::from).collect();
        let (reports, offers) = (network.report(), discover(&Hints::default())?);
        Ok(Self {
            version: env!("CARGO_PKG_VERSION"),
            chosen: Chosen::new(addresses[0].clone(), &reports),
            transports: reports.into_iter().map(Availability::from).collect(),
            addresses,
            endpoints: offers.iter().filter(|offer| offer.address == offers[0].address).map(Endpoint::from).collect(),
            limits: Limits {
                operations: limits.operations,
                peers: limits.peers,
                handshakes: limits.handshakes,
                unexpected_bytes: limits.unexpected_bytes,
                peer_window: limits.peer_window,
                eager_bytes: limits.eager_bytes,
                inject_bytes: limits.inject_bytes,
                peer_timeout_seconds: network.peer_timeout().as_secs_f64(),
            },
            settings: settings()
                .map(|it| Setting { name: it.name, set: std::env::var_os(it.name).is_some(), help: it.help })
                .collect(),
        })
    }
}

impl Chosen {
    fn new(mut address: Address, reports: &[TransportReport]) -> Self {
        use Transport::{Local, Shm, Tcp, Verbs};
        if let Some(list) = std::env::var("FI_RINGFAB_IFACE").ok().filter(|list| !list.trim().is_empty()) {
            address.reason =
                format!("it is the first that FI_RINGFAB_IFACE={} allows; {}", list.trim(), address.reason);
        }
        let other_hosts = if address.ip.is_loopback() {
            Choice { transport: None, reason: "they cannot dial a loopback address".into() }
        } else {
            Choice::first_of(&[Verbs, Tcp], reports)
        };
        Self {
            address,
            same_process: Choice::first_of(&[Local, Shm, Verbs, Tcp], reports),
            same_host: Choice::first_of(&[Shm, Verbs, Tcp], reports),
            other_hosts,
        }
    }
}

impl Choice {
    fn first_of(order: &[Transport], reports: &[TransportReport]) -> Self {
        let works = |transport| reports.iter().any(|it| it.transport == transport && it.unavailable.is_none());
        let transport = order.iter().copied().find(|&transport| works(transport)).map(Transport::name);
        let names = order.iter().map(|transport| transport.name()).collect::<Vec<_>>().join(", ");
        let reason = match transport {
            Some(_) => format!("it is the first of {names} that is available"),
            None => format!("none of {names} is available"),
        };
        Self { transport, reason }
    }
}

impl From<TransportReport> for Availability {
    fn from(report: TransportReport) -> Self {
        let TransportReport { transport, unavailable, details, .. } = report;
        Self { name: transport.name(), available: unavailable.is_none(), reason: unavailable, details }
    }
}

impl From<ringfab::LocalAddress> for Address {
    fn from(address: ringfab::LocalAddress) -> Self {
        Self { interface: address.interface, ip: address.ip, prefix: address.prefix, reason: address.reason.into() }
    }
}

impl From<&ringfab::Info> for Endpoint {
    fn from(offer: &ringfab::Info) -> Self {
        Self {
            kind: format!("{:?}", offer.kind).to_lowercase(),
            transports: offer.transports.iter().map(Transport::name).collect(),
            capabilities: offer.capabilities.iter().map(|capability| capability.to_string()).collect(),
            max_message: offer.max_message,
            max_inject: offer.max_inject,
            max_segments: offer.max_segments,
            max_lanes: offer.max_lanes,
            text: offer.to_string(),
        }
    }
}

impl Display for Info {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Chosen { address, same_process, same_host, other_hosts } = &self.chosen;
        writeln!(out, "ringfab {}\n\nchosen", self.version)?;
        writeln!(out, "  {:<16}{} on {}: {}", "address", address.ip, address.interface, address.reason)?;
        for (peer, choice) in [("same process", same_process), ("same host", same_host), ("other hosts", other_hosts)] {
            writeln!(out, "  {peer:<16}{}: {}", choice.transport.unwrap_or("nothing"), choice.reason)?;
        }

        writeln!(out, "\ntransports")?;
        for Availability { name, reason, details, .. } in &self.transports {
            let state = reason.as_ref().map_or("available".into(), |reason| format!("unavailable: {reason}"));
            writeln!(out, "  {name:<8}{state}")?;
            details.iter().try_for_each(|line| writeln!(out, "  {:<8}{line}", ""))?;
        }

        writeln!(out, "\naddresses, the default first")?;
        for Address { interface, ip, prefix, reason } in &self.addresses {
            writeln!(out, "  {interface:<16}{:<19} {reason}", format!("{ip}/{prefix}"))?;
        }

        writeln!(out, "\nendpoints")?;
        for line in self.endpoints.iter().flat_map(|endpoint| endpoint.text.lines()) {
            writeln!(out, "  {line}")?;
        }

        writeln!(out, "\nlimits of a domain")?;
        let limits = &self.limits;
        for (name, value) in [
            ("pending operations", limits.operations.to_string()),
            ("peers", limits.peers.to_string()),
            ("handshakes in progress", limits.handshakes.to_string()),
            ("unexpected messages", size_text(limits.unexpected_bytes)),
            ("  in flight from one peer", size_text(limits.peer_window)),
            ("longest eager message", size_text(limits.eager_bytes)),
            ("longest inject", size_text(limits.inject_bytes)),
            ("silence of a dead peer", format!("{}s", limits.peer_timeout_seconds)),
        ] {
            writeln!(out, "  {name:<26}{value}")?;
        }

        writeln!(out, "\nenvironment")?;
        for Setting { name, set, help } in &self.settings {
            writeln!(out, "  {name}{}\n      {help}", if *set { " (set)" } else { "" })?;
        }
        Ok(())
    }
}
