//! Socket files in a directory, for peers in other network namespaces.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{Access, FlockOperation, flock};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketType};

use crate::os::SetupError;
use crate::os::socket::open_socket;

const PREFIX: &str = "ringfab-2-";
/// The longest path that a socket's address holds.
const LONGEST_PATH: usize = 107;
/// How many milliseconds another process may keep the directory locked before we go on regardless.
const LOCK_TRIES: u32 = 1000;

/// Says why no port could listen in `directory`, if so.
pub(crate) fn check(directory: &Path) -> Result<(), SetupError> {
    let longest_name = SocketAddr::from(([0xffff; 8], u16::MAX));
    let usable = || {
        rustix::fs::access(directory.join("."), Access::READ_OK | Access::WRITE_OK | Access::EXEC_OK)?;
        with_address(&path_of(directory, longest_name), |_| Ok(()))
    };
    usable().map_err(|error| SetupError::system(format_args!("meet in {}", directory.display()), error))
}

pub(super) fn path_of(directory: &Path, name: SocketAddr) -> PathBuf {
    directory.join(format!("{PREFIX}{name}"))
}

/// Calls `act` with an address for the socket file at `path`, however long that is.
pub(super) fn with_address<R>(path: &Path, act: impl FnOnce(&SocketAddrUnix) -> io::Result<R>) -> io::Result<R> {
    let (Some(directory), Some(name), true) = (path.parent(), path.file_name(), path.as_os_str().len() > LONGEST_PATH)
    else {
        return act(&SocketAddrUnix::new(path)?);
    };
    let directory = File::open(directory)?;
    let short_cut = PathBuf::from(format!("/proc/self/fd/{}", directory.as_raw_fd()));
    if !short_cut.exists() {
        return Err(io::Error::new(
            ErrorKind::InvalidInput,
            "the path is too long for a socket unless /proc is mounted",
        ));
    }
    act(&SocketAddrUnix::new(short_cut.join(name))?)
}

/// A socket file of ours, which is removed when this is dropped.
#[derive(Debug)]
pub(super) struct Entry {
    path: PathBuf,
    inode: u64,
    /// A forked child must not remove it when it drops its copy.
    process: u32,
}

impl Entry {
    /// Binds `socket`, and clears away the files of processes that have gone. The entry must be dropped before it.
    pub(super) fn bind(socket: &OwnedFd, directory: &Path, name: SocketAddr) -> io::Result<Self> {
        let path = std::path::absolute(path_of(directory, name))?;
        let files = fs::read_dir(directory)?.flatten();
        let ours = files.filter(|file| file.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes()));
        let suspects: Vec<_> = ours.map(|file| file.path()).filter(|path| is_stale(path)).collect();
        // Of two that find the same file stale, the second would remove the first's new one.
        let _lock = Lock::take(directory)?;
        for stale in suspects.iter().chain([&path]).filter(|path| is_stale(path)) {
            // If it is another user's, the name stays taken.
            _ = fs::remove_file(stale);
        }
        with_address(&path, |address| Ok(net::bind(socket, address)?))?;
        Ok(Self { inode: fs::symlink_metadata(&path)?.ino(), path, process: std::process::id() })
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        if self.process == std::process::id() && fs::symlink_metadata(&self.path).is_ok_and(|it| it.ino() == self.inode)
        {
            _ = fs::remove_file(&self.path);
        }
    }
}

/// A socket of the wrong type gets another error from a live listener, which notices nothing.
fn is_stale(path: &Path) -> bool {
    let knock = |address: &_| Ok(net::connect(open_socket(AddressFamily::UNIX, SocketType::DGRAM)?, address));
    fs::symlink_metadata(path).is_ok_and(|status| status.file_type().is_socket())
        && with_address(path, knock).is_ok_and(|answer| answer == Err(Errno::CONNREFUSED))
}

struct Lock(File);

impl Lock {
    fn take(directory: &Path) -> io::Result<Self> {
        let directory = File::open(directory)?;
        for _ in 0..LOCK_TRIES {
            if flock(&directory, FlockOperation::NonBlockingLockExclusive) != Err(Errno::WOULDBLOCK) {
                break;
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        Ok(Self(directory))
    }
}

impl Drop for Lock {
    /// A close would not unlock while a forked child has the descriptor.
    fn drop(&mut self) {
        _ = flock(&self.0, FlockOperation::Unlock);
    }
}
