//! The shared-memory link.

use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::time::Duration;

use ringfab_core::link::{Inbound, Link, Transport};
use ringfab_core::{Fault, log};
use ringfab_std::sys::Interest;
use rustix::io::Errno;
use rustix::net::{self, RecvFlags};

use super::handover::{self, Parts};
use super::segment::Segment;
use super::{barrier, doorbell};
use crate::os::{Alarm, Lookout, Watch, Watcher, fault};

/// How soon a handover that the kernel put off is tried again.
const RETRY: Duration = Duration::from_millis(10);
/// Bounds how often a dead peer is reported while its last input goes unread.
const MAX_UNCHECKED_REPORTS: u8 = 16;

pub(crate) struct ShmLink {
    /// There once the handover is done.
    open: Option<Open>,
    /// Reported once the ring is empty.
    fault: Option<Fault>,
    /// Boxed, to keep what the fast path needs together.
    cold: Box<Cold>,
}

struct Open {
    segment: Segment,
    /// A peer that is killed cannot close the ring: only the socket tells.
    lookout: Lookout,
    our_watch: Option<Watch>,
    wakes_us: OwnedFd,
    wakes_peer: OwnedFd,
}

struct Cold {
    watcher: Option<Watcher>,
    socket_watch: Option<Watch>,
    /// Carries the handover. After that it is readable only once the peer has gone.
    socket: OwnedFd,
    /// The dialler's, until they are sent.
    unsent: Option<Parts>,
    retry: Option<Alarm>,
    /// Reports in a row that were put down to the doorbell without a look at the socket.
    unchecked_reports: u8,
}

impl ShmLink {
    /// A link to the port of our own user that is bound to exactly `bound`, if there is one.
    pub(crate) fn dial(bound: SocketAddr) -> Result<Option<Self>, Fault> {
        let failed = |error| fault(format_args!("share memory with {bound}"), error);
        let Some(socket) = handover::connect(bound).map_err(failed)? else { return Ok(None) };
        let mut link = Self::new(socket, Some(Parts::new().map_err(failed)?));
        link.hand_over();
        link.fault.map_or(Ok(Some(link)), Err)
    }

    /// The link on a connection that a listener took, if the peer is our own user.
    pub(crate) fn accepted(socket: OwnedFd) -> Option<Self> {
        handover::is_our_user(&socket).then(|| {
            let mut link = Self::new(socket, None);
            link.hand_over();
            link
        })
    }

    fn new(socket: OwnedFd, unsent: Option<Parts>) -> Self {
        let cold = Cold { watcher: None, socket_watch: None, socket, unsent, retry: None, unchecked_reports: 0 };
        Self { open: None, fault: None, cold: Box::new(cold) }
    }

    pub(crate) fn watch(&mut self, watcher: &Watcher) -> io::Result<()> {
        self.cold.socket_watch = Some(watcher.add(&self.cold.socket, Interest::READ)?);
        self.cold.watcher = Some(watcher.clone());
        if self.open.is_none() {
            watcher.post();
        }
        self.watch_doorbell()
    }

    pub(crate) fn unwatch(&mut self) {
        (self.cold.watcher, self.cold.socket_watch, self.cold.retry) = (None, None, None);
        self.open.iter_mut().for_each(|open| open.our_watch = None);
    }

    fn watch_doorbell(&mut self) -> io::Result<()> {
        if let (Some(open), Some(watcher)) = (&mut self.open, &self.cold.watcher) {
            // A new watch has an edge at once, which stands in for any ring that came while there was none.
            open.our_watch = Some(watcher.add(&open.wakes_us, doorbell::INTEREST)?);
        }
        Ok(())
    }

    #[cold]
    fn hand_over(&mut self) {
        if self.fault.is_none()
            && let Err(fault) = self.try_hand_over()
        {
            self.fail(fault);
        }
    }

    fn try_hand_over(&mut self) -> Result<(), Fault> {
        let cold = &mut *self.cold;
        let is_dialler = cold.unsent.is_some();
        let parts = match &cold.unsent {
            None => Parts::receive(&cold.socket)?,
            Some(parts) if parts.send(&cold.socket)? => cold.unsent.take(),
            Some(_) => {
                cold.retry = cold.watcher.as_ref().map(Watcher::alarm);
                cold.retry.iter_mut().for_each(|retry| retry.set_after(RETRY));
                None
            }
        };
        let Some(Parts { memory, wakes_dialler, wakes_acceptor }) = parts else { return Ok(()) };
        let segment = Segment::map(&memory, is_dialler).map_err(|error| fault("map shared memory", error))?;
        let (wakes_us, wakes_peer) =
            if is_dialler { (wakes_dialler, wakes_acceptor) } else { (wakes_acceptor, wakes_dialler) };
        self.open = Some(Open { segment, lookout: Lookout::new(), our_watch: None, wakes_us, wakes_peer });
        match self.watch_doorbell().map_err(|error| fault("watch a doorbell", error)) {
            Ok(()) => Ok(()),
            Err(Fault::NoResources) => Err(Fault::NoResources),
            // The peer sent something that cannot be watched.
            Err(_) => Err(Fault::Protocol),
        }
    }

