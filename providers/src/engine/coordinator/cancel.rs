//! Taking back operations: on request, or when their time is up.

use ringfab_core::Fault;

use super::Engine;
use crate::engine::budget::Account;
use crate::engine::op::{Clearance, Message, Mode, OneSided, Op, OpId, Path, Receive, Request, Role, Stage};
use crate::{EndpointId, Flags, Platform, Receiver};

/// A receive with no message, deferred work, a request that has not left, or a send that the peer has not matched.
fn can_be_canceled(op: &Op) -> bool {
    matches!(op.stage, Stage::Posted | Stage::Deferred | Stage::Queued) || is_unmatched_send(op)
}

/// Whether it is one of a lane's own `receives`, or else of its other operations, and has been lent a buffer.
fn holds_buffer_of(op: &Op, lane: EndpointId, receives: bool) -> bool {
    let (is_meant, posting) = match &op.role {
        Role::Receive(it) => (receives && !it.is_shared && it.mode != Mode::Abandoned, it.posting),
        Role::Request(it) => {
            // An inject has been promised to leave.
            let holds_buffer =
                it.one_sided().is_some_and(OneSided::returns_data) || !it.posting.flags.contains(Flags::INJECT);
            (!receives && holds_buffer, it.posting)
        }
        _ => return false,
    };
    is_meant && posting.endpoint == Some(lane)
}

/// Whether a request can end without its buffer: its bytes have left for good, are in a copy, or are to come in frames.
fn can_do_without_buffer(request: &Request, stage: Stage) -> bool {
    let is_answered = stage == Stage::Awaiting && request.one_sided().is_some_and(OneSided::returns_data);
    let has_left = stage == Stage::Unacknowledged && request.clearance == Clearance::Final;
    (is_answered || has_left || request.body.copy().is_some()) && request.body.path == Path::Frames
}

pub(super) fn is_unmatched_send(op: &Op) -> bool {
    let is_send = matches!(&op.role, Role::Request(it) if it.one_sided().is_none() && it.body.path == Path::Frames);
    is_send && op.stage == Stage::Awaiting
}

impl<P: Platform> Engine<P> {
    /// Ends one operation with this context as [`Fault::Canceled`], and says whether there was one
    /// that could be: a receive with no message yet, deferred work, a request that has not left, or
    /// a rendezvous send that has not been matched.
    pub fn cancel(&mut self, receiver: Receiver, context: u64) -> bool {
        let Some((endpoint, queue)) = self.receiver(receiver) else { return false };
        let found = self.ops.find(context, |op| match &op.role {
            Role::Receive(it) if op.stage == Stage::Posted => it.filter.wanted.queue == queue,
            Role::Receive(Receive { posting, .. }) | Role::Request(Request { posting, .. }) => {
                endpoint.is_some() && posting.endpoint == endpoint && can_be_canceled(op)
            }
            _ => false,
        });
        found.map(|id| self.cancel_op(id)).is_some()
    }

    /// Cancels those of a lane's `receives`, or else of its other operations, that can be, and says
    /// whether none is left that holds a buffer. Receives of a shared queue stay.
    pub fn cancel_all(&mut self, lane: EndpointId, receives: bool) -> bool {
        let mut is_clear = true;
        for id in self.ops.ids() {
            match &self.ops[id] {
                op if !holds_buffer_of(op, lane, receives) => {}
                op if can_be_canceled(op) => {
                    self.cancel_op(id);
                    // A multi-receive buffer stays lent while a message is arriving in it.
                    is_clear &= !(receives && holds_buffer_of(&self.ops[id], lane, receives));
                }
                _ => is_clear = false,
            }
        }
        is_clear
    }

    /// As [`cancel_all`](Self::cancel_all), but a request that can go on without its buffer does, and is never
    /// reported. `None` once all the buffers are free; else a number that changes as their transfers make headway.
    /// With `drops_links`, the links of those transfers fail, and so does all else that uses them.
    pub fn release_all(&mut self, lane: EndpointId, receives: bool, drops_links: bool) -> Option<u64> {
        let mut left = 0_u64;
        for id in self.ops.ids() {
            let op = &self.ops[id];
            let holder = if let Role::Message(message) = &op.role { message.receive } else { Some(id) };
            let is_held = holder.is_some_and(|holder| holds_buffer_of(&self.ops[holder], lane, receives));
            let (Some(peer), true) = (op.peer, is_held && !can_be_canceled(op)) else { continue };
            self.copy_if_short(id);
            let op = &self.ops[id];
            match &op.role {
                Role::Request(request) if can_do_without_buffer(request, op.stage) => {
                    self.ops[id].body().buffer.give_back();
                    self.ops[id].forget_endpoint();
                }
                Role::Request(Request { body, .. }) | Role::Message(Message { body, .. }) => {
                    left = left.wrapping_add(body.len.saturating_sub(body.done())).wrapping_add(1);
                    if drops_links && let Some(session) = self.directory.peer(peer).session() {
                        self.drop_link(session.link, Fault::Unreachable);
                    }
                }
                _ => {}
            }
        }
        (!self.cancel_all(lane, receives)).then_some(left)
    }

    /// Copies the payload of a short send or write that a full link has left half done.
    fn copy_if_short(&mut self, id: OpId) {
        let op = &mut self.ops[id];
        if let Role::Request(request) = &mut op.role
            && !can_do_without_buffer(request, op.stage)
            && matches!(request.one_sided(), None | Some(OneSided::Write))
            && (request.clearance, request.body.path) == (Clearance::Final, Path::Frames)
            && request.body.len <= self.limits.eager_bytes as u64
            && let Some(copy) = self.budget.take(Account::Copies, request.body.len.max(1) as usize, false)
        {
            request.body.send_from_copy(self.budget.cells_mut(), copy);
        }
    }

    /// Cancels every receive that has no message yet, shared ones too.
    pub fn cancel_every_receive(&mut self) {
        for id in self.ops.ids() {
            if self.ops[id].stage == Stage::Posted {
                self.cancel_op(id);
            }
        }
    }

    fn cancel_op(&mut self, id: OpId) {
        match self.ops[id].stage {
            Stage::Posted => self.matcher.retire(&mut self.ops, id, Some(Fault::Canceled)),
            Stage::Deferred if P::DEFERRED => self.drop_deferred(id, true),
            _ => self.withdraw(id, Fault::Canceled),
        }
        self.settle();
    }

    /// The request ends now, whatever the peer is doing; the peer learns of it in stream order.
    pub(super) fn withdraw(&mut self, id: OpId, fault: Fault) {
        let Some(peer) = self.ops[id].peer else { return };
        let (ops, record) = (&mut self.ops, self.directory.peer_mut(peer));
        if !Self::PLAIN {
            self.timers.stop(ops, id);
        }
        if ops[id].stage == Stage::Queued {
            record.backlog.remove(ops, id);
            ops.end(id, Some(fault));
        } else if let Some(open) = record.open_mut() {
            let wire_id = ops.wire_id(id);
            let carrier = ops.post(Role::Withdrawal(wire_id)).inspect(|_| open.session.pending.end(ops, id, None));
            ops[id].fault = Some(fault);
            open.session.pending.enter(ops, carrier.unwrap_or(id), Stage::Replying);
        }
        self.kick(peer, Flags::INJECT);
    }
}
