//! Reading a link whose peer has a request waiting for a region.
//!
//! That request, and all that the peer starts after it, go to the spool and keep their order. Replies to our own requests
//! pass them, so whoever holds the region can go on using the peer.

use ringfab_core::Fault;
use ringfab_core::link::{Inbound, Link};

use super::Receiver;
use super::target::Deed;
use crate::Platform;
use crate::engine::op::Role;
use crate::wire::brief::Brief;
use crate::wire::frame::{self, Head, MAX_HEAD};

/// The head in its full form, if it is that of a read, a write or an atomic operation.
fn as_request(head: &Head) -> Option<Head> {
    match head.header().kind {
        frame::WRITE | frame::READ | frame::ATOMIC => Some(*head),
        frame::BRIEF_WRITE..=frame::BRIEF_ATOMIC => Some(Brief::in_full(head)),
        _ => None,
    }
}

/// The length and the key of each of a request's ranges.
fn ranges(request: &Head) -> impl Iterator<Item = (u64, u64)> {
    let (header, word) = (request.header(), |at| request.word(at));
    let first = usize::from(header.kind == frame::ATOMIC);
    (0..usize::from(header.count)).map(move |at| (word(first + 3 * at + 1), word(first + 3 * at + 2)))
}

fn body_len(head: &Head) -> u64 {
    match as_request(head) {
        Some(request) => {
            let len = ranges(&request).fold(0, |sum, (len, _)| len.saturating_add(sum));
            Deed::of(&request.header(), request.word(0) as u16, len).body_len
        }
        None if matches!(head.header().kind, frame::MESSAGE | frame::DATA) => head.header().len.get().into(),
        None => 0,
    }
}

impl<P: Platform> Receiver<'_, P> {
    /// Whether a frame names a region that holds peers off.
    pub(super) fn must_wait(&mut self, head: &Head) -> bool {
        as_request(head).is_some_and(|request| ranges(&request).any(|(_, key)| self.regions.must_wait(key)))
    }

    pub(super) fn set_aside(&mut self, head: &Head) -> Result<(), Fault> {
        self.regions.spool.push(self.id, *head, body_len(head)).ok_or(Fault::NoResources)?;
        self.peer.session.reader.divert();
        Ok(())
    }

    fn is_reply(&mut self, head: &Head) -> bool {
        match head.header().kind {
            // Acknowledgements go by order.
            frame::DONE => !head.header().has(frame::WANTS_ACK),
            frame::CTS | frame::CREDIT | frame::ANSWER | frame::MAPPED | frame::RETRACT => true,
            frame::DATA => {
                let id = self.inbox.ops.named(head.header().first.get());
                id.is_some_and(|id| matches!(self.inbox.ops[id].role, Role::Request(_)))
            }
            _ => false,
        }
    }

    /// Reads some of one frame, and says whether there was anything.
    #[cold]
    pub(super) fn read_aside(&mut self) -> Result<bool, Fault> {
        if let Some(head) = self.peer.session.reader.paused_at() {
            return self.go_on(&head);
        }
        self.peer.session.reader.undivert();
        let outcome = self.take_piece();
        self.peer.session.reader.divert();
        outcome
    }

    fn take_piece(&mut self) -> Result<bool, Fault> {
        if let Some(carried) = self.peer.session.reader.body() {
            // The link fails again once what came before the failure has been served.
            return Ok(matches!(self.read_body(carried), Ok(1..)));
        }
        if !self.regions.spool.has_room(self.limits) {
            return Ok(false);
        }
        if let left @ 1.. = self.regions.spool.left(self.id) {
            let mut piece = Head::EMPTY;
            let count = self.link.input().copy_to(&mut piece.bytes[..left.min(MAX_HEAD as u64) as usize]);
            if count > 0 {
                self.link.consume(count);
                piece.len = count as u8;
                self.regions.spool.push(self.id, piece, left - count as u64).ok_or(Fault::NoResources)?;
            }
            return Ok(count > 0);
        }
        let mut whole = None;
        let has_read = self.peer.session.reader.read_head(self.link, &mut whole)?;
        match &whole {
            Some(head) if self.is_reply(head) => self.handle_frame(head)?,
            Some(head) => self.set_aside(head)?,
            None => {}
        }
        Ok(has_read)
    }

    /// Handles the first frame that was set aside, unless it must go on waiting, and says whether there may be more.
    pub(in crate::engine) fn replay_frame(&mut self) -> Result<bool, Fault> {
        if self.peer.session.reader.paused_at().is_some() {
            return Ok(false);
        }
        let Some(head) = self.regions.spool.first(self.id) else {
            self.peer.session.reader.undivert();
            return Ok(false);
        };
        if self.must_wait(&head) {
            return Ok(false);
        }
        self.regions.spool.pop(self.id);
        let reply = self.peer.session.reader.suspend_body();
        let outcome = self.handle_frame(&head);
        while outcome.is_ok()
            && let Some(carried) = self.peer.session.reader.body()
        {
            let Some(piece) = self.regions.spool.pop(self.id) else {
                // The rest of this body is next in the link, so no reply is under way.
                return Ok(true);
            };
            let bytes = Inbound::new(&piece.bytes[..usize::from(piece.len)]);
            self.inbox.ops[carried.op].body().absorb(self.inbox.budget.cells_mut(), bytes);
            self.peer.session.reader.note_headway();
            self.advance_body(carried.op, piece.len.into());
        }
        self.peer.session.reader.resume_body(reply);
        outcome.map(|()| true)
    }
}
