//! AES-256-GCM from RustCrypto, which needs only Rust to build.

use aes_gcm::aead::inout::InOutBuf;
use aes_gcm::{AeadInOut, Aes256Gcm, KeyInit};

use crate::{Forged, Nonce, Tag};

/// One key.
pub struct Aead(Aes256Gcm);

impl Aead {
    /// Expands the key.
    pub fn new(key: &[u8; 32]) -> Self {
        Self(Aes256Gcm::new(key.into()))
    }

    /// Encrypts `text` to `place`, which is just as long, or else what is in `place`.
    pub fn seal(&self, nonce: Nonce, text: Option<&[u8]>, place: &mut [u8]) -> Tag {
        let text = match text {
            Some(text) => InOutBuf::new(text, place).expect("the record fits the text"),
            None => place.into(),
        };
        self.0.encrypt_inout_detached(&nonce.into(), &[], text).expect("the text is short").into()
    }

    /// Decrypts `place` to `into`, which is just as long, or else where it is. `into` gets nothing that is forged.
    pub fn open(&self, nonce: Nonce, place: &mut [u8], tag: Tag, into: Option<&mut [u8]>) -> Result<(), Forged> {
        let text = match into {
            Some(into) => InOutBuf::new(place, into).expect("the text fits its destination"),
            None => place.into(),
        };
        self.0.decrypt_inout_detached(&nonce.into(), &[], text, &tag.into()).or(Err(Forged))
    }
}
