//! The network of a core that shares RAM with other cores.
//!
//! In a window one side dials and the other accepts. So the RAM of two cores holds two windows, one for the dials of
//! each, and the engine settles on one link if both dial at once.
#![allow(unsafe_code)]

use core::net::SocketAddr;

use ringfab_core::Fault;
use ringfab_core::link::Network;

use super::layout::{BLOCK, MIN_WINDOW, Side, Word};
use super::{Bus, DeviceLink, Window, WindowLink, WindowNetwork, WindowPort};
use crate::beside::{Beside, EitherLink};

/// The least RAM that two cores can talk over, in bytes.
pub const MIN_SHARED_RAM: usize = 2 * MIN_WINDOW;

/// Another core, and the RAM that only it and this core use.
#[derive(Debug)]
pub struct Sibling<B> {
    name: SocketAddr,
    /// The core with the lower name is the device of the first, and the host of the second.
    halves: [Window<B>; 2],
}

impl<B: Copy> Sibling<B> {
    /// The core called `name`, behind the `len` bytes from `start`, whatever they hold. Both cores must give the same
    /// `len`. The doorbell of `bus` interrupts that core; a bus that is not `Copy` goes by reference.
    ///
    /// # Safety
    /// As for [`Window::new`].
    ///
    /// # Panics
    /// If `len` is below [`MIN_SHARED_RAM`]; for a `static`, when it is compiled.
    pub const unsafe fn new(name: SocketAddr, start: *mut u8, len: usize, bus: B) -> Self {
        assert!(len >= MIN_SHARED_RAM, "two cores need at least 2,048 bytes of shared RAM");
        let half = len / 2 / BLOCK as usize * BLOCK as usize;
        // SAFETY: both lie within the caller's bytes, and whole blocks keep the alignment.
        let halves = unsafe { [Window::new(start, half, bus), Window::new(start.wrapping_add(half), half, bus)] };
        Self { name, halves }
    }
}

impl<B> Sibling<B> {
    /// The window in which the core called `ours` accepts, and the one in which it dials.
    fn windows(&self, ours: SocketAddr) -> (&Window<B>, &Window<B>) {
        let [first, second] = &self.halves;
        if rank(ours) < rank(self.name) { (first, second) } else { (second, first) }
    }
}

/// A name, however it was written.
fn rank(name: SocketAddr) -> impl Ord {
    (name.ip().to_canonical(), name.port())
}

/// The network of a core with `N` siblings. Either core of a pair may start first, send first, or reset.
///
/// Once the engine is armed, the core may sleep until a doorbell rings or [`wake_time`](Self::wake_time) comes.
///
/// ```
/// use ringfab_core::link::{Link, Network};
/// use ringfab_drivers::window::{Bus, CoreNetwork, Sibling};
///
/// #[derive(Clone, Copy)]
/// struct Board;
/// impl Bus for Board {
///     fn now(&self) -> u64 { 0 }
///     fn random(&self, bytes: &mut [u8]) { bytes.fill(7) }
/// }
///
/// let (mut memory, a, b) = ([0u32; 1024], "192.0.2.1:1".parse()?, "192.0.2.1:2".parse()?);
/// let start = memory.as_mut_ptr().cast();
/// // SAFETY: the memory is aligned, and is left alone while the siblings live.
/// let (to_b, to_a) = unsafe { (Sibling::new(b, start, 4096, Board), Sibling::new(a, start, 4096, Board)) };
/// let (mut on_a, mut on_b) = (CoreNetwork::new(a, [&to_b]), CoreNetwork::new(b, [&to_a]));
///
/// let mut dialled = on_b.dial(&mut on_b.port(), a, 0)?;
/// let mut accepted = on_a.accept(&mut on_a.port()).expect("the other core has dialled");
/// assert!(dialled.write_whole(b"hel", b"lo") && dialled.flush());
/// accepted.fetch()?;
/// assert_eq!(accepted.input().first(), Some(*b"hello"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct CoreNetwork<'a, B, const N: usize> {
    name: SocketAddr,
    siblings: [&'a Sibling<B>; N],
    accepting: WindowNetwork<'a, B, N>,
    dial_timeout: u64,
    /// The engine takes only so many callers in a round, and those that it left will not ring again.
    may_have_callers: bool,
}

impl<'a, B: Bus, const N: usize> CoreNetwork<'a, B, N> {
    /// Announces the core called `name` to each sibling, which ends any link from before. The first sibling's bus
    /// supplies the time and random numbers.
    ///
    /// # Panics
    /// If two of the cores have the same name.
    pub fn new(name: SocketAddr, siblings: [&'a Sibling<B>; N]) -> Self {
        for (index, sibling) in siblings.iter().enumerate() {
            let mut others = siblings.iter().take(index).map(|other| other.name).chain([name]);
            assert!(others.all(|other| rank(other) != rank(sibling.name)), "each core needs a name of its own");
            // The sibling may still hold a link that we dialled before a reset. It hears the doorbell below.
            sibling.windows(name).1.set(Side::Host, Word::Session, 0);
        }
        let accepting = WindowNetwork::new(siblings.map(|sibling| sibling.windows(name).0));
        Self { name, siblings, accepting, dial_timeout: u64::MAX, may_have_callers: false }
    }

    /// Fails a link, or a dial, whose core stays silent for this many nanoseconds. By default it waits for ever.
    #[must_use]
    pub fn with_peer_timeout(self, nanoseconds: u64) -> Self {
        Self { accepting: self.accepting.with_peer_timeout(nanoseconds), dial_timeout: nanoseconds, ..self }
    }

    /// The port to open an endpoint on.
    pub fn port(&self) -> WindowPort {
        self.accepting.port(self.name)
    }

    /// A network that reaches the siblings as this one does, and everyone else by `other`, such as a
    /// [`WindowNetwork`] to a host. Open the endpoint on a port of `other` that has this core's name.
    pub fn beside<O: Network>(self, other: O) -> Beside<Self, O> {
        Beside::new(self.port(), self, other)
    }

    /// When the engine must next make progress, unless a doorbell rings first.
    pub fn wake_time(&self) -> Option<u64> {
        if self.may_have_callers { Some(0) } else { self.accepting.wake_time() }
    }
}

impl<'a, B: Bus, const N: usize> Network for CoreNetwork<'a, B, N> {
    type Link = EitherLink<DeviceLink<'a, B>, WindowLink<B, &'a Window<B>>>;
    type Port = WindowPort;

    const REPORTS_READY: bool = false;

    fn dial(&mut self, _from: &mut WindowPort, to: SocketAddr, _attempt: u32) -> Result<Self::Link, Fault> {
        let sibling = self.siblings.into_iter().find(|sibling| rank(sibling.name) == rank(to));
        let (_, window) = sibling.ok_or(Fault::Unreachable)?.windows(self.name);
        Ok(EitherLink::Second(WindowLink::dial(window, self.dial_timeout)))
    }

    fn loopback(&mut self) -> Result<Self::Link, Fault> {
        self.accepting.loopback().map(EitherLink::First)
    }

    fn accept(&mut self, port: &mut WindowPort) -> Option<Self::Link> {
        let link = self.accepting.accept(port);
        self.may_have_callers = link.is_some();
        link.map(EitherLink::First)
    }

    fn collect(&mut self) {
        self.accepting.collect();
    }

    fn now(&mut self) -> u64 {
        self.accepting.now()
    }

    fn wake_at(&mut self, time: Option<u64>) {
        self.accepting.wake_at(time);
    }

    fn random(&mut self, bytes: &mut [u8]) {
        self.accepting.random(bytes);
    }
}
