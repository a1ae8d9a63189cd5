//! The messages of the handshake.

use core::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use ringfab_core::Fault;
use ringfab_core::link::MAX_UPGRADE;
use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::MAX_CONNECTION_DATA;
use crate::auth::Proof;

const MAGIC: [u8; 4] = *b"RFAB";
/// The magic, the kind, a zero, and the length of the whole message.
pub(crate) const PREFIX: usize = 8;
/// No handshake message of any version is longer.
pub(crate) const MAX_MESSAGE: usize = 512;
pub(crate) const NONCE: usize = 16;
const FIXED: usize = PREFIX + size_of::<Greeting>();
/// What follows this much of a hello or a welcome is ignored.
pub(crate) const MAX_USED: usize = FIXED + MAX_UPGRADE + MAX_CONNECTION_DATA;
const _: () = assert!(MAX_USED <= MAX_MESSAGE);
/// Where a greeting's proof lies in its message.
pub(crate) const PROOF_AT: core::ops::Range<usize> = FIXED - size_of::<Proof>()..FIXED;

pub(crate) const HELLO: u8 = 1;
pub(crate) const CHALLENGE: u8 = 2;
pub(crate) const RESPONSE: u8 = 3;
pub(crate) const WELCOME: u8 = 4;

pub(crate) const MODE_RELIABLE: u8 = 1;
pub(crate) const MODE_CONNECTED: u8 = 2;

pub(crate) const FEATURE_RMA: u16 = 1;
pub(crate) const FEATURE_ATOMICS: u16 = 2;
pub(crate) const FEATURE_JOB_KEY: u16 = 4;
/// It understands the outlook in a credit frame, the retraction of a clear to send, and the notice of a close.
pub(crate) const FEATURE_ELASTIC: u16 = 8;
/// It understands brief requests, and the answer to one.
pub(crate) const FEATURE_BRIEF: u16 = 16;
/// It maps the regions that it is offered.
pub(crate) const FEATURE_MAPS: u16 = 32;
/// It keeps direct writes in order when one follows another that is unanswered.
pub(crate) const FEATURE_WRITE_RUNS: u16 = 64;
/// It acknowledges a done frame that asks for that.
pub(crate) const FEATURE_ACKS_DONE: u16 = 128;

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Name {
    family: u8,
    zero: u8,
    port: U16,
    address: [u8; 16],
}

impl Name {
    pub(crate) fn of(name: SocketAddr) -> Self {
        let mut address = [0; 16];
        match name.ip() {
            IpAddr::V4(ip) => address[..4].copy_from_slice(&ip.octets()),
            IpAddr::V6(ip) => address = ip.octets(),
        }
        Self { family: if name.is_ipv4() { 4 } else { 6 }, zero: 0, port: name.port().into(), address }
    }

    pub(crate) fn parse(&self) -> Result<SocketAddr, Fault> {
        let [a, b, c, d, ..] = self.address;
        match self.family {
            4 => Ok(SocketAddr::new(Ipv4Addr::new(a, b, c, d).into(), self.port.get())),
            6 => Ok(SocketAddr::new(Ipv6Addr::from(self.address).into(), self.port.get())),
            _ => Err(Fault::Protocol),
        }
    }
}

/// The fixed part of a hello or a welcome. The upgrade and the user's data follow it.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Greeting {
    pub(crate) lowest_version: u8,
    pub(crate) highest_version: u8,
    pub(crate) status: u8,
    pub(crate) mode: u8,
    pub(crate) features: U16,
    pub(crate) lanes: u8,
    pub(crate) upgrade_len: u8,
    pub(crate) data_len: U32,
    pub(crate) eager_bytes: U32,
    /// Random, and the same for the whole life of the sender's endpoint.
    pub(crate) incarnation: U64,
    /// How many dials the sender has started.
    pub(crate) dials: U64,
    pub(crate) name: Name,
    /// The name that was dialled.
    pub(crate) called: Name,
    pub(crate) nonce: [u8; NONCE],
    pub(crate) proof: Proof,
}

impl Greeting {
    /// Splits a whole message into its greeting, upgrade and data. Bytes after those are ignored.
    pub(crate) fn parse(message: &[u8]) -> Result<(Self, &[u8], &[u8]), Fault> {
        let body = message.get(PREFIX..).unwrap_or_default();
        let (greeting, rest) = Self::read_from_prefix(body).map_err(|_| Fault::Protocol)?;
        let (upgrade, rest) = rest.split_at_checked(greeting.upgrade_len.into()).ok_or(Fault::Protocol)?;
        let data = rest.get(..greeting.data_len.get() as usize).ok_or(Fault::Protocol)?;
        if upgrade.len() > MAX_UPGRADE || data.len() > MAX_CONNECTION_DATA {
            return Err(Fault::Protocol);
        }
        Ok((greeting, upgrade, data))
    }

    /// Writes a whole message, and returns its length.
    pub(crate) fn write(mut self, kind: u8, upgrade: &[u8], data: &[u8], into: &mut [u8]) -> usize {
        self.upgrade_len = upgrade.len() as u8;
        self.data_len = (data.len() as u32).into();
        write_message(kind, &[self.as_bytes(), upgrade, data], into)
    }
}

/// Writes a message of these parts, and returns its length.
pub(crate) fn write_message(kind: u8, parts: &[&[u8]], into: &mut [u8]) -> usize {
    let mut len = PREFIX;
    for part in parts {
        into[len..][..part.len()].copy_from_slice(part);
        len += part.len();
    }
    let [low, high] = (len as u16).to_le_bytes();
    into[..4].copy_from_slice(&MAGIC);
    into[4..PREFIX].copy_from_slice(&[kind, 0, low, high]);
    len
}

/// How long the message that starts with these bytes is, as far as they tell.
pub(crate) fn message_len(start: &[u8]) -> Result<usize, Fault> {
    if !start.iter().zip(&MAGIC).all(|(got, magic)| got == magic) {
        return Err(Fault::Protocol);
    }
    let Some([.., low, high]) = start.first_chunk::<PREFIX>() else { return Ok(PREFIX) };
    let len = usize::from(u16::from_le_bytes([*low, *high]));
    if (PREFIX..=MAX_MESSAGE).contains(&len) { Ok(len) } else { Err(Fault::Protocol) }
}

/// The kind of a whole message.
pub(crate) fn kind_of(message: &[u8]) -> u8 {
    message[4]
}

/// Whether a hello or a welcome names our version. Every version keeps these two bytes in place.
pub(crate) fn speaks_our_version(message: &[u8]) -> bool {
    matches!(message.get(PREFIX..PREFIX + 2), Some([lowest, highest])
        if (*lowest..=*highest).contains(&super::PROTOCOL_VERSION))
}
