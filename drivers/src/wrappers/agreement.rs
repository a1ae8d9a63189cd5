//! What the two sides say in the greeting's upgrade bytes. docs/wrappers-wire.md has the table.

use std::fmt;
use std::net::SocketAddr;

use ringfab_core::Fault;
use ringfab_core::link::MAX_UPGRADE;
use zerocopy::little_endian::U16;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::encrypt::EXCHANGE_LEN;
use super::joins::{Address, MAX_RAILS, Name};

const KIND: u8 = b'W';
const VERSION: u8 = 1;
const CONNECTED: u8 = 1;
/// The most connections on one rail.
pub(crate) const MAX_STREAMS: u8 = 16;

/// A set of wrappers. Bits that this release does not know are never agreed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(transparent)]
pub(crate) struct Layers(u8);

impl Layers {
    pub(crate) const NONE: Self = Self(0);
    pub(crate) const RESUME: Self = Self(1);
    pub(crate) const STRIPE: Self = Self(2);
    pub(crate) const ENCRYPT: Self = Self(4);

    pub(crate) fn has(self, layers: Self) -> bool {
        self.0 & layers.0 == layers.0
    }

    pub(crate) fn with(self, layer: Self, is_on: bool) -> Self {
        if is_on { Self(self.0 | layer.0) } else { self.without(layer) }
    }

    pub(super) fn without(self, layers: Self) -> Self {
        Self(self.0 & !layers.0)
    }

    pub(super) fn need_joins(self) -> bool {
        self.has(Self::RESUME) || self.has(Self::STRIPE)
    }
}

impl fmt::Display for Layers {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let all = [(Self::RESUME, "resuming"), (Self::STRIPE, "rails"), (Self::ENCRYPT, "encryption")];
        let names: Vec<_> = all.into_iter().filter(|(layer, _)| self.has(*layer)).map(|(_, name)| name).collect();
        out.write_str(&names.join(" and "))
    }
}

/// An offer, which says what the dialler wants, or an answer, which says what is agreed.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Terms {
    kind: u8,
    version: u8,
    pub(super) layers: Layers,
    pub(super) streams: u8,
    /// How many the sender has. Joins carry their addresses, for which there is no room here.
    pub(super) rails: u8,
    flags: u8,
    /// Where the sender takes joins.
    pub(super) home: Address,
    /// The sender's name for the link.
    pub(super) name: Name,
    /// The dialler's port on the first connection, as the sender sees it.
    source_port: U16,
    pub(super) exchange: [u8; EXCHANGE_LEN],
}

const _: () = assert!(size_of::<Terms>() <= MAX_UPGRADE);

impl Terms {
    pub(super) fn new(layers: Layers, streams: u8, rails: usize, home: Option<SocketAddr>, name: Name) -> Self {
        let (rails, home, exchange) = (rails as u8, Address::of(home), [0; EXCHANGE_LEN]);
        Self {
            kind: KIND,
            version: VERSION,
            layers,
            streams,
            rails,
            flags: 0,
            home,
            name,
            source_port: 0.into(),
            exchange,
        }
    }

    pub(super) fn for_connected_endpoint(self, is_connected: bool) -> Self {
        Self { flags: if is_connected { CONNECTED } else { 0 }, ..self }
    }

    pub(super) fn with_source_port(self, port: u16) -> Self {
        Self { source_port: port.into(), ..self }
    }

    /// Whether the sides of an offer and its answer see two connections, as they do through a proxy or a tunnel.
    pub(super) fn shows_relay(&self, answer: &Self) -> bool {
        self.source_port != answer.source_port
    }

    /// The address that was dialled is then a listener's, which may close while the link lives.
    pub(super) fn is_connected(&self) -> bool {
        self.flags & CONNECTED != 0
    }

    /// `None` if the bytes are for another upgrade, or there are none. A later version may only add to the end.
    pub(super) fn parse(bytes: &[u8]) -> Result<Option<Self>, Fault> {
        if bytes.first() != Some(&KIND) {
            return Ok(None);
        }
        let (terms, _) = Self::read_from_prefix(bytes).or(Err(Fault::Protocol))?;
        let is_valid = terms.version >= VERSION && terms.streams > 0 && usize::from(terms.rails) <= MAX_RAILS;
        is_valid.then_some(Some(terms)).ok_or(Fault::Protocol)
    }

    pub(super) fn write(&self, into: &mut [u8; MAX_UPGRADE]) -> usize {
        into[..size_of::<Self>()].copy_from_slice(self.as_bytes());
        size_of::<Self>()
    }

    /// What the key exchange of an offer is bound to.
    pub(super) fn binding(&self) -> &[u8] {
        &self.as_bytes()[..size_of::<Self>() - EXCHANGE_LEN]
    }

    /// The layers and streams for a side that wants these, and has this many rails.
    pub(super) fn meet(&self, layers: Layers, streams: u8, rails: usize) -> Result<(Layers, u8), Fault> {
        if layers.has(Layers::ENCRYPT) != self.layers.has(Layers::ENCRYPT) {
            return Err(Fault::Unencrypted);
        }
        let (common, streams) = (Layers(layers.0 & self.layers.0), streams.min(self.streams));
        let has_several = streams > 1 || (rails > 0 && self.rails > 0);
        Ok((common.with(Layers::STRIPE, common.has(Layers::STRIPE) && has_several), streams))
    }
}

/// Whether a link with no wrappers must refuse this offer.
pub(crate) fn demands_encryption(offer: &[u8]) -> bool {
    matches!(Terms::parse(offer), Ok(Some(terms)) if terms.layers.has(Layers::ENCRYPT))
}
