//! What the two sides tell each other in the handshake. docs/verbs-wire.md has the table.

use ringfab_core::Fault;
use zerocopy::little_endian::{U16, U32};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::verbs::port::MESSAGE_SIZES;
use crate::verbs::{Addressing, Limits, LocalPort, Route};

/// Tells a verbs offer from that of some other faster path.
const KIND: u8 = b'V';
/// It also fixes the buffer size and the credits of the stream.
const VERSION: u8 = 1;
pub(super) const NUMBER_MASK: u32 = 0xff_ffff;

/// The queue pair is proved before it is used. An answer has this only if the offer had, and then terms follow it.
#[cfg(feature = "std")]
pub(in crate::verbs) const PROOF: u8 = 1;
/// The low 16 bits of an offer's sequence number are its partition key, which is otherwise the default.
#[cfg(feature = "std")]
pub(in crate::verbs) const KEYED: u8 = 0x20;
/// This side may not stay on TCP.
#[cfg(feature = "std")]
pub(in crate::verbs) const VERBS_ONLY: u8 = 0x10;
/// Packets to this port need a global route header.
const GLOBAL: u8 = 0x08;

/// One side's queue pair: the offer, and also the answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub(in crate::verbs) struct QueuePairInfo {
    kind: u8,
    version: u8,
    addressing: u8,
    mtu: u8,
    reads: u8,
    features: u8,
    lid: U16,
    number: U32,
    sequence: U32,
    max_message: U32,
    gid: [u8; 16],
}

impl QueuePairInfo {
    pub(in crate::verbs) fn new(source @ LocalPort { limits, .. }: &LocalPort, number: u32, sequence: u32) -> Self {
        Self {
            kind: KIND,
            version: VERSION,
            addressing: source.addressing as u8,
            mtu: limits.mtu,
            reads: limits.reads,
            features: if source.requires_grh { GLOBAL } else { 0 },
            lid: source.lid.into(),
            number: number.into(),
            sequence: sequence.into(),
            max_message: limits.longest_message().into(),
            gid: source.gid,
        }
    }

    pub(in crate::verbs) fn with_features(self, features: u8) -> Self {
        Self { features: self.features | features, ..self }
    }

    pub(in crate::verbs) fn features(&self) -> u8 {
        self.features
    }

    pub(in crate::verbs) fn parse(bytes: &[u8]) -> Result<Self, Fault> {
        match bytes {
            [KIND, VERSION, ..] => {}
            [KIND, _, ..] => return Err(Fault::Version),
            _ => return Err(Fault::Unsupported),
        }
        let info = Self::read_from_bytes(bytes).map_err(|_| Fault::Protocol)?;
        let is_valid = info.limits().are_usable()
            && info.number.get() <= NUMBER_MASK
            && info.sequence.get() <= NUMBER_MASK
            && info.max_message.get() <= *MESSAGE_SIZES.end();
        if is_valid { Ok(info) } else { Err(Fault::Protocol) }
    }

    /// Its port's addressing and GID.
    #[cfg(feature = "std")]
    pub(in crate::verbs) fn port(&self) -> (u8, [u8; 16]) {
        (self.addressing, self.gid)
    }

    fn limits(&self) -> Limits {
        Limits { mtu: self.mtu, reads: self.reads, max_message: self.max_message.get() }
    }

    pub(in crate::verbs) fn has(&self, flag: u8) -> bool {
        self.features & flag != 0
    }

    #[cfg(feature = "std")]
    pub(in crate::verbs) fn sequence(&self) -> u32 {
        self.sequence.get()
    }

    #[cfg(feature = "std")]
    pub(in crate::verbs) fn knows_max_message(&self) -> bool {
        self.max_message.get() != 0
    }

    /// The way to this queue pair and the limits that both sides can keep, unless the fabrics differ.
    pub(in crate::verbs) fn route_from(
        &self,
        source @ LocalPort { limits, .. }: &LocalPort,
    ) -> Option<(Route, Limits)> {
        let subnet = |gid| u128::from_be_bytes(gid) >> 64;
        let is_switched = source.addressing == Addressing::InfiniBand
            && subnet(source.gid) == subnet(self.gid)
            && (source.gid_index == 0 && self.lid.get() != 0)
            && !(source.requires_grh || self.has(GLOBAL));
        let route = Route {
            port: source.number,
            lid: self.lid.get(),
            global: (!is_switched).then_some((source.gid_index, self.gid)),
            number: self.number.get(),
            sequence: self.sequence.get(),
        };
        let shared = Limits {
            mtu: limits.mtu.min(self.mtu),
            reads: limits.reads.min(self.reads),
            max_message: limits.longest_message().min(self.limits().longest_message()),
        };
        (source.addressing as u8 == self.addressing).then_some((route, shared))
    }
}
