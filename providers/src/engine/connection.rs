//! Connected endpoints: connect, accept and reject.

use core::net::SocketAddr;

use ringfab_core::Fault;
use ringfab_core::link::Network;

use super::endpoint::Life;
use super::handshake::{Handshake, Step};
use super::peer::{PeerId, Phase};
use super::schedule::Owner;
use super::{Engine, LinkOf, State};
use crate::table::Cursor;
use crate::wire::greeting::Greeting;
use crate::{EndpointId, EndpointKind, MAX_CONNECTION_DATA, Platform, RequestId, SetupError};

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
        let state = &mut self.state;
        self.ports.get(state.unused_endpoint(endpoint)?).ok_or(SetupError::WrongState)?;
        let note = state.cells.take(1).ok_or(SetupError::NoResources)?;
        let id = state.new_connection(endpoint.0, to).inspect_err(|_| _ = state.cells.give_back(note))?;
        let data = cut(data);
        state.cells.piece(Cursor::at_start(note), data.len()).copy_from_slice(data);
        (state.peers[id].note, state.peers[id].note_len) = (note, data.len() as u16);
        self.dial(id);
        Ok(())
    }

    /// Takes a request from its listener, to be accepted.
    ///
    /// # Errors
    /// If the caller has hung up, or the request has been answered.
    pub fn take_request(&mut self, request: RequestId) -> Result<Request<LinkOf<P>>, SetupError> {
        let number = self.state.requested(request)?.link;
        let handshake = self.state.remove_handshake(request.slot).ok_or(SetupError::NotFound)?;
        self.state.schedule.watches[number as usize].owner = Owner::Nobody;
        let mut link = self.take_link(number).ok_or(SetupError::NotFound)?;
        self.network.unwatch_link(&mut link);
        Ok(Request { link, handshake })
    }

    /// Gives a request's connection to `endpoint`. The outcome is an event. Data past
    /// [`MAX_CONNECTION_DATA`] is cut off.
    ///
    /// # Errors
    /// If the endpoint is not a connected one, or has been used.
    pub fn accept(&mut self, endpoint: EndpointId, request: Request<LinkOf<P>>, data: &[u8]) -> Result<(), SetupError> {
        self.state.unused_endpoint(endpoint)?;
        let Request { link, mut handshake } = request;
        if let Ok(called) = Greeting::parse(handshake.message()).and_then(|(hello, ..)| hello.called.parse()) {
            self.state.endpoints[endpoint.0].name = called;
        }
        let id = self.state.new_connection(endpoint.0, handshake.caller)?;
        (handshake.endpoint, handshake.is_incoming) = (endpoint.0, false);
        self.state.peers[id].phase = Phase::Accepting;
        let link = match self.add_handshake(link, handshake) {
            Ok(link) => link,
            Err(fault) => {
                self.state.lose_peer(id, fault);
                return Ok(());
            }
        };
        if let Owner::Handshake(slot) = self.state.schedule.watches[link as usize].owner {
            match self.welcome(slot, id, cut(data)) {
                Ok(()) => _ = self.service(link),
                Err(fault) => self.drop_link(link, fault),
            }
        }
        Ok(())
    }

    /// Turns a request down. Data past [`MAX_CONNECTION_DATA`] is cut off.
    ///
    /// # Errors
    /// If the caller has hung up, or the request has been answered.
    pub fn reject(&mut self, request: RequestId, data: &[u8]) -> Result<(), SetupError> {
        let link = self.state.requested(request)?.link;
        self.state.answer(request.slot, Some(Fault::Rejected), &[], cut(data));
        self.service(link);
        Ok(())
    }
}

impl<P: Platform> State<P> {
    /// The port of a connected endpoint that has never had a connection.
    fn unused_endpoint(&self, endpoint: EndpointId) -> Result<u32, SetupError> {
        let record = self.endpoints.get(endpoint.0).ok_or(SetupError::NotFound)?;
        let is_unused = record.connection == PeerId::NONE && record.life == Life::Open && record.root == endpoint.0;
        if record.kind == EndpointKind::Connected && is_unused { Ok(record.port) } else { Err(SetupError::WrongState) }
    }

    fn new_connection(&mut self, endpoint: u32, name: SocketAddr) -> Result<PeerId, SetupError> {
        let id = self.new_peer(endpoint, name).map_err(|_| SetupError::NoResources)?;
        self.peers[id].is_pinned = true;
        let mut next = endpoint;
        while let Some(lane) = self.endpoints.get_mut(next) {
            (lane.connection, next) = (id, lane.next_lane);
        }
        Ok(id)
    }

    fn requested(&self, request: RequestId) -> Result<&Handshake, SetupError> {
        let is_it = |handshake: &&Handshake| {
            handshake.serial == request.serial && matches!(handshake.step, Step::Requested { .. })
        };
        self.handshakes.get(request.slot).filter(is_it).ok_or(SetupError::NotFound)
    }
}
