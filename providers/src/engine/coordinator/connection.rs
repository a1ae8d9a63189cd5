//! Connected endpoints, and the events about connections and peers.

use core::net::SocketAddr;

use ringfab_core::link::Network;
use ringfab_core::{Addr, Fault};

use super::Engine;
use super::dial::caller_name;
use crate::config::HandshakeId;
use crate::engine::LinkOf;
use crate::engine::budget::Account;
use crate::engine::connect::{Handshake, Step};
use crate::engine::directory::{Endpoint, Life};
use crate::engine::op::PeerId;
use crate::table::{Cursor, Id};
use crate::{EndpointId, EndpointKind, Event, EventKind, MAX_CONNECTION_DATA, Platform, RequestId, SetupError};

/// A connection request on its way from a listener to the endpoint that accepts it, which may be
/// in another engine. Dropping it hangs up, and the caller dials again.
pub struct Request<L> {
    link: L,
    handshake: Handshake,
}

fn cut(data: &[u8]) -> &[u8] {
    &data[..data.len().min(MAX_CONNECTION_DATA)]
}

impl<P: Platform> Engine<P> {
    /// Asks the listener at `to` for a connection. The outcome is an event. Data past
    /// [`MAX_CONNECTION_DATA`] is cut off. Operations may be posted at once, and wait for it.
    ///
    /// # Errors
    /// If the endpoint is not a connected one with a port, or has been used.
    pub fn connect(&mut self, endpoint: EndpointId, to: SocketAddr, data: &[u8]) -> Result<(), SetupError> {
        self.unused_endpoint(endpoint)?.port.ok_or(SetupError::WrongState)?;
        let cell = self.budget.take(Account::Prepaid, MAX_CONNECTION_DATA, false).ok_or(SetupError::NoResources)?;
        let added = self.directory.add_connection(endpoint, to, None);
        let id = added.inspect_err(|_| _ = self.budget.give_back(Account::Prepaid, cell))?;
        self.directory.peer_mut(id).notices.keep_private_data(self.budget.cells_mut(), cell, cut(data));
        self.dial(id);
        Ok(())
    }

    /// Takes a request from its listener, to be accepted.
    ///
    /// # Errors
    /// If the caller has hung up, or the request has been answered.
    pub fn take_request(&mut self, request: RequestId) -> Result<Request<LinkOf<P>>, SetupError> {
        let link = self.calls.requested(request).ok_or(SetupError::NotFound)?.link;
        let handshake = self.calls.remove(request.handshake).ok_or(SetupError::NotFound)?.handshake;
        let mut link = self.take_link(link).ok_or(SetupError::NotFound)?;
        self.network.unwatch_link(&mut link);
        Ok(Request { link, handshake })
    }

    /// Gives a request's connection to `endpoint`. The outcome is an event. Data past
    /// [`MAX_CONNECTION_DATA`] is cut off.
    ///
    /// # Errors
    /// If the endpoint is not a connected one, or has been used.
    pub fn accept(&mut self, endpoint: EndpointId, request: Request<LinkOf<P>>, data: &[u8]) -> Result<(), SetupError> {
        self.unused_endpoint(endpoint)?;
        let Request { link, handshake } = request;
        let called = handshake.greeting().and_then(|(hello, ..)| hello.called.parse()).ok();
        let name = caller_name(&handshake, &link).map_err(|_| SetupError::NotFound)?;
        let peer = self.directory.add_connection(endpoint, name, called)?;
        match self.add_call(link, endpoint, Some(peer), handshake) {
            Ok(call) => {
                self.welcome(call, peer, cut(data)).unwrap_or_else(|fault| self.refuse(call, fault));
                self.service(self.calls[call].link);
            }
            Err(fault) => self.lose_peer(peer, fault),
        }
        Ok(())
    }

