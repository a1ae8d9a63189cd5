//! The rules of delivery, as invariants of a run. That a peer is one incarnation is checked in `namesakes`.

use ringfab_core::Addr;
use ringfab_providers::{Flags, Operation, Work};

use super::actor::Presence;
use super::ledger::{Record, Role};
use super::memory::Lent;
use super::run::{Posting, Run};
use super::scenario::Climate;
use crate::sim::SimPlatform;

/// No record is smaller, and the eight that a peer can always have are no larger.
const LEAST_RECORD_BYTES: usize = 128;
const FLOOR_BYTES: usize = 8 * 336 + 16 * 260;

impl<P: SimPlatform> Run<P> {
    /// Posted means moving: only `MORE` leaves bytes in a link that has room for them.
    pub fn check_nothing_is_held(&self, posted: &Operation) {
        assert!(posted.flags.contains(Flags::MORE) || !self.world.holds_writes_back(), "{posted:?} was held back");
    }

    /// Posted means moving: at rest each open link has room and credit, so a send leaves in its call.
    pub fn check_that_posts_move(&mut self) {
        for node in 0..self.actors.len() {
            let peer = self.any_node();
            if !self.actors[node].is_linked_to(peer) {
                continue;
            }
            let mut operation = Operation::new(Addr::from_raw(peer as u64), self.ledger.next_context());
            (operation.flags, operation.data) = (Flags::HAS_DATA, operation.context);
            let posting = Posting { role: Role::Send, memory: Lent::default(), len: 0, is_deferred: false };
            let movements = self.world.movements();
            assert!(self.post(node, operation, Work::Send(&[]), posting), "an idle engine refused {operation:?}");
            assert!(self.world.movements() > movements, "{operation:?} did not leave in its call");
            self.rest();
        }
        self.receive_everything();
        self.cancel_receives();
    }

    /// One elastic budget: what peers hold is charged to it, records too, and only their floors go beyond it.
    pub fn check_budget(&self, node: usize) {
        let (usage, limits) = (self.actors[node].node.engine.usage(), self.actors[node].limits);
        // A link that has ended may have left its floor behind.
        let is_steady = self.scenario.climate == Climate::Steady;
        let links = if is_steady { usage.peers as usize } else { self.world.connections() };
        // Fixed tables have their records set aside.
        let (floors, records) = match self.scenario.is_firmware {
            true => (0, 0),
            false => (links * FLOOR_BYTES, usage.announcements as usize * LEAST_RECORD_BYTES),
        };
        let allowed = records..=limits.unexpected_bytes + floors;
        assert!(allowed.contains(&usage.granted_bytes), "node {node} has {usage:?} under {limits:?}");
    }

    /// One owner goes away in the middle of its work, and the others receive all that they can.
    ///
    /// Done means done: they get whatever it was told is over.
    /// One peer's trouble is its own: all work among them ends.
    pub fn finish_without_one(&mut self) {
        let (absent, presence) = (self.any_node(), self.random().pick(&[Presence::Computing, Presence::Stopped]));
        self.actors.iter_mut().for_each(|actor| actor.presence = Presence::Calling);
        self.read_all(absent);
        let keeps_promises = presence == Presence::Computing || !self.actors[absent].owes();
        self.actors[absent].presence = presence;

        let mut others: Vec<_> = (0..self.actors.len()).filter(|node| *node != absent).collect();
        others.iter().for_each(|node| self.pull_trigger(*node, 10));
        self.rest();
        self.cancel_receives();
        self.receive_without(absent, &mut others);

        let is_other = |node: Option<usize>| node.is_some_and(|node| others.contains(&node));
        self.assert_none_awaited(&format!("waits for node {absent}"), |record| {
            record.is_request() && is_other(Some(record.node)) && is_other(record.peer())
        });
        let is_due = |send: &&Record| keeps_promises && self.ledger.is_promised(send) && !send.has(Flags::MORE);
        for send in self.sends_from(absent).filter(is_due) {
            let can_be_had = is_other(send.peer()) && send.peer().is_some_and(|peer| self.actors[peer].has_lasted);
            let is_missing = !self.has_arrived(send) && !self.may_wait_its_turn(send);
            assert!(!(can_be_had && is_missing), "{:?} needs a call from its sender", send.operation);
        }
        self.actors[absent].presence = Presence::Calling;
    }

    fn sends_from(&self, node: usize) -> impl Iterator<Item = &Record> {
        self.ledger.records.iter().filter(move |record| record.node == node && matches!(record.role, Role::Send))
    }

    /// A receive that a stalled message has may go to another sender, and then the messages behind that one wait.
    fn may_wait_its_turn(&self, send: &Record) -> bool {
        let is_stalled_ahead = |earlier: &Record| {
            let has_left_first = earlier.rank.zip(send.rank).is_none_or(|(first, second)| first < second);
            (earlier.peer(), earlier.has(Flags::TAGGED)) == (send.peer(), send.has(Flags::TAGGED))
                && has_left_first
                && earlier.is_awaited()
        };
        !self.scenario.is_firmware && self.sends_from(send.node).any(is_stalled_ahead)
    }

    /// A buffer for many messages reports them in order, and so may have one that it cannot report yet.
    fn has_arrived(&self, send: &Record) -> bool {
        let may_hold_it = |record: &Record| record.has(Flags::MULTI_RECEIVE) && Some(record.node) == send.peer();
        send.taken_by.is_some() || !self.awaited(may_hold_it).is_empty()
    }

    /// Keeps more receives posted on `nodes` than the absent one's unfinished messages can take, until no more come.
    /// A node that is closing, or whose own pool is too small for that, leaves the list.
    fn receive_without(&mut self, absent: usize, nodes: &mut Vec<usize>) {
        let mut has_posted = true;
        while std::mem::take(&mut has_posted) {
            nodes.retain(|&node| {
                while self.claim(node) {
                    has_posted = true;
                }
                let unfinished = |send: &&Record| send.peer() == Some(node) && send.taken_by.is_none();
                let count = 1 + self.sends_from(absent).filter(unfinished).count();
                let posts = [Flags::empty(), Flags::TAGGED].map(|flags| self.keep_wildcards(node, flags, count));
                has_posted |= posts.contains(&Some(true));
                !posts.contains(&Some(false)) && !self.actors[node].is_draining
            });
            self.rest();
        }
    }
}
