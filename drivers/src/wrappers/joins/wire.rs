//! The messages of a join, each of one length. docs/wrappers-wire.md has the tables.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use ringfab_core::Fault;
use ringfab_core::link::Link;
use zerocopy::little_endian::{U16, U64};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::secret::Proof;
use crate::wrappers::encrypt::EXCHANGE_LEN;

pub(crate) const MAX_RAILS: usize = 16;

/// Random, and one side's own.
pub(in crate::wrappers) type Name = [u8; 16];

/// A knock passes for a hello of no version, so an endpoint with no wrappers answers that it is another peer.
pub(super) const KNOCK: [u8; 10] = {
    let [low, high] = (size_of::<Knock>() as u16).to_le_bytes();
    [b'R', b'F', b'A', b'B', 1, b'J', low, high, 0, 0]
};
pub(super) const KNOWN: [u8; 4] = *b"RFJY";
/// The whole answer to a knock for a link that is not here.
pub(super) const UNKNOWN: [u8; 4] = *b"RFJN";

/// What a join is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Purpose {
    /// To learn whether a route leads to the peer, and the peer's rails. It ends with the reply.
    Survey = 1,
    Resume = 2,
    Rail = 3,
}

/// With port 0, none.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(in crate::wrappers) struct Address {
    port: U16,
    ip: [u8; 16],
}

impl Address {
    pub(in crate::wrappers) fn of(address: Option<SocketAddr>) -> Self {
        let Some(address) = address else { return Self::new_zeroed() };
        let ip = match address.ip() {
            IpAddr::V4(ip) => ip.to_ipv6_mapped(),
            IpAddr::V6(ip) => ip,
        };
        Self { port: address.port().into(), ip: ip.octets() }
    }

    pub(in crate::wrappers) fn get(&self) -> Option<SocketAddr> {
        let ip = Ipv6Addr::from(self.ip).to_canonical();
        (self.port != 0 && !ip.is_unspecified() && !ip.is_multicast()).then(|| SocketAddr::new(ip, self.port.get()))
    }
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(transparent)]
pub(super) struct Rails([Address; MAX_RAILS]);

impl Rails {
    pub(super) fn of(mut addresses: impl Iterator<Item = SocketAddr>) -> Self {
        Self(std::array::from_fn(|_| Address::of(addresses.next())))
    }

    pub(super) fn get(&self) -> Vec<SocketAddr> {
        self.0.iter().filter_map(Address::get).collect()
    }
}

/// The dialler's first message.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(in crate::wrappers) struct Knock {
    pub(super) start: [u8; 10],
    pub(super) purpose: u8,
    pub(super) zero: u8,
    /// The answering side's name for the link.
    pub(super) name: Name,
    /// Counts the sender's knocks for this link.
    pub(super) serial: U64,
    pub(super) generation: U64,
    pub(super) nonce: [u8; 16],
    pub(super) exchange: [u8; EXCHANGE_LEN],
    pub(super) rails: Rails,
    pub(super) proof: Proof,
}

impl Knock {
    pub(super) fn purpose(&self) -> Option<Purpose> {
        [Purpose::Survey, Purpose::Resume, Purpose::Rail].into_iter().find(|known| *known as u8 == self.purpose)
    }
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Reply {
    pub(super) start: [u8; KNOWN.len()],
    pub(super) nonce: [u8; 16],
    pub(super) exchange: [u8; EXCHANGE_LEN],
    pub(super) rails: Rails,
    pub(super) proof: Proof,
}

/// The leader's last word. A follower that has dialled sends one first, to show that its knock was no replay.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Seal {
    pub(super) generation: U64,
    pub(super) proof: Proof,
}

/// What a message's proof covers of it.
pub(super) fn before_proof<M: IntoBytes + Immutable>(message: &M) -> &[u8] {
    &message.as_bytes()[..size_of::<M>() - size_of::<Proof>()]
}

/// A message on its way in.
pub(super) struct Reader<M> {
    message: M,
    len: usize,
}

pub(super) enum Read<M> {
    Wait,
    Whole(M),
    /// This many bytes were as expected, and have been consumed. The next is not.
    Other(usize),
}

impl<M: FromBytes + IntoBytes + Copy> Reader<M> {
    pub(super) fn new() -> Self {
        Self { message: M::new_zeroed(), len: 0 }
    }

    /// Reads a message that begins with `start`, and no further.
    pub(super) fn read(&mut self, link: &mut impl Link, start: &[u8]) -> Result<Read<M>, Fault> {
        while self.len < size_of::<M>() {
            link.fetch()?;
            let room = &mut self.message.as_mut_bytes()[self.len..];
            let count = link.input().copy_to(room);
            if count == 0 {
                return Ok(Read::Wait);
            }
            if start.iter().skip(self.len).zip(&room[..count]).any(|(expected, got)| expected != got) {
                return Ok(Read::Other(self.len));
            }
            link.consume(count);
            self.len += count;
        }
        Ok(Read::Whole(self.message))
    }
}
