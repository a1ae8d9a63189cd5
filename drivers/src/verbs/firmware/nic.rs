//! What firmware supplies: the control path of its RDMA device.
#![allow(unsafe_code)]

use ringfab_core::Fault;

use crate::verbs::link::buffers::SEND_BUFFERS;
use crate::verbs::link::stream::{BUFFER, RECEIVE_BUFFERS};
use crate::verbs::{Access, CompletionFormat, Limits, LocalPort, Route, WorkFormat};

/// The least memory for one link's buffers, in bytes: 264 KiB. Version 1 of the handshake fixes all but 8 KiB of it.
pub const MIN_LINK_MEMORY: usize = (RECEIVE_BUFFERS + 1) * BUFFER;
/// A link uses no more than this, 384 KiB. With more than the least, it sends without waiting for each buffer.
pub const MAX_LINK_MEMORY: usize = (RECEIVE_BUFFERS + SEND_BUFFERS) * BUFFER;

/// How the device and its peers name registered memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Keys {
    /// The address of its first byte, in requests.
    pub address: u64,
    /// The key for our own requests.
    pub local: u32,
    /// The key for a peer's.
    pub remote: u32,
}

/// A reliable queue pair that has never been used, with a completion ring and buffers of its own.
#[derive(Debug)]
pub struct NewPair<W, C> {
    /// The queue pair's 24-bit number.
    pub number: u32,
    /// Its rings, with room for 32 receives and for at least four of the longest requests.
    pub work: W,
    /// Its completion ring, with room for an entry for every slot of both.
    pub completions: C,
    /// The link's buffers: [`MIN_LINK_MEMORY`] to [`MAX_LINK_MEMORY`] bytes, whatever they hold.
    pub memory: *mut [u8],
    /// Their registration, for [`Access::LocalWrite`].
    pub keys: Keys,
}

/// An RDMA device, as firmware sets it up. A [`VerbsNetwork`](super::VerbsNetwork) does the posting and polling.
///
/// After a reset of the processor, stop the device's old queue pairs before their memory is used again.
///
/// # Safety
/// The rings and the memory of a [`NewPair`] must be coherent with the device, and stay valid and used by nothing else
/// until it is destroyed. The device must keep to its requests and to the rights of each registration, and must touch
/// no memory for a queue pair once `destroy` has returned, or by a key once `deregister` has.
pub unsafe trait Nic {
    /// The format of its work rings, such as [`mlx5::Work`](crate::verbs::mlx5::Work).
    type Work: WorkFormat;
    /// The format of its completion rings.
    type Completions: CompletionFormat;

    /// Whether [`register`](Self::register) is implemented. An endpoint then has the device move long messages and RMA;
    /// otherwise the linker drops the code for that.
    const REGISTERS: bool = false;

    /// The port for new links, or `None` while it is down.
    fn port(&self) -> Option<LocalPort>;

    /// Makes a queue pair in the state INIT, so that it takes receives. It must allow remote reads and writes.
    ///
    /// # Errors
    /// If there is none to be had. The link then stays on the inner network.
    fn create(&self) -> Result<NewPair<Self::Work, Self::Completions>, Fault>;

    /// Takes a queue pair to RTR and then to RTS. `sequence` is the number of its first packet. Its retries must be
    /// finite: a host makes 7 tries of about a second, and 7 if the peer has no receive.
    ///
    /// # Errors
    /// If the device refuses.
    fn connect(&self, number: u32, route: Route, limits: Limits, sequence: u32) -> Result<(), Fault>;

    /// Whether this queue pair's completion ring has raised an event since the last call. An event must also end the
    /// endpoint's sleep, and be remembered until this is asked.
    fn take_event(&self, number: u32) -> bool;

    /// Ends a queue pair. Its rings and memory are the firmware's again.
    fn destroy(&self, number: u32);

    /// Registers memory for one transfer. With `None`, the bytes are copied through the link's buffers.
    ///
    /// # Safety
    /// The device may use the memory, as `access` allows, until it is deregistered.
    unsafe fn register(&self, _start: *mut u8, _len: usize, _access: Access) -> Option<Keys> {
        None
    }

    /// Undoes [`register`](Self::register).
    fn deregister(&self, _keys: Keys) {}
}
