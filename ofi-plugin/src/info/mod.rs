//! `fi_getinfo`.

mod description;
mod offer;
mod places;

use std::ffi::c_int;

pub use description::{Description, Info, InfoList};
pub use offer::{COMPLETION_LEVELS, INJECT_SIZE, MAX_LANES, RECEIVE_DEFAULTS, TRANSMIT_DEFAULTS, max_message};
use offer::{Mismatch, offer};
use places::places;
use ringfab::raw::{NetworkSettings, Transport};

use crate::abi::*;
use crate::alias::{Alias, alias};
use crate::boundary::{Errno, INVALID, Out, Text, require, status};
use crate::libfabric::libfabric;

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
        require(flags & FOR_LAYERING == 0 && alias() != Alias::Refused, FI_ENODATA)?;
        libfabric().inspect(|libfabric| libfabric.adopt_log());
        let refuse = |why: Mismatch| {
            log::info!("nothing matches: {why}");
            Errno(FI_ENODATA)
        };
        let hints =
            hints.read_as_hints().map_err(|_| refuse("an address or a name in the hints is malformed".into()))?;
        // It tells the user what is wrong.
        ringfab::raw::check_settings().map_err(|_| Errno(FI_ENODATA))?;
        let network = NetworkSettings::from_env().map_err(|_| Errno(FI_ENODATA))?;
        let mut found = Vec::new();
        for place in places(hints, node.get()?, service.get()?, flags, &network).map_err(refuse)? {
            found.extend(offers(api, &place, &network).map_err(refuse)?);
        }
        out.write(InfoList::of(&found)?.release());
        Ok(())
    })
}

fn offers(api: u32, hints: &Description, network: &NetworkSettings) -> Result<Vec<Description>, Mismatch> {
    let remote = [Transport::Tcp, Transport::Verbs].into_iter().any(|it| network.transports().contains(it));
    let (mut found, mut mismatches) = (Vec::new(), Vec::new());
    for (kind, name) in KINDS.into_iter().filter(|&(kind, _)| [FI_EP_UNSPEC, kind].contains(&hints.ep.r#type)) {
        match offer(kind, api, remote, hints) {
            Ok(_) if kind == FI_EP_DGRAM && network.encrypts() => {
                mismatches.push(format!("for {name}, datagrams cannot be encrypted, and FI_RINGFAB_ENCRYPT is on"));
            }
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
