//! The shared-memory link.

use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::num::NonZeroU64;
use std::sync::Arc;
use std::time::Duration;

use ringfab_core::link::{Inbound, Link, Mapper, Reach, Transport};
use ringfab_core::{Fault, log};
use ringfab_std::sys::Interest;

use super::doorbell::Doorbells;
use super::handover::Parts;
use super::opening::{BELL, Opening, PACKETS_PER_TURN};
use super::pool::PoolFile;
use super::region::{OFFER_LEN, Offers, REGION, Views};
use super::segment::Segment;
use super::socket::Socket;
use crate::os::{Alarm, Lookout, Watch, Watcher, fault};

/// How soon a handover of version 1 that the kernel put off is tried again.
const RETRY: Duration = Duration::from_millis(10);
/// Bounds how often a dead peer is reported while its last input goes unread.
const MAX_UNCHECKED_REPORTS: u8 = 16;
/// An opening link that stays idle reads its socket in its first polls, and then only in one of so many. A late peer
/// must not cost every poll a system call, and the network reports the socket in any case.
const EAGER_POLLS: u32 = 16;
const POLLS_PER_LOOK: u32 = 256;
/// Enough for all the bells that a socket can hold ahead of an offer.
const TURNS_FOR_OFFERS: u32 = 16;

pub(crate) struct ShmLink {
    /// There once all bytes go through the memory.
    open: Option<Open>,
    /// Reported once there is no input left.
    fault: Option<Fault>,
    /// Boxed, to keep what the fast path needs together.
    cold: Box<Cold>,
}

struct Open {
    segment: Segment,
    /// A peer that is killed cannot close the ring: only the socket tells.
    lookout: Lookout,
}

struct Cold {
    watcher: Option<Watcher>,
    socket_watch: Option<Watch>,
    retry: Option<Alarm>,
    socket: Arc<Socket>,
    stage: Stage,
    offers: Offers,
    views: Views,
    /// Reports in a row that were put down to the doorbell without a look at the socket.
    unchecked_reports: u8,
    /// The peer came through a directory, so its name may be that of an endpoint in any other namespace.
    is_from_elsewhere: bool,
}

enum Stage {
    Opening(Box<Opening>, Pace),
    /// The socket is the doorbell.
    Open,
    /// Version 1, with the dialler's parts until they are sent.
    HandingOver(Option<Parts>),
    /// Version 1, whose socket is readable only once the peer has gone.
    OpenWithDoorbells(Doorbells),
}

/// When an opening link reads its socket, and whether a sleeper must be told of that.
#[derive(Default)]
struct Pace {
    idle_polls: u32,
    is_armed: bool,
}

impl Pace {
    fn is_look_due(&mut self) -> bool {
        self.idle_polls = self.idle_polls.wrapping_add(1);
        self.idle_polls <= EAGER_POLLS || self.idle_polls.is_multiple_of(POLLS_PER_LOOK)
    }
}

impl Cold {
    fn opening(&mut self) -> Option<&mut Opening> {
        if let Stage::Opening(opening, _) = &mut self.stage { Some(opening) } else { None }
    }

    /// A socket that is too full for the bell is readable already.
    #[inline(never)]
    fn wake_peer(&self) {
        match &self.stage {
            Stage::OpenWithDoorbells(doorbells) => doorbells.wake_peer(),
            _ => _ = self.socket.send([&[BELL]], &[]),
        }
    }

    fn watch_for_room(&mut self, is_wanted: bool) -> Result<(), Fault> {
        let interest = if is_wanted { Interest::READ.union(Interest::WRITE) } else { Interest::READ };
        let result = self.socket_watch.as_mut().map_or(Ok(()), |watch| watch.set_interest(interest));
        result.map_err(|error| fault("watch a local peer", error))
    }

    #[cold]
    #[inline(never)]
    fn early_input(&mut self) -> Inbound<'_> {
        self.opening().map_or(Inbound::EMPTY, Opening::input)
    }

    #[cold]
    #[inline(never)]
    fn flush_early(&mut self) {
        if self.opening().is_some_and(Opening::must_wake_peer) {
            self.wake_peer();
        }
    }
}

impl ShmLink {
    pub(super) fn dialled(socket: Socket, pool: Option<Arc<PoolFile>>) -> Self {
        Self::opening(socket, true, pool)
    }

    pub(super) fn accepted(socket: Socket, pool: Option<Arc<PoolFile>>, is_from_elsewhere: bool) -> Self {
        let mut link = Self::opening(socket, false, pool);
        link.cold.is_from_elsewhere = is_from_elsewhere;
        link
    }

