//! Finding the receive for a message, and the message for a receive.
//!
//! Receives that ignore the same bits, and agree on whether they name a sender, form a class and
//! are hashed. A message looks once in each class and takes the earliest hit. MPI libraries always
//! ignore a few protocol bits, so this keeps their matching constant-time too.

use ringfab_core::Addr;

use super::State;
use super::list::{FROM_PEER, List, MAIN, ORDER};
use super::op::{Op, OpId, Stage};
use super::peer::PeerId;
use crate::Platform;
use crate::table::mix;

/// Receives of further classes go in a plain list.
const CLASSES: usize = 4;
/// Unexpected messages are hashed without at most this many bits of their tags.
const MAX_UNHASHED_BITS: u32 = 4;

#[derive(Clone, Copy)]
struct Class {
    ignore: u64,
    receives: u32,
    is_directed: bool,
}

/// The tagged or the untagged half of a queue.
#[derive(Clone, Copy)]
struct Half {
    classes: [Class; CLASSES],
    /// A bit for each class that has receives.
    active: u8,
    unclassed: List<MAIN>,
    unexpected: List<ORDER>,
    /// Tag bits that the hash of an unexpected message leaves out.
    unhashed: u64,
}

pub(super) struct MatchQueue {
    halves: [Half; 2],
    pub(super) claimed: List<ORDER>,
    pub(super) min_multi_receive: usize,
    pub(super) users: u32,
}

impl MatchQueue {
    pub(super) const EMPTY: Self = Self {
        halves: [Half {
            classes: [Class { ignore: 0, receives: 0, is_directed: false }; CLASSES],
            active: 0,
            unclassed: List::EMPTY,
            unexpected: List::EMPTY,
            unhashed: 0,
        }; 2],
        claimed: List::EMPTY,
        min_multi_receive: 64,
        users: 0,
    };

    /// `false` if no posted receive names its sender.
    pub(super) fn may_have_directed(&self) -> bool {
        self.halves.iter().any(|half| {
            !half.unclassed.is_empty() || half.classes.iter().any(|class| class.is_directed && class.receives > 0)
        })
    }
}

/// What a message is matched by.
#[derive(Clone, Copy)]
pub(super) struct Envelope {
    pub(super) queue: u32,
    pub(super) is_tagged: bool,
    pub(super) tag: u64,
    pub(super) sender: Addr,
}

impl Envelope {
    #[inline]
    fn hash(&self, ignore: u64, sender: Addr) -> u32 {
        let place = u64::from(self.queue) << 1 | u64::from(self.is_tagged);
        mix((self.tag & !ignore).wrapping_add((sender.to_raw() ^ place << 24).wrapping_mul(0x2545_f491_4f6c_dd1d)))
    }

    #[inline]
    fn of(op: &Op, sender: Addr) -> Self {
        Self { queue: op.queue, is_tagged: op.is_tagged(), tag: op.tag, sender }
    }

    #[inline]
    fn suits(&self, receive: &Op) -> bool {
        (self.tag ^ receive.tag) & !receive.ignore == 0
            && (receive.address == Addr::ANY || receive.address == self.sender)
            && receive.queue == self.queue
            && receive.is_tagged() == self.is_tagged
    }
}

impl Half {
    #[inline]
    fn join_class(&mut self, ignore: u64, is_directed: bool) -> usize {
        let is_same = |class: &Class| class.ignore == ignore && class.is_directed == is_directed;
        let at = self.classes.iter().position(is_same).unwrap_or(self.active.trailing_ones() as usize);
        if let Some(class) = self.classes.get_mut(at) {
            *class = Class { ignore, is_directed, receives: class.receives + 1 };
            self.active |= 1 << at;
        }
        if ignore & !self.unhashed != 0
            && self.unexpected.is_empty()
            && (self.unhashed | ignore).count_ones() <= MAX_UNHASHED_BITS
        {
            self.unhashed |= ignore;
        }
        at
    }
}

impl<P: Platform> State<P> {
    /// Lets messages find a receive. `is_new` unless it goes back to its old place in posting order.
    #[inline]
    pub(super) fn add_posted(&mut self, id: OpId, is_new: bool) {
        let op = &mut self.ops[id];
        let half = &mut self.match_queues[op.queue].halves[usize::from(op.is_tagged())];
        let class = half.join_class(op.ignore, op.address != Addr::ANY);
        (op.class, op.state) = (class as u8, Stage::Posted);
        op.hash = Envelope::of(op, Addr::ANY).hash(op.ignore, op.address);
        if class >= CLASSES {
            half.unclassed.insert_in_order(&mut self.ops, id);
        } else if is_new {
            self.posted.push(&mut self.ops, id);
        } else {
            self.posted.restore(&mut self.ops, id);
        }
    }

