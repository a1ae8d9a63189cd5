//! What members tell each other: which call a message belongs to, and why the group has ended.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::GroupError;
use crate::raw::Datatype;
use crate::{AtomicOp, Fault};

/// The bits of a tag that count elements.
const COUNT_BITS: u32 = 42;

/// A collective operation, apart from the slice that it changes.
#[derive(Clone, Copy)]
pub(super) enum Call<'a> {
    /// Links the neighbours, and is then a barrier.
    Join,
    Barrier,
    Broadcast(usize),
    AllReduce(Datatype, AtomicOp),
    AllGather(&'a [u8]),
}

impl Call<'_> {
    /// The tag of its messages, which is the same for two members only if their calls are.
    #[inline]
    pub(super) fn tag(self, len: usize, size: usize) -> Result<u64, GroupError> {
        let (kind, datatype, detail, len) = match self {
            Self::Join | Self::Barrier => return Ok(0),
            Self::Broadcast(root) if root >= size => return Err(GroupError::Invalid("the root is no member")),
            Self::Broadcast(root) => (1, Datatype::U8, root as u64, len),
            Self::AllReduce(datatype, op) => (2, datatype, op as u64, len),
            Self::AllGather(own) if own.len().checked_mul(size) != Some(len) => {
                return Err(GroupError::Invalid("an all-gather's result must be as long as all members' values"));
            }
            Self::AllGather(own) => (3, Datatype::U8, 0, own.len()),
        };
        let count = (len >> datatype.size().trailing_zeros()) as u64;
        if count >> COUNT_BITS != 0 {
            return Err(GroupError::Invalid("a collective operation takes fewer than 2^42 values"));
        }
        Ok(kind << 62 | (datatype as u64) << 58 | detail << COUNT_BITS | count)
    }
}

fn describe(tag: u64) -> String {
    let (count, detail) = (tag & ((1 << COUNT_BITS) - 1), (tag >> COUNT_BITS) as u16);
    let datatype = Datatype::from_code((tag >> 58) as u8 & 15).map_or("values".into(), |it| format!("{it:?}"));
    match (tag >> 62, AtomicOp::from_code(detail as u8)) {
        (0, _) => "barrier".into(),
        (1, _) => format!("broadcast of {count} bytes from rank {detail}"),
        (2, Some(op)) => format!("all-reduce of {count} {datatype} by {op:?}"),
        (2, None) => format!("all-reduce of {count} {datatype}"),
        _ => format!("all-gather of {count} bytes"),
    }
}

const LOST: u32 = 1;
const MISMATCH: u32 = 2;
const TIMED_OUT: u32 = 3;
const ABANDONED: u32 = 4;

/// Why the group has ended, as it travels from neighbour to neighbour.
#[derive(Clone, Copy, Default, FromBytes, Immutable, IntoBytes)]
#[repr(C)]
pub(super) struct Notice {
    /// The first operation that cannot end well. Earlier ones still can.
    pub(super) turn: u64,
    kind: u32,
    fault: u32,
    ranks: [u32; 2],
    tags: [u64; 2],
}

impl Notice {
    fn new(turn: u64, kind: u32, ranks: [usize; 2]) -> Self {
        Self { turn, kind, ranks: ranks.map(|rank| rank as u32), ..Self::default() }
    }

    pub(super) fn lost(turn: u64, rank: usize, fault: Fault) -> Self {
        Self { fault: fault as u32, ..Self::new(turn, LOST, [rank, 0]) }
    }

    pub(super) fn mismatch(turn: u64, ranks: [usize; 2], tags: [u64; 2]) -> Self {
        Self { tags, ..Self::new(turn, MISMATCH, ranks) }
    }

    pub(super) fn timed_out(turn: u64, rank: usize, awaited: usize) -> Self {
        Self::new(turn, TIMED_OUT, [rank, awaited])
    }

    pub(super) fn abandoned(turn: u64, rank: usize) -> Self {
        Self::new(turn, ABANDONED, [rank, 0])
    }

    pub(super) fn error(&self) -> GroupError {
        use Fault::{
            Closed, Io, NoResources, Protocol, Refused, Reset, Unencrypted, Unreachable, Version, WrongJobKey,
        };
        let ranks @ [rank, awaited] = self.ranks.map(|rank| rank as usize);
        match self.kind {
            LOST => {
                let of_links =
                    [Refused, Unreachable, Closed, Reset, Protocol, Version, WrongJobKey, Unencrypted, NoResources];
                let fault = of_links.into_iter().find(|&fault| fault as u32 == self.fault).unwrap_or(Io);
                GroupError::Lost { rank, fault }
            }
            MISMATCH => GroupError::Mismatch { ranks, calls: self.tags.map(describe) },
            TIMED_OUT => GroupError::TimedOut { rank, awaited },
            _ => GroupError::Abandoned { rank },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_tags_and_notices() {
        let tag = |call: Call<'_>, len| call.tag(len, 4).unwrap();
        assert_eq!(tag(Call::Barrier, 0), 0);
        assert_eq!(tag(Call::Broadcast(3), 5), 0x4400_0c00_0000_0005);
        assert_eq!(tag(Call::AllReduce(Datatype::F64, AtomicOp::Sum), 16), 0xa400_0800_0000_0002);
        assert_eq!(tag(Call::AllGather(&[0; 4]), 16), 0xc400_0000_0000_0004);

        let mut bytes = [0; 40];
        (bytes[0], bytes[8], bytes[12], bytes[16]) = (7, 1, 9, 3);
        assert_eq!(Notice::lost(7, 3, Fault::Reset).as_bytes(), bytes);
    }
}
