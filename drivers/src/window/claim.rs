//! Keeps a window to one user, and leaves the rest of its file to others.

use std::fs::{File, TryLockError};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex, Weak};

use rustix::fs::{OFlags, fcntl_getfl, fcntl_setfl};

use crate::os::{lock, sys};

/// This process's claims. The kernel's locks do not tell two duplicates of one descriptor apart.
static CLAIMS: Mutex<Vec<Weak<Bytes>>> = Mutex::new(Vec::new());

#[derive(Debug)]
struct Bytes {
    file: File,
    /// `None` for a descriptor such as VFIO's, whose inode all devices share, so that it must not be locked.
    inode: Option<(u64, u64)>,
    range: Range<u64>,
}

impl Bytes {
    fn overlaps(&self, other: &Self) -> io::Result<bool> {
        let may = self.inode == other.inode && self.range.start < other.range.end && other.range.start < self.range.end;
        Ok(may && (self.inode.is_some() || are_duplicates(&self.file, &other.file)?))
    }
}

/// Duplicates share their status flags. `kcmp` would say so too, but containers forbid it.
fn are_duplicates(one: &File, other: &File) -> io::Result<bool> {
    let (flags, before) = (fcntl_getfl(one)?, fcntl_getfl(other)?);
    fcntl_setfl(one, flags ^ OFlags::NONBLOCK)?;
    let after = fcntl_getfl(other);
    fcntl_setfl(one, flags)?;
    Ok(after? != before)
}

/// The sole use of some bytes of a file.
#[derive(Debug)]
pub(super) struct Claim(Arc<Bytes>);

impl Claim {
    /// Fails with [`ErrorKind::WouldBlock`] if any of the bytes are claimed. `is_own` says that `file` has no duplicate.
    pub(super) fn new(file: File, is_own: bool, range: Range<u64>) -> io::Result<Self> {
        const ANONYMOUS_INODES: u64 = 0x0904_1934;
        let metadata = file.metadata()?;
        let is_anonymous = metadata.mode() & libc::S_IFMT == 0
            || rustix::fs::fstatfs(&file).is_ok_and(|system| system.f_type as u64 == ANONYMOUS_INODES);
        let bytes = Arc::new(Bytes { file, inode: (!is_anonymous).then(|| (metadata.dev(), metadata.ino())), range });
        let mut claims = lock(&CLAIMS);
        for other in claims.iter().filter_map(Weak::upgrade) {
            if bytes.overlaps(&other)? {
                return Err(ErrorKind::WouldBlock.into());
            }
        }
        if is_own {
            // The first release locks the whole file in this way, but exclusively.
            bytes.file.try_lock_shared().map_err(|error| match error {
                TryLockError::Error(error) => error,
                TryLockError::WouldBlock => ErrorKind::WouldBlock.into(),
            })?;
        }
        if !is_anonymous {
            sys::lock_range(&bytes.file, &bytes.range, true)?;
        }
        claims.push(Arc::downgrade(&bytes));
        Ok(Self(bytes))
    }

    pub(super) fn file(&self) -> &File {
        &self.0.file
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let mut claims = lock(&CLAIMS);
        claims.retain(|other| other.as_ptr() != Arc::as_ptr(&self.0));
        // Closing would leave the lock to a duplicate.
        if self.0.inode.is_some() {
            _ = sys::lock_range(&self.0.file, &self.0.range, false);
        }
    }
}

#[cfg(test)]
mod tests {
    use rustix::event::{EventfdFlags, eventfd};

    use super::*;

    #[test]
    fn descriptors_that_share_an_anonymous_inode_are_told_apart() {
        let [one, other] = [(); 2].map(|()| File::from(eventfd(0, EventfdFlags::CLOEXEC).unwrap()));
        let bar = 2 << 40..(2 << 40) + 4096;
        let claim = |file: &File| Claim::new(file.try_clone().unwrap(), false, bar.clone());
        let (first, _second) = (claim(&one).unwrap(), claim(&other).unwrap());
        assert_eq!(claim(&one).unwrap_err().kind(), ErrorKind::WouldBlock);
        assert!(!fcntl_getfl(&one).unwrap().contains(OFlags::NONBLOCK));
        drop(first);
        claim(&one).unwrap();
    }
}
