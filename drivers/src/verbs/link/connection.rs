//! One queue pair, carrying a byte stream and transfers.
#![allow(unsafe_code)]

use core::ops::Range;

use ringfab_core::link::{Direct, Direction, Exposure, Inbound, Link, Start, Transfer, Transport};
use ringfab_core::{Fault, log};

use super::carrier::Carrier;
use super::stream::{BUFFER, Stream};
use super::transfers::{Active, Lease, Transfers};
use super::wire::{NUMBER_MASK, QueuePairInfo};
use super::{Buffers, Failure, Polling, Posting};
use crate::verbs::{Access, Limits, LocalPort, Outcome, PostError, Remote, Route, Ticket};

/// Below this, two copies cost less than a round trip and a registration.
const TRANSFER_THRESHOLD: usize = 64 * 1024;

/// The owner of a queue pair, and of the memory that it uses. Dropping it ends the queue pair first.
pub(in crate::verbs) trait Owner {
    type Rings: Posting + Polling + ?Sized;
    type Stream: Carrier<Self::Rings>;
    /// Keeps a transfer's memory registered.
    type Hold;
    type Error: core::fmt::Display;

    fn rings(&mut self) -> &mut Self::Rings;

    fn number(&self) -> u32;

    fn port(&self) -> LocalPort;

    /// Readies the stream for a peer with these feature bits, before the queue pair is connected.
    fn agree(&mut self, stream: &mut Self::Stream, peer_features: u8, is_dialler: bool) -> Result<(), Self::Error>;

    /// Takes the queue pair to receiving and then to sending, with `sequence` in its first packet.
    fn connect(&mut self, route: Route, limits: Limits, sequence: u32) -> Result<(), Self::Error>;

    /// Takes the event that the completion ring was armed for, if it has come.
    fn take_event(&mut self) -> bool;

    /// A failure that the device has reported apart from its completions.
    fn reported_fault(&mut self) -> Option<Fault> {
        None
    }

    /// # Safety
    /// The memory must stay valid while the lease lives.
    unsafe fn lease(&mut self, start: *mut u8, len: usize, access: Access) -> Option<Lease<Self::Hold>>;

    /// # Safety
    /// The memory must stay valid until it is concealed or this is dropped.
    unsafe fn expose(&mut self, start: *mut u8, len: usize, access: Access) -> Option<Remote>;

    fn conceal(&mut self, key: u32);

    /// Posts what opens and shuts memory windows. Until this says `true`, the peer must be told of no new key.
    fn post_windows(&mut self) -> Result<bool, PostError> {
        Ok(true)
    }

    /// Starts to shut the window with this key, if it is one's, and says whether that is over.
    fn shut(&mut self, _key: u32) -> bool {
        true
    }

    /// Whether the device is done with every request for this key.
    fn is_still(&self, _key: u32) -> bool {
        true
    }

    /// Whether the peer may be able to reach any of these bytes.
    fn may_expose(&self, _bytes: &Range<usize>) -> bool {
        true
    }
}

/// Why a queue pair was not connected.
#[derive(Debug)]
pub(in crate::verbs) enum Unconnected<E> {
    OtherFabric,
    Device(E),
}

pub(in crate::verbs) struct Connection<O: Owner> {
    /// First, so that the queue pair is destroyed before any memory that it may use is let go.
    pub(in crate::verbs) owner: O,
    pub(in crate::verbs) stream: O::Stream,
    transfers: Transfers<O::Hold>,
    /// The sequence number of our first packet.
    sequence: u32,
    /// Nothing more can be sent, but the completion ring may still hold what the peer sent.
    fault: Option<Fault>,
    /// A completion was a failure, so those after it mean nothing.
    is_ring_dead: bool,
    /// The owner was told that the link is not drained, and may sleep until it is.
    awaits_drain: bool,
    /// No input is read until the window with this key is shut.
    shutting: Option<u32>,
}

impl<O: Owner<Stream = Stream>> Connection<O> {
    /// Posts the receives of a queue pair that has buffers of its own.
    pub(in crate::verbs) fn open(mut owner: O, buffers: Buffers, random: u32) -> Result<Self, Failure> {
        let mut stream = Stream::new(buffers);
        stream.post_receives(owner.rings())?;
        Ok(Self::with_stream(owner, stream, random))
    }
}

impl<O: Owner> Connection<O> {
    /// A queue pair that has no peer yet. `random` keeps late packets of an earlier queue pair with the same number from
    /// passing for ours.
    pub(in crate::verbs) fn with_stream(owner: O, stream: O::Stream, random: u32) -> Self {
        Self {
            owner,
            stream,
            transfers: Transfers::new(),
            sequence: random & NUMBER_MASK,
            fault: None,
            is_ring_dead: false,
            awaits_drain: false,
            shutting: None,
        }
    }

