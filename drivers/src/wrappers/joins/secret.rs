//! What only the two sides of a link know.

use std::fmt;

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

pub(super) type Proof = [u8; 32];

#[derive(Clone, Copy)]
pub(crate) struct Secret([u8; 32]);

impl Secret {
    pub(crate) fn new(bytes: [u8; 32]) -> Self {
        Self(bytes)
    }

    /// The offer and the answer each hold random bytes. With no job key, whoever saw both knows the secret.
    pub(in crate::wrappers) fn of_link(key: Option<Self>, offer: &[u8], answer: &[u8]) -> Self {
        Self(key.unwrap_or(Self([0; 32])).prove(&[b"link", offer, answer]))
    }

    pub(in crate::wrappers) fn bytes(&self) -> &[u8; 32] {
        &self.0
    }

    fn mac(&self, parts: &[&[u8]]) -> Hmac<Sha256> {
        // HMAC pads a short key with zeroes, so this is the MAC under the 32 bytes.
        let mut block = [0; 64];
        block[..32].copy_from_slice(&self.0);
        parts.iter().fold(Hmac::new(&block.into()), Mac::chain_update)
    }

    pub(super) fn prove(&self, parts: &[&[u8]]) -> Proof {
        self.mac(parts).finalize().into_bytes().into()
    }

    /// Takes the same time wherever the proof is wrong.
    pub(super) fn verify(&self, parts: &[&[u8]], proof: &Proof) -> bool {
        self.mac(parts).verify_slice(proof).is_ok()
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("Secret(..)")
    }
}
