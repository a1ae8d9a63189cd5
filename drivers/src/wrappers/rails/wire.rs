//! The bytes on a striped link's connections; see `docs/wrappers-wire.md`.

use ringfab_core::Fault;
use ringfab_core::link::Link;

pub(super) const HEADER: usize = 8;

/// Starts each connection but the first, both ways. It says that its sender now reads this connection.
pub(super) const HELLO: [u8; HEADER] = *b"rfrail\x01\x00";

const STAYS: u8 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Header {
    pub(super) number: u32,
    /// From 1 to 2^24 - 1.
    pub(super) len: usize,
    /// The next segment takes the same connection, so the receiver need not poll the others.
    pub(super) stays: bool,
}

impl Header {
    #[inline]
    pub(super) fn encode(self) -> [u8; HEADER] {
        let ([a, b, c, d], [e, f, g, _]) = (self.number.to_le_bytes(), (self.len as u32).to_le_bytes());
        [a, b, c, d, e, f, g, if self.stays { STAYS } else { 0 }]
    }

    #[inline]
    pub(super) fn decode([a, b, c, d, e, f, g, flags]: [u8; HEADER]) -> Result<Self, Fault> {
        let (number, len) = (u32::from_le_bytes([a, b, c, d]), u32::from_le_bytes([e, f, g, 0]) as usize);
        if len == 0 || flags & !STAYS != 0 {
            return Err(Fault::Protocol);
        }
        Ok(Self { number, len, stays: flags == STAYS })
    }
}

/// A header or a hello, which may come in pieces.
#[derive(Default)]
pub(super) struct Partial {
    bytes: [u8; HEADER],
    filled: usize,
}

impl Partial {
    /// Takes the input at hand, and more from the device if it `may_fetch`.
    #[inline]
    pub(super) fn fill(&mut self, link: &mut dyn Link, may_fetch: bool) -> Result<Option<[u8; HEADER]>, Fault> {
        while self.filled < HEADER {
            if may_fetch {
                link.fetch()?;
            }
            let count = link.input().copy_to(&mut self.bytes[self.filled..]);
            if count == 0 {
                return Ok(None);
            }
            link.consume(count);
            self.filled += count;
        }
        self.filled = 0;
        Ok(Some(self.bytes))
    }
}
