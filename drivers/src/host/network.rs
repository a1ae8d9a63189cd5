//! The transports of one domain behind one descriptor.

use std::collections::VecDeque;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

use ringfab_core::link::{Network, Port, Token, Transport};
use ringfab_core::{Fault, log};
use ringfab_std::sys::{Barrier, Event, coarse_monotonic, monotonic};

use super::link::Kind;
use super::settings::WINDOW;
use super::{HostLink, HostPort, NetworkSettings, PortKind, Transports, address};
use crate::local::{LocalLink, SelfLink};
use crate::os::socket::Reserve;
use crate::os::{Alarm, Poller, SetupError, fault, sys};
use crate::tcp::{Spares, TcpLink};
use crate::verbs::{self, VerbsLink};
use crate::window::file::{WindowFile, WindowSettings};
use crate::wrappers::{self, Layers, WrappedLink};

/// After this many shared-memory links of one dial have hung up, TCP gets its turn.
const SHM_ATTEMPTS: u32 = 3;

/// The transports of one domain on Linux.
///
/// Its descriptor is an epoll instance, the same for its whole life. Once the links are armed it is readable exactly
/// while [`collect`](Network::collect) would find something, or the time given to [`wake_at`](Network::wake_at) has
/// come.
///
/// ```
/// use ringfab_core::link::{Link, Network, Port, Transport};
/// use ringfab_drivers::{HostNetwork, NetworkSettings, PortKind};
///
/// let mut network = HostNetwork::new(NetworkSettings::default().with_interface("lo".parse()?))?;
/// let mut server = network.open_port(PortKind::Listener, None, None)?;
/// let mut client = network.open_port(PortKind::Dialler, None, None)?;
///
/// let mut near = network.dial(&mut client, server.name(), 0)?;
/// assert_eq!(near.transport(), Transport::Shm);
/// assert!(near.write_whole(b"hel", b"lo") && near.flush());
///
/// let mut far = network.accept(&mut server).expect("a link is waiting");
/// far.fetch()?;
/// assert_eq!(far.input().first(), Some(*b"hello"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct HostNetwork {
    settings: NetworkSettings,
    poller: Arc<Poller>,
    events: Vec<Event>,
    ready: VecDeque<Token>,
    /// The coarse clock at the last collection.
    collected: Duration,
    alarm: Alarm,
    reserve: Reserve,
    spares: Arc<Spares>,
    pub(crate) verbs: Arc<verbs::Domain>,
    wrappers: Arc<wrappers::Domain>,
}

impl HostNetwork {
    /// A network with no ports yet.
    ///
    /// # Errors
    /// If a setting is not valid, or descriptors or memory have run out.
    pub fn new(settings: NetworkSettings) -> Result<Self, SetupError> {
        let settings = settings.checked()?;
        sys::try_random(&mut [0]).map_err(|error| SetupError::system("get random numbers", error))?;
        let poller = Poller::new().map_err(|error| SetupError::system("create an epoll instance", error))?;
        let spares = Arc::default();
        Ok(Self {
            wrappers: Arc::new(settings.wrappers(poller.device_watcher(), Arc::clone(&spares))),
            verbs: Arc::new(verbs::Domain::new(settings.verbs().clone(), Some(poller.device_watcher()))),
            settings,
            alarm: poller.owner_alarm(),
            poller,
            events: vec![Event::EMPTY; 64],
            ready: VecDeque::with_capacity(64),
            collected: Duration::ZERO,
            reserve: Reserve::new(),
            spares,
        })
    }

    /// The settings that it was made with.
    pub fn settings(&self) -> &NetworkSettings {
        &self.settings
    }

    /// Opens a port at `address`, with `transports` in place of those of the settings.
    ///
    /// The settings choose the address if there is none, and the port number if it is 0. A port that is bound to a
    /// wildcard is reached at every address of that family, and is named by the best one.
    ///
    /// # Errors
    /// If the address is taken or is not this host's, or no reliable transport is allowed for a port that needs one,
    /// or only verbs is allowed and cannot be used.
    pub fn open_port(
        &mut self,
        kind: PortKind,
        address: Option<SocketAddr>,
        transports: Option<Transports>,
    ) -> Result<HostPort, SetupError> {
        let transports = transports.unwrap_or(self.settings.transports());
        let port = HostPort::open(&self.settings, kind, address, transports)?;
        if kind != PortKind::Datagram && transports == Transport::Verbs.into() {
            let refusal = |why| SetupError::new(std::io::ErrorKind::Unsupported, format!("cannot use verbs: {why}"));
            self.verbs.probe(port.name().ip(), false).map_err(refusal)?;
        }
        Ok(port)
    }

