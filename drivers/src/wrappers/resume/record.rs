//! The records that a resumable link sends over each of its connections.

use ringfab_core::Fault;

pub(super) const HEADER: usize = 8;
/// The most bytes that follow one header.
pub(super) const MAX_DATA: usize = 256 * 1024;

/// The lower half of a count of bytes. Far fewer than 2³² are ever unacknowledged.
pub(super) type Count = u32;

/// Numbers the connections that a link has used. It has 24 bits, and wraps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Generation(u32);

impl Generation {
    const MASK: u32 = (1 << 24) - 1;

    pub(super) fn next(self) -> Self {
        Self((self.0 + 1) & Self::MASK)
    }

    pub(super) fn is_after(self, other: Self) -> bool {
        (1..Self::MASK / 2).contains(&(self.0.wrapping_sub(other.0) & Self::MASK))
    }
}

/// Each `Count` is that of the bytes that the record's sender has received.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Record {
    /// So many bytes of the stream follow. With none, it is only an acknowledgement.
    Data(usize, Count),
    /// Asks for an acknowledgement at once.
    Ask(Count),
    /// The link is over.
    Close(Count),
    /// The dialler has chosen this connection, or the other side has followed it.
    Resume(Generation, Count),
    /// Tells the dialler that this generation is broken.
    Plea(Generation),
    /// Tells the dialler that nothing seems broken.
    Spare,
}

impl Record {
    #[inline]
    pub(super) fn to_bytes(self) -> [u8; HEADER] {
        let (kind, number, count) = match self {
            Self::Data(len, count) => (1, len as u32, count),
            Self::Ask(count) => (2, 0, count),
            Self::Close(count) => (3, 0, count),
            Self::Resume(generation, count) => (4, generation.0, count),
            Self::Plea(generation) => (5, generation.0, 0),
            Self::Spare => (6, 0, 0),
        };
        (kind | u64::from(number) << 8 | u64::from(count) << 32).to_le_bytes()
    }

    #[inline]
    pub(super) fn parse(bytes: [u8; HEADER]) -> Result<Self, Fault> {
        let word = u64::from_le_bytes(bytes);
        Ok(match (word as u8, word as u32 >> 8, (word >> 32) as Count) {
            (1, len, count) if len as usize <= MAX_DATA => Self::Data(len as usize, count),
            (2, 0, count) => Self::Ask(count),
            (3, 0, count) => Self::Close(count),
            (4, generation, count) => Self::Resume(Generation(generation), count),
            (5, generation, 0) => Self::Plea(Generation(generation)),
            (6, 0, 0) => Self::Spare,
            _ => return Err(Fault::Protocol),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_records_are_golden() {
        let golden = [
            (Record::Data(0x03_0201, 0x0d0c_0b0a), [1, 1, 2, 3, 10, 11, 12, 13]),
            (Record::Ask(7), [2, 0, 0, 0, 7, 0, 0, 0]),
            (Record::Close(7), [3, 0, 0, 0, 7, 0, 0, 0]),
            (Record::Resume(Generation(0x03_0201), 7), [4, 1, 2, 3, 7, 0, 0, 0]),
            (Record::Plea(Generation(9)), [5, 9, 0, 0, 0, 0, 0, 0]),
            (Record::Spare, [6, 0, 0, 0, 0, 0, 0, 0]),
        ];
        for (record, bytes) in golden {
            assert_eq!((record.to_bytes(), Record::parse(bytes)), (bytes, Ok(record)));
        }
        assert_eq!(Record::parse([1, 1, 0, 4, 0, 0, 0, 0]), Err(Fault::Protocol));
    }

    #[test]
    fn generations_keep_their_order_as_they_wrap() {
        let last = Generation(Generation::MASK);
        assert!(last.next().is_after(last) && !last.is_after(last.next()) && !last.is_after(last));
    }
}