    pub(in crate::verbs) fn queue_pair_info(&self) -> QueuePairInfo {
        QueuePairInfo::new(&self.owner.port(), self.owner.number(), self.sequence).with_features(self.stream.features())
    }

    pub(in crate::verbs) fn connect(
        &mut self,
        peer: &QueuePairInfo,
        is_dialler: bool,
    ) -> Result<(), Unconnected<O::Error>> {
        let (route, limits) = peer.route_from(&self.owner.port()).ok_or(Unconnected::OtherFabric)?;
        self.owner.agree(&mut self.stream, peer.features(), is_dialler).map_err(Unconnected::Device)?;
        self.owner.connect(route, limits, self.sequence).map_err(Unconnected::Device)?;
        self.transfers.piece = limits.max_message;
        if is_dialler {
            self.flush();
        }
        Ok(())
    }

    pub(in crate::verbs) fn hang_up(&mut self, fault: Fault) {
        self.fault.get_or_insert(fault);
    }

    /// The value of `result`, or `otherwise` once its failure is on record.
    #[inline]
    fn or_fail<T>(&mut self, result: Result<T, Failure>, otherwise: T) -> T {
        result.unwrap_or_else(|failure| {
            // What the device says after the peer has hung up is only the echo of that.
            if self.fault.is_none() {
                log::warn!("verbs: queue pair {} failed: {failure}", self.owner.number());
                self.fault = Some(failure.fault());
            }
            otherwise
        })
    }

    /// Empties the completion ring. Credits bound how much the peer can add meanwhile.
    fn poll(&mut self) {
        if self.is_ring_dead {
            return;
        }
        let rings = self.owner.rings();
        let mut drain = || {
            while let Some(outcome) = rings.poll()? {
                if let Outcome::Received { len, immediate } = outcome {
                    self.stream.arrive(rings, len as usize, immediate)?;
                }
            }
            Ok(())
        };
        let result = drain();
        self.is_ring_dead = result.is_err();
        self.or_fail(result, ());
    }

    fn post_windows(&mut self) -> bool {
        let result = if self.fault.is_some() { Ok(true) } else { self.owner.post_windows() };
        self.or_fail(result.map_err(Failure::from), true)
    }

    /// How many bytes can be written without a break. Looks for credits and completions if fewer than `wanted`.
    fn room(&mut self, wanted: usize) -> usize {
        if !self.post_windows() || self.stream.room(self.owner.rings()) < wanted {
            self.poll();
        }
        if !self.post_windows() || self.fault.is_some() { 0 } else { self.stream.room(self.owner.rings()) }
    }

    fn append(&mut self, bytes: &[u8]) -> usize {
        let result = self.stream.append(self.owner.rings(), bytes);
        self.or_fail(result, 0)
    }
}

impl<O: Owner> Link for Connection<O> {
    fn transport(&self) -> Transport {
        Transport::Verbs
    }

    fn is_costly(&self) -> bool {
        false
    }

    fn write_whole(&mut self, head: &[u8], body: &[u8]) -> bool {
        let len = head.len() + body.len();
        if len > BUFFER {
            return false;
        }
        if self.fault.is_none() && self.stream.room(self.owner.rings()) < len {
            let result = self.stream.seal(self.owner.rings());
            self.or_fail(result, ());
        }
        self.room(len) >= len && self.append(head) + self.append(body) == len
    }

    fn write(&mut self, head: &[u8], body: &[u8]) -> usize {
        if self.room(head.len() + body.len()) == 0 {
            return 0;
        }
        let taken = self.append(head);
        if taken < head.len() { taken } else { taken + self.append(body) }
    }

    fn flush(&mut self) -> bool {
        if self.stream.is_stalled() {
            self.poll();
        }
        let are_windows_posted = self.post_windows();
        if self.fault.is_some() {
            return true;
        }
        let rings = self.owner.rings();
        let mut post = || {
            let is_flushed = self.stream.flush(rings)?;
            self.transfers.advance(rings)?;
            rings.ring()?;
            Ok(is_flushed && are_windows_posted && self.transfers.is_posted())
        };
        let result = post();
        self.or_fail(result, true)
    }

    fn fetch(&mut self) -> Result<(), Fault> {
        self.poll();
        if !self.transfers.is_posted() || self.stream.has_errand(self.owner.rings()) {
            self.flush();
        }
        match self.fault {
            Some(fault) if !self.stream.has_input() => Err(fault),
            _ => Ok(()),
        }
    }

