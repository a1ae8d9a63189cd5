//! Discovery: hints in, the configurations that meet them out.

use std::fmt;
use std::net::IpAddr;

use super::{
    DomainBuilder, EndpointKind, Error, Interface, Limits, LocalAddress, MAX_DATAGRAM, MAX_SEGMENTS, Transport,
    TransportReport, Transports,
};

bitflags::bitflags! {
    /// What a kind of endpoint can do.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct Capabilities: u32 {
        /// Sends and receives.
        const MESSAGES = 1 << 0;
        /// Tagged messages, with peek, claim and discard.
        const TAGGED = 1 << 1;
        /// Reads and writes of a peer's memory.
        const RMA = 1 << 2;
        /// Atomic operations on a peer's memory.
        const ATOMICS = 1 << 3;
        /// Receives that take from one sender only.
        const DIRECTED_RECEIVE = 1 << 4;
        /// Buffers that take many messages.
        const MULTI_RECEIVE = 1 << 5;
        /// Data that travels to the peer's completion.
        const REMOTE_DATA = 1 << 6;
        /// Operations that start when a counter reaches a threshold.
        const TRIGGERS = 1 << 7;
        /// Operations that wait for earlier ones.
        const FENCE = 1 << 8;
        /// Receives that several endpoints share.
        const SHARED_RECEIVE = 1 << 9;
        /// Events when a peer comes and goes.
        const PEER_EVENTS = 1 << 10;
    }
}

impl fmt::Display for Capabilities {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&join(self.iter_names().map(|(name, _)| name.to_lowercase().replace('_', "-"))))
    }
}

/// What a program needs. Whatever is left at its default matches anything.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Hints {
    /// The kind of endpoint.
    pub kind: Option<EndpointKind>,
    /// What it must be able to do.
    pub capabilities: Capabilities,
    /// It must have one of these, and use no other.
    pub transports: Option<Transports>,
    /// Where it must listen.
    pub interface: Option<Interface>,
    /// The longest message that it must carry.
    pub message_size: usize,
    /// The longest inject that it must take.
    pub inject_size: usize,
    /// How many lanes it must have.
    pub lanes: u8,
}

/// One way to open an endpoint on this host.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Info {
    /// Its kind.
    pub kind: EndpointKind,
    /// What it can do.
    pub capabilities: Capabilities,
    /// What may carry its data.
    pub transports: Transports,
    /// The name of the network interface.
    pub interface: String,
    /// The address to bind it to.
    pub address: IpAddr,
    /// The longest message.
    pub max_message: usize,
    /// The longest inject.
    pub max_inject: usize,
    /// The most segments in one operation.
    pub max_segments: usize,
    /// The most lanes.
    pub max_lanes: u8,
}

/// Why [`discover`] found nothing.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct NoMatch {
    /// The field of [`Hints`] that ruled out the last candidate, or `"settings"` if the environment is wrong.
    pub hint: &'static str,
    /// What was asked for.
    pub wanted: String,
    /// What is on offer, given the other hints.
    pub offered: String,
}

/// The configurations that meet `hints`, best first.
///
/// ```
/// use ringfab::raw::{Capabilities, EndpointKind, Hints, discover};
///
/// let mut hints = Hints::default();
/// hints.interface = "lo".parse().ok();
/// hints.capabilities = Capabilities::TAGGED | Capabilities::RMA;
/// assert_eq!(discover(&hints)?[0].kind, EndpointKind::Reliable);
///
/// hints.kind = Some(EndpointKind::Datagram);
/// assert_eq!(discover(&hints).unwrap_err().hint, "capabilities");
/// # Ok::<(), ringfab::raw::NoMatch>(())
/// ```
///
/// # Errors
/// If there is none; the error names the hint that failed, and what is on offer.
pub fn discover(hints: &Hints) -> Result<Vec<Info>, NoMatch> {
    let unusable =
        |error: Error| NoMatch { hint: "settings", wanted: "any".into(), offered: format!("nothing ({error})") };
    let settings = DomainBuilder::new().resolve().map_err(unusable)?;
    let mut network = settings.network.clone();
    if let Some(interface) = &hints.interface {
        network = network.with_interface(interface.clone());
    }
    let addresses = network.addresses().map_err(|error| match &hints.interface {
        Some(interface) => {
            let all = settings.network.addresses().unwrap_or_default();
            let offered = join(all.iter().map(|own| format!("{} ({}/{})", own.interface, own.ip, own.prefix)));
            NoMatch { hint: "interface", wanted: interface.to_string(), offered }
        }
        None => unusable(error.into()),
    })?;
    let wanted = hints.transports.unwrap_or(network.transports());
    let report = network.with_transports(wanted).report();
    let is_working = |transport| report.iter().any(|entry| entry.transport == transport && entry.unavailable.is_none());
    let reliable = wanted.iter().filter(|&transport| transport != Transport::Udp && is_working(transport)).collect();

    let kinds = [EndpointKind::Reliable, EndpointKind::Connected, EndpointKind::Datagram];
    let offer = |kind| addresses.iter().map(move |address| Info::new(kind, reliable, address, &settings.limits));
    let is_allowed = |kind: &EndpointKind| *kind != EndpointKind::Datagram || !settings.network.encrypts();
    let mut offers = Offers(kinds.into_iter().filter(is_allowed).flat_map(offer).collect());
    if let Some(kind) = hints.kind {
        offers.narrow("kind", kind_name(kind), |info| info.kind == kind, |info| kind_name(info.kind))?;
    }
    let capabilities = hints.capabilities;
    let has_all = |info: &Info| info.capabilities.contains(capabilities);
    offers.narrow("capabilities", capabilities, has_all, |info| info.capabilities)?;
    let Hints { message_size, inject_size, lanes, .. } = *hints;
    offers.narrow("message_size", message_size, |info| info.max_message >= message_size, |info| info.max_message)?;
    offers.narrow("inject_size", inject_size, |info| info.max_inject >= inject_size, |info| info.max_inject)?;
    offers.narrow("lanes", lanes, |info| info.max_lanes >= lanes, |info| info.max_lanes)?;
    let has_one = |info: &Info| info.transports.iter().any(|own| hints.transports.is_none_or(|set| set.contains(own)));
    offers.narrow("transports", wanted, has_one, |info| describe_transports(info.kind, &report))?;
    Ok(offers.0)
}

