//! Where a window lies in a file or a device, and its mapping.

use std::fmt;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::claim::Claim;
use super::{MAX_WINDOW, MIN_WINDOW};
use crate::os::{Mapping, SetupError, sys};

#[derive(Clone, Debug)]
pub(super) enum Source {
    Path(PathBuf),
    Descriptor(Arc<OwnedFd>),
}

#[derive(Clone, Debug)]
pub(super) struct Extent {
    pub(super) source: Source,
    pub(super) offset: u64,
    /// Without one, up to the file's end.
    pub(super) len: Option<u64>,
}

/// An extent that is mapped, and that no other endpoint uses.
#[derive(Debug)]
pub(super) struct Mapped {
    mapping: Mapping,
    /// How far into the mapping's first page the window starts.
    lead: usize,
    len: usize,
    _claim: Claim,
}

impl Mapped {
    /// Aligned to 4 bytes.
    pub(super) fn start(&self) -> *mut u8 {
        self.mapping.start().as_ptr().wrapping_add(self.lead)
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }
}

impl Extent {
    /// Whether it could be mapped, if nobody else used it.
    pub(super) fn check(&self) -> Result<(), SetupError> {
        self.range_in(&self.open()?.0).map(drop)
    }

    pub(super) fn map(&self) -> Result<Mapped, SetupError> {
        let (file, is_own) = self.open()?;
        let range = self.range_in(&file)?;
        let (lead, len) = ((range.start % sys::page_size()) as usize, (range.end - range.start) as usize);
        let claim = Claim::new(file, is_own, range).map_err(|error| match error.kind() {
            ErrorKind::WouldBlock => {
                SetupError::new(ErrorKind::AddrInUse, format!("another endpoint uses the window {self}"))
            }
            _ => self.failed(error),
        })?;
        let mapping = Mapping::at(claim.file(), self.offset - lead as u64, lead + len);
        Ok(Mapped { mapping: mapping.map_err(|error| self.failed(error))?, lead, len, _claim: claim })
    }

    /// The file, and whether it was opened anew.
    fn open(&self) -> Result<(File, bool), SetupError> {
        let open = |path: &Path| File::options().read(true).write(true).open(path).map(|file| (file, true));
        let opened = match &self.source {
            Source::Path(path) => open(path),
            Source::Descriptor(fd) => fd.try_clone().map(File::from).and_then(|file| {
                // Processes that inherited one descriptor would share its locks. To open a device again may reset it.
                let is_writable = rustix::fs::fcntl_getfl(&file)?.contains(rustix::fs::OFlags::RDWR);
                let again = (is_writable && file.metadata()?.is_file())
                    .then(|| open(format!("/proc/thread-self/fd/{}", file.as_raw_fd()).as_ref()));
                Ok(again.and_then(Result::ok).unwrap_or((file, false)))
            }),
        };
        opened.map_err(|error| self.failed(error))
    }

    fn range_in(&self, file: &File) -> Result<Range<u64>, SetupError> {
        let refuse = |why: String| Err(SetupError::invalid(format!("the window {self} {why}")));
        let metadata = file.metadata().map_err(|error| self.failed(error))?;
        // A device has no length, and refuses a bad mapping itself.
        let size = metadata.is_file().then_some(metadata.len());
        let Some(len) = self.len.or(size.map(|size| size.saturating_sub(self.offset))) else {
            return refuse("is not in a regular file, so it needs a length".into());
        };
        let end = self.offset.saturating_add(len);
        match size {
            _ if !self.offset.is_multiple_of(4) => refuse("must start at a multiple of 4 bytes".into()),
            Some(size) if end > size => refuse(format!("goes past the end of the file, which has {size} bytes")),
            _ if end > i64::MAX as u64 => refuse("goes past the highest offset that a file can have".into()),
            _ if len < MIN_WINDOW as u64 => refuse(format!("has {len} bytes, and needs {MIN_WINDOW}")),
            _ => Ok(self.offset..self.offset + len.min(MAX_WINDOW as u64)),
        }
    }

    pub(super) fn failed(&self, error: io::Error) -> SetupError {
        SetupError::system(format_args!("use the window {self}"), error)
    }
}

impl fmt::Display for Extent {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.source {
            Source::Path(path) => write!(out, "{}", path.display())?,
            Source::Descriptor(fd) => write!(out, "in descriptor {}", fd.as_raw_fd())?,
        }
        if self.offset == 0 { Ok(()) } else { write!(out, " at offset {:#x}", self.offset) }
    }
}
