//! Ending one operation at once, whatever its peer is doing.
//!
//! A spare record takes over the report. The operation's own goes on with no name and none of the caller's memory, for
//! as long as the link needs it.
#![allow(unsafe_code)]

use ringfab_core::Fault;

use super::Engine;
use crate::buffer::Buffer;
use crate::engine::op::{
    Action, Arrival, Body, Clearance, Mode, Op, OpId, Path, PeerId, Posting, Receive, Request, Role, Stage,
};
use crate::{Flags, Platform, Receiver, Segment};

/// Gives an operation, which is named by a number, memory of this length to go on with.
type StandIn<'a> = &'a mut dyn FnMut(u64, usize) -> Option<Buffer>;

/// Returns the posting as it was, and leaves one that nobody hears of.
fn take_posting(posting: &mut Posting) -> Posting {
    core::mem::replace(posting, Posting::new(posting.context, None, posting.flags))
}

impl<P: Platform> Engine<P> {
    /// Whether an operation with this context has yet to end.
    pub fn is_pending(&mut self, receiver: Receiver, context: u64) -> bool {
        self.find_pending(receiver, context).is_some()
    }

    fn find_pending(&mut self, receiver: Receiver, context: u64) -> Option<OpId> {
        let (endpoint, queue) = self.receiver(receiver)?;
        self.ops.find(context, |op: &Op| match &op.role {
            Role::Receive(it) => {
                it.filter.wanted.queue == queue && it.mode != Mode::Abandoned && !it.is_multi::<P::Storage>()
            }
            Role::Request(it) => endpoint.is_some() && it.posting.endpoint == endpoint,
            _ => false,
        })
    }

    /// Whether the operation that was given a stand-in under this number still uses it.
    pub fn uses_stand_in(&self, number: u64) -> bool {
        self.ops.named(number).is_some()
    }

    /// Ends the operation with this context as [`Fault::TimedOut`], if it has yet to end. Its memory is then the
    /// caller's again. The tables must be ones that grow.
    ///
    /// A send is withdrawn unless its last frame has begun, and the message of a receive goes to a later one. What
    /// cannot be stopped goes on in memory from `stand_in`, which is told a number and a length. The link is dropped if
    /// there is none, or if a device is using the caller's memory.
    ///
    /// # Safety
    /// What `stand_in` returns has that length, and is lent as for [`Engine::receive`] for as long as
    /// [`Engine::uses_stand_in`] says so.
    pub unsafe fn expire(
        &mut self,
        receiver: Receiver,
        context: u64,
        mut stand_in: impl FnMut(u64, usize) -> Option<Segment>,
    ) {
        let Some(id) = self.find_pending(receiver, context) else { return };
        // SAFETY: the caller's promise.
        let stand_in = &mut |number, len| unsafe { Buffer::new(&[stand_in(number, len)?]) }.ok();
        match self.ops[id].stage {
            Stage::Posted => self.matcher.retire(&mut self.ops, id, Some(Fault::TimedOut)),
            Stage::Queued => self.withdraw(id, Fault::TimedOut),
            Stage::Deferred => {
                self.ops[id].fault = Some(Fault::TimedOut);
                self.drop_deferred(id, true);
            }
            _ => self.expire_on_link(id, stand_in),
        }
        self.settle();
    }

    fn expire_on_link(&mut self, id: OpId, stand_in: StandIn<'_>) {
        let message = if let Role::Receive(receive) = &self.ops[id].role { receive.message } else { None };
        let Some(peer) = self.ops[message.unwrap_or(id)].peer else { return };
        let Some(link) = self.directory.peer(peer).session().map(|session| session.link) else { return };
        let is_free = self.ops.reserve_for_caller()
            && match message {
                Some(message) => self.expire_receive(id, message, peer, stand_in),
                None => self.expire_request(id, peer, stand_in),
            };
        if is_free { self.kick(peer, Flags::INJECT) } else { self.drop_link(link, Fault::Unreachable) }
    }

    /// One must be reserved.
    fn report_in_spare(&mut self, role: Role) {
        let spare = self.ops.take(role, None);
        self.ops.end(spare, Some(Fault::TimedOut));
    }

    /// `false` if the link must go before the memory is free.
    fn expire_request(&mut self, id: OpId, peer: PeerId, stand_in: StandIn<'_>) -> bool {
        self.timers.stop(&mut self.ops, id);
        let request = self.ops[id].request_mut();
        let mut action = request.action;
        if let Action::OneSided { extension, operands, .. } = &mut action {
            (*extension, *operands) = (None, None);
        }
        let (posting, body) = (take_posting(&mut request.posting), Body::new(Buffer::EMPTY, 0, None));
        let spare = Request { posting, action, body, is_in_flight: false, is_owed: false, ..*request };
        self.report_in_spare(Role::Request(spare));

        let (number, stage) = (self.ops.wire_id(id), self.ops[id].stage);
        let Some(open) = self.directory.peer_mut(peer).open_mut() else { return false };
        let in_frame = open.session.writer.body().filter(|carried| carried.op == id).map(|carried| carried.left);
        let request = self.ops[id].request_mut();
        let (is_send, body) = (request.one_sided().is_none(), &mut request.body);
        if matches!(body.path, Path::Registered(_) | Path::Moving) {
            return false;
        }
        match in_frame.filter(|_| body.copy().is_none()) {
            // The peer will take this frame for the whole, so it must be true.
            Some(left) if body.done() + left == body.len => {
                let Some(mut rest) = stand_in(number, left as usize) else { return false };
                body.buffer.gather(body.done() as usize, rest.piece_mut(0, usize::MAX));
                (body.buffer, body.len) = (rest, left);
                body.rewind();
            }
            _ => {
                body.buffer.give_back();
                if is_send && body.copy().is_none() && stage != Stage::Unacknowledged {
                    // With a fault, the transmitter fills up the frame and then withdraws the message.
                    request.clearance = Clearance::Final;
                    self.ops[id].fault = Some(Fault::TimedOut);
                    if in_frame.is_none() {
                        open.session.pending.enter(&mut self.ops, id, Stage::Replying);
                    }
                }
            }
        }
        true
    }

    /// `false` if the link must go before the memory is free.
    fn expire_receive(&mut self, receive: OpId, id: OpId, peer: PeerId, stand_in: StandIn<'_>) -> bool {
        let message = self.ops[id].message_mut();
        if message.arrival == Arrival::Eager || message.is_provisional {
            // So that the receive does not wait again.
            message.receive = None;
            // It starts again only once, or deadlines that are shorter than its transfer would starve it.
            message.is_retractable = false;
            if self.retract(peer, id) {
                self.ops[receive].receive_mut().message = None;
                self.ops.end(receive, Some(Fault::TimedOut));
                return true;
            }
        }
        let taker = self.ops[receive].receive_mut();
        let spare = Receive { posting: take_posting(&mut taker.posting), message: None, ..*taker };
        (taker.is_shared, taker.buffer) = (false, Buffer::EMPTY);
        self.report_in_spare(Role::Receive(spare));
        self.charge_to_budget(receive, None);
        self.matcher.take_back_in_turn(&mut self.ops, receive, id);

        let (number, body) = (self.ops.wire_id(id), self.ops[id].body());
        let room = (body.path == Path::Frames).then(|| stand_in(number, body.stored_len() as usize));
        let Some(mut room) = room.flatten() else { return false };
        room.copy_from(&body.buffer, body.done() as usize);
        body.buffer = room;
        true
    }
}
