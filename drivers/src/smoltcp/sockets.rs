//! The life of each socket: listening, carrying a link, closing, and listening again.

use core::cell::Cell;
use core::net::SocketAddrV4;

use ::smoltcp::iface::{Interface, PollIngressSingleResult, PollResult, SocketHandle, SocketSet};
use ::smoltcp::phy::Device;
use ::smoltcp::socket::AnySocket;
use ::smoltcp::socket::tcp::{Socket, State};
use ::smoltcp::time::{Duration, Instant};
use ringfab_core::Fault;

use super::TcpConfig;
use super::liveness::{Liveness, Tap, last_resort};

/// How long a dropped link's socket may take to close in good order.
const LINGER_NS: u64 = 2_000_000_000;
/// The most packets that one poll takes in, so that a flood cannot hold the CPU.
const PACKETS_PER_POLL: usize = 64;
/// An acknowledgement waits this long for a reply that could carry it.
const ACK_DELAY: Duration = Duration::from_millis(10);
const FIRST_EPHEMERAL_PORT: u16 = 0xc000;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Listening,
    Dialling { since: u64 },
    Linked,
    Closing { until: u64 },
}

pub(super) struct Sockets<'a, D, const N: usize> {
    pub interface: Interface,
    pub set: SocketSet<'a>,
    /// When the engine wants to be woken.
    pub alarm: Option<u64>,
    device: D,
    config: TcpConfig,
    slots: [(SocketHandle, Role); N],
    /// For each slot that carries an open link.
    liveness: [Cell<Option<Liveness>>; N],
    /// The last poll left packets in the device.
    is_behind: bool,
}

fn instant(nanoseconds: u64) -> Instant {
    Instant::from_micros((nanoseconds / 1000) as i64)
}

fn silence(config: &TcpConfig) -> Duration {
    Duration::from_millis(config.silence_ms.into())
}

impl<'a, D: Device, const N: usize> Sockets<'a, D, N> {
    pub fn new(
        config: TcpConfig,
        interface: Interface,
        device: D,
        mut set: SocketSet<'a>,
        handles: [SocketHandle; N],
    ) -> Result<Self, Fault> {
        if !interface.has_ip_addr(*config.name.ip()) {
            return Err(Fault::Unreachable);
        }
        let silence = silence(&config);
        let mut found = 0;
        let ours = set.iter_mut().filter(|(handle, _)| handles.contains(handle));
        for socket in ours.filter_map(|(_, socket)| Socket::downcast_mut(socket)) {
            // The engine gathers its own bursts.
            socket.set_nagle_enabled(false);
            socket.set_timeout(Some(silence));
            socket.set_keep_alive(Some(silence / 4));
            socket.listen(config.name).map_err(|_| Fault::Unreachable)?;
            found += 1;
        }
        if found != N {
            return Err(Fault::NoResources);
        }
        let slots = handles.map(|handle| (handle, Role::Listening));
        Ok(Self {
            interface,
            set,
            alarm: None,
            device,
            config,
            slots,
            liveness: [const { Cell::new(None) }; N],
            is_behind: false,
        })
    }

