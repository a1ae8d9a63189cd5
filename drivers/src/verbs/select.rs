//! Ranks the devices, ports and GIDs that sysfs lists.

use std::cmp::Reverse;
use std::net::{IpAddr, Ipv6Addr};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::{fmt, fs};

pub(super) use super::Addressing;
use super::Settings;
use crate::os::netlink;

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

/// A source, and what ranks it.
#[derive(Clone, Debug)]
pub(super) struct Candidate {
    pub(super) source: Source,
    /// In Mb/s; 0 if unknown.
    pub(super) rate: u32,
    /// How many of the GID's first bits name its subnet.
    pub(super) prefix: u8,
}

/// What is known of a link when its port is chosen.
#[derive(Clone, Copy, Debug)]
pub(super) struct Ends {
    /// The address of its socket.
    pub(super) local: IpAddr,
    pub(super) peer: Peer,
    pub(super) may_fall_back: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Peer {
    Unknown,
    /// The address that we dialled.
    At(IpAddr),
    /// The port that a dialler offers: its addressing as on the wire, and its GID.
    Offering(u8, Ipv6Addr),
}

/// The interfaces of our network namespace, and their addresses as GIDs, each with its prefix.
#[derive(Default)]
pub(super) struct Namespace {
    pub(super) interfaces: Vec<String>,
    pub(super) subnets: Vec<(Ipv6Addr, u8)>,
}

/// Every source that the settings allow, and why other devices and ports have none.
#[derive(Default)]
pub(super) struct Survey {
    pub(super) candidates: Vec<Candidate>,
    pub(super) refusals: Vec<String>,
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

pub(super) fn gid_of(ip: IpAddr) -> Ipv6Addr {
    match ip {
        IpAddr::V4(ip) => ip.to_ipv6_mapped(),
        IpAddr::V6(ip) => ip,
    }
}

pub(super) fn devices(sysfs: &Path) -> Vec<String> {
    entries(sysfs.join("infiniband"))
}

/// The sysfs folder of the uverbs file of `device`. It is the first thing to go when the device is removed.
pub(super) fn uverbs_folder(sysfs: &Path, device: &str) -> Option<PathBuf> {
    let files = sysfs.join("infiniband_verbs");
    let mut folders = entries::<String>(&files).into_iter().map(|file| files.join(file));
    folders.find(|folder| text(folder.join("ibdev")) == device)
}

/// Whether `device` is Soft-RoCE with rings that we know.
pub(super) fn is_rxe(sysfs: &Path, device: &str) -> bool {
    let folder = sysfs.join("infiniband").join(device);
    text(folder.join("node_desc")) == "rxe"
        && folder.join("parent").exists()
        && uverbs_folder(sysfs, device).is_some_and(|uverbs| text(uverbs.join("abi_version")) == RXE_ABI)
}

impl Namespace {
    /// `None` in a sandbox that refuses netlink.
    pub(super) fn current() -> Option<Self> {
        let subnet = |it: netlink::Address| (gid_of(it.ip), it.prefix + if it.ip.is_ipv4() { 96 } else { 0 });
        Some(Self {
            interfaces: netlink::devices().ok()?.into_iter().map(|device| device.name).collect(),
            subnets: netlink::addresses().ok()?.into_iter().map(subnet).collect(),
        })
    }

