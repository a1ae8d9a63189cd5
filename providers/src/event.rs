//! What an engine reports about connections and peers.

use core::net::SocketAddr;

use ringfab_core::{Addr, Fault};

use crate::RequestId;

/// Something that happened to an endpoint.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Event<'a> {
    /// The `context` of the endpoint or listener.
    pub context: u64,
    /// What happened.
    pub kind: EventKind,
    /// The name of the other side.
    pub name: SocketAddr,
    /// The other side's address, on a connectionless endpoint.
    pub peer: Addr,
    /// The place of the peer's record, if it has one. Unlike its address, it stays the same from up to down.
    pub slot: Option<u32>,
    /// The user data of a request, an acceptance or a rejection.
    pub data: &'a [u8],
}

/// The kinds of [`Event`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum EventKind {
    /// A listener has a request to accept or reject.
    ConnectionRequest(RequestId),
    /// A connected endpoint has its connection.
    Connected,
    /// A connected endpoint never got its connection; [`Fault::Rejected`] comes with data.
    ConnectFailed(Fault),
    /// The connection ended; with [`Fault::Closed`], the peer meant it to.
    Shutdown(Fault),
    /// A connectionless peer has a link to us, for the first time or again.
    PeerUp,
    /// A connectionless peer's link ended; with [`Fault::Closed`], the peer meant it to.
    PeerDown(Fault),
    /// A caller was turned away for its job key or version. Not repeated if the queue is full.
    Refused(Fault),
}
