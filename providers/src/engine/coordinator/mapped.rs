//! Reads, writes and atomic operations on a local peer's region that we have mapped. They end within the post.

use ringfab_core::Fault;
use ringfab_core::link::Link;

use super::Engine;
use crate::buffer::{Buffer, Visited};
use crate::engine::op::{Action, Body, Form, OneSided, Request, Role};
use crate::engine::report::Report;
use crate::engine::tx::atomic_len;
use crate::{Atomic, AtomicOp, EndpointId, Flags, Operation, Platform, RemoteRange};

/// Each post that returns `false` has changed nothing, and leaves the work or the error to frames.
impl<P: Platform> Engine<P> {
    /// Whether a post is worth trying through a mapping. It may serve the link, so no slice of lent memory may exist yet.
    #[inline(always)]
    pub(super) fn may_visit(&mut self, endpoint: EndpointId, operation: &Operation) -> bool {
        self.regions.has_mappings() && {
            self.take_acknowledgements(endpoint, operation);
            true
        }
    }

    /// A framed inject makes no entry, so its caller has no reason to look for its end.
    #[inline(never)]
    fn take_acknowledgements(&mut self, endpoint: EndpointId, operation: &Operation) {
        let route = self.routes.get(&self.directory, &self.limits, (endpoint, operation.peer, operation.lane));
        let session = route.and_then(|route| self.directory.peer(route.peer).session());
        if let Some(session) = session.filter(|session| session.pending.in_flight() > 0) {
            self.service(session.link);
        }
    }

    #[inline(never)]
    pub(super) fn write_mapped(&mut self, by: (EndpointId, &Operation), from: &[u8], to: &RemoteRange) -> bool {
        let is_allowed = !by.1.flags.contains(Flags::INJECT) || from.len() <= self.limits.inject_bytes;
        is_allowed
            && from.len() == to.len
            && self.visit(
                by,
                (OneSided::Write, true),
                to,
                #[inline(always)]
                |memory| memory.store(from),
            )
    }

    #[inline(never)]
    pub(super) fn read_mapped(&mut self, by: (EndpointId, &Operation), into: &mut [u8], from: &RemoteRange) -> bool {
        into.len() == from.len
            && self.visit(
                by,
                (OneSided::Read, false),
                from,
                #[inline(always)]
                |memory| memory.load(into),
            )
    }

    /// Each buffer has at most one segment.
    #[inline(never)]
    pub(super) fn atomic_mapped(
        &mut self,
        by: (EndpointId, &Operation),
        atomic: &Atomic<'_>,
        (operands, mut results): (&[Buffer; 2], Option<Buffer>),
    ) -> bool {
        let (&Atomic { op, datatype, .. }, [range]) = (atomic, atomic.ranges) else { return false };
        let kind = if results.is_some() { OneSided::Fetch } else { OneSided::Atomic };
        atomic_len(atomic, operands, &results).is_ok()
            && self.visit(
                by,
                (kind, op != AtomicOp::Read),
                range,
                #[inline(always)]
                |memory| {
                    let apply = |target, operand, compare| op.apply(datatype, target, operand, compare);
                    match datatype.size() {
                        8 => memory.update::<8>(operands, results.as_mut(), apply),
                        4 => memory.update::<4>(operands, results.as_mut(), apply),
                        2 => memory.update::<2>(operands, results.as_mut(), apply),
                        1 => memory.update::<1>(operands, results.as_mut(), apply),
                        _ => false,
                    }
                },
            )
    }

    /// Has `act` do an operation on the mapped range, unless it declines, and reports it.
    #[inline(always)]
    fn visit(
        &mut self,
        (endpoint, operation): (EndpointId, &Operation),
        (kind, writes): (OneSided, bool),
        range: &RemoteRange,
        act: impl FnOnce(Visited<'_>) -> bool,
    ) -> bool {
        // An entry that finds its queue full needs a record to wait in.
        if operation.flags.intersects(Flags::HAS_DATA | Flags::FAIL) || !self.ops.has_room() {
            return false;
        }
        let Some(route) = self.routes.get(&self.directory, &self.limits, (endpoint, operation.peer, operation.lane))
        else {
            return false;
        };
        let (Some(peer), Some(mapper)) =
            (self.directory.peer_mut(route.peer).open_mut(), self.links[route.link].mapper())
        else {
            return false;
        };
        // All earlier operations have taken effect, which is also all that a fence asks.
        if !(peer.is_clear()
            && peer.session.pending.in_flight() == 0
            && peer.session.writer.is_read(|| mapper.unread()))
        {
            return false;
        }
        let Some(reach) = mapper.enter([range.address, range.len as u64, range.key], writes) else { return false };
        let is_done = if let Some(memory) = Visited::new(&reach, range.len, writes) { act(memory) } else { false };
        let fault = (!mapper.leave()).then_some(Fault::BadKey);
        if !is_done {
            return false;
        }
        self.traffic.of(route.transport).count_sent(range.len as u64);
        let action = Action::OneSided { kind, form: Form::Brief, ranges: 1, extension: None, operands: None };
        let request = Request::new(endpoint, operation, action, Body::new(Buffer::EMPTY, 0, None));
        let report = Report::of_request::<P::Storage>(&request, fault, &self.directory.endpoints()[endpoint].bindings);
        if let Some(queue) = self.reporter.submit(&report) {
            let id = self.ops.take(Role::Free, None);
            self.reporter.hold(&mut self.ops, id, report.entry, queue);
        }
        // A caller that spins on a peer's word never waits, and that peer may first need an answer from us.
        if self.regions.count_visit() {
            self.progress_between_visits();
        }
        true
    }

    /// Whether an operation has ended through a mapping since the last call. Those see to progress themselves, so
    /// whoever reads its entry need make none.
    #[inline(always)]
    pub fn take_mapped_access(&mut self) -> bool {
        self.regions.take_visit()
    }

    #[cold]
    #[inline(never)]
    fn progress_between_visits(&mut self) {
        self.progress();
    }

    /// Has the peers of an endpoint go back to frames, which its counters can count.
    pub(super) fn withdraw_regions(&mut self, root: EndpointId) {
        for id in self.directory.peer_ids().filter(|id| self.directory.identity(*id).endpoint == root) {
            if let Some(mapper) = self.directory.peer(id).session().and_then(|it| self.links[it.link].mapper()) {
                mapper.withdraw();
            }
        }
    }
}
