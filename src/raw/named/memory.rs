//! The memfd under a journal, and the one word of it that is mapped.
#![allow(unsafe_code)]

use std::ffi::CString;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd};
use std::sync::atomic::{AtomicU64, Ordering};

use ringfab_std::sys::check;

/// The header: the magic, then the count.
type Header = [AtomicU64; 2];

pub(super) fn user() -> u32 {
    // SAFETY: the call takes nothing and cannot fail.
    unsafe { libc::geteuid() }
}

/// A memfd of `len` zeros that can grow but not shrink.
pub(super) fn create(name: &str, len: u64) -> io::Result<File> {
    let name = CString::new(name)?;
    // SAFETY: `name` is a C string.
    let fd = check(unsafe { libc::memfd_create(name.as_ptr(), libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING) })?;
    // SAFETY: the descriptor is new, so nobody else owns it.
    let file = unsafe { File::from_raw_fd(fd) };
    file.set_len(len)?;
    // SAFETY: the descriptor is open, and the command takes an integer.
    check(unsafe { libc::fcntl(fd, libc::F_ADD_SEALS, libc::F_SEAL_SHRINK | libc::F_SEAL_SEAL) })?;
    Ok(file)
}

/// How many records are complete. It is mapped, so that looking for news costs no system call.
#[derive(Debug)]
pub(super) struct Count(*const Header);

// SAFETY: the mapping belongs to the process, and holds only atomics.
unsafe impl Send for Count {}

impl Count {
    pub(super) fn map(file: &File) -> io::Result<Self> {
        // SAFETY: the descriptor is open, and the command takes no argument.
        let seals = check(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_GET_SEALS) })?;
        if seals & libc::F_SEAL_SHRINK == 0 || file.metadata()?.len() < size_of::<Header>() as u64 {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "the named address vector is not sealed"));
        }
        let (access, len) = (libc::PROT_READ | libc::PROT_WRITE, size_of::<Header>());
        // SAFETY: the kernel picks a free range.
        let start = unsafe { libc::mmap(std::ptr::null_mut(), len, access, libc::MAP_SHARED, file.as_raw_fd(), 0) };
        if start == libc::MAP_FAILED { Err(io::Error::last_os_error()) } else { Ok(Self(start.cast())) }
    }

    pub(super) fn get(&self) -> u64 {
        // Acquire: the records that it counts were written before it.
        self.word().load(Ordering::Acquire)
    }

    pub(super) fn set(&self, count: u64) {
        // Release: pairs with `get`.
        self.word().store(count, Ordering::Release);
    }

    fn word(&self) -> &AtomicU64 {
        // SAFETY: the header is mapped until `self` is dropped, in a file that cannot shrink.
        unsafe { &(*self.0)[1] }
    }
}

impl Drop for Count {
    fn drop(&mut self) {
        // SAFETY: this is the range that `map` made, and no reference to it is left.
        unsafe { libc::munmap(self.0.cast_mut().cast(), size_of::<Header>()) };
    }
}
