//! The Linux host's side of a window: a mapped file or BAR, and an interrupt or a timer.

use std::fmt;
use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use ringfab_core::link::{Direct, Inbound, Link, MAX_UPGRADE, Transport};
use ringfab_core::unwinding::contain;
use ringfab_core::{Fault, log};
use ringfab_std::sys::{Interest, monotonic};

use super::dma::{DmaMapper, Loans};
use super::extent::{Extent, Mapped, Source};
use super::heartbeat::look_interval;
use super::interrupt::{Reenable, acknowledge, prepare};
use super::{Bus, Window, WindowLink};
use crate::os::{Alarm, SetupError, Watch, Watcher, fault, sys};

type Doorbell = Arc<dyn Fn() + Send + Sync>;

/// How a host reaches a device through a window.
#[derive(Clone)]
pub struct WindowSettings {
    extent: Extent,
    device: SocketAddr,
    interrupt: Option<Arc<OwnedFd>>,
    reenable: Option<Reenable>,
    doorbell: Option<Doorbell>,
    dma: Option<Arc<dyn DmaMapper>>,
    poll_interval: Duration,
}

impl WindowSettings {
    /// The window is the start of the file at `path`, such as a BAR's `resource2` in sysfs. Whatever is sent to the
    /// address `device` goes through it; no packet is ever sent to that address.
    pub fn new(path: impl Into<PathBuf>, device: SocketAddr) -> Self {
        Self::of(Source::Path(path.into()), device)
    }

    /// The window is the `length` bytes at `offset` in `fd`, as VFIO describes a BAR. `device` is as for
    /// [`new`](Self::new). Several windows may lie in one descriptor, each given a duplicate.
    pub fn from_fd(fd: OwnedFd, offset: u64, length: u64, device: SocketAddr) -> Self {
        Self::of(Source::Descriptor(Arc::new(fd)), device).with_offset(offset).with_length(length)
    }

    fn of(source: Source, device: SocketAddr) -> Self {
        Self {
            extent: Extent { source, offset: 0, len: None },
            device,
            interrupt: None,
            reenable: None,
            doorbell: None,
            dma: None,
            poll_interval: Duration::from_millis(1),
        }
    }

    /// The window starts at `offset` in the file: any multiple of 4.
    #[must_use]
    pub fn with_offset(mut self, offset: u64) -> Self {
        self.extent.offset = offset;
        self
    }

    /// The window has `length` bytes, and does not run to the file's end.
    #[must_use]
    pub fn with_length(mut self, length: u64) -> Self {
        self.extent.len = Some(length);
        self
    }

    pub(crate) fn check(&self) -> Result<(), SetupError> {
        self.extent.check()
    }

    /// The device's doorbell arrives on `fd`: a UIO device, or an eventfd that was given to VFIO.
    #[must_use]
    pub fn with_interrupt(self, fd: OwnedFd) -> Self {
        Self { interrupt: Some(Arc::new(fd)), ..self }
    }

    /// `reenable` lets the next interrupt come: it might clear the cause in the device, or unmask a VFIO INTx line. It
    /// is called before a link's first interrupt, after each, and at times in between. If it fails, that is logged
    /// and the link is polled.
    ///
    /// Without it, an eventfd is only read, and a UIO device is unmasked: `uio_pci_generic` in its config space.
    #[must_use]
    pub fn with_reenable(self, reenable: impl Fn() -> io::Result<()> + Send + Sync + 'static) -> Self {
        Self { reenable: Some(Arc::new(reenable)), ..self }
    }

    /// `ring` interrupts the device. Without it, the firmware must poll.
    #[must_use]
    pub fn with_doorbell(self, ring: impl Fn() + Send + Sync + 'static) -> Self {
        Self { doorbell: Some(Arc::new(ring)), ..self }
    }

    /// Long messages, reads and writes move by the device's DMA engine, if it has one and `mapper` maps their memory.
    #[must_use]
    pub fn with_dma(self, mapper: impl DmaMapper) -> Self {
        Self { dma: Some(Arc::new(mapper)), ..self }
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
            .field("extent", &self.extent)
            .field("device", &self.device)
            .finish_non_exhaustive()
    }
}

#[derive(Debug)]
struct FileBus {
    settings: WindowSettings,
    _memory: Mapped,
    has_warned: AtomicBool,
}

impl FileBus {
    /// Says whether the next interrupt will come.
    fn acknowledge(&self, interrupt: &OwnedFd) -> bool {
        let Err(error) = acknowledge(interrupt, self.settings.reenable.as_ref()) else { return true };
        // Relaxed: it guards nothing but the log line.
        if !self.has_warned.swap(true, Relaxed) {
            log::warn!(
                "polling the window {}, since its interrupt cannot be re-enabled: {error}",
                self.settings.extent
            );
        }
        false
    }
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
        contain(|| self.settings.reenable = None);
        contain(|| self.settings.dma = None);
    }
}

/// A window that is attached to a port.
#[derive(Debug)]
pub(crate) struct WindowFile(Arc<Window<FileBus>>);

impl WindowFile {
    pub(crate) fn open(settings: WindowSettings) -> Result<Self, SetupError> {
        Self::open_with(settings, Ok)
    }

