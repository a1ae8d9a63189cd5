//! Finds a named memfd through the processes that hold it.
//!
//! Each holder binds an abstract socket whose name says which of its descriptors is the memfd, and
//! a newcomer opens that descriptor through `/proc`. The kernel drops both when a holder dies, so
//! there is never anything to clean up. Only the same user may open another process's descriptor.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::{Duration, Instant};

use super::memory;

/// With the rest of a socket's name, this fits in the kernel's 107 bytes.
const LONGEST_NAME: usize = 60;
const LOCK_PATIENCE: Duration = Duration::from_secs(10);

/// Tells other processes of a memfd for as long as it lives.
#[derive(Debug)]
pub(super) struct Notice {
    _socket: UnixDatagram,
}

/// The holders of one name. While it lives, nobody else looks the name up or creates it.
pub(super) struct Directory {
    prefix: String,
    _lock: UnixDatagram,
}

impl Directory {
    pub(super) fn lock(name: &str) -> io::Result<Self> {
        if name.is_empty() || name.len() > LONGEST_NAME || !name.bytes().all(|byte| byte.is_ascii_graphic()) {
            let rule = format!("an address vector's name is 1 to {LONGEST_NAME} printable ASCII characters, no space");
            return Err(io::Error::new(ErrorKind::InvalidInput, rule));
        }
        let prefix = format!("ringfab-av/{}/{}/{name}", memory::user(), name.len());
        let deadline = Instant::now() + LOCK_PATIENCE;
        loop {
            match bind(&prefix) {
                Ok(lock) => return Ok(Self { prefix, _lock: lock }),
                Err(error) if error.kind() == ErrorKind::AddrInUse && Instant::now() < deadline => {
                    std::thread::sleep(Duration::from_millis(1));
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// What the memfd must be called.
    pub(super) fn file_name(&self) -> &str {
        &self.prefix
    }

    pub(super) fn find(&self) -> io::Result<Option<File>> {
        let marker = format!(" @{}/", self.prefix);
        // The kernel may skip a socket if others come and go during the listing, so a miss is checked.
        for _ in 0..2 {
            let sockets = fs::read("/proc/net/unix")?;
            for line in String::from_utf8_lossy(&sockets).lines() {
                let Some((_, holder)) = line.split_once(&marker) else { continue };
                if let Some(file) = self.open_from(holder)? {
                    return Ok(Some(file));
                }
            }
        }
        Ok(None)
    }

    pub(super) fn announce(&self, file: &File) -> io::Result<Notice> {
        Ok(Notice { _socket: bind(&format!("{}/{}/{}", self.prefix, std::process::id(), file.as_raw_fd()))? })
    }

    /// Anybody can bind any name, and a holder may be leaving, so its word is checked before and after.
    fn open_from(&self, holder: &str) -> io::Result<Option<File>> {
        let numbers = holder.split_once('/').map(|(pid, fd)| (pid.parse::<u32>(), fd.parse::<u32>()));
        let Some((Ok(pid), Ok(fd))) = numbers else { return Ok(None) };
        let path = format!("/proc/{pid}/fd/{fd}");
        if !self.is_ours(&path) {
            return Ok(None);
        }
        match File::options().read(true).write(true).open(path) {
            Ok(file) => Ok(self.is_ours(&format!("/proc/self/fd/{}", file.as_raw_fd())).then_some(file)),
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied) => Ok(None),
            Err(error) => Err(error),
        }
    }

    fn is_ours(&self, descriptor: &str) -> bool {
        let expected = format!("/memfd:{} (deleted)", self.prefix);
        fs::read_link(descriptor).is_ok_and(|target| target.as_os_str() == expected.as_str())
            && fs::metadata(descriptor).is_ok_and(|file| file.uid() == memory::user())
    }
}

fn bind(name: &str) -> io::Result<UnixDatagram> {
    UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(name)?)
}