    pub(super) fn dialled_in_version_1(socket: Socket) -> Result<Self, Fault> {
        let parts = Parts::new().map_err(|error| fault("create shared memory", error))?;
        let mut link = Self::new(Arc::new(socket), Stage::HandingOver(Some(parts)));
        link.set_up();
        link.fault.map_or(Ok(link), Err)
    }

    pub(super) fn accepted_in_version_1(socket: Socket) -> Self {
        let mut link = Self::new(Arc::new(socket), Stage::HandingOver(None));
        link.set_up();
        link
    }

    fn opening(socket: Socket, is_dialler: bool, pool: Option<Arc<PoolFile>>) -> Self {
        let socket = Arc::new(socket);
        Self::new(socket.clone(), Stage::Opening(Box::new(Opening::new(socket, is_dialler, pool)), Pace::default()))
    }

    fn new(socket: Arc<Socket>, stage: Stage) -> Self {
        let (watcher, socket_watch, retry) = (None, None, None);
        let (offers, views) = (Offers::new(socket.clone()), Views::default());
        let cold = Cold {
            watcher,
            socket_watch,
            retry,
            socket,
            stage,
            offers,
            views,
            unchecked_reports: 0,
            is_from_elsewhere: false,
        };
        Self { open: None, fault: None, cold: Box::new(cold) }
    }

    pub(crate) fn watch(&mut self, watcher: &Watcher) -> io::Result<()> {
        let cold = &mut *self.cold;
        cold.socket_watch = Some(watcher.add(&cold.socket, Interest::READ)?);
        (cold.watcher, cold.retry) = (Some(watcher.clone()), Some(watcher.alarm()));
        match &mut cold.stage {
            Stage::OpenWithDoorbells(doorbells) => doorbells.watch(Some(watcher))?,
            Stage::HandingOver(_) => watcher.post(),
            Stage::Opening(..) | Stage::Open => {}
        }
        Ok(())
    }

    pub(crate) fn unwatch(&mut self) {
        (self.cold.watcher, self.cold.socket_watch, self.cold.retry) = (None, None, None);
        if let Stage::OpenWithDoorbells(doorbells) = &mut self.cold.stage {
            _ = doorbells.watch(None);
        }
    }

    /// Takes a link that is not open as far as it can go now.
    #[cold]
    fn set_up(&mut self) {
        if self.fault.is_none()
            && let Err(fault) = self.advance().and_then(|()| self.hand_over())
        {
            self.fail(fault);
        }
    }

    fn advance(&mut self) -> Result<(), Fault> {
        let cold = &mut *self.cold;
        let Stage::Opening(opening, pace) = &mut cold.stage else { return Ok(()) };
        let had_to_wait = (opening.awaits_room(false), opening.retry_at());
        let outcome = opening.advance(&mut cold.views);
        let has_changed = outcome != Ok(false) || had_to_wait != (opening.awaits_room(false), opening.retry_at());
        // We have taken what would have woken the sleeper, or it sleeps on the wrong thing now.
        if has_changed && std::mem::take(pace).is_armed {
            cold.watcher.iter().for_each(Watcher::post);
        }
        cold.retry.iter_mut().for_each(|retry| retry.set(opening.retry_at()));
        if let Some(segment) = opening.finish() {
            (self.open, cold.stage) = (Some(Open { segment, lookout: Lookout::new() }), Stage::Open);
            cold.watch_for_room(false)?;
        }
        outcome.map(drop)
    }

    fn hand_over(&mut self) -> Result<(), Fault> {
        let cold = &mut *self.cold;
        let Stage::HandingOver(unsent) = &mut cold.stage else { return Ok(()) };
        let is_dialler = unsent.is_some();
        let parts = match unsent {
            None => Parts::receive(&cold.socket)?,
            Some(parts) if parts.send(&cold.socket)? => unsent.take(),
            Some(_) => {
                cold.retry.iter_mut().for_each(|retry| retry.set_after(RETRY));
                None
            }
        };
        let Some(Parts { memory, wakes_dialler, wakes_acceptor }) = parts else { return Ok(()) };
        let segment = Segment::with_bulk(&memory, is_dialler).map_err(|error| fault("map shared memory", error))?;
        let (wakes_us, wakes_peer) =
            if is_dialler { (wakes_dialler, wakes_acceptor) } else { (wakes_acceptor, wakes_dialler) };
        let mut doorbells = Doorbells::new(wakes_us, wakes_peer);
        let watched = doorbells.watch(cold.watcher.as_ref()).map_err(|error| fault("watch a doorbell", error));
        (self.open, cold.stage) =
            (Some(Open { segment, lookout: Lookout::new() }), Stage::OpenWithDoorbells(doorbells));
        // Any other cause is that the peer sent something that cannot be watched.
        watched.map_err(|fault| if fault == Fault::NoResources { fault } else { Fault::Protocol })
    }

