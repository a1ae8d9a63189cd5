//! Where an endpoint could be: the addresses that a call names, and a domain for each interface.

use std::net::{IpAddr, SocketAddr};

use ringfab::raw::{LocalAddress, NetworkSettings};

use super::Description;
use super::offer::{Mismatch, NAME};
use crate::abi::*;
use crate::sockaddr;

/// Open MPI and Mercury spread their processes over all the domains that they are shown, bridges and loopback
/// among them. They ask for these capabilities, so hints that do are shown only the best interface.
const ASKED_BY_SPREADERS: u64 = FI_TAGGED | FI_RMA | FI_ATOMIC;

/// `hints` with addresses and a domain's name filled in, once for each domain that fits; the best is first.
pub fn places(
    mut hints: Description,
    node: Option<&str>,
    service: Option<&str>,
    flags: u64,
    network: &NetworkSettings,
) -> Result<Vec<Description>, Mismatch> {
    let port = take_addresses(&mut hints, node, service, flags)?;
    let interface = hints.domain_name.as_deref().filter(|name| !name.eq_ignore_ascii_case(NAME));
    let format = hints.source.or(hints.destination).map_or(hints.addr_format, sockaddr::format_of);
    let at = |local: LocalAddress, port| (local.interface, SocketAddr::new(local.ip, port));
    let found = match (hints.source, interface) {
        (Some(source), Some(name)) if !source.ip().is_unspecified() => {
            let holder = holders(source.ip()).find(|holder| holder.eq_ignore_ascii_case(name));
            vec![(holder.ok_or(format!("domain_attr->name is '{name}', which does not have {}", source.ip()))?, source)]
        }
        (source, Some(name)) => vec![at(address_of(name, format, network)?, source.map_or(port, |it| it.port()))],
        (Some(source), None) => vec![(holders(source.ip()).next().unwrap_or(NAME.into()), source)],
        (None, None) => allowed(&hints, format, network)?.into_iter().map(|local| at(local, port)).collect(),
    };
    let keeps_name = hints.domain_name.is_some() && interface.is_none();
    let place = |(name, source): (String, SocketAddr)| {
        if !sockaddr::fits(source, hints.addr_format)
            || hints.destination.is_some_and(|to| to.is_ipv4() != source.is_ipv4())
        {
            return Err(format!("addr_format {} and the addresses are not all of one family", hints.addr_format));
        }
        Ok(Description {
            source: Some(source),
            addr_format: sockaddr::format_of(source),
            domain_name: Some(if keeps_name { NAME.into() } else { name }),
            ..hints.clone()
        })
    };
    found.into_iter().map(place).collect()
}

/// Puts the addresses that the call names into `hints`. Returns the port for a source that is yet to be chosen.
fn take_addresses(
    hints: &mut Description,
    node: Option<&str>,
    service: Option<&str>,
    flags: u64,
) -> Result<u16, Mismatch> {
    let port =
        service.map_or(Ok(0), |name| sockaddr::port_of(name).ok_or(format!("the service '{name}' is unknown")))?;
    let look_up = |node: &str, format| {
        sockaddr::resolve(node, port, format, flags & FI_NUMERICHOST != 0)
            .ok_or(format!("the node '{node}' has no address in addr_format {format}"))
    };
    if node.is_none() && service.is_none() {
        Ok(0)
    } else if flags & FI_SOURCE != 0 {
        hints.source = node.map(|node| look_up(node, hints.addr_format)).transpose()?;
        Ok(port)
    } else {
        let format = hints.source.map_or(hints.addr_format, sockaddr::format_of);
        hints.destination = Some(look_up(node.unwrap_or("localhost"), format)?);
        Ok(0)
    }
}

/// Whatever the settings say: what the caller names overrides them.
fn all_addresses() -> Vec<LocalAddress> {
    NetworkSettings::default().addresses().unwrap_or_default()
}

fn fits(local: &LocalAddress, format: u32) -> bool {
    sockaddr::fits(SocketAddr::new(local.ip, 0), format)
}

/// The names of the interfaces that have `ip`.
fn holders(ip: IpAddr) -> impl Iterator<Item = String> {
    let ip = ip.to_canonical();
    let holds = move |local: &LocalAddress| local.ip == ip || (local.ip.is_loopback() && ip.is_loopback());
    all_addresses().into_iter().filter(holds).map(|local| local.interface)
}

/// The best address of an interface, and one that the settings allow if it has such.
fn address_of(interface: &str, format: u32, network: &NetworkSettings) -> Result<LocalAddress, Mismatch> {
    let mut usable = network.addresses().unwrap_or_default();
    usable.extend(all_addresses());
    usable.retain(|local| fits(local, format));
    usable.iter().find(|local| local.interface.eq_ignore_ascii_case(interface)).cloned().ok_or_else(|| {
        let names: Vec<_> = best_of_each(usable).into_iter().map(|local| local.interface).collect();
        format!("domain_attr->name is '{interface}', but in addr_format {format} we have {}", names.join(", "))
    })
}

/// The addresses to offer to a caller who names none; loopback if that is where it is going.
fn allowed(hints: &Description, format: u32, network: &NetworkSettings) -> Result<Vec<LocalAddress>, Mismatch> {
    let mut found = network.addresses().map_err(|error| error.to_string())?;
    found.retain(|local| fits(local, format));
    if found.is_empty() {
        return Err(format!("addr_format is {format}, and no interface that we may use has such an address"));
    }
    let stays_here = hints.destination.is_some_and(|to| to.ip().is_loopback());
    found.sort_by_key(|local| stays_here && !local.ip.is_loopback());
    let may_spread = (hints.caps | hints.tx.caps | hints.rx.caps) & ASKED_BY_SPREADERS != 0;
    if may_spread || hints.destination.is_some() || hints.domain_name.is_some() {
        found.truncate(1);
    }
    Ok(best_of_each(found))
}

fn best_of_each(mut addresses: Vec<LocalAddress>) -> Vec<LocalAddress> {
    let mut seen = std::collections::HashSet::new();
    addresses.retain(|local| seen.insert(local.interface.clone()));
    addresses
}
