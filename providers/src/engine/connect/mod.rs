//! Setting links up: each [`Handshake`], the table of them, and the [`policy`] that decides on them.

mod handshake;
pub(super) mod policy;
#[cfg(test)]
mod tests;

pub(super) use handshake::{Handshake, Step, Turn};

use super::op::PeerId;
use super::peer::LinkId;
use crate::config::HandshakeId;
use crate::table::{PeerSlab, Slab};
use crate::{EndpointId, RequestId, Storage};

/// A link in its handshake.
pub(super) struct Call {
    pub(super) link: LinkId,
    pub(super) endpoint: EndpointId,
    /// The peer that the link is for, once that is decided.
    pub(super) peer: Option<PeerId>,
    pub(super) handshake: Handshake,
    /// It counts against the limit of incoming handshakes.
    is_incoming: bool,
    serial: u64,
}

/// `incoming` counts the calls that came to one of our ports.
pub(super) struct Calls<S: Storage> {
    calls: PeerSlab<S, HandshakeId, Call>,
    incoming: u32,
    serial: u64,
    dials: u64,
}

impl<S: Storage> Calls<S> {
    pub(super) const fn new() -> Self {
        Self { calls: Slab::new(), incoming: 0, serial: 0, dials: 0 }
    }

    /// Makes sure that the next insert succeeds, and says which id it will get.
    pub(super) fn reserve(&mut self) -> Option<HandshakeId> {
        self.calls.reserve()
    }

    /// A call with no peer is an incoming one.
    pub(super) fn insert(&mut self, link: LinkId, endpoint: EndpointId, peer: Option<PeerId>, handshake: Handshake) {
        self.serial += 1;
        self.incoming += u32::from(peer.is_none());
        self.calls.insert(Call { link, endpoint, peer, handshake, is_incoming: peer.is_none(), serial: self.serial });
    }

    /// As [`remove`](Self::remove), with no copy of the call.
    pub(super) fn discard(&mut self, id: HandshakeId) {
        self.incoming -= u32::from(self.calls.get(id).is_some_and(|call| call.is_incoming));
        self.calls.remove(id);
    }

    pub(super) fn remove(&mut self, id: HandshakeId) -> Option<Call> {
        self.calls.remove(id).inspect(|call| self.incoming -= u32::from(call.is_incoming))
    }

    pub(super) fn get_mut(&mut self, id: HandshakeId) -> Option<&mut Call> {
        self.calls.get_mut(id)
    }

    pub(super) fn ids(&self) -> impl Iterator<Item = HandshakeId> + use<S> {
        self.calls.ids()
    }

    pub(super) fn incoming(&self) -> u32 {
        self.incoming
    }

    /// How many dials the engine has started.
    pub(super) fn dials(&self) -> u64 {
        self.dials
    }

    pub(super) fn count_dial(&mut self) {
        self.dials += 1;
    }

    /// The link of the oldest caller that has not been let in.
    pub(super) fn oldest_unfinished(&self) -> Option<LinkId> {
        if S::MINIMAL {
            return self.calls.iter().next().map(|(_, call)| call.link);
        }
        let calls = self.calls.iter().map(|(_, call)| call);
        let is_unfinished = |call: &&Call| {
            call.is_incoming && !matches!(call.handshake.step(), Step::Requested { .. } | Step::Welcoming)
        };
        calls.filter(is_unfinished).min_by_key(|call| call.serial).map(|call| call.link)
    }

    pub(super) fn find(&self, step: Step) -> Option<HandshakeId> {
        (!S::MINIMAL && self.incoming > 0)
            .then(|| self.calls.iter().find(|(_, call)| call.handshake.step() == step))?
            .map(|(id, _)| id)
    }

    /// How many incoming calls wait for a listener's answer.
    pub(super) fn requests(&self) -> u32 {
        let is_request = |call: &Call| call.is_incoming && matches!(call.handshake.step(), Step::Requested { .. });
        self.calls.iter().filter(|(_, call)| is_request(call)).count() as u32
    }

    /// The callers that wait for the outcome of our own dial.
    pub(super) fn crossed(&self) -> impl Iterator<Item = &Call> {
        self.calls.iter().map(|(_, call)| call).filter(|call| matches!(call.handshake.step(), Step::Crossed(_)))
    }

    pub(super) fn request_id(&self, id: HandshakeId) -> RequestId {
        RequestId { handshake: id, serial: self.calls[id].serial }
    }

    /// The call that a listener holds under this id.
    pub(super) fn requested(&self, request: RequestId) -> Option<&Call> {
        let is_it =
            |call: &&Call| call.serial == request.serial && matches!(call.handshake.step(), Step::Requested { .. });
        self.calls.get(request.handshake).filter(is_it)
    }
}

impl<S: Storage> core::ops::Index<HandshakeId> for Calls<S> {
    type Output = Call;

    fn index(&self, id: HandshakeId) -> &Call {
        &self.calls[id]
    }
}

impl<S: Storage> core::ops::IndexMut<HandshakeId> for Calls<S> {
    fn index_mut(&mut self, id: HandshakeId) -> &mut Call {
        &mut self.calls[id]
    }
}
