//! `ringfab info`: what this host offers, under the settings of the environment.

use std::fmt::Write;

use anyhow::Result;
use ringfab::{Domain, Hints, NetworkSettings, discover, settings};

use crate::options::size_text;

pub fn run() -> Result<()> {
    let (network, domain) = (NetworkSettings::from_env()?, Domain::open()?);
    let mut text = format!("ringfab {}\n\ntransports\n", env!("CARGO_PKG_VERSION"));
    for report in network.report() {
        let state = report.unavailable.map_or("available".into(), |reason| format!("unavailable: {reason}"));
        writeln!(text, "  {:<8}{state}", report.transport)?;
    }

    text += "\naddresses, the default first\n";
    let addresses = network.addresses()?;
    for address in &addresses {
        writeln!(text, "  {:<16}{}/{}", address.interface, address.ip, address.prefix)?;
    }

    text += "\nendpoints\n";
    let offers = discover(&Hints::default())?;
    for offer in offers.iter().filter(|offer| offer.address == offers[0].address) {
        offer.to_string().lines().try_for_each(|line| writeln!(text, "  {line}"))?;
    }

    text += "\nlimits of a domain\n";
    let limits = domain.limits();
    for (name, value) in [
        ("pending operations", limits.operations.to_string()),
        ("peers", limits.peers.to_string()),
        ("handshakes in progress", limits.handshakes.to_string()),
        ("unexpected messages", size_text(limits.unexpected_bytes)),
        ("  in flight from one peer", size_text(limits.peer_window)),
        ("longest eager message", size_text(limits.eager_bytes)),
        ("longest inject", size_text(limits.inject_bytes)),
        ("silence of a dead peer", format!("{:?}", network.peer_timeout())),
    ] {
        writeln!(text, "  {name:<26}{value}")?;
    }

    // Values are left out: one of them is a secret.
    text += "\nenvironment\n";
    for setting in settings() {
        let mark = if std::env::var_os(setting.name).is_some() { " (set)" } else { "" };
        writeln!(text, "  {}{mark}\n      {}", setting.name, setting.help)?;
    }
    crate::print(&text)
}
