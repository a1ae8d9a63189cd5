//! The network of a device that is reached through windows.

use core::net::SocketAddr;

use ringfab_core::Fault;
use ringfab_core::link::{Inbound, Link, Network, Port, Transport};

use super::heartbeat::look_interval;
use super::{Bus, Window, WindowLink};
use crate::Loopback;

/// The network of a device with `N` windows, each to one host endpoint. Hosts dial and the device accepts.
///
/// Once the engine is armed, the firmware may sleep until a doorbell rings or [`wake_time`](Self::wake_time) comes.
/// If hosts cannot ring, it must poll.
#[derive(Debug)]
pub struct WindowNetwork<'a, B, const N: usize> {
    /// Each with the device's session in it.
    windows: [(&'a Window<B>, u32); N],
    peer_timeout: Option<u64>,
    wake_time: Option<u64>,
}

impl<'a, B: Bus, const N: usize> WindowNetwork<'a, B, N> {
    /// Announces the device in each window, which ends any link from before. The first window's bus supplies the time
    /// and random numbers.
    pub fn new(windows: [&'a Window<B>; N]) -> Self {
        const { assert!(N > 0) };
        Self { windows: windows.map(|window| (window, window.start_device())), peer_timeout: None, wake_time: None }
    }

    /// Fails a link whose host stays silent for this many nanoseconds.
    ///
    /// A host answers only while its program makes progress. So by default a device waits for ever, and a link ends
    /// when the host closes it or dials again.
    #[must_use]
    pub fn with_peer_timeout(self, nanoseconds: u64) -> Self {
        Self { peer_timeout: Some(nanoseconds), ..self }
    }

    /// The port to open an endpoint on. `name` is the address by which hosts know the device.
    pub fn port(&self, name: SocketAddr) -> WindowPort {
        WindowPort(name)
    }

    /// When the engine must next make progress, unless a doorbell rings first.
    pub fn wake_time(&self) -> Option<u64> {
        let look = self.peer_timeout.map(|timeout| self.bus().now().saturating_add(look_interval(timeout)));
        look.into_iter().chain(self.wake_time).min()
    }

    /// The next link. `before` is given a window's place ahead of anything there that ends an earlier link.
    pub(super) fn accept_after(&mut self, mut before: impl FnMut(usize)) -> Option<DeviceLink<'a, B>> {
        self.windows.iter_mut().enumerate().find_map(|(at, &mut (window, ref mut session))| {
            // No host could find a device whose block was wiped or overwritten.
            if !window.is_announced(*session) {
                before(at);
                *session = window.start_device();
            }
            let pairing = window.accept_offer(*session, || before(at))?;
            Some(DeviceLink(Kind::Window(WindowLink::accepted(window, pairing, self.peer_timeout))))
        })
    }

    fn bus(&self) -> &B {
        self.windows[0].0.bus()
    }
}

impl<'a, B: Bus, const N: usize> Network for WindowNetwork<'a, B, N> {
    type Link = DeviceLink<'a, B>;
    type Port = WindowPort;

    const REPORTS_READY: bool = false;

    fn dial(&mut self, _from: &mut WindowPort, _to: SocketAddr, _attempt: u32) -> Result<Self::Link, Fault> {
        Err(Fault::Unreachable)
    }

    fn loopback(&mut self) -> Result<Self::Link, Fault> {
        Ok(DeviceLink(Kind::ToSelf(Loopback::new())))
    }

    fn accept(&mut self, _port: &mut WindowPort) -> Option<Self::Link> {
        self.accept_after(|_| {})
    }

    fn now(&mut self) -> u64 {
        self.bus().now()
    }

    fn wake_at(&mut self, time: Option<u64>) {
        self.wake_time = time;
    }

    fn random(&mut self, bytes: &mut [u8]) {
        self.bus().random(bytes);
    }
}

/// The port of a [`WindowNetwork`].
#[derive(Debug)]
pub struct WindowPort(SocketAddr);

impl Port for WindowPort {
    fn name(&self) -> SocketAddr {
        self.0
    }
}

/// A link of a [`WindowNetwork`]: to a host, or to the device itself.
#[derive(Debug)]
pub struct DeviceLink<'a, B: Bus>(Kind<'a, B>);

#[derive(Debug)]
enum Kind<'a, B: Bus> {
    Window(WindowLink<B, &'a Window<B>>),
    ToSelf(Loopback<128>),
}

impl<B: Bus> DeviceLink<'_, B> {
    pub(super) fn has_host_left(&self) -> bool {
        !matches!(&self.0, Kind::Window(link) if link.is_live())
    }
}

macro_rules! each {
    ($kind:expr, $link:ident => $call:expr) => {
        match $kind {
            Kind::Window($link) => $call,
            Kind::ToSelf($link) => $call,
        }
    };
}

impl<B: Bus> Link for DeviceLink<'_, B> {
    fn transport(&self) -> Transport {
        each!(&self.0, link => link.transport())
    }

    /// The window is on the device's own side of the bus.
    fn is_costly(&self) -> bool {
        false
    }

    fn write_whole(&mut self, head: &[u8], body: &[u8]) -> bool {
        each!(&mut self.0, link => link.write_whole(head, body))
    }

    fn write(&mut self, head: &[u8], body: &[u8]) -> usize {
        each!(&mut self.0, link => link.write(head, body))
    }

    fn flush(&mut self) -> bool {
        each!(&mut self.0, link => link.flush())
    }

    fn fetch(&mut self) -> Result<(), Fault> {
        each!(&mut self.0, link => link.fetch())
    }

    fn input(&mut self) -> Inbound<'_> {
        each!(&mut self.0, link => link.input())
    }

    fn consume(&mut self, count: usize) {
        each!(&mut self.0, link => link.consume(count));
    }

    fn read(&mut self, into: &mut [u8]) -> Result<usize, Fault> {
        each!(&mut self.0, link => link.read(into))
    }

    fn arm(&mut self, wants_room: bool) -> bool {
        each!(&mut self.0, link => link.arm(wants_room))
    }

    fn is_drained(&mut self) -> bool {
        each!(&mut self.0, link => link.is_drained())
    }
}
