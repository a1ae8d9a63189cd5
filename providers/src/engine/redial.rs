//! Dialling again when the other side hangs up in the handshake, as it does when it has too many at once.
//!
//! Callers that all came straight back would evict one another for ever, so they pause for random times that grow.

use ringfab_core::link::Network;

use super::Engine;
use super::peer::{Peer, PeerId, Phase};
use crate::Platform;
use crate::table::NIL;

pub(super) const MAX_ATTEMPTS: u8 = 100;
/// The first few follow at once: a network may use them to try other transports.
const PROMPT_ATTEMPTS: u8 = 3;
/// A pause is shorter than 2 to this power in nanoseconds: a quarter of a millisecond at first, 67 in the end.
const PAUSE_BITS: core::ops::RangeInclusive<u8> = 18..=26;

impl Peer {
    /// Whether it is between two attempts, and has no link.
    pub(super) fn is_pausing(&self) -> bool {
        self.phase == Phase::Dialing && self.link == NIL
    }
}

impl<P: Platform> Engine<P> {
    pub(super) fn redial(&mut self, id: PeerId) {
        let peer = &mut self.state.peers[id];
        peer.attempts += 1;
        let Some(pauses) = peer.attempts.checked_sub(PROMPT_ATTEMPTS + 1) else { return self.dial(id) };
        let mut random = [0; 4];
        self.network.random(&mut random);
        let pause = u32::from_le_bytes(random) >> (32 - (PAUSE_BITS.start() + pauses).min(*PAUSE_BITS.end()));
        (peer.phase, peer.link, peer.redial_at) =
            (Phase::Dialing, NIL, self.network.now().saturating_add(pause.into()));
        self.note_pause(id);
    }

    fn note_pause(&mut self, id: PeerId) {
        let time = self.state.peers[id].redial_at;
        self.state.next_redial = Some(self.state.next_redial.map_or(time, |next| next.min(time)));
        self.state.schedule.is_armed = false;
    }

    /// Dials the peers whose pause is over, and says whether there were any.
    #[cold]
    pub(super) fn end_pauses(&mut self) -> bool {
        let now = self.read_clock();
        if self.state.next_redial.take_if(|next| *next <= now).is_none() {
            return false;
        }
        for id in self.state.peer_ids() {
            match &self.state.peers[id] {
                peer if !peer.is_pausing() => {}
                peer if peer.redial_at <= now => self.dial(id),
                _ => self.note_pause(id),
            }
        }
        true
    }
}