    /// `complete` adds to the settings what only the window's one user may open.
    pub(crate) fn open_with(
        settings: WindowSettings,
        complete: impl FnOnce(WindowSettings) -> Result<WindowSettings, SetupError>,
    ) -> Result<Self, SetupError> {
        if settings.poll_interval.is_zero() {
            return Err(SetupError::invalid("a window's poll interval must be above zero"));
        }
        let memory = settings.extent.map()?;
        let settings = complete(settings)?;
        if let Some(interrupt) = &settings.interrupt {
            prepare(interrupt).map_err(|error| {
                SetupError::system(format_args!("use the interrupt of the window {}", settings.extent), error)
            })?;
        }
        let (start, len) = (memory.start(), memory.len());
        let bus = FileBus { settings, _memory: memory, has_warned: AtomicBool::new(false) };
        #[allow(unsafe_code)]
        // SAFETY: the memory is aligned and `len` bytes long, and the window owns it.
        let window = unsafe { Window::new(start, len, bus) };
        Ok(Self(Arc::new(window)))
    }

    pub(crate) fn device(&self) -> SocketAddr {
        self.0.bus().settings.device
    }

    pub(crate) fn dial(&self, timeout: Duration) -> Result<FileLink, Fault> {
        let (settings, timeout) = (&self.0.bus().settings, timeout.as_nanos() as u64);
        let interrupt = settings.interrupt.as_deref().map(OwnedFd::try_clone).transpose();
        let interrupt = interrupt.map_err(|error| fault("duplicate a window's interrupt", error))?;
        let is_enabled = interrupt.as_ref().is_some_and(|fd| self.0.bus().acknowledge(fd));
        let heartbeat = Duration::from_nanos(look_interval(timeout));
        let link = Box::new(WindowLink::dial(self.0.clone(), timeout));
        let loans = settings.dma.clone().map(|mapper| Box::new(Loans::new(self.0.clone(), mapper)));
        Ok(FileLink { link, loans, window: self.0.clone(), watch: None, interrupt, is_enabled, alarm: None, heartbeat })
    }
}

type HostSide = WindowLink<FileBus, Arc<Window<FileBus>>>;

/// A window link that gets itself reported.
pub(crate) struct FileLink {
    link: Box<HostSide>,
    /// After the link, whose drop tells the device to stop.
    loans: Option<Box<Loans<FileBus>>>,
    window: Arc<Window<FileBus>>,
    watch: Option<Watch>,
    /// A duplicate, since epoll takes a descriptor only once and an old link may outlast the next.
    interrupt: Option<OwnedFd>,
    /// Whether the interrupt can be relied on. If not, the link is polled.
    is_enabled: bool,
    alarm: Option<Alarm>,
    heartbeat: Duration,
}

impl FileLink {
    pub(crate) fn watch(&mut self, watcher: &Watcher) -> io::Result<()> {
        // By its edge: the descriptor of a device that was removed is ready for ever.
        let interrupt = self.interrupt.as_ref().filter(|_| self.is_enabled);
        self.watch = interrupt.map(|fd| watcher.add(fd, Interest::READ | Interest::EDGE)).transpose()?;
        self.alarm = Some(watcher.alarm());
        self.set_alarm();
        Ok(())
    }

    fn set_alarm(&mut self) {
        let poll_interval = self.window.bus().settings.poll_interval;
        let interval = if self.is_enabled { self.heartbeat } else { self.heartbeat.min(poll_interval) };
        self.alarm.iter_mut().for_each(|alarm| alarm.set_after(interval));
    }

    /// Reads the link. Its failure frees every buffer, so that is held back while the device may still use one.
    fn take<T: Default>(&mut self, take: impl FnOnce(&mut HostSide) -> Result<T, Fault>) -> Result<T, Fault> {
        let Some(loans) = &mut self.loans else { return take(&mut self.link) };
        loans.collect().and_then(|()| take(&mut self.link)).or_else(|fault| {
            if !loans.is_keeping() {
                self.link.fail(fault);
            }
            if loans.take_back() { Err(fault) } else { Ok(T::default()) }
        })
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
        self.take(Link::fetch)
    }

    fn input(&mut self) -> Inbound<'_> {
        self.link.input()
    }

    fn consume(&mut self, count: usize) {
        self.link.consume(count);
    }

    fn read(&mut self, into: &mut [u8]) -> Result<usize, Fault> {
        self.take(|link| link.read(into))
    }

    fn arm(&mut self, wants_room: bool) -> bool {
        match &mut self.loans {
            Some(loans) if loans.is_keeping() => true,
            loans => self.link.arm(wants_room) && loans.as_mut().is_none_or(|loans| loans.is_idle()),
        }
    }

    fn offer_upgrade(&mut self, offer: &mut [u8; MAX_UPGRADE]) -> usize {
        self.loans.as_ref().map_or(0, |loans| loans.offer(offer))
    }

    fn finish_upgrade(&mut self, answer: &[u8]) -> Result<(), Fault> {
        self.loans.take_if(|loans| !loans.agree(answer, self.link.pairing()));
        Ok(())
    }

    fn direct(&mut self) -> Option<&mut dyn Direct> {
        Some(self.loans.as_deref_mut()?)
    }

    fn notify(&mut self) {
        if self.is_enabled && !self.interrupt.as_ref().is_some_and(|fd| self.window.bus().acknowledge(fd)) {
            (self.is_enabled, self.watch) = (false, None);
        }
        self.set_alarm();
    }

    fn is_drained(&mut self) -> bool {
        self.link.is_drained()
    }
}
