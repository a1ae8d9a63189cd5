//! The fast path of receiving: a receive with one buffer, and a short message that fits it.
//!
//! Whatever these functions decline, they leave unchanged for the general path.

use ringfab_core::link::{Inbound, Link};
use ringfab_core::{Addr, Completion, CompletionFlags};

use super::completion::{message_kind, queue_for};
use super::matching::Envelope;
use super::op::{Kind, Marks, Op, OpId};
use super::peer::{PeerId, Phase};
use super::{LinkOf, State};
use crate::buffer::Buffer;
use crate::limits::cells_for;
use crate::wire::frame::{self, HEADER, Header};
use crate::{CompletionSink, Counted, CounterSink, Flags, Operation, Platform};

impl<P: Platform> State<P> {
    /// Posts a receive for which no message can be waiting.
    #[inline(always)]
    pub(super) fn post_at_once(&mut self, number: u32, operation: &Operation, lend: impl FnOnce(&mut Buffer)) -> bool {
        let Operation { context, peer: address, flags, .. } = *operation;
        let Some(endpoint) = self.endpoints.get(number) else { return false };
        let is_tagged = flags.contains(Flags::TAGGED);
        let has_lost_connection = |id: PeerId| self.peers[id].phase == Phase::Idle;
        if flags.intersects(Flags::MULTI_RECEIVE | Flags::FAIL)
            || self.own_ops >= self.limits.operations
            || (address != Addr::ANY && !self.has_address(endpoint, address))
            || (P::CONNECTIONS && endpoint.connection.get().is_some_and(has_lost_connection))
        {
            return false;
        }
        let half = &mut self.match_queues[endpoint.queue].halves[usize::from(is_tagged)];
        let ops = &mut *self.ops;
        let Some((id, op)) = self.free_ops.first(ops).filter(|_| half.unexpected.is_empty()) else {
            return false;
        };
        self.free_ops.take(op);
        self.own_ops += 1;
        self.serial += 1;
        let sharing = if endpoint.shares_queue { Marks::SHARED } else { Marks::empty() };
        let (tag, ignore) = if is_tagged { (operation.tag, operation.ignore) } else { (0, 0) };
        // A free record holds nothing, and a match sets the other fields before they are read.
        (op.kind, op.marks, op.fault) = (Kind::Receive, Marks::OWN | Marks::RESTORABLE | Marks::PLAIN | sharing, None);
        (op.context, op.tag, op.ignore, op.address, op.order) = (context, tag, ignore, address, self.serial);
        (op.endpoint, op.queue, op.flags) = (number, endpoint.queue, flags - Flags::HAS_DATA);
        (op.data, op.sender) = (0, Addr::ANY);
        lend(&mut op.buffer);
        half.post(ops, id, ignore);
        true
    }

    /// Delivers messages that are all at hand to their receives. It starts no further run of input
    /// after `most`, and says how many, and whether that was all there is to do for now.
    #[inline(always)]
    pub(super) fn deliver_run(&mut self, link: &mut LinkOf<P>, from: PeerId, most: u32) -> (u32, bool) {
        let (ops, peer) = (&mut *self.ops, &mut self.peers[from]);
        let (endpoint, sender) = (&self.endpoints[peer.endpoint], peer.address);
        let Some(binding) = endpoint.bindings.receive else { return (0, false) };
        let queue = &mut self.queues[binding.queue.0];
        if !queue.held.is_empty() || (endpoint.flags_unknown_senders && sender.index().is_none()) {
            return (0, false);
        }
        let halves = &mut self.match_queues[endpoint.queue].halves;
        let (mut count, mut bytes, mut unreported) = (0, 0, None);
        let mut input = link.input();
        let mut run_len = input.len();
        while let Some(header) = input.first::<HEADER>() {
            let header: Header = zerocopy::transmute!(header);
            let (len, is_tagged) = (header.len.get() as usize, header.has(frame::TAGGED));
            let (payload, cells) = (input.split(HEADER).1, cells_for(len));
            if header.kind != frame::MESSAGE || header.lane != 0 || payload.len() < len || !peer.flow.can_charge(cells)
            {
                break;
            }
            let tag = if is_tagged { header.first.get() } else { 0 };
            let posted = &mut halves[usize::from(is_tagged)].posted;
            let Some(id) =
                posted.find(ops, &mut self.posted, Envelope { queue: endpoint.queue, is_tagged, tag, sender })
            else {
                break;
            };
            let op: &mut Op = &mut ops[id];
            // Asked first: the start of a multi-receive buffer may be the user's again.
            if !op.marks.contains(Marks::PLAIN) {
                break;
            }
            let Some(room) = op.buffer.start_mut(len) else { break };
            payload.copy_to(room);
            if queue_for(Some(binding), op.flags, false).is_some() {
                let has_data =
                    if header.has(frame::HAS_DATA) { CompletionFlags::HAS_DATA } else { CompletionFlags::empty() };
                let mut entry =
                    Completion::new(op.context, CompletionFlags::RECEIVE | message_kind(op.flags) | has_data);
                (entry.len, entry.tag, entry.data, entry.source) = (len, tag, header.second.get(), sender);
                if !queue.sink.push(&entry) {
                    unreported = Some((id, entry, header.has(frame::WANTS_ACK)));
                    input = payload.split(len).1;
                    break;
                }
            }
            posted.remove(ops, &mut self.posted, id);
            self.free_ops.give_back(&mut ops[id], id);
            peer.flow.take_charge(cells);
            if header.has(frame::WANTS_ACK) {
                peer.flow.acknowledge(true);
            }
            (count, bytes, input) = (count + 1, bytes + len as u64, payload.split(len).1);
            if input.is_empty() {
                link.consume(core::mem::take(&mut run_len));
                input = if count < most { link.input() } else { Inbound::EMPTY };
                run_len = input.len();
            }
        }
        let (used, is_drained) = (run_len - input.len(), input.is_empty());
        if used > 0 {
            link.consume(used);
        }
        self.own_ops -= count;
        self.traffic[peer.transport as usize].count_received(count.into(), bytes);
        if let Some(counter) = endpoint.bindings.counters[Counted::Receive as usize].filter(|_| count > 0) {
            self.counters[counter.0].sink.add(count.into());
        }
        if let Some((id, entry, wants_ack)) = unreported {
            self.hold_delivery(from, id, &entry, wants_ack, binding.queue.0);
            return (count + 1, false);
        }
        (count, is_drained)
    }

    /// The message is in its buffer, so that receive has it, although the queue was full.
    #[cold]
    fn hold_delivery(&mut self, from: PeerId, id: OpId, entry: &Completion, wants_ack: bool, queue: u32) {
        let peer = &mut self.peers[from];
        peer.flow.take_charge(cells_for(entry.len));
        peer.flow.acknowledge(wants_ack);
        self.traffic[peer.transport as usize].count_received(1, entry.len as u64);
        let counter = self.endpoints[peer.endpoint].bindings.counters[Counted::Receive as usize];
        self.remove_posted(id);
        self.hold(id, entry, queue);
        if let Some(counter) = counter {
            self.count(counter.0, false);
        }
    }
}
