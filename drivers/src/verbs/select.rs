//! Chooses a device, a port and a GID from what sysfs lists.

use std::fs;
use std::net::{IpAddr, Ipv6Addr};
use std::path::{Path, PathBuf};
use std::str::FromStr;

pub(super) use super::Addressing;
use super::Settings;

pub(super) const SYSFS: &str = "/sys/class";
/// The version of the ring layout that the rxe format implements.
const RXE_ABI: &str = "2";

/// Where our packets come from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Source {
    pub(super) device: String,
    pub(super) port: u8,
    pub(super) gid_index: u8,
    pub(super) gid: Ipv6Addr,
    pub(super) lid: u16,
    pub(super) addressing: Addressing,
}

fn text(path: impl AsRef<Path>) -> String {
    fs::read_to_string(path).unwrap_or_default().trim().into()
}

/// The names in a folder that parse, in rising order.
fn entries<T: FromStr + Ord>(folder: impl AsRef<Path>) -> Vec<T> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<T> = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    names.sort();
    names
}

pub(super) fn devices(sysfs: &Path) -> Vec<String> {
    entries(sysfs.join("infiniband"))
}

/// The uverbs file of `device`, if that is Soft-RoCE with rings that we know.
pub(super) fn rxe_file(sysfs: &Path, device: &str) -> Option<PathBuf> {
    let (folder, files) = (sysfs.join("infiniband").join(device), sysfs.join("infiniband_verbs"));
    let file = entries::<String>(&files).into_iter().find(|file| text(files.join(file).join("ibdev")) == device)?;
    let is_rxe = text(folder.join("node_desc")) == "rxe" && folder.join("parent").exists();
    (is_rxe && text(files.join(&file).join("abi_version")) == RXE_ABI).then(|| Path::new("/dev/infiniband").join(file))
}

fn sources_of_port(folder: &Path, device: &str, port: u8) -> Vec<Source> {
    let is_infiniband = text(folder.join("link_layer")) == "InfiniBand";
    let lid = u16::from_str_radix(text(folder.join("lid")).trim_start_matches("0x"), 16).unwrap_or(0);
    let source = |gid_index: u8| {
        let gid: Ipv6Addr = text(folder.join(format!("gids/{gid_index}"))).parse().ok()?;
        // An unused entry is zero, or on InfiniBand the subnet's prefix alone.
        if gid.is_unspecified() || (is_infiniband && gid.to_bits() as u64 == 0) {
            return None;
        }
        let addressing = match text(folder.join(format!("gid_attrs/types/{gid_index}"))).as_str() {
            _ if is_infiniband => Addressing::InfiniBand,
            "RoCE v2" if gid.to_ipv4_mapped().is_some() => Addressing::RoceV2Ipv4,
            "RoCE v2" => Addressing::RoceV2Ipv6,
            _ => Addressing::RoceV1,
        };
        Some(Source { device: device.into(), port, gid_index, gid, lid, addressing })
    };
    entries(folder.join("gids")).into_iter().filter_map(source).collect()
}

/// Every source that the settings allow. If there is none, the error says why for each device.
fn sources(sysfs: &Path, settings: &Settings) -> Result<Vec<Source>, String> {
    let mut devices = devices(sysfs);
    if devices.is_empty() {
        return Err(format!("this host has no RDMA device ({}/infiniband lists none)", sysfs.display()));
    }
    if let Some(wanted) = &settings.device {
        let named = devices.iter().filter(|device| device.eq_ignore_ascii_case(wanted));
        let Some(device) = named.max_by_key(|&device| device == wanted) else {
            return Err(format!("there is no RDMA device `{wanted}`; this host has {}", devices.join(", ")));
        };
        devices = vec![device.clone()];
    }

    let (mut found, mut reasons) = (Vec::new(), Vec::new());
    for device in &devices {
        let folder = sysfs.join("infiniband").join(device);
        if !text(folder.join("node_type")).starts_with("1:") {
            reasons.push(format!("{device} is neither InfiniBand nor RoCE"));
            continue;
        }
        for port in settings.port.map_or_else(|| entries(folder.join("ports")), |port| vec![port]) {
            let folder = folder.join(format!("ports/{port}"));
            let mut sources = sources_of_port(&folder, device, port);
            sources.retain(|source| settings.gid_index.is_none_or(|index| index == source.gid_index));
            match (text(folder.join("state")).split_once(": "), settings.gid_index) {
                (Some((_, "ACTIVE")), _) if !sources.is_empty() => found.append(&mut sources),
                (Some((_, "ACTIVE")), Some(index)) => reasons.push(format!("{device} port {port} has no GID {index}")),
                (Some((_, "ACTIVE")), None) => reasons.push(format!("{device} port {port} has no GID")),
                (Some((_, state)), _) => reasons.push(format!("{device} port {port} is {state}")),
                (None, _) => reasons.push(format!("{device} has no port {port}")),
            }
        }
    }
    if found.is_empty() { Err(reasons.join("; ")) } else { Ok(found) }
}

/// The best source for a link whose socket has the address `ip`.
///
/// Only a RoCE port with that very address is known to reach the peer. So another is taken only if the settings name
/// it, or the link has no TCP to fall back on.
pub(super) fn choose(sysfs: &Path, settings: &Settings, ip: IpAddr, may_fall_back: bool) -> Result<Source, String> {
    let is_named = settings.device.is_some() || settings.port.is_some() || settings.gid_index.is_some();
    let rank = |source: &Source| match (source.addressing, source.gid.to_canonical() == ip.to_canonical()) {
        (Addressing::RoceV2Ipv4 | Addressing::RoceV2Ipv6, true) => Some(0),
        (Addressing::RoceV1, true) => Some(1),
        (Addressing::InfiniBand, _) => Some(2),
        _ if may_fall_back && !is_named => None,
        (Addressing::RoceV2Ipv4, _) => Some(3),
        (Addressing::RoceV2Ipv6, _) if !source.gid.is_unicast_link_local() => Some(4),
        _ => Some(5),
    };
    let ranked = sources(sysfs, settings)?.into_iter().filter_map(|source| Some((rank(&source)?, source)));
    ranked.min_by_key(|(rank, _)| *rank).map(|(_, source)| source).ok_or_else(|| {
        format!("no RoCE port has the address {ip}; set FI_RINGFAB_IFACE or FI_RINGFAB_VERBS_DEVICE to choose one")
    })
}