    /// The prefix of a RoCE GID, unless it is another namespace's. A port has a link-local GID even without IPv6.
    fn prefix_of(&self, gid: Ipv6Addr, interface: &str) -> Option<u8> {
        if !interface.is_empty() && !self.interfaces.iter().any(|name| name == interface) {
            return None;
        }
        let own = self.subnets.iter().find(|(address, _)| *address == gid).map(|&(_, prefix)| prefix);
        own.or(gid.is_unicast_link_local().then_some(64))
    }
}

fn candidates_of_port(folder: &Path, device: &str, port: u8, namespace: Option<&Namespace>) -> Vec<Candidate> {
    let is_infiniband = text(folder.join("link_layer")) == "InfiniBand";
    let lid = u16::from_str_radix(text(folder.join("lid")).trim_start_matches("0x"), 16).unwrap_or(0);
    // Such as "2.5 Gb/sec (1X SDR)".
    let rate = text(folder.join("rate")).split(' ').next().and_then(|rate| rate.parse::<f32>().ok()).unwrap_or(0.0);
    let candidate = |gid_index: u8| {
        let gid: Ipv6Addr = text(folder.join(format!("gids/{gid_index}"))).parse().ok()?;
        // An unused entry is zero, or on InfiniBand the subnet's prefix alone.
        if gid.is_unspecified() || (is_infiniband && gid.to_bits() as u64 == 0) {
            return None;
        }
        let attribute = |name| text(folder.join(format!("gid_attrs/{name}/{gid_index}")));
        let addressing = match attribute("types").as_str() {
            _ if is_infiniband => Addressing::InfiniBand,
            "RoCE v2" if gid.to_ipv4_mapped().is_some() => Addressing::RoceV2Ipv4,
            "RoCE v2" => Addressing::RoceV2Ipv6,
            "" if folder.join("gid_attrs").exists() => return None,
            _ => Addressing::RoceV1,
        };
        let prefix = match namespace {
            _ if is_infiniband => 64,
            Some(namespace) => namespace.prefix_of(gid, &attribute("ndevs"))?,
            None => 128,
        };
        let source = Source { device: device.into(), port, gid_index, gid, lid, addressing };
        Some(Candidate { source, rate: (rate * 1000.0) as u32, prefix })
    };
    entries(folder.join("gids")).into_iter().filter_map(candidate).collect()
}

impl Candidate {
    fn has_on_subnet(&self, gid: Ipv6Addr) -> bool {
        (self.source.gid.to_bits() ^ gid.to_bits()).leading_zeros() >= self.prefix.into()
    }

    fn shares_port_with(&self, other: &Self) -> bool {
        (&self.source.device, self.source.port) == (&other.source.device, other.source.port)
    }

    /// The lower the better. `None` if it cannot serve the link, or nothing shows that it does and it `needs_evidence`.
    fn rank(&self, ends: &Ends, needs_evidence: bool) -> Option<impl Ord + use<>> {
        let Source { addressing, gid, .. } = self.source;
        let is_infiniband = addressing == Addressing::InfiniBand;
        let (is_near, is_offered) = match ends.peer {
            Peer::Unknown => (false, false),
            Peer::At(ip) => (!is_infiniband && self.has_on_subnet(gid_of(ip)), false),
            Peer::Offering(offered, _) if offered != addressing as u8 => return None,
            Peer::Offering(_, gid) => (self.has_on_subnet(gid), true),
        };
        let is_own = gid == gid_of(ends.local);
        // Every link-local address is on the same subnet, whatever its cable.
        let is_evident = is_infiniband || is_own || (is_near && !gid.is_unicast_link_local());
        let kind = match addressing {
            Addressing::InfiniBand => 0,
            Addressing::RoceV2Ipv4 => 1,
            Addressing::RoceV2Ipv6 if !gid.is_unicast_link_local() => 2,
            Addressing::RoceV2Ipv6 => 3,
            Addressing::RoceV1 => 4,
        };
        // The dialler's port is settled, so reaching it counts for more than speed.
        let reach = (!(is_offered && is_near), !is_evident);
        (is_evident || !needs_evidence).then_some((reach, Reverse(self.rate), !is_infiniband, !is_near, !is_own, kind))
    }
}

impl fmt::Display for Candidate {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Source { device, port, gid_index, gid, addressing, .. } = &self.source;
        let kind = match addressing {
            Addressing::InfiniBand => "InfiniBand",
            Addressing::RoceV1 => "RoCE v1",
            Addressing::RoceV2Ipv4 | Addressing::RoceV2Ipv6 => "RoCE v2",
        };
        let (gid, rate) = (gid.to_canonical(), f64::from(self.rate) / 1000.0);
        write!(out, "{device} port {port}, GID {gid_index} ({gid}), {kind} at {rate} Gb/s")
    }
}

impl Survey {
    /// Without a `namespace`, every GID is taken for ours.
    pub(super) fn take(sysfs: &Path, settings: &Settings, namespace: Option<&Namespace>) -> Self {
        let refusal = |why| Self { candidates: Vec::new(), refusals: vec![why] };
        let mut devices = devices(sysfs);
        if devices.is_empty() {
            return refusal(format!("this host has no RDMA device ({}/infiniband lists none)", sysfs.display()));
        }
        if let Some(wanted) = &settings.device {
            let named = devices.iter().filter(|device| device.eq_ignore_ascii_case(wanted));
            let Some(device) = named.max_by_key(|&device| device == wanted) else {
                return refusal(format!("there is no RDMA device `{wanted}`; this host has {}", devices.join(", ")));
            };
            devices = vec![device.clone()];
        }

        let mut survey = Self::default();
        for device in &devices {
            let folder = sysfs.join("infiniband").join(device);
            if !text(folder.join("node_type")).starts_with("1:") {
                survey.refusals.push(format!("{device} is neither InfiniBand nor RoCE"));
                continue;
            }
            for port in settings.port.map_or_else(|| entries(folder.join("ports")), |port| vec![port]) {
                let folder = folder.join(format!("ports/{port}"));
                let why = match text(folder.join("state")).split_once(": ") {
                    Some((_, "ACTIVE")) => {
                        let mut found = candidates_of_port(&folder, device, port, namespace);
                        found.retain(|it| settings.gid_index.is_none_or(|index| index == it.source.gid_index));
                        if !found.is_empty() {
                            survey.candidates.append(&mut found);
                            continue;
                        }
                        let index = settings.gid_index.map_or_else(String::new, |index| format!(" {index}"));
                        format!("{device} port {port} has no GID{index} in this network namespace")
                    }
                    Some((_, state)) => format!("{device} port {port} is {state}"),
                    None => format!("{device} has no port {port}"),
                };
                survey.refusals.push(why);
            }
        }
        survey
    }

