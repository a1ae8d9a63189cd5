//! The fast path of receiving: a receive with one buffer, and a short message that fits it.
//!
//! Whatever these functions decline, they leave unchanged for the general path.

use core::hint::cold_path;

use ringfab_core::link::Link;
use ringfab_core::{Addr, Completion, CompletionFlags};

use super::completion::{message_kind, queue_for};
use super::matching::Envelope;
use super::op::{Kind, Marks, Op, OpId};
use super::peer::{PeerId, Phase};
use super::{LinkOf, State, decline};
use crate::buffer::Buffer;
use crate::limits::cells_for;
use crate::wire::frame::{self, HEADER, Header};
use crate::{CompletionSink, Counted, CounterSink, Flags, Operation, Platform};

/// What [`State::deliver_run`] came to.
pub(super) struct Delivered {
    pub(super) count: u32,
    /// No input is left for this turn.
    pub(super) is_drained: bool,
    /// Nor is anything else left to do for the peer.
    pub(super) is_settled: bool,
}

impl Delivered {
    const NONE: Self = Self { count: 0, is_drained: false, is_settled: false };
}

#[inline(always)]
fn received(header: &Header, flags: Flags) -> CompletionFlags {
    let has_data = if header.has(frame::HAS_DATA) { CompletionFlags::HAS_DATA } else { CompletionFlags::empty() };
    CompletionFlags::RECEIVE | message_kind(flags) | has_data
}

impl<P: Platform> State<P> {
    /// Posts a receive for which no message can be waiting.
    #[inline(always)]
    pub(super) fn post_at_once(&mut self, number: u32, operation: &Operation, lend: impl FnOnce(&mut Buffer)) -> bool {
        let Operation { context, peer: address, flags, .. } = *operation;
        let Some(endpoint) = self.endpoints.get(number) else { return decline() };
        let is_tagged = flags.contains(Flags::TAGGED);
        let has_lost_connection = |id: PeerId| self.peers[id].phase == Phase::Idle;
        if flags.intersects(Flags::MULTI_RECEIVE | Flags::FAIL)
            || self.own_ops >= self.limits.operations
            || (address != Addr::ANY && !self.has_address(endpoint, address))
            || (P::CONNECTIONS && endpoint.connection.get().is_some_and(has_lost_connection))
        {
            return decline();
        }
        let half = &mut self.match_queues[endpoint.queue].halves[usize::from(is_tagged)];
        let ops = &mut *self.ops;
        let Some((id, op)) = self.free_ops.first(ops).filter(|_| half.unexpected.is_empty()) else {
            return decline();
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
    /// after `most`.
    #[inline(never)]
    pub(super) fn deliver_run(&mut self, link: &mut LinkOf<P>, from: PeerId, most: u32) -> Delivered {
        let (ops, peer) = (&mut *self.ops, &mut self.peers[from]);
        let (endpoint, sender) = (&self.endpoints[peer.endpoint], peer.address);
        let Some(binding) = endpoint.bindings.receive else { return Delivered::NONE };
        let queue = &mut self.queues[binding.queue.0];
        if !peer.reader.is_between_frames()
            || !queue.held.is_empty()
            || (endpoint.flags_unknown_senders && sender.index().is_none())
        {
            cold_path();
            return Delivered::NONE;
        }
        let halves = &mut self.match_queues[endpoint.queue].halves;
        let (slots, traffic) = (peer.flow.slots_left(), &mut self.traffic[peer.transport as usize]);
        let mut unreported = None;
        let is_drained = loop {
            let run = link.input();
            if run.is_empty() {
                break true;
            }
            let mut input = run;
            while let Some(header) = input.first::<HEADER>() {
                let header: Header = zerocopy::transmute!(header);
                let (len, is_tagged) = (header.len.get() as usize, header.has(frame::TAGGED));
                let (payload, cells) = (input.split(HEADER).1, cells_for(len));
                if !header.is_message_for_root() || payload.len() < len || !peer.flow.can_charge(cells) {
                    cold_path();
                    break;
                }
                let tag = if is_tagged { header.first.get() } else { 0 };
                let posted = &mut halves[usize::from(is_tagged)].posted;
                let message = Envelope { queue: endpoint.queue, is_tagged, tag, sender };
                let Some(id) = posted.find(ops, &mut self.posted, message) else { break };
                let op: &mut Op = &mut ops[id];
                // Asked first: the start of a multi-receive buffer may be the user's again.
                if !op.marks.contains(Marks::PLAIN) {
                    cold_path();
                    break;
                }
                let (context, flags) = (op.context, op.flags);
                let Some(room) = op.buffer.start_mut(len) else { break };
                payload.copy_to(room);
                input = payload.split(len).1;
                peer.flow.take_charge(cells);
                if header.has(frame::WANTS_ACK) {
                    cold_path();
                    peer.flow.acknowledge(true);
                }
                traffic.count_received(0, len as u64);
                if queue_for(Some(binding), flags, false).is_some() {
                    let mut entry = Completion::new(context, received(&header, flags));
                    (entry.len, entry.tag, entry.data, entry.source) = (len, tag, header.second.get(), sender);
                    if !queue.sink.push(&entry) {
                        cold_path();
                        unreported = Some((id, entry));
                        break;
                    }
                }
                posted.remove_found(ops, &mut self.posted, id);
                self.free_ops.give_back(&mut ops[id], id);
            }
            let (used, is_whole) = (run.len() - input.len(), input.is_empty() && unreported.is_none());
            if used > 0 {
                link.consume(used);
            }
            if !is_whole || slots - peer.flow.slots_left() >= most {
                break is_whole;
            }
        };
        let count = slots - peer.flow.slots_left();
        traffic.count_received(count.into(), 0);
        self.own_ops -= count - u32::from(unreported.is_some());
        let is_settled = is_drained && peer.transfers == 0 && !peer.may_have_output();
        let counter = endpoint.bindings.counters[Counted::Receive as usize];
        if let Some((id, entry)) = unreported {
            self.hold_delivery(id, entry, binding.queue.0);
        }
        if let Some(counter) = counter.filter(|_| count > 0) {
            self.counters[counter.0].sink.add(count.into());
        }
        Delivered { count, is_drained, is_settled }
    }

    /// The message is in its buffer, so that receive has it, although the queue was full.
    #[cold]
    fn hold_delivery(&mut self, id: OpId, entry: Completion, queue: u32) {
        self.remove_posted(id);
        self.hold(id, &entry, queue);
    }
}
