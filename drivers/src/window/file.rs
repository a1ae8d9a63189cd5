//! The Linux host's side of a window: a mapped file or BAR, and an interrupt or a timer.

use std::fmt;
use std::fs::{File, TryLockError};
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use ringfab_core::Fault;
use ringfab_core::link::{Inbound, Link, Transport};
use ringfab_core::unwinding::contain;
use ringfab_std::sys::{Interest, monotonic};
use rustix::io::Errno;

use super::heartbeat::look_interval;
use super::{Bus, MAX_WINDOW, MIN_WINDOW, Window, WindowLink};
use crate::os::{Alarm, Mapping, SetupError, Watch, Watcher, fault, sys};

type Doorbell = Arc<dyn Fn() + Send + Sync>;

/// How a host reaches a device through a window.
#[derive(Clone)]
pub struct WindowSettings {
    path: PathBuf,
    device: SocketAddr,
    interrupt: Option<Arc<OwnedFd>>,
    doorbell: Option<Doorbell>,
    poll_interval: Duration,
}

impl WindowSettings {
    /// The window is the start of the file at `path`, such as a BAR's `resource2` in sysfs. Whatever is sent to the
    /// address `device` goes through it; no packet is ever sent to that address.
    pub fn new(path: impl Into<PathBuf>, device: SocketAddr) -> Self {
        Self { path: path.into(), device, interrupt: None, doorbell: None, poll_interval: Duration::from_millis(1) }
    }

    /// The device's doorbell arrives on `fd`: a UIO device, or an eventfd that was given to VFIO.
    #[must_use]
    pub fn with_interrupt(self, fd: OwnedFd) -> Self {
        Self { interrupt: Some(Arc::new(fd)), ..self }
    }

    /// `ring` interrupts the device. Without it, the firmware must poll.
    #[must_use]
    pub fn with_doorbell(self, ring: impl Fn() + Send + Sync + 'static) -> Self {
        Self { doorbell: Some(Arc::new(ring)), ..self }
    }

    /// How often a sleeping host looks at a window that has no interrupt: every millisecond by default.
    #[must_use]
    pub fn with_poll_interval(self, poll_interval: Duration) -> Self {
        Self { poll_interval, ..self }
    }
}

impl fmt::Debug for WindowSettings {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("WindowSettings")
            .field("path", &self.path)
            .field("device", &self.device)
            .finish_non_exhaustive()
    }
}

#[derive(Debug)]
struct FileBus {
    settings: WindowSettings,
    _mapping: Mapping,
    /// Locked, so that no other endpoint dials through the same window.
    _file: File,
}

impl Bus for FileBus {
    fn now(&self) -> u64 {
        monotonic().as_nanos() as u64
    }

    fn random(&self, bytes: &mut [u8]) {
        sys::random(bytes);
    }

    fn ring_doorbell(&self) {
        // A panic, which has been printed, must not unwind through the engine in the middle of a frame.
        self.settings.doorbell.iter().for_each(|ring| _ = contain(&**ring));
    }
}

impl Drop for FileBus {
    fn drop(&mut self) {
        // The engine drops its ports and links half-way through a close.
        contain(|| self.settings.doorbell = None);
    }
}

/// A window that is attached to a port.
#[derive(Debug)]
pub(crate) struct WindowFile(Arc<Window<FileBus>>);

impl WindowFile {
    pub(crate) fn open(settings: WindowSettings) -> Result<Self, SetupError> {
        let path = settings.path.display().to_string();
        let failed = |error| SetupError::system(format_args!("use the window {path}"), error);
        if settings.poll_interval.is_zero() {
            return Err(SetupError::invalid("a window's poll interval must be above zero"));
        }
        let file = File::options().read(true).write(true).open(&settings.path).map_err(failed)?;
        file.try_lock().map_err(|error| match error {
            TryLockError::Error(error) => failed(error),
            TryLockError::WouldBlock => {
                SetupError::new(ErrorKind::AddrInUse, format!("another endpoint uses the window {path}"))
            }
        })?;
        let len = file.metadata().map_err(failed)?.len().min(MAX_WINDOW as u64) as usize;
        if len < MIN_WINDOW {
            return Err(SetupError::invalid(format!("the window {path} has {len} bytes, and needs {MIN_WINDOW}")));
        }
        if let Some(interrupt) = &settings.interrupt {
            rustix::io::ioctl_fionbio(interrupt, true).map_err(|error| failed(error.into()))?;
        }
        let mapping = Mapping::new(&file, len).map_err(failed)?;
        let start = mapping.start().as_ptr();
        #[allow(unsafe_code)]
        // SAFETY: the mapping is aligned and `len` bytes long, and the window owns it.
        let window = unsafe { Window::new(start, len, FileBus { settings, _mapping: mapping, _file: file }) };
        Ok(Self(Arc::new(window)))
    }

