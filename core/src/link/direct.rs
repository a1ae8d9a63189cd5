//! Transfers that a device makes between two memories, with no frames and no copy.
#![allow(unsafe_code)]

/// Which way a [`Transfer`] goes, as the side that starts it sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// From the registered memory to the starter's.
    Read,
    /// From the starter's memory to the registered one.
    Write,
}

/// The address and remote key of memory that one side has registered for its peer's device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Exposure {
    /// The address that the peer's device must use.
    pub address: u64,
    /// The key that the peer's device must present.
    pub key: u64,
}

/// One movement of bytes between local memory and a peer's [`Exposure`].
#[derive(Clone, Copy, Debug)]
pub struct Transfer {
    /// Which way the bytes go.
    pub direction: Direction,
    /// The local memory.
    pub local: *mut u8,
    /// How many bytes; the link splits what its device cannot move at once.
    pub len: usize,
    /// The peer's memory, as the peer described it: untrusted.
    pub remote: Exposure,
    /// Handed back by [`Direct::finished`].
    pub ticket: u32,
}

/// What became of a [`Transfer`] that was offered to the device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    /// It is under way.
    Started,
    /// No room now: offer it again when there is room to write.
    Busy,
    /// The device cannot do it, so the bytes must travel as frames.
    Refused,
}

/// A link's own remote reads and writes.
///
/// The side that asks for bytes to move registers its buffer; the other side checks the request and
/// starts the transfer. So a device never sees a key or a range that its owner has not vouched for.
/// A transfer that fails, fails the link.
pub trait Direct {
    /// The length from which a transfer beats frames.
    fn threshold(&self) -> usize;

    /// Whether a message of that length should wait for its receive, and so for a transfer, even if it could go eagerly.
    fn shuns_copies(&self) -> bool {
        false
    }

    /// Whether transfers that read take effect, and finish, in the order in which they were started. If not, a peer's
    /// writes are fetched one at a time.
    fn keeps_order(&self) -> bool {
        false
    }

    /// Registers memory for transfers that the peer starts in `direction`; `None` if that is not possible.
    ///
    /// # Safety
    /// The memory must stay valid until it is deregistered or the link is dropped.
    unsafe fn expose(&mut self, start: *mut u8, len: usize, direction: Direction) -> Option<Exposure>;

    /// Starts to close an exposure, and says whether [`conceal`](Self::conceal) would now be quick. After `false` the
    /// caller reads no input until it has asked again and got `true`, and the link wakes it for that in place of input.
    fn prepare_to_conceal(&mut self, _exposure: Exposure) -> bool {
        true
    }

    /// Deregisters memory that [`expose`](Self::expose) registered.
    fn conceal(&mut self, exposure: Exposure);

    /// Starts a transfer, at the latest at the link's next flush.
    ///
    /// # Safety
    /// The local memory must stay valid until the transfer is finished or the link is dropped.
    unsafe fn start(&mut self, transfer: Transfer) -> Start;

    /// The ticket of a transfer whose bytes are all in place, as of the link's last fetch.
    fn finished(&mut self) -> Option<u32>;

    /// Waits until no transfer touches this local memory, and has none do so before the link's next call. `false` if
    /// the link cannot promise that.
    fn hold_still(&mut self, _start: *const u8, _len: usize) -> bool {
        false
    }
}
