//! Receives, and what happens when one meets a message.

use ringfab_core::link::Inbound;
use ringfab_core::{Addr, Fault};

use super::op::{Kind, Marks, Op, OpId, Stage};
use super::peer::{PeerId, Phase};
use super::{Engine, State};
use crate::buffer::Buffer;
use crate::limits::cells_for;
use crate::table::{Cursor, NIL};
use crate::wire::frame::{self, Header};
use crate::{EndpointKind, Flags, Operation, Peek, Platform, PostError, Receiver};

impl<P: Platform> Engine<P> {
    /// Looks for an unexpected message that suits `operation`. The answer is a completion: the
    /// message's length, tag, data and sender, or [`Fault::NoMessage`].
    ///
    /// # Errors
    /// As for a receive.
    pub fn peek(&mut self, receiver: Receiver, operation: &Operation, peek: Peek) -> Result<(), PostError> {
        self.progress();
        let state = &mut self.state;
        let id = state.prepare_receive(receiver, operation, Buffer::EMPTY)?;
        state.ops[id].marks |= Marks::LOOKS;
        state.ops[id].flags -= Flags::MULTI_RECEIVE;
        match state.find_unexpected(id) {
            None => state.finish(id, Some(Fault::NoMessage)),
            Some(message) if peek == Peek::Discard => self.take_unexpected(id, message),
            Some(message) => {
                if peek == Peek::Claim {
                    state.claim_unexpected(message, operation.context);
                }
                state.describe(id, message);
                state.finish(id, None);
            }
        }
        Ok(())
    }

    pub(super) fn claim_into(
        &mut self,
        receiver: Receiver,
        operation: &Operation,
        buffer: Option<Buffer>,
    ) -> Result<(), PostError> {
        let state = &mut self.state;
        let (_, queue) = state.receiver(receiver).ok_or(PostError::Closed)?;
        let claimed = state.match_queues[queue].claimed;
        let message = claimed.iter(&state.ops).find(|id| state.ops[*id].context == operation.context);
        let message = message.ok_or(PostError::NotClaimed)?;
        let operation = Operation { peer: Addr::ANY, flags: operation.flags - Flags::MULTI_RECEIVE, ..*operation };
        let id = state.prepare_receive(receiver, &operation, buffer.unwrap_or(Buffer::EMPTY))?;
        state.ops[id].marks.set(Marks::LOOKS, buffer.is_none());
        self.take_unexpected(id, message);
        Ok(())
    }

    /// Matches a prepared receive with what has arrived, or posts it.
    pub(super) fn launch_receive(&mut self, id: OpId) {
        let state = &mut self.state;
        state.ops[id].order = state.next_serial();
        if state.ops[id].flags.intersects(Flags::MULTI_RECEIVE | Flags::FAIL) {
            return self.launch_multi_receive(id);
        }
        let op = &mut state.ops[id];
        op.marks |= Marks::RESTORABLE;
        op.marks.set(Marks::PLAIN, op.completion_counter == NIL && !op.marks.contains(Marks::SKIPS_COUNTERS));
        match state.find_unexpected(id) {
            Some(message) => self.take_unexpected(id, message),
            None => state.post_or_fail(id),
        }
    }

    #[inline(never)]
    fn launch_multi_receive(&mut self, id: OpId) {
        if self.state.ops[id].flags.contains(Flags::FAIL) {
            return self.state.finish(id, Some(Fault::Injected));
        }
        self.state.add_posted(id);
        while self.state.ops[id].state == Stage::Posted {
            let Some(message) = self.state.find_unexpected(id) else {
                self.state.remove_posted(id);
                return self.state.post_or_fail(id);
            };
            if self.state.makes_way_for(id, message) {
                break;
            }
            self.take_unexpected(id, message);
        }
    }

    #[inline(never)]
    fn take_unexpected(&mut self, receive: OpId, message: OpId) {
        let (peer, is_announced) =
            (self.state.ops[message].peer, self.state.ops[message].marks.contains(Marks::ANNOUNCED));
        self.state.remove_unexpected(message);
        self.state.pair(receive, message);
        if is_announced && self.state.peers[peer].phase == Phase::Open {
            self.kick(peer, Flags::empty());
        }
    }
}

