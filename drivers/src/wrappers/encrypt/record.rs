//! A record: a header with its length, then a Noise transport message, which is the ciphertext and a tag.

pub(super) use ringfab_cipher::Forged;
use ringfab_cipher::{Aead, Nonce, Tag};
use zeroize::Zeroizing;

pub(super) const HEADER: usize = 4;
pub(super) const TAG: usize = size_of::<Tag>();
/// How much longer a record is than its text.
pub(super) const OVERHEAD: usize = HEADER + TAG;
/// Longer records would be no faster, and none of one can be used until all of it has come.
pub(super) const MAX_RECORD: usize = 16 * 1024;
/// It is no multiple of a page. A copy is several times slower while its two ends are at nearly one offset in theirs.
pub(super) const MAX_TEXT: usize = MAX_RECORD - OVERHEAD;
/// That is at most 1 GiB. TLS 1.3 allows 360 times as much under one AES-GCM key.
pub(super) const RECORDS_PER_KEY: u64 = 1 << 16;

/// The tag covers the length, but a damaged length could leave the reader waiting for that tag. So it goes twice.
fn header(len: usize) -> [u8; HEADER] {
    let [low, high] = (len as u16).to_le_bytes();
    [low, high, !low, !high]
}

/// The length of the text of the record that begins so.
pub(super) fn text_len(start: [u8; HEADER]) -> Result<usize, Forged> {
    let len = usize::from(u16::from_le_bytes([start[0], start[1]]));
    if (1..=MAX_TEXT).contains(&len) && start == header(len) { Ok(len) } else { Err(Forged) }
}

/// The key and the count of records in one direction.
pub(super) struct Cipher {
    aead: Box<Aead>,
    count: u64,
}

impl Cipher {
    pub(super) fn new(key: &[u8; 32]) -> Self {
        Self { aead: Box::new(Aead::new(key)), count: 0 }
    }

    /// Makes `record` of `text`, or else of the text that is in its place already. It is `OVERHEAD` longer.
    pub(super) fn seal(&mut self, text: Option<&[u8]>, record: &mut [u8]) {
        let len = record.len() - OVERHEAD;
        let (start, rest) = record.split_at_mut(HEADER);
        let (place, tag) = rest.split_at_mut(len);
        start.copy_from_slice(&header(len));
        tag.copy_from_slice(&self.aead.seal(nonce(self.count), text, place));
        self.advance();
    }

    /// Puts the text of `record` in `into`, which is just as long, or else leaves it in its place. `into` gets
    /// nothing of a forged one.
    pub(super) fn open(&mut self, record: &mut [u8], into: Option<&mut [u8]>) -> Result<(), Forged> {
        let (place, tag) = record[HEADER..].split_last_chunk_mut::<TAG>().ok_or(Forged)?;
        self.aead.open(nonce(self.count), place, *tag, into)?;
        self.advance();
        Ok(())
    }

    fn advance(&mut self) {
        self.count += 1;
        if self.count.is_multiple_of(RECORDS_PER_KEY) {
            self.rekey();
        }
    }

    /// Noise's `REKEY`.
    #[cold]
    fn rekey(&mut self) {
        let mut key = Zeroizing::new([0; 32]);
        self.aead.seal(nonce(u64::MAX), None, key.as_mut_slice());
        *self.aead = Aead::new(&key);
    }

    #[cfg(test)]
    pub(super) fn skip_to(&mut self, count: u64) {
        self.count = count;
    }
}

fn nonce(count: u64) -> Nonce {
    let mut nonce = [0; 12];
    nonce[4..].copy_from_slice(&count.to_be_bytes());
    nonce
}
