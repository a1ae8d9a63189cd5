//! How an operation names a peer's memory.

use crate::raw::{MAX_SEGMENTS, PostError, RemoteRange};

/// A place in a peer's [`Region`](crate::Region). Its owner gets it from
/// [`Region::remote`](crate::Region::remote), and hands it to the peers that it trusts.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Remote {
    /// The region's key.
    pub key: u64,
    /// An offset in the region, or a virtual address if its owner chose those.
    pub address: u64,
}

impl Remote {
    /// The place with this key and address.
    pub const fn new(key: u64, address: u64) -> Self {
        Self { key, address }
    }

    /// The place `bytes` further on.
    #[must_use]
    pub const fn offset(self, bytes: u64) -> Self {
        Self::new(self.key, self.address.saturating_add(bytes))
    }

    /// The key and then the address, little-endian, to be sent in a message.
    pub const fn to_bytes(self) -> [u8; 16] {
        ((self.address as u128) << 64 | self.key as u128).to_le_bytes()
    }

    /// The reverse of [`to_bytes`](Self::to_bytes).
    pub const fn from_bytes(bytes: [u8; 16]) -> Self {
        let both = u128::from_le_bytes(bytes);
        Self::new(both as u64, (both >> 64) as u64)
    }
}

/// It leaves out the key, which is a secret.
impl std::fmt::Debug for Remote {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_struct("Remote").field("address", &self.address).finish_non_exhaustive()
    }
}

/// The remote side of a read, a write or an atomic operation. It is made from one [`Remote`], which
/// stands for as many bytes as the local side has, or from up to four, each with its length in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Target<'a>(Places<'a>);

#[derive(Clone, Copy, Debug)]
enum Places<'a> {
    One(Remote),
    Several(&'a [(Remote, usize)]),
}

impl Target<'_> {
    #[inline]
    pub(super) fn ranges(self, local_len: usize) -> Result<heapless::Vec<RemoteRange, MAX_SEGMENTS>, PostError> {
        let places = match self.0 {
            Places::One(remote) => &[(remote, local_len)],
            Places::Several(places) => places,
        };
        if places.len() > MAX_SEGMENTS {
            return Err(PostError::TooManySegments);
        }
        Ok(places.iter().map(|&(Remote { key, address }, len)| RemoteRange { address, len, key }).collect())
    }
}

impl From<Remote> for Target<'_> {
    fn from(remote: Remote) -> Self {
        Self(Places::One(remote))
    }
}

impl<'a> From<&'a [(Remote, usize)]> for Target<'a> {
    fn from(places: &'a [(Remote, usize)]) -> Self {
        Self(Places::Several(places))
    }
}

impl<'a, const N: usize> From<&'a [(Remote, usize); N]> for Target<'a> {
    fn from(places: &'a [(Remote, usize); N]) -> Self {
        Self(Places::Several(places))
    }
}
