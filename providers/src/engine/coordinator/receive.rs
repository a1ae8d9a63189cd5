//! Posting receives, peeks and claims, and taking a message back from a receive.

use ringfab_core::{Addr, Completion, CompletionFlags, Fault};

use super::{Engine, decline};
use crate::buffer::Buffer;
use crate::config::MatchQueueId;
use crate::engine::budget::Credit;
use crate::engine::directory::{Endpoint, Life, is_reply_address};
use crate::engine::op::{Arrival, Body, Envelope, Message, Mode, OpId, Payer, PeerId, Receive, Role, Stage};
use crate::{EndpointId, Flags, Operation, Peek, Platform, PostError, Receiver, Storage};

impl<P: Platform> Engine<P> {
    /// Posts a plain receive for which no message can be waiting. `false` if nothing has changed.
    #[inline(always)]
    pub(super) fn receive_at_once(&mut self, id: EndpointId, operation: &Operation, into: Buffer) -> bool {
        let Some(endpoint) = self.directory.endpoints().get(id) else { return decline() };
        if operation.flags.intersects(Flags::MULTI_RECEIVE | Flags::FAIL)
            || endpoint.life != Life::Open
            || !self.directory.is_lasting_source(endpoint, operation.peer)
            || !self.ops.has_room()
        {
            return decline();
        }
        let receive =
            Receive { is_shared: endpoint.shares_queue, ..Receive::new(Some(id), endpoint.queue, operation, into) };
        self.matcher.post_at_once(&mut self.ops, receive) || decline()
    }

