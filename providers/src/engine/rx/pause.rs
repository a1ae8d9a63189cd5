//! Pausing a peer's input while our device closes a buffer to it.
//!
//! A frame that gives a buffer back to its owner waits until the peer can no longer reach that. So does all that
//! follows it, which keeps every order. Other peers go on.

use ringfab_core::Fault;
use ringfab_core::link::Link;

use super::Receiver;
use crate::Platform;
use crate::engine::op::{Packed, Path};
use crate::wire::frame::{self, Head};

impl<P: Platform> Receiver<'_, P> {
    /// Whether the frame has to wait. If so, the reader keeps it.
    #[inline(always)]
    pub(super) fn pauses_at(&mut self, head: &Head) -> bool {
        let may_end_exposure = P::DIRECT && matches!(head.header().kind, frame::DONE | frame::WITHDRAW);
        let pauses = may_end_exposure && self.link.direct().is_some() && !self.is_ready_for(head);
        if pauses {
            self.peer.session.reader.pause(head);
        }
        pauses
    }

    #[inline(never)]
    fn is_ready_for(&mut self, head: &Head) -> bool {
        let header = head.header();
        let wire_id = header.first.get();
        let id = if header.kind == frame::DONE { self.named(wire_id) } else { self.withdrawn(wire_id) };
        match (id.map(|id| self.inbox.ops[id].body().path), self.link.direct()) {
            (Some(Path::Registered(Packed(exposure))), Some(device)) => device.prepare_to_conceal(exposure),
            _ => true,
        }
    }

    /// Handles the frame that the reader paused at, if it can be, and says whether it could.
    pub(super) fn go_on(&mut self, head: &Head) -> Result<bool, Fault> {
        if !self.is_ready_for(head) {
            return Ok(false);
        }
        self.peer.session.reader.unpause();
        self.handle_frame(head).map(|()| true)
    }
}
