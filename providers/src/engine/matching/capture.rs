//! Receives for any sender that one sender has matched and not yet filled.
//!
//! If that sender stalls while another's message waits, the match is undone. That keeps the sender's
//! order only while no receive has passed over the message for a later one, and the others' order only while
//! none of their messages has passed over the receive for a later one.

use ringfab_core::Addr;

use super::{Matcher, Sender, half};
use crate::Storage;
use crate::engine::op::{Arrival, FROM_PEER, List, Mode, ORDER, Op, OpId, PeerId, Pool, Stage};
use crate::table::{Id, index_of};

impl<S: Storage> Matcher<S> {
    /// Notes a new match that can be undone. Any other makes those final that it has passed.
    pub(super) fn note_match(&mut self, ops: &mut [Op], receive: OpId, id: OpId) {
        self.finalize_overtaken(ops, id, ops[receive].order);
        let (taker, message) = (ops[receive].receive(), ops[id].message());
        let is_open = taker.filter.wanted.sender == Addr::ANY && matches!(taker.mode, Mode::Plain | Mode::Triggered);
        let is_undoable = message.is_retractable && message.arrival != Arrival::Whole;
        if !(is_open && is_undoable && message.body.len <= taker.buffer.len() as u64) {
            return self.finalize_passed(ops, receive, id);
        }
        if let Some(sender) = self.by_peer.get_mut(index_of(ops[id].peer)) {
            ops[id].message_mut().is_provisional = true;
            sender.captures.insert_in_order(ops, id);
            sender.capture_count += 1;
            self.captures.push_back(ops, id);
            self.unsettled += 1;
            self.has_contest |= !self.unexpected.buckets.is_empty();
        }
    }

    /// A peek has shown a message to the caller, who counts on its being the next.
    pub(crate) fn note_peek(&mut self, ops: &mut [Op], peek: OpId, id: OpId) {
        if S::GROWS {
            self.finalize_overtaken(ops, id, u64::MAX);
            self.finalize_passed(ops, peek, id);
        }
    }

    /// A message has gone to a receive of this `order`. An earlier one that would have taken it stays with the other
    /// sender that has it: if it waited again, it could get a later message than this.
    #[inline]
    fn finalize_overtaken(&mut self, ops: &mut [Op], id: OpId, order: u64) {
        let is_overtaken = |ops: &[Op], capture: OpId| {
            let would_take =
                |it: OpId| ops[it].order < order && ops[it].receive().filter.takes(&ops[id].message().envelope);
            ops[capture].peer != ops[id].peer && ops[capture].message().receive.is_some_and(would_take)
        };
        // A sender's own captures need no look, however many they are.
        let has_all = |sender: &Sender| sender.capture_count == self.unsettled;
        let mut next = self.captures.first().filter(|_| !self.by_peer.get(index_of(ops[id].peer)).is_some_and(has_all));
        while let Some(capture) = next {
            next = List::<FROM_PEER>::after(ops, capture);
            if is_overtaken(ops, capture) {
                self.finalize(ops, capture);
                // That can take others of its sender out of the list.
                next =
                    next.and_then(|it| if ops[it].message().is_provisional { Some(it) } else { self.captures.first() });
            }
        }
    }

    #[inline]
    fn finalize_passed(&mut self, ops: &mut [Op], receive: OpId, id: OpId) {
        let mut next = self.by_peer.get(index_of(ops[id].peer)).and_then(|sender| sender.captures.first());
        while let Some(earlier) = next.filter(|earlier| ops[*earlier].order < ops[id].order) {
            next = List::<ORDER>::after(ops, earlier);
            if ops[receive].receive().filter.takes(&ops[earlier].message().envelope) {
                self.finalize(ops, earlier);
            }
        }
    }

    /// A message's match can no longer be undone.
    #[inline]
    pub(crate) fn finalize(&mut self, ops: &mut [Op], id: OpId) {
        if S::GROWS && ops[id].message().is_provisional {
            self.forget_capture(ops, id);
            ops[id].message().receive.into_iter().for_each(|receive| self.finalize_passed(ops, receive, id));
        }
    }

    pub(super) fn forget_capture(&mut self, ops: &mut [Op], id: OpId) {
        if S::GROWS && core::mem::take(&mut ops[id].message_mut().is_provisional) {
            let sender = &mut self.by_peer[index_of(ops[id].peer)];
            sender.captures.remove(ops, id);
            sender.capture_count -= 1;
            self.captures.remove(ops, id);
            self.unsettled -= 1;
        }
    }

    /// A message may be about to wait for a receive.
    #[inline]
    pub(super) fn note_contest(&mut self) {
        self.has_contest |= S::GROWS && !self.captures.is_empty();
    }

    /// Whether a stalled sender could have begun to keep a receive from a message.
    #[inline]
    pub(crate) fn take_contest(&mut self) -> bool {
        S::GROWS && self.has_contest && core::mem::take(&mut self.has_contest)
    }

    /// Whether a receive that `peer` has matched would take a message of another sender.
    pub(crate) fn is_starved_by(&mut self, ops: &[Op], peer: PeerId) -> bool {
        let Some(captures) = self.by_peer.get(peer.index()).map(|sender| sender.captures) else { return false };
        let mut asked = None;
        captures.iter(ops).filter_map(|id| ops[id].message().receive).any(|receive| {
            let filter = &ops[receive].receive().filter;
            let key = Some((filter.wanted.queue, filter.wanted.is_tagged, filter.wanted.tag, filter.ignore));
            core::mem::replace(&mut asked, key) != key
                && half::<S>(&mut self.queues, &filter.wanted).unexpected.has_from_other(ops, filter, peer)
        })
    }

    /// The earliest message of a peer whose match can be undone.
    pub(crate) fn first_capture(&self, peer: PeerId) -> Option<OpId> {
        self.by_peer.get(peer.index())?.captures.first()
    }

    /// Withholds a message, and has its receive wait again. Nothing may write that one's buffer for it any more.
    pub(crate) fn retract(&mut self, ops: &mut Pool<S>, id: OpId) {
        self.forget_capture(ops, id);
        self.withhold(ops, id);
        self.restore_receive(ops, id);
    }

    /// Withholds the message of `peer` that `receive` would take next, if its sender can be asked to start again.
    pub(crate) fn withhold_next_rendezvous(&mut self, ops: &mut [Op], receive: OpId, peer: PeerId) -> Option<OpId> {
        let filter = &ops[receive].receive().filter;
        let is_wanted = |id: &OpId| ops[*id].stage == Stage::Unexpected && filter.takes(&ops[*id].message().envelope);
        let id = self.by_peer.get(peer.index())?.messages.iter(ops).find(is_wanted)?;
        let (message, unexpected) = (ops[id].message(), &half::<S>(&mut self.queues, &filter.wanted).unexpected);
        if !(message.arrival == Arrival::Rendezvous && message.is_retractable && unexpected.is_in_turn(ops, id, filter))
        {
            return None;
        }
        self.unlist(ops, id);
        self.withhold(ops, id);
        Some(id)
    }

    /// The sender of a retracted rendezvous waits to be cleared to send again.
    pub(crate) fn resume(&mut self, ops: &mut Pool<S>, id: OpId) {
        self.stop_withholding(ops, id);
        self.keep(ops, id);
        self.offer_all(ops, ops[id].message().envelope);
    }
}
