//! Calls on the engine under test, sensible or not.
#![allow(unsafe_code)]

use std::net::SocketAddr;

use ringfab_core::Addr;
use ringfab_providers::{
    Atomic, AtomicOp, Datatype, EndpointId, EndpointKind, Flags, Operation, Peek, Receiver, RemoteRange, Trigger, Work,
};

use super::subject::{Guarded, Posted, Subject};
use super::tape::Tape;
use crate::sim::{SimPlatform, World, name};

impl<P: SimPlatform> Subject<P> {
    fn any_endpoint(&self, tape: &mut Tape<'_>) -> Option<EndpointId> {
        let root = *self.endpoints.get(tape.below(self.endpoints.len()))?;
        self.node.engine.lane(root, tape.one_in(4).into()).or(Some(root))
    }

    pub fn any_name(&self, tape: &mut Tape<'_>) -> SocketAddr {
        name(tape.below(8))
    }

    fn any_operation(&self, tape: &mut Tape<'_>, peer: Addr) -> Operation {
        let mut operation = Operation::new(peer, self.posted.len() as u64);
        match tape.below(8) {
            6 => operation.peer = tape.pick(&self.senders),
            7 => operation.peer = Addr::from_raw(tape.number()),
            _ => {}
        }
        let options = [
            Flags::INJECT,
            Flags::FENCE,
            Flags::MORE,
            Flags::DELIVERY_COMPLETE,
            Flags::MATCH_COMPLETE,
            Flags::HAS_DATA,
        ];
        operation.flags = options.get(tape.below(10)).copied().unwrap_or_default();
        operation.flags.set(Flags::TAGGED, tape.one_in(2));
        (operation.tag, operation.ignore) = (tape.below(3) as u64, tape.pick(&[0, 1, u64::MAX]));
        (operation.lane, operation.timeout) = (tape.one_in(8).into(), tape.pick(&[0, 0, 0, 0, 0, 100]));
        operation
    }

    /// Posts an operation of any kind, mostly towards the first address.
    pub fn post(&mut self, tape: &mut Tape<'_>) {
        let Some(endpoint) = self.any_endpoint(tape) else { return };
        let (kind, len) = (tape.below(8), tape.pick(&[8, 0, 4, 40, 300, 1500]));
        let mut operation = self.any_operation(tape, if kind < 3 { Addr::ANY } else { Addr::from_raw(0) });
        operation.flags.set(Flags::MULTI_RECEIVE, kind == 2);
        let mut memory = Guarded::new(len);
        let (local, ranges) = ([memory.segment()], [RemoteRange { address: 0, len, key: tape.below(3) as u64 }]);
        let work = match kind {
            0..3 => Work::Receive(&local),
            3 | 4 => Work::Send(&local),
            5 => Work::Write(&local, &ranges),
            6 => Work::Read(&local, &ranges),
            _ => Work::Atomic(Atomic {
                op: AtomicOp::from_code(tape.below(19) as u8).unwrap(),
                datatype: Datatype::from_code(tape.below(12) as u8).unwrap(),
                ranges: &ranges,
                operands: &local,
                compare: &local,
                results: (!tape.one_in(3)).then_some(&local),
            }),
        };
        let (engine, is_deferred) = (&mut self.node.engine, tape.one_in(12));
        // SAFETY: the memory is kept until the engine is gone.
        let posted = unsafe {
            match work {
                _ if is_deferred => {
                    engine.defer(endpoint, &operation, work, &Trigger::new(self.counter, tape.number()))
                }
                Work::Send(from) => engine.send(endpoint, &operation, from),
                _ => engine.post(endpoint, &operation, work),
            }
        };
        if posted.is_ok() {
            let (is_request, may_change) = (kind >= 3 && !is_deferred, !(3..6).contains(&kind));
            self.posted.push(Posted { memory, flags: operation.flags, is_request, may_change, has_ended: false });
        }
    }

    /// Makes any other call. Each may be refused, but none may break the engine.
    pub fn call(&mut self, world: &World, tape: &mut Tape<'_>) {
        let (endpoint, vector, to) = (self.any_endpoint(tape), self.node.vector, self.any_name(tape));
        let request = self.requests.get(tape.below(self.requests.len())).copied();
        let engine = &mut self.node.engine;
        match (tape.below(20), endpoint, request) {
            (0, ..) => _ = self.open(world, EndpointKind::Listener, 1),
            (1, ..) => _ = self.open(world, tape.pick(&[EndpointKind::Datagram, EndpointKind::Reliable]), 2),
            (2, ..) => self.connect(world, name((self.number ^ 1) + 2)),
            (3, ..) => self.connect(world, to),
            (4 | 5, ..) => _ = engine.insert_address(vector, to),
            (6, ..) => _ = engine.remove_address(vector, Addr::from_raw(tape.number())),
            (7, ..) => world.advance(tape.number() % (1 << 30)),
            (8, ..) => world.reset_any(),
            (9, ..) => _ = self.regions.pop_if(|region| engine.deregister(*region).is_ok()),
            (10, _, Some(request)) => _ = engine.reject(request, b"no"),
            (11..13, _, Some(request)) => {
                if let Ok(request) = engine.take_request(request) {
                    self.open(world, EndpointKind::Connected, 0);
                    _ = self.endpoints.last().map(|endpoint| self.node.engine.accept(*endpoint, request, b"yes"));
                }
            }
            (13, Some(endpoint), _) => {
                _ = engine.cancel(Receiver::Endpoint(endpoint), tape.below(self.posted.len()) as u64)
            }
            (14, Some(endpoint), _) if tape.one_in(2) => _ = engine.drain(endpoint),
            (14, Some(endpoint), _) => engine.abort(endpoint).unwrap(),
            (15, Some(endpoint), _) => {
                let root = engine.lane(endpoint, 0).unwrap();
                engine.close_endpoint(endpoint).unwrap();
                self.endpoints.retain(|open| *open != root);
            }
            (16.., Some(endpoint), _) => self.peek_and_claim(Receiver::Endpoint(endpoint), tape),
            _ => {}
        }
    }

    fn peek_and_claim(&mut self, receiver: Receiver, tape: &mut Tape<'_>) {
        let mut operation = self.any_operation(tape, Addr::ANY);
        let (mut memory, engine) = (Guarded::new(40), &mut self.node.engine);
        let (into, flags) = ([memory.segment()], operation.flags);
        if tape.one_in(2) {
            let peek = tape.pick(&[Peek::Claim, Peek::Discard, Peek::Look]);
            if engine.peek(receiver, &operation, peek).is_ok() {
                self.posted.push(Posted { memory, flags, is_request: false, may_change: false, has_ended: false });
            }
        } else if let Some(context) = self.posted.iter().rposition(|posted| posted.has_ended && !posted.may_change) {
            operation.context = context as u64;
            // SAFETY: the memory is kept until the engine is gone.
            if unsafe { engine.claim(receiver, &operation, Some(&into)) }.is_ok() {
                self.posted[context] = Posted { memory, flags, is_request: false, may_change: true, has_ended: false };
            }
        }
    }
}