    /// The endpoint, if it is one, and the match queue.
    pub(super) fn receiver(&self, receiver: Receiver) -> Option<(Option<EndpointId>, MatchQueueId)> {
        match receiver {
            Receiver::Endpoint(id) => Some((Some(id), self.directory.endpoints().get(id)?.queue)),
            Receiver::Shared(_) if Self::PLAIN => None,
            Receiver::Shared(shared) => self.matcher.min_multi_receive(shared.0).map(|_| (None, shared.0)),
        }
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn new_receive(&self, receiver: Receiver, operation: &Operation, into: Buffer) -> Result<Receive, PostError> {
        let (id, queue) = self.receiver(receiver).ok_or(PostError::Closed)?;
        let mut receive = Receive::new(id, queue, operation, into);
        let endpoint = id.map(|id| &self.directory.endpoints()[id]);
        if let Some(endpoint) = endpoint {
            // A message can outlast the record of the stranger that sent it.
            let may_be_stray = || is_reply_address(operation.peer) && self.matcher.has_strays(&self.ops, queue);
            let source = self.directory.source(endpoint, operation.peer);
            receive.filter.wanted.sender =
                source.or_else(|error| may_be_stray().then_some(operation.peer).ok_or(error))?;
        }
        receive.is_shared = !Self::PLAIN && endpoint.is_none_or(|endpoint| endpoint.shares_queue);
        Ok(receive)
    }

    pub(super) fn prepare_receive(
        &mut self,
        receiver: Receiver,
        operation: &Operation,
        into: Buffer,
    ) -> Result<OpId, PostError> {
        let mut receive = self.new_receive(receiver, operation, into)?;
        if operation.flags.contains(Flags::MULTI_RECEIVE) {
            if Self::PLAIN {
                return Err(PostError::Unsupported);
            }
            into.contiguous().ok_or(PostError::TooManySegments)?;
            receive.mode = Mode::Multi { used: 0, arriving: 0 };
        }
        self.ops.post(Role::Receive(receive))
    }

    /// The endpoint of a receive that is not on a shared queue, and the sender that it wants.
    fn source_of(&self, id: OpId) -> Option<(&Endpoint, Addr)> {
        let receive = Some(self.ops[id].receive()).filter(|receive| !receive.is_shared)?;
        Some((&self.directory.endpoints()[receive.posting.endpoint?], receive.filter.wanted.sender))
    }

    #[inline(always)]
    fn only_sender(&self, id: OpId) -> Option<PeerId> {
        let (endpoint, sender) = self.source_of(id).filter(|(_, sender)| *sender != Addr::ANY)?;
        self.directory.only_sender(endpoint, sender)
    }

    /// Matches a prepared receive with what has arrived, or posts it, unless nothing can ever come.
    pub(super) fn launch_receive(&mut self, id: OpId) {
        if !Self::PLAIN && self.ops[id].receive().posting.flags.contains(Flags::FAIL) {
            return self.fail(id, Fault::Injected);
        }
        let only_from = if <P::Storage as Storage>::WALKS { None } else { self.only_sender(id) };
        self.matcher.post(&mut self.ops, id, only_from);
        if self.ops[id].stage == Stage::Posted {
            self.check_source(id);
        }
        self.clear_senders_now();
    }

    /// Ends a posted receive that nothing can ever match. A peer that has died is dialled, since it may be back.
    #[inline(never)]
    fn check_source(&mut self, id: OpId) {
        let Some((endpoint, sender)) = self.source_of(id) else { return };
        let is_shut = endpoint.life != Life::Open;
        let mut fault = if is_shut { Some(Fault::Closed) } else { self.directory.loss_of_source(endpoint, sender) };
        if !Self::MINIMAL && fault.is_none() && self.directory.has_died(endpoint, sender) {
            let (root, name) = (endpoint.root, self.directory.name_at(endpoint.vector, sender));
            match self.directory.known_peer(endpoint, sender).or_else(|| self.add_peer(root, name?).ok()) {
                Some(peer) if self.directory.peer(peer).is_idle() => self.dial(peer),
                peer => fault = peer.is_none().then_some(Fault::NoResources),
            }
        }
        if fault.is_some() {
            self.matcher.retire(&mut self.ops, id, fault);
        }
    }

    /// After a post the sender hears at once, because our caller may not come back for a while.
    pub(super) fn clear_senders_now(&mut self) {
        while let Some(peer) = self.clear_next_sender() {
            self.kick(peer, Flags::empty());
        }
        self.settle();
    }

    /// Looks for an unexpected message that suits `operation`. The answer is a completion: the
    /// message's length, tag, data and sender, or [`Fault::NoMessage`].
    ///
    /// # Errors
    /// As for a receive.
    pub fn peek(&mut self, receiver: Receiver, operation: &Operation, peek: Peek) -> Result<(), PostError> {
        if Self::PLAIN {
            return Err(PostError::Unsupported);
        }
        self.progress();
        let receive = Receive { mode: Mode::Look, ..self.new_receive(receiver, operation, Buffer::EMPTY)? };
        let id = self.ops.post(Role::Receive(receive))?;
        let only_from = self.only_sender(id);
        let found = self.matcher.find_unexpected(&mut self.ops, id, only_from);
        found.into_iter().for_each(|message| self.matcher.note_peek(&mut self.ops, id, message));
        match found {
            None => self.ops.end(id, Some(Fault::NoMessage)),
            Some(message) if peek == Peek::Discard => self.matcher.take(&mut self.ops, id, message),
            Some(message) => {
                if peek == Peek::Claim {
                    self.matcher.claim(&mut self.ops, message, operation.context);
                }
                let report = self.report_of_message(id, message, 0);
                self.report(id, &report);
            }
        }
        self.clear_senders_now();
        Ok(())
    }

    pub(super) fn claim_into(
        &mut self,
        receiver: Receiver,
        operation: &Operation,
        into: Option<Buffer>,
    ) -> Result<(), PostError> {
        if Self::PLAIN {
            return Err(PostError::Unsupported);
        }
        let operation = Operation { peer: Addr::ANY, ..*operation };
        let mode = if into.is_some() { Mode::Claim } else { Mode::Look };
        let receive = Receive { mode, ..self.new_receive(receiver, &operation, into.unwrap_or(Buffer::EMPTY))? };
        let message = self.matcher.find_claimed(&self.ops, receive.filter.wanted.queue, operation.context);
        let message = message.ok_or(PostError::NotClaimed)?;
        let id = self.ops.post(Role::Receive(receive))?;
        self.matcher.take(&mut self.ops, id, message);
        self.clear_senders_now();
        Ok(())
    }

    /// Gives up a receive for one message, and says whether there was one with this context. It ends
    /// as [`Fault::Canceled`], but if it has a message, only once that has gone to another receive.
    /// Such messages come before all others, by rising `rank`.
    pub fn abandon(&mut self, receiver: Receiver, context: u64, rank: u64) -> bool {
        let Some((_, queue)) = self.receiver(receiver) else { return false };
        let is_matched = |it: &Receive| it.message.is_some() && it.mode != Mode::Abandoned;
        let found = self.ops.find(
            context,
            |op| matches!(&op.role, Role::Receive(it) if it.filter.wanted.queue == queue && is_matched(it)),
        );
        let matched = found.and_then(|id| Some((id, self.ops[id].receive().message?)));
        let Some((id, message)) = matched.filter(|_| Self::GROWS) else { return self.cancel(receiver, context) };
        self.charge_to_budget(id, None);
        self.matcher.take_back(&mut self.ops, id, message, rank);
        true
    }

    /// Drops the message that an [abandoned](Self::abandon) receive with this context holds, and says whether there
    /// was one that is whole and that nobody has claimed.
    pub fn discard_abandoned(&mut self, receiver: Receiver, context: u64) -> bool {
        let Some((_, queue)) = self.receiver(receiver) else { return false };
        let is_holder = |it: &Receive| it.filter.wanted.queue == queue && it.mode == Mode::Abandoned;
        let holder = self.ops.find(context, |op| matches!(&op.role, Role::Receive(it) if is_holder(it)));
        let may_go = |id: &OpId| {
            let op = &self.ops[*id];
            op.stage == Stage::Unexpected && op.message().arrival == Arrival::Whole && op.message().holder == holder
        };
        let Some(id) = holder.and_then(|id| self.ops[id].receive().message).filter(may_go) else { return false };
        self.matcher.unlist(&mut self.ops, id);
        self.fail(id, Fault::Canceled);
        true
    }

    /// Takes a record off the caller's account: it must never keep the caller from receiving its message.
    pub(super) fn charge_to_budget(&mut self, id: OpId, peer: Option<PeerId>) {
        self.ops.charge_to(id, peer.map_or(Payer::Budget, Payer::Peer));
        self.budget.hold(Credit::RECORD);
        peer.into_iter().for_each(|peer| self.directory.peer_mut(peer).held_mut().records += 1);
    }

    pub(super) fn readmit(
        &mut self,
        receiver: Receiver,
        entry: &Completion,
        bytes: Buffer,
        rank: u64,
    ) -> Result<(), PostError> {
        if Self::PLAIN {
            return Err(PostError::Unsupported);
        }
        let is_tagged = entry.flags.contains(CompletionFlags::TAGGED);
        let holder = self.new_receive(receiver, &Operation::new(Addr::ANY, entry.context), bytes)?;
        // Which endpoint of a shared queue it came to is not known.
        let lane = holder.posting.endpoint.filter(|_| !holder.is_shared);
        let peer = lane.map(|lane| &self.directory.endpoints()[lane]).and_then(|endpoint| {
            self.directory
                .stranger(endpoint, entry.source)
                .or_else(|| self.directory.known_peer(endpoint, entry.source))
        });
        let peer = peer.filter(|peer| self.matcher.reserve_peer(*peer));
        let sender = peer.map_or(entry.source, |peer| self.directory.identity(peer).address);
        let envelope = Envelope { queue: holder.filter.wanted.queue, is_tagged, tag: entry.tag, sender };
        let data = entry.flags.contains(CompletionFlags::HAS_DATA).then_some(entry.data);
        let body = Body::new(bytes, entry.len as u64 + entry.overflow, None);
        let message = Message { is_counted: true, ..Message::new(envelope, lane, data, body) };
        self.ops.reserve_for_caller().then_some(()).ok_or(PostError::Busy)?;
        let holder = self.ops.take(Role::Receive(holder), None);
        if !self.ops.reserve() {
            self.ops.free(holder);
            return Err(PostError::Busy);
        }
        let message = self.ops.take(Role::Message(message), None);
        self.charge_to_budget(holder, None);
        self.charge_to_budget(message, peer);
        self.matcher.take_back(&mut self.ops, holder, message, rank);
        self.settle();
        Ok(())
    }
}
