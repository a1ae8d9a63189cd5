//! A device's network of windows, each with a DMA channel.
#![allow(unsafe_code)]

use core::net::SocketAddr;

use ringfab_core::Fault;
use ringfab_core::link::{
    Direct, Direction, Exposure, Inbound, Link, MAX_UPGRADE, Network, Start, Transfer, Transport,
};
use zerocopy::IntoBytes;

use super::channel::Lease;
use super::format::Offer;
use super::{Dma, DmaChannel};
use crate::window::{Bus, DeviceLink, Window, WindowNetwork, WindowPort};

/// A [`WindowNetwork`] whose long messages, reads and writes move by DMA, wherever the host has registered its memory.
pub struct DmaNetwork<'a, B, D: 'static, const N: usize, const BUFFERS: usize = 32> {
    windows: WindowNetwork<'a, B, N>,
    channels: [(&'a Window<B>, &'static DmaChannel<D, BUFFERS>); N],
}

impl<'a, B: Bus, D: Dma, const N: usize, const BUFFERS: usize> DmaNetwork<'a, B, D, N, BUFFERS> {
    /// Stops each engine, and then does as [`WindowNetwork::new`]. A channel is static, since its engine may write it
    /// after the network has been forgotten.
    ///
    /// # Panics
    /// If two windows have one channel.
    pub fn new(channels: [(&'a Window<B>, &'static DmaChannel<D, BUFFERS>); N]) -> Self {
        for (at, (_, channel)) in channels.iter().enumerate() {
            let is_own = !channels[..at].iter().any(|(_, other)| core::ptr::eq(*other, *channel));
            assert!(is_own, "each window needs a DMA channel of its own");
            channel.reset();
        }
        Self { windows: WindowNetwork::new(channels.map(|(window, _)| window)), channels }
    }

    /// As [`WindowNetwork::with_peer_timeout`].
    #[must_use]
    pub fn with_peer_timeout(self, nanoseconds: u64) -> Self {
        Self { windows: self.windows.with_peer_timeout(nanoseconds), ..self }
    }

    /// As [`WindowNetwork::port`].
    pub fn port(&self, name: SocketAddr) -> WindowPort {
        self.windows.port(name)
    }

    /// When the endpoint must next make progress, unless a doorbell or an engine interrupts first.
    pub fn wake_time(&self) -> Option<u64> {
        let engines = self.channels.iter().filter_map(|(window, channel)| channel.wake_time(window.bus().now()));
        engines.chain(self.windows.wake_time()).min()
    }
}

impl<'a, B: Bus, D: Dma, const N: usize, const BUFFERS: usize> Network for DmaNetwork<'a, B, D, N, BUFFERS> {
    type Link = DmaLink<'a, B, D, BUFFERS>;
    type Port = WindowPort;

    const REPORTS_READY: bool = false;
    const MOVES_MEMORY: bool = true;

    fn dial(&mut self, from: &mut WindowPort, to: SocketAddr, attempt: u32) -> Result<Self::Link, Fault> {
        self.windows.dial(from, to, attempt).map(|stream| DmaLink::new(stream, None))
    }

    fn loopback(&mut self) -> Result<Self::Link, Fault> {
        self.windows.loopback().map(|stream| DmaLink::new(stream, None))
    }

    fn accept(&mut self, _port: &mut WindowPort) -> Option<Self::Link> {
        let mut seat = None;
        let stream = self.windows.accept_after(|at| {
            let (window, channel) = self.channels[at];
            seat = Some(Seat { window, channel, number: channel.reset() });
        })?;
        Some(DmaLink::new(stream, seat))
    }

    fn now(&mut self) -> u64 {
        self.windows.now()
    }

    fn wake_at(&mut self, time: Option<u64>) {
        self.windows.wake_at(time);
    }

    fn random(&mut self, bytes: &mut [u8]) {
        self.windows.random(bytes);
    }
}

/// A link's window, its channel, and the number under which it has that.
struct Seat<'a, B, D: 'static, const BUFFERS: usize> {
    window: &'a Window<B>,
    channel: &'static DmaChannel<D, BUFFERS>,
    number: u32,
}

/// A link of a [`DmaNetwork`].
pub struct DmaLink<'a, B: Bus, D: Dma + 'static, const BUFFERS: usize> {
    stream: DeviceLink<'a, B>,
    seat: Option<Seat<'a, B, D, BUFFERS>>,
    is_agreed: bool,
    /// What the writer waits for is the engine, and not room in the ring.
    awaits_engine: bool,
    /// A fault is reported once the input has run dry. So nothing is written after one, or a busy host would get more
    /// credit for ever.
    has_failed: bool,
}

impl<'a, B: Bus, D: Dma, const BUFFERS: usize> DmaLink<'a, B, D, BUFFERS> {
    fn new(stream: DeviceLink<'a, B>, seat: Option<Seat<'a, B, D, BUFFERS>>) -> Self {
        Self { stream, seat, is_agreed: false, awaits_engine: false, has_failed: false }
    }

