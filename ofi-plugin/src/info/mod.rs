//! `fi_getinfo`.

mod description;
mod offer;

use std::ffi::c_int;
use std::net::SocketAddr;

pub use description::{Description, Info, InfoList};
pub use offer::{COMPLETION_LEVELS, INJECT_SIZE, MAX_LANES, RECEIVE_DEFAULTS, TRANSMIT_DEFAULTS, max_message};
use offer::{Mismatch, offer};
use ringfab::raw::{NetworkSettings, Transport};

use crate::abi::*;
use crate::boundary::{Errno, INVALID, Out, Text, require, status};
use crate::libfabric::libfabric;
use crate::sockaddr;

/// Set when a utility provider looks for something to layer on. Its entries would come ahead of ours.
const FOR_LAYERING: u64 = 1 << 59;

const KINDS: [(u32, &str); 3] = [(FI_EP_RDM, "FI_EP_RDM"), (FI_EP_MSG, "FI_EP_MSG"), (FI_EP_DGRAM, "FI_EP_DGRAM")];

pub extern "C" fn getinfo(
    api: u32,
    node: Text,
    service: Text,
    flags: u64,
    hints: Info,
    out: Out<'_, *mut fi_info>,
) -> c_int {
    status(|| {
        let out = out.ok_or(INVALID)?;
        require(flags & FOR_LAYERING == 0, FI_ENODATA)?;
        libfabric().inspect(|libfabric| libfabric.adopt_log());
        let refuse = |why: Mismatch| {
            log::info!("nothing matches: {why}");
            Errno(FI_ENODATA)
        };
        let mut hints =
            hints.read_as_hints().map_err(|_| refuse("an address or a name in the hints is malformed".into()))?;
        // It tells the user what is wrong.
        ringfab::raw::check_settings().map_err(|_| Errno(FI_ENODATA))?;
        let network = NetworkSettings::from_env().map_err(|_| Errno(FI_ENODATA))?;
        choose_addresses(&mut hints, node.get()?, service.get()?, flags, &network).map_err(refuse)?;
        out.write(InfoList::of(&offers(api, &hints, &network).map_err(refuse)?)?.release());
        Ok(())
    })
}

fn offers(api: u32, hints: &Description, network: &NetworkSettings) -> Result<Vec<Description>, Mismatch> {
    let remote = [Transport::Tcp, Transport::Verbs].into_iter().any(|it| network.transports().contains(it));
    let (mut found, mut mismatches) = (Vec::new(), Vec::new());
    for (kind, name) in KINDS.into_iter().filter(|&(kind, _)| [FI_EP_UNSPEC, kind].contains(&hints.ep.r#type)) {
        match offer(kind, api, remote, hints) {
            Ok(description) => found.push(description),
            Err(why) => mismatches.push(format!("for {name}, {why}")),
        }
    }
    match (found.is_empty(), mismatches.is_empty()) {
        (false, _) => Ok(found),
        (true, false) => Err(mismatches.join("; ")),
        (true, true) => Err(format!("ep_attr->type is {}, but we have RDM, MSG and DGRAM", hints.ep.r#type)),
    }
}

/// Puts the addresses that the call names into `hints`, and a source in any case.
fn choose_addresses(
    hints: &mut Description,
    node: Option<&str>,
    service: Option<&str>,
    flags: u64,
    network: &NetworkSettings,
) -> Result<(), Mismatch> {
    let mut format = hints.addr_format;
    let port =
        service.map_or(Ok(0), |name| sockaddr::port_of(name).ok_or(format!("the service '{name}' is unknown")))?;
    let look_up = |node: &str, format| {
        sockaddr::resolve(node, port, format, flags & FI_NUMERICHOST != 0)
            .ok_or(format!("the node '{node}' has no address in addr_format {format}"))
    };
    if flags & FI_SOURCE != 0 {
        if let Some(node) = node {
            hints.source = Some(look_up(node, format)?);
        } else if service.is_some() {
            hints.source = Some(SocketAddr::new(default_source(hints, network)?.ip(), port));
        }
    } else if node.is_some() || service.is_some() {
        format = hints.source.map_or(format, sockaddr::format_of);
        hints.destination = Some(look_up(node.unwrap_or("localhost"), format)?);
    }
    let source = hints.source.map_or_else(|| default_source(hints, network), Ok)?;
    if !sockaddr::fits(source, hints.addr_format)
        || hints.destination.is_some_and(|to| to.is_ipv4() != source.is_ipv4())
    {
        return Err(format!("addr_format {} and the addresses are not all of one family", hints.addr_format));
    }
    (hints.source, hints.addr_format) = (Some(source), sockaddr::format_of(source));
    Ok(())
}

/// The best address that the settings allow in the caller's family; loopback if that is where it is going.
fn default_source(hints: &Description, network: &NetworkSettings) -> Result<SocketAddr, Mismatch> {
    let format = hints.destination.map_or(hints.addr_format, sockaddr::format_of);
    let stays_here = hints.destination.is_some_and(|to| to.ip().is_loopback());
    let addresses = network.addresses().map_err(|error| error.to_string())?;
    let fitting = addresses.iter().map(|local| SocketAddr::new(local.ip, 0)).filter(|&at| sockaddr::fits(at, format));
    fitting
        .min_by_key(|at| stays_here && !at.ip().is_loopback())
        .ok_or(format!("addr_format is {format}, and no interface that we may use has such an address"))
}
