//! The messages of `ringfab pingpong`, for those who write a server of their own, such as firmware.
//!
//! Every message is tagged, and its [`Tag`] alone says what the server must do. So a server needs no
//! session: it receives any tag from anyone, and sends what [`Tag::reply`] says to the source.
//!
//! ```
//! use ringfab::pingpong::{Kind, Tag, fill, is_intact};
//!
//! let mut payload = [0; 100];
//! fill(&mut payload, 7);
//! assert!(is_intact(&payload, 7));
//!
//! let received = Tag::decode(Tag::new(Kind::Ping, 7).encode());
//! assert_eq!(received.and_then(Tag::reply), Some(Tag::new(Kind::Pong, 7)));
//! ```

/// The top byte of every tag: the protocol's version.
const VERSION: u64 = 1;

/// What a message is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
#[repr(u8)]
pub enum Kind {
    /// Starts a measurement. The payload holds hints, which a server may ignore.
    Hello = 1,
    /// Answers `Hello` with an [`Offer`].
    Welcome,
    /// Asks for its payload back.
    Ping,
    /// Answers `Ping` with the same bytes.
    Pong,
    /// One message of a burst. It gets no answer.
    Stream,
    /// The last message of a burst.
    StreamEnd,
    /// Answers `StreamEnd`. It has a payload only if a message of the burst was damaged.
    Ack,
    /// Ends a client's run. It gets no answer.
    Bye,
}

/// A message's kind and number. The reply carries the number of the request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Tag {
    /// What the message is for.
    pub kind: Kind,
    /// Chosen by the client. It seeds the payload's pattern.
    pub sequence: u32,
}

impl Tag {
    /// The tag of a message of this kind and number.
    pub const fn new(kind: Kind, sequence: u32) -> Self {
        Self { kind, sequence }
    }

    /// The tag as it is sent: the version in bits 56 to 63, the kind in 32 to 39, the number in 0 to 31.
    pub const fn encode(self) -> u64 {
        VERSION << 56 | (self.kind as u64) << 32 | self.sequence as u64
    }

    /// The meaning of a received tag, unless it is of another protocol or version.
    pub const fn decode(tag: u64) -> Option<Self> {
        let kind = match (tag ^ VERSION << 56) >> 32 {
            1 => Kind::Hello,
            2 => Kind::Welcome,
            3 => Kind::Ping,
            4 => Kind::Pong,
            5 => Kind::Stream,
            6 => Kind::StreamEnd,
            7 => Kind::Ack,
            8 => Kind::Bye,
            _ => return None,
        };
        Some(Self::new(kind, tag as u32))
    }

    /// The tag of the server's answer, if this message gets one.
    pub const fn reply(self) -> Option<Self> {
        let kind = match self.kind {
            Kind::Hello => Kind::Welcome,
            Kind::Ping => Kind::Pong,
            Kind::StreamEnd => Kind::Ack,
            _ => return None,
        };
        Some(Self::new(kind, self.sequence))
    }
}

/// What a server can do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Offer {
    /// The longest message that it takes.
    pub max_size: u64,
    /// The key of a region for remote reads, writes and atomics, addressed by offset.
    pub region_key: u64,
    /// The length of that region; 0 if there is none.
    pub region_len: u64,
}

impl Offer {
    /// The length of an encoded offer.
    pub const LEN: usize = 24;

    /// The three fields in order, little-endian.
    pub fn encode(&self) -> [u8; Self::LEN] {
        let mut bytes = [0; Self::LEN];
        for (word, field) in bytes.as_chunks_mut().0.iter_mut().zip([self.max_size, self.region_key, self.region_len]) {
            *word = field.to_le_bytes();
        }
        bytes
    }

    /// The offer at the start of `bytes`, if there are enough.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let [max_size, region_key, region_len] = bytes.as_chunks().0.first_chunk()?.map(u64::from_le_bytes);
        Some(Self { max_size, region_key, region_len })
    }
}

/// Words that differ with the position, the message's number and its length.
fn pattern(len: usize, sequence: u32) -> impl FnMut() -> [u8; 8] {
    const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
    let mut word = ((len as u64) << 32 ^ u64::from(sequence)).wrapping_mul(ODD);
    move || {
        word = word.wrapping_add(ODD);
        word.to_le_bytes()
    }
}

/// Writes the payload of message number `sequence`.
pub fn fill(payload: &mut [u8], sequence: u32) {
    let mut next = pattern(payload.len(), sequence);
    let (words, rest) = payload.as_chunks_mut();
    words.fill_with(&mut next);
    rest.iter_mut().zip(next()).for_each(|(byte, expected)| *byte = expected);
}

/// Whether `payload` is what [`fill`] wrote for message number `sequence`.
pub fn is_intact(payload: &[u8], sequence: u32) -> bool {
    let mut next = pattern(payload.len(), sequence);
    let (words, rest) = payload.as_chunks();
    // No early exit, so that the loop is vectorised.
    words.iter().fold(true, |same, word| same & (*word == next())) && next().starts_with(rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_is_pinned() {
        assert_eq!(Tag::new(Kind::Ping, 0x1234).encode(), 0x0100_0003_0000_1234);
        let offer = Offer { max_size: 1, region_key: 2, region_len: 3 };
        assert_eq!(offer.encode(), *b"\x01\0\0\0\0\0\0\0\x02\0\0\0\0\0\0\0\x03\0\0\0\0\0\0\0");
        assert_eq!(Offer::decode(&offer.encode()), Some(offer));
        assert_eq!(Offer::decode(&[0; 23]), None);
    }

    #[test]
    fn only_our_tags_decode() {
        for kind in 0..=255 {
            let tag = 1 << 56 | kind << 32 | 9;
            assert_eq!(Tag::decode(tag).map(Tag::encode), (1..=8).contains(&kind).then_some(tag));
            assert_eq!(Tag::decode(tag + (1 << 56)), None);
        }
    }

    #[test]
    fn a_changed_byte_number_or_length_is_noticed() {
        for len in 1..40 {
            let mut payload = [0; 40];
            let payload = &mut payload[..len];
            fill(payload, 5);
            assert!(is_intact(payload, 5) && !is_intact(payload, 6));
            assert!(len <= 8 || !is_intact(&payload[..len - 1], 5));
            for at in 0..len {
                payload[at] ^= 1;
                assert!(!is_intact(payload, 5));
                payload[at] ^= 1;
            }
        }
    }
}