    fn lease(&self) -> Option<(Lease<D, BUFFERS>, &'a Window<B>)> {
        let seat = self.seat.as_ref().filter(|_| self.is_agreed)?;
        Some((seat.channel.lease(seat.number)?, seat.window))
    }

    /// Keeps the engine busy, and says whether it can go on.
    fn step(&mut self) -> Result<(), Fault> {
        let Some((mut lease, window)) = self.lease() else {
            return if self.is_agreed { Err(Fault::Reset) } else { Ok(()) };
        };
        lease.step(window, || self.stream.has_host_left());
        self.has_failed = lease.fault().is_some();
        lease.fault().map_or(Ok(()), Err)
    }
}

/// The stream is dropped next, and tells the host.
impl<B: Bus, D: Dma, const BUFFERS: usize> Drop for DmaLink<'_, B, D, BUFFERS> {
    fn drop(&mut self) {
        if let Some(seat) = self.seat.as_ref().filter(|_| self.lease().is_some()) {
            seat.channel.reset();
        }
    }
}

impl<B: Bus, D: Dma, const BUFFERS: usize> Link for DmaLink<'_, B, D, BUFFERS> {
    fn transport(&self) -> Transport {
        self.stream.transport()
    }

    fn is_costly(&self) -> bool {
        self.stream.is_costly()
    }

    fn write_whole(&mut self, head: &[u8], body: &[u8]) -> bool {
        !self.has_failed && self.stream.write_whole(head, body)
    }

    fn write(&mut self, head: &[u8], body: &[u8]) -> usize {
        self.awaits_engine = false;
        if self.has_failed { 0 } else { self.stream.write(head, body) }
    }

    fn flush(&mut self) -> bool {
        _ = self.step();
        self.stream.flush()
    }

    fn fetch(&mut self) -> Result<(), Fault> {
        let outcome = self.step();
        self.stream.fetch()?;
        if self.stream.input().is_empty() { outcome } else { Ok(()) }
    }

    fn input(&mut self) -> Inbound<'_> {
        self.stream.input()
    }

    fn consume(&mut self, count: usize) {
        self.stream.consume(count);
    }

    fn read(&mut self, into: &mut [u8]) -> Result<usize, Fault> {
        let outcome = self.step();
        match self.stream.read(into)? {
            0 => outcome.map(|()| 0),
            count => Ok(count),
        }
    }

    /// The host rings for every order, and the engine interrupts for every transfer.
    fn arm(&mut self, wants_room: bool) -> bool {
        self.step().is_ok()
            && self.lease().is_none_or(|(lease, _)| !lease.has_finished())
            && self.stream.arm(wants_room && !self.awaits_engine)
    }

    fn is_drained(&mut self) -> bool {
        self.stream.is_drained()
    }

    fn answer_upgrade(&mut self, offer: &[u8], answer: &mut [u8; MAX_UPGRADE]) -> Result<usize, Fault> {
        let Some((offer, seat)) = Offer::parse(offer).zip(self.seat.as_ref()) else { return Ok(0) };
        let ours = seat.channel.lease(seat.number).ok_or(Fault::Reset)?.accept(offer, seat.window);
        self.is_agreed = true;
        Ok(Inbound::new(ours.as_bytes()).copy_to(answer))
    }

    fn direct(&mut self) -> Option<&mut dyn Direct> {
        if self.is_agreed { Some(self) } else { None }
    }
}

impl<B: Bus, D: Dma, const BUFFERS: usize> Direct for DmaLink<'_, B, D, BUFFERS> {
    fn threshold(&self) -> usize {
        self.lease().map_or(usize::MAX, |(lease, _)| lease.answer().threshold())
    }

    fn shuns_copies(&self) -> bool {
        true
    }

    unsafe fn expose(&mut self, start: *mut u8, len: usize, direction: Direction) -> Option<Exposure> {
        // SAFETY: the caller's promise. Our drop stops the engine.
        unsafe { self.lease()?.0.expose(start, len, direction) }
    }

    fn conceal(&mut self, exposure: Exposure) {
        self.lease().into_iter().for_each(|(mut lease, _)| lease.conceal(exposure));
    }

    unsafe fn start(&mut self, transfer: Transfer) -> Start {
        // SAFETY: as in `expose`.
        let start = self.lease().map_or(Start::Busy, |(mut lease, _)| unsafe { lease.start(transfer) });
        self.awaits_engine = start == Start::Busy;
        start
    }

    fn finished(&mut self) -> Option<u32> {
        let ticket = self.lease()?.0.take_finished()?;
        self.awaits_engine = false;
        Some(ticket)
    }

    fn hold_still(&mut self, start: *const u8, len: usize) -> bool {
        if let Some((mut lease, window)) = self.lease() {
            lease.hold_still((start, len), window, || self.stream.has_host_left());
        }
        true
    }
}