    pub(crate) fn device(&self) -> SocketAddr {
        self.0.bus().settings.device
    }

    pub(crate) fn dial(&self, timeout: Duration) -> Result<FileLink, Fault> {
        let (settings, timeout) = (&self.0.bus().settings, timeout.as_nanos() as u64);
        let interrupt = settings.interrupt.as_deref().map(OwnedFd::try_clone).transpose();
        let interrupt = interrupt.map_err(|error| fault("duplicate a window's interrupt", error))?;
        interrupt.iter().for_each(acknowledge);
        let heartbeat = Duration::from_nanos(look_interval(timeout));
        let interval = if interrupt.is_some() { heartbeat } else { heartbeat.min(settings.poll_interval) };
        let link = Box::new(WindowLink::dial(self.0.clone(), timeout));
        Ok(FileLink { link, watch: None, interrupt, alarm: None, interval })
    }
}

/// Quietens an interrupt. An eventfd gives 8 bytes; a UIO device gives only 4, and must then be unmasked.
fn acknowledge(interrupt: &OwnedFd) {
    if rustix::io::read(interrupt, &mut [0; 8]) == Err(Errno::INVAL) {
        _ = rustix::io::read(interrupt, &mut [0; 4]);
        _ = rustix::io::write(interrupt, &1u32.to_ne_bytes());
    }
}

/// A window link that gets itself reported.
pub(crate) struct FileLink {
    link: Box<WindowLink<FileBus, Arc<Window<FileBus>>>>,
    watch: Option<Watch>,
    /// A duplicate, since epoll takes a descriptor only once and an old link may outlast the next.
    interrupt: Option<OwnedFd>,
    alarm: Option<Alarm>,
    interval: Duration,
}

impl FileLink {
    pub(crate) fn watch(&mut self, watcher: &Watcher) -> io::Result<()> {
        // By its edge: the descriptor of a device that was removed is ready for ever.
        self.watch = self.interrupt.as_ref().map(|fd| watcher.add(fd, Interest::READ | Interest::EDGE)).transpose()?;
        self.alarm.insert(watcher.alarm()).set_after(self.interval);
        Ok(())
    }

    pub(crate) fn unwatch(&mut self) {
        (self.watch, self.alarm) = (None, None);
    }
}

impl Link for FileLink {
    fn transport(&self) -> Transport {
        self.link.transport()
    }

    fn is_costly(&self) -> bool {
        self.link.is_costly()
    }

    fn write_whole(&mut self, head: &[u8], body: &[u8]) -> bool {
        !self.has_hung_up() && self.link.write_whole(head, body)
    }

    fn write(&mut self, head: &[u8], body: &[u8]) -> usize {
        if self.has_hung_up() { 0 } else { self.link.write(head, body) }
    }

    fn has_hung_up(&mut self) -> bool {
        self.link.has_peer_left()
    }

    fn flush(&mut self) -> bool {
        self.link.flush()
    }

    fn fetch(&mut self) -> Result<(), Fault> {
        self.link.fetch()
    }

    fn input(&mut self) -> Inbound<'_> {
        self.link.input()
    }

    fn consume(&mut self, count: usize) {
        self.link.consume(count);
    }

    fn read(&mut self, into: &mut [u8]) -> Result<usize, Fault> {
        self.link.read(into)
    }

    fn arm(&mut self, wants_room: bool) -> bool {
        self.link.arm(wants_room)
    }

    fn notify(&mut self) {
        self.interrupt.iter().for_each(acknowledge);
        self.alarm.iter_mut().for_each(|alarm| alarm.set_after(self.interval));
    }

    fn is_drained(&mut self) -> bool {
        self.link.is_drained()
    }
}
