//! The fast path of receiving: short messages that are all at hand, each for a receive with one buffer.
//!
//! They need no record. Whatever this declines, it leaves unchanged for the [`Receiver`](super::Receiver).

use core::hint::cold_path;

use ringfab_core::link::Link;
use ringfab_core::{Addr, Completion};

use super::inbox::envelope_of;
use crate::engine::LinkOf;
use crate::engine::directory::Endpoint;
use crate::engine::matching::Matcher;
use crate::engine::op::{Mode, PeerId, Pool, Role};
use crate::engine::peer::Open;
use crate::engine::report::{Reporter, entry};
use crate::engine::tally::Count;
use crate::limits::cells_for;
use crate::wire::frame::{self, HEADER, Header};
use crate::{Counted, CounterSink, Platform};

/// What [`deliver_run`] came to.
pub(crate) struct Delivered {
    pub(crate) count: u32,
    /// No input is left for this turn.
    pub(crate) is_drained: bool,
    /// Nor is anything else left to do for the peer.
    pub(crate) is_settled: bool,
}

impl Delivered {
    pub(crate) const NONE: Self = Self { count: 0, is_drained: false, is_settled: false };
}

/// It starts no further run of input after `most` messages.
#[inline(always)]
pub(crate) fn deliver_run<P: Platform>(
    (link, peer, id, sender): (&mut LinkOf<P>, Open<'_>, PeerId, Addr),
    endpoint: &Endpoint,
    (ops, matcher, reporter): (&mut Pool<P::Storage>, &mut Matcher<P::Storage>, &mut Reporter<P>),
    mut traffic: Count<'_>,
    most: u32,
) -> Delivered {
    let (Some(binding), Some(mut receives)) = (endpoint.bindings.receive, matcher.receives(ops, endpoint.queue, id))
    else {
        return Delivered::NONE;
    };
    let (queue, flow) = (reporter.queue(binding.queue), &mut peer.session.flow);
    if !peer.session.reader.is_between_frames()
        || queue.is_behind()
        || (!<P::Storage as crate::Storage>::PLAIN && endpoint.flags_unknown_senders && sender.index().is_none())
    {
        cold_path();
        return Delivered::NONE;
    }
    let (ops, free) = ops.split();
    let (records, mut unreported) = (flow.their_records(), None::<Completion>);
    let is_drained = loop {
        let run = link.input();
        if run.is_empty() {
            break true;
        }
        let mut input = run;
        while let Some(header) = input.first::<HEADER>() {
            let header: Header = zerocopy::transmute!(header);
            let len = header.len.get() as usize;
            let (payload, cells) = (input.split(HEADER).1, cells_for(len));
            if !header.is_message_for_root() || payload.len() < len || !flow.can_charge(cells) {
                cold_path();
                break;
            }
            let envelope = envelope_of(&header, endpoint.queue, sender);
            let Some((id, receive)) = receives.find(ops, envelope) else { break };
            // Asked first: the start of a multi-receive buffer may be the user's again.
            if !matches!(receive.mode, Mode::Plain) {
                cold_path();
                break;
            }
            let (context, flags) = (receive.posting.context, receive.posting.flags);
            let Some(room) = receive.buffer.start_mut(len) else { break };
            payload.copy_to(room);
            input = payload.split(len).1;
            flow.charge(cells);
            if header.has(frame::WANTS_ACK) {
                cold_path();
                flow.acknowledge();
            }
            traffic.count_received(0, len as u64);
            receives.free(ops, free, envelope.is_tagged, id);
            if entry::is_wanted(binding, flags) {
                let entry =
                    entry::received(context, &envelope, (header.has(frame::HAS_DATA), header.second.get()), len);
                if !queue.offer(&entry, false) {
                    cold_path();
                    unreported = Some(entry);
                    break;
                }
            }
        }
        let (used, is_whole) = (run.len() - input.len(), input.is_empty() && unreported.is_none());
        if used > 0 {
            link.consume(used);
        }
        if !is_whole || records - flow.their_records() >= most {
            break is_whole;
        }
    };
    let count = records - flow.their_records();
    traffic.count_received(count.into(), 0);
    if let Some(entry) = unreported {
        // The record that was freed last takes the entry.
        let id = free.take(ops, Role::Free, None);
        reporter.hold(ops, id, entry, binding.queue);
    }
    if let Some(counter) = endpoint.bindings.counters[Counted::Receive as usize].filter(|_| count > 0) {
        reporter.counter(counter).add(count.into());
    }
    let is_settled = is_drained && !peer.session.pending.has_transfers() && !peer.may_have_output();
    Delivered { count, is_drained, is_settled }
}
