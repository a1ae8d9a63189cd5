//! One queue pair, carrying a byte stream and transfers.
#![allow(unsafe_code)]

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use ringfab_core::link::{Direct, Direction, Exposure, Inbound, Link, Start, Transfer, Transport};
use ringfab_core::{Fault, log};

use super::Failure;
use super::stream::{BUFFER, Stream};
use super::transfers::{Active, Transfers};
use super::wire::{NUMBER_MASK, QueuePairInfo};
use crate::verbs::device::{Access, Queues, Registration, Transition, explain};
use crate::verbs::domain::{Adapter, Domain};
use crate::verbs::{Outcome, Remote, Ticket};

/// Below this, two copies cost less than a round trip and a registration.
const TRANSFER_THRESHOLD: usize = 64 * 1024;

pub(in crate::verbs) struct Connection {
    /// First, so that the queue pair is destroyed before any memory that it may use is let go.
    pub(in crate::verbs) queues: Queues,
    stream: Stream,
    transfers: Transfers,
    /// What the peer may read or write, by remote key.
    registrations: HashMap<u32, Registration>,
    adapter: Arc<Adapter>,
    pub(super) domain: Arc<Domain>,
    /// The sequence number of our first packet.
    sequence: u32,
    /// Nothing more can be sent, but the completion ring may still hold what the peer sent.
    fault: Option<Fault>,
    /// A completion was a failure, so those after it mean nothing.
    is_ring_dead: bool,
    /// The owner was told that the link is not drained, and may sleep until it is.
    awaits_drain: bool,
    has_warned: bool,
}

impl Connection {
    /// A queue pair with its receives posted, and no peer yet.
    pub(in crate::verbs) fn new(adapter: Arc<Adapter>, domain: Arc<Domain>) -> io::Result<Self> {
        let stream = Stream::new(&adapter.device)?;
        let queues = Arc::clone(&adapter.device).create_queues();
        let mut connection = Self {
            queues: queues.map_err(|error| explain("creating a queue pair", error))?,
            stream,
            transfers: Transfers::new(),
            registrations: HashMap::new(),
            adapter,
            domain,
            // Late packets of an earlier queue pair with the same number must not pass for ours.
            sequence: RandomState::new().hash_one(()) as u32 & NUMBER_MASK,
            fault: None,
            is_ring_dead: false,
            awaits_drain: false,
            has_warned: false,
        };
        connection.modify(&Transition::initialise(connection.adapter.source.port))?;
        connection.stream.post_receives(&mut *connection.queues.rings).map_err(io::Error::other)?;
        Ok(connection)
    }

    fn modify(&mut self, transition: &Transition) -> io::Result<()> {
        self.queues.control.modify(transition).map_err(|error| explain("connecting a queue pair", error))
    }

    pub(in crate::verbs) fn queue_pair_info(&self) -> QueuePairInfo {
        QueuePairInfo::new(&self.adapter, self.queues.control.number(), self.sequence)
    }

    pub(in crate::verbs) fn connect(&mut self, peer: &QueuePairInfo, is_dialler: bool) -> io::Result<()> {
        let other_fabric = || io::Error::new(io::ErrorKind::Unsupported, "the peer's port is addressed in another way");
        let (route, limits) = peer.route_from(&self.adapter).ok_or_else(other_fabric)?;
        self.modify(&Transition::start_receiving(route, limits))?;
        self.modify(&Transition::start_sending(self.sequence, limits))?;
        self.transfers.piece = limits.max_message;
        if is_dialler {
            self.stream.start_as_dialler();
            self.flush();
        }
        Ok(())
    }

