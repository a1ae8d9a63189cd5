//! How an owner learns that a post which was refused as busy is worth another try.

use core::time::Duration;

use ringfab_core::Addr;
use ringfab_core::link::Network;

use super::Engine;
use crate::engine::tx::Prepare;
use crate::{EndpointId, Flags, Operation, Platform, PostError};

impl<P: Platform> Engine<P> {
    /// A number that differs after any call which may have made room for a post. A refused post leaves it as it is.
    /// Firmware has no use for it, and does not keep it up.
    pub fn room_mark(&self) -> u64 {
        // The fast paths free only records.
        let changes: u32 = cfg_select! { target_os = "none" => 0, _ => self.room_changes, };
        u64::from(changes) << 32 | u64::from(self.ops.own())
    }

    /// Whether any request to this peer that needs a record would be refused as busy, or with `is_inject` any such
    /// inject of a message. The [mark](Self::room_mark) moves when that ends.
    pub fn is_jammed(&mut self, endpoint: EndpointId, peer: Addr, is_inject: bool) -> bool {
        let Self { ops, budget, directory, limits, .. } = self;
        let mut operation = Operation::new(peer, 0);
        operation.flags.set(Flags::INJECT, is_inject);
        Prepare { ops, budget, directory, limits, endpoint, operation: &operation }.check(Some(0))
            == Err(PostError::Busy)
    }

    /// Has the [mark](Self::room_mark) move after `pause` at the latest, also while the owner sleeps.
    pub fn move_room_mark_after(&mut self, pause: Duration) {
        self.timers.redial_at(self.network.now().saturating_add(pause.as_nanos() as u64));
        // Not by disarming, which would wake the very sleeper that asks.
        self.timers.set_alarm(&self.ops, |time| self.network.wake_at(time));
    }

    /// As [`move_room_mark_after`](Self::move_room_mark_after), at little cost if that is seen to. An earlier time
    /// takes the place of this one, so ask again whenever the mark has moved.
    pub fn wake_within(&mut self, pause: Duration) {
        /// The asker's clock and ours are not read at the same moment.
        const GRAIN: u64 = 50_000;
        let pause = pause.min(Duration::from_secs(u32::MAX.into()));
        if !self.timers.redials_by(self.network.now().saturating_add(pause.as_nanos() as u64 + GRAIN)) {
            self.move_room_mark_after(pause);
        }
    }

    /// Requests have left a backlog, operations have ended, or a port has been reported.
    #[inline(always)]
    pub(super) fn note_room(&mut self) {
        #[cfg(not(target_os = "none"))]
        {
            self.room_changes = self.room_changes.wrapping_add(1);
        }
    }
}
