//! Regions that local peers map. The owner sends each peer the memory, and a [`Gate`] of its own.
#![allow(unsafe_code)]

mod gate;
mod memory;
mod offers;
mod views;

use std::io;
use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicUsize};

use gate::Gate;
pub use memory::SharedMemory;
pub(super) use offers::Offers;
pub(super) use views::Views;
use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::os::Mapping;

/// The first byte of the packet that offers a region.
pub(super) const REGION: u8 = 6;
pub(super) const OFFER_LEN: usize = size_of::<Offer>();
/// The length of a gate's file.
const GATE_LEN: usize = 64;
/// The regions that one link maps in each direction. Further ones go by frames.
const PER_LINK: usize = 64;
/// The gates of a process, of both roles. Linux allows it 65,530 mappings by default.
const PER_PROCESS: usize = 8192;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Offer {
    kind: u8,
    is_writable: u8,
    zero: [u8; 6],
    key: U64,
    base: U64,
    len: U64,
}

impl Offer {
    fn new(is_writable: bool, key: u64, base: u64, len: usize) -> Self {
        let (key, base, len) = (key.into(), base.into(), (len as u64).into());
        Self { kind: REGION, is_writable: is_writable.into(), zero: [0; 6], key, base, len }
    }
}

static GATES: AtomicUsize = AtomicUsize::new(0);

/// The mapped file of a gate.
#[derive(Debug)]
struct GatePage(Mapping);

impl GatePage {
    /// The file is sealed, and [`GATE_LEN`] long.
    fn map(file: &OwnedFd) -> io::Result<Self> {
        let page = Self(Mapping::new(file, GATE_LEN)?);
        let is_allowed = GATES.fetch_add(1, Relaxed) < PER_PROCESS;
        is_allowed.then_some(page).ok_or_else(|| io::Error::other("this process has too many mapped regions"))
    }

    #[inline(always)]
    fn gate(&self) -> Gate<'_> {
        // SAFETY: the word is aligned, stays mapped with `self`, and is only ever used as an atomic.
        Gate(unsafe { AtomicU32::from_ptr(self.0.start().as_ptr().cast()) })
    }
}

impl Drop for GatePage {
    fn drop(&mut self) {
        GATES.fetch_sub(1, Relaxed);
    }
}

#[cfg(test)]
mod tests;
