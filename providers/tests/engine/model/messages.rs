//! Random sends, receives, peeks and claims.
#![allow(unsafe_code)]

use ringfab_core::Addr;
use ringfab_providers::{Flags, Operation, Peek, Work};

use super::ledger::Role;
use super::memory::{Lent, payload};
use super::run::{Posting, Run};
use crate::sim::SimPlatform;

impl<P: SimPlatform> Run<P> {
    /// An operation for a random peer, with options that suit any request.
    pub fn request(&mut self, peer: usize) -> Operation {
        let mut operation = Operation::new(Addr::from_raw(peer as u64), self.ledger.next_context());
        operation.data = operation.context;
        for (flag, odds) in
            [(Flags::MORE, 5), (Flags::FENCE, 12), (Flags::DELIVERY_COMPLETE, 6), (Flags::TRANSMIT_COMPLETE, 12)]
        {
            operation.flags.set(flag, self.random().one_in(odds));
        }
        operation
    }

    pub fn send(&mut self, node: usize) {
        let (peer, len, is_deferred) = (self.any_node(), self.scenario.len(), self.random().one_in(16));
        let mut operation = self.request(peer);
        let has_withdrawals = self.scenario.has_withdrawals;
        let random = self.random();
        operation.flags |= Flags::HAS_DATA;
        operation.flags.set(Flags::TAGGED, !random.one_in(3));
        operation.tag = random.below(4) as u64;
        match random.below(12) {
            0 | 1 if !is_deferred => operation.flags |= Flags::INJECT | Flags::SILENT,
            2 => operation.flags |= Flags::INJECT,
            3 => operation.flags |= Flags::MATCH_COMPLETE,
            4 | 5 if has_withdrawals => operation.timeout = 1 + random.below(3000) as u64,
            _ => {}
        }
        let mut memory = Lent::source(payload(operation.context, len));
        let segments = memory.segments(random);
        self.post(node, operation, Work::Send(&segments), Posting { role: Role::Send, memory, len, is_deferred });
    }

    /// A random choice of messages.
    fn wish(&mut self) -> Operation {
        let sender = if self.random().one_in(3) { Addr::from_raw(self.any_node() as u64) } else { Addr::ANY };
        let mut operation = Operation::new(sender, self.ledger.next_context());
        let random = self.random();
        operation.flags.set(Flags::TAGGED, !random.one_in(3));
        (operation.tag, operation.ignore) = (random.below(4) as u64, random.pick(&[0, 0, 0, 1, 2, 0xf0, u64::MAX]));
        operation
    }

    pub fn receive(&mut self, node: usize) {
        let mut operation = self.wish();
        operation.flags.set(Flags::MULTI_RECEIVE, self.random().one_in(8));
        let len = if self.random().one_in(4) { self.scenario.len() } else { self.scenario.longest.max(300) };
        if self.random().one_in(16) {
            let mut memory = Lent::sink(len);
            let segments = [memory.whole()];
            let posting = Posting { role: Role::Receive, memory, len, is_deferred: true };
            self.post(node, operation, Work::Receive(&segments), posting);
        } else {
            self.post_receive(node, operation, len);
        }
    }

    pub fn post_receive(&mut self, node: usize, operation: Operation, len: usize) -> bool {
        let mut memory = Lent::sink(len);
        let is_multi = operation.flags.contains(Flags::MULTI_RECEIVE);
        let segments = if is_multi { vec![memory.whole()] } else { memory.segments(self.random()) };
        let actor = &mut self.actors[node];
        let receiver = actor.receiver(self.scenario.random.one_in(2));
        // SAFETY: the ledger keeps the memory until the engines are gone.
        let posted = unsafe { actor.node.engine.receive(receiver, &operation, &segments) };
        self.enter(node, operation, Posting { role: Role::Receive, memory, len, is_deferred: false }, posted)
    }

    pub fn peek(&mut self, node: usize) {
        let (operation, peek) =
            (self.wish(), self.random().pick(&[Peek::Look, Peek::Claim, Peek::Claim, Peek::Discard]));
        let owner = &mut self.actors[node].node;
        let posted = owner.engine.peek(owner.receiver(), &operation, peek);
        let role = Role::Look { takes: peek == Peek::Discard };
        let is_accepted =
            self.enter(node, operation, Posting { role, memory: Lent::default(), len: 0, is_deferred: false }, posted);
        if is_accepted && peek == Peek::Claim {
            self.actors[node].claims.push(operation.context);
        }
    }

    /// Receives or drops a claimed message. The claim takes over the record of its peek, once that has ended.
    /// Says whether a claim was settled.
    pub fn claim(&mut self, node: usize) -> bool {
        let (is_dropped, len) = (self.random().one_in(4), self.scenario.len());
        let actor = &mut self.actors[node];
        let Some(&context) = actor.claims.first() else { return false };
        let record = &mut self.ledger.records[context as usize];
        let Some(outcome) = record.outcome else { return false };
        if outcome.is_none() {
            let mut memory = Lent::sink(len);
            let segments = memory.segments(&mut self.scenario.random);
            let (receiver, into) = (actor.node.receiver(), (!is_dropped).then_some(&segments[..]));
            // SAFETY: the ledger keeps the memory until the engines are gone.
            match unsafe { actor.node.engine.claim(receiver, &record.operation, into) } {
                Err(ringfab_providers::PostError::Busy) => return false,
                claimed => claimed.unwrap(),
            }
            record.role = if is_dropped { Role::Look { takes: true } } else { Role::Receive };
            (record.memory, record.len, record.outcome) = (memory, len, None);
        }
        actor.claims.remove(0);
        true
    }
}
