//! The start of a link in version 2: the stream goes over the socket until both sides have mapped all the memory.
//!
//! The kernel lets a user have only so many descriptors on their way, and those sent to a process that is computing
//! stay so. Hence they are sent only in answer to a packet, and a link works, if more slowly, while they cannot be.

use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use ringfab_core::link::Inbound;
use ringfab_core::{Fault, log};
use ringfab_std::sys::monotonic;
use rustix::io::Errno;

use super::memfd;
use super::pool::{self, Pool, PoolFile};
use super::region::{REGION, Views};
use super::segment::{self, Pair, Segment};
use super::socket::{Packet, Socket};
use crate::os::{SetupError, fault};
use crate::queue::prefix;

// The first byte of a packet.
const DATA: u8 = 1;
const ACCEPTED: u8 = 2;
const OFFER: u8 = 3;
const MOVED: u8 = 4;
pub(super) const BELL: u8 = 5;

const MOST_DATA: usize = 7 * 1024;
/// The pauses before a packet that the kernel refused is tried again. They double.
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// Bounds a call's work when the packets carry no data.
pub(super) const PACKETS_PER_TURN: usize = 32;

/// What this side does next to move its output to the ring.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Step {
    Send(u8),
    Await(u8),
    /// Our output has moved.
    Done,
    /// The peer's memory could not be taken, so the stream stays on the socket.
    GivenUp,
}

pub(super) struct Opening {
    socket: Arc<Socket>,
    is_dialler: bool,
    step: Step,
    /// Without one of its port, a dialler makes its own.
    pool: Option<Arc<PoolFile>>,
    /// What the dialler has offered, until the acceptor's offer.
    offered: Option<(Pair, Arc<Pool>)>,
    segment: Option<Segment>,
    has_input_moved: bool,
    /// The latest packet, and the part of it that is input.
    packet: Box<[u8]>,
    unread: Range<usize>,
    /// The packet of our step found the socket full.
    needs_room: bool,
    retry_at: Option<Duration>,
    pause: Duration,
}

impl Opening {
    pub(super) fn new(socket: Arc<Socket>, is_dialler: bool, pool: Option<Arc<PoolFile>>) -> Self {
        let mut opening = Self {
            socket,
            is_dialler,
            step: if is_dialler { Step::Await(ACCEPTED) } else { Step::Send(ACCEPTED) },
            pool,
            offered: None,
            segment: None,
            has_input_moved: false,
            packet: vec![0; 1 + MOST_DATA].into(),
            unread: 0..0,
            needs_room: false,
            retry_at: None,
            pause: FIRST_PAUSE,
        };
        opening.send_step();
        opening
    }

    /// The memory, once the socket has nothing more to carry.
    pub(super) fn finish(&mut self) -> Option<Segment> {
        self.segment.take_if(|_| self.step == Step::Done && self.has_input_moved)
    }

    /// The memory, if this side has mapped it.
    pub(super) fn segment(&mut self) -> Option<&mut Segment> {
        self.segment.as_mut()
    }

    pub(super) fn retry_at(&self) -> Option<Duration> {
        self.retry_at
    }

    /// Whether room in the socket is awaited, by a link that `wants_room` or not.
    pub(super) fn awaits_room(&self, wants_room: bool) -> bool {
        self.needs_room || (wants_room && self.step != Step::Done)
    }

    /// Takes packets until one has data, and sends what is due. Says whether any came.
    pub(super) fn advance(&mut self, views: &mut Views) -> Result<bool, Fault> {
        let mut has_any = false;
        self.send_step();
        for _ in 0..PACKETS_PER_TURN {
            // What follows the last step is for the open link.
            if !self.unread.is_empty() || (self.step == Step::Done && self.has_input_moved) {
                break;
            }
            let Some(packet) = self.socket.receive(&mut self.packet)? else { break };
            has_any = true;
            self.handle(packet, views).inspect_err(|_| log::warn!("a shared-memory peer has sent a bad packet"))?;
            self.send_step();
        }
        if self.segment.as_mut().is_some_and(|segment| segment.ring().is_broken()) {
            log::warn!("a shared-memory peer has left its ring corrupt");
            return Err(Fault::Protocol);
        }
        Ok(has_any)
    }

    fn handle(&mut self, packet: Packet, views: &mut Views) -> Result<(), Fault> {
        match (self.packet[0], self.step) {
            (DATA, _) if !self.has_input_moved && !packet.is_cut => self.unread = 1..packet.len,
            (BELL, _) => {}
            (REGION, _) => views.take(&self.packet[..packet.len], &packet)?,
            (ACCEPTED, Step::Await(ACCEPTED)) => self.step = Step::Send(OFFER),
            (OFFER, Step::Await(OFFER)) => {
                self.step = match self.take_offer(packet)? {
                    Ok(()) => Step::Send(if self.is_dialler { MOVED } else { OFFER }),
                    Err(error) => {
                        log::warn!("{}; a local link stays on its socket", SetupError::system("share memory", error));
                        Step::GivenUp
                    }
                }
            }
            (MOVED, Step::Await(MOVED)) => (self.has_input_moved, self.step) = (true, Step::Send(MOVED)),
            (MOVED, Step::Done) if !self.has_input_moved => self.has_input_moved = true,
            _ => return Err(Fault::Protocol),
        }
        Ok(())
    }

