//! The frames with which a peer answers our operations.

use ringfab_core::Fault;
use ringfab_core::link::Link;

use super::op::{Kind, Marks, OpId, Stage};
use super::peer::PeerId;
use super::{LinkOf, State};
use crate::Platform;
use crate::wire::frame::{self, Head, Header};
use crate::wire::{STATUS_RESEND, fault_of};

impl<P: Platform> State<P> {
    /// A pull for a send that we no longer have crossed our withdrawal, and is ignored.
    pub(super) fn handle_pull(&mut self, peer: PeerId, head: &Head) -> Result<(), Fault> {
        let header = head.header();
        let Some(id) = self.op_named(peer, header.first.get()) else { return Ok(()) };
        let (op, wanted) = (&mut self.ops[id], head.word(0));
        if op.kind != Kind::Send || op.state != Stage::Awaiting || wanted > op.len {
            return Err(Fault::Protocol);
        }
        (op.len, op.remote) = (wanted, header.second.get());
        if P::DIRECT && header.has(frame::DIRECT) {
            op.exposure = head.exposure(1);
            op.marks |= Marks::DIRECT;
        }
        self.stop_clock(id);
        self.leave(id);
        if wanted == 0 {
            self.finish(id, None);
        } else {
            self.enter(id, Stage::Streaming);
        }
        Ok(())
    }

    pub(super) fn handle_data(&mut self, link: &mut LinkOf<P>, peer: PeerId, header: &Header) -> Result<(), Fault> {
        let id = self.op_named(peer, header.first.get()).ok_or(Fault::Protocol)?;
        let (op, len) = (&self.ops[id], header.len.get().into());
        if !matches!(op.kind, Kind::Receive | Kind::Read | Kind::Fetch) || len > op.stored_len() - op.done {
            return Err(Fault::Protocol);
        }
        self.expect_body(link, id, len, header.has(frame::WANTS_ACK));
        Ok(())
    }

    pub(super) fn handle_done(&mut self, link: &mut LinkOf<P>, peer: PeerId, header: &Header) -> Result<(), Fault> {
        let id = self.op_named(peer, header.first.get()).ok_or(Fault::Protocol)?;
        let (op, fault) = (&self.ops[id], fault_of(header.count));
        let is_exposed = op.marks.contains(Marks::EXPOSED);
        let is_in_order = match op.kind {
            Kind::Receive => is_exposed && fault.is_none(),
            Kind::Read | Kind::Fetch => is_exposed || fault.is_some() || op.done == op.len,
            Kind::Write | Kind::Atomic => is_exposed || fault.is_some(),
            _ => false,
        };
        if !is_in_order {
            return Err(Fault::Protocol);
        }
        let is_resent = header.count == STATUS_RESEND && op.kind == Kind::Write && is_exposed;
        self.conceal(link, id);
        self.leave(id);
        if is_resent {
            self.land(id);
            self.ops[id].marks = (self.ops[id].marks - Marks::ANNOUNCED) | Marks::FRAMED;
            self.enter_first(id, Stage::Queued);
        } else {
            self.finish(id, fault);
        }
        Ok(())
    }

    pub(super) fn handle_credit(&mut self, peer: PeerId, header: &Header) -> Result<(), Fault> {
        let flow = &mut self.peers[peer].flow;
        let add = |have: u32, more: u64| u32::try_from(more).ok().and_then(|more| have.checked_add(more));
        flow.send_slots = add(flow.send_slots, header.first.get()).ok_or(Fault::Protocol)?;
        flow.send_cells = add(flow.send_cells, header.second.get()).ok_or(Fault::Protocol)?;
        for _ in 0..header.len.get() {
            let id = self.peers[peer].first(Stage::Unacknowledged).ok_or(Fault::Protocol)?;
            self.leave(id);
            self.finish(id, None);
        }
        Ok(())
    }

    /// A withdrawal for a message that we no longer have crossed our pull of no bytes, and is ignored.
    pub(super) fn handle_withdrawal(&mut self, link: &mut LinkOf<P>, peer: PeerId, wire_id: u64) {
        let (ops, peer) = (&*self.ops, &self.peers[peer]);
        let is_it = |id: &OpId| {
            let op = &ops[*id];
            matches!(op.kind, Kind::Message | Kind::Receive)
                && op.marks.contains(Marks::ANNOUNCED)
                && op.remote == wire_id
        };
        let message = peer.unexpected.iter(ops).filter(|id| ops[*id].fault.is_none()).find(is_it);
        let matched = |stage: Stage| peer.lists[stage as usize].iter(ops).find(is_it);
        if let Some(message) = message {
            self.lose_message(message, Fault::Canceled);
        } else if let Some(receive) = matched(Stage::Replying).or_else(|| matched(Stage::Awaiting)) {
            self.conceal(link, receive);
            self.restore_receive(receive);
        }
    }

    /// The payload of an unexpected message will never come. Whoever claimed it is told.
    pub(super) fn lose_message(&mut self, id: OpId, fault: Fault) {
        if self.ops[id].state == Stage::Claimed {
            self.ops[id].fault = Some(fault);
        } else {
            self.remove_unexpected(id);
            self.free_op(id);
        }
    }

    pub(super) fn conceal(&mut self, link: &mut LinkOf<P>, id: OpId) {
        let op = &mut self.ops[id];
        if P::DIRECT
            && op.marks.contains(Marks::EXPOSED)
            && let Some(device) = link.direct()
        {
            op.marks -= Marks::EXPOSED;
            device.conceal(op.exposure);
        }
    }
}