    /// The best GID of each port that may serve a link, the best port first.
    ///
    /// A RoCE port is known to reach the peer only if it has the socket's address or the peer's subnet. So another is
    /// taken only if the settings name it, or the link has no TCP to fall back on.
    pub(super) fn ranked(&self, settings: &Settings, ends: &Ends) -> Vec<&Candidate> {
        let needs_evidence = ends.may_fall_back && !settings.names_port();
        let mut ranked: Vec<_> =
            self.candidates.iter().filter_map(|it| Some((it.rank(ends, needs_evidence)?, it))).collect();
        ranked.sort_by(|a, b| a.0.cmp(&b.0));
        one_for_each_port(ranked.into_iter().map(|(_, candidate)| candidate))
    }

    /// A line on the port at `place` in the ranking, and then why each other was passed over. Those before it had
    /// `failures`.
    pub(super) fn explain_choice(
        &self,
        settings: &Settings,
        ends: &Ends,
        place: usize,
        failures: Vec<String>,
    ) -> Vec<String> {
        let ranked = self.ranked(settings, ends);
        let lower = ranked[place + 1..].iter().map(|candidate| format!("{candidate}, ranks lower"));
        let others = failures.into_iter().chain(lower).chain(self.left_out(&ranked, ends));
        let others = others.map(|why| format!("passed over: {why}"));
        std::iter::once(format!("chosen: {}", ranked[place])).chain(others).collect()
    }

    /// Why each port that is not among the `ranked` is left out.
    pub(super) fn left_out(&self, ranked: &[&Candidate], ends: &Ends) -> Vec<String> {
        let ports = one_for_each_port(&self.candidates);
        let unranked = ports.into_iter().filter(|port| !ranked.iter().any(|it| it.shares_port_with(port)));
        let explain = |port: &Candidate| {
            let is_alike = |it: &Candidate| it.shares_port_with(port) && it.rank(ends, false).is_some();
            let Source { device, port, .. } = &port.source;
            if self.candidates.iter().any(is_alike) {
                format!(
                    "{device} port {port} has neither the address {} nor the peer's subnet \
                     (FI_RINGFAB_IFACE or FI_RINGFAB_VERBS_DEVICE can choose it)",
                    ends.local
                )
            } else {
                format!("the peer's port is addressed in another way than {device} port {port}")
            }
        };
        unranked.map(explain).chain(self.refusals.iter().cloned()).collect()
    }
}

/// Why this host has no port such as the settings name.
pub(crate) fn missing_port(settings: &Settings) -> Option<String> {
    missing_port_in(SYSFS.as_ref(), settings)
}

/// A host with no device at all is no mistake, since one environment serves unlike hosts.
pub(super) fn missing_port_in(sysfs: &Path, settings: &Settings) -> Option<String> {
    if !settings.names_port() || devices(sysfs).is_empty() {
        return None;
    }
    let survey = Survey::take(sysfs, settings, Namespace::current().as_ref());
    survey.candidates.is_empty().then(|| survey.refusals.join("; "))
}

fn one_for_each_port<'a>(candidates: impl IntoIterator<Item = &'a Candidate>) -> Vec<&'a Candidate> {
    let mut firsts: Vec<&Candidate> = Vec::new();
    for candidate in candidates {
        if !firsts.iter().any(|first| first.shares_port_with(candidate)) {
            firsts.push(candidate);
        }
    }
    firsts
}