    pub(super) fn channel(&self) -> BorrowedFd<'_> {
        self.queues.control.channel()
    }

    pub(super) fn hang_up(&mut self, fault: Fault) {
        self.fault.get_or_insert(fault);
    }

    /// The value of `result`, or `otherwise` once its failure is on record.
    #[inline]
    fn or_fail<T>(&mut self, result: Result<T, Failure>, otherwise: T) -> T {
        result.unwrap_or_else(|failure| {
            // What the device says after the peer has hung up is only the echo of that.
            if self.fault.is_none() {
                log::warn!("verbs: queue pair {} failed: {failure}", self.queues.control.number());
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
        let rings = &mut *self.queues.rings;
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

    /// How many bytes can be written without a break. Looks for credits and completions if fewer than `wanted`.
    fn room(&mut self, wanted: usize) -> usize {
        if self.stream.room(&*self.queues.rings) < wanted {
            self.poll();
        }
        if self.fault.is_some() { 0 } else { self.stream.room(&*self.queues.rings) }
    }

    fn append(&mut self, bytes: &[u8]) -> usize {
        let result = self.stream.append(&mut *self.queues.rings, bytes);
        self.or_fail(result, 0)
    }

    /// # Safety
    /// As for [`Registration::new`].
    unsafe fn register(&mut self, start: *mut u8, len: usize, access: Access) -> Option<Registration> {
        // SAFETY: passed on to the caller.
        let result = unsafe { Registration::new(&self.adapter.device, start, len, access) };
        if let Err(error) = &result
            && !std::mem::replace(&mut self.has_warned, true)
        {
            log::warn!("verbs: {len} bytes are copied, not moved by the device: {error}");
        }
        result.ok()
    }
}

impl Link for Connection {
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
        if self.fault.is_none() && self.stream.room(&*self.queues.rings) < len {
            let result = self.stream.seal(&mut *self.queues.rings);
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
        if self.fault.is_some() {
            return true;
        }
        let rings = &mut *self.queues.rings;
        let mut post = || {
            let is_flushed = self.stream.flush(rings)?;
            self.transfers.advance(rings)?;
            rings.ring()?;
            Ok(is_flushed && self.transfers.is_posted())
        };
        let result = post();
        self.or_fail(result, true)
    }

    fn fetch(&mut self) -> Result<(), Fault> {
        self.poll();
        if !self.transfers.is_posted() {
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
        let result = self.stream.consume(&mut *self.queues.rings, count);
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
        loop {
            self.poll();
            self.flush();
            if self.awaits_drain && self.is_drained() {
                return false;
            }
            let rings = &mut *self.queues.rings;
            // A full list of transfers may be what the caller wants room in, and it shrinks only by a completion.
            let has_room = wants_room && self.stream.room(rings) > 0 && !self.transfers.is_full();
            if has_room || self.stream.has_input() || self.transfers.has_finished(rings) || self.fault.is_some() {
                return false;
            }
            let result = self.queues.rings.arm().map_err(Failure::from);
            if self.or_fail(result, false) {
                return true;
            }
        }
    }

    fn notify(&mut self) {
        // A ring is armed once at a time, so there is at most one event.
        if self.queues.control.take_event() {
            self.queues.rings.acknowledge_event();
        }
    }

    fn is_drained(&mut self) -> bool {
        self.poll();
        self.flush();
        if self.fault.is_some() {
            return true;
        }
        let result = self.stream.confirm(&mut *self.queues.rings);
        let is_confirmed = self.or_fail(result, true);
        self.flush();
        self.awaits_drain = !(is_confirmed && self.transfers.have_all_finished(&*self.queues.rings));
        !self.awaits_drain
    }
}

impl Direct for Connection {
    fn threshold(&self) -> usize {
        TRANSFER_THRESHOLD
    }

    /// Each call makes a registration of its own, so its key opens those bytes, in that direction, and no more.
    unsafe fn expose(&mut self, start: *mut u8, len: usize, direction: Direction) -> Option<Exposure> {
        let access = match direction {
            _ if len == 0 => return None,
            Direction::Read => Access::RemoteRead,
            Direction::Write => Access::RemoteWrite,
        };
        // SAFETY: the caller keeps the memory valid until the registration is dropped.
        let registration = unsafe { self.register(start, len, access) }?;
        let key = registration.remote_key();
        self.registrations.insert(key, registration);
        Some(Exposure { address: start.addr() as u64, key: key.into() })
    }

    fn conceal(&mut self, exposure: Exposure) {
        self.registrations.remove(&(exposure.key as u32));
    }

    unsafe fn start(&mut self, Transfer { direction, local, len, remote, ticket }: Transfer) -> Start {
        let is_possible = len > 0 && remote.address.checked_add(len as u64).is_some();
        let Some(key) = u32::try_from(remote.key).ok().filter(|_| is_possible) else { return Start::Refused };
        if self.transfers.is_full() || self.fault.is_some() {
            return Start::Busy;
        }
        let access = if direction == Direction::Read { Access::LocalWrite } else { Access::LocalRead };
        let region = self.domain.regions.covering(&self.adapter.device, local, len);
        // SAFETY: the caller keeps the memory valid until the transfer is finished or the queue pair is destroyed.
        unsafe {
            let Some(registration) = region.or_else(|| self.register(local, len, access).map(Arc::new)) else {
                return Start::Refused;
            };
            self.transfers.push(Active {
                direction,
                local: local.expose_provenance() as u64,
                remote: Remote { address: remote.address, key },
                left: len as u64,
                registration,
                ticket,
                last_request: Ticket::default(),
            });
        }
        Start::Started
    }

    fn finished(&mut self) -> Option<u32> {
        self.transfers.take_finished(&*self.queues.rings)
    }
}
