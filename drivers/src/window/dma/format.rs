//! The bytes by which the two sides agree on DMA, and the host gives its orders.

use ringfab_core::link::{Direction, Exposure};
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::DmaDirection;
use crate::window::layout::{BLOCK, Side};

const TAG: [u8; 8] = *b"RFDMA\0\0\x01";
const RANGES: usize = 4;
/// How many orders the host's block holds.
pub(super) const ORDERS: u32 = 8;

/// The upgrade in the host's hello: the bus addresses that it has registered, as starts and lengths.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Offer {
    tag: [u8; 8],
    ranges: [[U64; 2]; RANGES],
}

impl Offer {
    /// Ranges that lie closest together are joined until they fit.
    #[cfg(feature = "std")]
    pub(super) fn new(mut ranges: Vec<core::ops::Range<u64>>) -> Self {
        ranges.retain(|range| !range.is_empty());
        ranges.sort_by_key(|range| range.start);
        let mut ends: Vec<u64> = Vec::new();
        for range in &ranges {
            ends.push(ends.last().map_or(range.end, |end| range.end.max(*end)));
        }
        let mut cuts: Vec<usize> = (1..ranges.len()).filter(|&at| ranges[at].start > ends[at - 1]).collect();
        cuts.sort_by_key(|&at| core::cmp::Reverse(ranges[at].start - ends[at - 1]));
        cuts.truncate(RANGES - 1);
        cuts.extend([0, ranges.len()]);
        cuts.sort_unstable();
        let mut offer = Self { tag: TAG, ranges: [[U64::ZERO; 2]; _] };
        for (place, cut) in offer.ranges.iter_mut().zip(cuts.windows(2).filter(|cut| cut[0] < cut[1])) {
            *place = [ranges[cut[0]].start, ends[cut[1] - 1] - ranges[cut[0]].start].map(U64::new);
        }
        offer
    }

    pub(super) fn parse(bytes: &[u8]) -> Option<Self> {
        Self::read_from_prefix(bytes).ok().map(|(offer, _)| offer).filter(|offer| offer.tag == TAG)
    }

    pub(super) fn covers(&self, address: u64, len: u64) -> bool {
        let Some(end) = address.checked_add(len) else { return false };
        self.ranges.iter().any(|[start, room]| address >= start.get() && end - start.get() <= room.get())
    }
}

/// The upgrade in the device's welcome: what its engine can do.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Answer {
    tag: [u8; 8],
    alignment: U32,
    threshold: U32,
    highest_address: U64,
}

impl Answer {
    pub(super) fn new(limits: &super::DmaLimits) -> Self {
        let [alignment, threshold] = [limits.alignment, limits.threshold].map(|it| it.try_into().unwrap_or(u32::MAX));
        let highest_address = limits.highest_address.into();
        Self { tag: TAG, alignment: alignment.into(), threshold: threshold.into(), highest_address }
    }

    #[cfg(feature = "std")]
    pub(super) fn parse(bytes: &[u8]) -> Option<Self> {
        let answer = Self::read_from_prefix(bytes).ok().map(|(answer, _)| answer);
        answer.filter(|answer| answer.tag == TAG && answer.alignment.get().is_power_of_two())
    }

    pub(super) fn threshold(&self) -> usize {
        self.threshold.get() as usize
    }

    /// Whether the engine can move these bytes of the host's.
    pub(super) fn suits(&self, address: u64, len: u64) -> bool {
        let last = len.checked_sub(1).and_then(|rest| address.checked_add(rest));
        (address | len) & u64::from(self.alignment.get() - 1) == 0
            && last.is_some_and(|last| last <= self.highest_address.get())
    }
}

/// Has the device move bytes between the buffer that it exposed under `key` and the host's memory.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Order {
    pub(super) key: U32,
    /// A [`DmaDirection`].
    pub(super) direction: U32,
    pub(super) address: U64,
    pub(super) len: U64,
}

impl Order {
    /// Where the order with this number lies in the window.
    pub(super) fn place(number: u32) -> u32 {
        (Side::Host as u32 + 1) * BLOCK - (ORDERS - number % ORDERS) * size_of::<Self>() as u32
    }
}

impl DmaDirection {
    /// Of a transfer that `starter` makes in `direction`.
    pub(super) fn of(starter: Side, direction: Direction) -> Self {
        if (starter == Side::Device) == (direction == Direction::Write) { Self::ToHost } else { Self::FromHost }
    }
}

/// How the host describes memory that it has registered for one operation.
#[cfg(feature = "std")]
pub(super) fn exposure(address: u64, len: usize, direction: DmaDirection) -> Exposure {
    Exposure { address, key: (len as u64) << 1 | direction as u64 }
}

/// Whether the host has registered this much, for this direction.
pub(super) fn allows(exposure: Exposure, len: usize, direction: DmaDirection) -> bool {
    exposure.key & 1 == direction as u64 && len as u64 <= exposure.key >> 1
}

#[cfg(all(test, feature = "std"))]
mod tests {
    use super::*;
    use crate::window::dma::DmaLimits;

    #[test]
    fn golden_bytes() {
        let offer = Offer::new(vec![0x3000..0x3040, 0x1_0000_0000..0x1_0000_0200]);
        let words = [0x0100_0041_4d44_4652, 0x3000, 0x40, 0x1_0000_0000, 0x200, 0, 0, 0, 0_u64];
        assert_eq!(offer.as_bytes(), words.map(u64::to_le_bytes).concat());
        let answer = Answer::new(&DmaLimits { alignment: 4, highest_address: 0xffff_ffff, ..DmaLimits::DEFAULT });
        assert_eq!(answer.as_bytes(), b"RFDMA\0\0\x01\x04\0\0\0\0\x10\0\0\xff\xff\xff\xff\0\0\0\0");
        let direction = (DmaDirection::ToHost as u32).into();
        let order = Order { key: 7.into(), direction, address: 0x3000.into(), len: 0x40.into() };
        assert_eq!(order.as_bytes(), [1 << 32 | 7, 0x3000, 0x40_u64].map(u64::to_le_bytes).concat());
        assert_eq!([0, 1, 7, 8].map(Order::place), [320, 344, 488, 320]);
        assert_eq!(exposure(0x3000, 0x40, DmaDirection::FromHost), Exposure { address: 0x3000, key: 0x80 });
    }

    #[test]
    fn many_ranges_are_joined_across_their_narrowest_gaps() {
        let offer = Offer::new(vec![900..910, 0..10, 12..20, 5..8, 300..310, 40..40, 600..610, 611..620]);
        assert_eq!(offer.ranges.map(|range| range.map(U64::get)), [[0, 20], [300, 10], [600, 20], [900, 10]]);
        assert!(offer.covers(600, 20) && !offer.covers(600, 21) && !offer.covers(299, 2));
        assert!(!offer.covers(905, u64::MAX) && !Offer::new(Vec::new()).covers(0, 1));
    }
}
