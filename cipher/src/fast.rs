//! AES-256-GCM from ring, which is over twice as fast and needs a C compiler to build.

use ring::aead::{self, AES_256_GCM, Aad, LessSafeKey, UnboundKey};

use crate::{Forged, Nonce, Tag};

/// One key.
pub struct Aead(LessSafeKey);

impl Aead {
    /// Expands the key.
    pub fn new(key: &[u8; 32]) -> Self {
        Self(LessSafeKey::new(UnboundKey::new(&AES_256_GCM, key).expect("the key has the right length")))
    }

    /// Encrypts `text` to `place`, which is just as long, or else what is in `place`.
    pub fn seal(&self, nonce: Nonce, text: Option<&[u8]>, place: &mut [u8]) -> Tag {
        text.into_iter().for_each(|text| place.copy_from_slice(text));
        let tag = self.0.seal_in_place_separate_tag(aead::Nonce::assume_unique_for_key(nonce), Aad::empty(), place);
        tag.expect("the text is short").as_ref().try_into().expect("the tag is whole")
    }

    /// Decrypts `place` to `into`, which is just as long, or else where it is. `into` gets nothing that is forged.
    pub fn open(&self, nonce: Nonce, place: &mut [u8], tag: Tag, into: Option<&mut [u8]>) -> Result<(), Forged> {
        let nonce = aead::Nonce::assume_unique_for_key(nonce);
        let text = self.0.open_in_place_separate_tag(nonce, Aad::empty(), tag.into(), place, 0..).or(Err(Forged))?;
        into.into_iter().for_each(|into| into.copy_from_slice(text));
        Ok(())
    }
}
