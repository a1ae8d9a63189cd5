//! The random steps of a run.
#![allow(unsafe_code)]

use ringfab_core::link::Link;
use ringfab_core::{CompletionFlags, Fault};
use ringfab_providers::{CounterSink, Flags, Operation, PostError, Trigger, Work};

use super::actor::{Actor, Presence};
use super::ledger::{Ledger, Record, Role};
use super::memory::Lent;
use super::one_sided::Region;
use super::scenario::{Climate, Scenario};
use crate::sim::{Random, SimLink, SimPlatform, World, name, refuse_memory};

const PRESENCES: [Presence; 4] = [Presence::Calling, Presence::Calling, Presence::Computing, Presence::Stopped];

pub struct Run<P: SimPlatform> {
    // The engines go before the memory that they were lent.
    pub actors: Vec<Actor<P>>,
    pub world: World,
    pub scenario: Scenario,
    pub ledger: Ledger,
    pub regions: Vec<Region>,
    /// Callers that never finish their handshakes.
    pub loiterers: Vec<SimLink>,
    lives: usize,
}

impl<P: SimPlatform> Run<P> {
    pub fn new(mut scenario: Scenario) -> Self {
        refuse_memory(false);
        let world = World::new(scenario.random.word(), scenario.weather);
        let lives = scenario.nodes;
        let actors = (0..lives).map(|number| Actor::new(&world, &mut scenario, number, number)).collect();
        let ledger = Ledger { climate: scenario.climate, records: vec![], tainted: vec![], surprising: vec![] };
        Self { actors, world, scenario, ledger, regions: vec![], loiterers: vec![], lives }
    }

    pub fn random(&mut self) -> &mut Random {
        &mut self.scenario.random
    }

    /// Returns the outcome of each operation that had an entry.
    pub fn play(mut self) -> Vec<Option<Fault>> {
        // How busy the network and the owners are, beside the posting.
        let diligence = self.random().pick(&[1, 3, 8]);
        for _ in 0..self.scenario.steps {
            let node = self.any_node();
            if self.scenario.has_absences && self.random().one_in(20) {
                self.actors[node].presence = self.random().pick(&PRESENCES);
            }
            match self.random().below(3 * diligence + 2) {
                _ if self.actors[node].presence != Presence::Calling => _ = self.actors[node].be_helped(),
                0 | 1 => self.act(node),
                turn if turn % 3 == 0 => _ = self.world.step(),
                turn if turn % 3 == 1 => self.work(node),
                _ => _ = self.world.step() | self.read_one(node),
            }
            self.check_budget(node);
        }
        refuse_memory(false);
        self.end()
    }

    pub fn any_node(&mut self) -> usize {
        self.scenario.random.below(self.scenario.nodes)
    }

    fn act(&mut self, node: usize) {
        match self.random().below(64) {
            0..48 if self.scenario.is_mostly_one_sided && !self.random().one_in(8) => self.one_sided_or_wait(node),
            0..20 => self.send(node),
            20..36 => self.receive(node),
            36..39 => self.peek(node),
            39..42 => _ = self.claim(node),
            42..52 => self.one_sided(node),
            52..55 => self.cancel_any(node),
            55 => self.close_any_region(),
            56 | 57 => self.world.advance(self.scenario.random.below(2000) as u64),
            58 | 59 => self.pull_trigger(node, 1),
            60 => self.loiter(node),
            _ => self.disturb(node),
        }
    }

    fn one_sided_or_wait(&mut self, node: usize) {
        if self.random().one_in(3) {
            return self.one_sided(node);
        }
        self.world.deliver_all();
        self.work(node);
        self.read_one(node);
    }

    /// An owner that sleeps does nothing until it is woken.
    fn work(&mut self, node: usize) {
        let is_polling = self.scenario.is_spinning || self.random().one_in(2);
        let owner = &mut self.actors[node].node;
        if !owner.is_asleep() {
            _ = if is_polling { owner.refilled().progress() } else { owner.refilled().arm() };
        }
        self.close_if_drained(node);
    }

    /// Says whether there was an entry or an event.
    pub fn read_one(&mut self, node: usize) -> bool {
        let actor = &mut self.actors[node];
        let (has_event, entry) = (actor.read_event(), actor.node.queue.pop());
        actor.node.engine.retry_completions();
        let Some(entry) = entry else { return has_event };
        if entry.flags.contains(CompletionFlags::REMOTE_WRITE) {
            self.check_remote_write(node, &entry);
        } else {
            self.ledger.note_entry(node, &entry, self.world.now());
        }
        true
    }

    pub fn read_all(&mut self, node: usize) -> bool {
        std::iter::from_fn(|| self.read_one(node).then_some(())).count() > 0
    }

    /// Posts or defers `work`, which lends `memory`, and enters it in the ledger if it was accepted.
    pub fn post(&mut self, node: usize, operation: Operation, work: Work<'_>, posting: Posting) -> bool {
        let actor = &mut self.actors[node];
        let (engine, endpoint) = (&mut actor.node.engine, actor.node.endpoint);
        let threshold = actor.trigger.1.value() + self.scenario.random.below(3) as u64;
        self.world.forget_writes();
        // SAFETY: the ledger keeps the memory until the engines are gone.
        let posted = unsafe {
            match work {
                _ if posting.is_deferred => {
                    engine.defer(endpoint, &operation, work, &Trigger::new(actor.trigger.0, threshold))
                }
                Work::Send(from) => engine.send(endpoint, &operation, from),
                _ => engine.post(endpoint, &operation, work),
            }
        };
        if posted.is_ok() && !posting.is_deferred {
            self.check_nothing_is_held(&operation);
        }
        self.enter(node, operation, posting, posted)
    }

