//! The entries of an event queue.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Weak;

use ringfab_drivers::HostLink;
use ringfab_providers::{self as engine, Request, RequestId};

use super::shared::Shared;
use super::{Addr, Error, Fault};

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
                EventKind::ConnectionRequest(ConnectionRequest { listener: source.clone(), id })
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

/// A caller that waits at a listener. An endpoint of any domain, on any thread, may
/// [accept](super::Endpoint::accept) it. Until it is answered or the listener closes, it goes on waiting.
#[derive(Clone, Debug)]
pub struct ConnectionRequest {
    /// Always takes its lock, whichever threads the listener's handle may go to.
    listener: Weak<Shared>,
    id: RequestId,
}

impl ConnectionRequest {
    /// Turns the caller away, with `data` for its event queue.
    ///
    /// # Errors
    /// [`Error::NotFound`] if the request has been answered or withdrawn.
    pub fn reject(&self, data: &[u8]) -> Result<(), Error> {
        let listener = self.listener.upgrade().ok_or(Error::NotFound)?;
        let mut inside = listener.enter();
        inside.engine.reject(self.id, data)?;
        inside.progress();
        Ok(())
    }

    /// The caller's link, and the listener's name.
    pub(super) fn take(&self) -> Result<(Request<HostLink>, SocketAddr), Error> {
        let listener = self.listener.upgrade().ok_or(Error::NotFound)?;
        let request = listener.enter().engine.take_request(self.id)?;
        Ok((request, *listener.listening_at.get().ok_or(Error::NotFound)?))
    }
}