impl<P: Platform> State<P> {
    pub(super) fn prepare_receive(
        &mut self,
        receiver: Receiver,
        operation: &Operation,
        buffer: Buffer,
    ) -> Result<OpId, PostError> {
        let (endpoint, queue) = self.receiver(receiver).ok_or(PostError::Closed)?;
        let address =
            if operation.peer == Addr::ANY { Addr::ANY } else { self.wanted_sender(endpoint, operation.peer)? };
        if operation.flags.contains(Flags::MULTI_RECEIVE) && buffer.contiguous().is_none() {
            return Err(PostError::TooManySegments);
        }
        let is_shared = self.endpoints.get(endpoint).is_none_or(|endpoint| endpoint.shares_queue);
        let id = self.new_op(Kind::Receive)?;
        let op = &mut self.ops[id];
        (op.context, op.flags, op.buffer) = (operation.context, operation.flags - Flags::HAS_DATA, buffer);
        (op.endpoint, op.queue, op.address) = (endpoint, queue, address);
        if op.is_tagged() {
            (op.tag, op.ignore) = (operation.tag, operation.ignore);
        }
        op.marks.set(Marks::SHARED, is_shared);
        Ok(id)
    }

    /// The address that messages from `address` will carry.
    fn wanted_sender(&self, endpoint: u32, address: Addr) -> Result<Addr, PostError> {
        let Some(endpoint) = self.endpoints.get(endpoint) else { return Ok(address) };
        if endpoint.kind == EndpointKind::Connected {
            return Ok(Addr::ANY);
        }
        if self.name_at(endpoint.vector, address).is_some() {
            return Ok(address);
        }
        // A stranger that has gone may have left messages behind.
        let stranger = self.peer_at_reply_address(endpoint.root, address).map(|peer| &self.peers[peer]);
        stranger.filter(|peer| peer.phase != Phase::Free).map(|peer| peer.address).ok_or(PostError::UnknownAddress)
    }

    /// Posts a receive that nothing has matched, unless nothing ever can.
    #[inline]
    fn post_or_fail(&mut self, id: OpId) {
        self.add_posted(id);
        let op = &self.ops[id];
        let Some(endpoint) = self.endpoints.get(op.endpoint) else { return };
        let is_stranger = op.address != Addr::ANY && op.address.index().is_none();
        if (is_stranger || endpoint.connection != PeerId::NONE) && !endpoint.keeps_receives && !endpoint.shares_queue {
            let peer = self.known_peer(endpoint, op.address).map(|peer| &self.peers[peer]);
            if peer.is_none_or(|peer| peer.phase == Phase::Idle && !peer.is_datagram()) {
                self.fail_receive(id, Fault::Closed);
            }
        }
    }

    /// The record of a message whose header has come.
    pub(super) fn new_message(
        &mut self,
        peer: PeerId,
        endpoint: u32,
        header: &Header,
        len: u64,
    ) -> Result<OpId, Fault> {
        let id = self.new_op_for(peer, endpoint, Kind::Message)?;
        let op = &mut self.ops[id];
        op.flags.set(Flags::TAGGED, header.has(frame::TAGGED));
        op.flags.set(Flags::HAS_DATA, header.has(frame::HAS_DATA));
        op.tag = if op.is_tagged() { header.first.get() } else { 0 };
        (op.data, op.len, op.queue) = (header.second.get(), len, self.endpoints[endpoint].queue);
        Ok(id)
    }

    /// The posted receive that is to take a new message.
    pub(super) fn receive_for(&mut self, message: OpId) -> Option<OpId> {
        loop {
            let receive = self.find_posted(self.envelope(message))?;
            if !self.makes_way_for(receive, message) {
                return Some(receive);
            }
        }
    }

    /// Gives a new message cells for its payload, and keeps it for a later receive.
    pub(super) fn store_message(&mut self, id: OpId) -> Result<(), Fault> {
        let op = &mut self.ops[id];
        if !op.marks.contains(Marks::ANNOUNCED) {
            let count = cells_for(op.len as usize);
            let Some(cells) = self.cells.take(count) else {
                self.free_op(id);
                return Err(Fault::NoResources);
            };
            op.cells = cells;
            op.rewind();
            self.peers[op.peer].flow.cells.held += count;
        }
        self.add_unexpected(id);
        Ok(())
    }