    pub fn enter(
        &mut self,
        node: usize,
        operation: Operation,
        posting: Posting,
        posted: Result<(), PostError>,
    ) -> bool {
        let Posting { role, mut memory, len, is_deferred } = posting;
        let actor = &self.actors[node];
        match posted {
            Ok(()) => {}
            Err(PostError::Busy) => return false,
            Err(PostError::Closed) if actor.is_draining => return false,
            Err(PostError::TooLong) if operation.flags.contains(Flags::INJECT) || matches!(role, Role::OneSided(_)) => {
                return false;
            }
            Err(error) => panic!("{operation:?} was refused: {error}"),
        }
        if operation.flags.contains(Flags::INJECT) {
            memory.take_back();
        }
        self.ledger.records.push(Record {
            role,
            operation,
            node,
            life: actor.life,
            len,
            memory,
            posted_at: self.world.now(),
            rank: (!is_deferred).then_some(operation.context),
            outcome: None,
            is_abandoned: false,
            taken_by: None,
            is_delivered: false,
        });
        true
    }

    pub fn pull_trigger(&mut self, node: usize, amount: u64) {
        self.actors[node].trigger.1.add(amount);
        self.actors[node].node.engine.run_deferred();
    }

    fn cancel_any(&mut self, node: usize) {
        let recent = self.ledger.records.len().saturating_sub(1 + self.scenario.random.below(12));
        let may_go = |record: &&Record| record.node == node && (self.scenario.has_withdrawals || !record.is_request());
        if let Some(context) = self.ledger.records[recent..].iter().find(may_go).map(|record| record.operation.context)
        {
            self.cancel(node, context);
        }
    }

    pub fn cancel(&mut self, node: usize, context: u64) -> bool {
        let owner = &mut self.actors[node].node;
        owner.engine.cancel(owner.receiver(), context)
    }

    fn loiter(&mut self, node: usize) {
        for _ in 0..=self.random().below(4) {
            let mut link = self.world.dial(name(node));
            link.write(&b"RFAB"[..self.random().below(5)], &[]);
            self.loiterers.push(link);
        }
    }

    fn disturb(&mut self, node: usize) {
        match (self.scenario.climate, self.random().below(10)) {
            (Climate::Orderly | Climate::Stormy, 0 | 1) if node > 0 => {
                self.actors[node].is_draining = true;
                self.close_if_drained(node);
            }
            (Climate::Stormy, 2..5) => self.world.reset_any(),
            (Climate::Stormy, 5) => self.kill(node),
            (Climate::Stormy, 6) => self.restart(node),
            (Climate::Stormy, 7) => self.abort(node),
            (Climate::Stormy, 8) => refuse_memory(true),
            _ => refuse_memory(false),
        }
    }

    /// Says whether the endpoint was closed.
    pub fn close_if_drained(&mut self, node: usize) -> bool {
        let actor = &mut self.actors[node];
        let is_drained = actor.is_draining && actor.node.engine.drain(actor.node.endpoint);
        if is_drained {
            self.read_all(node);
            self.restart(node);
        }
        is_drained
    }

    fn abort(&mut self, node: usize) {
        self.read_all(node);
        let life = self.actors[node].life;
        self.ledger.records.iter_mut().filter(|record| record.life == life).for_each(|record| {
            record.is_abandoned |= record.outcome.is_none();
        });
        let actor = &mut self.actors[node];
        actor.node.engine.abort(actor.node.endpoint).unwrap();
        let keeps_receives = actor.shares_receives();
        self.read_all(node);
        for record in self.ledger.records.iter().filter(|record| record.life == life && !record.has(Flags::SILENT)) {
            let may_stay = keeps_receives && !record.is_request();
            assert!(record.outcome.is_some() || may_stay, "{:?} outlived an abort", record.operation);
        }
        self.restart(node);
    }

    fn restart(&mut self, node: usize) {
        refuse_memory(false);
        self.actors[node].close();
        self.close_regions_of(node, true);
        let life = self.end_life(node);
        self.actors[node].reopen(&self.world, node, life);
    }

    fn kill(&mut self, node: usize) {
        refuse_memory(false);
        let old_life = self.actors.remove(node).life;
        self.lives += 1;
        self.actors.insert(node, Actor::new(&self.world, &mut self.scenario, node, self.lives));
        self.actors[node].has_lasted = false;
        self.close_regions_of(node, false);
        self.abandon(old_life);
    }

    /// Returns the number of the next life.
    fn end_life(&mut self, node: usize) -> usize {
        self.abandon(self.actors[node].life);
        if self.scenario.climate == Climate::Orderly {
            // An orderly restart takes longer than a hang-up takes to travel.
            self.world.deliver_all();
        }
        self.lives += 1;
        self.lives
    }

    fn abandon(&mut self, life: usize) {
        for record in self.ledger.records.iter_mut().filter(|record| record.life == life) {
            if let Role::OneSided(one_sided) = &record.role {
                self.ledger.tainted.push(one_sided.region);
            }
            if record.outcome.is_none() {
                record.is_abandoned = true;
                record.memory.take_back();
            }
        }
    }
}

/// What the ledger needs to know of an operation, beside the operation itself.
pub struct Posting {
    pub role: Role,
    pub memory: Lent,
    pub len: usize,
    pub is_deferred: bool,
}