    /// Turns a request down. Data past [`MAX_CONNECTION_DATA`] is cut off.
    ///
    /// # Errors
    /// If the caller has hung up, or the request has been answered.
    pub fn reject(&mut self, request: RequestId, data: &[u8]) -> Result<(), SetupError> {
        let link = self.calls.requested(request).ok_or(SetupError::NotFound)?.link;
        self.answer(request.handshake, Some(Fault::Rejected), [&[], cut(data)]);
        self.schedule.touch(link);
        self.service(link);
        Ok(())
    }

    /// As [`reject`](Self::reject), for a request that was taken from a listener, which may have closed since.
    /// The answer is short enough for a link that has carried nothing to take it at once.
    ///
    /// # Errors
    /// If the engine's tables are full.
    pub fn reject_taken(&mut self, request: Request<LinkOf<P>>, data: &[u8]) -> Result<(), SetupError> {
        // An answer comes from an endpoint.
        let speaker = self.open_endpoint(&crate::EndpointConfig::new(EndpointKind::Connected), None)?;
        let call = self.add_call(request.link, speaker, None, request.handshake).map_err(|_| SetupError::NoResources);
        let rejected = call.and_then(|call| self.reject(self.calls.request_id(call), data));
        self.close_endpoint(speaker).and(rejected)
    }

    /// A connected endpoint that has never had a connection.
    fn unused_endpoint(&self, id: EndpointId) -> Result<&Endpoint, SetupError> {
        let endpoint = self.directory.endpoints().get(id).ok_or(SetupError::NotFound)?;
        let is_unused = endpoint.connection.is_none() && endpoint.life == Life::Open && endpoint.root == id;
        if endpoint.kind == EndpointKind::Connected && is_unused { Ok(endpoint) } else { Err(SetupError::WrongState) }
    }

    /// Notes that a peer is up, or with a fault down, unless its endpoint is shutting down.
    pub(super) fn notice(&mut self, id: PeerId, change: Option<Fault>) {
        if P::EVENTS && self.directory.endpoint_of(id).life == Life::Open {
            self.directory.peer_mut(id).notices.record(change);
        }
    }

    /// Offers the pending events about a peer.
    pub(super) fn tell_about(&mut self, id: PeerId) {
        let (peer, identity, endpoints) = self.directory.peer_in_context(id);
        while P::EVENTS
            && !peer.notices.is_empty()
            && let endpoint = &endpoints[identity.endpoint]
            && let Some((kind, (cell, len))) = peer.notices.first(endpoint.kind::<P::Storage>())
        {
            let data = self.budget.cells().piece(Cursor::at_start(cell), len.into());
            let (name, slot) = (identity.name, Some(id.index() as u32));
            let event = Event { context: endpoint.context, kind, name, peer: identity.address, slot, data };
            if !self.reporter.tell(endpoint.bindings.events, &event) {
                return;
            }
            peer.notices.remove_first();
        }
        self.directory.reap(id);
    }

    pub(super) fn tell_request(&mut self, id: HandshakeId) {
        let (call, kind) = (&self.calls[id], EventKind::ConnectionRequest(self.calls.request_id(id)));
        let endpoint = &self.directory.endpoints()[call.endpoint];
        let is_told = match (caller_name(&call.handshake, &self.links[call.link]), call.handshake.greeting()) {
            (Ok(name), Ok((.., data))) if endpoint.bindings.events.is_some() => {
                let event = Event { context: endpoint.context, kind, name, peer: Addr::ANY, slot: None, data };
                self.reporter.tell(endpoint.bindings.events, &event)
            }
            _ => {
                self.reporter.postpone_event();
                false
            }
        };
        self.calls[id].handshake.keep_waiting(Step::Requested { is_told });
    }

    pub(super) fn tell_all(&mut self) {
        self.directory.peer_ids().for_each(|id| self.tell_about(id));
        for id in self.calls.ids().filter(|_| P::CONNECTIONS) {
            if self.calls.get_mut(id).is_some_and(|call| call.handshake.step() == Step::Requested { is_told: false }) {
                self.tell_request(id);
            }
        }
    }
}
