//! Files of memory that are safe to map although a peer has them too.

use std::io;
use std::os::fd::OwnedFd;

use rustix::fs::{self, MemfdFlags, SealFlags};

use crate::os::Mapping;

/// With these the peer can neither cut the file from under our mapping, nor add seals.
const SEALS: SealFlags = SealFlags::SHRINK.union(SealFlags::GROW).union(SealFlags::SEAL);

pub(super) fn unsealed(len: usize) -> io::Result<OwnedFd> {
    let file = fs::memfd_create("ringfab", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
    fs::ftruncate(&file, len as u64)?;
    Ok(file)
}

/// A page takes memory only once it has been used.
pub(super) fn create(len: usize) -> io::Result<OwnedFd> {
    let file = unsealed(len)?;
    seal(&file, true)?;
    Ok(file)
}

/// Unless it `is_writable`, only the mappings that exist can write it. Linux has that seal since 5.1.
pub(super) fn seal(file: &OwnedFd, is_writable: bool) -> io::Result<()> {
    Ok(fs::fcntl_add_seals(file, if is_writable { SEALS } else { SEALS | SealFlags::FUTURE_WRITE })?)
}

/// A file that can be written only through the mapping that comes with it.
pub(super) fn create_for_readers(len: usize) -> io::Result<(OwnedFd, Mapping)> {
    let file = unsealed(len)?;
    let mapping = Mapping::new(&file, len)?;
    seal(&file, false).or_else(|_| seal(&file, true))?;
    Ok((file, mapping))
}

/// Whether a file that the peer sent is safe to map for reading.
pub(super) fn is_readable(file: &OwnedFd, len: usize) -> bool {
    fs::fcntl_get_seals(file).is_ok_and(|seals| seals.contains(SEALS))
        && fs::fstat(file).is_ok_and(|status| status.st_size as u64 == len as u64)
}

/// Whether it is safe to map for writing too.
pub(super) fn is_writable(file: &OwnedFd, len: usize) -> bool {
    let read_only = SealFlags::WRITE | SealFlags::FUTURE_WRITE;
    is_readable(file, len) && fs::fcntl_get_seals(file).is_ok_and(|seals| !seals.intersects(read_only))
}