    fn input(&mut self) -> Inbound<'_> {
        self.stream.input()
    }

    fn consume(&mut self, count: usize) {
        let result = self.stream.consume(self.owner.rings(), count);
        self.or_fail(result, ());
    }

    fn read(&mut self, into: &mut [u8]) -> Result<usize, Fault> {
        self.fetch()?;
        let mut len = 0;
        while let count @ 1.. = self.stream.input().copy_to(&mut into[len..]) {
            self.consume(count);
            len += count;
        }
        Ok(len)
    }

    /// Every change comes with a completion, so one event covers input, room, transfers and failure.
    fn arm(&mut self, wants_room: bool) -> bool {
        let was_stalled = self.stream.is_stalled();
        loop {
            self.poll();
            let has_input = match self.shutting {
                Some(key) => self.owner.shut(key),
                None => self.stream.has_input(),
            };
            let wants_room = self.post_windows() && wants_room;
            self.flush();
            if was_stalled && !self.stream.is_stalled() || self.awaits_drain && self.is_drained() {
                return false;
            }
            let rings = self.owner.rings();
            // A full list of transfers may be what the caller wants room in, and it shrinks only by a completion.
            let has_room = wants_room && self.stream.room(rings) > 0 && !self.transfers.is_full();
            if has_room || has_input || self.transfers.has_finished(rings) || self.fault.is_some() {
                return false;
            }
            let result = self.owner.rings().arm().map_err(Failure::from);
            if self.or_fail(result, false) {
                return true;
            }
        }
    }

    fn notify(&mut self) {
        // A ring is armed once at a time, so there is at most one event.
        if self.owner.take_event() {
            self.owner.rings().acknowledge_event();
        }
        if let Some(fault) = self.owner.reported_fault() {
            // A completion may know the cause better.
            self.poll();
            self.hang_up(fault);
        }
    }

    fn is_drained(&mut self) -> bool {
        self.poll();
        self.flush();
        if self.fault.is_some() {
            return true;
        }
        let result = self.stream.confirm(self.owner.rings());
        let is_confirmed = self.or_fail(result, true);
        self.flush();
        self.awaits_drain = !(is_confirmed && self.transfers.have_all_finished(self.owner.rings()));
        !self.awaits_drain
    }

    fn undelivered(&mut self) -> Option<usize> {
        // Only a link that has failed is drained while it holds bytes back.
        self.is_drained().then(|| self.stream.held_back())
    }
}

impl<O: Owner> Direct for Connection<O> {
    fn threshold(&self) -> usize {
        TRANSFER_THRESHOLD
    }

    fn keeps_order(&self) -> bool {
        true
    }

    unsafe fn expose(&mut self, start: *mut u8, len: usize, direction: Direction) -> Option<Exposure> {
        let access = match direction {
            _ if len == 0 => return None,
            Direction::Read => Access::RemoteRead,
            Direction::Write => Access::RemoteWrite,
        };
        // SAFETY: the terms are the same.
        let Remote { address, key } = unsafe { self.owner.expose(start, len, access) }?;
        Some(Exposure { address, key: key.into() })
    }

    fn prepare_to_conceal(&mut self, exposure: Exposure) -> bool {
        let key = exposure.key as u32;
        let is_shut = self.owner.shut(key) || {
            self.flush();
            self.poll();
            self.owner.shut(key) || self.fault.is_some()
        };
        self.shutting = (!is_shut).then_some(key);
        is_shut
    }

    fn conceal(&mut self, exposure: Exposure) {
        let key = exposure.key as u32;
        // A request for a window that is gone would fail the queue pair. This waits only if the caller did not prepare.
        while !self.owner.is_still(key) && self.fault.is_none() {
            self.flush();
            self.poll();
        }
        self.owner.conceal(key);
    }

    unsafe fn start(&mut self, Transfer { direction, local, len, remote, ticket }: Transfer) -> Start {
        let is_possible = len > 0 && remote.address.checked_add(len as u64).is_some();
        let Some(key) = u32::try_from(remote.key).ok().filter(|_| is_possible) else { return Start::Refused };
        if self.transfers.is_full() || self.fault.is_some() {
            return Start::Busy;
        }
        let access = if direction == Direction::Read { Access::LocalWrite } else { Access::LocalRead };
        let bytes = local.addr()..local.addr() + len;
        // SAFETY: the caller keeps the memory valid until the transfer is finished or the queue pair is destroyed.
        unsafe {
            let Some(local) = self.owner.lease(local, len, access) else { return Start::Refused };
            self.transfers.push(Active {
                direction,
                local,
                bytes,
                remote: Remote { address: remote.address, key },
                left: len as u64,
                ticket,
                last_request: Ticket::default(),
            });
        }
        Start::Started
    }

    /// Our own transfers end, or run out of retries, whatever the peer's processor does. The peer's cannot be awaited.
    fn hold_still(&mut self, start: *const u8, len: usize) -> bool {
        let bytes = start.addr()..start.addr() + len;
        while self.transfers.touch(self.owner.rings(), &bytes) {
            if self.fault.is_some() {
                return false;
            }
            self.flush();
            self.poll();
        }
        !self.owner.may_expose(&bytes)
    }

    fn finished(&mut self) -> Option<u32> {
        self.transfers.take_finished(self.owner.rings())
    }
}
