//! How the caller's addresses become peers and lanes.
//!
//! An address is an index in the vector, with the number of a receive context in its top `lane_bits`.

use std::hint::cold_path;

use ringfab::raw::Addr;

use crate::abi::FI_ADDR_UNSPEC;

#[inline(always)]
fn is_bare_index(address: u64) -> bool {
    address >> 32 == 0
}

pub fn without_lane(address: u64, lane_bits: u32) -> Addr {
    Addr::from_raw(address & u64::MAX >> lane_bits)
}

#[derive(Clone, Copy)]
pub struct Destinations {
    pub lane_bits: u32,
}

impl Destinations {
    /// The peer and its lane. No endpoint has the lane `u8::MAX`.
    #[inline(always)]
    pub fn of(self, address: u64) -> (Addr, u8) {
        if is_bare_index(address) {
            return (Addr::from_raw(address), 0);
        }
        cold_path();
        let lane = address.unbounded_shr(64 - self.lane_bits);
        (without_lane(address, self.lane_bits), lane.try_into().unwrap_or(u8::MAX))
    }
}

#[derive(Clone, Copy)]
pub struct Sources {
    lane_bits: u32,
    /// All ones if a receive ignores its address, which makes that [`Addr::ANY`].
    ignored: u64,
}

impl Sources {
    pub fn new(lane_bits: u32, is_directed: bool) -> Self {
        Self { lane_bits, ignored: if is_directed { 0 } else { FI_ADDR_UNSPEC } }
    }

    #[inline(always)]
    pub fn of(self, address: u64) -> Addr {
        let address = address | self.ignored;
        // Adding one takes `FI_ADDR_UNSPEC` in with the indices.
        if is_bare_index(address.wrapping_add(1)) {
            return Addr::from_raw(address);
        }
        cold_path();
        without_lane(address, self.lane_bits)
    }
}