    #[cold]
    fn fail(&mut self, fault: Fault) {
        self.fault.get_or_insert(fault);
        self.open.iter_mut().for_each(|open| open.segment.ring().stop());
    }

    fn ask_socket(&mut self) {
        match net::recv(&self.cold.socket, &mut [0], RecvFlags::empty()) {
            Err(Errno::AGAIN | Errno::INTR) => {}
            Ok((0, _)) | Err(_) => self.fail(Fault::Reset),
            Ok(_) => self.fail(Fault::Protocol),
        }
    }

    /// Says whether the link has failed. `scripts/instructions` knows it by this name.
    #[cold]
    #[inline(never)]
    fn look_for_hang_up(&mut self) -> bool {
        if let Some(open) = &mut self.open {
            if open.segment.ring().has_peer_closed() {
                self.fail(Fault::Reset);
            } else {
                open.lookout.note_look();
                self.ask_socket();
            }
        }
        self.fault.is_some()
    }

    #[inline(always)]
    fn is_look_due(&mut self) -> bool {
        self.open.as_mut().is_some_and(|open| open.segment.ring().has_peer_closed() || open.lookout.is_due())
    }

    #[cold]
    fn fetch_slowly(&mut self) -> Result<(), Fault> {
        if self.open.is_none() {
            self.hand_over();
        } else if self.fault.is_none() {
            log::warn!("a shared-memory peer has left its ring corrupt");
            self.fail(Fault::Protocol);
        }
        // The ring is looked at after the hang-up was seen, so the peer's last bytes are not missed.
        if self.input().is_empty() { self.fault.map_or(Ok(()), Err) } else { Ok(()) }
    }
}

impl Link for ShmLink {
    fn transport(&self) -> Transport {
        Transport::Shm
    }

    fn is_costly(&self) -> bool {
        false
    }

    #[inline(always)]
    fn write_whole(&mut self, head: &[u8], body: &[u8]) -> bool {
        !(self.is_look_due() && self.look_for_hang_up())
            && self.open.as_mut().is_some_and(|open| open.segment.ring().write_whole(head, body))
    }

    fn write(&mut self, head: &[u8], body: &[u8]) -> usize {
        if self.has_hung_up() {
            return 0;
        }
        self.open.as_mut().map_or(0, |open| open.segment.ring().write(head, body))
    }

    #[inline]
    fn has_hung_up(&mut self) -> bool {
        if self.is_look_due() { self.look_for_hang_up() } else { self.fault.is_some() }
    }

    #[inline(always)]
    fn flush(&mut self) -> bool {
        if let Some(open) = &mut self.open
            && open.segment.ring().must_wake_peer()
        {
            doorbell::ring(&open.wakes_peer);
        }
        true
    }

    #[inline(always)]
    fn fetch(&mut self) -> Result<(), Fault> {
        let Some(open) = &mut self.open else { return self.fetch_slowly() };
        let ring = open.segment.ring();
        if ring.has_input() || !ring.is_broken() { Ok(()) } else { self.fetch_slowly() }
    }

    #[inline(always)]
    fn is_quiet(&mut self) -> bool {
        self.open.as_mut().is_some_and(|open| open.segment.ring().is_quiet())
    }

    #[inline(always)]
    fn input(&mut self) -> Inbound<'_> {
        let Some(open) = &mut self.open else { return Inbound::EMPTY };
        open.segment.ring().input()
    }

    #[inline(always)]
    fn consume(&mut self, count: usize) {
        if let Some(open) = &mut self.open {
            open.segment.ring().consume(count);
        }
    }

    fn read(&mut self, into: &mut [u8]) -> Result<usize, Fault> {
        self.fetch()?;
        Ok(self.open.as_mut().map_or(0, |open| open.segment.ring().read(into)))
    }

    #[inline]
    fn begin_arming(&mut self) -> bool {
        self.open.as_mut().is_some_and(|open| open.segment.ring().begin_arming())
    }

    fn arm(&mut self, wants_room: bool) -> bool {
        self.flush();
        if self.begin_arming() {
            barrier::run();
        }
        self.open.as_mut().map_or(self.fault.is_none(), |open| open.segment.ring().arm(wants_room))
    }

    fn notify(&mut self) {
        let Some(open) = &mut self.open else { return self.hand_over() };
        // With input at hand the cause is nearly always the doorbell, and a system call would delay the message.
        // If it was the socket, the link is reported again.
        if self.cold.unchecked_reports < MAX_UNCHECKED_REPORTS && open.segment.ring().has_input() {
            self.cold.unchecked_reports += 1;
            return;
        }
        self.cold.unchecked_reports = 0;
        self.ask_socket();
    }
}