    /// The outer error is the peer's, and the inner one is ours.
    fn take_offer(&mut self, packet: Packet) -> Result<io::Result<()>, Fault> {
        let (ours, theirs) = match (self.offered.take(), &packet.fds[..]) {
            (Some(offered), [theirs]) => (Ok(offered), theirs),
            (None, [theirs, pair]) if memfd::is_writable(pair, segment::LEN) => (self.join(pair), theirs),
            (_, [] | [_]) if packet.lacks_fds => return Ok(Err(Errno::MFILE.into())),
            _ => return Err(Fault::Protocol),
        };
        if !memfd::is_readable(theirs, pool::LEN) {
            return Err(Fault::Protocol);
        }
        let map = |(pair, ours)| Segment::with_pools(pair, self.is_dialler, (ours, theirs), self.socket.clone());
        Ok(ours.and_then(map).map(|segment| self.segment = Some(segment)))
    }

    /// The acceptor's side of the memory that the dialler has offered.
    fn join(&mut self, pair: &OwnedFd) -> io::Result<(Pair, Arc<Pool>)> {
        let file = self.pool_file()?;
        self.pool = Some(file.clone());
        Ok((Pair::map(pair)?, file.pool.clone()))
    }

    fn pool_file(&self) -> io::Result<Arc<PoolFile>> {
        self.pool.clone().map_or_else(PoolFile::new, Ok)
    }

    fn send_step(&mut self) {
        let Step::Send(kind) = self.step else { return };
        if self.retry_at.is_some_and(|time| monotonic() < time) || (self.needs_room && !self.socket.has_room()) {
            return;
        }
        (self.needs_room, self.retry_at) = (false, None);
        let sent = if kind == OFFER { self.offer() } else { self.socket.send([&[kind]], &[]).map_err(Into::into) };
        match sent {
            Ok(()) => {
                self.step = match kind {
                    MOVED => Step::Done,
                    OFFER if !self.is_dialler => Step::Await(MOVED),
                    _ => Step::Await(OFFER),
                }
            }
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => self.needs_room = true,
            // If the peer has gone, the end of its input will say so.
            Err(error) => {
                if self.pause == FIRST_PAUSE {
                    fault("hand over shared memory, and use the socket meanwhile", error);
                }
                self.retry_at = Some(monotonic() + self.pause);
                self.pause = LONGEST_PAUSE.min(2 * self.pause);
            }
        }
    }

    /// The dialler's files are open only within this call, so a link never keeps a second descriptor.
    fn offer(&mut self) -> io::Result<()> {
        let pool = self.pool_file()?;
        if !self.is_dialler {
            return Ok(self.socket.send([&[OFFER]], &[pool.file.as_fd()])?);
        }
        let file = memfd::create(segment::LEN)?;
        let pair = Pair::map(&file)?;
        self.socket.send([&[OFFER]], &[pool.file.as_fd(), file.as_fd()])?;
        self.offered = Some((pair, pool.pool.clone()));
        Ok(())
    }

    pub(super) fn write_whole(&mut self, head: &[u8], body: &[u8]) -> bool {
        match &mut self.segment {
            Some(segment) if self.step == Step::Done => segment.ring().write_whole(head, body),
            _ => head.len() + body.len() <= MOST_DATA && self.send_data(head, body),
        }
    }

    pub(super) fn write(&mut self, mut head: &[u8], mut body: &[u8]) -> usize {
        if let Some(segment) = self.segment.as_mut().filter(|_| self.step == Step::Done) {
            return segment.ring().write(head, body);
        }
        let mut count = 0;
        loop {
            let (from_head, from_body) = prefix(head, body, MOST_DATA);
            let len = from_head.len() + from_body.len();
            if len == 0 || !self.send_data(from_head, from_body) {
                return count;
            }
            (head, body, count) = (&head[from_head.len()..], &body[from_body.len()..], count + len);
        }
    }

    /// Data must not keep taking the room that our step waits for.
    fn send_data(&self, head: &[u8], body: &[u8]) -> bool {
        !self.needs_room && self.socket.send([&[DATA], head, body], &[]).is_ok()
    }

    pub(super) fn must_wake_peer(&mut self) -> bool {
        self.segment.as_mut().is_some_and(|segment| segment.ring().must_wake_peer())
    }

    pub(super) fn input(&mut self) -> Inbound<'_> {
        match &mut self.segment {
            Some(segment) if self.has_input_moved => segment.ring().input(),
            _ => Inbound::new(&self.packet[self.unread.clone()]),
        }
    }

    /// Says whether that used a packet up.
    pub(super) fn consume(&mut self, count: usize) -> bool {
        match &mut self.segment {
            Some(segment) if self.has_input_moved => segment.ring().consume(count),
            _ => self.unread.start += count.min(self.unread.len()),
        }
        !self.has_input_moved && count > 0 && self.unread.is_empty()
    }

    /// The part of going to sleep that watching the socket does not cover.
    pub(super) fn arm(&mut self, wants_room: bool) -> bool {
        let (has_moved, wants_room) = (self.step == Step::Done, wants_room && self.step == Step::Done);
        let is_in_use = has_moved || self.has_input_moved;
        self.unread.is_empty()
            && self.segment.as_mut().filter(|_| is_in_use).is_none_or(|segment| segment.arm(wants_room))
    }
}
