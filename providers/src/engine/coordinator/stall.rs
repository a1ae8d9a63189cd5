//! Taking receives back from senders that have stalled.

use ringfab_core::link::Network;

use super::Engine;
use crate::Platform;
use crate::buffer::Buffer;
use crate::engine::budget::{Account, Credit};
use crate::engine::op::{Arrival, OpId, PeerId, Stage};
use crate::limits::cells_for;

/// Nanoseconds between two looks at the senders, while a message waits for a receive that one of them has.
const INTERVAL: u64 = 100_000_000;

impl<P: Platform> Engine<P> {
    /// Due whenever a message has been kept or matched.
    #[inline]
    pub(super) fn watch_for_stalls(&mut self) {
        if self.matcher.take_contest() {
            self.look_for_stalls_soon();
        }
    }

    #[cold]
    fn look_for_stalls_soon(&mut self) {
        if !self.timers.is_watching_stalls() {
            self.timers.watch_stalls_at(self.network.now().saturating_add(INTERVAL));
            self.schedule.disarm();
        }
    }

    #[cold]
    pub(super) fn end_stalls(&mut self) {
        let mut is_any_starved = false;
        for id in self.directory.peer_ids() {
            if self.matcher.is_starved_by(&self.ops, id) {
                is_any_starved = true;
                if self.directory.peer_mut(id).open_mut().is_some_and(|open| open.session.reader.look_for_stall()) {
                    self.sound_out_others(id);
                    while self.matcher.first_capture(id).is_some_and(|message| self.retract(id, message)) {}
                    self.clear_senders_now();
                    self.kick(id, crate::Flags::empty());
                }
            }
        }
        if is_any_starved {
            self.look_for_stalls_soon();
        }
    }

    /// Retracts what others have announced for a stalled sender's receive. Those that are awake resume at once, so that
    /// it does not go to each of the stalled ones in turn.
    fn sound_out_others(&mut self, stalled: PeerId) {
        let capture = self.matcher.first_capture(stalled);
        let Some(receive) = capture.and_then(|id| self.ops[id].message().receive) else { return };
        for peer in self.directory.peer_ids().filter(|peer| *peer != stalled) {
            if let Some(open) = self.directory.peer_mut(peer).open_mut()
                && let Some(id) = self.matcher.withhold_next_rendezvous(&mut self.ops, receive, peer)
            {
                self.ops[id].message_mut().arrival = Arrival::Retracted;
                open.session.pending.enter(&mut self.ops, id, Stage::Replying);
                self.schedule.touch(open.session.link);
            }
        }
    }

    /// An eager payload goes on into cells. The sender of a rendezvous is told to start again.
    pub(super) fn retract(&mut self, peer: PeerId, id: OpId) -> bool {
        let Some(open) = self.directory.peer_mut(peer).open_mut() else { return false };
        let message = self.ops[id].message_mut();
        let body = &mut message.body;
        let written = if body.copy().is_none() { body.done() as usize } else { 0 };
        if message.arrival == Arrival::Eager && body.copy().is_none() {
            let Some(copy) = self.budget.take(Account::Prepaid, body.len as usize, false) else { return false };
            body.move_to_copy(self.budget.cells_mut(), copy);
            let cells = Credit { records: 0, cells: cells_for(body.len as usize) };
            *open.held = *open.held + cells;
            self.budget.hold(cells);
        }
        // The next message may be shorter, and its reader must not find this one's bytes behind it.
        body.buffer.zero(written);
        body.buffer = Buffer::EMPTY;
        if message.arrival != Arrival::Eager {
            message.arrival = Arrival::Retracted;
            open.session.pending.enter(&mut self.ops, id, Stage::Replying);
        }
        self.matcher.retract(&mut self.ops, id);
        true
    }
}
