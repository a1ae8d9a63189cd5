//! Match queues, and finding the unexpected message for a receive.

use ringfab_core::Addr;

use super::State;
use super::list::{FROM_PEER, List, MAIN, ORDER};
use super::op::{Op, OpId, Stage};
use super::peer::PeerId;
use super::posted::Posted;
use crate::Platform;
use crate::table::mix;

/// Unexpected messages are hashed without at most this many bits of their tags.
const MAX_UNHASHED_BITS: u32 = 4;

/// The tagged or the untagged half of a queue.
#[derive(Clone, Copy)]
pub(super) struct Half {
    pub(super) posted: Posted,
    pub(super) unexpected: List<ORDER>,
    /// Tag bits that the hash of an unexpected message leaves out.
    unhashed: u64,
}

impl Half {
    /// Adds the latest receive.
    #[inline(always)]
    pub(super) fn post(&mut self, ops: &mut [Op], id: OpId, ignore: u64) {
        self.posted.add(ops, id);
        if ignore & !self.unhashed != 0 {
            self.unhash(ignore);
        }
    }

    /// Lets later receives that ignore these few bits find their unexpected messages by hash.
    #[inline(never)]
    fn unhash(&mut self, bits: u64) {
        if self.unexpected.is_empty() && (self.unhashed | bits).count_ones() <= MAX_UNHASHED_BITS {
            self.unhashed |= bits;
        }
    }
}

pub(super) struct MatchQueue {
    pub(super) halves: [Half; 2],
    pub(super) claimed: List<ORDER>,
    pub(super) min_multi_receive: usize,
    pub(super) users: u32,
}

impl MatchQueue {
    pub(super) const EMPTY: Self = Self {
        halves: [Half { posted: Posted::EMPTY, unexpected: List::EMPTY, unhashed: 0 }; 2],
        claimed: List::EMPTY,
        min_multi_receive: 64,
        users: 0,
    };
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
    pub(super) fn hash(&self, ignore: u64, sender: Addr) -> u32 {
        let place = u64::from(self.queue) << 1 | u64::from(self.is_tagged);
        mix((self.tag & !ignore).wrapping_add((sender.to_raw() ^ place << 24).wrapping_mul(0x2545_f491_4f6c_dd1d)))
    }

    #[inline]
    pub(super) fn of(op: &Op, sender: Addr) -> Self {
        Self { queue: op.queue, is_tagged: op.is_tagged(), tag: op.tag, sender }
    }

    /// For a receive that is known to be of the same queue and half.
    #[inline(always)]
    pub(super) fn is_wanted_by(&self, receive: &Op) -> bool {
        (self.tag ^ receive.tag) & !receive.ignore == 0
            && (receive.address == Addr::ANY || receive.address == self.sender)
    }

    #[inline]
    pub(super) fn suits(&self, receive: &Op) -> bool {
        self.is_wanted_by(receive) && receive.queue == self.queue && receive.is_tagged() == self.is_tagged
    }
}

impl<P: Platform> State<P> {
    pub(super) fn add_posted(&mut self, id: OpId) {
        let op = &self.ops[id];
        let (half, ignore) = (&mut self.match_queues[op.queue].halves[usize::from(op.is_tagged())], op.ignore);
        half.post(&mut self.ops, id, ignore);
    }

    pub(super) fn restore_posted(&mut self, id: OpId) {
        let op = &self.ops[id];
        let half = &mut self.match_queues[op.queue].halves[usize::from(op.is_tagged())];
        half.posted.restore(&mut self.ops, &mut self.posted, id);
    }

    pub(super) fn remove_posted(&mut self, id: OpId) {
        let op = &self.ops[id];
        let half = &mut self.match_queues[op.queue].halves[usize::from(op.is_tagged())];
        half.posted.remove(&mut self.ops, &mut self.posted, id);
    }

    pub(super) fn find_posted(&mut self, message: Envelope) -> Option<OpId> {
        let half = &mut self.match_queues[message.queue].halves[usize::from(message.is_tagged)];
        half.posted.find(&mut self.ops, &mut self.posted, message)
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
        self.unexpected.insert(&mut self.ops, id);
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