    #[inline]
    pub(super) fn remove_posted(&mut self, id: OpId) {
        let op = &mut self.ops[id];
        op.state = Stage::Loose;
        let half = &mut self.match_queues[op.queue].halves[usize::from(op.is_tagged())];
        let Some(class) = half.classes.get_mut(usize::from(op.class)) else {
            return half.unclassed.remove(&mut self.ops, id);
        };
        class.receives -= 1;
        if class.receives == 0 {
            half.active &= !(1 << op.class);
        }
        self.posted.remove(&mut self.ops, id);
    }

    /// The earliest posted receive that suits a message.
    #[inline]
    pub(super) fn find_posted(&self, envelope: &Envelope) -> Option<OpId> {
        let ops = &*self.ops;
        let half = &self.match_queues[envelope.queue].halves[usize::from(envelope.is_tagged)];
        let first_in = |list: List<MAIN>| list.iter(ops).find(|id| envelope.suits(&ops[*id]));
        let mut earliest = first_in(half.unclassed);
        let mut active = half.active;
        while let Some(class) = half.classes.get(active.trailing_zeros() as usize) {
            active &= active - 1;
            let sender = if class.is_directed { envelope.sender } else { Addr::ANY };
            if let Some(id) = first_in(self.posted.bucket(envelope.hash(class.ignore, sender)))
                && earliest.is_none_or(|earliest| ops[id].order < ops[earliest].order)
            {
                earliest = Some(id);
            }
        }
        earliest
    }

    pub(super) fn envelope(&self, message: OpId) -> Envelope {
        let message = &self.ops[message];
        Envelope::of(message, self.peers[message.peer].address)
    }

    pub(super) fn add_unexpected(&mut self, id: OpId) {
        let op = &mut self.ops[id];
        let half = &mut self.match_queues[op.queue].halves[usize::from(op.is_tagged())];
        (op.hash, op.state) = (Envelope::of(op, Addr::ANY).hash(half.unhashed, Addr::ANY), Stage::Unexpected);
        self.peers[op.peer].unexpected.push_back(&mut self.ops, id);
        half.unexpected.push_back(&mut self.ops, id);
        self.unexpected.push(&mut self.ops, id);
    }

    /// Hides an unexpected message from receives, until a claim with this context takes it.
    pub(super) fn claim_unexpected(&mut self, id: OpId, context: u64) {
        self.hide_unexpected(id);
        let op = &mut self.ops[id];
        (op.context, op.state) = (context, Stage::Claimed);
        self.match_queues[op.queue].claimed.push_back(&mut self.ops, id);
    }

    fn hide_unexpected(&mut self, id: OpId) {
        let op = &self.ops[id];
        let queue = &mut self.match_queues[op.queue];
        if op.state == Stage::Claimed {
            queue.claimed.remove(&mut self.ops, id);
        } else {
            queue.halves[usize::from(op.is_tagged())].unexpected.remove(&mut self.ops, id);
            self.unexpected.remove(&mut self.ops, id);
        }
    }

    /// Takes a message, claimed or not, out of every list.
    pub(super) fn remove_unexpected(&mut self, id: OpId) {
        self.hide_unexpected(id);
        self.ops[id].state = Stage::Loose;
        self.peers[self.ops[id].peer].unexpected.remove(&mut self.ops, id);
    }

    /// The oldest unexpected message that suits a receive.
    #[inline]
    pub(super) fn find_unexpected(&self, receive: OpId) -> Option<OpId> {
        let op = &self.ops[receive];
        let half = &self.match_queues[op.queue].halves[usize::from(op.is_tagged())];
        if half.unexpected.is_empty() { None } else { self.search_unexpected(op, half) }
    }

    /// Walks the messages with the right tag beside those from the right peer, so the shorter list
    /// sets the cost.
    fn search_unexpected(&self, receive: &Op, half: &Half) -> Option<OpId> {
        let (mut by_tag, thread) = if receive.ignore & !half.unhashed == 0 {
            (self.unexpected.bucket(Envelope::of(receive, Addr::ANY).hash(half.unhashed, Addr::ANY)).head, MAIN)
        } else {
            (half.unexpected.head, ORDER)
        };
        let mut by_peer = self.only_sender(receive).map(|peer| self.peers[peer].unexpected.head);
        let suits = |id: OpId| self.ops[id].state == Stage::Unexpected && self.envelope(id).suits(receive);
        loop {
            if suits(by_tag.get()?) {
                return Some(by_tag);
            }
            by_tag = self.ops[by_tag].threads[thread].next;
            if let Some(at) = &mut by_peer {
                if suits(at.get()?) {
                    return Some(*at);
                }
                *at = self.ops[*at].threads[FROM_PEER].next;
            }
        }
    }

    /// The one peer whose messages can suit a directed receive, if there is just one.
    fn only_sender(&self, receive: &Op) -> Option<PeerId> {
        let endpoint = self.endpoints.get(receive.endpoint).filter(|endpoint| !endpoint.shares_queue)?;
        let mut peers = self.peers_at(endpoint, receive.address);
        peers.next().filter(|_| peers.next().is_none())
    }
}
