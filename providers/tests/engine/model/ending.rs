//! The end of a run: everything is received, and nothing may be left waiting.

use ringfab_core::{Addr, Fault};
use ringfab_providers::{CounterSink, Flags, Operation};

use super::actor::{Actor, Presence};
use super::ledger::{Record, Role};
use super::run::Run;
use crate::sim::SimPlatform;

/// More rounds than a poller needs to look at every link and to ask the network.
const IDLE_ROUNDS: usize = 56;

impl<P: SimPlatform> Run<P> {
    pub fn end(mut self) -> Vec<Option<Fault>> {
        let nodes = 0..self.actors.len();
        if self.scenario.has_absences {
            self.finish_without_one();
        }
        nodes.clone().for_each(|node| self.pull_trigger(node, 10));
        self.rest();
        self.assert_none_awaited("outlasted its time-out", |record| record.operation.timeout != 0);
        self.cancel_receives();
        self.receive_everything();
        self.assert_none_awaited("is stalled", Record::is_request);
        assert!(self.actors.iter().all(|actor| !actor.is_draining), "a drain never ended");
        self.cancel_receives();
        self.assert_none_awaited("cannot be cancelled", |_| true);

        self.loiterers.clear();
        self.rest();
        if self.scenario.has_absences {
            self.check_that_posts_move();
        }
        self.check_counts();
        self.check_regions();
        self.ledger.check_deliveries(&self.actors.iter().map(|actor| actor.has_lasted).collect::<Vec<_>>());
        if !self.scenario.has_withdrawals {
            self.ledger.check_order();
        }
        for node in nodes {
            self.actors[node].close();
            self.close_regions_of(node, true);
        }
        self.actors.drain(..).for_each(|actor| actor.dismantle());
        assert_eq!(self.world.wild_transfers(), 0);
        for record in self.ledger.records.iter().filter(|record| record.outcome.is_some() || record.is_abandoned) {
            assert!(record.memory.is_untouched(), "{:?} was written after its end", record.operation);
        }
        self.ledger.records.iter().filter_map(|record| record.outcome).collect()
    }

    /// Runs until every owner sleeps, or polls in vain, however long it is left.
    pub fn rest(&mut self) {
        self.come_to_halt();
        for _ in 0..1000 {
            self.world.advance(10_000_000);
            let is_paused = |actor: &Actor<P>| {
                actor.presence == Presence::Calling && P::alarm(actor.node.engine.network()).is_some()
            };
            // A poller has set no alarm, so it is given longer than any pause.
            if self.scenario.is_spinning {
                self.world.advance(60_000_000);
            }
            if !self.come_to_halt() && !self.actors.iter().any(is_paused) {
                return;
            }
        }
        panic!("the engines keep waking");
    }

    /// Runs with the clock stopped, and says whether anything happened.
    fn come_to_halt(&mut self) -> bool {
        for round in 0..1_000_000 {
            // A round that only sends on what a link held back does not count as work, but the peer has some now.
            let (mut has_moved, movements) = (self.world.deliver_all(), self.world.movements());
            for node in 0..self.actors.len() {
                if self.actors[node].presence != Presence::Calling {
                    has_moved |= self.actors[node].be_helped();
                    continue;
                }
                let owner = &mut self.actors[node].node;
                has_moved |= match self.scenario.is_spinning {
                    true => (0..IDLE_ROUNDS).any(|_| owner.refilled().progress()),
                    false => owner.run(),
                };
                has_moved |= self.read_all(node) | self.close_if_drained(node);
                // Asking about a drain undoes the arming. That is no headway, if an absent peer holds the drain up.
                if self.scenario.has_absences && self.actors[node].is_draining && !self.scenario.is_spinning {
                    self.actors[node].node.run();
                    has_moved |= self.read_all(node);
                }
            }
            if !has_moved && !self.world.deliver_all() && self.world.movements() == movements {
                return round > 0;
            }
        }
        panic!("the engines never come to rest");
    }

