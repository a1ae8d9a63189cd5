//! The frames with which a peer answers our operations.

use ringfab_core::Fault;

use super::Receiver;
use crate::engine::has_write_runs;
use crate::engine::op::{Action, Arrival, Clearance, Form, OneSided, Op, OpId, Packed, Path, Request, Role, Stage};
use crate::wire::frame::{self, Head, Header};
use crate::wire::{STATUS_RESEND, fault_of};
use crate::{Flags, Platform, Storage};

fn is_retracted(op: &Op) -> bool {
    matches!(&op.role, Role::Message(message) if message.arrival == Arrival::Retracted)
}

impl<P: Platform> Receiver<'_, P> {
    /// The request or message that the peer may name so.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(super) fn named(&mut self, wire_id: u64) -> Option<OpId> {
        let ops = &mut *self.inbox.ops;
        let id = ops.named(wire_id)?;
        let id = match &ops[id].role {
            Role::Receive(receive) => receive.message?,
            Role::Request(_) | Role::Message(_) => id,
            _ => return None,
        };
        let is_waiting =
            matches!(ops[id].stage, Stage::Awaiting | Stage::Unacknowledged) || (Self::GROWS && is_retracted(&ops[id]));
        (is_waiting && ops[id].peer == Some(self.id) && !(P::DIRECT && matches!(ops[id].body().path, Path::Moving)))
            .then_some(id)
    }

    /// One for a send that we no longer have crossed our withdrawal, and is ignored.
    pub(super) fn handle_clear_to_send(&mut self, head: &Head) -> Result<(), Fault> {
        let (header, wanted) = (head.header(), head.word(0));
        let Some(id) = self.named(header.first.get()) else { return Ok(()) };
        let (ops, pending) = (&mut *self.inbox.ops, &mut self.peer.session.pending);
        let is_awaited = ops[id].stage == Stage::Awaiting;
        let request = match &mut ops[id].role {
            Role::Request(it) if is_awaited && it.one_sided().is_none() && wanted <= it.body.len => it,
            _ => return Err(Fault::Protocol),
        };
        // Without the feature, only data frames can be acknowledged.
        let needs_frames = request.wants_ack() && !self.peer.session.terms.acknowledges_done();
        let body = &mut request.body;
        (body.len, body.remote_id) = (wanted, header.second.get());
        if P::DIRECT && header.has(frame::DIRECT) && !needs_frames {
            body.path = Path::Offered(Packed(head.exposure(1)));
        }
        if Self::GROWS && header.has(frame::PROVISIONAL) {
            let request = ops[id].request_mut();
            // A send from a copy lets go of that as soon as it has left.
            let may_start_again = request.body.path == Path::Frames && !request.posting.flags.contains(Flags::INJECT);
            request.clearance = may_start_again.then_some(Clearance::Provisional).ok_or(Fault::Protocol)?;
        }
        if !<P::Storage as Storage>::PLAIN {
            self.timers.stop(ops, id);
        }
        if wanted == 0 {
            pending.end(ops, id, None)
        } else {
            pending.enter(ops, id, Stage::Streaming)
        }
        Ok(())
    }

    pub(super) fn handle_data(&mut self, header: &Header) -> Result<(), Fault> {
        let (id, len) = (self.named(header.first.get()).ok_or(Fault::Protocol)?, header.len.get().into());
        let op = &mut self.inbox.ops[id];
        let takes_data = !matches!(&op.role, Role::Request(it) if !it.one_sided().is_some_and(OneSided::returns_data));
        if !takes_data || (!(Self::GROWS && is_retracted(op)) && len > op.body().stored_len() - op.body().done()) {
            return Err(Fault::Protocol);
        }
        self.expect_body(id, len, header.has(frame::WANTS_ACK));
        Ok(())
    }

    /// The request that an answer is for. It must bring all that was asked for.
    #[inline(always)]
    pub(super) fn answered(&mut self, header: &Header) -> Result<OpId, Fault> {
        let id = self.named(header.first.get()).ok_or(Fault::Protocol)?;
        let op = &self.inbox.ops[id];
        let fits =
            |it: &Request| it.form() == Form::Brief && it.body.done() == 0 && it.body.len == header.len.get().into();
        (op.stage == Stage::Awaiting && matches!(&op.role, Role::Request(it) if fits(it)))
            .then_some(id)
            .ok_or(Fault::Protocol)
    }

    pub(super) fn handle_answer(&mut self, header: &Header) -> Result<(), Fault> {
        let id = self.answered(header)?;
        if let Action::OneSided { form, .. } = &mut self.inbox.ops[id].request_mut().action {
            *form = Form::Answered;
        }
        self.expect_body(id, header.len.get().into(), false);
        Ok(())
    }

    pub(super) fn handle_done(&mut self, header: &Header) -> Result<(), Fault> {
        let (id, fault) = (self.named(header.first.get()).ok_or(Fault::Protocol)?, fault_of(header.count));
        let op = &mut self.inbox.ops[id];
        let is_direct = P::DIRECT && matches!(op.body().path, Path::Registered(_));
        let Role::Request(request) = &op.role else {
            if !is_direct || fault.is_some() {
                return Err(Fault::Protocol);
            }
            if header.has(frame::WANTS_ACK) {
                self.peer.session.flow.acknowledge();
            }
            self.complete_message(id);
            return Ok(());
        };
        let kind = request.one_sided().filter(|_| P::RMA || P::ATOMICS).ok_or(Fault::Protocol)?;
        if !(is_direct || fault.is_some() || (kind.returns_data() && request.body.done() == request.body.len)) {
            return Err(Fault::Protocol);
        }
        if is_direct && kind == OneSided::Write {
            self.peer.session.pending.write_runs.note_answer();
        }
        self.let_go(id);
        if header.count == STATUS_RESEND && kind == OneSided::Write && is_direct {
            self.inbox.ops[id].body().path = Path::Declined;
            if has_write_runs::<P>() {
                self.peer.backlog.put_back(self.inbox.ops, id);
            } else {
                self.peer.backlog.add(self.inbox.ops, id, true);
            }
        } else {
            self.inbox.ops.end(id, fault);
        }
        Ok(())
    }

    /// `end` is given each operation that the frame acknowledges.
    #[inline(always)]
    pub(super) fn handle_credit(&mut self, header: &Header, mut end: impl FnMut(&mut Self, OpId)) -> Result<(), Fault> {
        let session = &mut *self.peer.session;
        session.flow.receive_grant(
            header.first.get(),
            header.second.get(),
            if Self::GROWS { header.count } else { 0 },
        )?;
        if Self::GROWS {
            session.pending.set_fetch_share(header.lane);
            if header.has(frame::STALLED) {
                session.note_stall(true);
            }
        }
        for _ in 0..header.len.get() {
            let id = self.peer.session.pending.list(Stage::Unacknowledged).first().ok_or(Fault::Protocol)?;
            end(self, id);
        }
        Ok(())
    }

    /// One of our requests has succeeded.
    pub(super) fn end_request(&mut self, id: OpId) {
        self.peer.session.pending.end(self.inbox.ops, id, None);
    }

    /// The frame that is being written is finished first. It may come in place of a clear to send, and like that
    /// is ignored if it crossed our withdrawal.
    pub(super) fn handle_retraction(&mut self, wire_id: u64) -> Result<(), Fault> {
        let (ops, pending) = (&mut *self.inbox.ops, &mut self.peer.session.pending);
        let is_kept = |op: &Op| op.peer == Some(self.id) && op.fault.is_none() && matches!(op.role, Role::Request(_));
        let Some(id) = ops.named(wire_id).filter(|id| is_kept(&ops[*id])) else { return Ok(()) };
        let is_awaited = ops[id].stage == Stage::Awaiting;
        let request = ops[id].request_mut();
        let may_be_cleared =
            is_awaited && request.one_sided().is_none() && !request.posting.flags.contains(Flags::INJECT);
        if !(may_be_cleared || (request.clearance == Clearance::Provisional && request.is_in_flight)) {
            return Err(Fault::Protocol);
        }
        request.clearance = Clearance::Retracted;
        if ops[id].stage != Stage::Loose {
            pending.enter(ops, id, Stage::Replying);
        }
        Ok(())
    }

    pub(super) fn handle_resumption(&mut self, wire_id: u64) -> Result<(), Fault> {
        let (ops, pending) = (&mut *self.inbox.ops, &mut self.peer.session.pending);
        let id = self
            .inbox
            .matcher
            .find_announced(ops, self.id, wire_id, |op| op.stage == Stage::Awaiting && is_retracted(op));
        let id = id.ok_or(Fault::Protocol)?;
        pending.leave(ops, id);
        ops[id].message_mut().arrival = Arrival::Rendezvous;
        ops[id].body().rewind();
        self.inbox.matcher.resume(ops, id);
        Ok(())
    }

    /// The message that a withdrawal is about.
    #[inline(always)]
    pub(super) fn withdrawn(&mut self, wire_id: u64) -> Option<OpId> {
        let is_waiting = |op: &Op| {
            matches!(op.stage, Stage::Unexpected | Stage::Claimed | Stage::Replying | Stage::Awaiting)
                && matches!(op.message().arrival, Arrival::Rendezvous | Arrival::Retracted)
        };
        self.inbox.matcher.find_announced(self.inbox.ops, self.id, wire_id, is_waiting)
    }

    /// One for a message that we no longer have crossed our clear to send no bytes, and is ignored.
    pub(super) fn handle_withdrawal(&mut self, wire_id: u64) {
        if let Some(id) = self.withdrawn(wire_id) {
            self.let_go(id);
            if Self::GROWS {
                // The next message may be shorter, and its reader must not find this one's bytes behind it.
                let body = self.inbox.ops[id].body();
                body.buffer.zero(body.done() as usize);
            }
            self.inbox.matcher.withdraw(self.inbox.ops, id);
        }
    }
}