    #[cold]
    fn fail(&mut self, fault: Fault) {
        self.fault.get_or_insert(fault);
        self.open.iter_mut().for_each(|open| open.segment.ring().stop());
    }

    /// Takes the bells and offers out of an open link's socket, and says whether more may be left. Only a link that
    /// was reported, or will be armed anew, may do so.
    fn drain_socket(&mut self) -> bool {
        self.cold.unchecked_reports = 0;
        let has_more = self.take_packets().inspect_err(|&fault| self.fail(fault)) == Ok(true);
        // After the bells are taken, since one may tell of a close.
        self.cold.views.prune();
        has_more
    }

    fn take_packets(&mut self) -> Result<bool, Fault> {
        for _ in 0..PACKETS_PER_TURN {
            let mut bytes = [0; OFFER_LEN];
            let Some(packet) = self.cold.socket.receive(&mut bytes)? else { return Ok(false) };
            match (bytes[0], &self.cold.stage) {
                (BELL, Stage::Open) => {}
                (REGION, Stage::Open) => self.cold.views.take(&bytes[..packet.len], &packet)?,
                _ => return Err(Fault::Protocol),
            }
        }
        Ok(true)
    }

    /// Says whether the link has failed. `scripts/instructions` knows it by this name.
    #[cold]
    #[inline(never)]
    fn look_for_hang_up(&mut self) -> bool {
        let Some(open) = &mut self.open else {
            // The socket may still hold input, so the link has not failed yet.
            return self.fault.is_some() || self.cold.socket.has_hung_up();
        };
        open.lookout.note_look();
        if open.segment.ring().has_peer_closed() || self.cold.socket.has_hung_up() {
            self.fail(Fault::Reset);
        }
        self.fault.is_some()
    }

    #[inline(always)]
    fn is_look_due(&mut self) -> bool {
        self.open.as_mut().is_none_or(|open| open.segment.ring().has_peer_closed() || open.lookout.is_due())
    }

    /// Whether a write may go ahead. A sender that never polls moves to the memory this way.
    fn prepare_write(&mut self) -> bool {
        if self.open.is_none()
            && let Stage::Opening(_, pace) = &mut self.cold.stage
        {
            // An answer is likely.
            pace.idle_polls = 0;
            self.set_up();
        }
        !self.has_hung_up()
    }

    #[cold]
    #[inline(never)]
    fn write_whole_slowly(&mut self, head: &[u8], body: &[u8]) -> bool {
        self.prepare_write()
            && match &mut self.open {
                Some(open) => open.segment.ring().write_whole(head, body),
                None => self.cold.opening().is_some_and(|opening| opening.write_whole(head, body)),
            }
    }

    #[cold]
    fn fetch_slowly(&mut self) -> Result<(), Fault> {
        match &mut self.cold.stage {
            Stage::Opening(_, pace) => {
                if pace.is_look_due() || self.cold.watcher.is_none() {
                    self.set_up();
                }
            }
            Stage::HandingOver(_) => self.set_up(),
            _ if self.fault.is_some() => {}
            _ => {
                log::warn!("a shared-memory peer has left its ring corrupt");
                self.fail(Fault::Protocol);
            }
        }
        // The ring is looked at after the hang-up was seen, so the peer's last bytes are not missed.
        if self.input().is_empty() { self.fault.map_or(Ok(()), Err) } else { Ok(()) }
    }

    /// The next packet follows at once, or a burst would take a poll for each frame.
    #[cold]
    #[inline(never)]
    fn consume_early(&mut self, count: usize) {
        if self.cold.opening().is_some_and(|opening| opening.consume(count)) {
            self.set_up();
        }
    }

    #[cold]
    fn read_early(&mut self, into: &mut [u8]) -> usize {
        let mut filled = 0;
        while filled < into.len() && self.fetch().is_ok() && !self.input().is_empty() {
            let count = self.input().copy_to(&mut into[filled..]);
            self.consume(count);
            filled += count;
        }
        filled
    }

    #[cold]
    fn arm_early(&mut self, wants_room: bool) -> bool {
        let Stage::Opening(opening, pace) = &mut self.cold.stage else { return self.fault.is_none() };
        pace.is_armed = self.fault.is_none() && opening.arm(wants_room);
        let (is_armed, awaits_room) = (pace.is_armed, opening.awaits_room(wants_room));
        is_armed && self.cold.watch_for_room(awaits_room).inspect_err(|&fault| self.fail(fault)).is_ok()
    }

    #[cold]
    fn notify_early(&mut self) {
        if let Stage::Opening(_, pace) = &mut self.cold.stage {
            *pace = Pace::default();
            self.cold.watch_for_room(false).unwrap_or_else(|fault| self.fail(fault));
        }
        self.set_up();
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
        // A link that is still opening looks for itself.
        !(self.open.is_some() && self.is_look_due() && self.look_for_hang_up()) && self.write_answer(head, body)
    }

