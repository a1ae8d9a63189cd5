//! The memfd that holds a link's rings.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::OwnedFd;

use rustix::fs::{self, MemfdFlags, SealFlags};

use super::barrier;
use crate::os::Mapping;
use crate::ring::{Mapped, Memory, RingPair};

/// One direction. A page takes memory only once it has been used.
type Half = Mapped<256, { 256 * 1024 }>;

pub(super) const LEN: usize = 2 * Half::LEN;
/// With these the peer can neither cut the file from under our mapping, nor add seals.
const SEALS: SealFlags = SealFlags::SHRINK.union(SealFlags::GROW).union(SealFlags::SEAL);

pub(super) fn create() -> io::Result<OwnedFd> {
    let file = fs::memfd_create("ringfab", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
    fs::ftruncate(&file, LEN as u64)?;
    fs::fcntl_add_seals(&file, SEALS)?;
    Ok(file)
}

/// Whether a file that the peer sent is safe to map.
pub(super) fn is_sound(file: &OwnedFd) -> bool {
    let read_only = SealFlags::WRITE | SealFlags::FUTURE_WRITE;
    fs::fcntl_get_seals(file).is_ok_and(|seals| seals.contains(SEALS) && !seals.intersects(read_only))
        && fs::fstat(file).is_ok_and(|status| status.st_size as u64 == LEN as u64)
}

/// A ring pair together with the memory under it.
pub(super) struct Segment {
    ring: RingPair<Half>,
    _mapping: Mapping,
    /// A forked child shares the memory, and must not close the ring when it drops its copy.
    process: u32,
}

impl Segment {
    /// Maps a file that was [created](create) here, or is [sound](is_sound).
    pub(super) fn map(file: &OwnedFd, is_dialler: bool) -> io::Result<Self> {
        let mapping = Mapping::new(file, LEN)?;
        // SAFETY: both halves lie in the mapping and are aligned, and the mapping lives as long as the ring.
        let (first, second) = unsafe { (Half::new(mapping.start()), Half::new(mapping.start().add(Half::LEN))) };
        let mut ring = if is_dialler { RingPair::new(first, second) } else { RingPair::new(second, first) };
        if barrier::register() {
            ring.take_barriers();
        }
        Ok(Self { ring, _mapping: mapping, process: std::process::id() })
    }

    #[inline(always)]
    pub(super) fn ring(&mut self) -> &mut RingPair<Half> {
        &mut self.ring
    }
}

impl Drop for Segment {
    fn drop(&mut self) {
        if self.process == std::process::id() {
            self.ring.close();
        }
    }
}
