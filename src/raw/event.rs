//! The entries of an event queue.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Weak;

use ringfab_providers as engine;

use super::shared::Shared;
use super::{Addr, ConnectionRequest, Fault};

/// Something that happened to an endpoint or a listener, or that the user wrote.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Event {
    /// The context of the endpoint or listener.
    pub context: u64,
    /// What happened.
    pub kind: EventKind,
    /// The name of the other side.
    pub name: SocketAddr,
    /// The other side's address, on a connectionless endpoint.
    pub peer: Addr,
    /// The user data of a request, an acceptance, a rejection or a user's event.
    pub data: Vec<u8>,
}

/// The kinds of [`Event`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum EventKind {
    /// A listener has a request to accept or reject.
    ConnectionRequest(ConnectionRequest),
    /// A connected endpoint has its connection.
    Connected,
    /// A connected endpoint never got its connection; [`Fault::Rejected`] comes with data.
    ConnectFailed(Fault),
    /// The connection ended; with [`Fault::Closed`], that was meant.
    Shutdown(Fault),
    /// A connectionless peer has a link to us, for the first time or again.
    PeerUp,
    /// A connectionless peer's link ended; with [`Fault::Closed`], the peer meant it to.
    PeerDown(Fault),
    /// A caller was turned away for its job key or version.
    Refused(Fault),
    /// The user wrote it, with a code of their own.
    User(u32),
    /// The user wrote it as an error, with a code of their own.
    UserError(u32),
}

impl Event {
    /// An event for the user to [write](super::EventQueue::write), about no peer.
    pub fn new(kind: EventKind, context: u64, data: &[u8]) -> Self {
        Self { context, kind, name: (Ipv4Addr::UNSPECIFIED, 0).into(), peer: Addr::ANY, data: data.to_vec() }
    }

    /// `None` for a kind that this layer does not pass on.
    pub(super) fn from_engine(event: &engine::Event<'_>, source: &Weak<Shared>) -> Option<Self> {
        let kind = match event.kind {
            engine::EventKind::ConnectionRequest(id) => {
                EventKind::ConnectionRequest(ConnectionRequest::new(source.clone(), id))
            }
            engine::EventKind::Connected => EventKind::Connected,
            engine::EventKind::ConnectFailed(fault) => EventKind::ConnectFailed(fault),
            engine::EventKind::Shutdown(fault) => EventKind::Shutdown(fault),
            engine::EventKind::PeerUp => EventKind::PeerUp,
            engine::EventKind::PeerDown(fault) => EventKind::PeerDown(fault),
            engine::EventKind::Refused(fault) => EventKind::Refused(fault),
            _ => return None,
        };
        Some(Self { name: event.name, peer: event.peer, ..Self::new(kind, event.context, event.data) })
    }
}