    /// Releases a multi-receive buffer that is in use and too full for `message`.
    fn makes_way_for(&mut self, receive: OpId, message: OpId) -> bool {
        let op = &self.ops[receive];
        let is_too_full =
            op.is_multi_receive() && op.done > 0 && self.ops[message].len > op.buffer.len() as u64 - op.done;
        if is_too_full {
            self.retire_buffer(receive);
        }
        is_too_full
    }

    /// Takes a multi-receive buffer out of its queue. It is released after its last message.
    pub(super) fn retire_buffer(&mut self, id: OpId) {
        self.remove_posted(id);
        if self.ops[id].remote == 0 {
            self.finish(id, None);
        }
    }

    /// Ends a posted receive with an error.
    pub(super) fn fail_receive(&mut self, id: OpId, fault: Fault) {
        self.ops[id].fault = Some(fault);
        if self.ops[id].is_multi_receive() {
            self.retire_buffer(id);
        } else {
            self.remove_posted(id);
            self.finish(id, None);
        }
    }

    /// Tells a receive what its message is.
    fn describe(&mut self, receive: OpId, message: OpId) {
        let Op { tag, data, len, endpoint, flags, peer, .. } = self.ops[message];
        let op = &mut self.ops[receive];
        (op.tag, op.data, op.len, op.endpoint, op.sender) = (tag, data, len, endpoint, self.peers[peer].address);
        op.flags = (op.flags - Flags::TAGGED - Flags::HAS_DATA) | (flags & (Flags::TAGGED | Flags::HAS_DATA));
    }

    /// Makes a message's record the receive for its own part of a multi-receive buffer.
    fn carve(&mut self, parent: OpId, message: OpId) {
        let len = usize::try_from(self.ops[message].len).unwrap_or(usize::MAX);
        let whole = &mut self.ops[parent];
        let part = whole.buffer.part(whole.done as usize, len);
        whole.done += part.len() as u64;
        whole.remote += 1;
        let left = whole.buffer.len() - whole.done as usize;
        let Op { context, flags, marks, queue, .. } = *whole;
        let op = &mut self.ops[message];
        (op.buffer, op.context, op.parent) = (part, context, parent);
        op.flags |= flags & (Flags::COMPLETION | Flags::SILENT);
        op.marks |= marks & (Marks::SHARED | Marks::SKIPS_COUNTERS);
        self.ops[parent].endpoint = op.endpoint;
        if left < self.match_queues[queue].min_multi_receive.max(1) {
            self.retire_buffer(parent);
        }
    }

    /// Joins a loose message to its receive. The payload may be here, in part, or only announced.
    pub(super) fn pair(&mut self, receive: OpId, message: OpId) {
        let id = if self.ops[receive].is_multi_receive() {
            self.carve(receive, message);
            message
        } else {
            if self.ops[receive].state == Stage::Posted {
                self.remove_posted(receive);
            }
            receive
        };
        self.describe(id, message);
        let Op { peer, cells, done, len, remote, fault, marks, .. } = self.ops[message];
        let op = &mut self.ops[id];
        if cells != NIL {
            self.cells.walk(&mut Cursor::at_start(cells), done as usize, |offset, piece| {
                op.buffer.scatter(offset, Inbound::new(piece));
            });
        }
        (op.peer, op.done, op.remote) = (peer, done, remote);
        op.marks |= marks & Marks::ANNOUNCED;
        self.release_cells(message);
        self.ops[id].kind = Kind::Receive;
        if fault.is_some() || (done == len && !marks.contains(Marks::ANNOUNCED)) {
            self.finish(id, fault);
        } else if marks.contains(Marks::ANNOUNCED) {
            self.enter(id, Stage::Replying);
            self.schedule.touch(self.peers[peer].link);
        } else {
            self.enter(id, Stage::Awaiting);
            self.peers[peer].reader.op = id;
        }
        if id != message {
            self.free_op(message);
        }
    }

    /// The message that a receive had asked for was withdrawn: the receive waits again if it can.
    pub(super) fn restore_receive(&mut self, id: OpId) {
        self.leave(id);
        let op = &mut self.ops[id];
        if !op.marks.contains(Marks::RESTORABLE) {
            return self.finish(id, Some(Fault::Canceled));
        }
        op.marks -= Marks::ANNOUNCED;
        (op.peer, op.len, op.done) = (PeerId::NONE, 0, 0);
        match self.find_unexpected(id) {
            Some(message) => {
                self.remove_unexpected(message);
                self.pair(id, message);
            }
            None => self.restore_posted(id),
        }
    }
}
