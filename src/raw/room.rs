//! Tells those whom back-pressure has refused when it is worth posting again.

use std::task::Waker;
use std::time::Duration;

use ringfab_providers::Engine;

use super::platform::Host;

/// The pause after a hook's refusal doubles from a microsecond, this many times.
const MOST_DOUBLINGS: u32 = 14;

/// A request for one wake-up, from the next call that may have made room in the engine.
#[derive(Default)]
pub(super) struct RoomWatch {
    /// With the engine's mark when it was left.
    waker: Option<(Waker, u64)>,
    /// How often in a row the hooks have refused a post that waits.
    refusals: u32,
}

impl RoomWatch {
    pub(super) fn is_set(&self) -> bool {
        self.waker.is_some()
    }

    /// A domain has one such waker, which serves all who wait.
    pub(super) fn set(&mut self, engine: &Engine<Host>, waker: Waker) {
        self.waker.get_or_insert((waker, engine.room_mark()));
    }

    pub(super) fn check(&mut self, engine: &Engine<Host>) {
        if let Some((waker, _)) = self.waker.take_if(|(_, mark)| *mark != engine.room_mark()) {
            waker.wake();
        }
    }

    /// Nothing tells when a hook changes its mind, so it is asked again by the clock.
    pub(super) fn note_verdict(&mut self, engine: &mut Engine<Host>, is_refused: bool) {
        if !is_refused {
            self.refusals = 0;
        } else if self.is_set() {
            engine.move_room_mark_after(Duration::from_micros(1 << self.refusals));
            self.refusals = MOST_DOUBLINGS.min(self.refusals + 1);
        }
    }
}
