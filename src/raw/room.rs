//! Tells those whom back-pressure has refused when it is worth posting again.

use std::task::Waker;
use std::time::Duration;

use ringfab_providers::{EndpointId, Engine};

use super::platform::Host;
use super::{Addr, Endpoint, Threading};

/// The pause after a hook's refusal doubles from a microsecond, this many times.
const MOST_DOUBLINGS: u32 = 14;

/// Where a request goes, and whether it is a message that must be copied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Way {
    endpoint: EndpointId,
    peer: Addr,
    is_inject: bool,
}

impl<T: Threading> Endpoint<T> {
    pub(crate) fn way_to(&self, peer: Addr, is_inject: bool) -> Way {
        Way { endpoint: self.id, peer, is_inject }
    }
}

impl Way {
    pub(super) fn is_jammed(self, engine: &mut Engine<Host>) -> bool {
        engine.is_jammed(self.endpoint, self.peer, self.is_inject)
    }
}

/// A request for one wake-up, from the next call that may have made room in the engine.
#[derive(Default)]
pub(super) struct RoomWatch {
    /// With the engine's mark when it was left.
    waker: Option<(Waker, u64)>,
    /// Those who wait for the end of a jam, and the mark at which these were last looked at.
    jams: Vec<(Way, Waker)>,
    checked: Option<u64>,
    /// How often in a row the hooks have refused a post that waits.
    refusals: u32,
}

impl RoomWatch {
    pub(super) fn is_set(&self) -> bool {
        self.waker.is_some() || !self.jams.is_empty()
    }

    /// A domain has one such waker, which serves all who wait.
    pub(super) fn set(&mut self, engine: &Engine<Host>, waker: Waker) {
        self.waker.get_or_insert((waker, engine.room_mark()));
    }

    /// Each way has one such waker.
    pub(super) fn set_for(&mut self, way: Way, waker: Waker) {
        self.checked = None;
        if !self.jams.iter().any(|(known, _)| *known == way) {
            self.jams.push((way, waker));
        }
    }

    pub(super) fn check(&mut self, engine: &mut Engine<Host>) {
        if !self.jams.is_empty() && self.checked.replace(engine.room_mark()) != self.checked {
            self.jams.extract_if(.., |(way, _)| !way.is_jammed(engine)).for_each(|(_, waker)| waker.wake());
        }
        if let Some((waker, _)) = self.waker.take_if(|(_, mark)| *mark != engine.room_mark()) {
            waker.wake();
        }
    }

    /// Nothing tells when a hook changes its mind, so it is asked again by the clock.
    pub(super) fn note_verdict(&mut self, engine: &mut Engine<Host>, is_refused: bool) {
        if !is_refused {
            self.refusals = 0;
        } else if self.waker.is_some() {
            engine.move_room_mark_after(Duration::from_micros(1 << self.refusals));
            self.refusals = MOST_DOUBLINGS.min(self.refusals + 1);
        }
    }
}