    pub fn socket(&mut self, slot: usize) -> &mut Socket<'a> {
        self.set.get_mut(self.slots[slot].0)
    }

    pub fn dial(&mut self, to: SocketAddrV4) -> Result<usize, Fault> {
        let slot = (0..N).find(|&slot| self.socket(slot).is_listening()).ok_or(Fault::NoResources)?;
        let mut random = [0; 2];
        (self.config.random)(&mut random);
        let port = FIRST_EPHEMERAL_PORT | u16::from_le_bytes(random);
        let socket: &mut Socket<'_> = self.set.get_mut(self.slots[slot].0);
        socket.abort();
        let from = SocketAddrV4::new(*self.config.name.ip(), port);
        socket.connect(self.interface.context(), to, from).map_err(|_| Fault::Unreachable)?;
        self.slots[slot].1 = Role::Dialling { since: (self.config.now)() };
        Ok(slot)
    }

    pub fn accept(&mut self) -> Option<usize> {
        let slot = (0..N).find(|&slot| self.slots[slot].1 == Role::Listening && self.socket(slot).may_send())?;
        self.link(slot);
        Some(slot)
    }

    /// From now on it is we who tell whether the peer lives.
    fn link(&mut self, slot: usize) {
        let (now, timeout) = (instant((self.config.now)()), last_resort(silence(&self.config)));
        self.socket(slot).set_timeout(Some(timeout));
        self.liveness[slot] = Cell::new(Liveness::of(self.socket(slot), now));
        self.slots[slot].1 = Role::Linked;
    }

    fn deadline(&self, slot: usize) -> Option<Instant> {
        self.liveness[slot].get()?.deadline(silence(&self.config))
    }

    /// Why no more input will come, if that is so.
    pub fn failure(&mut self, slot: usize) -> Option<Fault> {
        let state = self.socket(slot).state();
        match (self.slots[slot].1, state) {
            (_, State::SynSent | State::SynReceived | State::Established) => None,
            // smoltcp does not say why a socket closed, but only silence takes that long.
            (Role::Dialling { since }, State::Closed) if self.is_overdue(since) => Some(Fault::Unreachable),
            (Role::Dialling { .. }, State::Closed) => Some(Fault::Refused),
            _ => Some(Fault::Reset),
        }
    }

    fn is_overdue(&self, since: u64) -> bool {
        (self.config.now)().saturating_sub(since) >= u64::from(self.config.silence_ms) * 1_000_000
    }

    pub fn release(&mut self, slot: usize) {
        let timeout = silence(&self.config);
        self.socket(slot).set_timeout(Some(timeout));
        self.liveness[slot].set(None);
        // The last acknowledgement must leave before the socket is used again.
        self.socket(slot).set_ack_delay(None);
        self.socket(slot).close();
        self.slots[slot].1 = Role::Closing { until: (self.config.now)().saturating_add(LINGER_NS) };
        self.transmit();
    }

    pub fn transmit(&mut self) {
        let now = instant((self.config.now)());
        let mut device = Tap::new(&mut self.device, &self.liveness, now);
        while self.interface.poll_egress(now, &mut device, &mut self.set) != PollResult::None {}
    }

    pub fn poll(&mut self) {
        let now = (self.config.now)();
        self.interface.poll_maintenance(instant(now));
        self.is_behind = (0..PACKETS_PER_POLL).all(|_| {
            let mut device = Tap::new(&mut self.device, &self.liveness, instant(now));
            let result = self.interface.poll_ingress_single(instant(now), &mut device, &mut self.set);
            if result == PollIngressSingleResult::SocketStateChanged && self.is_any_closing() {
                // The next packet may be a connection that needs the socket which this one freed.
                self.transmit();
                self.recycle(now);
            }
            result != PollIngressSingleResult::None
        });
        for slot in 0..N {
            if self.deadline(slot).is_some_and(|deadline| deadline <= instant(now)) {
                self.liveness[slot].set(None);
                self.socket(slot).abort();
            }
        }
        self.transmit();
        self.recycle(now);
    }

    fn is_any_closing(&self) -> bool {
        self.slots.iter().any(|(_, role)| matches!(role, Role::Closing { .. }))
    }

    fn recycle(&mut self, now: u64) {
        for slot in 0..N {
            let (handle, role) = &mut self.slots[slot];
            let socket: &mut Socket<'_> = self.set.get_mut(*handle);
            match *role {
                Role::Dialling { .. } if socket.may_send() => self.link(slot),
                Role::Listening | Role::Closing { .. } if !socket.is_open() => {
                    // It cannot fail: the socket is closed, and it has listened on this address before.
                    let _ = socket.listen(self.config.name);
                    socket.set_ack_delay(Some(ACK_DELAY));
                    *role = Role::Listening;
                }
                Role::Closing { until } if now >= until => socket.abort(),
                _ => {}
            }
        }
    }

    pub fn wake_time(&mut self) -> Option<u64> {
        let now = (self.config.now)();
        let stack = self.interface.poll_at(instant(now), &self.set).into_iter();
        let stack = stack.chain((0..N).filter_map(|slot| self.deadline(slot)));
        let stack = stack.map(|at| at.total_micros().max(0) as u64 * 1000);
        let slots = self.slots.iter().filter_map(|&(handle, role)| match role {
            Role::Closing { until } => Some(until),
            Role::Listening if self.set.get::<Socket<'_>>(handle).may_send() => Some(now),
            _ => None,
        });
        slots.chain(stack).chain(self.alarm).chain(self.is_behind.then_some(now)).min()
    }
}