    /// Lets `port` reach a device through a window, whatever its transports. The device need not be running yet.
    ///
    /// The file must keep its length while it is in use: like any mapped file that is cut short, it raises `SIGBUS`.
    ///
    /// # Errors
    /// If the file cannot be mapped or is too short, or the window or the device's address is in use.
    pub fn attach_window(&mut self, port: &mut HostPort, settings: WindowSettings) -> Result<(), SetupError> {
        let window = WindowFile::open(settings)?;
        if port.windows.iter().any(|other| other.device() == window.device()) {
            return Err(SetupError::invalid(format!("another window already leads to {}", window.device())));
        }
        port.windows.push(window);
        Ok(())
    }

    /// The window that leads to `device`. One that a setting names is opened now, and stays with the port.
    fn window_to<'p>(&self, port: &'p mut HostPort, device: SocketAddr) -> Result<Option<&'p WindowFile>, Fault> {
        let device = address::canonical(device);
        let leads_there = |window: &&WindowFile| address::canonical(window.device()) == device;
        if let Some(named) = self.settings.windows.iter().find(|named| named.device == device)
            && !port.windows.iter().any(|window| leads_there(&window))
        {
            let window = named.open().map_err(|error| {
                log::warn!("cannot reach {device}: {WINDOW}: {error}");
                let is_taken = error.kind() == std::io::ErrorKind::AddrInUse;
                let (fault, code) =
                    if is_taken { (Fault::Refused, libc::EBUSY) } else { (Fault::Unreachable, libc::EINVAL) };
                port.peers.note_failure(port.peers.name_of(device), fault, error.raw_os_error().unwrap_or(code));
                fault
            })?;
            port.windows.push(window);
        }
        Ok(port.windows.iter().find(leads_there))
    }

    /// Makes [`is_collect_due`](Network::is_collect_due) true until the next collection: for an owner that has
    /// seen the descriptor readable.
    #[inline]
    pub fn expect_work(&mut self) {
        self.collected = Duration::ZERO;
    }

    /// Whether this process is a forked child of one that has had verbs links here. A collection would then take
    /// events from the parent.
    pub fn has_parents_device(&self) -> bool {
        self.verbs.is_parents()
    }

    /// How often its links have resumed.
    pub fn resumptions(&self) -> u64 {
        self.wrappers.counts.resumptions()
    }

    /// The address of each rail that has been used, with its connections so far and their bytes sent and received.
    #[doc(hidden)]
    pub fn rail_counts(&self) -> Vec<(IpAddr, [u64; 3])> {
        self.wrappers.counts.rails()
    }

    /// Tells the transports of memory that will be used often, so that a device can register it once.
    ///
    /// # Safety
    /// The memory must stay mapped until it is deregistered or the network and its links are dropped.
    #[allow(unsafe_code)]
    pub unsafe fn register_region(&mut self, start: *mut u8, len: usize) {
        // SAFETY: passed on to the caller.
        unsafe { self.verbs.regions.add(start, len) }
    }

    /// Undoes one [`register_region`](Self::register_region) of the same memory.
    pub fn deregister_region(&mut self, start: *mut u8, len: usize) {
        self.verbs.regions.remove(start, len);
    }

    /// A link to a listener on this host, if there is one and `from` can reach it without TCP.
    fn dial_nearby(from: &HostPort, to: SocketAddr, attempt: u32) -> Result<Option<Kind>, Fault> {
        let transports = from.transports;
        let may_share = transports.contains(Transport::Shm) && (attempt < SHM_ATTEMPTS || !transports.use_tcp());
        if !may_share && !transports.contains(Transport::Local) {
            return Ok(None);
        }
        let any = std::iter::once_with(|| address::is_local(to).then(|| address::wildcard(to, to.port())));
        for bound in [to].into_iter().chain(any.flatten()) {
            if let Some(link) = transports.contains(Transport::Local).then(|| LocalLink::dial(bound)).flatten() {
                return Ok(Some(Kind::Local(link)));
            }
            if may_share && let Some(link) = from.shm.dial(bound)? {
                return Ok(Some(Kind::Shm(link)));
            }
        }
        // An address that is in use in our own namespace means that, whatever a container beside ours calls itself.
        if may_share && from.shm.is_in_directory(to) && !address::is_taken(to) {
            return Ok(from.shm.dial_in_directory(to)?.map(Kind::Shm));
        }
        Ok(None)
    }

    /// Every TCP connection, dialled or accepted, becomes a link here.
    fn over_tcp(&mut self, tcp: TcpLink, port: &HostPort, dialled: Option<SocketAddr>) -> Result<Kind, Fault> {
        if self.wrappers.layers != Layers::NONE {
            return WrappedLink::new(tcp, &self.wrappers, port.origin(dialled)).map(Kind::Wrapped);
        }
        let transports = port.transports;
        let allows_tcp = transports.contains(Transport::Tcp);
        if allows_tcp && !(transports.contains(Transport::Verbs) && self.verbs.has_devices()) {
            return Ok(Kind::Tcp(tcp));
        }
        Ok(Kind::Verbs(Box::new(VerbsLink::new(tcp, Arc::clone(&self.verbs), allows_tcp))))
    }
}

