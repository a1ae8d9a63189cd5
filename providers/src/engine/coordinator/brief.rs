//! The fast paths of short writes, reads and atomic operations with one range, between two hosts.

use ringfab_core::Fault;
use ringfab_core::link::Inbound;
use zerocopy::IntoBytes;

use super::progress::STEPS_PER_TURN;
use super::{Engine, decline};
use crate::buffer::Buffer;
use crate::engine::op::{Action, Body, Form, OneSided, PeerId, Posting, Request, Role, Stage};
use crate::engine::peer::LinkId;
use crate::engine::rx::BriefRun;
use crate::engine::tx::{atomic_len, header_of};
use crate::wire::brief::{Brief, MAX_ATOMIC, MAX_RMA};
use crate::{Atomic, EndpointId, Flags, Operation, Platform, RemoteRange};

/// A request whose parts are known to fit one another.
struct Ask<'a> {
    kind: OneSided,
    range: &'a RemoteRange,
    /// An atomic's operation and type, and its operands for each element.
    atomic: (u16, u8),
    body: &'a [u8],
    /// Where the answer goes.
    into: Buffer,
}

/// Each post that returns `false` has changed nothing, and leaves the work or the error to the general path.
impl<P: Platform> Engine<P> {
    pub(super) const IS_BRIEF: bool = crate::engine::speaks_briefly::<P>();

    #[inline(always)]
    pub(super) fn write_at_once(
        &mut self,
        endpoint: EndpointId,
        operation: &Operation,
        body: &[u8],
        range: &RemoteRange,
    ) -> bool {
        let longest = if operation.flags.contains(Flags::INJECT) { self.limits.inject_bytes } else { MAX_RMA };
        let ask = Ask { kind: OneSided::Write, range, atomic: (0, 0), body, into: Buffer::EMPTY };
        body.len() == range.len && range.len <= longest.min(MAX_RMA) && self.ask_at_once(endpoint, operation, ask)
    }

    #[inline(always)]
    pub(super) fn read_at_once(
        &mut self,
        endpoint: EndpointId,
        operation: &Operation,
        into: Buffer,
        range: &RemoteRange,
    ) -> bool {
        let ask = Ask { kind: OneSided::Read, range, atomic: (0, 0), body: &[], into };
        into.len() == range.len && range.len <= MAX_RMA && self.ask_at_once(endpoint, operation, ask)
    }

    /// Each buffer has at most one segment.
    #[inline(always)]
    pub(super) fn atomic_at_once(
        &mut self,
        endpoint: EndpointId,
        operation: &Operation,
        atomic: &Atomic<'_>,
        (operands, results): (&[Buffer; 2], Option<Buffer>),
    ) -> bool {
        let [range] = atomic.ranges else { return decline() };
        let Ok(len @ ..=MAX_ATOMIC) = atomic_len(atomic, operands, &results) else { return decline() };
        let (mut joined, mut body);
        body = operands[0].piece(0, len);
        if atomic.op.compares() {
            joined = [0; 2 * MAX_ATOMIC];
            Inbound::new(body).copy_to(&mut joined);
            Inbound::new(operands[1].piece(0, len)).copy_to(&mut joined[len..]);
            body = &joined[..2 * len];
        }
        let kind = if results.is_some() { OneSided::Fetch } else { OneSided::Atomic };
        let atomic = (atomic.op.word(atomic.datatype), atomic.op.operands() as u8);
        self.ask_at_once(endpoint, operation, Ask { kind, range, atomic, body, into: results.unwrap_or(Buffer::EMPTY) })
    }

    /// Hands a request straight to an open link. Its record is filled in afterwards, while the frame travels.
    #[inline(always)]
    fn ask_at_once(&mut self, endpoint: EndpointId, operation: &Operation, ask: Ask<'_>) -> bool {
        let Ask { kind, range, atomic, body, into } = ask;
        let action = Action::OneSided { kind, form: Form::Brief, ranges: 1, extension: None, operands: None };
        // Made where it is needed, so that it need not wait on the stack.
        let request = || Request::new(endpoint, operation, action, Body::new(into, into.len() as u64, None));
        let Request { posting: Posting { flags, .. }, to, lane, data, .. } = request();
        let Some(route) = self.routes.get(&self.directory, &self.limits, (endpoint, to, lane)) else {
            return decline();
        };
        let (Some(wire_id), Some(peer)) = (self.ops.next_wire_id(), self.directory.peer_mut(route.peer).open_mut())
        else {
            return decline();
        };
        let is_clear = !flags.contains(Flags::FAIL) && peer.is_clear();
        let (session, link) = (peer.session, &mut self.links[route.link]);
        if !(is_clear
            && session.terms.is_brief()
            && session.flow.can_spend(0)
            && session.pending.may_launch::<P::Storage>(&request()))
        {
            return decline();
        }
        let head = Brief::new(header_of(kind, flags, lane, wire_id, data), range, atomic);
        if !session.writer.write_whole(link, head.to_words().as_bytes(), body) {
            return decline();
        }
        session.flow.spend(0);
        if kind != OneSided::Read && flags.contains(Flags::INJECT | Flags::SILENT) {
            session.writer.promise();
        }
        let (ops, free) = self.ops.split();
        let id = free.take(ops, Role::Request(request()), None);
        ops[id].peer = Some(route.peer);
        session.pending.launch(ops[id].request_mut());
        session.pending.add(ops, id, if kind.returns_data() { Stage::Awaiting } else { Stage::Unacknowledged });
        let len = if kind == OneSided::Read { range.len } else { body.len() };
        self.traffic.of(route.transport).count_sent(len as u64);
        self.schedule.after_post(route.link, flags, link, P::GATHERS);
        true
    }

    /// Polls a link that has nothing to write, and whose input starts with a frame for the fast path.
    #[inline(never)]
    pub(super) fn poll_brief(&mut self, link: LinkId, peer: PeerId) -> bool {
        match self.brief_run(link, peer, STEPS_PER_TURN) {
            BriefRun { is_settled: true, .. } => self.schedule.after_input(link, &mut self.links[link]),
            BriefRun { fault: Some(fault), .. } => self.drop_link(link, fault),
            BriefRun { count, .. } => {
                self.schedule.touch(link);
                return self.service(link) | (count > 0);
            }
        }
        true
    }

    /// For a turn that goes on to write and flush. Says how many frames it took.
    #[inline(never)]
    pub(super) fn take_brief_run(&mut self, link: LinkId, peer: PeerId, most: u32) -> Result<u32, Fault> {
        let BriefRun { count, fault, .. } = self.brief_run(link, peer, most);
        fault.map_or(Ok(count), Err)
    }

    #[inline(always)]
    fn brief_run(&mut self, link: LinkId, peer: PeerId, most: u32) -> BriefRun {
        let Some((mut reader, reporter)) = self.reader_and_reporter(link, peer) else { return BriefRun::NONE };
        let run = reader.take_brief_run(reporter, most);
        if reader.peer.session.writer.is_busy() {
            self.schedule.touch(link);
        }
        self.note_room();
        if self.ops.has_ended() {
            self.settle();
        }
        run
    }
}
