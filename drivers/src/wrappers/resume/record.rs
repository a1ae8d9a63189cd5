//! The records that a resumable link sends over each of its connections.

use ringfab_core::Fault;

pub(super) const HEADER: usize = 8;
/// The most bytes that follow one header. Each record is a system call, so the longest frame fits in one.
pub(super) const MAX_DATA: usize = 2 << 20;

/// The lower half of a count of bytes. Far fewer than 2³² are ever unacknowledged.
pub(super) type Count = u32;

/// Each `Count` is that of the bytes that the record's sender has received.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Record {
    /// So many bytes of the stream follow. With none, it is only an acknowledgement.
    Data(usize, Count),
    /// Asks for an acknowledgement at once.
    Ask(Count),
    /// The link is over.
    Close(Count),
    /// Each side's first on a new connection: the stream goes on from here.
    Resume(Count),
}

impl Record {
    pub(super) fn without_data(self) -> Self {
        if let Self::Data(_, count) = self { Self::Data(0, count) } else { self }
    }

    #[inline]
    pub(super) fn to_bytes(self) -> [u8; HEADER] {
        let (kind, number, count) = match self {
            Self::Data(len, count) => (1, len as u32, count),
            Self::Ask(count) => (2, 0, count),
            Self::Close(count) => (3, 0, count),
            Self::Resume(count) => (4, 0, count),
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
            (4, 0, count) => Self::Resume(count),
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
            (Record::Resume(7), [4, 0, 0, 0, 7, 0, 0, 0]),
        ];
        for (record, bytes) in golden {
            assert_eq!((record.to_bytes(), Record::parse(bytes)), (bytes, Ok(record)));
        }
        assert_eq!(Record::parse([1, 1, 0, 0x20, 0, 0, 0, 0]), Err(Fault::Protocol));
    }
}