impl AsFd for HostNetwork {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.poller.as_fd()
    }
}

impl Network for HostNetwork {
    type Link = HostLink;
    type Port = HostPort;

    const REPORTS_READY: bool = true;

    fn dial(&mut self, from: &mut HostPort, to: SocketAddr, attempt: u32) -> Result<HostLink, Fault> {
        if let Some(window) = self.window_to(from, to)? {
            return Ok(HostLink(Kind::Window(window.dial(self.settings.peer_timeout())?)));
        }
        let (to, transports) = (address::canonical(to), from.transports);
        let kind = match Self::dial_nearby(from, to, attempt) {
            Ok(Some(kind)) => kind,
            _ if transports.use_tcp() => {
                crate::os::take_last_code();
                let tcp = TcpLink::dial(from.source.towards(to), to, self.settings.peer_timeout(), &self.spares);
                if let (Err(fault), Some(code)) = (&tcp, crate::os::take_last_code()) {
                    from.peers.note_failure(from.peers.name_of(to), *fault, code);
                }
                self.over_tcp(tcp?, from, Some(to))?
            }
            Ok(None) if address::is_local(to) => return Err(Fault::Refused),
            Ok(None) => {
                log::warn!("{to} is on another host, which the transports `{transports}` cannot reach");
                return Err(Fault::Unreachable);
            }
            Err(fault) => return Err(fault),
        };
        Ok(HostLink(kind))
    }

    fn loopback(&mut self) -> Result<HostLink, Fault> {
        Ok(HostLink(Kind::ToSelf(SelfLink::new())))
    }

    fn accept(&mut self, port: &mut HostPort) -> Option<HostLink> {
        if let Some(link) = port.local.as_ref().and_then(|listener| listener.accept()) {
            return Some(HostLink(Kind::Local(link)));
        }
        // A connection that is turned down leaves its listener ready if more are waiting.
        if let Some(link) = port.shm.accept(&mut self.reserve, port.retry.as_mut()) {
            return Some(HostLink(Kind::Shm(link)));
        }
        let socket = port.tcp.as_mut()?.accept(&mut self.reserve, port.retry.as_mut())?;
        let tcp = TcpLink::accepted(socket, self.settings.peer_timeout(), &self.spares).ok()?;
        self.over_tcp(tcp, port, None).ok().map(HostLink)
    }

    fn watch_port(&mut self, port: &mut HostPort, number: u32) -> Result<(), Fault> {
        port.watch(&self.poller.watcher(Token::Port(number))).map_err(|error| fault("watch a port", error))
    }

    fn watch_link(&mut self, link: &mut HostLink, number: u32) -> Result<(), Fault> {
        link.unwatch();
        if self.settings.encrypts() && link.is_plaintext() {
            log::warn!("a domain that encrypts cannot take a connection from a listener that does not");
            return Err(Fault::Unencrypted);
        }
        match &mut link.0 {
            Kind::Verbs(link) => link.join(&self.verbs),
            Kind::Wrapped(link) => link.move_to(&self.wrappers),
            _ => {}
        }
        link.watch(&self.poller.watcher(Token::Link(number))).map_err(|error| fault("watch a link", error))
    }

    fn unwatch_link(&mut self, link: &mut HostLink) {
        link.unwatch();
    }

    #[inline]
    fn is_collect_due(&mut self) -> bool {
        coarse_monotonic() != self.collected
    }

    fn collect(&mut self) {
        self.collected = coarse_monotonic();
        let has_leftovers = !self.ready.is_empty();
        if self.poller.collect(&mut self.events, &mut self.ready) {
            self.verbs.take_events();
            self.wrappers.take_joins();
        }
        if has_leftovers {
            // An edge comes only once, so none may be forgotten; nor may an owner that skips some make this grow.
            let mut seen = std::collections::HashSet::new();
            self.ready.retain(|&token| match token {
                Token::Link(number) => seen.insert((false, number)),
                Token::Port(number) => seen.insert((true, number)),
            });
        }
    }

    #[inline]
    fn next_ready(&mut self) -> Option<Token> {
        self.ready.pop_front()
    }

    #[inline]
    fn renew_grant(&mut self, grant: impl FnOnce(usize) -> usize) {
        if self.settings.resumes() {
            self.wrappers.store.renew(grant);
        }
    }

    #[inline]
    fn now(&mut self) -> u64 {
        monotonic().as_nanos() as u64
    }

    fn barrier(&mut self) {
        Barrier::Host.run();
    }

    fn wake_at(&mut self, time: Option<u64>) {
        self.alarm.set(time.map(Duration::from_nanos));
    }

    fn random(&mut self, bytes: &mut [u8]) {
        sys::random(bytes);
    }
}