struct Offers(Vec<Info>);

impl Offers {
    fn narrow<Offer: ToString>(
        &mut self,
        hint: &'static str,
        wanted: impl ToString,
        fits: impl Fn(&Info) -> bool,
        offer: impl Fn(&Info) -> Offer,
    ) -> Result<(), NoMatch> {
        if !self.0.iter().any(&fits) {
            let mut offered: Vec<_> = self.0.iter().map(|info| offer(info).to_string()).collect();
            offered.dedup();
            return Err(NoMatch { hint, wanted: wanted.to_string(), offered: offered.join("; or ") });
        }
        self.0.retain(fits);
        Ok(())
    }
}

impl Info {
    fn new(kind: EndpointKind, reliable: Transports, address: &LocalAddress, limits: &Limits) -> Self {
        let full = Self {
            kind,
            capabilities: Capabilities::all(),
            transports: reliable,
            interface: address.interface.clone(),
            address: address.ip,
            max_message: isize::MAX as usize,
            max_inject: limits.inject_bytes,
            max_segments: MAX_SEGMENTS,
            max_lanes: u8::MAX,
        };
        match kind {
            EndpointKind::Reliable => full,
            EndpointKind::Connected => {
                Self { capabilities: full.capabilities - Capabilities::DIRECTED_RECEIVE, max_lanes: 1, ..full }
            }
            _ => Self {
                capabilities: Capabilities::MESSAGES | Capabilities::REMOTE_DATA | Capabilities::SHARED_RECEIVE,
                transports: Transport::Udp.into(),
                max_message: MAX_DATAGRAM,
                max_inject: limits.inject_bytes.min(MAX_DATAGRAM),
                max_lanes: 1,
                ..full
            },
        }
    }
}

impl fmt::Display for Info {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            out,
            "{} endpoint at {} ({}) over {}",
            kind_name(self.kind),
            self.address,
            self.interface,
            self.transports
        )?;
        writeln!(out, "  capabilities: {}", self.capabilities)?;
        match self.max_message {
            most if most == isize::MAX as usize => write!(out, "  messages of any size")?,
            most => write!(out, "  messages up to {most} bytes")?,
        }
        write!(
            out,
            ", injects up to {} bytes, {} segments, lanes: {}",
            self.max_inject, self.max_segments, self.max_lanes
        )
    }
}

impl fmt::Display for NoMatch {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            out,
            "nothing matches the hint `{}`: wanted {}, but on offer is {}",
            self.hint, self.wanted, self.offered
        )
    }
}

impl std::error::Error for NoMatch {}

fn describe_transports(kind: EndpointKind, report: &[TransportReport]) -> String {
    let serving = report.iter().filter(|entry| (entry.transport == Transport::Udp) == (kind == EndpointKind::Datagram));
    join(serving.map(|entry| match &entry.unavailable {
        None => entry.transport.name().into(),
        Some(reason) => format!("not {} ({reason})", entry.transport.name()),
    }))
}

fn kind_name(kind: EndpointKind) -> String {
    format!("{kind:?}").to_lowercase()
}

fn join(parts: impl Iterator<Item = String>) -> String {
    parts.collect::<Vec<_>>().join(", ")
}
