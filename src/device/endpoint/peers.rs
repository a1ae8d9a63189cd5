//! News of peers that come and go.

use core::marker::PhantomData;
use core::net::SocketAddr;

use ringfab_core::link::Network;
use ringfab_core::{Addr, Fault};
use ringfab_providers::{Event, EventKind, EventSink, SetupError};

use super::{Endpoint, Features};

/// A peer's link has opened or ended. For each [`slot`](Self::slot), ups and downs alternate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PeerEvent {
    /// `None` if the peer is up, and else why it is down. With [`Fault::Closed`], it meant to go.
    pub down: Option<Fault>,
    /// The address that its messages carried at the time. Inserting or removing its name changes that.
    pub peer: Addr,
    /// The name that it gave.
    pub name: SocketAddr,
    /// A number below `PEERS` that is the peer's alone from its up to its down: an index for your own state.
    pub slot: usize,
    /// How many peers came and went before this event, of which you get neither event because the log was full.
    pub missed: u32,
}

/// The unread events, oldest first and with no gaps.
///
/// It never refuses one, since a departed peer would then keep its slot and a new peer out. Beside whole visits, each an
/// up with its down, it holds at most a down and an up for each slot. So a log with more room always has a visit to drop.
pub(super) struct PeerLog<F>(&'static mut [Option<PeerEvent>], PhantomData<fn() -> F>);

impl<F> PeerLog<F> {
    fn remove(&mut self, at: usize) -> Option<PeerEvent> {
        let event = self.0.get_mut(at)?.take()?;
        self.0[at..].rotate_left(1);
        Some(event)
    }

    /// Drops the oldest whole visit, and says how many missed visits that leaves to be told of.
    fn drop_visit(&mut self) -> Option<u32> {
        let events = || self.0.iter().flatten().enumerate();
        let (up, down) = events()
            .filter(|(_, event)| event.down.is_none())
            .find_map(|(up, event)| Some((up, events().skip(up + 1).find(|(_, later)| later.slot == event.slot)?.0)))?;
        Some(self.remove(down)?.missed.saturating_add(self.remove(up)?.missed).saturating_add(1))
    }
}

impl<F: Features> EventSink for PeerLog<F> {
    fn push(&mut self, event: &Event<'_>) -> bool {
        let (down, slot) = match (event.kind, event.slot.filter(|_| F::PEER_EVENTS)) {
            (EventKind::PeerUp, Some(slot)) => (None, slot as usize),
            (EventKind::PeerDown(fault), Some(slot)) => (Some(fault), slot as usize),
            _ => return true,
        };
        let missed = if let Some(Some(_)) = self.0.last() { self.drop_visit().unwrap_or(0) } else { 0 };
        if let Some(place) = self.0.iter_mut().find(|place| place.is_none()) {
            *place = Some(PeerEvent { down, peer: event.peer, name: event.name, slot, missed });
        }
        true
    }
}

impl<N: Network, const PEERS: usize, const OPERATIONS: usize, const CELLS: usize, F: Features, const OBJECTS: usize>
    Endpoint<N, PEERS, OPERATIONS, CELLS, F, OBJECTS>
{
    /// Keeps peer events in `log` until they are [read](Self::next_peer_event). It needs [`Features::PEER_EVENTS`].
    ///
    /// A full log holds up no peer. It drops both events of one that has come and gone, and counts that in
    /// [`PeerEvent::missed`]. So you get a down for every up, and once you have read all you know who is there.
    ///
    /// # Errors
    /// [`SetupError::NoResources`] unless `log` is longer than 2 × `PEERS`. [`SetupError::WrongState`] if there is a
    /// log or a peer already: call it before the first post or poll.
    pub fn watch_peers(&mut self, log: &'static mut [Option<PeerEvent>]) -> Result<(), SetupError> {
        const { assert!(F::PEER_EVENTS, "peer events need Features::PEER_EVENTS") };
        let mut bindings = self.engine.bindings(self.id).ok_or(SetupError::NotFound)?;
        if log.len() <= 2 * PEERS {
            return Err(SetupError::NoResources);
        }
        if bindings.events.is_some() || self.engine.usage().peers > 0 {
            return Err(SetupError::WrongState);
        }
        log.fill(None);
        bindings.events = Some(self.engine.add_events(PeerLog(log, PhantomData))?);
        self.engine.rebind(self.id, &bindings)
    }

    /// Takes the oldest peer event, and does no other work. Completions are a separate stream: those of a peer's
    /// operations may still be unread when it is reported down.
    pub fn next_peer_event(&mut self) -> Option<PeerEvent> {
        self.peer_log()?.remove(0)
    }

    pub(super) fn has_peer_event(&mut self) -> bool {
        F::PEER_EVENTS && self.peer_log().is_some_and(|log| matches!(log.0.first(), Some(Some(_))))
    }

    fn peer_log(&mut self) -> Option<&mut PeerLog<F>> {
        self.engine.events_mut(self.engine.bindings(self.id)?.events?)
    }
}
