//! Mapped memory.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::AsFd;
use std::ptr::{NonNull, null_mut};

use rustix::mm::{MapFlags, ProtFlags, mmap, mmap_anonymous, munmap};

/// A mapping, which is writable unless it was made [to be read](Self::read_only).
#[derive(Debug)]
pub(crate) struct Mapping {
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: a mapping belongs to the process, and this type never touches its content.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// The start of a file, shared.
    pub(crate) fn new(file: impl AsFd, len: usize) -> io::Result<Self> {
        Self::at(file, 0, len)
    }

    pub(crate) fn at(file: impl AsFd, offset: u64, len: usize) -> io::Result<Self> {
        // SAFETY: the kernel chooses the place, so no memory that is in use changes.
        let start =
            unsafe { mmap(null_mut(), len, ProtFlags::READ | ProtFlags::WRITE, MapFlags::SHARED, file, offset) }?;
        Self::of(start, len)
    }

    /// The start of a file, shared. A write to it kills the process.
    pub(crate) fn read_only(file: impl AsFd, len: usize) -> io::Result<Self> {
        // SAFETY: as for a writable one.
        Self::of(unsafe { mmap(null_mut(), len, ProtFlags::READ, MapFlags::SHARED, file, 0) }?, len)
    }

    /// Zeroed pages that nothing else shares.
    pub(crate) fn private(len: usize) -> io::Result<Self> {
        // SAFETY: as for a file.
        let start = unsafe { mmap_anonymous(null_mut(), len, ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE) }?;
        Self::of(start, len)
    }

    fn of(start: *mut std::ffi::c_void, len: usize) -> io::Result<Self> {
        Ok(Self { start: NonNull::new(start.cast()).ok_or(io::ErrorKind::OutOfMemory)?, len })
    }

    /// Aligned to a page.
    pub(crate) fn start(&self) -> NonNull<u8> {
        self.start
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the range is ours, and those who took its address promised not to outlive it.
        _ = unsafe { munmap(self.start.as_ptr().cast(), self.len) };
    }
}
