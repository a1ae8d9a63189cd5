//! How ports are addressed and what they allow, on a host and in firmware.

/// How a port is addressed. Two ports can talk only if they agree on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
#[non_exhaustive]
pub enum Addressing {
    /// By LID within a subnet, and else by GID.
    InfiniBand = 1,
    /// RoCE straight over Ethernet.
    RoceV1,
    /// RoCE over UDP and IPv4. The GID is the IPv4-mapped address.
    RoceV2Ipv4,
    /// RoCE over UDP and IPv6.
    RoceV2Ipv6,
}

/// What a port and its device can do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// The packet size as verbs codes it: 1 for 256 bytes, up to 5 for 4096.
    pub mtu: u8,
    /// How many reads may be outstanding on a queue pair, in either direction; at least 1.
    pub reads: u8,
    /// The most bytes that one request may move; at least 2¹⁶, or 0 if that is not known.
    pub max_message: u32,
}

/// Every device can move this much at once; and no format more than that.
pub(super) const MESSAGE_SIZES: core::ops::RangeInclusive<u32> = 1 << 16..=1 << 30;

impl Limits {
    pub(super) fn longest_message(self) -> u32 {
        if self.max_message == 0 { *MESSAGE_SIZES.start() } else { self.max_message.min(*MESSAGE_SIZES.end()) }
    }

    pub(super) fn are_usable(self) -> bool {
        (1..=5).contains(&self.mtu) && self.reads > 0 && MESSAGE_SIZES.contains(&self.longest_message())
    }
}

/// Where our packets come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LocalPort {
    /// The port's number on its device, from 1.
    pub number: u8,
    /// How it is addressed.
    pub addressing: Addressing,
    /// Its LID, on InfiniBand.
    pub lid: u16,
    /// Its GID.
    pub gid: [u8; 16],
    /// That GID's place in the port's table.
    pub gid_index: u8,
    /// What it can do.
    pub limits: Limits,
    /// Whether its packets need a global route header even within an InfiniBand subnet.
    pub requires_grh: bool,
}

impl LocalPort {
    /// Port 1 by its first GID, with no LID, packets of 1 KiB, one read at a time and requests of 64 KiB.
    pub const fn new(addressing: Addressing, gid: [u8; 16]) -> Self {
        Self {
            number: 1,
            addressing,
            lid: 0,
            gid,
            gid_index: 0,
            limits: Limits { mtu: 3, reads: 1, max_message: 1 << 16 },
            requires_grh: false,
        }
    }
}

/// The way to the peer's queue pair.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Route {
    /// Our port's number.
    pub port: u8,
    /// The peer's LID.
    pub lid: u16,
    /// Our GID's index and the peer's GID, if packets need a global route header.
    pub global: Option<(u8, [u8; 16])>,
    /// The number of the peer's queue pair.
    pub number: u32,
    /// The sequence number of the peer's first packet.
    pub sequence: u32,
}

/// What a registration allows, beyond reads by our own device. The values are libibverbs's access flags.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
#[non_exhaustive]
pub enum Access {
    /// Nothing more.
    LocalRead = 0,
    /// Writes by our device.
    LocalWrite = 1,
    /// Reads by a peer.
    RemoteRead = 4,
    /// Writes by our device and by a peer.
    RemoteWrite = 3,
    /// Memory windows for reading. Firmware is never asked for this.
    Bind = 16,
    /// Writes by our device, and memory windows of any kind. Firmware is never asked for this.
    BindWrite = 17,
}

impl Access {
    /// The flags that concern a peer.
    pub(crate) fn of_peer(self) -> u32 {
        self as u32 & !(Self::BindWrite as u32)
    }
}
