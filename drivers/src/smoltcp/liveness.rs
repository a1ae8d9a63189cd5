//! Telling a silent peer from one that has stopped reading.
//!
//! smoltcp times silence alone. Its probes of a closed window come up to a minute apart, so a healthy peer can be silent
//! for that long. It does not say what it has asked or heard either, so a [`Tap`] on the device notes both.

use core::cell::Cell;

use ::smoltcp::phy::{self, Device, DeviceCapabilities, Medium, PacketMeta};
use ::smoltcp::socket::tcp::Socket;
use ::smoltcp::time::{Duration, Instant};
use ::smoltcp::wire::{EthernetFrame, EthernetProtocol, IpEndpoint, IpProtocol, Ipv4Packet, TcpPacket};

/// Two of smoltcp's longest gaps between probes.
const TWO_PROBES: Duration = Duration::from_secs(120);

/// smoltcp's own time-out for a link. It ends one whose probes cannot even leave, since the peer does not answer ARP.
pub(super) fn last_resort(silence: Duration) -> Duration {
    silence + TWO_PROBES
}

/// The local and the remote end.
type Ends = (IpEndpoint, IpEndpoint);

/// What one link's peer has been asked since it was last heard.
#[derive(Clone, Copy)]
pub(super) struct Liveness {
    ends: Ends,
    heard_at: Instant,
    is_asked: bool,
    asked_again_at: Option<Instant>,
}

impl Liveness {
    /// For a socket whose peer has just been heard.
    pub(super) fn of(socket: &Socket<'_>, now: Instant) -> Option<Self> {
        Some(Self::heard((socket.local_endpoint()?, socket.remote_endpoint()?), now))
    }

    fn heard(ends: Ends, now: Instant) -> Self {
        Self { ends, heard_at: now, is_asked: false, asked_again_at: None }
    }

    fn asked(self, now: Instant) -> Self {
        Self { is_asked: true, asked_again_at: self.asked_again_at.or(self.is_asked.then_some(now)), ..self }
    }

    /// When the peer counts as dead. A long silence alone proves nothing, and nor does one lost packet.
    pub(super) fn deadline(&self, silence: Duration) -> Option<Instant> {
        Some((self.asked_again_at? + silence / 4).max(self.heard_at + silence))
    }
}

/// A device, or one of its tokens, that tells each link's [`Liveness`] of its segments.
pub(super) struct Tap<'a, T> {
    inner: T,
    notes: Notes<'a>,
}

#[derive(Clone, Copy)]
struct Notes<'a> {
    links: &'a [Cell<Option<Liveness>>],
    is_ethernet: bool,
    now: Instant,
}

impl<'a, D: Device> Tap<'a, &'a mut D> {
    pub(super) fn new(device: &'a mut D, links: &'a [Cell<Option<Liveness>>], now: Instant) -> Self {
        let is_ethernet = device.capabilities().medium == Medium::Ethernet;
        Self { inner: device, notes: Notes { links, is_ethernet, now } }
    }
}

impl Notes<'_> {
    /// The source and the destination of a TCP segment, and whether it must be answered.
    fn parse(self, mut packet: &[u8]) -> Option<(Ends, bool)> {
        if self.is_ethernet {
            let frame = EthernetFrame::new_checked(packet).ok()?;
            packet = (frame.ethertype() == EthernetProtocol::Ipv4).then(|| frame.payload())?;
        }
        let ip = Ipv4Packet::new_checked(packet).ok().filter(|ip| ip.next_header() == IpProtocol::Tcp)?;
        let tcp = TcpPacket::new_checked(ip.payload()).ok()?;
        let ends = ((ip.src_addr(), tcp.src_port()).into(), (ip.dst_addr(), tcp.dst_port()).into());
        // smoltcp's probes of both kinds carry a byte.
        Some((ends, !tcp.payload().is_empty()))
    }

    fn update(self, ends: Ends, change: impl Fn(Liveness) -> Liveness) {
        for link in self.links {
            link.update(|link| link.map(|link| if link.ends == ends { change(link) } else { link }));
        }
    }
}

impl<D: Device> Device for Tap<'_, &mut D> {
    type RxToken<'t>
        = Tap<'t, D::RxToken<'t>>
    where
        Self: 't;
    type TxToken<'t>
        = Tap<'t, D::TxToken<'t>>
    where
        Self: 't;

    fn receive(&mut self, now: Instant) -> Option<(Self::RxToken<'_>, Self::TxToken<'_>)> {
        let (notes, (rx, tx)) = (self.notes, self.inner.receive(now)?);
        Some((Tap { inner: rx, notes }, Tap { inner: tx, notes }))
    }

    fn transmit(&mut self, now: Instant) -> Option<Self::TxToken<'_>> {
        Some(Tap { inner: self.inner.transmit(now)?, notes: self.notes })
    }

    fn capabilities(&self) -> DeviceCapabilities {
        self.inner.capabilities()
    }
}

impl<T: phy::RxToken> phy::RxToken for Tap<'_, T> {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, read: F) -> R {
        self.inner.consume(|packet| {
            if let Some(((from, to), _)) = self.notes.parse(packet) {
                self.notes.update((to, from), |link| Liveness::heard(link.ends, self.notes.now));
            }
            read(packet)
        })
    }

    fn meta(&self) -> PacketMeta {
        self.inner.meta()
    }
}

impl<T: phy::TxToken> phy::TxToken for Tap<'_, T> {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, len: usize, write: F) -> R {
        self.inner.consume(len, |packet| {
            let result = write(packet);
            if let Some((ends, true)) = self.notes.parse(packet) {
                self.notes.update(ends, |link| link.asked(self.notes.now));
            }
            result
        })
    }

    fn set_meta(&mut self, meta: PacketMeta) {
        self.inner.set_meta(meta);
    }
}