    pub fn awaited(&self, is_wanted: impl Fn(&Record) -> bool) -> Vec<(usize, u64)> {
        let records = self.ledger.records.iter().filter(|record| record.is_awaited() && is_wanted(record));
        records.map(|record| (record.node, record.operation.context)).collect()
    }

    pub fn assert_none_awaited(&self, complaint: &str, is_wanted: impl Fn(&Record) -> bool) {
        if let Some(&(node, context)) = self.awaited(is_wanted).first() {
            let Record { operation, len, .. } = &self.ledger.records[context as usize];
            panic!("{operation:?} of {len} bytes on node {node} {complaint}");
        }
    }

    pub fn cancel_receives(&mut self) {
        for (node, context) in self.awaited(|record| !record.is_request()) {
            if self.actors[node].presence == Presence::Calling {
                self.cancel(node, context);
            }
        }
        self.rest();
    }

    /// Keeps receives for any message posted on every node, until no more come.
    pub fn receive_everything(&mut self) {
        loop {
            let (mut has_posted, mut full_node, first) = (false, None, self.ledger.records.len());
            for node in 0..self.actors.len() {
                while self.claim(node) {
                    has_posted = true;
                }
                for flags in [Flags::empty(), Flags::TAGGED] {
                    match self.keep_wildcards(node, flags, 1) {
                        Some(true) => has_posted = true,
                        Some(false) => full_node = Some(node),
                        None => {}
                    }
                }
            }
            match full_node {
                _ if has_posted => {}
                Some(node) => self.make_room(node),
                None => return,
            }
            self.rest();
            // A node that is shutting down turns away each receive for which it has no message.
            let posted = &self.ledger.records[first..];
            let is_in_vain = |it: &Record| self.actors[it.node].is_draining && it.outcome == Some(Some(Fault::Closed));
            if !posted.is_empty() && posted.iter().all(is_in_vain) {
                let Some(node) = full_node else { return };
                self.make_room(node);
            }
        }
    }

    /// Posts a receive for any message if fewer than `count` are posted, and then says whether it was accepted.
    pub fn keep_wildcards(&mut self, node: usize, flags: Flags, count: usize) -> Option<bool> {
        let is_it = |record: &Record| {
            let is_wildcard = record.operation.ignore == u64::MAX - 4 && record.operation.flags == flags;
            record.node == node && matches!(record.role, Role::Receive) && is_wildcard
        };
        (self.awaited(is_it).len() < count).then(|| {
            let mut operation = Operation::new(Addr::ANY, self.ledger.next_context());
            (operation.flags, operation.ignore) = (flags, u64::MAX - 4);
            self.post_receive(node, operation, self.scenario.longest.max(300))
        })
    }

    /// A pool that is full of sends which nobody can receive is its owner's own deadlock.
    fn make_room(&mut self, node: usize) {
        let mut contexts = (0..self.ledger.next_context()).rev();
        let has_room =
            contexts.any(|context| self.ledger.records[context as usize].is_request() && self.cancel(node, context));
        assert!(has_room, "the pool of node {node} is full of nothing");
        self.scenario.has_withdrawals = true;
    }

    /// Counters see silent operations too, and no pool holds anything.
    fn check_counts(&self) {
        for (node, actor) in self.actors.iter().enumerate() {
            let usage = actor.node.engine.usage();
            assert_eq!((usage.operations, usage.announcements, usage.copied_bytes), (0, 0, 0), "on node {node}");
            let requests = || self.ledger.records.iter().filter(|record| record.node == node && record.is_request());
            let failures = requests().filter(|record| record.outcome.flatten().is_some()).count() as u64;
            let counted = (actor.requests.value(), actor.requests.errors());
            assert!(
                !actor.has_lasted || counted == (requests().count() as u64 - failures, failures),
                "node {node} miscounts"
            );
        }
    }
}
