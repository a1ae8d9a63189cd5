//! Proof that both sides of a link hold the same job key.

use core::fmt;

use hmac::{Hmac, KeyInit, Mac};
use sha2::{Digest, Sha256};

pub(crate) type Proof = [u8; 32];

/// A secret that every endpoint of a job shares. It never reaches the wire or a log.
#[derive(Clone, Copy)]
pub struct JobKey([u8; 32]);

impl JobKey {
    /// The key made from `secret`, which should hold at least 128 random bits.
    pub fn new(secret: &[u8]) -> Self {
        Self(Sha256::digest(secret).into())
    }

    /// The secret that a network's links may use, as for encryption. It tells nothing of the key.
    pub fn link_secret(&self) -> [u8; 32] {
        // No message of the handshake starts like this.
        self.prove(&[b"link secret"])
    }

    fn mac(&self, parts: &[&[u8]]) -> Hmac<Sha256> {
        // HMAC pads a short key with zeroes, so this is the MAC under the 32 bytes.
        let mut block = [0; 64];
        block[..32].copy_from_slice(&self.0);
        let mut mac = Hmac::<Sha256>::new(&block.into());
        parts.iter().for_each(|part| mac.update(part));
        mac
    }

    pub(crate) fn prove(&self, parts: &[&[u8]]) -> Proof {
        self.mac(parts).finalize().into_bytes().into()
    }

    /// Takes the same time wherever the proof is wrong.
    pub(crate) fn verify(&self, parts: &[&[u8]], proof: &[u8]) -> bool {
        self.mac(parts).verify_slice(proof).is_ok()
    }
}

impl fmt::Debug for JobKey {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("JobKey(..)")
    }
}
