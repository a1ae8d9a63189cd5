//! The link over a window.

use core::ops::Deref;

use ringfab_core::Fault;
use ringfab_core::link::{Inbound, Link, Transport};

use super::heartbeat::Heartbeat;
use super::layout::{Side, Word};
use super::session::Pairing;
use super::stream::Stream;
use super::{Bus, Window};
use crate::queue::{ByteQueue, prefix};

/// Input passes through this much RAM, since the engine reads bytes and the bus moves words.
const STAGING: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Offering,
    Open,
    Failed(Fault),
}

/// A link over the [`Window`] that `W` points to. A newer link over the same window ends it.
#[derive(Debug)]
pub struct WindowLink<B: Bus, W: Deref<Target = Window<B>>> {
    window: W,
    state: State,
    stream: Stream,
    heartbeat: Heartbeat,
    staged: ByteQueue<[u8; STAGING]>,
    /// Only the side that dials has it, so a device does not link its code.
    offer: Option<fn(&mut Self)>,
}

impl<B: Bus, W: Deref<Target = Window<B>>> WindowLink<B, W> {
    /// Starts a link from the host's side; the device need not be running yet. If the device stays silent for
    /// `timeout` nanoseconds the link fails, provided that it is polled eight times as often.
    pub fn dial(window: W, timeout: u64) -> Self {
        let pairing = Pairing { device: 0, host: window.new_session(Side::Host), ring_len: 0 };
        window.set_current(pairing.host);
        let mut link = Self::new(window, State::Offering, Stream::new(Side::Host, pairing), Some(timeout));
        link.offer = Some(Self::offer);
        link.offer();
        if link.stream.pairing.device == 0 {
            // The device may be asleep, with its block overwritten.
            link.window.bus().ring_doorbell();
        }
        link
    }

    pub(super) fn accepted(window: W, pairing: Pairing, timeout: Option<u64>) -> Self {
        Self::new(window, State::Open, Stream::new(Side::Device, pairing), timeout)
    }

    fn new(window: W, state: State, stream: Stream, timeout: Option<u64>) -> Self {
        let heartbeat = Heartbeat::new(timeout, window.bus());
        Self { window, state, stream, heartbeat, staged: ByteQueue::new([0; STAGING]), offer: None }
    }

    fn has_window(&self) -> bool {
        self.window.current() == self.stream.pairing.host
    }

    /// It takes three reads across the bus. A device polls in every round, and so has no need of it.
    #[cfg(feature = "std")]
    pub(super) fn has_peer_left(&self) -> bool {
        self.state == State::Open && self.stream.has_peer_left(&self.window)
    }

    /// Whether the link is open, and the peer is still a party to it.
    pub(super) fn is_live(&self) -> bool {
        self.state == State::Open && self.has_window() && !self.stream.has_peer_left(&self.window)
    }

    #[cfg(feature = "std")]
    pub(super) fn pairing(&self) -> Pairing {
        self.stream.pairing
    }

    /// Ends the link with this fault, and tells the peer now.
    #[cfg(feature = "std")]
    pub(super) fn fail(&mut self, fault: Fault) {
        self.state = State::Failed(fault);
        self.close();
    }

    fn close(&mut self) {
        if self.has_window() {
            self.stream.flush(&self.window);
            self.window.set(self.stream.side, Word::Closed, self.stream.pairing.host);
            self.window.bus().ring_doorbell();
        }
    }

    fn offer(&mut self) {
        self.state = match self.window.make_offer(&mut self.stream.pairing) {
            Ok(true) => State::Open,
            Ok(false) if self.heartbeat.is_overdue(self.window.bus()) => State::Failed(Fault::Unreachable),
            Ok(false) => State::Offering,
            Err(fault) => State::Failed(fault),
        };
    }

    /// Moves the link on as far as the window allows, and says whether it is open.
    fn settle(&mut self) -> bool {
        match self.state {
            State::Failed(_) => {}
            _ if !self.has_window() => self.state = State::Failed(Fault::Reset),
            State::Offering => self.offer.into_iter().for_each(|offer| offer(self)),
            State::Open => {}
        }
        self.state == State::Open
    }

    /// The value, or the default after remembering the fault.
    fn or_fail<T: Default>(&mut self, result: Result<T, Fault>) -> T {
        result.inspect_err(|&fault| self.state = State::Failed(fault)).unwrap_or_default()
    }

    fn room(&mut self, wanted: usize) -> usize {
        let room = if self.settle() { self.stream.room(&self.window, wanted) } else { Ok(0) };
        self.or_fail(room)
    }

    /// Reads the window, into the staging buffer if there is no other.
    fn take(&mut self, into: Option<&mut [u8]>) -> Result<usize, Fault> {
        let mut count = 0;
        if self.settle() {
            let taken = self.stream.take(&self.window, into.unwrap_or(self.staged.room()));
            count = self.or_fail(taken);
            self.beat();
        }
        match self.state {
            State::Failed(fault) if count == 0 => Err(fault),
            _ => Ok(count),
        }
    }

    fn beat(&mut self) {
        if self.state == State::Open {
            let verdict = self.heartbeat.beat(&self.window, self.stream.side);
            self.or_fail(verdict);
        }
    }
}

impl<B: Bus, W: Deref<Target = Window<B>>> Drop for WindowLink<B, W> {
    fn drop(&mut self) {
        self.close();
    }
}

impl<B: Bus, W: Deref<Target = Window<B>>> Link for WindowLink<B, W> {
    fn transport(&self) -> Transport {
        Transport::Window
    }

    /// A look takes several round trips across the bus, which is more than a system call.
    fn is_costly(&self) -> bool {
        true
    }

    fn write_whole(&mut self, head: &[u8], body: &[u8]) -> bool {
        let len = head.len() + body.len();
        self.room(len) >= len && self.write(head, body) == len
    }

    fn write(&mut self, head: &[u8], body: &[u8]) -> usize {
        let (head, body) = prefix(head, body, self.room(head.len() + body.len()));
        for part in [head, body] {
            self.stream.put(&self.window, part);
        }
        head.len() + body.len()
    }

    fn flush(&mut self) -> bool {
        if self.state == State::Open && self.has_window() {
            self.stream.flush(&self.window);
        }
        true
    }

    fn fetch(&mut self) -> Result<(), Fault> {
        if self.staged.is_empty() {
            let count = self.take(None)?;
            self.staged.commit(count);
        }
        Ok(())
    }

    fn input(&mut self) -> Inbound<'_> {
        Inbound::new(self.staged.bytes())
    }

    fn consume(&mut self, count: usize) {
        self.staged.consume(count);
    }

    fn read(&mut self, into: &mut [u8]) -> Result<usize, Fault> {
        if self.staged.is_empty() { self.take(Some(into)) } else { Ok(self.staged.pop(into)) }
    }

    fn arm(&mut self, wants_room: bool) -> bool {
        if !self.settle() {
            return self.state == State::Offering;
        }
        self.stream.flush(&self.window);
        let is_idle = self.stream.arm(&self.window, wants_room);
        let is_idle = self.or_fail(is_idle);
        self.beat();
        is_idle && self.state == State::Open && self.staged.is_empty()
    }

    /// The next link will reuse the rings, so bytes are safe only once the peer has read them.
    fn is_drained(&mut self) -> bool {
        self.flush();
        !self.settle() || self.stream.is_drained(&self.window)
    }
}