    #[inline(always)]
    fn write_answer(&mut self, head: &[u8], body: &[u8]) -> bool {
        match &mut self.open {
            Some(open) => open.segment.ring().write_whole(head, body),
            None => self.write_whole_slowly(head, body),
        }
    }

    fn write(&mut self, head: &[u8], body: &[u8]) -> usize {
        if !self.prepare_write() {
            return 0;
        }
        match &mut self.open {
            Some(open) => open.segment.ring().write(head, body),
            None => self.cold.opening().map_or(0, |opening| opening.write(head, body)),
        }
    }

    #[inline]
    fn has_hung_up(&mut self) -> bool {
        if self.is_look_due() { self.look_for_hang_up() } else { self.fault.is_some() }
    }

    #[inline(always)]
    fn flush(&mut self) -> bool {
        let Some(open) = &mut self.open else {
            self.cold.flush_early();
            return true;
        };
        if open.segment.ring().must_wake_peer() {
            self.cold.wake_peer();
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
        let Some(ring) = self.open.as_mut().map(|open| open.segment.ring()) else { return false };
        let is_quiet = ring.is_quiet();
        if !is_quiet {
            ring.expect_answer();
        }
        is_quiet
    }

    #[inline(always)]
    fn input(&mut self) -> Inbound<'_> {
        let Some(open) = &mut self.open else { return self.cold.early_input() };
        open.segment.ring().input()
    }

    #[inline(always)]
    fn consume(&mut self, count: usize) {
        let Some(open) = &mut self.open else { return self.consume_early(count) };
        open.segment.ring().consume(count);
    }

    fn read(&mut self, into: &mut [u8]) -> Result<usize, Fault> {
        self.fetch()?;
        let Some(open) = &mut self.open else { return Ok(self.read_early(into)) };
        Ok(open.segment.ring().read(into))
    }

    #[inline]
    fn begin_arming(&mut self) -> bool {
        self.open.as_mut().is_some_and(|open| open.segment.ring().begin_arming())
    }

    fn arm(&mut self, wants_room: bool) -> bool {
        if let Stage::Opening(_, pace) = &mut self.cold.stage {
            pace.is_armed = false;
            self.set_up();
        } else if self.cold.unchecked_reports > 0 && matches!(self.cold.stage, Stage::Open) {
            self.drain_socket();
        }
        self.flush();
        let Some(open) = &mut self.open else { return self.arm_early(wants_room) };
        open.segment.arm(wants_room)
    }

    fn notify(&mut self) {
        let Some(open) = &mut self.open else { return self.notify_early() };
        // With input at hand the cause is nearly always the doorbell, and a system call would delay the message.
        // While the socket is readable, the link is reported again.
        if self.cold.unchecked_reports < MAX_UNCHECKED_REPORTS && open.segment.ring().has_input() {
            self.cold.unchecked_reports += 1;
            return;
        }
        self.drain_socket();
    }

    /// No name has this address, so such a link proves none.
    fn remote_ip(&self) -> Option<IpAddr> {
        self.cold.is_from_elsewhere.then_some(Ipv4Addr::UNSPECIFIED.into())
    }
}

impl Mapper for ShmLink {
    fn offer(&mut self, token: NonZeroU64, key: u64, base: u64) -> bool {
        let cold = &mut *self.cold;
        let segment = match (&mut self.open, &mut cold.stage) {
            (Some(open), Stage::Open) => Some(&mut open.segment),
            // A link's first request comes before the handover has ended.
            (_, Stage::Opening(opening, _)) => opening.segment(),
            _ => None,
        };
        let Some(segment) = segment else { return false };
        let is_sent = cold.offers.make(token, key, base);
        if is_sent {
            // The peer must know that its messages are in before it passes them.
            segment.ring().give_back_promptly();
        }
        is_sent
    }

    fn withdraw(&mut self) {
        self.cold.offers.withdraw();
    }

    fn take_offers(&mut self) {
        if matches!(self.cold.stage, Stage::Open) {
            (0..TURNS_FOR_OFFERS).all(|_| self.drain_socket());
        }
    }

    fn unread(&mut self) -> usize {
        self.open.as_mut().map_or(usize::MAX, |open| open.segment.ring().unread())
    }

    #[inline(always)]
    fn enter(&mut self, range: [u64; 3], writes: bool) -> Option<Reach<'_>> {
        if self.has_hung_up() { None } else { self.cold.views.enter(range, writes) }
    }

    #[inline(always)]
    fn leave(&mut self) -> bool {
        self.cold.views.leave()
    }
}
